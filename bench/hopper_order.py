"""Compares the `hopper` order on one device with another's, on 10^8 results."""

import argparse
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import isobit as ib

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.hopper_operands import HOPPER_CORNERS, hopper_operands

SIDE = 1280


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs=2)
    devices = parser.parse_args().devices
    rng, results, differences = np.random.default_rng(0), 0, 0
    for dtype in (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)):
        for left, right in HOPPER_CORNERS:
            for depth in (16, 43, 136):
                a, b = (
                    hopper_operands(rng, (SIDE, depth), dtype, left),
                    hopper_operands(rng, (depth, SIDE), dtype, right),
                )
                first, second = (
                    np.asarray(
                        ib.matmul(ib.asarray(a, device=d), ib.asarray(b, device=d), ordering="hopper", dtype=ib.float32)
                    )
                    for d in devices
                )
                results += first.size
                differences += int(np.count_nonzero(first.view(np.uint32) != second.view(np.uint32)))
    print(f"{differences:,} of {results:,} results differ between {' and '.join(devices)}")
    raise SystemExit(differences > 0)


if __name__ == "__main__":
    main()
