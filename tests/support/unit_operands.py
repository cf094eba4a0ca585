"""Operands that are hard for the orders of matrix units."""

import ml_dtypes
import numpy as np


def unit_operands(rng: np.random.Generator, shape: tuple[int, int], dtype: np.dtype, kind: str) -> np.ndarray:
    """Values that reach one corner of the tensor cores' arithmetic."""
    fraction_bits, top = (7, 254) if dtype == ml_dtypes.bfloat16 else (10, 30)
    middle = top // 2
    low, high = {
        "ordinary": (middle - 3, middle + 3),
        "wide": (middle - 14, middle + 14),
        "any": (0, top),
        "subnormal": (0, 2),
        "underflow": (max(middle - 76, 0), max(middle - 64, 4)),
        "overflow": (min(middle + 58, top - 2), min(middle + 64, top)),
        "special": (middle - 3, middle + 3),
        "full": (middle, middle),
    }[kind]
    exponents = rng.integers(low, high + 1, shape)
    fractions = rng.integers(0, 1 << fraction_bits, shape)
    signs = rng.integers(0, 2, shape)
    if kind == "full":
        fractions, signs = fractions | (1 << fraction_bits) - 4, signs[:, :1] * signs[:1]
    values: np.ndarray = (signs << 15 | exponents << fraction_bits | fractions).astype(np.uint16).view(dtype)
    if kind != "full":
        values[rng.random(shape) < rng.choice([0, 0.1, 0.8], (shape[0], 1))] = 0
    if kind == "special":
        where = rng.random(shape) < 0.01
        values[where] = rng.choice([np.inf, -np.inf, np.inf, np.nan, -0.0], where.sum())
    return values


UNIT_CORNERS = [(kind, kind) for kind in ("ordinary", "wide", "any", "underflow", "overflow", "special", "full")]
UNIT_CORNERS += [("subnormal", "ordinary"), ("subnormal", "overflow"), ("subnormal", "subnormal"), ("special", "any")]
