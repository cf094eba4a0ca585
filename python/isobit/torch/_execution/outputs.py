"""Runs an op with `out=`: its functional form computes, and the results are copied in."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from . import overlap
from .schemas import functional_form, is_pointwise, outs_of

# The dtype of `out` is the `dtype` argument of these,
_TAKE_ITS_DTYPE = {"cumprod", "cumsum", "linspace", "logspace", "mean", "nansum", "prod", "sum"}
# and these cast their input to it.
_CAST_THEIR_INPUT = {"_chunk_cat", "cat", "logsumexp", "stack", "std", "var"}
# These, and most elementwise ops, compute as usual and then cast. Any other op needs an `out` of the result's dtype.
_CAST_THEIR_RESULT = {"addr", "floor_divide", "max.unary_out", "min.unary_out", "normal"}
_CAST_THEIR_RESULT |= {"_fft_c2c", "_fft_c2r", "_fft_r2c", "linalg_lstsq", "linalg_pinv"}
_CAST_THEIR_RESULT |= {"cholesky", "cholesky_inverse", "cholesky_solve"}
_CAST_THEIR_RESULT |= {"geqrf", "linalg_eig", "linalg_eigvals", "linalg_householder_product"}
_TRUTHS = (torch.bool, torch.uint8)
_ELEMENTWISE_WITH_NO_CAST = (
    "abs ceil conj_physical floor frac frexp gelu hardshrink heaviside isneginf isposinf lerp.Tensor_out max min "
    "nan_to_num neg round sgn sign signbit softplus softshrink trunc where"
)


def run_into(op: Any, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
    outs = outs_of(op)
    given = [kwargs[name] for name in outs]
    targets, name = pytree.tree_leaves(given), op.overloadpacket.__name__
    rest = {key: value for key, value in kwargs.items() if key not in outs}
    overlap.refuse(op, targets, tensors)
    dtype = targets[0].dtype
    is_a_factory = not any(isinstance(each, Tensor) for each in pytree.tree_leaves(args))
    if is_a_factory or name in ("linspace", "logspace"):
        rest["device"] = targets[0].device
    if is_a_factory or name in _TAKE_ITS_DTYPE:
        if name == "nansum" and args[0].is_floating_point():
            _require_cast(op, args[0].dtype, dtype)
        rest["dtype"] = rest.get("dtype") or dtype
    elif name in _CAST_THEIR_INPUT:
        args = [pytree.tree_map(lambda x: _as_input(op, x, dtype), args[0]), *args[1:]]

    results = pytree.tree_leaves(functional_form(op)(*args, **rest))
    if len(results) != len(targets):
        raise RuntimeError(f"{op}: there are {len(results)} results, and out has {len(targets)} tensors")
    for target, result in zip(targets, results, strict=True):
        _require_fit(op, result, target)
    for target, result in zip(targets, results, strict=True):
        if target.shape != result.shape:
            _resize(op, target, result)
            overlap.refuse(op, [target], tensors)
    for target, result in zip(targets, results, strict=True):
        target.copy_(result.view(target.shape))
    return None if not op._schema.returns else given[0] if len(given) == 1 else tuple(given)


def _as_input(op: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    if op.overloadpacket.__name__ in ("cat", "stack", "_chunk_cat"):
        _require_cast(op, x.dtype, dtype)
        return x.to(dtype)
    return x.to(torch.promote_types(x.dtype, dtype))


def _require_cast(op: Any, dtype: torch.dtype, wanted: torch.dtype) -> None:
    if not torch.can_cast(dtype, wanted):
        raise RuntimeError(f"{op}: a result of {dtype} can't be cast to an out of {wanted}; pass an out of {dtype}")


def _require_fit(op: Any, result: Tensor, target: Tensor) -> None:
    if result.device != target.device and not (result.is_cpu and result.ndim == 0):
        raise RuntimeError(f"{op}: expected all tensors to be on {result.device}, but out is on {target.device}")
    name = op.overloadpacket.__name__
    if result.dtype == target.dtype or name == "bernoulli" or (name in ("all", "any") and target.dtype in _TRUTHS):
        return
    names = {name, str(op).removeprefix("aten.")}
    is_cast = is_pointwise(name) and names.isdisjoint(_ELEMENTWISE_WITH_NO_CAST.split())
    if not is_cast and names.isdisjoint(_CAST_THEIR_RESULT | _CAST_THEIR_INPUT):
        raise RuntimeError(f"{op}: the result is of {result.dtype}, and out of {target.dtype}; they must be the same")
    _require_cast(op, result.dtype, target.dtype)


def _resize(op: Any, target: Tensor, result: Tensor) -> None:
    if target.numel() == result.numel() and op.overloadpacket.__name__ in ("arange", "linspace", "logspace"):
        return
    if target.numel():
        warnings.warn(
            f"An output with one or more elements was resized: {op} gives the shape {list(result.shape)}, and out has "
            f"{list(target.shape)}. PyTorch deprecates that; call out.resize_(0) first",
            stacklevel=2,
        )
    target.resize_(result.shape)
    if not result.is_contiguous():
        target.as_strided_(result.shape, torch.empty_like(result, device="meta").stride())
