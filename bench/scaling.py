"""Checks that ten times the data, or the ops, costs about ten times the time and memory.

Each case runs in a process of its own, at a size and at ten times that. The status is 1 if any grows too fast.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import isobit as ib

# Caches and a sort's logarithm explain up to this much. What is quadratic shows as 100.
MOST_GROWTH = 25
# Below this, the allocator's own steps hide a trend.
LEAST_MEGABYTES = 4

Case = Callable[[int], object]
CASES: dict[str, tuple[Case, int]] = {}


def case(size: int) -> Callable[[Case], Case]:
    def add(function: Case) -> Case:
        CASES[function.__name__] = function, size
        return function

    return add


def small() -> ib.Array:
    return ib.asarray(np.arange(8, dtype=np.float32))


def large(size: int) -> ib.Array:
    return ib.random.uniform(ib.random.key(0), (size,))


@case(3000)
def chain(count: int) -> None:
    x = small()
    for _ in range(count):
        x = x * 0.5 + 1
    ib.eval(x)


@case(1000)
def chain_that_is_kept(count: int) -> None:
    steps = [small()]
    for _ in range(count):
        steps.append(steps[-1] + 1)
    ib.eval(*steps)


@case(1000)
def chain_of_diamonds(count: int) -> None:
    x = small()
    for _ in range(count):
        x = (x + 1) * (x - 1)
    ib.eval(x)


@case(3000)
def chain_of_views(count: int) -> None:
    x = ib.reshape(small(), (2, 4))
    for _ in range(count):
        x = x.T[::-1]
    ib.eval(x + 1)


@case(1000)
def chain_of_gathers(count: int) -> None:
    table = at = ib.asarray(np.arange(8)[::-1])
    for _ in range(count):
        at = table[at]
    at.tolist()


@case(1000)
def chain_of_stores(count: int) -> None:
    x, at = small(), ib.asarray([1, 2])
    for step in range(count):
        x[step % 8] = 1
        x[at] = 2
    x.tolist()


@case(1000)
def readers_of_one_array(count: int) -> None:
    x = small()
    ib.eval(*[x + step for step in range(count)])


@case(1000)
def readers_before_an_update(count: int) -> None:
    x = small()
    readers = [x + step for step in range(count)]
    x += 1
    ib.eval(x, *readers)


@case(1000)
def updates_of_one_array(count: int) -> None:
    x = small()
    ib.eval(*[x.at[0].set(step) for step in range(count)])


@case(1000)
def reductions_together(count: int) -> None:
    ib.eval(*[ib.sum(small()) for _ in range(count)])


@case(1000)
def sorts_together(count: int) -> None:
    ib.eval(*[ib.sort(small()) for _ in range(count)])


@case(1000)
def concat(count: int) -> None:
    ib.eval(ib.concat([small() + 1 for _ in range(count)]))


@case(1000)
def unstack_and_stack(count: int) -> None:
    ib.eval(ib.stack(ib.unstack(ib.ones((count, 8)) + 1)))


@case(1000)
def streams(count: int) -> None:
    held = [ib.Stream("cpu") for _ in range(count)]
    ib.synchronize()
    del held


@case(1000)
def compile_a_chain(count: int) -> None:
    def chain(x: ib.Array) -> ib.Array:
        for _ in range(count):
            x = x + 1
            ib.eval(x)
        return x

    ib.compile(chain)(small())


@case(1000)
def compile_many_temporaries(count: int) -> None:
    ib.compile(lambda x: ib.concat([x + step for step in range(count)]))(small())


@case(1000)
def compile_many_arrays(count: int) -> None:
    ib.compile(lambda arrays: [x + 1 for x in arrays])([small() for _ in range(count)])


@case(1000)
def compile_many_gathers(count: int) -> None:
    ib.compile(lambda x, at: [x[at] for _ in range(count)])(small(), ib.asarray([1, 2]))


@case(150)
def kernel_statements(count: int) -> None:
    @ib.kernel
    def long(x: ib.Array) -> None:
        for i in range(x.shape[0]):
            value = x[i]
            for step in ib.unrolled(range(count)):
                value = value * 0.5 + step
            x[i] = value

    long.source("cpu", small())


@case(50)
def kernel_loops(count: int) -> None:
    @ib.kernel
    def many(x: ib.Array) -> None:
        for step in ib.unrolled(range(count)):
            for i in range(x.shape[0]):
                x[i] += step

    with ib.options(jit="never"):
        many(small())


@case(1000)
def file_of_many_arrays(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "many.safetensors"
        ib.save(path, dict.fromkeys(map(str, range(count)), small()))
        ib.load(path, return_metadata=True)


@case(1000)
def profile(count: int) -> None:
    x = small()
    with ib.profile() as running:
        for _ in range(count):
            ib.eval(x + 1)
    repr(running)


@case(2_000_000)
def large_map_and_sum(size: int) -> None:
    x = large(size)
    ib.eval(x, ib.sum(ib.exp(x)))


@case(2_000_000)
def large_scan(size: int) -> None:
    ib.eval(ib.cumulative_sum(large(size)))


@case(500_000)
def large_sort(size: int) -> None:
    ib.eval(ib.sort(large(size)))


@case(1_000_000)
def large_mask(size: int) -> None:
    x = large(size)
    ib.eval(x[x > 0.5])


@case(500_000)
def large_scatter(size: int) -> None:
    x = large(size)
    ib.eval(ib.zeros(1000).at[ib.astype(x * 999, ib.int32)].add(x))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(name: str) -> list[tuple[float, float]]:
    """Processor seconds and megabytes, at both sizes. The first of two runs compiles.

    They differ in size, since a small graph that came again would be spared its planning.
    """
    function, size = CASES[name]
    function(size // 10)
    start, results = peak_megabytes(), []
    for count in (size, 10 * size):
        for extra in (count // 50, 0):
            began = time.process_time()
            function(count + extra)
            ib.synchronize()
            seconds = time.process_time() - began
        results.append((seconds, peak_megabytes() - start))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--in-this-process", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}; --help lists them")
    if given.in_this_process:
        ib.set_default_device(given.device)
        with ib.options(threads=1, jit="always"):
            print(json.dumps(measure(given.cases[0])))
        return

    print(f"{'case':26}{'size':>10}{'ms':>9}{'ms at 10x':>11}{'ratio':>7}{'MB':>7}{'MB at 10x':>11}")
    too_steep = []
    for name in given.cases or CASES:
        command = [sys.executable, __file__, name, "--device", given.device, "--in-this-process"]
        (seconds, memory), (more_seconds, more_memory) = json.loads(subprocess.check_output(command))
        print(
            f"{name:26}{CASES[name][1]:10}{1e3 * seconds:9.1f}{1e3 * more_seconds:11.1f}"
            f"{more_seconds / seconds:7.1f}{memory:7.0f}{more_memory:11.0f}",
            flush=True,
        )
        if max(more_seconds / seconds, more_memory / max(memory, LEAST_MEGABYTES)) > MOST_GROWTH:
            too_steep.append(name)
    sys.exit(f"growing too fast: {', '.join(too_steep)}" if too_steep else 0)


if __name__ == "__main__":
    main()
