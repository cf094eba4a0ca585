"""Lowerings of QR factors, their reflectors, and the eigenvalues of general matrices."""

import torch
from torch import Tensor

import isobit as ib

from ... import _core
from ..._core import Array
from .._execution.geometries import OWN_META_KERNELS
from .table import Call, lowers

aten = torch.ops.aten


def _column_major(like: Tensor) -> Tensor:
    return like.new_empty(like.mT.shape).mT


def _geqrf_results(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.ndim < 2:
        raise RuntimeError(f"geqrf: takes matrices, and the shape {list(x.shape)} has fewer than 2 dimensions")
    return _column_major(x), x.new_empty(*x.shape[:-2], min(x.shape[-2:]))


def _eig_results(x: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch's meta kernel lays the eigenvectors out by the device."""
    values = aten._linalg_eigvals.default(x)
    return values, _column_major(values.new_empty(x.shape))


_META_KERNELS = torch.library.Library("aten", "IMPL", "Meta")
if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::geqrf", "Meta"):
    _META_KERNELS.impl("geqrf", _geqrf_results)
OWN_META_KERNELS[aten.linalg_eig.default] = _eig_results


def _factorable(call: Call, x: Array) -> Array:
    is_taken = x.dtype in (ib.float32, ib.float64, ib.complex64, ib.complex128)
    call.require(is_taken, f"does not take {x.dtype.name}; convert the matrices to float32")
    return x


@lowers("linalg_qr")
def _qr(call: Call, x: Array, mode: str = "reduced") -> tuple[Array, ...]:
    if mode == "r":
        return ib.zeros(0, dtype=x.dtype, device=x.device), ib.linalg.qr(_factorable(call, x), mode="r")
    return _core._qr(_factorable(call, x), mode == "complete")


@lowers("geqrf")
def _geqrf(call: Call, x: Array) -> tuple[Array, ...]:
    return _core._packed_qr(_factorable(call, x))


@lowers("linalg_householder_product")
def _householder_product(call: Call, packed: Array, taus: Array) -> Array:
    return _core._householder_product(_factorable(call, packed), taus)


@lowers("ormqr")
def _ormqr(call: Call, packed: Array, taus: Array, other: Array, left: bool = True, transpose: bool = False) -> Array:
    if left:
        return _core._apply_reflectors(_factorable(call, packed), taus, other, transpose)
    return ib.conj(_core._apply_reflectors(_factorable(call, packed), taus, ib.conj(other).mT, not transpose)).mT


@lowers("linalg_eig")
def _eig(call: Call, x: Array) -> tuple[Array, ...]:
    return _core._eig(_factorable(call, x))


@lowers("_linalg_eigvals")
def _eigvals(call: Call, x: Array) -> Array:
    return _core._eigvals(_factorable(call, x))
