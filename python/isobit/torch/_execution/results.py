"""Carries the results of a recording out into PyTorch's memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..._core import Array
from .._tensors import DIRECT, Geometry
from .contents import Contents, Value

# Takes the inputs and then the allocated tensors.
_Builder = Callable[[Sequence[torch.Tensor]], Any]


class Results(NamedTuple):
    """What a recording gave."""

    # Each storage that is new, as one axis, and the geometry of the tensor to allocate for it.
    arrays: list[Array]
    allocations: list[Geometry]
    # Makes the results. An int stands for the function that picks the tensor at that position.
    build: _Builder | int

    @staticmethod
    def of(given: Any, inputs: Sequence[Value]) -> "Results":
        arrays: list[Array] = []
        allocations: list[Geometry] = []
        bases: dict[Contents, tuple[int, Geometry]] = {
            each.contents: (i, each.geometry) for i, each in enumerate(inputs)
        }

        def placed(value: Value) -> _Builder | int:
            contents, geometry = value.contents, value.geometry
            if contents not in bases:
                flat = contents.flat(geometry.dtype)
                whole = Geometry(geometry.shape, geometry.strides, 0, geometry.dtype)
                if whole != geometry or whole.end() != flat.size:
                    whole = Geometry((flat.size,), (1,), 0, geometry.dtype)
                bases[contents] = len(inputs) + len(arrays), whole
                arrays.append(flat)
                allocations.append(whole)
            position, seen_as = bases[contents]
            return position if geometry == seen_as else _view(position, seen_as, geometry)

        return Results(arrays, allocations, _builder(given, placed))


def built(build: _Builder | int, tensors: Sequence[torch.Tensor]) -> Any:
    return tensors[build] if isinstance(build, int) else build(tensors)


def _builder(given: Any, placed: Callable[[Value], _Builder | int]) -> _Builder | int:
    if type(given) is Value:
        return placed(given)
    if not isinstance(given, list | tuple):
        return lambda _: given
    kind, parts = list if isinstance(given, list) else tuple, [_builder(each, placed) for each in given]
    return lambda tensors: kind([tensors[part] if isinstance(part, int) else part(tensors) for part in parts])


def _view(position: int, seen_as: Geometry, geometry: Geometry) -> _Builder:
    """`seen_as` is the geometry that the recording had for the tensor at that position."""
    if geometry.dtype == seen_as.dtype and not (geometry.has_flags() or seen_as.has_flags()):
        place = geometry.shape, geometry.strides, geometry.offset - seen_as.offset
        return lambda tensors: DIRECT._reinterpret_tensor(tensors[position], *place)

    def view(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        base = tensors[position]
        skipped_bytes = (base.storage_offset() - seen_as.offset) * base.dtype.itemsize
        with torch._C._DisableTorchDispatch():
            moved = geometry._replace(offset=geometry.offset + skipped_bytes // geometry.dtype.itemsize)
            return moved.over(base.untyped_storage())

    return view
