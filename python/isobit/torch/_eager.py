"""Runs one op on real tensors: it is recorded, and launched into tensors that PyTorch allocates."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _core
from ._contents import contents_of, twin
from ._program import Results, draw_seeds, input_geometry, input_reader
from ._recorder import Recorder
from ._tensors import Geometry, is_misaligned, on_current_stream, shared, to_device

aten = torch.ops.aten
_Arguments = Sequence[Any]
_Keywords = dict[str, Any]
_TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Eager:
    def __init__(self, mode: TorchDispatchMode, ordering: str) -> None:
        self._mode = mode
        self._ordering = ordering

    def run(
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
        return self.run(aten._to_copy.default, [x], {"dtype": dtype}, [x], x.device)

    def _run_into(self, op: Any, args: _Arguments, kwargs: _Keywords, outs: list[str]) -> Any:
        targets = [kwargs[name] for name in outs]
        rest = {name: value for name, value in kwargs.items() if name not in outs}
        if not any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(args)):
            rest |= {"dtype": targets[0].dtype, "device": targets[0].device}
        with self._mode:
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
        recorder = Recorder(place, self._ordering, lambda generator: draw_seeds(1, generator, place)[0])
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
