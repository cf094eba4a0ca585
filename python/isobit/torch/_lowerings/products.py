"""Lowerings of matrix products."""

from typing import Any

import torch

import isobit as ib

from ..._core import Array
from .._execution.geometries import OWN_META_KERNELS
from .pointwise import scaled
from .table import LIBRARY, Call, Number, decomposes, lowers, widened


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


def _shape_into_dtype(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype, **_: Any) -> torch.Tensor:
    """PyTorch has no meta kernel for `baddbmm` with this argument, and that of `addmm` takes it for `beta`."""
    product = (torch.mm if a.ndim == 2 else torch.bmm)(a, b, dtype)
    if x.dtype not in (a.dtype, dtype):
        raise RuntimeError(f"a product of {a.dtype} into {dtype} is added to either dtype, and not to {x.dtype}")
    return product.new_empty(x.expand_as(product).shape)


OWN_META_KERNELS[torch.ops.aten.addmm.dtype] = OWN_META_KERNELS[torch.ops.aten.baddbmm.dtype] = _shape_into_dtype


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


# PyTorch's meta kernel takes only bfloat16, though its real ones take other floats too.
LIBRARY.define("grouped_mm(Tensor a, Tensor b, Tensor offsets) -> Tensor")


@decomposes("_grouped_mm")
def _grouped_mm(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    if bias is not None or out_dtype not in (None, a.dtype):
        raise RuntimeError("_grouped_mm: takes no bias, and no out_dtype but that of its operands")
    if not {a.ndim, b.ndim} <= {2, 3} or (offs is None) != (a.ndim == b.ndim == 3):
        raise RuntimeError(f"_grouped_mm: takes offs if an operand has two axes, and these are {a.shape} and {b.shape}")
    if offs is None:
        return torch.bmm(a, b)
    return (
        torch.ops.isobit.grouped_mm(b.mT, a.mT, offs).mT.contiguous()
        if a.ndim == 3
        else torch.ops.isobit.grouped_mm(a, b, offs)
    )


@torch.library.register_fake("isobit::grouped_mm", lib=LIBRARY)  # type: ignore[untyped-decorator]
def grouped_result(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return a.new_empty(*(offsets.shape if b.ndim == 2 else ()), a.shape[0], b.shape[-1])


@lowers("isobit.grouped_mm")
def _grouped_product(call: Call, a: Array, b: Array, offsets: Array) -> Array:
    call.require(a.dtype == b.dtype, f"a matrix product takes operands of one dtype, not {a.dtype} and {b.dtype}")
    return ib.grouped_matmul(a, b, offsets, ordering=call.product_ordering(a.dtype))
