"""Times math functions on one CPU core beside PyTorch's, on float32 data that stays in that core's caches."""

import argparse
import functools
from typing import Any

import numpy as np
import torch
from libraries import isobit_library, torch_libraries
from timing import median_seconds

import isobit as ib


def call(name: str, xp: Any, x: Any) -> Any:
    return getattr(xp, name)(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log2-sizes", type=int, nargs="+", default=[14, 16, 18])
    sizes = [1 << power for power in parser.parse_args().log2_sizes]
    libraries = [isobit_library("cpu"), torch_libraries("cpu")[0]]
    torch.set_num_threads(1)

    print(f"{ib.Device('cpu').description}; one thread; µs a call, isobit / PyTorch\n")
    print("| function |" + "".join(f" n = {size:,} |" for size in sizes) + "\n|---|" + "---|" * len(sizes))
    for name in ("exp", "log", "sin", "tanh", "erf"):
        cells = [name]
        for size in sizes:
            data = np.random.default_rng(0).standard_normal(size, np.float32)
            data = np.exp(data) if name == "log" else data
            contenders = [
                (functools.partial(each.bind(functools.partial(call, name)), each.put(data)), each)
                for each in libraries
            ]
            with ib.options(threads=1, jit="always"):
                ours, theirs = median_seconds(contenders, calls=2**25 // size, rounds=5)
            cells.append(f"{ours * 1e6:.1f} / {theirs * 1e6:.1f}")
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
