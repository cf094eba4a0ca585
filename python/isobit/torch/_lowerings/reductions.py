"""Lowerings of reductions, scans, row ops, and sorts."""

from collections.abc import Callable, Sequence
from typing import Any

import isobit as ib

from ..._core import Array, _take_in_range
from .._settings import UnsupportedOpError
from .table import Call, is_float, lowers, with_an_axis

_Dims = int | Sequence[int] | None


def _axes(x: Array, dim: _Dims) -> _Dims:
    return None if x.ndim == 0 or dim in ((), []) else dim


def _total(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(call: Call, x: Array, dim: _Dims = None, keepdim: bool = False, dtype: Any = None) -> Array:
        return reduce(call.as_array(x, call.dtype), _axes(x, dim), ordering=call.sum_ordering(call.dtype))

    return lowering


def _plain(reduce: Callable[..., Array]) -> Callable[..., Array]:
    return lambda call, x, dim=None, keepdim=False: reduce(x, _axes(x, dim))


def _truth(reduce: Callable[..., Array]) -> Callable[..., Array]:
    return lambda call, x, dim=None, keepdim=False: reduce(x, None if x.ndim == 0 else dim)


def _with_position(find: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
    def lowering(call: Call, x: Array, dim: int, keepdim: bool = False) -> tuple[Array, Array]:
        position = find(with_an_axis(x), dim, keepdims=True)
        return _take_in_range(with_an_axis(x), position, dim), position

    return lowering


def _scan(scan: Callable[..., Array]) -> Callable[..., Array]:
    return lambda call, x, dim, dtype=None: scan(with_an_axis(call.as_array(x, call.dtype)), dim)


def _row_op(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda call, x, dim, half_to_float: function(with_an_axis(call.wide(x)), dim)


lowers("sum")(_total(ib.sum))
lowers("prod")(_total(ib.prod))
lowers("mean")(_total(ib.mean))
lowers("amax", "max.default")(_plain(ib.max))
lowers("amin", "min.default")(_plain(ib.min))
lowers("argmax")(_plain(ib.argmax))
lowers("argmin")(_plain(ib.argmin))
lowers("all", "_is_all_true")(_truth(ib.all))
lowers("any", "_is_any_true")(_truth(ib.any))
lowers("max.dim")(_with_position(ib.argmax))
lowers("min.dim")(_with_position(ib.argmin))
lowers("cumsum")(_scan(ib.cumulative_sum))
lowers("cumprod")(_scan(ib.cumulative_prod))
lowers("_softmax")(_row_op(ib.nn.softmax))
lowers("_log_softmax")(_row_op(ib.nn.log_softmax))


def _spread(reduce: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(call: Call, x: Array, dim: _Dims = None, correction: Any = None, keepdim: bool = False) -> Array:
        correction = 1 if correction is None else correction
        return reduce(x, _axes(x, dim), correction=correction, ordering=call.sum_ordering(x.dtype))

    return lowering


lowers("var.correction")(_spread(ib.var))
lowers("std.correction")(_spread(ib.std))


@lowers("linalg_vector_norm")
def _norm(call: Call, x: Array, ord: float = 2, dim: _Dims = None, keepdim: bool = False, dtype: Any = None) -> Array:
    x = call.as_array(x, ib.result_type(x, call.dtype))
    return ib.vector_norm(x, _axes(x, dim), ord=ord, ordering=call.sum_ordering(x.dtype))


@lowers("logsumexp")
def _logsumexp(call: Call, x: Array, dim: _Dims, keepdim: bool = False) -> Array:
    return ib.nn.logsumexp(call.wide(x), _axes(x, dim))


@lowers("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(call: Call, x: Array, dim: int) -> Array:
    if ib.isdtype(x.dtype, "complex floating"):
        raise UnsupportedOpError("isobit has no logcumsumexp of complex numbers")
    call.require(is_float(x.dtype), f"it takes floats, and not {x.dtype.name}; cast the tensor")
    return ib.nn.logcumsumexp(with_an_axis(x), dim)


@lowers("native_layer_norm")
def _layer_norm(
    call: Call, x: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    """As `nn.layer_norm`, with the two statistics that the backward pass needs."""
    axes = tuple(range(-len(shape), 0))
    mean = ib.mean(call.wide(x), axes, keepdims=True)
    centred = call.wide(x) - mean
    scale = ib.rsqrt(ib.mean(ib.square(centred), axes, keepdims=True) + eps)
    y = centred * scale if weight is None else centred * scale * call.wide(weight)
    return y if bias is None else y + call.wide(bias), mean, scale


@lowers("sort")
def _sort(call: Call, x: Array, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Array, Array]:
    x = with_an_axis(x)
    # For PyTorch, NaN is the greatest number in either direction, so a descending sort is an ascending one in a mirror.
    size = x.shape[dim]
    values, order = ib.topk(ib.flip(x, dim) if descending else x, size, dim, largest=False)
    return (ib.flip(values, dim), size - 1 - ib.flip(order, dim)) if descending else (values, order)


@lowers("topk")
def _topk(
    call: Call, x: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Array, Array]:
    x = with_an_axis(x)
    if not (largest and is_float(x.dtype)):
        values, order = ib.topk(x, k, dim, largest=largest)
        return values, order
    # As integers in the same order, with NaN above them all.
    words = x.view({2: ib.int16, 4: ib.int32, 8: ib.int64}[x.dtype.itemsize])
    greatest = ib.iinfo(words.dtype).max
    order = ib.topk(ib.where(ib.isnan(x), greatest, ib.where(words < 0, -(words & greatest), words)), k, dim).indices
    return _take_in_range(x, order, dim), order
