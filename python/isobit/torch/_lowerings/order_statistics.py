"""Lowerings of the ops that pick elements by their rank, or that find the distinct ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import isobit as ib

from ..._core import Array, _take_in_range
from .table import Call, is_float, lowers, with_an_axis

_Picked = tuple[Array, Array]


def _positions(x: Array, dim: int) -> Array:
    """Of each element along an axis. They broadcast against `x`."""
    size = x.shape[dim]
    counted = ib.arange(size, dtype=ib.int32 if size < 2**31 else ib.int64, device=x.device)
    return ib.reshape(counted, (size, *[1] * (x.ndim - 1 - dim % x.ndim)))


def _running_extreme(scan: Callable[..., Array], call: Call, x: Array, dim: int) -> _Picked:
    """The last of equal elements wins."""
    if x.size == 0:
        return x, x
    x = with_an_axis(x)
    position = ib.cumulative_max(ib.where((x == scan(x, dim)) | ib.isnan(x), _positions(x, dim), 0), dim)
    return _take_in_range(x, position, dim), position


lowers("cummax")(functools.partial(_running_extreme, ib.cumulative_max))
lowers("cummin")(functools.partial(_running_extreme, ib.cumulative_min))


def _rows(call: Call, x: Array, dim: int) -> Array:
    rows = ib.moveaxis(with_an_axis(x), dim, -1)
    call.require(rows.shape[-1] > 0, f"the shape {list(x.shape)} is empty along dimension {dim}", IndexError)
    return rows


def _at_rank(rows: Array, order: Array, rank: Array | int) -> _Picked:
    position = order[..., rank : rank + 1] if isinstance(rank, int) else _take_in_range(order, rank, -1)
    return _take_in_range(rows, position, -1), position


@lowers("kthvalue")
def _kthvalue(call: Call, x: Array, k: int, dim: int = -1, keepdim: bool = False) -> _Picked:
    rows = _rows(call, x, dim)
    return _at_rank(rows, ib.topk(rows, k, largest=False).indices, k - 1)


def _median_of_all(median: Callable[..., Array], call: Call, x: Array) -> Array:
    call.require(x.size > 0 or is_float(x.dtype), f"the median of nothing is NaN, which {x.dtype.name} lacks; cast it")
    return median(x, lower=True)


def _median(skips_nan: bool, call: Call, x: Array, dim: int, keepdim: bool = False) -> _Picked:
    rows = _rows(call, x, dim)
    numbers = ib.count_nonzero(~ib.isnan(rows), -1, keepdims=True)
    middle = ib.maximum(numbers - 1, 0) >> 1
    # The first NaN follows the numbers.
    rank = middle if skips_nan else ib.where(numbers < rows.shape[-1], numbers, middle)
    values, position = _at_rank(rows, ib.argsort(rows), rank)
    return ib.where(ib.isnan(values), math.nan, values) if is_float(x.dtype) else values, position


lowers("median.default")(functools.partial(_median_of_all, ib.median))
lowers("nanmedian.default")(functools.partial(_median_of_all, ib.nanmedian))
lowers("median.dim")(functools.partial(_median, False))
lowers("nanmedian.dim")(functools.partial(_median, True))


@lowers("mode")
def _mode(call: Call, x: Array, dim: int = -1, keepdim: bool = False) -> _Picked:
    """The least of the most frequent values, where it last occurs."""
    rows = _rows(call, x, dim)
    values, order = ib.topk(rows, rows.shape[-1], largest=False)
    ranks = _positions(rows, -1)
    starts = ib.cumulative_max(ib.where(values != ib.roll(values, 1, axis=-1), ranks, 0), -1)
    return _at_rank(rows, order, ib.argmax(ranks - starts, -1, keepdims=True))


# The shapes of these results depend on values.


def _slices_as_rows(call: Call, x: Array, dim: int) -> Array:
    call.require(-x.ndim <= dim < x.ndim, f"dimension {dim} is out of range for the shape {list(x.shape)}", IndexError)
    width = math.prod(size for axis, size in enumerate(x.shape) if axis != dim % x.ndim)
    call.require(width > 0, f"the slices of the shape {list(x.shape)} along dimension {dim} are empty")
    return ib.reshape(ib.moveaxis(x, dim, 0), (x.shape[dim], width))


@lowers("unique_dim")
def _unique_slices(call: Call, x: Array, dim: int, *_: bool) -> tuple[Array, Array, Array]:
    """Neighbouring columns join into their rank as a pair, so the sorts together take twice the elements."""
    ranks = _slices_as_rows(call, x, dim)
    while (width := ranks.shape[1]) > 1:
        distinct, ranks = ib.unique_inverse(ranks)
        pairs = ranks[:, 0 : width - 1 : 2] * distinct.size + ranks[:, 1::2]
        ranks = ib.concat([pairs, ranks[:, width - width % 2 :]], 1)
    found = ib.unique_all(ranks[:, 0])
    return ib.take(x, found.indices, axis=dim), found.inverse_indices, found.counts


@lowers("unique_dim_consecutive")
def _runs_of_slices(call: Call, x: Array, dim: int, *_: bool) -> tuple[Array, Array, Array]:
    rows = _slices_as_rows(call, x, dim)
    is_first = ib.any(rows != ib.roll(rows, 1, axis=0), 1) | (ib.arange(len(rows), device=x.device) == 0)
    (starts,) = ib.nonzero(is_first)
    counts = ib.diff(starts, append=ib.full(1, len(rows), device=x.device))
    return ib.take(x, starts, axis=dim), ib.cumulative_sum(is_first) - 1, counts


@lowers("unique_consecutive")
def _runs(call: Call, x: Array, inverse: Any = False, counts: Any = False, dim: int | None = None) -> Any:
    if dim is not None:
        return _runs_of_slices(call, x, dim)
    values, numbers, sizes = _runs_of_slices(call, ib.reshape(x, x.size), 0)
    return values, ib.reshape(numbers, x.shape), sizes
