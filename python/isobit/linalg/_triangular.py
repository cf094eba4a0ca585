"""Triangular factors, and the solvers that use them.

A right-hand side is a vector if it has one axis, and otherwise matrices, whose batch broadcasts with that of the other
operand. LinAlgError is raised when the result is read.
"""

from typing import NamedTuple

from .. import _core
from .._core import Array
from .._host import require_array


class LUFactorResult(NamedTuple):
    """`lu` has U, and below it L without its diagonal of ones. Row i was exchanged with row `pivots[i]`, in turn."""

    lu: Array
    pivots: Array


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`. A singular matrix gives 0 and -inf."""

    sign: Array
    logabsdet: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower triangular L with L Lᴴ = x, from the lower triangle of `x`. With `upper`, Lᴴ from the upper triangle.

    A matrix that is not positive definite raises LinAlgError.
    """
    return _core._cholesky(require_array("cholesky", x), bool(upper), checks=True)


def cholesky_solve(factor: Array, b: Array, /, *, upper: bool = False) -> Array:
    """Solves `x @ result == b`, where `factor` is `cholesky(x, upper=upper)`."""
    op = "cholesky_solve"
    return _core._cholesky_solve(require_array(op, factor), require_array(op, b), bool(upper), checks=True)


def lu_factor(x: Array, /) -> LUFactorResult:
    """Gaussian elimination with row exchanges, of matrices of any shape. The pivots are int32 and count from 0.

    A singular matrix is no error here. It has a zero on the diagonal of U.
    """
    return LUFactorResult(*_core._lu_factor(require_array("lu_factor", x)))


def lu_solve(factors: tuple[Array, Array], b: Array, /, *, adjoint: bool = False) -> Array:
    """Solves `x @ result == b`, where `factors` is `lu_factor(x)`. With `adjoint`, xᴴ takes the place of x."""
    op = "lu_solve"
    if not isinstance(factors, tuple | list) or len(factors) != 2:
        raise TypeError(f"{op}: factors is a {type(factors).__name__}; give the pair (lu, pivots) from lu_factor")
    lu, pivots = (require_array(op, each) for each in factors)
    return _core._lu_solve(lu, pivots, require_array(op, b), bool(adjoint), checks=True)


def solve_triangular(a: Array, b: Array, /, *, upper: bool, unit_diagonal: bool = False) -> Array:
    """Solves `a @ result == b`, from the upper or the lower triangle of `a`.

    With `unit_diagonal`, the diagonal counts as ones. Otherwise a zero there raises LinAlgError.
    """
    op = "solve_triangular"
    return _core._solve_triangular(
        require_array(op, a), require_array(op, b), bool(upper), bool(unit_diagonal), checks=True
    )


def solve(x1: Array, x2: Array, /) -> Array:
    """Solves `x1 @ result == x2`, as `lu_solve(lu_factor(x1), x2)` does. A singular matrix raises LinAlgError."""
    return _core._solve(require_array("solve", x1), require_array("solve", x2))


def inv(x: Array, /) -> Array:
    """The inverse, with the bits of `solve(x, eye(n))`. A singular matrix raises LinAlgError."""
    return _core._inv(require_array("inv", x))


def det(x: Array, /) -> Array:
    """The determinant. It overflows or underflows only if the result itself is out of range."""
    return _core._det(require_array("det", x))


def slogdet(x: Array, /) -> SlogdetResult:
    """The sign of the determinant, which for a complex one has magnitude 1, and the logarithm of its magnitude."""
    return SlogdetResult(*_core._slogdet(require_array("slogdet", x)))
