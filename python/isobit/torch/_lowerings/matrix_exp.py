"""The exponential of matrices, by scaling and squaring. Each matrix of a batch has its own scale."""

import math

import isobit as ib

from ..._core import Array
from .table import Call, lowers, widened

_BLOCK = 4


def _taylor(x: Array, terms: int) -> Array:
    """By Paterson and Stockmeyer's method: Horner's rule in a power of x, whose coefficients are short polynomials."""
    powers = [ib.eye(x.shape[-1], dtype=x.dtype, device=x.device), x]
    while len(powers) <= _BLOCK:
        powers.append(powers[-1] @ x)
    total = ib.zeros_like(x)
    for first in reversed(range(0, terms, _BLOCK)):
        if first + _BLOCK < terms:
            total = total @ powers[_BLOCK]
        for i in reversed(range(_BLOCK)):
            total = total + powers[i] * (1 / math.factorial(first + i))
    return total


@lowers("linalg_matrix_exp")
def _matrix_exp(call: Call, x: Array) -> Array:
    x = ib.astype(x, widened(x.dtype))
    if x.size == 0 or x.shape[-1] == 1:
        return ib.exp(x)
    norms = ib.linalg.matrix_norm(x, ord=1, keepdims=True)
    halvings = ib.where(ib.isfinite(norms) & (norms > 1), ib.ceil(ib.log2(norms)), 0)
    # With a norm of at most 1, the first term that is left out is below the dtype's precision.
    power = _taylor(x * ib.exp2(-halvings), 20 if norms.dtype == ib.float64 else 12)
    for squarings in range(int(ib.max(halvings))):
        power = ib.where(halvings > squarings, power @ power, power)
    return ib.where(ib.isfinite(norms), power, math.nan)
