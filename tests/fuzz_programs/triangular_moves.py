"""The moves that reach Cholesky and LU factors, their solvers and determinants. None may raise LinAlgError."""

import numpy as np
from support.hard_matrices import DTYPES, random_matrix

from .moves import move


def matrices(d, x, is_square=True):
    """`x` if it suits, and otherwise a new array. Either may hold any values."""
    shape = d[x].shape
    if len(shape) >= 2 and d[x].dtype in DTYPES and max(shape) <= 40 and (shape[-1] == shape[-2] or not is_square):
        return x
    rows = d.pick([0, 1, 2, 3, 5, 9, 17])
    return d.input((*batch(d), rows, rows if is_square else d.between(0, 12)), d.dtype(DTYPES))


def batch(d):
    return d.pick([(), (), (1,), (3,), (2, 1)])


def dominant(d):
    """They are invertible, and each of their triangles is that of a positive definite matrix."""
    side = d.pick([1, 2, 3, 5, 9, 17])
    x = random_matrix((*batch(d), side, side), d.dtype(DTYPES), d.between(0, 99))
    return x + np.eye(side, dtype=x.dtype) * (8 * side)


def sides_for(d, a):
    shape = d.pick([(a.shape[-1],), (*d.pick([(), (1,), (2, 3)]), a.shape[-1], d.pick([0, 1, 2, 18]))])
    return d.exactly(shape, a.dtype)


@move("products")
def factor(d, x):
    name = d.pick(["lu_factor", "det", "slogdet", "cholesky"])
    if name == "cholesky":
        d.call("linalg.cholesky", d.given(dominant(d)), **d.some(upper=True))
    else:
        d.call(f"linalg.{name}", matrices(d, x, name != "lu_factor"))


@move("products")
def solve(d, x):
    a, name = dominant(d), d.pick(["solve", "inv", "lu_solve", "cholesky_solve", "solve_triangular"])
    if name == "inv":
        d.call("linalg.inv", d.given(a[..., ::-1, :].copy()))
    elif name == "solve":
        d.call("linalg.solve", d.given(a[..., ::-1, :].copy()), sides_for(d, a))
    elif name == "lu_solve":
        pivots = d.given(d.integers(a.shape[:-1], 0, a.shape[-1]))
        d.call("linalg.lu_solve", [d.given(a), pivots], sides_for(d, a), **d.some(adjoint=True))
    else:
        keywords = d.some(unit_diagonal=True) if name == "solve_triangular" else {}
        d.call(f"linalg.{name}", d.given(a), sides_for(d, a), upper=d.chance(0.5), **keywords)
