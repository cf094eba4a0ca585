"""Cholesky and LU factors, and the solvers that use them. PyTorch's own formulas give their derivatives.

PyTorch's pivots count from 1. Its `info` is 0, or else the place on the diagonal, from 1, where a factor first fails.
"""

import torch

import isobit as ib

from ... import _core
from ..._core import Array
from .._settings import UnsupportedOpError
from .table import Call, lowers

_DTYPES = (ib.float32, ib.float64, ib.complex64, ib.complex128)
_SINGULAR = "the input matrix is singular"
_INDEFINITE = "the input is not positive-definite"


def _require_floats(call: Call, *matrices: Array) -> None:
    names = [x.dtype.name for x in matrices]
    is_right = len(set(names)) == 1 and matrices[0].dtype in _DTYPES
    call.require(is_right, f"it takes one of float32, float64, complex64 and complex128, not {names}; cast the tensors")


def _adjoint(x: Array) -> Array:
    return ib.conj(x.mT)


def _diagonal(x: Array) -> Array:
    *batch, rows, columns = x.shape
    return ib.reshape(x, (*batch, rows * columns))[..., :: columns + 1][..., : min(rows, columns)]


def _first_from_one(is_bad: Array) -> Array:
    """Along the last axis, or 0 if there is none."""
    count = is_bad.shape[-1]
    if count == 0:
        return ib.zeros(is_bad.shape[:-1], dtype=ib.int32, device=is_bad.device)
    first = ib.min(ib.where(is_bad, ib.arange(1, count + 1, dtype=ib.int32, device=is_bad.device), count + 1), axis=-1)
    return ib.where(first > count, 0, first)


def _require_success(call: Call, info: Array, fault: str) -> None:
    if info.ndim == 0:
        call.require_all(info == 0, info, f"{fault}; it fails at diagonal element {{}}", torch.linalg.LinAlgError)
    else:
        first = _first_from_one(ib.reshape(info != 0, (-1,))) - 1
        call.require_all(first < 0, first, f"(Batch element {{}}): {fault}", torch.linalg.LinAlgError)


# Cholesky factors


@lowers("linalg_cholesky_ex")
def _cholesky_ex(call: Call, x: Array, *, upper: bool = False, check_errors: bool = False) -> tuple[Array, Array]:
    _require_floats(call, x)
    factor = _core._cholesky(x, upper, checks=False)
    info = _first_from_one(~(ib.real(_diagonal(factor)) > 0))
    if check_errors:
        _require_success(call, info, _INDEFINITE)
    return factor, info


@lowers("cholesky")
def _cholesky(call: Call, x: Array, upper: bool = False) -> Array:
    return _cholesky_ex(call, x, upper=upper, check_errors=True)[0] if x.size else x


@lowers("cholesky_solve")
def _cholesky_solve(call: Call, b: Array, factor: Array, upper: bool = False) -> Array:
    _require_floats(call, b, factor)
    return _core._cholesky_solve(factor, b, upper, checks=False)


@lowers("cholesky_inverse")
def _cholesky_inverse(call: Call, factor: Array, upper: bool = False) -> Array:
    """The lower triangle is mirrored, so that the result is exactly Hermitian."""
    _require_floats(call, factor)
    _require_success(call, _first_from_one(_diagonal(factor) == 0), _SINGULAR)
    identity = ib.eye(factor.shape[-1], dtype=factor.dtype, device=call.device)
    inverse = _core._cholesky_solve(factor, identity, upper, checks=False)
    places = ib.arange(factor.shape[-1], device=call.device)
    mirrored = ib.where(places[:, None] > places, inverse, _adjoint(inverse))
    return ib.where(places[:, None] == places, ib.astype(ib.real(inverse), factor.dtype), mirrored)


# LU factors


def _factors(call: Call, x: Array, check_errors: bool = False, pivot: bool = True) -> tuple[Array, Array, Array]:
    """With pivots that count from 0."""
    _require_floats(call, x)
    if not pivot:
        raise UnsupportedOpError("isobit has no LU factors without pivoting")
    lu, pivots = _core._lu_factor(x)
    info = _first_from_one(_diagonal(lu) == 0)
    if check_errors:
        _require_success(call, info, _SINGULAR)
    return lu, pivots, info


@lowers("linalg_lu_factor_ex")
def _lu_factor_ex(call: Call, x: Array, *, pivot: bool = True, check_errors: bool = False) -> tuple[Array, ...]:
    lu, pivots, info = _factors(call, x, check_errors, pivot)
    return lu, pivots + 1, info


