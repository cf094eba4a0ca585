"""Times a stencil, a softmax and a matmul, written as kernels, beside the same kernels in Triton, Numba and Taichi."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from libraries import Library, isobit_library
from timing import median_seconds

import isobit as ib
from isobit import tile

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from tile_matmul import linear

# A library, and its kernel over an input and an output.
Contender = tuple[Library, Callable[[Any, Any], Any]]


@ib.kernel
def stencil(u: Any, out: Any) -> None:
    for i, j in ib.grid(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) * 0.25


@ib.kernel
def softmax(x: Any, out: Any, width: ib.Static, warps: ib.Static) -> None:
    for row in tile.programs(x.shape[0], warps=warps):
        values = tile.load(x, (row, 0), width, clip=True, fill=-ib.inf)
        e = ib.exp(values - tile.max(values))
        tile.store(out, (row, 0), e * (1 / tile.sum(e)), clip=True)


def evaluated(kernel: Any) -> Any:
    """A call is lazy, and one whose result is overwritten before anything reads it would never run."""

    def launch(x: ib.Array, out: ib.Array) -> None:
        kernel(x, out)
        ib.eval(out)

    return launch


def stencils(device: str) -> Iterator[Contender]:
    yield isobit_library(device), evaluated(stencil)
    if device == "cuda":
        from peer_kernels import triton_kernels

        yield from triton_kernels.stencils()
    if device == "cpu":
        with contextlib.suppress(ImportError):
            from peer_kernels import numba_kernels

            yield numba_kernels.LIBRARY, numba_kernels.stencil
        with contextlib.suppress(ImportError):
            from peer_kernels import taichi_kernels

            yield taichi_kernels.LIBRARY, taichi_kernels.stencil


def softmaxes(device: str, width: int) -> Iterator[Contender]:
    for warps in (4, 8, 16):
        yield isobit_library(device), evaluated(functools.partial(softmax, width=width, warps=warps))
    if device == "cuda":
        from peer_kernels import triton_kernels

        yield from triton_kernels.softmaxes(width)


def report(name: str, shape: tuple[int, int], contenders: list[Contender], calls: int) -> None:
    """Each library counts with its fastest settings."""
    data = np.random.default_rng(0).standard_normal(shape, np.float32)
    arrays = {each.name: (each.put(data), each.put(np.zeros_like(data))) for each, _ in contenders}
    timed = [(functools.partial(kernel, *arrays[each.name]), each) for each, kernel in contenders]
    best: dict[str, float] = {}
    for (each, _), seconds in zip(contenders, median_seconds(timed, calls, rounds=7), strict=True):
        best[each.name] = min(best.get(each.name, seconds), seconds)
    own = best.pop("isobit")
    peers = "".join(
        f"; {peer} {1e6 * seconds:.0f} µs, {seconds / own:.2f} times as long" for peer, seconds in best.items()
    )
    print(f"{name} {shape}: isobit {1e6 * own:.0f} µs, {2e-9 * data.nbytes / own:.0f} GB/s{peers}", flush=True)


def report_matmul(device: str, side: int, ordering: str, calls: int) -> None:
    """The example's kernel as it stands, beside `matmul` and the fastest settings of the same kernel in Triton."""
    own = isobit_library(device)
    timed: list[tuple[str, Library, Callable[[Any, Any], Any]]] = [
        ("tiles", own, lambda x, w: ib.eval(linear(x, w, ordering))),
        ("matmul", own, lambda x, w: ib.eval(ib.matmul(x, w.T, ordering=ordering))),
    ]
    if device == "cuda":
        from peer_kernels import triton_kernels

        timed += [("Triton", triton_kernels.LIBRARY, each) for each in triton_kernels.linears()]
    data = np.random.default_rng(0).standard_normal((2, side, side), np.float32).astype(ml_dtypes.bfloat16)
    contenders = [(functools.partial(kernel, *map(each.put, data)), each) for _, each, kernel in timed]
    best: dict[str, float] = {}
    for (name, _, _), seconds in zip(timed, median_seconds(contenders, calls, rounds=7), strict=True):
        best[name] = min(best.get(name, seconds), seconds)
    print(f"matmul {side}³, {ordering}: " + "; ".join(f"{name} {1e6 * each:.0f} µs" for name, each in best.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(ib.Device(device).description)
    calls = 50 if device == "cuda" else 3
    for side in (512, 2048, 8192):
        report("stencil", (side, side), list(stencils(device)), calls * 8192 // side)
    for columns, width in ((1000, 1024), (4096, 4096)):
        report("softmax", (2**26 // width, columns), list(softmaxes(device, width)), calls)
    for side, ordering in ((4096, "hopper"),) if device == "cuda" else ((1024, "hopper"), (2048, "tree")):
        report_matmul(device, side, ordering, calls)


if __name__ == "__main__":
    main()
