"""Eigenvalues of Hermitian matrices, singular values, and what rests on them. docs/linalg.md defines every result."""

from typing import Literal, NamedTuple

from .. import _core
from .._core import Array
from .._host import require_array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class LstsqResult(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def _is_upper(op: str, triangle: str) -> bool:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{op}: UPLO is {triangle!r}; give 'L' for the lower triangle or 'U' for the upper one")
    return triangle in "Uu"


def eigh(x: Array, /, UPLO: Literal["L", "U"] = "L") -> EighResult:
    """The eigenvalues of Hermitian matrices in ascending order, and the eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper one. The greatest element of each vector is positive.
    """
    return EighResult(*_core._eigh(require_array("eigh", x), _is_upper("eigh", UPLO)))


def eigvalsh(x: Array, /, UPLO: Literal["L", "U"] = "L") -> Array:
    """The eigenvalues of `eigh`, bit for bit, without the cost of the vectors."""
    return _core._eigvalsh(require_array("eigvalsh", x), _is_upper("eigvalsh", UPLO))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Factors each matrix as U @ diag(S) @ Vh, with the singular values in descending order.

    U and Vh are square. Without `full_matrices`, they have only one vector for each singular value.
    """
    return SVDResult(*_core._svd(require_array("svd", x), full_matrices))


def svdvals(x: Array, /) -> Array:
    """The singular values of `svd`, bit for bit, without the cost of the vectors."""
    return _core._svdvals(require_array("svdvals", x))


def matrix_rank(
    x: Array, /, *, rtol: float | Array | None = None, atol: float | Array | None = None, hermitian: bool = False
) -> Array:
    """The number of singular values that are above `atol`, and above `rtol` times the greatest.

    `rtol` defaults to epsilon times the longer side, or to 0 where `atol` is positive. With `hermitian`, only the lower
    triangle is read.
    """
    return _core._matrix_rank(require_array("matrix_rank", x), rtol, atol, hermitian)


def pinv(
    x: Array, /, *, rtol: float | Array | None = None, atol: float | Array | None = None, hermitian: bool = False
) -> Array:
    """The Moore-Penrose pseudoinverse. It inverts the singular values that `matrix_rank` counts, and drops the rest."""
    return _core._pinv(require_array("pinv", x), rtol, atol, hermitian)


def lstsq(a: Array, b: Array, /, rcond: float | Array | None = None) -> LstsqResult:
    """The x that makes `b - a @ x` least, and of several the one of least norm. `rcond` is `matrix_rank`'s `rtol`.

    `b` is a vector if it has one axis. The residuals are the sums of |b - a @ x|² down each column, whatever the rank.
    As in NumPy, a negative `rcond` stands for half of epsilon.
    """
    return LstsqResult(*_core._lstsq(require_array("lstsq", a), require_array("lstsq", b), rcond))
