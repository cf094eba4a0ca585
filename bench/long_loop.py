"""Checks that a long loop of mixed work does not grow: in memory, mappings, files, threads or time a round.

The status is 1 if the last quarter of the run needs more than the second did. It reads /proc, so it needs Linux.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import isobit as ib

# The share by which each may differ by chance.
SLACK = {"resident MB": 0.05, "mappings": 0.1, "files": 0.0, "threads": 0.0, "array bytes": 0.1, "ms a round": 0.5}


@ib.compile
def decay(x: ib.Array, at: ib.Array) -> ib.Array:
    x[at] = 0.0
    return x * 0.5 + 1


def one_round(number: int, state: ib.Array, shared: ib.Array) -> ib.Array:
    @ib.kernel
    def new_each_round(x: ib.Array) -> None:
        for i in range(x.shape[0]):
            x[i] += 1

    at = ib.asarray(np.arange(number % 7, 64, 7))
    with ib.options(stream=ib.Stream(), jit="always"), ib.profile() as profile:
        state = decay(state.at[at].add(shared[at]), at)
        new_each_round(state)
        # Each new size is a new trace, and takes blocks of other sizes from the pool.
        decay(ib.ones(64 + number % 5000), at)
        state = ib.sort(ib.nn.softmax(state) + shared)
        ib.eval(state)
    repr(profile)
    try:
        shared[at + 1000].tolist()
    except IndexError:
        return state
    raise AssertionError("an index out of range went unnoticed")


def sample(milliseconds: float) -> dict[str, float]:
    own = Path("/proc/self")
    status = dict(line.split(":", 1) for line in (own / "status").read_text().splitlines())
    return {
        "resident MB": int(status["VmRSS"].split()[0]) / 1e3,
        "mappings": len((own / "maps").read_text().splitlines()),
        "files": len(list((own / "fd").iterdir())),
        "threads": int(status["Threads"]),
        "array bytes": ib.stats().live_bytes,
        "ms a round": milliseconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--pause", type=float, default=0, help="seconds of sleep after each round")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    ib.set_default_device(given.device)

    state, shared, rounds = ib.zeros(64), ib.asarray(np.ones(64, np.float32)), itertools.count()
    print("quarter   rounds" + "".join(f"{name:>13}" for name in SLACK))
    peaks = []
    for quarter in range(1, 5):
        end, times = time.monotonic() + given.seconds / 4, []
        samples: list[dict[str, float]] = []
        while time.monotonic() < end or not samples:
            began = time.process_time()
            state = one_round(next(rounds), state, shared)
            times.append(1e3 * (time.process_time() - began))
            if len(times) % 100 == 0:
                samples.append(sample(statistics.median(times[-100:])))
            time.sleep(given.pause)
        peaks.append({name: max(each[name] for each in samples) for name in SLACK})
        print(f"{quarter:7}{len(times):9}" + "".join(f"{peak:13.1f}" for peak in peaks[-1].values()), flush=True)
    grown = [name for name, slack in SLACK.items() if peaks[3][name] > peaks[1][name] * (1 + slack)]
    sys.exit(f"growing: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
