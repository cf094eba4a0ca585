"""Takes the micro-batches' gradients from a model of which each rank has a whole copy: DDP's, or a plain one."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .._patching import untraced
from .._tensors import has_own_dispatch
from .buckets import Bucket, Slot

_BUCKET_BYTES = 25 * 2**20
# Whether each micro-batch of a model's first step had one backward pass, so that a first gradient is also the last.
_HAS_ONE_PASS: "weakref.WeakKeyDictionary[torch.nn.Module, bool]" = weakref.WeakKeyDictionary()


class Replicated:
    """Its buckets are in the reverse order of the parameters, which is roughly that of their gradients."""

    is_sharded = False

    def __init__(self, model: torch.nn.Module) -> None:
        self._wrappers = [each for each in model.modules() if isinstance(each, DistributedDataParallel)]
        self._model = self._wrappers[0] if self._wrappers else model
        self.group = self._wrappers[0].process_group if self._wrappers else None
        if any(each.process_group is not self.group for each in self._wrappers):
            raise ValueError("isobit.torch.accumulate: the model's parts have several process groups; give them one")
        if any(each._comm_hooks or each._delay_all_reduce_params for each in self._wrappers):
            raise ValueError(
                "isobit.torch.accumulate sums the gradients itself, so it would skip DDP's communication hook, mixed "
                "precision or delayed all-reduce; wrap the model without that"
            )
        ignored = {
            id(parameter)
            for each in self._wrappers
            for name, parameter in each.module.named_parameters()
            if name in each.parameters_to_ignore
        }
        parameters = [x for x in model.parameters() if x.requires_grad and x.numel() and id(x) not in ignored]
        if any(has_own_dispatch(type(x)) or torch.nn.parameter.is_lazy(x) for x in parameters):
            raise TypeError(
                "isobit.torch.accumulate: a parameter is lazy, or of a subclass such as DTensor; pass a plain model "
                "that has run once, or one that DistributedDataParallel or fully_shard has wrapped"
            )
        limit = self._wrappers[0].bucket_bytes_cap if self._wrappers else _BUCKET_BYTES
        self.buckets = list(_buckets(parameters[::-1], limit, 1 if self.group is None else self.group.size()))
        self.has_had_several_passes = False
        self._pass: int | None = None
        self._ready = 0

    @property
    def is_new(self) -> bool:
        return self._model not in _HAS_ONE_PASS

    def learn(self, has_had_several_passes: bool) -> None:
        _HAS_ONE_PASS[self._model] = not has_had_several_passes

    @contextlib.contextmanager
    def hooked(self, close: Callable[[Bucket], None]) -> Iterator[None]:
        """It calls `close` with each bucket as soon as that is complete, in one order on all ranks."""
        with contextlib.ExitStack() as undo:
            for wrapper in self._wrappers:
                undo.enter_context(_silenced(wrapper))
            for bucket in self.buckets:
                for index, (parameter, *_) in enumerate(bucket.slots):
                    undo.callback(setattr, parameter, "grad", parameter.grad)
                    parameter.grad = None
                    hook = functools.partial(self._take, close, bucket, index)
                    undo.callback(parameter.register_post_accumulate_grad_hook(hook).remove)
            yield

    def end_micro_batch(self) -> None:
        self._pass, self._ready = None, 0

    @untraced
    def _take(self, close: Callable[[Bucket], None], bucket: Bucket, index: int, parameter: Tensor) -> None:
        if parameter.grad is None:
            return
        if parameter.grad.layout != torch.strided:
            raise TypeError("isobit.torch.accumulate: a gradient is sparse; give the layer sparse=False")
        # A rank that is alone has nothing to gain from closing a bucket early.
        is_early = _HAS_ONE_PASS.get(self._model) and self.group is not None and self.group.size() > 1
        if self._pass is None:
            self._pass = torch._C._current_graph_task_id()
            if is_early:
                # The caller may start collectives after the pass, and must find all ranks at the same one.
                torch.autograd.Variable._execution_engine.queue_callback(lambda: list(map(close, self.buckets)))
        elif self._pass != torch._C._current_graph_task_id():
            self.has_had_several_passes = True
            if is_early:
                raise RuntimeError(
                    "isobit.torch.accumulate: this micro-batch has a second backward pass, but its gradients have been "
                    "sent, since those of the first step had one each. Add the losses, and call backward once"
                )
        bucket.take(index, parameter.grad)
        parameter.grad = None
        for each in self.buckets[self._ready :] if is_early else ():
            if len(each.gradients) < len(each.slots):
                break
            close(each)
            self._ready += 1


def _buckets(parameters: list[Tensor], limit: int, ranks: int) -> Iterator[Bucket]:
    def kind(x: Tensor) -> tuple[torch.dtype, torch.device]:
        return x.grad_dtype or x.dtype, x.device

    members: dict[Any, list[Slot]] = {}
    filled: dict[Any, int] = {}
    for x in parameters:
        members.setdefault(kind(x), []).append(Slot(x, x.shape, 0, functools.partial(_laid_out_like, x)))
        filled[kind(x)] = filled.get(kind(x), 0) + x.nbytes
        if filled[kind(x)] >= limit:
            filled[kind(x)] = 0
            yield Bucket(members.pop(kind(x)), *kind(x), [0] * ranks)
    for (dtype, device), slots in members.items():
        yield Bucket(slots, dtype, device, [0] * ranks)


def _laid_out_like(parameter: Tensor, flat: Tensor) -> Tensor:
    values = flat.view(parameter.shape)
    return values if parameter.is_contiguous() else torch.empty_like(parameter, dtype=flat.dtype).copy_(values)


@contextlib.contextmanager
def _silenced(wrapper: DistributedDataParallel) -> Iterator[None]:
    """DDP makes no collective in the block, so ranks may call it different numbers of times."""
    wrapper.reducer._rebuild_buckets()
    quiet = {"require_backward_grad_sync": False, "broadcast_buffers": False, "static_graph": False}
    before = {name: getattr(wrapper, name) for name in quiet}
    vars(wrapper).update(quiet)
    try:
        yield
    finally:
        # A rank that has made no call would still expect a broadcast of the buffers.
        vars(wrapper).update(before, require_forward_param_sync=False)
