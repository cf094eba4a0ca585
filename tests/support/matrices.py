"""Operands for matmul, and the check against its model."""

import numpy as np
from oracles import products
from support.arrays import assert_same_bits, ib_dtype, mixed_magnitudes

import isobit as ib

FLOAT32 = np.dtype("float32")
# The interpreter, with each of these NVIDIA cards' instructions and limits.
CARDS = [f"interp-sm{architecture}" for architecture in (75, 80, 86, 89, 90, 100, 120)]


def operands(rows, depth, columns, dtype=FLOAT32):
    rng = np.random.default_rng([rows, depth, columns])
    return mixed_magnitudes(rng, (rows, depth), dtype), mixed_magnitudes(rng, (depth, columns), dtype)


def laid_out(x, device, layout):
    """The same values on the device, lying some way. Around them is NaN, where there is such a thing."""
    if layout == "rows":
        return ib.asarray(x, device=device)
    if layout == "columns":
        return ib.asarray(x.T.copy(), device=device).T
    where = {"inset": np.s_[1:, 1 : 1 + x.shape[1]], "backwards": np.s_[:0:-1, 2 * x.shape[1] : 0 : -2]}[layout]
    around = np.full((len(x) + 1, 2 * x.shape[1] + 1), np.nan, x.dtype)
    around[where] = x
    return ib.asarray(around, device=device)[where]


def check(a, b, device, layouts=("rows", "rows"), ordering="tree"):
    given = (laid_out(x, device, layout) for x, layout in zip((a, b), layouts, strict=True))
    dtype = FLOAT32 if ordering != "tree" else a.dtype
    actual = ib.matmul(*given, ordering=ordering, dtype=ib_dtype(dtype))
    assert_same_bits(actual, products.matmul(a, b, ordering, dtype), f"{a.shape} @ {b.shape}, {layouts}")
