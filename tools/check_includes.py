"""Checks that includes point down the layers, and that only the runtime knows the back ends by name."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What each folder of src/ may include, besides itself and whatever those may.
LAYERS = {
    "base": [],
    "layout": ["base"],
    "ir": ["layout"],
    "math": ["ir"],
    "tile": ["math"],
    "lang": ["tile"],
    "passes": ["ir"],
    "emit": ["ir"],
    "driver": ["base"],
    "runtime": ["passes", "emit", "driver"],
    "kernels": ["tile"],
    "graph": ["kernels", "runtime"],
    "ops": ["graph", "lang"],
    "io": ["ops"],
}
# The layer that implements each public header. Any other belongs to ops.
PUBLIC_HEADERS = dict.fromkeys(["dtype.h", "error.h", "scalar.h", "shape.h", "small_vector.h", "traced.h"], "base")
PUBLIC_HEADERS |= {"layout.h": "layout", "lang.h": "lang", "tile.h": "lang", "device.h": "runtime"}
ABOVE_BACK_ENDS = {"math", "tile", "lang", "passes", "kernels", "graph", "ops", "io"}


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(below) for below in LAYERS[layer]))


def sources(folder: str) -> list[Path]:
    return sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp"))


def includes(path: Path) -> list[tuple[str, str]]:
    return re.findall(rf'^#include ["<](isobit|\.\.|{"|".join(LAYERS)})/(.*)[">]', path.read_text(), re.MULTILINE)


def faults() -> Iterator[str]:
    for path in sources("src"):
        layer = path.relative_to(ROOT / "src").parts[0]
        for folder, name in includes(path):
            if (PUBLIC_HEADERS.get(name, "ops") if folder == "isobit" else folder) not in reachable(layer):
                yield f"{path}: {layer} may not include {folder}/{name}"
        if layer in ABOVE_BACK_ENDS and (found := re.search("cuda|opencl|nvrtc", path.read_text(), re.IGNORECASE)):
            yield f"{path}: {layer} may not name the back end {found[0]}"
    for path in sources("include") + sources("python") + sources("examples"):
        for folder, name in includes(path):
            if folder != "isobit":
                yield f"{path}: only public headers may be included here, not {folder}/{name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
