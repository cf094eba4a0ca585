"""Linear algebra on the last two axes of arrays. The axes before them are a batch.

A matrix has the same bits on every device, alone or in any batch.
"""

from .._core import LinAlgError, matmul, matrix_transpose, tensordot, vecdot
from ._orthogonal import eig, eigvals, qr
from ._plain import cross, diagonal, matrix_norm, matrix_power, outer, trace, vector_norm
from ._spectral import eigh, eigvalsh, lstsq, matrix_rank, pinv, svd, svdvals
from ._triangular import cholesky, cholesky_solve, det, inv, lu_factor, lu_solve, slogdet, solve, solve_triangular

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
