"""Linear algebra on the last two axes of arrays. The axes before them are a batch.

A matrix has the same bits on every device, alone or in any batch.
"""

from .._core import _LinAlgError
from ._orthogonal import qr
from ._spectral import eigh, eigvalsh, lstsq, matrix_rank, pinv, svd, svdvals
from ._triangular import cholesky, cholesky_solve, det, inv, lu_factor, lu_solve, slogdet, solve, solve_triangular

LinAlgError = _LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_solve",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]
