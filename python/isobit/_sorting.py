"""The functions that return several named arrays."""

from typing import NamedTuple

from . import _core
from ._core import Array
from ._host import require_array


class Topk(NamedTuple):
    values: Array
    indices: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


def topk(x: Array, k: int, /, axis: int = -1, *, largest: bool = True) -> Topk:
    """The k largest or smallest along an axis, in order. Ties go to the lower index, and NaN comes last."""
    return Topk(*_core._topk(require_array("topk", x), k, axis, largest))


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct values in ascending order, and how often each occurs."""
    return UniqueCounts(*_core._unique_counts(require_array("unique_counts", x)))


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct values in ascending order, and the place of each element among them."""
    values, _, inverse_indices, _ = _core._unique_all(require_array("unique_inverse", x))
    return UniqueInverse(values, inverse_indices)


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct values, where each first occurs, the place of each element among them, and their counts."""
    return UniqueAll(*_core._unique_all(require_array("unique_all", x)))
