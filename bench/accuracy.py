"""Prints each function's worst error in ULP against mpmath, on random and hard arguments."""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracles import exact

COLUMNS = {"float32": exact.REAL, "float64": exact.REAL, "complex64": exact.COMPLEX, "complex128": exact.COMPLEX}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="arguments for each function and dtype")
    count = parser.parse_args().count

    print("| function | " + " | ".join(COLUMNS) + " |\n|---|" + "---|" * len(COLUMNS))
    failures = []
    for name in exact.REAL | exact.COMPLEX:
        cells = dict.fromkeys(COLUMNS, "")
        for dtype in (np.dtype(column) for column, models in COLUMNS.items() if name in models):
            error, operands = exact.worst_error(name, dtype, count)
            cells[dtype.name] = f"{error:.2f}"
            if error > exact.bound(name, dtype):
                failures.append(f"{name} is past its bound in {dtype}, at {operands}")
        print(f"| {name} | " + " | ".join(cells.values()) + " |", flush=True)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
