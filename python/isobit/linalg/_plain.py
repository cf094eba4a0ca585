"""Norms, powers and parts of matrices."""

import operator
from typing import Literal

from .. import _core
from .._core import Array
from .._dtypes import DTypeLike
from .._host import require_array


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A view of each matrix's diagonal. A positive `offset` is above the main one."""
    return _core._diagonal(require_array("diagonal", x), offset)


def trace(x: Array, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The `sum` of each matrix's diagonal."""
    return _core._trace(require_array("trace", x), offset, dtype)


def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of the products x1[i] * x2[j], for two vectors."""
    return _core._outer(require_array("outer", x1), require_array("outer", x2))


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of vectors of 3 elements along `axis`. The other axes broadcast."""
    return _core._cross(require_array("cross", x1), require_array("cross", x2), axis)


def matrix_power(x: Array, n: int, /) -> Array:
    """Each square matrix to a whole power, by repeated squaring. A negative one is a power of the inverse."""
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power: takes an integer power, not {n!r}; for another, raise the eigenvalues to it")
    return _core._matrix_power(require_array("matrix_power", x), operator.index(n))


def vector_norm(
    x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """sum(abs(x)**ord) ** (1 / ord), or its limit. Unlike `isobit.vector_norm`, it does not overflow on the way."""
    return _core._scaled_vector_norm(require_array("vector_norm", x), axis, bool(keepdims), ord)


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro") -> Array:
    """The Frobenius norm of each matrix, or with "nuc" the sum of its singular values.

    The orders 1, inf and 2 give the greatest sum of a column's magnitudes, that of a row's, and the greatest singular
    value. Their negatives give the least.
    """
    x = require_array("matrix_norm", x)
    if ord is not None and not isinstance(ord, str):
        return _core._matrix_norm(x, ord, bool(keepdims))
    if ord not in (None, "fro", "nuc"):
        raise ValueError(f"matrix_norm: there is no norm named {ord!r}; use 'fro', 'nuc', or a number")
    return _core._named_matrix_norm(x, ord == "nuc", bool(keepdims))
