"""Times Fourier transforms beside cuFFT (through PyTorch) on a GPU, and beside scipy.fft on all cores on the CPU.

A GPU's arrays have 2^27 elements or the given shape, and the CPU's have an eighth of that.
"""

import argparse
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
from libraries import isobit_library, numpy_libraries, torch_libraries
from timing import Timed, median_seconds

import isobit as ib


class Job(NamedTuple):
    function: str
    dtype: str
    # The lengths that are transformed. A single one is that of many rows.
    lengths: tuple[int, ...]

    def shape(self, device: str) -> tuple[int, ...]:
        if len(self.lengths) == 1:
            (length,) = self.lengths
            return max(2 ** (24 if device == "cpu" else 27) // length, 1), length
        halvings = np.bincount(np.arange(3 * (device == "cpu")) % len(self.lengths), minlength=len(self.lengths))
        return tuple(int(length >> count) for length, count in zip(self.lengths, halvings, strict=True))


JOBS = [
    Job("fft", "complex64", (4096,)),
    Job("fft", "complex64", (1000,)),
    Job("fftn", "complex64", (8192, 8192)),
    Job("fftn", "complex64", (512, 512, 512)),
    Job("fft", "complex64", (64,)),
    Job("fft", "complex64", (1009,)),
    Job("fft", "complex64", (2**24,)),
    Job("fft", "complex128", (4096,)),
    Job("rfft", "float32", (4096,)),
    Job("irfft", "complex64", (2049,)),
    Job("rfftn", "float32", (2048, 2048)),
]


def contenders(job: Job, device: str) -> Iterator[Timed]:
    key, shape = ib.random.key(0, device=device), job.shape(device)
    x = ib.random.normal(key, shape)
    x = ib.astype(x if job.dtype == "float32" else x + 1j * ib.flip(x), getattr(ib, job.dtype))
    ib.eval(x)
    own = isobit_library(device)
    yield functools.partial(own.bind(lambda xp, x: getattr(xp.fft, job.function)(x)), x), own
    if device == "cpu":
        transform: Any = functools.partial(getattr(scipy.fft, job.function), workers=-1)
        yield functools.partial(transform, np.array(x)), numpy_libraries(device)[0]
    else:
        import torch

        yield functools.partial(getattr(torch.fft, job.function), torch.from_dlpack(x * 1)), torch_libraries(device)[0]


def main(device: str) -> None:
    print("| Transform | Input | isobit, ms | Peer, ms | Share of the peer's speed |\n|---|---|---|---|---|")
    for job in JOBS:
        own, peer = median_seconds(list(contenders(job, device)), calls=3 if device == "cpu" else 10, rounds=3)
        shape = " × ".join(f"{size:,}" for size in job.shape(device))
        print(f"| `{job.function}` | {job.dtype}, {shape} | {own * 1e3:.2f} | {peer * 1e3:.2f} | {peer / own:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    main(parser.parse_args().device)
