"""`dot` on the interpreter that models AMD's MFMA, against the plain chains of `fma`."""

import numpy as np
import pytest
from support.arrays import assert_same_bits, random_values
from support.scripts.on_mock_gpus import product

import isobit as ib
from isobit import tile

MFMA = tile.mfma((64, 32), (2, 1), 16)


def transposed(layout):
    inputs = [[vector[::-1] for vector in each] for each in (layout.registers, layout.lanes, layout.warps)]
    return tile.Layout(layout.shape[::-1], inputs)


def uses_them(layout, dtype):
    rng, (rows, columns) = np.random.default_rng(0), layout.shape
    data = [random_values(rng, shape, np.dtype(dtype), edge_share=0.01) for shape in [(rows, 32), (32, columns)]]
    threads = (2 ** len(layout.warps), 2 ** len(layout.lanes))
    wide, plain = ([ib.asarray(x, device=device) for x in data] for device in ("interp-warp64", "interp"))
    assert_same_bits(product(*wide, threads, layout), product(*plain, threads, layout), layout)
    return "matrix_fma" in product.source("ir", *wide, threads, layout)


@pytest.mark.parametrize(
    ("layout", "dtypes"),
    [
        (MFMA, ["float32", "float64"]),
        (transposed(MFMA), ["float32", "float64"]),
        (tile.mfma((64, 64), (1, 2), 32), ["float32"]),
        (tile.blocked((64, 64), (1, 4), (2, 16), (4, 1)), ["float32", "float64"]),
        (tile.blocked((16, 16), (1, 1), (2, 16), (1, 1)), []),
        (tile.mma((32, 32), (2, 2)), []),
    ],
)
def test_which_layouts_and_dtypes_use_them(layout, dtypes):
    assert [dtype for dtype in ("float32", "float64", "int32") if uses_them(layout, dtype)] == dtypes


def test_any_order_of_the_bits_gives_the_same_sums():
    rng, used = np.random.default_rng(0), 0
    for _ in range(60):
        rows, columns = (rng.permutation(2 ** np.arange(bits)).tolist() for bits in (6, 5))
        lanes = [(0, columns.pop()) for _ in range(rng.integers(4, 6))]
        lanes += [(rows.pop(), 0) for _ in range(6 - len(lanes))]
        rest = [*((row, 0) for row in rows), *((0, column) for column in columns)]
        rest = [rest[i] for i in rng.permutation(len(rest))]
        if rng.random() < 0.5:
            rest[0] = tuple(a ^ b for a, b in zip(rest[0], lanes[rng.integers(6)], strict=True))
        warps = rng.integers(0, 3)
        layout = tile.Layout((64, 32), [rest[warps:], lanes, rest[:warps]])
        used += uses_them(layout if rng.random() < 0.5 else transposed(layout), rng.choice(["float32", "float64"]))
    assert used > 20
