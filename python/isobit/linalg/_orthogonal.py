"""QR factors, and the eigenvalues of general matrices. docs/linalg.md defines every result."""

from typing import Literal, NamedTuple, overload

from .. import _core
from .._core import Array
from .._host import require_array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@overload
def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: Array, /, *, mode: Literal["r"]) -> Array: ...
def qr(x: Array, /, *, mode: str = "reduced") -> QRResult | Array:
    """Factors each matrix as Q @ R, where Q has orthonormal columns and R is upper triangular. The signs are LAPACK's.

    Q has min(rows, columns) columns, or with `mode="complete"` is square. `mode="r"` gives R alone, in half the time.
    """
    require_array("qr", x)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr: mode is {mode!r}; give 'reduced', 'complete' or 'r'")
    return _core._qr_triangle(x) if mode == "r" else QRResult(*_core._qr(x, mode == "complete"))


def eig(x: Array, /) -> EigResult:
    """The eigenvalues of each square matrix, and its right eigenvectors as columns. Both are complex.

    The eigenvalues ascend by their real parts, and then by the size of their imaginary parts. Each eigenvector has a
    norm of 1, and its largest element is real and positive. A matrix that is not finite gives NaN.
    """
    return EigResult(*_core._eig(require_array("eig", x)))


def eigvals(x: Array, /) -> Array:
    """The eigenvalues of `eig(x)`, with the same bits, in less time."""
    return _core._eigvals(require_array("eigvals", x))
