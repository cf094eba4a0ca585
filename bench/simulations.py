"""Times a step of each simulation in examples/, beside the same loops in Numba and Taichi.

A peer is a module `peer_kernels/<library>_<family>.py`. Its `on_cpu` or `on_cuda` takes a job's state and settings,
and gives a function that makes one step and returns the first array. A peer that is not installed is left out.
"""

import argparse
import importlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from libraries import Library
from timing import Timed, median_seconds, seconds_per_call

import isobit as ib

sys.path.append(str(Path(__file__).parents[1] / "examples"))


@dataclass
class Job:
    title: str
    #: It takes the state and the settings, and changes the state.
    kernel: Callable[..., Any]
    state: list[np.ndarray]
    settings: tuple[Any, ...] = ()
    #: What the peers take in place of the settings, if that differs.
    peer_settings: tuple[Any, ...] | None = None


def molecules() -> Iterator[Job]:
    from molecular_dynamics import advance, crystal

    for repeats in (10, 40):
        x, v, box = crystal(repeats, "cpu")
        state = [np.array(x), np.array(v), np.zeros(x.shape, np.float32)]
        yield Job(f"molecular dynamics, {len(x):,} particles", advance, state, (box,))


def points() -> Iterator[Job]:
    from material_points import advance, start

    for per_block, cells in ((2000, 64), (32_000, 256), (333_333, 800)):
        state = [np.array(each, order="C") for each in start("cpu", per_block)]
        yield Job(f"material points, {3 * per_block:,} particles", advance, state, (cells,))


FAMILIES: dict[str, Callable[[], Iterator[Job]]] = {"molecules": molecules, "points": points}


def library(name: str, wait: Callable[[], object]) -> Library:
    return Library(name, np.array, lambda run: run, lambda _: wait())


def contenders(family: str, job: Job, device: str) -> Iterator[Timed]:
    arrays = [ib.asarray(each, device=device, copy=True) for each in job.state]

    def step() -> ib.Array:
        job.kernel(*arrays, *job.settings)
        ib.eval(*arrays)
        return arrays[0]

    yield step, library("isobit", ib.synchronize)
    waits: dict[str, Callable[[], object]] = {
        "Numba": lambda: device == "cuda" and importlib.import_module("numba.cuda").synchronize(),
        "Taichi": lambda: importlib.import_module("taichi").sync(),
    }
    for name, wait in waits.items():
        try:
            peer = importlib.import_module(f"peer_kernels.{name.lower()}_{family}")
        except ImportError:
            continue
        if start := getattr(peer, f"on_{device}", None):
            yield start(job.state, *(job.peer_settings or job.settings)), library(name, wait)


def on_host(x: Any) -> np.ndarray:
    for method in ("copy_to_host", "to_numpy"):
        if hasattr(x, method):
            return np.array(getattr(x, method)())
    return np.array(x)


def report(family: str, job: Job, device: str, seconds: float) -> None:
    timed = list(contenders(family, job, device))
    ours, *theirs = (on_host(step()) for step, _ in timed)
    for result in theirs:
        np.testing.assert_allclose(result, ours, rtol=1e-3, atol=1e-3, err_msg="a peer computes something else")
    rounds = 5
    calls = max(int(seconds / rounds / sum(seconds_per_call(*each, 2) for each in timed)), 2)
    own, *others = median_seconds(timed, calls, rounds)
    peers = "".join(
        f"; {peer.name} {1e6 * each:,.0f} µs, {each / own:.2f} times as long"
        for (_, peer), each in zip(timed[1:], others, strict=True)
    )
    print(f"{job.title}: isobit {1e6 * own:,.0f} µs{peers}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=f"any of {', '.join(FAMILIES)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=2, help="about how long to time each job")
    settings = parser.parse_args()
    print(ib.Device(settings.device).description)
    with ib.options(jit="always"):
        for family in settings.families:
            for job in FAMILIES[family]():
                report(family, job, settings.device, settings.seconds)


if __name__ == "__main__":
    main()
