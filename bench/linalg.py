"""Times linear algebra beside torch.linalg, on the same device."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from libraries import Library, isobit_library, torch_libraries
from timing import Timed, median_seconds

import isobit as ib

FLOATS = (np.float32, np.float64)


class Row(NamedTuple):
    name: str
    # It takes the library's `linalg` and the operands.
    run: Callable[..., Any]
    operands: tuple[np.ndarray, ...]

    def contender(self, library: Library) -> Timed:
        arrays = [library.put(x) for x in self.operands]
        launch = library.bind(lambda xp, *given: self.run(xp.linalg, *given))
        return lambda: launch(*arrays), library


def random(dtype: Any, *shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def definite(dtype: Any, *shape: int) -> np.ndarray:
    x = random(dtype, *shape)
    return np.asarray(x + x.swapaxes(-1, -2) + 4 * np.sqrt(shape[-1]) * np.eye(shape[-1]), dtype)


def label(function: str, dtype: Any, shape: tuple[int, ...]) -> str:
    return f"`{function}`, {np.dtype(dtype).name}, {' × '.join(f'{size:,}' for size in shape)}"


def cholesky() -> Iterator[Row]:
    for dtype in FLOATS:
        for shape in (4096, 4096), (3000, 3000), (1024, 1024), (1000, 64, 64):
            yield Row(label("cholesky", dtype, shape), lambda linalg, x: linalg.cholesky(x), (definite(dtype, *shape),))


def solve() -> Iterator[Row]:
    for dtype in FLOATS:
        for shape in (4096, 4096), (3000, 3000), (1024, 1024), (1000, 64, 64), (100_000, 8, 8):
            operands = random(dtype, *shape), random(dtype, *shape[:-1], 1)
            yield Row(label("solve", dtype, shape), lambda linalg, a, b: linalg.solve(a, b), operands)


def inv() -> Iterator[Row]:
    for dtype in FLOATS:
        yield Row(label("inv", dtype, (1024, 1024)), lambda linalg, x: linalg.inv(x), (random(dtype, 1024, 1024),))


def qr() -> Iterator[Row]:
    for dtype in FLOATS:
        for shape in (4096, 4096), (1024, 1024), (100_000, 64), (1000, 16, 16):
            yield Row(label("qr", dtype, shape), lambda linalg, x: linalg.qr(x).Q, (random(dtype, *shape),))


def eig() -> Iterator[Row]:
    for shape in (1000, 1000), (100, 8, 8):
        operands = (random(np.float64, *shape),)
        yield Row(label("eig", np.float64, shape), lambda linalg, x: linalg.eig(x).eigenvectors, operands)


def eigh() -> Iterator[Row]:
    for dtype in FLOATS:
        for shape in (1024, 1024), (1000, 32, 32), (10_000, 3, 3):
            yield Row(label("eigh", dtype, shape), lambda linalg, x: tuple(linalg.eigh(x)), (definite(dtype, *shape),))


def svd() -> Iterator[Row]:
    def reduced(linalg: Any, x: Any) -> Any:
        return tuple(linalg.svd(x, full_matrices=False))

    for dtype in FLOATS:
        for shape in (1024, 1024), (1000, 32, 32), (10_000, 3, 3):
            yield Row(label("svd", dtype, shape), reduced, (random(dtype, *shape),))


ROWS: dict[str, Callable[[], Iterator[Row]]] = {
    "cholesky": cholesky,
    "solve": solve,
    "inv": inv,
    "qr": qr,
    "eig": eig,
    "eigh": eigh,
    "svd": svd,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(ROWS), help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    libraries = isobit_library(options.device), torch_libraries(options.device)[0]
    calls = 2 if options.device == "cpu" else 5
    print(f"{ib.Device(options.device).description}\n")
    print("| Function | isobit, ms | PyTorch, ms | Speed beside PyTorch |\n|---|---|---|---|")
    for function in options.functions:
        for row in ROWS[function]():
            own, peer = median_seconds([row.contender(library) for library in libraries], calls, options.rounds)
            print(f"| {row.name} | {own * 1e3:.3g} | {peer * 1e3:.3g} | {peer / own:.2f} |", flush=True)


if __name__ == "__main__":
    with ib.options(jit="always"):
        main()
