"""Times math functions on the CPU beside PyTorch's, on float32 data that stays in the caches."""

import functools
import os
from typing import Any

import numpy as np
import torch
from libraries import isobit_library, torch_libraries
from timing import median_seconds

import isobit as ib


def call(name: str, xp: Any, x: Any) -> Any:
    return getattr(xp, name)(x)


def microseconds(name: str, size: int, threads: int) -> list[float]:
    data = np.random.default_rng(0).standard_normal(size, np.float32)
    data = np.exp(data) if name == "log" else data
    libraries = [isobit_library("cpu"), torch_libraries("cpu")[0]]
    contenders = [
        (functools.partial(each.bind(functools.partial(call, name)), each.put(data)), each) for each in libraries
    ]
    torch.set_num_threads(threads)
    with ib.options(threads=threads, jit="always"):
        return [1e6 * seconds for seconds in median_seconds(contenders, calls=2**24 * threads // size, rounds=5)]


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    columns = [(1 << 14, 1), (1 << 16, 1), (1 << 18, 1), (cores << 16, cores)]
    print(f"{ib.Device('cpu').description}; µs a call, isobit / PyTorch\n")
    print("| elements, threads |" + "".join(f" {size:,}, {threads} |" for size, threads in columns))
    print("|---|" + "---|" * len(columns))
    for name in ("exp", "log", "sin", "tanh", "erf"):
        cells = ["{:.1f} / {:.1f}".format(*microseconds(name, *column)) for column in columns]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
