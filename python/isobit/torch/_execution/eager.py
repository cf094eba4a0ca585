"""Runs an op that has no program: it is recorded at each call, and launched into tensors that PyTorch allocates."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import isobit as ib

from ... import _core
from ..._core import Array, Device
from .._nested import map_tensors
from .._tensors import Geometry, Span, is_misaligned, on_current_stream, to_device, to_dtype
from . import overlap
from .contents import Value
from .outputs import run_into
from .recorder import Recorder, draw_seed
from .results import Results, built
from .schemas import counts_its_own_writes, outs_of, written_by

aten = torch.ops.aten
_Arguments = Sequence[Any]
_Keywords = dict[str, Any]
_TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_HOST_FACTORS = {
    each.Tensor
    for each in (aten._foreach_addcmul, aten._foreach_addcmul_, aten._foreach_addcdiv, aten._foreach_addcdiv_)
}


class Eager:
    def __init__(self, mode: TorchDispatchMode, ordering: str) -> None:
        self._mode = mode
        self._ordering = ordering

    def run(
        self, op: Any, args: _Arguments, kwargs: _Keywords, tensors: list[torch.Tensor], device: torch.device
    ) -> Any:
        if op in _TAKE_HOST_FACTORS:
            return self.run(op.overloadpacket.ScalarList, [*args[:3], args[3].tolist()], kwargs, tensors[:-1], device)
        written = written_by(op, args, kwargs)
        if written:
            if outs_of(op):
                with self._mode:
                    return run_into(op, args, kwargs, tensors)
            if "_foreach_" not in op.__name__ or len(args[0]) == 1:
                overlap.refuse(op, written, tensors)
            elif overlap.may_meet(written, tensors) or any(x.device != device for x in written):
                return self._run_in_turn(op, args, kwargs)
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
        if written and counts_its_own_writes(op):
            torch.autograd.graph.increment_version(written)
        return result.pin_memory() if kwargs.get("pin_memory") else result

    def _cast(self, x: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
        if dtype in (None, x.dtype) or x.is_meta:
            return x
        return self.run(aten._to_copy.default, [x], {"dtype": dtype}, [x], x.device)

    def _run_in_turn(self, op: Any, args: _Arguments, kwargs: _Keywords) -> None:
        """A foreach op is a loop, in which each step sees what the earlier ones wrote."""
        lengths = [len(each) for each in args if isinstance(each, list | tuple)]
        if len(set(lengths)) > 1:
            raise RuntimeError(f"{op}: the lists must have one length, and they have {lengths}")
        for i in range(lengths[0]):
            step = [each[i : i + 1] if isinstance(each, list | tuple) else each for each in args]
            tensors = [leaf for leaf in pytree.tree_leaves(step) if isinstance(leaf, torch.Tensor)]
            self.run(op, step, kwargs, tensors, step[0][0].device)

    def _launch(
        self, op: Any, args: _Arguments, kwargs: _Keywords, tensors: list[torch.Tensor], device: torch.device
    ) -> Any:
        place, keeps_offset = to_device(device), "as_strided" in op.name()
        inputs = list({id(tensor): tensor for tensor in tensors}.values())
        stand_ins = {
            id(x): Value(Geometry.of_input(x, keeps_offset), flat=_storage(x, place, keeps_offset)) for x in inputs
        }
        recorder = Recorder(
            place, self._ordering, lambda generator: ib.full((), draw_seed(generator), dtype=ib.uint64, device=place)
        )
        given = recorder.record_values(op, *map_tensors(lambda each: stand_ins[id(each)], args, kwargs))

        results = Results.of(given, list(stand_ins.values()))
        allocated = [geometry.allocate(device) for geometry in results.allocations]
        copies = [(_storage(x, place, False), values) for x, values in zip(allocated, results.arrays, strict=True)]
        staged = []
        for tensor, own in zip(inputs, stand_ins.values(), strict=True):
            if not own.contents.is_written:
                continue
            strides, _, values = own.new_values()
            target = tensor
            if is_misaligned(tensor):
                geometry = Geometry(values.shape, strides, tensor.storage_offset(), tensor.dtype)
                target = geometry._replace(offset=0).allocate(tensor.device)
                staged.append((geometry.over(tensor.untyped_storage()), target))
            memory = _core._wrap(target.data_ptr(), values.shape, strides, values.dtype, to_device(target.device))
            copies.append((memory, values))
        _core._copy_each(copies)
        for tensor, source in staged:
            tensor.copy_(source)
        return built(results.build, [*inputs, *allocated])


def _storage(tensor: torch.Tensor, device: Device, is_whole: bool) -> Array:
    if tensor.is_meta:  # It only lends its shape, as in `empty_like(x, device="cpu")`.
        return ib.zeros(Geometry.of_input(tensor, is_whole).end(), dtype=to_dtype(tensor.dtype), device=device)
    return Span.around(tensor, is_whole).shared(tensor).to_device(device)
