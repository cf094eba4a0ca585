"""Lowerings of Hermitian eigenproblems, singular values, and what rests on them."""

from typing import Any

import torch
from torch._decomp import meta_table

import isobit as ib

from ..._core import Array
from .._execution.geometries import OWN_META_KERNELS
from .table import Call, lowers

_SVD = torch.ops.aten._linalg_svd.default
_DECOMPOSED = (ib.float32, ib.float64, ib.complex64, ib.complex128)
_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


def _require_matrices(call: Call, x: Array) -> None:
    call.require(x.ndim >= 2, f"takes matrices, and the shape {list(x.shape)} has fewer than 2 dimensions")
    call.require(x.dtype in _DECOMPOSED, f"does not take {x.dtype.name}; convert the matrices to float32")


def _nothing(like: Array) -> Array:
    """PyTorch gives this for a result that was not asked for."""
    return ib.zeros(0, dtype=like.dtype, device=like.device)


@lowers("_linalg_eigh")
def _eigh(call: Call, x: Array, UPLO: str = "L", compute_v: bool = True) -> tuple[Array, ...]:
    _require_matrices(call, x)
    triangle: Any = UPLO
    return tuple(ib.linalg.eigh(x, triangle)) if compute_v else (ib.linalg.eigvalsh(x, triangle), _nothing(x))


def _svd_results(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
    """Vh is row-major on every device, as PyTorch's is on CUDA."""
    u, s, vh = meta_table[_SVD](*args, **kwargs)
    return u, s, vh.new_empty(vh.shape)


OWN_META_KERNELS[_SVD] = _svd_results


@lowers("_linalg_svd")
def _svd(
    call: Call, x: Array, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> tuple[Array, ...]:
    """A driver is one of cuSOLVER's methods, and changes nothing here."""
    _require_matrices(call, x)
    if compute_uv:
        return tuple(ib.linalg.svd(x, full_matrices=full_matrices))
    return _nothing(x), ib.linalg.svdvals(x), _nothing(x)


@lowers("linalg_pinv.atol_rtol_tensor")
def _pinv(call: Call, x: Array, atol: Array | None = None, rtol: Array | None = None, hermitian: bool = False) -> Array:
    _require_matrices(call, x)
    return ib.linalg.pinv(x, rtol=rtol, atol=atol, hermitian=hermitian)


@lowers("linalg_lstsq")
def _lstsq(call: Call, a: Array, b: Array, rcond: float | None = None, driver: str | None = None) -> tuple[Array, ...]:
    """The driver only chooses the results that are given. Its default is the CPU's, on every device."""
    driver = (driver or "gelsy").lower()
    _require_matrices(call, a)
    call.require(driver in _DRIVERS, f"parameter `driver` should be one of ({', '.join(_DRIVERS)}), not {driver!r}")
    call.require(a.dtype == b.dtype, f"its operands must have one dtype, and they have {a.dtype} and {b.dtype}")
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides = b[..., None] if is_vector else b
    shapes = f"the shapes {list(a.shape)} and {list(b.shape)}"
    call.require(a.ndim - b.ndim in (0, 1), f"input.dim() must be other.dim() or one more, unlike in {shapes}")
    call.require(a.shape[-2] == sides.shape[-2], f"input.size(-2) should match other.size(-2), unlike in {shapes}")
    batch = torch.broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    solution, residuals, rank, values = ib.linalg.lstsq(a, sides, 0 if driver == "gels" else rcond)

    rows, columns = a.shape[-2:]
    has_values = driver in ("gelsd", "gelss")
    has_residuals = rows > columns and (driver == "gels" or (has_values and bool(ib.all(rank == columns))))
    return (
        solution[..., 0] if is_vector else solution,
        residuals if has_residuals else _nothing(residuals),
        _nothing(rank) if driver == "gels" else ib.broadcast_to(rank, tuple(batch)),
        ib.broadcast_to(values, (*batch, values.shape[-1])) if has_values else _nothing(values),
    )
