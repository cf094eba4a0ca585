"""Times several libraries on one job."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from libraries import Library

import isobit as ib

Timed = tuple[Callable[[], Any], Library]
# A call this slow is timed once, after its warm-up.
HOPELESS_SECONDS = 0.25


def seconds_per_call(launch: Callable[[], Any], library: Library, count: int) -> float:
    # By default, the CPU would go on interpreting after a warm-up, until its compiler had finished.
    with ib.options(jit="always"):
        start = time.perf_counter()
        for _ in range(count - 1):
            launch()
        library.wait(launch())
        return (time.perf_counter() - start) / count


def median_seconds(contenders: Sequence[Timed], calls: int, rounds: int, pause: float = 0.05) -> list[float]:
    """Contenders take turns, so that a drift in the machine's speed touches them all.

    The pause lets the last library's threads stop spinning.
    """

    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, times in zip(contenders, samples, strict=True):
            if times and times[0] > HOPELESS_SECONDS:
                continue
            time.sleep(pause)
            is_slow = seconds_per_call(*contender, 1) > HOPELESS_SECONDS
            times.append(seconds_per_call(*contender, 1 if is_slow else calls))
    return [statistics.median(times) for times in samples]
