"""Checks that includes point down the layers, that only the runtime names back ends, and the platform the system."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What each layer of src/ may include, besides itself and whatever those may. A layer is a folder with its subfolders.
LAYERS = {
    "base": [],
    "layout": ["base"],
    "mma": ["base"],
    "ir": ["layout", "mma"],
    "math": ["ir"],
    "mma/software": ["math"],
    "block": ["mma/software"],
    "lang": ["block"],
    "passes": ["ir"],
    "emit": ["passes"],
    "driver": ["mma"],
    "runtime": ["emit", "driver"],
    "fusion": ["block", "runtime"],
    "graph": ["fusion"],
    "ops": ["graph"],
    "lang/call": ["ops", "lang"],
    "lang/small": ["ops", "lang"],
    "transforms": ["ops"],
    "io": ["ops"],
    "distributed": ["ops"],
    "conformance": ["lang/call", "transforms"],
    "bridge": ["lang/call", "transforms"],
}
# The layer that implements each public header. Any other belongs to ops.
PUBLIC_HEADERS = dict.fromkeys(["dtype.h", "error.h", "scalar.h", "shape.h", "small_vector.h", "traced.h"], "base")
PUBLIC_HEADERS |= {"ordering.h": "mma", "linalg_error.h": "base"}
PUBLIC_HEADERS |= {"layout.h": "layout", "lang.h": "lang", "tile.h": "lang", "device.h": "runtime"}
PUBLIC_HEADERS |= {"lang_messages.h": "lang"}
PUBLIC_HEADERS |= {"profile.h": "runtime", "memory.h": "runtime", "sharded.h": "distributed", "small_array.h": "lang"}
# The same for src/bridge/, which declares what the bindings need besides those, and is not installed.
BRIDGE_HEADERS = {
    "arrays.h": "ops",
    "bags.h": "ops",
    "elements.h": "ops",
    "files.h": "io",
    "lang.h": "lang",
    "lost_stores.h": "bridge",
    "messages.h": "lang/call",
    "nn.h": "ops",
    "program.h": "transforms",
    "runtime.h": "runtime",
    "sharded.h": "distributed",
    "small_arrays.h": "lang",
    "trace.h": "transforms",
    "triangular.h": "ops",
}
# The only folders of headers that code outside src/ may include.
OUTSIDE = {"include": ["isobit"], "examples": ["isobit"], "python": ["isobit", "bridge"], "tools": ["isobit", "bridge"]}
MAY_NAME_BACK_ENDS = {"base", "layout", "ir", "emit", "driver", "runtime"}
BACK_END = re.compile(r"cuda|opencl|nvrtc|(?<![a-z])(hip|metal)(?![a-z])|hiprtc", re.IGNORECASE)
PLATFORM_FILES = "src/base/platform/*.cpp"
# Headers of the system's, macros that tell systems apart, and the paths and file names of one.
SYSTEM = re.compile(r'#include <(?!fmt/|xxhash)[\w/]+\.h>|__(linux|APPLE|unix)__|"/(proc|sys|dev)/|\.(so|dylib)\b')


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(below) for below in LAYERS[layer]))


def layer_of(name: str) -> str:
    folder, _, header = name.partition("/")
    if folder == "isobit":
        return PUBLIC_HEADERS.get(header, "ops")
    if folder == "bridge" and header.endswith(".h"):
        return BRIDGE_HEADERS[header]
    return max((layer for layer in LAYERS if name.startswith(f"{layer}/")), key=len)


def sources(folder: str) -> list[Path]:
    return sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp"))


def includes(path: Path) -> list[tuple[str, str]]:
    return re.findall(rf'^#include ["<](isobit|\.\.|{"|".join(LAYERS)})/(.*)[">]', path.read_text(), re.MULTILINE)


def faults() -> Iterator[str]:
    for path in sources("src"):
        layer = layer_of(path.relative_to(ROOT / "src").as_posix())
        for folder, name in includes(path):
            if layer_of(f"{folder}/{name}") not in reachable(layer):
                yield f"{path}: {layer} may not include {folder}/{name}"
        if layer not in MAY_NAME_BACK_ENDS and (found := BACK_END.search(path.read_text())):
            yield f"{path}: {layer} may not name the back end {found[0]}"
        if not path.match(PLATFORM_FILES) and (found := SYSTEM.search(path.read_text())):
            yield f"{path}: only {PLATFORM_FILES} may depend on the system, as {found[0]} does"
    for place, allowed in OUTSIDE.items():
        for path in sources(place):
            for folder, name in includes(path):
                if folder not in allowed:
                    yield f"{path}: {place} may include only {' and '.join(allowed)}, not {folder}/{name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
