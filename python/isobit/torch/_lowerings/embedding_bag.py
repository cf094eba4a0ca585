"""Lowerings of `embedding_bag` and its gradients. On every device, its other results have the shapes of CUDA's."""

from typing import Any

import isobit as ib

from ..._core import Array, _embedding_bag, _take_in_range
from .table import Call, lowers

_MODES = ("sum", "mean", "max")


def _rows_of(table: Array, rows: Array) -> Array:
    return _take_in_range(table, rows[:, None], 0)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def _bags(
    call: Call,
    weight: Array,
    indices: Array,
    offsets: Array,
    scales_by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Array | None = None,
    includes_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Array, Array, Array, Array]:
    """It also gives the bag of each index, the size of each bag, and the rows that a maximum chose."""
    call.require(0 <= mode < len(_MODES), f"the mode is {mode}; it must be 0, 1 or 2")
    call.require(
        (weight.ndim, indices.ndim, offsets.ndim) == (2, 1, 1),
        f"the weight, the indices and the offsets need 2, 1 and 1 axes, and have the shapes {list(weight.shape)}, "
        f"{list(indices.shape)} and {list(offsets.shape)}",
    )
    if factors is not None and factors.dtype != weight.dtype:
        call.require(False, f"per_sample_weights is {factors.dtype.name} and the weight {weight.dtype.name}; cast one")
    call.require_all(offsets[:1] == 0, offsets[:1], "the first offset is {}; it must be 0")
    bounds = ib.astype(offsets, ib.int64)
    bounds = bounds if includes_last_offset else ib.concat([bounds, ib.full(1, indices.size, device=call.device)])
    result, *chosen = _embedding_bag(
        weight, indices, bounds[1:], _MODES[mode], factors, None if padding < 0 else padding
    )

    bags = ib.searchsorted(bounds[1:], ib.arange(indices.size, device=call.device), side="right")
    if padding >= 0:
        before = ib.pad(ib.cumulative_sum(indices != padding), (1, 0))
        bounds = _take_in_range(before, ib.clip(bounds, 0, indices.size), 0)
    sizes = ib.diff(bounds, append=bounds[-1:])[: offsets.size]
    return result, bags, sizes, chosen[0] if chosen else sizes[:0]


def _is_in_a_bag(gradient: Array, indices: Array, bags: Array, padding: int) -> Array:
    return (bags < len(gradient)) & (indices != padding)


@lowers("_embedding_bag_dense_backward")
def _gradient_of_weight(
    call: Call,
    gradient: Array,
    indices: Array,
    bags: Array,
    sizes: Array,
    chosen: Array,
    row_count: int,
    scales_by_frequency: bool,
    mode: int,
    factors: Array | None,
    padding: int = -1,
) -> Array:
    """Each row sums its terms in the order of the indices."""
    if 0 in (gradient.size, indices.size, row_count):
        return call.as_array(0, call.dtype)
    if _MODES[mode] == "max":
        places = ib.maximum(chosen, 0), ib.arange(gradient.shape[1], device=call.device)
        return (
            ib.zeros(call.shape, dtype=call.dtype, device=call.device).at[places].add(ib.where(chosen < 0, 0, gradient))
        )

    is_used = _is_in_a_bag(gradient, indices, bags, padding)
    rows, bags = ib.where(is_used, indices, 0), ib.minimum(bags, len(gradient) - 1)
    terms = _rows_of(gradient, bags)
    if factors is not None:
        terms = call.wide(terms) * call.wide(factors)[:, None]
    if _MODES[mode] == "mean":
        terms = call.wide(terms) / call.wide(_take_in_range(sizes, bags, 0))[:, None]
    if scales_by_frequency:
        counts = ib.zeros(row_count, dtype=ib.int64, device=call.device).at[rows].add(is_used)
        terms = call.wide(terms) / call.wide(_take_in_range(counts, rows, 0))[:, None]
    return (
        ib.zeros(call.shape, dtype=terms.dtype, device=call.device).at[rows].add(ib.where(is_used[:, None], terms, 0))
    )


@lowers("_embedding_bag_backward")
def _dense_gradient(call: Call, gradient: Array, indices: Array, offsets: Array, *rest: Any) -> Array:
    """A sparse gradient is refused before this, as every sparse tensor is."""
    bags, sizes, chosen, row_count, scales_by_frequency, mode, _, factors, *padding = rest
    return _gradient_of_weight(
        call, gradient, indices, bags, sizes, chosen, row_count, scales_by_frequency, mode, factors, *padding
    )


@lowers("_embedding_bag_per_sample_weights_backward")
def _gradient_of_factors(
    call: Call,
    gradient: Array,
    weight: Array,
    indices: Array,
    offsets: Array,
    bags: Array,
    mode: int,
    padding: int = -1,
) -> Array:
    if 0 in (gradient.size, weight.size):
        return call.as_array(0, call.dtype)
    of_bags = _rows_of(gradient, ib.minimum(bags, len(gradient) - 1))
    sums = ib.sum(call.wide(of_bags) * call.wide(_rows_of(weight, ib.clip(indices, 0, len(weight) - 1))), 1)
    return ib.where(_is_in_a_bag(gradient, indices, bags, padding), sums, 0)
