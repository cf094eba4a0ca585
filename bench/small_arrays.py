"""Times kernels on small matrices, local arrays and tables, in nanoseconds for each iteration of the outer loop.

Name the devices on the command line. The time of a lookup should not grow with the size of its table.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import isobit as ib

COUNT = 1 << 20
LOOKUPS = 64


@ib.kernel
def rotations(f: Any, out: Any) -> None:
    for p in range(len(f)):
        u, _, vh = ib.linalg.svd(f[p])
        out[p] = u @ vh


def rotations_of_arrays(f: ib.Array, out: ib.Array) -> None:
    u, _, vh = ib.linalg.svd(f)
    out[...] = u @ vh


@ib.kernel
def inverses(f: Any, out: Any) -> None:
    for p in range(len(f)):
        out[p] = ib.linalg.inv(f[p])


@ib.kernel
def look_up(keys: Any, table: ib.Static) -> None:
    for i, first in enumerate(keys):
        key = first
        for _ in range(LOOKUPS):
            key = table[key & (len(table) - 1)] ^ (key >> 3)
        keys[i] = key


@ib.kernel
def tally(keys: Any, size: ib.Static) -> None:
    for i, first in enumerate(keys):
        counts: Any = ib.zeros(size, dtype=ib.int32)
        for k in range(LOOKUPS):
            counts[(first >> (k & 15)) & (size - 1)] += 1
        keys[i] = first + counts[first & (size - 1)]


def nanoseconds(function: Callable[..., Any], *arguments: Any) -> float:
    arrays = [x for x in arguments if isinstance(x, ib.Array)]
    times = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in range(3):
            function(*arguments)
            ib.eval(arrays)
        ib.synchronize()
        times.append((time.perf_counter() - start) / 3)
    return min(times) / COUNT * 1e9


def report(device: str) -> None:
    rng = np.random.default_rng(0)
    for side in (2, 3):
        f = ib.asarray(rng.standard_normal((COUNT, side, side), np.float32), device=device)
        for name, function in (("svd", rotations), ("svd of arrays", rotations_of_arrays), ("inv", inverses)):
            print(f"{device:<6}{f'{name}, {side} x {side}':<36}{nanoseconds(function, f, f * 0):9.3f}", flush=True)
    keys = ib.asarray(rng.integers(0, 1 << 30, COUNT), device=device)
    for size in (16, 32, 256, 1024):
        table = tuple(rng.integers(0, 1 << 30, size).tolist())
        print(f"{device:<6}{f'{LOOKUPS} lookups in {size} constants':<36}{nanoseconds(look_up, keys, table):9.3f}")
    for size in (4, 16, 64, 256):
        print(f"{device:<6}{f'{LOOKUPS} updates of {size} local counts':<36}{nanoseconds(tally, keys, size):9.3f}")


if __name__ == "__main__":
    with ib.options(jit="always"):
        for each in sys.argv[1:] or ["cpu"]:
            report(each)
