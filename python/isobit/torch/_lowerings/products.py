"""Lowerings of matrix products."""

from typing import Any

import isobit as ib

from ..._core import Array
from .pointwise import scaled
from .table import Call, Number, lowers, widened


def _sums(call: Call, a: Array, b: Array, dtype: ib.DType) -> Array:
    call.require(a.dtype == b.dtype, f"a matrix product takes operands of one dtype, not {a.dtype} and {b.dtype}")
    return ib.matmul(a, b, dtype=dtype, ordering=call.product_ordering(a.dtype))


@lowers("mm", "bmm", "mv", "dot")
def _product(call: Call, a: Array, b: Array, out_dtype: Any = None) -> Array:
    return _sums(call, a, b, call.dtype)


@lowers("addmm.default", "baddbmm.default", "addmv")
def _product_and_sum(call: Call, x: Array, a: Array, b: Array, beta: Number = 1, alpha: Number = 1) -> Array:
    """`x`, `alpha` and `beta` meet the float32 sums of 16-bit floats, so that the result rounds once."""
    product = scaled(call, _sums(call, a, b, widened(call.dtype)), alpha)
    # As in BLAS, a factor of 0 drops its term, with any NaN in it.
    product = ib.zeros_like(product) if alpha == 0 else product
    return product if beta == 0 else product + scaled(call, x, beta)


@lowers("addmm.dtype", "baddbmm.dtype")
def _into_dtype(call: Call, x: Array, a: Array, b: Array, out_dtype: Any, beta: Number = 1, alpha: Number = 1) -> Array:
    return _product_and_sum(call, x, a, b, beta, alpha)


@lowers("addbmm")
def _sum_of_products(call: Call, x: Array, a: Array, b: Array, beta: Number = 1, alpha: Number = 1) -> Array:
    """One product, over the batch and then the inner axis."""
    terms = a.shape[0] * a.shape[2]
    a, b = ib.reshape(ib.moveaxis(a, 0, 1), (a.shape[1], terms)), ib.reshape(b, (terms, b.shape[2]))
    return _product_and_sum(call, x, a, b, beta, alpha)


@lowers("_addmm_activation")
def _activated(call: Call, x: Array, a: Array, b: Array, use_gelu: bool = False, **factors: Number) -> Array:
    y = _product_and_sum(call, x, a, b, **factors)
    return ib.nn.gelu(y) if use_gelu else ib.maximum(y, 0)
