"""Lowerings of the ops that put elements into bins or segments. Each bin takes its elements in order."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array, _take_in_range
from .indexing import count_before
from .table import Call, Number, decomposes, is_float, lowers, widened

_Range = Sequence[float] | None


def _as_points(call: Call, x: Array, bin_counts: Sequence[int]) -> Array:
    call.require(is_float(x.dtype), f"it takes floats, and not {x.dtype.name}; cast the tensor")
    call.require(
        x.ndim >= 2 and x.shape[-1] == len(bin_counts) > 0,
        f"the points have the shape {list(x.shape)}; give them as (..., {len(bin_counts)}), to match the bins",
    )
    call.require(min(bin_counts) > 0, f"the numbers of bins are {list(bin_counts)}; each must be 1 or more")
    return ib.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _even_edges(call: Call, x: Array, count: int, ends: _Range) -> Array:
    wide = widened(x.dtype)
    extremes = (ib.min(x), ib.max(x)) if ends is None and x.size else ends or (0, 1)
    low, high = (call.as_array(each, wide) for each in extremes)
    is_valid = ib.isfinite(low) & ib.isfinite(high) & (low <= high)
    call.require_all(is_valid, high - low, "the range is {} wide; its ends must be finite, and in order")
    low, high = ib.where(low == high, low - 0.5, low), ib.where(low == high, high + 0.5, high)
    steps, step = ib.astype(ib.arange(count + 1, device=x.device), wide), (high - low) / count
    # Each end is met exactly.
    edges = ib.where(steps < (count + 1) // 2, ib.fma(step, steps, low), ib.fma(-step, count - steps, high))
    return ib.astype(edges, x.dtype)


@lowers("_histogramdd_bin_edges")
def _bin_edges(call: Call, x: Array, bins: Sequence[int], range: _Range = None, **_: Any) -> list[Array]:
    points = _as_points(call, x, bins)
    call.require(range is None or len(range) == 2 * len(bins), f"the range is {range}; give {2 * len(bins)} ends")
    return [_even_edges(call, points[:, i], n, range and range[2 * i : 2 * i + 2]) for i, n in enumerate(bins)]


@lowers("_histogramdd_from_bin_tensors")
def _histogram_of_points(
    call: Call, x: Array, bins: Sequence[Array], weight: Array | None = None, density: bool = False
) -> Array:
    shape = tuple(edges.size - 1 for edges in bins)
    points = _as_points(call, x, shape)
    call.require(
        all(edges.ndim == 1 for edges in bins),
        f"the edges have the shapes {[each.shape for each in bins]}; give each one axis",
    )
    dtypes = {each.dtype.name for each in (x, *bins, weight) if each is not None}
    call.require(len(dtypes) == 1, f"the points, the edges and the weight are of {sorted(dtypes)}; cast them to one")
    if weight is not None and (weight.shape or (1,)) != x.shape[:-1]:
        call.require(
            False,
            f"the weight has the shape {list(weight.shape)}; give it one element for each of {len(points)} points",
        )

    places, is_inside = ib.zeros(len(points), dtype=ib.int64, device=x.device), call.as_array(True, ib.bool)
    for coordinates, edges in zip(ib.unstack(points, axis=1), bins, strict=True):
        # The last bin includes its right edge.
        places = places * (edges.size - 1) + ib.searchsorted(edges[1:-1], coordinates, side="right")
        is_inside = is_inside & (coordinates >= edges[0]) & (coordinates <= edges[-1])
    wide = widened(x.dtype)
    terms = (
        ib.astype(is_inside, ib.int64) if weight is None else ib.where(is_inside, ib.reshape(weight, weight.size), 0)
    )
    totals = ib.zeros(math.prod(shape), dtype=widened(terms.dtype), device=x.device).at[places].add(terms)
    totals = ib.reshape(ib.astype(totals, wide), shape)
    if density:
        widths = ib.meshgrid(*(ib.diff(ib.astype(edges, wide)) for edges in bins), indexing="ij")
        totals = functools.reduce(ib.divide, widths, totals / ib.sum(totals))
    return ib.astype(totals, x.dtype)


@lowers("_histogramdd_from_bin_cts")
def _even_histogram_of_points(call: Call, x: Array, bins: Sequence[int], range: _Range = None, **rest: Any) -> Array:
    return _histogram_of_points(call, x, _bin_edges(call, x, bins, range), **rest)


@lowers("histogram")
def _histogram(
    call: Call,
    x: Array,
    bins: Array | int = 100,
    range: _Range = None,
    weight: Array | None = None,
    density: bool = False,
) -> tuple[Array, Array]:
    points = ib.reshape(x, (x.size, 1))
    edges = bins if isinstance(bins, Array) else _bin_edges(call, points, [bins], range)[0]
    weight = None if weight is None else ib.reshape(weight, weight.size)
    return _histogram_of_points(call, points, [edges], weight, density), edges


@decomposes("nonzero_static")
def _nonzero_static(x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    if size < 0:
        raise RuntimeError(f"nonzero_static: the size is {size}; it must be 0 or more")
    if x.ndim == 0 or x.numel() == 0:
        return x.new_full((size, x.ndim), fill_value, dtype=torch.int64)
    counts = (x != 0).reshape(-1).cumsum(0)
    places = torch.searchsorted(counts, torch.arange(size, device=x.device), right=True)
    indices = [places // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.ndim)]
    return torch.stack(indices, 1).masked_fill(places[:, None] == x.numel(), fill_value)


# For each reduction: the store that makes it, and its value for an empty segment.
_REDUCTIONS = {
    "sum": ("add", 0.0),
    "mean": ("add", 0.0),
    "prod": ("multiply", 1.0),
    "max": ("max", -math.inf),
    "min": ("min", math.inf),
}


class _Segments:
    """Sees the data as (lists, elements, width). Each list has its segments, and one more for what is in none."""

    def __init__(self, call: Call, data: Array, lengths: Array | None, offsets: Array | None, axis: int) -> None:
        given = lengths if offsets is None else offsets
        assert given is not None
        call.require(is_float(data.dtype), f"it takes floats, and not {data.dtype.name}; cast the data")
        call.require(
            0 < given.ndim <= data.ndim
            and axis % data.ndim == given.ndim - 1
            and given.shape[:-1] == data.shape[:axis],
            f"lengths or offsets of shape {list(given.shape)} do not cut axis {axis} of the shape {list(data.shape)}; "
            "give them the axes before it, and one for the segments",
        )
        lists, size = math.prod(given.shape[:-1]), data.shape[axis]
        self.data = ib.reshape(call.wide(data), (lists, size, math.prod(data.shape[given.ndim :])))
        bounds = ib.reshape(ib.astype(given, ib.int64), (lists, given.shape[-1]))
        if offsets is None:
            bounds = ib.cumulative_sum(ib.pad(bounds, {1: (1, 0)}), 1)
        self.bounds, self.lengths = bounds, ib.diff(bounds)[..., None]
        places = ib.arange(size, device=data.device)
        passed = count_before(lambda bound: bound <= places, bounds, (lists, size))
        self._count = bounds.shape[1] - 1
        self._numbers = ib.where(passed == 0, self._count, passed - 1)

    def reduced(self, values: Array, store: str, initial: Number) -> Array:
        lists, _, width = self.data.shape
        starts = ib.full((lists, self._count + 1, width), initial, dtype=values.dtype, device=values.device)
        totals: Array = getattr(starts.at[ib.arange(lists, device=values.device)[:, None], self._numbers], store)(
            values
        )
        return totals[:, :-1]

    def spread(self, of_segments: Array) -> Array:
        """Gives each element the value of its segment, or 0."""
        values = _take_in_range(of_segments, ib.minimum(self._numbers, self._count - 1)[..., None], 1)
        return ib.where(self._numbers[..., None] < self._count, values, 0)


def _reduction(call: Call, reduce: str, initial: Number | None) -> tuple[str, Number]:
    call.require(reduce in _REDUCTIONS, f"reduce is one of {list(_REDUCTIONS)}, and not {reduce!r}")
    store, empty = _REDUCTIONS[reduce]
    return store, empty if initial is None else initial


@lowers("segment_reduce")
def _segment_reduce(
    call: Call,
    data: Array,
    reduce: str,
    lengths: Array | None = None,
    indices: Array | None = None,
    offsets: Array | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Number | None = None,
) -> Array:
    segments, size = _Segments(call, data, lengths, offsets, axis), data.shape[axis]
    call.require_all(segments.lengths >= 0, segments.lengths, "a segment's length is {}; each must be 0 or more")
    if offsets is None and not unsafe:
        ends = segments.bounds[:, -1]
        call.require_all(ends == size, ends, f"the lengths sum to {{}}; they must sum to {size}")
    totals = segments.reduced(segments.data, *_reduction(call, reduce, initial))
    if reduce != "mean":
        return totals
    return totals / call.wide(segments.lengths if initial is None else ib.maximum(segments.lengths, 1))


@lowers("_segment_reduce_backward")
def _segment_reduce_backward(
    call: Call,
    gradient: Array,
    result: Array,
    data: Array,
    reduce: str,
    lengths: Array | None = None,
    offsets: Array | None = None,
    axis: int = 0,
    initial: Number | None = None,
) -> Array:
    if gradient.size == 0:
        return call.wide(0)
    segments = _Segments(call, data, lengths, offsets, axis)
    x = segments.data
    gradient, result = (ib.reshape(call.wide(each), (len(x), -1, x.shape[2])) for each in (gradient, result))
    if reduce in ("sum", "mean"):
        return segments.spread(gradient if reduce == "sum" else gradient / call.wide(segments.lengths))
    if reduce == "prod":
        # The slope by a zero is the product of the others, which no division gives.
        is_zero = x == 0
        others = segments.reduced(ib.where(is_zero, 1, x), *_reduction(call, reduce, initial))
        others = ib.where(segments.reduced(call.wide(is_zero), "add", 0) > 1, 0, others)
        return ib.where(is_zero, segments.spread(gradient * others), segments.spread(gradient * result) / x)
    is_chosen = ib.isnan(x) | (x == segments.spread(result))
    return ib.where(is_chosen, segments.spread(gradient / segments.reduced(call.wide(is_chosen), "add", 0)), 0)
