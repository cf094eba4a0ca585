"""Times a kernel for each way that a loop can run, and names the schedule that it got."""

import argparse
import re
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import isobit as ib


@ib.kernel
def sweep(x: Any) -> None:
    for i in range(len(x)):
        x[i] = x[i] * 0.5 + 1


@ib.kernel
def time_loop(x: Any, steps: int) -> None:
    for _ in range(steps):
        for i in range(len(x)):
            x[i] = x[i] * 0.5 + 1


@ib.kernel
def recurrence(x: Any) -> None:
    for i in range(1, len(x)):
        x[i] = x[i - 1] * 0.5 + x[i]


@ib.kernel
def place(x: Any, at: Any) -> None:
    for k in range(len(at)):
        x[at[k]] = k


@ib.kernel
def place_clamped(x: Any, at: Any) -> None:
    for k in range(len(at)):
        x[max(0, min(at[k], len(x) - 1))] = k


@ib.kernel
def scale(x: Any, at: Any) -> None:
    for k in range(len(at)):
        x[at[k]] = x[at[k]] * 0.5 + 1


@ib.kernel
def fill_cells(cells: ib.Array, keys: ib.Array) -> None:
    count = ib.zeros(len(cells), dtype=ib.int32)
    for k in range(len(keys)):
        cells[keys[k], count[keys[k]]] = k
        count[keys[k]] += 1


@ib.kernel
def keep_odd(queue: ib.Array, keys: ib.Array) -> None:
    n = 0
    for k in range(len(keys)):
        if keys[k] % 2 == 1:
            queue[n] = keys[k]
            n += 1


def jobs(device: str) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    size, rng = 2**22, np.random.default_rng(0)
    x, large = ib.ones(size, device=device), ib.ones(2**26, device=device)
    order, cells = (ib.asarray(each, device=device) for each in (rng.permutation(size), rng.integers(0, size, size)))
    few = ib.asarray([5, 2**20, 9], device=device)
    yield "a sweep", sweep, (x,)
    yield "100 sweeps in a time loop", time_loop, (x, 100)
    yield "a recurrence", recurrence, (x,)
    yield "stores at random indices", place, (x, cells)
    yield "a load and a store through a permutation", scale, (x, order)
    yield "the same at random indices", scale, (x, cells)
    lists = ib.zeros((size // 16, 48), dtype=ib.int32, device=device)
    yield "a cell list, with 16 items to a cell", fill_cells, (lists, cells // 16)
    yield "a queue that takes half of the items", keep_odd, (x, cells)
    yield "3 clamped stores into 2^26 elements", place_clamped, (large, few)
    yield "3 checked stores into 2^26 elements", place, (large, few)


def seconds(kernel: Any, arguments: tuple[Any, ...]) -> float:
    """The median of a call and a wait for it, over about half a second."""
    times: list[float] = []
    while len(times) < 4 or (sum(times[1:]) < 0.5 and len(times) < 1000):
        start = time.perf_counter()
        kernel(*arguments)
        ib.eval(arguments[0])
        ib.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(ib.Device(device).description)
    with ib.options(jit="always"):
        for name, kernel, arguments in jobs(device):
            orders = re.findall(r"^ +((?:parallel|serial|checked)[\w, ]*):", kernel.explain(*arguments), re.MULTILINE)
            print(f"{name:<44}{1e6 * seconds(kernel, arguments):12,.0f} µs  {'; '.join(orders)}", flush=True)


if __name__ == "__main__":
    main()
