"""The eager entry point: each op is recorded, and launched into tensors that PyTorch allocates."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from . import _composites
from ._eager import Eager
from ._recorder import only_views
from ._settings import Settings, UnsupportedOpError
from ._tensors import with_index

aten = torch.ops.aten
_Arguments = Sequence[Any]
_Keywords = dict[str, Any]

# These compute nothing, or compare exactly.
_LEFT_TO_PYTORCH = {
    aten._assert_async,
    aten._assert_scalar,
    aten._assert_tensor_metadata,
    aten._has_same_storage_numel,
    aten._local_scalar_dense,
    aten._pin_memory,
    aten.equal,
    aten.is_pinned,
    aten.is_same_size,
    aten.is_set_to,
    aten.record_stream,
    aten.resize_,
    aten.set_,
}


@contextlib.contextmanager
def mode(*, ordering: str = "tree", allow: Iterable[Any] = ()) -> Iterator[None]:
    """Runs this thread's ATen ops, and those of `backward`, on isobit, on the tensors' own device and stream.

    An op outside the guarantee raises `UnsupportedOpError`, unless it is in `allow`, as in ["aten.convolution"]; then
    PyTorch runs it. `ordering` is "hopper" for products of 16-bit floats, or "inner_tree" for sums of floats.
    """
    with _composites.overrides(), Mode(Settings(ordering, allow)):
        yield


class Mode(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.isobit_settings = settings

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets `torch.compile` work inside the block."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: _Arguments = (), kwargs: _Keywords | None = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented
        if op.namespace in ("prim", "profiler") or op.overloadpacket in _LEFT_TO_PYTORCH:
            return op(*args, **kwargs)
        if _composites.is_composite(op):
            with self:
                return _composites.expand(op, args, kwargs)
        tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        device = _device_of(tensors, kwargs)
        if only_views(op) or device.type == "meta" or not _has_tensors(op):
            return op(*args, **kwargs)
        try:
            return Eager(self, self.isobit_settings.ordering).run(op, args, kwargs, tensors, device)
        except UnsupportedOpError as gap:
            if self.isobit_settings.allows(op):
                return op(*args, **kwargs)
            raise UnsupportedOpError(
                f"{op} is outside isobit's guarantee: {gap}. To let PyTorch run it, with bits that may differ between "
                f"devices, pass allow=['{op.overloadpacket}']"
            ) from None


@functools.cache
def _has_tensors(op: Any) -> bool:
    """Libraries also register plain queries as ops, such as their version, and call them as they are imported."""
    return any("Tensor" in str(each.type) for each in (*op._schema.arguments, *op._schema.returns))


def _device_of(tensors: list[torch.Tensor], kwargs: _Keywords) -> torch.device:
    if kwargs.get("device") is not None:
        return with_index(torch.device(kwargs["device"]))
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))