def _from_zero(call: Call, pivots: Array, rows: int) -> Array:
    call.require_all((pivots > 0) & (pivots <= rows), pivots, f"the pivot {{}} is not from 1 to {rows}")
    return ib.clip(pivots - 1, 0, max(rows - 1, 0))


def _permutation(call: Call, lu: Array, pivots: Array) -> Array:
    rows = lu.shape[-2]
    places = ib.arange(rows, dtype=ib.int32, device=call.device)
    return ib.astype(places[:, None] == _core._pivoted_rows(pivots, rows)[..., None, :], lu.dtype)


def _triangles(call: Call, lu: Array) -> tuple[Array, Array]:
    rows, steps = lu.shape[-2], min(lu.shape[-2:])
    is_diagonal = ib.eye(rows, steps, dtype=ib.bool, device=call.device)
    return ib.where(is_diagonal, 1, ib.tril(lu[..., :steps])), ib.triu(lu[..., :steps, :])


@lowers("linalg_lu")
def _lu(call: Call, x: Array, *, pivot: bool = True) -> tuple[Array, ...]:
    lu, pivots, _ = _factors(call, x, pivot=pivot)
    return _permutation(call, lu, pivots), *_triangles(call, lu)


@lowers("lu_unpack")
def _lu_unpack(
    call: Call, lu: Array, pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Array, ...]:
    permutation = nothing = ib.zeros(0, dtype=lu.dtype, device=call.device)
    if unpack_pivots:
        shape = (*lu.shape[:-2], min(lu.shape[-2:]))
        call.require(pivots.shape == shape, f"the pivots must have the shape {list(shape)}, not {list(pivots.shape)}")
        permutation = _permutation(call, lu, _from_zero(call, pivots, lu.shape[-2]))
    return permutation, *(_triangles(call, lu) if unpack_data else (nothing, nothing))


# Solvers


def _solved(lu: Array, pivots: Array, b: Array, left: bool, adjoint: bool = False) -> Array:
    if left:
        return _core._lu_solve(lu, pivots, b, adjoint, checks=False)
    return _adjoint(_core._lu_solve(lu, pivots, _adjoint(b), not adjoint, checks=False))


@lowers("linalg_lu_solve")
def _lu_solve(call: Call, lu: Array, pivots: Array, b: Array, *, left: bool = True, adjoint: bool = False) -> Array:
    _require_floats(call, lu, b)
    return _solved(lu, _from_zero(call, pivots, lu.shape[-1]), b, left, adjoint)


@lowers("_linalg_solve_ex")
def _solve_ex(call: Call, a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> tuple[Array, ...]:
    lu, pivots, info = _factors(call, a, check_errors)
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = _solved(lu, pivots, b[..., None], left)[..., 0] if is_vector else _solved(lu, pivots, b, left)
    return x, lu, pivots + 1, info


@lowers("linalg_inv_ex")
def _inv_ex(call: Call, x: Array, *, check_errors: bool = False) -> tuple[Array, Array]:
    lu, pivots, info = _factors(call, x, check_errors)
    return _solved(lu, pivots, ib.eye(x.shape[-1], dtype=x.dtype, device=call.device), True), info


@lowers("linalg_solve_triangular")
def _solve_triangular(
    call: Call, a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    _require_floats(call, a, b)
    if left:
        return _core._solve_triangular(a, b, upper, unitriangular, checks=False)
    return _core._solve_triangular(a.mT, b.mT, not upper, unitriangular, checks=False).mT


@lowers("triangular_solve")
def _triangular_solve(
    call: Call, b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Array, Array]:
    x = _solve_triangular(call, a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, ib.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


# Determinants


def _saved_factors(call: Call, x: Array, lu: Array, pivots: Array) -> tuple[Array, Array]:
    """The derivatives expect the factors of the transpose if the tensor is real and contiguous."""
    tensor = call.arguments[0].geometry.allocate("meta")
    if tensor.is_contiguous() and not tensor.is_complex() and x.shape[-1] > 1:
        lu, pivots = _core._lu_factor(x.mT)
    return lu, pivots + 1


@lowers("_linalg_det")
def _det(call: Call, x: Array) -> tuple[Array, ...]:
    lu, pivots, _ = _factors(call, x)
    return _core._det_of_factors(lu, pivots), *_saved_factors(call, x, lu, pivots)


@lowers("_linalg_slogdet")
def _slogdet(call: Call, x: Array) -> tuple[Array, ...]:
    lu, pivots, _ = _factors(call, x)
    return *_core._slogdet_of_factors(lu, pivots), *_saved_factors(call, x, lu, pivots)
