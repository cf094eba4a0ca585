"""Lowerings of the ops that make tensors. What PyTorch leaves uninitialised is zero."""

from typing import Any

import isobit as ib

from ..._core import Array
from .table import Call, Number, lowers


@lowers("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@lowers("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")
def _zeros(call: Call, *_: Any, **placement: Any) -> Array:
    return call.as_array(0, call.dtype)


@lowers("ones", "ones_like", "new_ones")
def _ones(call: Call, *_: Any, **placement: Any) -> Array:
    return call.as_array(1, call.dtype)


@lowers("full", "full_like", "new_full", "scalar_tensor")
def _full(call: Call, *arguments: Any, **placement: Any) -> Array:
    return call.as_array(arguments[-1], call.dtype)


@lowers("arange")
def _arange(call: Call, first: Number, stop: Number | None = None, step: Number = 1, **placement: Any) -> Array:
    exact = ib.int64 if ib.isdtype(call.dtype, "integral") else ib.float64
    steps = ib.arange(call.shape[0], dtype=exact, device=call.device)
    return call.as_array(0 if stop is None else first, exact) + steps * call.as_array(step, exact)
