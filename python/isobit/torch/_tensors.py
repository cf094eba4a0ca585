"""PyTorch's devices, streams and memory, as isobit's."""

import contextlib
import functools
import operator
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _core
from .._core import Array, Device, DType, Stream
from ._settings import UnsupportedOpError

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in DType}
# Its functions make tensors without the dispatcher, as Inductor's code does.
DIRECT: Any = torch._C._dynamo.guards
# PyTorch for AMD GPUs calls them cuda too.
DEVICE_NAMES = {"cpu": "cpu", "cuda": "hip" if torch.version.hip else "cuda"}


def to_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedOpError(f"isobit has no {dtype}")
    return _DTYPES[dtype]


def from_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def is_half(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def wide(tensor: torch.Tensor) -> torch.Tensor:
    """In the dtype that it is computed in."""
    return tensor.float() if is_half(tensor) else tensor


def has_own_dispatch(kind: type[torch.Tensor]) -> bool:
    """Such a subclass, as DTensor is, keeps its elements elsewhere."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def with_index(device: torch.device) -> torch.device:
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def to_device(device: torch.device) -> Device:
    if device.type not in DEVICE_NAMES:
        raise UnsupportedOpError(f"isobit shares no memory with {device}")
    name = DEVICE_NAMES[device.type]
    return Device(name if device.type == "cpu" else f"{name}:{with_index(device).index}")


@functools.lru_cache(maxsize=64)
def _stream(device: Device, handle: int) -> Stream:
    return Stream(device, handle=handle)


def on_current_stream(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """PyTorch reuses memory in the order of its stream, so work on that stream needs to keep no tensor alive."""
    if device.type != "cuda":
        return contextlib.nullcontext()
    # The driver refuses too, but only after an allocation may have spoilt the capture.
    if torch.cuda.is_current_stream_capturing():
        raise _core.DeviceError(
            "isobit.torch: the stream is being captured, as by torch.cuda.graph, and isobit cannot run under that; "
            "torch.compile(backend='isobit') replays a graph of its own"
        )
    return _core.options(stream=_stream(to_device(device), torch.cuda.current_stream(device).cuda_stream))


class Geometry(NamedTuple):
    """How a tensor sees its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor) -> "Geometry":
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            raise UnsupportedOpError("isobit has no sparse, nested or quantized tensors")
        shape, offset = tuple(tensor.shape), tensor.storage_offset()
        return Geometry(shape, tensor.stride(), offset, tensor.dtype, tensor.is_conj(), tensor.is_neg())

    @staticmethod
    def of_input(tensor: torch.Tensor, keeps_offset: bool) -> "Geometry":
        """Only `as_strided` can see what lies before a tensor in its storage."""
        geometry = Geometry.of(tensor)
        return geometry._replace(offset=0) if geometry.offset and not keeps_offset else geometry

    def has_flags(self) -> bool:
        return self.is_conj or self.is_neg

    def end(self) -> int:
        """How many elements its storage must have."""
        if 0 in self.shape:
            return 0
        return self.offset + 1 + sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return self._flagged(tensor.set_(storage, self.offset, self.shape, self.strides))

    def allocate(self, device: torch.device | str) -> torch.Tensor:
        if self.offset == 0:
            return self._flagged(torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device))
        return self.over(torch.UntypedStorage(self.end() * self.dtype.itemsize, device=device))

    def _flagged(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.has_flags():
            torch._C._set_conj(tensor, self.is_conj)
            torch._C._set_neg(tensor, self.is_neg)
        return tensor


def is_misaligned(tensor: torch.Tensor) -> bool:
    """Weights that are mapped from a safetensors file may start at any byte, as GPT-2's do."""
    return bool(tensor.data_ptr() % tensor.dtype.itemsize)


class Span(NamedTuple):
    """The part of a tensor's storage that a recording can see, as one axis."""

    lead_bytes: int
    size: int
    dtype: DType

    @staticmethod
    def around(tensor: torch.Tensor, is_whole: bool) -> "Span":
        geometry = Geometry.of_input(tensor, is_whole)
        size = tensor.untyped_storage().nbytes() // tensor.itemsize if is_whole else geometry.end()
        return Span(geometry.offset * tensor.itemsize, size, to_dtype(tensor.dtype))

    def shared(self, tensor: torch.Tensor) -> Array:
        """That of a misaligned tensor is copied."""
        device = to_device(tensor.device)
        start = tensor.data_ptr() - self.lead_bytes
        if is_misaligned(tensor):
            raw = _core._wrap(start, [self.size * tensor.dtype.itemsize], [1], DType.uint8, device)
            return _core._from_bytes(np.asarray(raw), (self.size,), self.dtype, None, device)
        return _core._wrap(start, [self.size], [1], self.dtype, device)
