"""Compares the `hopper` order by wgmma, by mma.sync and in software, on 10^8 results with edge values.

It needs a Hopper GPU. A device's features are fixed when it opens, so each way runs in a process of its own.
"""

import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import isobit as ib

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.unit_operands import UNIT_CORNERS, unit_operands

SIDE = 1280
CASES = list(itertools.product((np.float16, ml_dtypes.bfloat16), UNIT_CORNERS, (16, 40, 136)))
# The device, what it goes without, and the strategy that it must then choose.
WAYS = {"wgmma": ("cuda", "", "bulk"), "mma.sync": ("cuda", "wgmma", "tensor"), "software": ("cpu", "", "packed")}


def digests(device: str, without: str, strategy: str) -> list[str]:
    os.environ["ISOBIT_WITHOUT"] = without
    rng, made = np.random.default_rng(0), []
    for dtype, (left, right), depth in CASES:
        a = ib.asarray(unit_operands(rng, (SIDE, depth), np.dtype(dtype), left), device=device)
        b = ib.asarray(unit_operands(rng, (depth, SIDE), np.dtype(dtype), right), device=device)
        product = ib.matmul(a, b, ordering="hopper", dtype=ib.float32)
        assert strategy in str(ib.explain(product).kernels[-1].launches), (
            f"the device does not use the {strategy} matmul"
        )
        made.append(ib.digest(product))
    return made


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(len(WAYS), maxtasksperchild=1) as pool:
        found = pool.starmap(digests, WAYS.values(), chunksize=1)
    differing = sum(len(set(case)) > 1 for case in zip(*found, strict=True))
    print(f"{', '.join(WAYS)}: {differing} of {len(CASES)} products differ ({len(CASES) * SIDE**2:,} results)")
    raise SystemExit(differing > 0)


if __name__ == "__main__":
    main()
