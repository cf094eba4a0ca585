"""Lowerings of the ops that move elements: copies, joins, gathers and scatters."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import isobit as ib

from ..._core import Array, _max_rank, _take_in_range
from .._settings import UnsupportedOpError
from .pointwise import scaled
from .table import Call, Number, Operand, along, is_float, lowers, widened, with_an_axis

_Indices = Sequence[Array | None]


@lowers("clone", "_to_copy", "lift_fresh_copy")
def _clone(call: Call, x: Array, **placement: Any) -> Array:
    return x


@lowers("copy", "fill")
def _copy(call: Call, x: Array, values: Operand, non_blocking: bool = False) -> Array:
    return ib.broadcast_to(call.as_array(values, call.dtype), x.shape)


@lowers("cat")
def _cat(call: Call, parts: Sequence[Array], dim: int = 0) -> Array:
    # A part of the shape (0,) may stand beside any other.
    kept = [x for x in parts if x.shape != (0,)] or parts
    return ib.concat([call.as_array(x, call.dtype) for x in kept], dim)


@lowers("flip")
def _flip(call: Call, x: Array, dims: Sequence[int]) -> Array:
    return ib.flip(with_an_axis(x), dims)


@lowers("roll")
def _roll(call: Call, x: Array, shifts: Sequence[int], dims: Sequence[int] = ()) -> Array:
    return ib.roll(x, shifts, axis=dims) if dims else ib.roll(x, shifts[0])


@lowers("repeat")
def _repeat(call: Call, x: Array, repeats: Sequence[int]) -> Array:
    return ib.tile(x, repeats)  # type: ignore[no-any-return]


lowers("tril")(lambda call, x, diagonal=0: ib.tril(x, diagonal))
lowers("triu")(lambda call, x, diagonal=0: ib.triu(x, diagonal))


@lowers("constant_pad_nd")
def _pad(call: Call, x: Array, pad: Sequence[int], value: Operand = 0) -> Array:
    ends = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))

    def inside(shape: Sequence[int], sign: int) -> tuple[slice, ...]:
        return tuple(slice(max(sign * a, 0), size - max(sign * b, 0)) for size, (a, b) in zip(shape, ends, strict=True))

    filled = ib.broadcast_to(call.as_array(value, call.dtype), call.shape)
    return filled.at[inside(call.shape, 1)].set(x[inside(x.shape, -1)])


@lowers("slice_scatter")
def _slice_scatter(
    call: Call, x: Array, values: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    place = slice(start, end, step)
    size = x.shape[dim]
    half = size // 2
    # Two halves that are joined can fuse with what follows, which a store cannot.
    if step == 1 and size == 2 * half and place.indices(size)[:2] in ((0, half), (half, size)):
        is_first = place.indices(size)[0] == 0
        kept = x[along(dim, x.ndim, slice(half, None) if is_first else slice(half))]
        if (values.shape, values.dtype) == (kept.shape, kept.dtype):
            return ib.concat([values, kept] if is_first else [kept, values], dim)
    return x.at[along(dim, x.ndim, place)].set(values)


@lowers("slice_backward")
def _slice_backward(call: Call, gradient: Array, sizes: Sequence[int], *place: Any) -> Array:
    return _slice_scatter(call, ib.broadcast_to(call.as_array(0, call.dtype), call.shape), gradient, *place)


@lowers("select_scatter")
def _select_scatter(call: Call, x: Array, values: Array, dim: int, index: int) -> Array:
    return x.at[along(dim, x.ndim, index)].set(values)


def _key(indices: _Indices) -> tuple[Any, ...]:
    """For PyTorch, an index of uint8 is a mask."""
    return tuple(slice(None) if i is None else i != 0 if i.dtype == ib.uint8 else i for i in indices)


def _from_the_start(index: Array) -> Array:
    """So that a negative index is out of range, and does not count from the end."""
    return ib.astype(index, ib.uint64)


@lowers("index", "_unsafe_index")
def _index(call: Call, x: Array, indices: _Indices) -> Array:
    picked: Array = x[_key(indices)]
    return picked


@lowers("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(call: Call, x: Array, indices: _Indices, values: Array, accumulate: bool = False, *_: Any) -> Array:
    places = x.at[_key(indices)]
    return places.add(values) if accumulate else places.set(values)


@lowers("masked_scatter")
def _masked_scatter(call: Call, x: Array, mask: Array, source: Array) -> Array:
    x, mask = ib.broadcast_arrays(x, mask)
    # The nth true element takes the source's nth. An index check finds a source that is too short.
    numbers = ib.reshape(ib.cumulative_sum(ib.reshape(mask, -1)), x.shape)
    padded = ib.pad(ib.reshape(source, -1), (1, 0))
    return ib.where(mask, padded[numbers], x)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(call: Call, gradient: Array, mask: Array, sizes: Sequence[int]) -> Array:
    mask = ib.reshape(ib.broadcast_to(mask, gradient.shape), -1)
    # A stable sort brings the chosen elements to the front, and waits for no count.
    chosen = ib.where(mask, ib.reshape(gradient, -1), 0)[ib.argsort(~mask)]
    size = math.prod(sizes)
    return ib.reshape(ib.pad(chosen[:size], (0, max(size - chosen.size, 0))), tuple(sizes))


@lowers("index_select")
def _index_select(call: Call, x: Array, dim: int, index: Array) -> Array:
    return ib.take(with_an_axis(x), _from_the_start(with_an_axis(index)), axis=dim)


@lowers("embedding")
def _embedding(call: Call, weight: Array, indices: Array, *_: Any) -> Array:
    return weight[_from_the_start(indices)]


def _corner(x: Array, index: Array, but: int | None = None) -> Array:
    """The part of `x` that has the index's shape, but for one axis."""
    return x[tuple(slice(None if axis == but else size) for axis, size in enumerate(index.shape))]


