"""The bits that a tensor stands for, whatever its dtype and layout."""

import contextlib
from collections.abc import Iterator

import torch
from torch.utils._python_dispatch import _disable_current_modes

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Ops inside it go straight to PyTorch's kernels."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def is_dense(x: torch.Tensor) -> bool:
    return bool(x.layout == torch.strided and not x.is_nested and not x.is_quantized)


def dense_parts(x: torch.Tensor) -> dict[str, torch.Tensor]:
    """The dense tensors that make up a sparse, nested, quantized or opaque one."""
    if x.is_nested:
        return {str(index): each for index, each in enumerate(x.unbind())}
    if x.is_quantized:
        if x.qscheme() == torch.per_tensor_affine:
            scale = torch.tensor(x.q_scale(), dtype=torch.float64, device="cpu")
            return {"values": x.int_repr(), "scale": scale, "zero_point": torch.tensor(x.q_zero_point(), device="cpu")}
        return {
            "values": x.int_repr(),
            "scale": x.q_per_channel_scales(),
            "zero_point": x.q_per_channel_zero_points(),
            "axis": torch.tensor(x.q_per_channel_axis(), device="cpu"),
        }
    if x.layout == torch.sparse_coo:
        return {"indices": x._indices(), "values": x._values()}
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return {"crow_indices": x.crow_indices(), "col_indices": x.col_indices(), "values": x.values()}
    if x.layout in (torch.sparse_csc, torch.sparse_bsc):
        return {"ccol_indices": x.ccol_indices(), "row_indices": x.row_indices(), "values": x.values()}
    return {"values": x.to_dense()}


def as_integers(x: torch.Tensor) -> torch.Tensor:
    """A dense tensor's elements as signed integers of their size. A complex128 is two, along a new last axis."""
    if x._is_zerotensor():
        x = torch.zeros(x.shape, dtype=x.dtype, device=x.device)
    if x.is_conj() or x.is_neg():
        x = x.resolve_conj().resolve_neg()
    if x.dtype == torch.complex128:
        x = torch.view_as_real(x)
    return x.view(_INTEGERS[x.dtype.itemsize])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
