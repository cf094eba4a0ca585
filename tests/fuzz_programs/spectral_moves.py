"""The moves that reach eigh, svd and the functions that use them."""

from support.hard_matrices import DTYPES

from .moves import move


def matrices(d, x, is_square):
    """`x` if it suits. Otherwise they are new, and now and then too large for Jacobi's method."""
    shape = d[x].shape
    is_small = len(shape) > 1 and d[x].size <= 200 and max(shape[-2:]) <= 12
    if is_small and d[x].dtype in DTYPES and (shape[-1] == shape[-2] or not is_square):
        return x
    if d.chance(0.06):
        return d.input((33, 33 if is_square else d.pick([2, 33])), d.dtype(DTYPES))
    rows = d.size(7)
    return d.input((d.size(3), rows, rows if is_square else d.size(7))[d.between(0, 1) :], d.dtype(DTYPES))


@move("linalg")
def eigh(d, x):
    d.call(d.pick(["linalg.eigh", "linalg.eigvalsh"]), matrices(d, x, True), **d.some(UPLO="U"))


@move("linalg")
def svd(d, x):
    if d.chance(0.3):
        d.call("linalg.svdvals", matrices(d, x, False))
    else:
        d.call("linalg.svd", matrices(d, x, False), **d.some(full_matrices=False))


@move("linalg")
def numerical_rank(d, x):
    keywords = d.some(rtol=0.1, atol=0.5, hermitian=True)
    d.call(d.pick(["linalg.pinv", "linalg.matrix_rank"]), matrices(d, x, "hermitian" in keywords), **keywords)


@move("linalg")
def lstsq(d, x):
    a = matrices(d, x, False)
    b = d.exactly((d[a].shape[-2], d.size(5))[: d.between(1, 2)], d[a].dtype)
    d.call("linalg.lstsq", a, b, **d.some(rcond=0.1))
