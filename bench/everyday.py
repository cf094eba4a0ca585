"""Times everyday functions beside PyTorch on a GPU and NumPy on the CPU, and stencils beside the same on plain slices.

A GPU's arrays have the given shapes. On the CPU, the first axis of the larger ones is a quarter as long.
"""

import argparse
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from libraries import isobit_library, numpy_libraries, torch_libraries
from timing import Timed, median_seconds

import isobit as ib

Function = Callable[..., Any]


class Job(NamedTuple):
    name: str
    run: Function
    shape: tuple[int, ...]
    dtype: str = "float32"
    operands: int = 1
    devices: tuple[str, ...] = ("cpu", "cuda")
    # If it is given, isobit runs this in place of a peer.
    plainly: Function | None = None

    def shape_on(self, device: str) -> tuple[int, ...]:
        is_cut = device == "cpu" and math.prod(self.shape) > 2**24
        return (self.shape[0] // 4, *self.shape[1:]) if is_cut else self.shape

    def inputs(self, device: str) -> list[ib.Array]:
        shape = self.shape_on(device)
        draws = [ib.random.normal(ib.random.key(seed, device=device), shape) for seed in range(self.operands)]
        if self.dtype == "float64":
            draws = [ib.astype(x, ib.float64) * math.pi for x in draws]
        elif self.dtype.startswith("int"):
            draws = [ib.abs(x) * 2**16 % 256 for x in draws]
        arrays = [ib.astype(x, getattr(ib, self.dtype)) for x in draws]
        ib.eval(*arrays)
        return arrays


def functions() -> Iterator[Job]:
    for k, shape, dtype in [
        (50, (64, 151_936), "float32"),
        (50, (1, 151_936), "float32"),
        (20, (256, 32_000), "bfloat16"),
        (256, (64, 128_256), "float32"),
    ]:
        yield Job(f"`topk` {k}", lambda xp, x, k=k: xp.topk(x, k)[1], shape, dtype, devices=("cuda",))
    for shape, dtype in [((8192, 8192), "float32"), ((10_001, 5003), "float32"), ((6000, 6000), "float64")]:
        yield Job("`sum(x.T)`", lambda xp, x: xp.sum(x.T), shape, dtype)
    for size, dtype in [(2**26, "int64"), (10**7, "int32"), (10**6, "int64")]:
        yield Job("`bincount` into 256", lambda xp, x: xp.bincount(x), (size,), dtype)
    for sizes, dtype in [
        ((2**26,), "float64"),
        ((10**7 + 1,), "float64"),
        ((8192, 4096), "float64"),
        ((2**26,), "float32"),
    ]:
        yield Job("`vecdot`", lambda xp, x, y: xp.linalg.vecdot(x, y), sizes, dtype, 2, ("cuda",))
    for sizes, dtype in [
        ((10**6,), "float64"),
        ((10**5,), "float64"),
        ((10**7,), "float64"),
        ((1000, 1000), "float64"),
        ((10**6,), "float32"),
    ]:
        yield Job("`sort`", lambda xp, x: xp.sort(x), sizes, dtype, devices=("cpu",))
    yield Job("`argsort`", lambda xp, x: xp.argsort(x), (10**6,), "float64", devices=("cpu",))


def diffused(u: Any, neighbour: Callable[[int, int], Any]) -> Any:
    first, *others = (neighbour(shift, axis) for axis in range(u.ndim) for shift in (1, -1))
    return u + 0.1 * (sum(others, first) - 2 * u.ndim * u)


def on_slices(xp: Any, u: Any) -> Any:
    def moved(shift: int, axis: int) -> Any:
        starts = [1 - shift * (other == axis) for other in range(u.ndim)]
        return u[tuple(slice(start, start + size - 2) for start, size in zip(starts, u.shape, strict=True))]

    return diffused(moved(0, 0), moved)


def on_rolls(xp: Any, u: Any) -> Any:
    return diffused(u, lambda shift, axis: xp.roll(u, shift, axis=axis))


def stencils() -> Iterator[Job]:
    for shape in [(2**26,), (8192, 8192), (5001, 5001), (512, 512, 256), (512, 512)]:
        yield Job("stencil of `roll`", on_rolls, shape, plainly=on_slices)
    yield Job("stencil of `roll`", on_rolls, (8192, 4096), "float64", plainly=on_slices)
    for mode in ("constant", "edge", "reflect"):
        yield Job(
            f"stencil of `pad`, {mode}",
            lambda xp, u, mode=mode: on_slices(xp, ib.pad(u, 1, mode)),
            (8192, 8192),
            plainly=on_slices,
        )
    yield Job(
        "stencil of `pad`, constant", lambda xp, u: on_slices(xp, ib.pad(u, 1)), (512, 512, 256), plainly=on_slices
    )
    yield Job(
        "sum of a stencil of `roll`",
        lambda xp, u: xp.sum(on_rolls(xp, u)),
        (8192, 8192),
        plainly=lambda xp, u: xp.sum(on_slices(xp, u)),
    )
    for axis in (0, 1):
        yield Job(
            f"`2 * concat` of two parts, axis {axis}",
            lambda xp, u, axis=axis: (
                2 * xp.concat([u[:2000], u[2000:]] if axis == 0 else [u[:, :2000], u[:, 2000:]], axis=axis)
            ),
            (16384, 4096),
            plainly=lambda xp, u: 2 * u,
        )
    yield Job("`roll` alone", lambda xp, u: xp.roll(u, 3, axis=1), (8192, 8192), plainly=lambda xp, u: 2 * u)
    yield Job("`pad` alone", lambda xp, u: ib.pad(u, 1), (8192, 8192), plainly=lambda xp, u: 2 * u)


def contenders(job: Job, device: str) -> Iterator[Timed]:
    inputs, own = job.inputs(device), isobit_library(device)
    yield functools.partial(own.bind(job.run), *inputs), own
    if job.plainly is not None:
        yield functools.partial(own.bind(job.plainly), *inputs), own
    elif device == "cpu":
        yield functools.partial(job.run, np, *map(np.array, inputs)), numpy_libraries(device)[0]
    else:
        import torch

        yield functools.partial(job.run, torch, *(torch.from_dlpack(x * 1) for x in inputs)), torch_libraries(device)[0]


def time_jobs(jobs: Iterator[Job], device: str, peer: str) -> None:
    print(f"| Work | Input | isobit, µs | {peer}, µs | Share of that speed |\n|---|---|---|---|---|")
    for job in (job for job in jobs if device in job.devices):
        timed = list(contenders(job, device))
        own, other = median_seconds(timed, calls=3 if device == "cpu" else 20, rounds=3, pause=0.01)
        shape = " × ".join(f"{size:,}" for size in job.shape_on(device))
        print(
            f"| {job.name} | {job.dtype}, {shape} | {own * 1e6:,.0f} | {other * 1e6:,.0f} | {other / own:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    chosen = parser.parse_args().device
    with ib.options(jit="always"):
        time_jobs(functions(), chosen, "NumPy" if chosen == "cpu" else "PyTorch")
        time_jobs(stencils(), chosen, "Plain slices")
