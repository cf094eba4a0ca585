"""The eager entry point: each op is recorded, and launched into tensors that PyTorch allocates."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _core
from . import _composites
from ._contents import contents_of, twin
from ._program import Results, draw_seeds, input_geometry, input_reader
from ._recorder import Recorder, only_views
from ._settings import Settings, UnsupportedOpError
from ._tensors import Geometry, is_misaligned, on_current_stream, shared, to_device, with_index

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
_TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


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
            return self._run(op, args, kwargs, tensors, device)
        except UnsupportedOpError as gap:
            if self.isobit_settings.allows(op):
                return op(*args, **kwargs)
            raise UnsupportedOpError(
                f"{op} is outside isobit's guarantee: {gap}. To let PyTorch run it, with bits that may differ between "
                f"devices, pass allow=['{op.overloadpacket}']"
            ) from None

    def _run(
        self, op: Any, args: _Arguments, kwargs: _Keywords, tensors: list[torch.Tensor], device: torch.device
    ) -> Any:
        outs = [each.name for each in op._schema.arguments if each.is_out]
        if outs:
            return self._run_into(op, args, kwargs, outs)
        # A cast is made where the elements are, and PyTorch moves the bits.
        if op is aten._to_copy.default and device != args[0].device:
            return op(self._cast(args[0], kwargs.get("dtype")), **kwargs)
        if op is aten.copy_.default and args[0].device != args[1].device:
            return op(args[0], self._cast(args[1], args[0].dtype), *args[2:])
        for tensor in tensors:
            is_host_helper = tensor.is_cpu and (tensor.ndim == 0 or op.overloadpacket in _TAKE_HOST_INDICES)
            if tensor.device != device and not is_host_helper and "device" not in kwargs:
                raise RuntimeError(f"{op}: expected all tensors to be on {device}, but one is on {tensor.device}")
        with on_current_stream(device):
            result = _core._in_one_call(lambda: self._launch(op, args, kwargs, tensors, device))
        return result.pin_memory() if kwargs.get("pin_memory") else result

    def _cast(self, x: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
        if dtype in (None, x.dtype) or x.is_meta:
            return x
        return self._run(aten._to_copy.default, [x], {"dtype": dtype}, [x], x.device)

    def _run_into(self, op: Any, args: _Arguments, kwargs: _Keywords, outs: list[str]) -> Any:
        targets = [kwargs[name] for name in outs]
        rest = {name: value for name, value in kwargs.items() if name not in outs}
        if not any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(args)):
            rest |= {"dtype": targets[0].dtype, "device": targets[0].device}
        with self:
            results = op.overloadpacket(*args, **rest)
            for target, result in zip(pytree.tree_leaves(targets), pytree.tree_leaves(results), strict=True):
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _launch(
        self, op: Any, args: _Arguments, kwargs: _Keywords, tensors: list[torch.Tensor], device: torch.device
    ) -> Any:
        place, keeps_offset = to_device(device), "as_strided" in op.name()
        inputs = list({id(tensor): tensor for tensor in tensors}.values())
        twins = {
            id(tensor): twin(input_geometry(tensor, keeps_offset), input_reader(tensor, place, keeps_offset)(tensor))
            for tensor in inputs
        }
        recorder = Recorder(place, self.isobit_settings.ordering, lambda generator: draw_seeds(1, generator, place)[0])
        given = recorder.record(op, *pytree.tree_map_only(torch.Tensor, lambda each: twins[id(each)], (args, kwargs)))

        results = Results(given, list(twins.values()))
        allocated, places = results.allocate(device)
        copies = list(zip(places, results.arrays, strict=True))
        staged = []
        for tensor, own in zip(inputs, twins.values(), strict=True):
            if contents_of(own).is_written:
                stored = Geometry.of(own)._replace(is_conj=False, is_neg=False)
                target = tensor
                if is_misaligned(tensor):
                    target = torch.empty_like(tensor)
                    staged.append(
                        (stored._replace(offset=tensor.storage_offset()).over(tensor.untyped_storage()), target)
                    )
                copies.append((shared(target), contents_of(own).read(stored)))
        _core._copy_each(copies)
        for tensor, values in staged:
            tensor.copy_(values)
        return results.as_tensors(inputs, allocated)


@functools.cache
def _has_tensors(op: Any) -> bool:
    """Libraries also register plain queries as ops, such as their version, and call them as they are imported."""
    return any("Tensor" in str(each.type) for each in (*op._schema.arguments, *op._schema.returns))


def _device_of(tensors: list[torch.Tensor], kwargs: _Keywords) -> torch.device:
    if kwargs.get("device") is not None:
        return with_index(torch.device(kwargs["device"]))
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))
