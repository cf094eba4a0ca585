"""Times matrix products beside PyTorch's on a GPU, and NumPy's on the CPU."""

import argparse
import dataclasses
import functools
from typing import Any

import ml_dtypes
import numpy as np
from libraries import Library, isobit_library, numpy_libraries, torch_libraries
from timing import median_seconds

import isobit as ib


@dataclasses.dataclass(frozen=True)
class Product:
    rows: int
    depth: int
    columns: int
    ordering: str = "tree"
    # The second operand lies as (columns, depth).
    is_transposed: bool = False

    def __str__(self) -> str:
        notes = [", transposed"] * self.is_transposed + [", hopper"] * (self.ordering == "hopper")
        return f"{self.rows} × {self.depth} × {self.columns}" + "".join(notes)

    def contender(self, library: Library) -> tuple[Any, Library]:
        rng = np.random.default_rng(0)
        dtype = ml_dtypes.bfloat16 if self.ordering == "hopper" and library.has_bfloat16 else np.float32
        shapes = (self.rows, self.depth), (self.depth, self.columns)[:: -1 if self.is_transposed else 1]
        a, b = (library.put(rng.standard_normal(shape, np.float32).astype(dtype)) for shape in shapes)
        options = {"ordering": self.ordering} if library.name == "isobit" else {}
        launch = library.bind(lambda xp, x, y: xp.matmul(x, y, **options))
        b = b.T if self.is_transposed else b
        return lambda: launch(a, b), library


def products(on_cpu: bool) -> list[Product]:
    """linear_layers.py times a GPU's 16-bit products."""
    side = 2048 if on_cpu else 4096
    return [
        Product(side, side, side),
        Product(side, side, side, is_transposed=True),
        Product(1024, 768, 3072),
        Product(128, 3072, 768),
        Product(1, 4096, 4096),
        Product(1, 4096, 4096, is_transposed=True),
        Product(1, 16384, 16384),
        Product(1, 16384, 16384, is_transposed=True),
        *[Product(side, side, side, "hopper")] * on_cpu,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    own, peer = isobit_library(options.device), (numpy_libraries if on_cpu else torch_libraries)(options.device)[0]
    # OpenBLAS's threads spin for over a tenth of a second.
    calls, pause = (3, 0.3) if on_cpu else (50, 0.05)

    source, target = (peer.put(np.ones(1 << 26, np.float32)) for _ in range(2))
    assert peer.copy_into is not None
    (copy,) = median_seconds([(functools.partial(peer.copy_into, target, source), peer)], calls, options.rounds)
    bandwidth = 8 * (1 << 26) / copy
    print(f"{ib.Device(options.device).description}; {peer.name} copies at {bandwidth / 1e9:.0f} GB/s\n")
    print(f"| rows × depth × columns | isobit µs | isobit | {peer.name} | vs. {peer.name} |\n|---|---|---|---|---|")
    for product in products(on_cpu):
        times = median_seconds([product.contender(own), product.contender(peer)], calls, options.rounds, pause)
        size = product.rows * product.depth * product.columns
        speeds = (
            f"{4 * size / t / bandwidth:.0%}" if product.rows == 1 else f"{2 * size / t / 1e12:.3g}" for t in times
        )
        print(f"| {product} | {times[0] * 1e6:.0f} | {' | '.join(speeds)} | {times[1] / times[0]:.2f} |", flush=True)


if __name__ == "__main__":
    # Otherwise the small kernel that joins the pieces of K would still be interpreted while it is timed.
    with ib.options(jit="always"):
        main()
