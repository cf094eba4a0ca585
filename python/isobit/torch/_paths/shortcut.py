"""Lets an op skip the dispatcher, where nothing between it and the mode would act."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._execution.errors import translating_errors

_PLAIN = frozenset([Tensor, torch.nn.Parameter, type(None)])


def is_unobserved(tensors: Sequence[Tensor | None]) -> bool:
    """Whether no derivative, tensor subclass, `torch.func` or trace needs to see what is done with these tensors."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return False
    if torch._C._len_torch_dispatch_stack() != 1 or torch.compiler.is_compiling():
        return False
    if not _PLAIN.issuperset(map(type, tensors)):
        return False
    if torch.is_grad_enabled():
        return not torch._C._any_requires_grad(*tensors)
    # The forward pass of an `autograd.Function` has both kinds of derivative off, and its results get a node.
    return bool(torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def run_whole(op: Any, *tensors: Tensor | None) -> Any:
    """Runs a composite op as one program, views and all. It gives NotImplemented if the op must take the usual way."""
    if not is_unobserved(tensors):
        return NotImplemented
    run = getattr(torch._C._get_dispatch_stack_at(0), "run_program", None)
    return NotImplemented if run is None else translating_errors(lambda: run(op, tensors, None), True)
