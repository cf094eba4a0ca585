"""Norms of arrays of (batch, channels, spatial...). `nn` exports them."""

from typing import NamedTuple

from . import _core
from ._core import Array
from ._host import optional_array, require_array


class Statistics(NamedTuple):
    """In float32 for 16-bit floats. The variance has no correction."""

    mean: Array
    variance: Array


def batch_statistics(x: Array, /) -> Statistics:
    """`mean` and `var` of each channel, over the batch and all positions."""
    return Statistics(*_core._batch_statistics(require_array("batch_statistics", x)))


def batch_norm(
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    statistics: tuple[Array, Array] | None = None,
    eps: float = 1e-5,
) -> Array:
    """((x - mean) * rsqrt(variance + eps)) * weight + bias, where each of those has one element for each channel.

    `statistics` are the mean and the variance. By default they are the `batch_statistics` of `x`.
    """
    op = "batch_norm"
    if statistics is not None:
        if not isinstance(statistics, tuple | list) or len(statistics) != 2:
            raise TypeError(f"{op}: statistics is a {type(statistics).__name__}; give the pair (mean, variance)")
        statistics = require_array(op, statistics[0]), require_array(op, statistics[1])
    return _core._batch_norm(
        require_array(op, x), optional_array(op, weight), optional_array(op, bias), statistics, eps
    )


def group_norm(
    x: Array, groups: int, /, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Array:
    """Like `batch_norm`, but each sample has a mean and a variance for each of `groups` equal runs of channels."""
    op = "group_norm"
    return _core._group_norm(require_array(op, x), groups, optional_array(op, weight), optional_array(op, bias), eps)
