"""Gives values to meta tensors. PyTorch keeps track of shapes and views, and each storage holds lazy arrays."""

import torch

import isobit as ib

from ... import _core
from ..._core import Array
from .._settings import UnsupportedOpError
from .._tensors import Geometry, to_dtype


class Contents:
    """A storage's elements. The latest write is kept apart, since it is mostly read back just as it was written."""

    def __init__(self, byte_count: int, flat: Array | None = None) -> None:
        self.is_written = False
        self._byte_count = byte_count
        self._flat = flat
        self._latest: tuple[Geometry, Array] | None = None

    def read(self, geometry: Geometry) -> Array:
        if self._latest is not None and self._latest[0] == geometry and _lies_so(self._latest[1], geometry):
            return self._latest[1]
        return _with_signs(geometry, _view(self.flat(geometry.dtype), geometry))

    def write(self, geometry: Geometry, values: Array) -> None:
        if self._latest is not None and self._latest[0] != geometry:
            self.flat(geometry.dtype)
        self._latest = geometry, values
        self.is_written = True

    def flat(self, dtype: torch.dtype) -> Array:
        if self._latest is not None:
            self._flat, self._latest = self._merged(*self._latest), None
        assert self._flat is not None
        return _as_dtype(self._flat, dtype)

    def _merged(self, geometry: Geometry, values: Array) -> Array:
        values = _with_signs(geometry, values)
        count = self._byte_count // geometry.dtype.itemsize
        if values.size == count == geometry.end():
            outermost_first = sorted(range(values.ndim), key=lambda axis: -geometry.strides[axis])
            return ib.reshape(ib.permute_dims(values, outermost_first), count)
        if self._flat is None:
            self._flat = ib.zeros(count, dtype=values.dtype, device=values.device)
        places = _view(ib.arange(count, device=values.device), geometry)
        return _as_dtype(self._flat, geometry.dtype).at[places].set(values)


def _lies_so(values: Array, geometry: Geometry) -> bool:
    """Otherwise readers go through the storage, so that the values are not stored in a second layout."""
    steps = [step for size, step in zip(geometry.shape, geometry.strides, strict=True) if size != 1]
    return steps == sorted(steps, reverse=True) or values.size != geometry.end()


def _as_dtype(flat: Array, dtype: torch.dtype) -> Array:
    return flat if flat.dtype == to_dtype(dtype) else flat.view(to_dtype(dtype))


def _view(flat: Array, geometry: Geometry) -> Array:
    return _core._strided(flat, geometry.shape, geometry.strides, geometry.offset)


def _with_signs(geometry: Geometry, x: Array) -> Array:
    """PyTorch conjugates and negates views by flags."""
    x = ib.conj(x) if geometry.is_conj else x
    return -x if geometry.is_neg else x


def meta_tensor(geometry: Geometry, flat: Array | None = None) -> torch.Tensor:
    """A meta tensor with a storage of its own."""
    tensor = geometry.allocate("meta")
    storage = tensor.untyped_storage()
    storage.isobit_contents = Contents(storage.nbytes(), flat)
    return tensor


def contents_of(tensor: torch.Tensor) -> Contents:
    contents: Contents | None = getattr(tensor.untyped_storage(), "isobit_contents", None)
    if contents is None:
        raise UnsupportedOpError("its definition makes a tensor from Python data")
    return contents


def read(tensor: torch.Tensor) -> Array:
    return contents_of(tensor).read(Geometry.of(tensor))


def new_values(tensor: torch.Tensor) -> tuple[tuple[int, ...], int, Array]:
    """What the memory of an input is to get, with the strides and the offset of its place."""
    stored = Geometry.of(tensor)._replace(is_conj=False, is_neg=False)
    if 0 in stored.strides:  # Only a fill may write a broadcast tensor, and once is enough.
        once = tuple(slice(None if step else 1) for step in stored.strides)
        return stored.strides, stored.offset, contents_of(tensor).read(stored)[once]
    return stored.strides, stored.offset, contents_of(tensor).read(stored)


def write(tensor: torch.Tensor, values: Array) -> None:
    """The values are cast. They are reshaped if they are as many as the tensor's, and else broadcast."""
    geometry = Geometry.of(tensor)
    values = cast(values, to_dtype(geometry.dtype))
    if values.shape != geometry.shape:
        values = (ib.reshape if values.size == tensor.numel() else ib.broadcast_to)(values, geometry.shape)
    contents_of(tensor).write(geometry, values)


def cast(x: Array, dtype: ib.DType) -> Array:
    if x.dtype == dtype:
        return x
    drops_imaginary = ib.isdtype(x.dtype, "complex floating") and not ib.isdtype(dtype, ("complex floating", "bool"))
    return ib.astype(ib.real(x) if drops_imaginary else x, dtype)
