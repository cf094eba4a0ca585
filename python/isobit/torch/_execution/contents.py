"""What stands for tensors in a recording. PyTorch works out shapes and views, and each storage holds lazy arrays."""

import math
from typing import Any

import torch

import isobit as ib

from ... import _core
from ..._core import Array
from .._nested import map_leaves
from .._settings import UnsupportedOpError
from .._tensors import Geometry, to_dtype


class Contents:
    """A storage's elements. The latest write is kept apart, since it is mostly read back just as it was written."""

    def __init__(self, byte_count: int, flat: Array | None = None) -> None:
        self.is_written = False
        self.byte_count = byte_count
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
        count = self.byte_count // geometry.dtype.itemsize
        if values.size == count == geometry.end():
            outermost_first = sorted(range(values.ndim), key=lambda axis: -geometry.strides[axis])
            return ib.reshape(ib.permute_dims(values, outermost_first), count)
        if self._flat is None:
            self._flat = ib.zeros(count, dtype=values.dtype, device=values.device)
        places = _view(ib.arange(count, device=values.device), geometry)
        return _as_dtype(self._flat, geometry.dtype).at[places].set(values)


def _lies_so(values: Array, geometry: Geometry) -> bool:
    """Otherwise readers go through the storage, so that the values are not stored in a second layout."""
    if len(geometry.shape) < 2:
        return True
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


class Value:
    """Stands for a tensor, as a meta tensor does, and is far quicker to make and to ask."""

    __slots__ = ("contents", "geometry")

    def __init__(self, geometry: Geometry, contents: Contents | None = None, flat: Array | None = None) -> None:
        """With no contents, it gets a storage of its own."""
        self.geometry = geometry
        self.contents = contents or Contents(geometry.end() * geometry.dtype.itemsize, flat)

    @staticmethod
    def of(tensor: torch.Tensor) -> "Value":
        return Value(Geometry.of(tensor), contents_of(tensor))

    def as_tensor(self) -> torch.Tensor:
        geometry = self.geometry
        if geometry.end() * geometry.dtype.itemsize == self.contents.byte_count:
            tensor = geometry.allocate("meta")
        else:
            tensor = geometry.over(torch.UntypedStorage(self.contents.byte_count, device="meta"))
        tensor.untyped_storage().isobit_contents = self.contents
        return tensor

    def read(self) -> Array:
        return self.contents.read(self.geometry)

    def write(self, values: Array) -> None:
        """The values are cast. They are reshaped if they are as many as the tensor's, and else broadcast."""
        shape = self.geometry.shape
        values = cast(values, to_dtype(self.geometry.dtype))
        if values.shape != shape:
            values = (ib.reshape if values.size == math.prod(shape) else ib.broadcast_to)(values, shape)
        self.contents.write(self.geometry, values)

    def new_values(self) -> tuple[tuple[int, ...], int, Array]:
        """What the memory of an input is to get, with the strides and the offset of its place."""
        stored = self.geometry._replace(is_conj=False, is_neg=False)
        values = self.contents.read(stored)
        if 0 in stored.strides:  # Only a fill may write a broadcast tensor, and once is enough.
            values = values[tuple(slice(None if step else 1) for step in stored.strides)]
        return stored.strides, stored.offset, values


def as_values(x: Any) -> Any:
    return map_leaves(lambda leaf: Value.of(leaf) if isinstance(leaf, torch.Tensor) else leaf, x)


def as_tensors(x: Any, made: dict[Value, torch.Tensor]) -> Any:
    """A value that comes twice becomes one tensor, which is kept in `made`."""

    def tensor(leaf: Any) -> Any:
        if type(leaf) is Value and leaf not in made:
            made[leaf] = leaf.as_tensor()
        return made[leaf] if type(leaf) is Value else leaf

    return map_leaves(tensor, x)


def contents_of(tensor: torch.Tensor) -> Contents:
    contents: Contents | None = getattr(tensor.untyped_storage(), "isobit_contents", None)
    if contents is None:
        raise UnsupportedOpError("its definition makes a tensor from Python data")
    return contents


def read(tensor: torch.Tensor) -> Array:
    return Value.of(tensor).read()


def write(tensor: torch.Tensor, values: Array) -> None:
    Value.of(tensor).write(values)


def cast(x: Array, dtype: ib.DType) -> Array:
    if x.dtype == dtype:
        return x
    drops_imaginary = ib.isdtype(x.dtype, "complex floating") and not ib.isdtype(dtype, ("complex floating", "bool"))
    return ib.astype(ib.real(x) if drops_imaginary else x, dtype)
