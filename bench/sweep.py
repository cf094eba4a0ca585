"""Times row sums and softmax over many row lengths, beside the peers, and plots their shares of a copy's speed."""

import argparse
import csv
import functools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from libraries import Library, isobit_library, peers
from run import copy_contenders
from timing import median_seconds, seconds_per_call

import isobit as ib

SIZE = 1 << 27
INNER_TREE = "isobit, inner_tree"
OPS: dict[str, Callable[..., Any]] = {"sum": lambda xp, x: xp.sum(x, 1), "softmax": lambda xp, x: xp.softmax(x)}


def lengths(op: str) -> list[int]:
    """Each power of two, and an odd length before the next: by turns just past it, and half way."""
    first, last = (1, 24) if op == "sum" else (7, 18)
    odd = [(2**power if power % 2 else 3 * 2 ** (power - 1)) + 1 for power in range(first, last)]
    return sorted([*(2**power for power in range(first, last + 1)), *odd, 2**last - 1])


def seconds(launch: Callable[[], Any], library: Library) -> float:
    seconds_per_call(launch, library, 1)
    calls = int(np.clip(0.01 / seconds_per_call(launch, library, 1), 1, 50))
    return statistics.median(seconds_per_call(launch, library, calls) for _ in range(3))


def measure(device: str) -> Iterator[tuple[str, int, str, float]]:
    """Yields an op, a length, a library and its share in percent. torch.compile would compile for each length."""
    libraries = [isobit_library(device), *(each for each in peers(device) if each.name != "torch.compile")]
    data = np.random.default_rng(0).standard_normal(SIZE, np.float32)
    copy_rate = 8 * SIZE / min(median_seconds(copy_contenders(libraries, data), calls=50, rounds=3))
    flats = [each.put(data) for each in libraries]
    for op, run in OPS.items():
        for length in lengths(op):
            rows = SIZE // length
            moved = 4 * rows * (length + (1 if op == "sum" else length))
            for each, flat in zip(libraries, flats, strict=True):
                reshape = ib.reshape if isinstance(flat, ib.Array) else type(flat).reshape
                x = reshape(flat[: rows * length], (rows, length))
                runs = {each.name: run}
                if op == "sum" and each.name == "isobit":
                    runs[INNER_TREE] = lambda xp, x: xp.sum(x, 1, ordering="inner_tree")
                for name, function in runs.items():
                    taken = seconds(functools.partial(each.bind(function), x), each)
                    yield op, length, name, round(100 * moved / taken / copy_rate, 1)


def plot(table: Path, picture: Path) -> None:
    import matplotlib.pyplot as plt

    curves: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for op, length, name, share in csv.reader(table.read_text().splitlines(), delimiter="\t"):
        curves.setdefault((op, name), []).append((int(length), float(share)))
    names = list(dict.fromkeys(name for _, name in curves))
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplot_mosaic([list(OPS)], figsize=(10, 3.8), sharey=True, layout="constrained")
    for (op, name), points in curves.items():
        style = {"color": f"C{names.index(name)}", "linewidth": 2 if name == "isobit" else 1}
        panels[op].plot(*zip(*points, strict=True), label=name, **style)
    for op, panel in panels.items():
        panel.set_xscale("log", base=2)
        panel.set(title=f"row {op}", xlabel="row length", ylim=(0, 115))
        panel.grid(alpha=0.3)
    panels["sum"].set_ylabel("% of a copy's speed")
    figure.legend(*panels["sum"].get_legend_handles_labels(), loc="outside lower center", ncols=len(names))
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the figures, separated by tabs")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--plot", type=Path, help="draw the table into this picture with matplotlib, and time nothing")
    options = parser.parse_args()
    if options.plot:
        plot(options.table, options.plot)
    else:
        options.table.write_text("".join("\t".join(map(str, row)) + "\n" for row in measure(options.device)))


if __name__ == "__main__":
    main()
