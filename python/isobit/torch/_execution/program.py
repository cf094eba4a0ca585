"""Carries real tensors into a recording, and its results out into PyTorch's memory."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

import isobit as ib

from ..._core import Array, Device
from .._settings import UnsupportedOpError
from .._tensors import Geometry, Span, to_device, to_dtype
from .contents import Contents, contents_of


def input_geometry(tensor: torch.Tensor, keeps_offset: bool) -> Geometry:
    """Only `as_strided` can see what lies before a tensor in its storage."""
    geometry = Geometry.of(tensor)
    return geometry if keeps_offset else geometry._replace(offset=0)


def input_signature(tensor: torch.Tensor, keeps_offset: bool) -> Hashable:
    """All that the geometry and the reader depend on, and quicker to find."""
    place = (tensor.storage_offset(), tensor.untyped_storage().nbytes()) if keeps_offset else None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg(), tensor.device, place


def input_reader(model: torch.Tensor, device: Device, keeps_offset: bool) -> Callable[[torch.Tensor], Array]:
    """From any tensor with the model's signature to its storage, on the device."""
    geometry = input_geometry(model, keeps_offset)
    if model.is_meta:  # It only lends its shape, as in `empty_like(x, device="cpu")`.
        return lambda _: ib.zeros(geometry.end(), dtype=to_dtype(geometry.dtype), device=device)
    if keeps_offset:
        whole = model.untyped_storage().nbytes() // model.dtype.itemsize
        geometry = geometry._replace(shape=(whole - geometry.offset,), strides=(1,))
    span = Span.of(geometry, to_device(model.device))
    return span.shared if span.device == device else lambda tensor: span.shared(tensor).to_device(device)


def draw_seeds(count: int, generator: torch.Generator | None, device: Device) -> Array:
    if generator is not None and generator.device.type != "cpu":
        raise UnsupportedOpError("only a CPU generator draws the same on every device; pass one, or none")
    seeds = torch.empty(count, dtype=torch.int64, device="cpu").random_(generator=generator)
    return ib.asarray(seeds.tolist(), dtype=ib.uint64, device=device)


@dataclass(frozen=True)
class _Place:
    """Where a result lies: in the storage of an input, or in a new one, which are numbered after those."""

    storage: int
    geometry: Geometry
    is_allocated: bool = False


class Results:
    """What a recording gave, with each storage that is new as one array."""

    def __init__(self, given: Any, inputs: Sequence[torch.Tensor]) -> None:
        self._inputs = [Geometry.of(each) for each in inputs]
        numbers: dict[Contents, int] = {contents_of(each): i for i, each in enumerate(inputs)}
        self.arrays: list[Array] = []
        # Of the tensor that is allocated for each array: the first result in it, if that spans it.
        self._allocations: list[Geometry] = []

        def place(tensor: torch.Tensor) -> _Place:
            contents, geometry = contents_of(tensor), Geometry.of(tensor)
            if contents in numbers:
                return _Place(numbers[contents], geometry)
            numbers[contents] = len(inputs) + len(self.arrays)
            self.arrays.append(flat := contents.flat(tensor.dtype))
            spans_it = geometry.offset == 0 and geometry.end() == flat.size
            self._allocations.append(geometry if spans_it else Geometry((flat.size,), (1,), 0, tensor.dtype))
            return _Place(numbers[contents], geometry, spans_it)

        leaves, self._tree = pytree.tree_flatten(given)
        self._leaves = [place(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        self._spans = [Span(0, x.size, x.dtype, x.device) for x in self.arrays]

    def allocate(self, device: torch.device) -> tuple[list[torch.Tensor], list[Array]]:
        """Tensors for the arrays, and their memory."""
        allocated = [geometry.allocate(device) for geometry in self._allocations]
        return allocated, list(map(Span.shared, self._spans, allocated))

    def as_tensors(self, inputs: Sequence[torch.Tensor], allocated: Sequence[torch.Tensor]) -> Any:
        def tensor(place: _Place) -> torch.Tensor:
            if place.storage >= len(inputs):
                base = allocated[place.storage - len(inputs)]
                return base if place.is_allocated else place.geometry.over(base.untyped_storage())
            base, seen_as = inputs[place.storage], self._inputs[place.storage]
            if place.geometry == seen_as:
                return base
            skipped_bytes = (base.storage_offset() - seen_as.offset) * base.dtype.itemsize
            offset = place.geometry.offset + skipped_bytes // place.geometry.dtype.itemsize
            return place.geometry._replace(offset=offset).over(base.untyped_storage())

        return self._tree.unflatten([tensor(leaf) if isinstance(leaf, _Place) else leaf for leaf in self._leaves])
