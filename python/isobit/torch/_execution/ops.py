"""The programs of single ops, by ordering. The dispatch mode runs nearly every op as one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..._core import _ProgramTable
from .._nested import tensors_in
from .._tensors import with_index
from . import overlap
from .programs import Recorded, Recording
from .schemas import counts_its_own_writes, number_arguments, outs_of, written_by

# A program holds a few kilobytes of the host's memory, and none of the device's.
_MOST_PROGRAMS = 8192


@functools.cache
def op_runner(ordering: str) -> Callable[[Any, Sequence[Any], dict[str, Any] | None], Any]:
    """It takes an op and its arguments, and gives the results, or NotImplemented if that call can have no program."""
    return functools.partial(_ProgramTable(_MOST_PROGRAMS).run, functools.partial(_record, ordering))


def device_of(tensors: Sequence[torch.Tensor], kwargs: dict[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return with_index(torch.device(kwargs["device"]))
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))


def _record(
    ordering: str,
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None,
    tensors: list[torch.Tensor],
    numbers: list[Any],
) -> Recorded:
    kwargs = kwargs or {}
    if not _can_have_a_program(op, args, kwargs):
        return None, set()
    return Recording(tensors, numbers, device_of(tensors, kwargs), ordering).bind(
        lambda recorder, *arguments: recorder.record_values(op, *arguments),
        args,
        kwargs,
        op.overloadpacket.__name__,
        may_vary=number_arguments(op).__contains__,
        counts_writes=counts_its_own_writes(op),
    )


def _can_have_a_program(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """It raises for tensors that share memory in a way that PyTorch refuses."""
    if outs_of(op) or kwargs.get("pin_memory") or "as_strided" in op.name():
        return False
    if not (written := written_by(op, args, kwargs)):
        return True
    tensors = list(tensors_in([*args, *kwargs.values()]))
    if "_foreach_" in op.__name__ and len(args[0]) != 1:
        return not overlap.may_meet(written, tensors)
    overlap.refuse(op, written, tensors)
    return True