@lowers("gather")
def _gather(call: Call, x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if index.size == 0:
        return index
    x, index = with_an_axis(x), with_an_axis(index)
    return ib.take_along_axis(_corner(x, index, dim % x.ndim), _from_the_start(index), dim)


_COMBINE = {
    None: "set",
    "add": "add",
    "sum": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amin": "min",
    "amax": "max",
}


@lowers("scatter", "scatter_reduce")
def _scatter(
    call: Call, x: Array, dim: int, index: Array, values: Operand, reduce: str | None = None, include_self: bool = True
) -> Array:
    if index.size == 0:
        return x
    if reduce not in (*_COMBINE, "mean"):
        raise UnsupportedOpError(f"isobit has no scatter with reduce={reduce!r}")
    x, index = with_an_axis(x), with_an_axis(index)
    values = _corner(with_an_axis(values), index) if isinstance(values, Array) else call.as_array(values, x.dtype)
    axis = dim % x.ndim
    has_one_for_each_row = index.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    # One number that is spread out would have to be written in full before anything is stored to it.
    if reduce is None and has_one_for_each_row and not any(x.strides) and x.ndim < _max_rank:
        return _set_one_in_each_row(x, axis, index, call.as_array(values, x.dtype))
    grid = list(ib.meshgrid(*(ib.arange(size, device=x.device) for size in index.shape), indexing="ij"))
    grid[dim] = _from_the_start(index)
    return _combined(call, x, tuple(grid), values, reduce, include_self)


def _set_one_in_each_row(x: Array, axis: int, index: Array, values: Array) -> Array:
    """A scatter as an elementwise op, so that the gradient of a loss over many classes needs no matrix of zeros."""
    size = x.shape[axis]
    # A store of no elements checks its indices all the same.
    nothing = ib.zeros((*[1] * axis, size, 0), dtype=x.dtype, device=x.device)
    nothing.at[along(axis, nothing.ndim, _from_the_start(index))].set(False)
    counting = ib.int32 if size < 2**31 else ib.int64
    positions = ib.reshape(ib.arange(size, dtype=counting, device=x.device), (size, *[1] * (x.ndim - 1 - axis)))
    return ib.where(positions == ib.astype(index, counting), values, x)


def _combined(call: Call, x: Array, places: Any, values: Array, reduce: str | None, include_self: bool) -> Array:
    combine = "add" if reduce == "mean" else _COMBINE[reduce]
    if reduce == "mean":
        x = ib.astype(x, widened(x.dtype))
    if not include_self:
        x = x.at[places].set({"add": 0, "multiply": 1}.get(combine, values))
    result: Array = getattr(x.at[places], combine)(values)
    if reduce != "mean":
        return result
    counts = ib.maximum(ib.full(x.shape, int(include_self), device=x.device).at[places].add(1), 1)
    return result // counts if ib.isdtype(x.dtype, "integral") else result / counts


@lowers("scatter_add")
def _scatter_add(call: Call, x: Array, dim: int, index: Array, values: Array) -> Array:
    return _scatter(call, x, dim, index, values, "add")


def _slices(x: Array, dim: int, index: Array) -> tuple[Any, ...]:
    return along(dim, max(x.ndim, 1), _from_the_start(with_an_axis(index)))


@lowers("index_add")
def _index_add(call: Call, x: Array, dim: int, index: Array, source: Array, alpha: Number = 1) -> Array:
    if alpha != 1:
        x, source = call.wide(x), scaled(call, source, alpha)
    return with_an_axis(x).at[_slices(x, dim, index)].add(source)


@lowers("index_copy")
def _index_copy(call: Call, x: Array, dim: int, index: Array, source: Array) -> Array:
    return with_an_axis(x).at[_slices(x, dim, index)].set(source)


@lowers("index_fill")
def _index_fill(call: Call, x: Array, dim: int, index: Array, value: Operand) -> Array:
    x = with_an_axis(x)
    return x.at[along(dim, x.ndim, with_an_axis(index))].set(call.as_array(value, x.dtype))


@lowers("index_reduce")
def _index_reduce(
    call: Call, x: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool = True
) -> Array:
    return _combined(call, with_an_axis(x), _slices(x, dim, index), source, reduce, include_self)


@lowers("put")
def _put(call: Call, x: Array, index: Array, source: Array, accumulate: bool = False) -> Array:
    return _index_put(call, ib.reshape(x, -1), [ib.reshape(index, -1)], ib.reshape(source, -1), accumulate)


def count_before(is_before: Callable[[Array], Array], edges: Array, shape: Sequence[int]) -> Array:
    """By bisection, how many of each row of the sorted `edges` come before each element of an array of `shape`."""
    size = edges.shape[-1]
    count = ib.zeros(tuple(shape), dtype=ib.int64, device=edges.device)
    for bit in reversed(range(size.bit_length())):
        more = ib.minimum(count + (1 << bit), size)
        count = ib.where(is_before(_take_in_range(edges, more - 1, -1)), more, count)
    return count


def _promoted(call: Call, a: Operand, b: Operand) -> tuple[Any, Any]:
    """PyTorch casts integers to the floats that they are compared with, where isobit would compare them exactly."""
    floats = [x for x in (a, b) if not ib.isdtype(ib.result_type(x), ("bool", "integral"))]
    if len(floats) != 1:
        return a, b
    dtype = floats[0].dtype if isinstance(floats[0], Array) else ib.result_type(ib.float32, floats[0])
    return call.as_array(a, dtype), call.as_array(b, dtype)


@lowers("searchsorted")
def _searchsorted(
    call: Call,
    edges: Array,
    values: Operand,
    right: bool = False,
    side: str | None = None,
    sorter: Array | None = None,
    out_int32: bool = False,
) -> Array:
    edges, sought = _promoted(call, edges, values)
    side = "right" if right else side or "left"
    if sorter is not None:
        edges = ib.take_along_axis(edges, _from_the_start(sorter), -1)
    if edges.ndim == 1:
        return ib.searchsorted(edges, sought, side=side)
    # NaN comes last.
    if side == "right":
        return count_before(lambda edge: (edge <= sought) | (sought != sought), edges, call.shape)
    return count_before(lambda edge: (edge < sought) | ((sought != sought) & (edge == edge)), edges, call.shape)


@lowers("isin")
def _isin(call: Call, x: Operand, among: Operand, assume_unique: bool = False, invert: bool = False) -> Array:
    return ib.isin(*_promoted(call, x, among), invert=invert)


# The shapes of these results depend on values.


@lowers("nonzero")
def _nonzero(call: Call, x: Array) -> Array:
    return ib.stack(ib.nonzero(with_an_axis(x)), axis=1)[:, : x.ndim]


@lowers("masked_select")
def _masked_select(call: Call, x: Array, mask: Array) -> Array:
    x, mask = ib.broadcast_arrays(with_an_axis(x), mask)
    return x[mask]


@lowers("repeat_interleave.Tensor")
def _repeat_interleave(call: Call, repeats: Array, output_size: int | None = None) -> Array:
    call.require(repeats.ndim == 1, f"the repeats must have one axis, and their shape is {list(repeats.shape)}")
    call.require(bool(ib.all(repeats >= 0)), "a count of repeats is negative")
    result = ib.repeat(ib.arange(repeats.size, dtype=repeats.dtype, device=repeats.device), repeats)
    call.require(
        output_size in (None, result.size), f"output_size is {output_size}, but the repeats sum to {result.size}"
    )
    return result


@lowers("bincount")
def _bincount(call: Call, x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    if weights is not None and weights.dtype != ib.float32:
        weights = ib.astype(weights, ib.float64)
    return ib.bincount(x, weights, minlength)


@lowers("histc")
def _histc(call: Call, x: Array, bins: int = 100, min: float = 0, max: float = 0) -> Array:
    call.require(bins > 0 and min <= max, f"it takes 1 bin or more, and min up to max, and has {bins}, {min} and {max}")
    x = ib.astype(ib.reshape(x, -1), widened(x.dtype) if is_float(x.dtype) else ib.int64)
    low, high = (
        (ib.min(x), ib.max(x)) if min == max and x.size else (call.as_array(each, x.dtype) for each in (min, max))
    )
    call.require_all(ib.isfinite(low) & ib.isfinite(high), high - low, "the range is {} wide; it must be finite")
    low, high = ib.where(low == high, low - 1, low), ib.where(low == high, high + 1, high)
    places = (
        ib.astype((x - low) * bins / (high - low), ib.int64) if is_float(x.dtype) else (x - low) * bins // (high - low)
    )
    counts = ib.zeros(bins, dtype=ib.int64, device=call.device)
    return counts.at[ib.clip(places, 0, bins - 1)].add(ib.astype((x >= low) & (x <= high), ib.int64))


@lowers("_unique2")
def _unique(call: Call, x: Array, *_: bool) -> tuple[Array, Array, Array]:
    found = ib.unique_all(x)
    return found.values, found.inverse_indices, found.counts


lowers("_unique")(lambda call, x, *_: _unique(call, x)[:2])
