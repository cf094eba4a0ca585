"""Times Python loops over tiny arrays and single elements on the CPU, beside NumPy, with the default options.

Each loop runs in a fresh process. Its first 1,000 steps are timed with an empty kernel cache and with a full one.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import isobit as ib

STEPS = 1000
DT = 0.001
SECONDS_TO_COMPILE = 2
# It takes the library and a number of steps, and gives a function that takes those steps.
Loop = Callable[[Any, int], Callable[[], Any]]


def integrator(acceleration: Callable[[Any, Any], Any], size: int = 3, reads: bool = False) -> Loop:
    def prepare(xp: Any, steps: int) -> Callable[[], Any]:
        start = xp.asarray(np.linspace(0.5, 1, size))

        def run() -> Any:
            x, v = start, start * 0.5
            for _ in range(steps):
                v = v + DT * acceleration(xp, x)
                x = x + DT * v
                if reads:
                    float(x[0])
            return x

        return run

    return prepare


def lorenz(xp: Any, steps: int) -> Callable[[], Any]:
    def run() -> Any:
        state = xp.asarray(np.ones(3))
        for _ in range(steps):
            x, y, z = state[0], state[1], state[2]
            state = state + DT * xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])
        return state

    return run


def linear_system(xp: Any, steps: int) -> Callable[[], Any]:
    matrix = xp.asarray(np.tri(3) - np.tri(3).T)

    def run() -> Any:
        x = matrix[1]
        for _ in range(steps):
            x = x + DT * (matrix @ x)
        return x

    return run


def running_sum(*shape: int) -> Loop:
    def prepare(xp: Any, steps: int) -> Callable[[], Any]:
        x = xp.asarray(np.random.default_rng(0).random(shape) * 1e-300)
        indices = [1 + step % (shape[0] - 1) for step in range(steps)]

        def run() -> Any:
            for i in indices:
                x[i] = x[i - 1] + x[i]
            return x[indices[-1]]

        return run

    return prepare


def bubbles(xp: Any, steps: int) -> Callable[[], Any]:
    values = np.random.default_rng(0).random(steps + 1)

    def run() -> Any:
        x = xp.asarray(values.copy())
        for i in range(steps):
            if x[i] > x[i + 1]:
                x[i], x[i + 1] = x[i + 1], x[i]
        return x

    return run


def counts(xp: Any, steps: int) -> Callable[[], Any]:
    def run() -> Any:
        x = xp.zeros(100)
        for i in range(steps):
            x[i % 100] += 1
        return x

    return run


# Only this loop has kernels.
COMPILED = "a spring, on 1,000 elements"
LOOPS: dict[str, Loop] = {
    "a spring, on 3 elements": integrator(lambda xp, x: -4 * x),
    "the same, reading a value at each step": integrator(lambda xp, x: -4 * x, reads=True),
    "a pendulum, with `sin`": integrator(lambda xp, x: -xp.sin(x)),
    "an orbit, with `sum` and `**`": integrator(lambda xp, x: -x / xp.sum(x * x) ** 1.5),
    "Lorenz's equations, with `stack`": lorenz,
    "a 3 × 3 matrix times a vector": linear_system,
    "a spring, on 50 elements": integrator(lambda xp, x: -4 * x, 50),
    COMPILED: integrator(lambda xp, x: -4 * x, 1000),
    "`x[i] = x[i - 1] + x[i]`, on 10 elements": running_sum(10),
    "the same, on 10^6 elements": running_sum(10**6),
    "the same, on 10^5 rows of 3": running_sum(10**5, 3),
    "a pass of bubble sort": bubbles,
    "`x[i] += 1`": counts,
}


def seconds(run: Callable[[], Any], clock: Callable[[], float] = time.thread_time) -> float:
    start = clock()
    np.asarray(run())
    return clock() - start


def measure(name: str) -> tuple[float, float, float]:
    """The seconds of the first steps, and later those of as many steps in isobit and in NumPy."""
    ib.set_default_device("cpu")
    ours, theirs = (LOOPS[name](xp, STEPS) for xp in (ib, np))
    # Only the wall clock would show a wait for the compiler.
    first = seconds(ours, time.perf_counter)
    end = time.monotonic() + (SECONDS_TO_COMPILE if name == COMPILED else 0)
    while time.monotonic() < end:
        seconds(ours)
    later = [(seconds(ours), seconds(theirs)) for _ in range(15)]
    return first, statistics.median(pair[0] for pair in later), statistics.median(pair[1] for pair in later)


def main() -> None:
    print("| Loop | NumPy, µs a step | isobit | Share of NumPy's speed | First steps, empty cache | Full cache |")
    print("|---" * 6 + "|")
    for name in LOOPS:
        runs = []
        with tempfile.TemporaryDirectory() as cache:
            os.environ["ISOBIT_CACHE_DIR"] = cache
            for _ in range(2):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    runs.append(pool.apply(measure, [name]))
        cold, warm, ours, theirs = (1e6 * each / STEPS for each in (runs[0][0], *runs[1]))
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()
