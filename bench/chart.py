"""Draws the README's chart from the GPU tables of docs/benchmarks.md, with matplotlib."""

import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
# The headline leaves these out.
OTHERS = ("cumulative_sum of all", "t[i, j], int32", "sort")


def rows() -> list[list[str]]:
    text = (DOCS / "benchmarks.md").read_text()
    lines = text[text.index("## GPU") : text.index("### Every row length")].splitlines()
    table = [[cell.strip() for cell in line.split("|")[1:]] for line in lines if line.startswith("| ")]
    return [row for row in table if row[0] not in ("workload", *OTHERS)]


def share(cell: str) -> float:
    return float(cell.rstrip("%") or 0)


def main() -> None:
    table = rows()
    places = np.arange(len(table))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "isobit", "font.size": 8})
    figure, panel = plt.subplots(figsize=(10, 2.9), layout="constrained")
    panel.bar(places - 0.2, [share(row[2]) for row in table], 0.4, label="isobit")
    best = [max(map(share, row[3:7])) for row in table]
    panel.bar(places + 0.2, best, 0.4, color="silver", label="the fastest of PyTorch, torch.compile, JAX and CuPy")
    panel.set_xticks(places, [row[0] for row in table], rotation=30, horizontalalignment="right")
    panel.set(ylabel="% of a copy's speed, on an H200", xlim=(-0.6, len(table) - 0.4))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(DOCS / "headline.svg", metadata={"Date": None, "Creator": None})
    leads = [float(row[7]) for row in table]
    print(f"{len(table)} rows: a geometric mean of {statistics.geometric_mean(leads):.2f}; the least is {min(leads)}")


if __name__ == "__main__":
    main()
