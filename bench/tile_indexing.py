"""Times kernels on tiles that gather, add at indices, scan and find a maximum, beside the same kernels in Triton."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from libraries import isobit_library
from timing import Timed, median_seconds

import isobit as ib
from isobit import tile


@ib.kernel
def embed(table: Any, ids: Any, out: Any) -> None:
    for first in tile.programs(range(0, len(ids), 4)):
        rows = tile.load(ids, (first, 0), (4, 1))
        tile.store(out, (first, 0), tile.gather(table, (rows, tile.arange(1024)), clip=True))


@ib.kernel
def embed_backward(gradient: Any, ids: Any, table: Any) -> None:
    for first in tile.programs(range(0, len(ids), 4)):
        rows = tile.load(ids, (first, 0), (4, 1))
        tile.scatter_add(table, (rows, tile.arange(1024)), tile.load(gradient, (first, 0), (4, 1024)), clip=True)


@ib.kernel
def histogram(x: Any, bins: Any) -> None:
    for first in tile.programs(range(0, len(x), 1024)):
        tile.scatter_add(bins, tile.load(x, first, 1024), 1, clip=True)


@ib.kernel
def row_histograms(x: Any, bins: Any) -> None:
    for row in tile.programs(len(x)):
        tile.scatter_add(bins, (row, tile.load(x, (row, 0), 1024)), 1, clip=True)


@ib.kernel
def route(scores: Any, experts: Any) -> None:
    for first in tile.programs(range(0, len(scores), 32)):
        tile.store(experts, first, tile.load(scores, (first, 0), (32, 64)).argmax(axis=1))


@ib.kernel
def cross_entropy(logits: Any, targets: Any, losses: Any) -> None:
    for row in tile.programs(len(logits)):
        values = tile.load(logits, (row, 0), 4096)
        peak = values.max()
        losses[row] = ib.log(ib.exp(values - peak).sum()) + peak - values[targets[row] % 4096]


@ib.kernel
def sample(logits: Any, draws: Any, tokens: Any) -> None:
    for row in tile.programs(len(logits)):
        values = tile.load(logits, (row, 0), 4096)
        sums = ib.exp(values - values.max()).cumsum()
        tokens[row] = (sums < draws[row] * sums.max()).astype(ib.int32).sum()


def cases() -> Iterator[tuple[str, Any, list[np.ndarray]]]:
    """Each kernel stores to its last array."""
    rng = np.random.default_rng(0)
    x, ids = rng.random(2**26, np.float32), rng.integers(0, 2**15, (2**15, 1), np.int32)
    table, logits, bytes_ = x.reshape(-1, 1024)[: 2**15], x.reshape(-1, 4096), rng.integers(0, 256, 2**24, np.int32)
    yield "embed", embed, [table, ids, table]
    yield "embed_backward", embed_backward, [table, ids, table]
    yield "histogram", histogram, [bytes_, np.zeros(256, np.int32)]
    yield "row_histograms", row_histograms, [bytes_.reshape(-1, 1024), np.zeros((2**14, 256), np.int32)]
    yield "route", route, [x.reshape(-1, 64), np.zeros(2**20, np.int32)]
    yield "cross_entropy", cross_entropy, [logits, bytes_[: 2**14], x[: 2**14]]
    yield "sample", sample, [logits, x[: 2**14], bytes_[: 2**14]]


def run(kernel: Any, arrays: list[ib.Array]) -> None:
    kernel(*arrays)
    ib.eval(arrays[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--profile", action="store_true", help="print the launches of each kernel")
    arguments = parser.parse_args()
    own, is_cuda = isobit_library(arguments.device), arguments.device == "cuda"
    print(ib.Device(arguments.device).description)
    for name, kernel, data in cases():
        timed: list[Timed] = [(functools.partial(run, kernel, [own.put(x) for x in data]), own)]
        if is_cuda:
            from peer_kernels.triton_indexing import LAUNCHERS
            from peer_kernels.triton_kernels import LIBRARY

            timed.append((functools.partial(LAUNCHERS[name], *map(LIBRARY.put, data)), LIBRARY))
        for launch, library in timed:
            library.wait(launch())
        seconds = median_seconds(timed, calls=10 if is_cuda else 2, rounds=3)
        times = (f"{library.name} {1e6 * each:.0f} µs" for (_, library), each in zip(timed, seconds, strict=True))
        print(f"{name}: {'; '.join(times)}", flush=True)
        if arguments.profile:
            with ib.profile() as launches:
                timed[0][0]()
            print(launches)


if __name__ == "__main__":
    main()
