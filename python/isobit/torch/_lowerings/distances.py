"""Lowerings of `cdist`, `pdist` and `bilinear`. Each is one fused sum, so the terms of all pairs are never stored."""

import math
from collections.abc import Sequence

import isobit as ib

from ..._core import Array, _take_in_range
from .table import Call, is_float, lowers


def _differences(call: Call, a: Array, b: Array) -> Array:
    return call.wide(a)[..., :, None, :] - call.wide(b)[..., None, :, :]


def _norms(call: Call, differences: Array, p: float) -> Array:
    if differences.size == 0:
        return call.wide(0)
    return ib.vector_norm(differences, -1, ord=p, ordering=call.sum_ordering(differences.dtype))


def _slopes(differences: Array, norms: Array, p: float) -> Array:
    """Of each norm by each of its differences. Where it has none, the slope is 0."""
    signs = ib.sign(differences)
    if p == 1:
        return signs
    if p == math.inf:
        return ib.where(abs(differences) == norms, signs, 0)
    slopes = differences / norms if p == 2 else signs * (abs(differences) / norms) ** (p - 1)
    return ib.where((norms == 0) | (differences == 0), 0, slopes)


@lowers("_cdist_forward")
def _cdist(call: Call, a: Array, b: Array, p: float, compute_mode: int | None) -> Array:
    call.require(a.dtype == b.dtype, f"the operands are {a.dtype.name} and {b.dtype.name}; cast one")
    return _norms(call, _differences(call, a, b), p)


@lowers("_cdist_backward")
def _cdist_backward(call: Call, gradient: Array, a: Array, b: Array, p: float, distances: Array) -> Array:
    if p == 0 or 0 in (a.size, b.size):
        return call.wide(0)
    slopes = _slopes(_differences(call, a, b), call.wide(distances)[..., None], p)
    return ib.sum(call.wide(gradient)[..., None] * slopes, -2)


def _first_pairs(rows: Array, count: int) -> Array:
    """Where each row's pairs with the later rows start, in the list of all pairs."""
    return rows * (2 * count - 1 - rows) >> 1


@lowers("_pdist_forward")
def _pdist(call: Call, x: Array, p: float = 2) -> Array:
    call.require(is_float(x.dtype), f"it takes floats, and not {x.dtype.name}; cast the tensor")
    starts = _first_pairs(ib.arange(len(x), device=x.device), len(x))
    pairs = ib.arange(call.shape[0], device=x.device)
    if 0 in (pairs.size, x.size):
        return call.wide(0)
    first = ib.searchsorted(starts[1:], pairs, side="right")
    second = pairs - _first_pairs(first, len(x)) + first + 1
    a, b = (call.wide(_take_in_range(x, rows[:, None], 0)) for rows in (first, second))
    return _norms(call, a - b, p)


@lowers("_pdist_backward")
def _pdist_backward(call: Call, gradient: Array, x: Array, p: float, distances: Array) -> Array:
    if gradient.size == 0:
        return call.wide(0)
    rows = ib.arange(len(x), device=x.device)
    first, second = ib.minimum(rows[:, None], rows), ib.maximum(rows[:, None], rows)
    pairs = ib.reshape(ib.maximum(_first_pairs(first, len(x)) + second - first - 1, 0), -1)
    gradient, distances = (
        ib.where(first == second, 0, ib.reshape(_take_in_range(each, pairs, 0), first.shape))
        for each in (gradient, distances)
    )
    return _cdist_backward(call, gradient, x, x, p, distances)


@lowers("_trilinear")
def _trilinear(call: Call, a: Array, b: Array, c: Array, *axes: Sequence[int]) -> Array:
    """The first three lists are the axes that each operand lacks, and the fourth has those that are summed."""
    call.require(a.dtype == b.dtype == c.dtype, f"the operands are {[x.dtype.name for x in (a, b, c)]}; cast them")
    a, b, c = (ib.expand_dims(call.wide(x), axis=tuple(lacking)) for x, lacking in zip((a, b, c), axes, strict=False))
    return ib.sum(a * b * c, tuple(axes[3]), ordering=call.sum_ordering(a.dtype))
