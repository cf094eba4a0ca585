"""Times isobit beside its peers and a plain copy, through their public Python APIs, with allocation included."""

import argparse
import functools
import itertools
import math
import statistics

import numpy as np
from libraries import Library, isobit_library, peers
from numpy.typing import DTypeLike
from timing import Timed, median_seconds
from untuned import untuned_workloads
from workloads import BFLOAT16, Shape, Workload, workloads

import isobit as ib


def inputs_for(workload: Workload, data: list[np.ndarray]) -> list[np.ndarray]:
    def make(values: np.ndarray, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        some = values[: math.prod(shape)]
        return np.resize((some.view(np.uint32) if np.dtype(dtype).kind == "u" else some).astype(dtype), shape)

    return list(map(make, data, workload.inputs, itertools.cycle(workload.dtypes)))


def contenders_for(workload: Workload, libraries: list[Library], arrays: list[np.ndarray]) -> list[Timed]:
    runs = [
        (each.bind_dynamic if workload.is_dynamic and each.bind_dynamic else each.bind)(workload.run)
        for each in libraries
    ]
    return [(functools.partial(run, *map(each.put, arrays)), each) for run, each in zip(runs, libraries, strict=True)]


def copy_contenders(libraries: list[Library], x: np.ndarray) -> list[Timed]:
    """Each peer's copy into an existing array; with no peer, isobit's own."""
    copies: list[Timed] = [
        (functools.partial(each.copy_into, each.put(x), each.put(x)), each) for each in libraries if each.copy_into
    ]
    own = libraries[0]
    return copies or [(functools.partial(own.bind(lambda xp, x: +x), own.put(x)), own)]


def calls_for(least_bytes: int, on_cpu: bool) -> int:
    """How many calls make a round."""
    return 200 if least_bytes < 2**25 else 3 if on_cpu else 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=ib.default_device().name)
    parser.add_argument("--log2-size", type=int, help="elements per array; 26 on the CPU and 27 elsewhere by default")
    parser.add_argument("--only", nargs="+", default=[""], help="run only the rows whose name contains one of these")
    parser.add_argument("--peers", nargs="+", help="time only these, such as NumPy; all that are installed by default")
    parser.add_argument("--untuned", action="store_true", help="time the rows of untuned.py, at half the size")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    on_cpu = options.device == "cpu"
    n = 1 << (options.log2_size or (26 if on_cpu else 27))
    measure = functools.partial(median_seconds, rounds=options.rounds)
    chosen = [each for each in peers(options.device) if options.peers is None or each.name in options.peers]
    libraries = [isobit_library(options.device), *chosen]
    data = [np.random.default_rng(seed).standard_normal(n, np.float32) for seed in range(3)]
    copy_rate = 8 * n / min(measure(copy_contenders(libraries, data[0]), calls=calls_for(8 * n, on_cpu)))
    print(f"{ib.Device(options.device).description}; n = {n}; copy: {copy_rate / 1e9:.0f} GB/s")
    print("Each library's figure is its share of the copy's speed.\n")

    headings = ["workload", "isobit µs", *(each.name for each in libraries), "vs. fastest peer", "target"]
    print("| " + " | ".join(headings) + " |\n|" + "---|" * len(headings))
    leads = []
    for workload in untuned_workloads(n // 2) if options.untuned else workloads(n):
        if not any(part in workload.name for part in options.only):
            continue
        able = [each for each in libraries if each.has_bfloat16 or BFLOAT16[0] not in workload.dtypes]
        rng = np.random.default_rng(0)
        inputs, indices = inputs_for(workload, data), [make(rng) for make in workload.indices]
        contenders = contenders_for(workload, able, inputs + indices)
        least_bytes = workload.least_bytes(inputs, indices, contenders[0][0]())
        seconds = measure(contenders, calls=calls_for(least_bytes, on_cpu))
        speeds = {each.name: least_bytes / taken for each, taken in zip(able, seconds, strict=True)}
        speeds["fastest"] = max((speeds[each.name] for each in able[1:]), default=math.nan)
        speeds["copy"] = copy_rate
        lead = speeds["isobit"] / speeds["fastest"]
        leads += [lead] * workload.is_in_headline
        goal, rival = workload.cpu_target if on_cpu else (workload.gpu_target, workload.gpu_rival or "copy")
        reached = speeds["isobit"] / speeds.get(rival, math.nan)
        verdict = f"{goal:.0%} of {rival}: {'met' if reached >= goal else 'MISSED'} at {reached:.0%}"
        cells = [
            workload.name,
            f"{seconds[0] * 1e6:.{int(seconds[0] < 1e-4)}f}",
            *(f"{speeds[each.name] / copy_rate:.1%}" if each in able else "" for each in libraries),
            f"{lead:.2f}",
            verdict,
        ]
        print("| " + " | ".join(cells) + " |", flush=True)
    if leads and len(libraries) > 1:
        print(f"\nGeometric mean against each row's fastest peer: {statistics.geometric_mean(leads):.2f}")


if __name__ == "__main__":
    # Otherwise a small row's compile would fall among its timed calls.
    with ib.options(jit="always"):
        main()
