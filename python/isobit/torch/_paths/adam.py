"""A step of Adam or AdamW as one program, which reads and writes each parameter and its state once.

It calls the ops of PyTorch's loop over the parameters, in their order, and so has that loop's bits.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import _ProgramTable
from .._execution.contents import as_tensors
from .._execution.errors import translating_errors
from .._execution.overlap import may_meet
from .._execution.programs import Recorded, Recording
from .._execution.recorder import Recorder
from .._mode import current_settings

aten = torch.ops.aten
# One for each group of parameters, and for each set of them that has gradients.
_PROGRAMS = _ProgramTable(64)


class _Choices(NamedTuple):
    amsgrad: bool
    maximize: bool
    decays: bool
    is_decoupled: bool


def step(
    params: list[Tensor],
    grads: list[Tensor],
    averages: list[Tensor],
    squares: list[Tensor],
    greatest_squares: list[Tensor],
    counts: list[Tensor],
    **options: Any,
) -> bool:
    """Takes the arguments of PyTorch's loop. If it returns False, it has done nothing, and that loop must run."""
    lr, beta1, beta2, decay, eps = numbers = [options[name] for name in ("lr", "beta1", "beta2", "weight_decay", "eps")]
    is_plain = all(type(each) in (int, float) for each in numbers) and not options["has_complex"]
    # Another dispatch mode, such as that of `record`, must see each op.
    if not params or not is_plain or options["differentiable"] or torch._C._len_torch_dispatch_stack() > 1:
        return False
    tensors = params, grads, averages, squares, greatest_squares
    if any(
        type(x) not in (Tensor, torch.nn.Parameter) or x.is_inference() for part in (*tensors, counts) for x in part
    ):
        return False
    if len({(count.device, count.dtype, count.shape) for count in counts}) > 1 or counts[0].ndim:
        return False
    # A parameter that is listed twice takes two steps, each with its own count.
    if len({count.data_ptr() for count in counts}) < len(counts):
        return False
    # Adding 1 gives the same bits on every device, so PyTorch may count the steps.
    with torch._C._DisableTorchDispatch():
        steps = (torch.stack(counts) + 1).tolist()
    factors = 1 - lr * decay, decay, 1 - beta1, beta2, 1 - beta2, eps
    corrections = [(1 - beta2**each) ** 0.5 for each in steps], [-(lr / (1 - beta1**each)) for each in steps]
    choices = _Choices(options["amsgrad"], options["maximize"], decay != 0, options["decoupled_weight_decay"])
    call = tensors, factors, corrections, tuple(map(bool, choices)), current_settings().ordering
    if translating_errors(functools.partial(_PROGRAMS.run, _record, None, call, None), True) is NotImplemented:
        return False
    with torch._C._DisableTorchDispatch():
        torch._foreach_add_(counts, 1)
    return True


def _record(_op: None, call: Any, _kwargs: None, tensors: list[Tensor], numbers: list[Any]) -> Recorded:
    params, _, *states = call[0]
    if may_meet([x for part in (params, *states) for x in part], tensors):
        return None, set()
    recording = Recording(tensors, numbers, tensors[0].device, call[-1])
    return recording.bind(_update_all, call[:-1], {}, "Adam", may_vary=lambda _: True, is_long=True, counts_writes=True)


def _update_all(recorder: Recorder, arguments: Any, _: Any) -> None:
    (params, grads, averages, squares, greatest_squares), factors, (corrections, step_sizes), given = as_tensors(
        arguments, {}
    )
    shrinking, decay, new_share, old_square_share, new_square_share, eps = factors
    choices, call = _Choices(*given), recorder.call
    for i, param in enumerate(params):
        grad = call(aten.neg.default, grads[i]) if choices.maximize else grads[i]
        if choices.decays and choices.is_decoupled:
            call(aten.mul_.Tensor, param, shrinking)
        elif choices.decays:
            grad = call(aten.add.Tensor, grad, param, alpha=decay)
        call(aten.lerp_.Scalar, averages[i], grad, new_share)
        call(aten.mul_.Tensor, squares[i], old_square_share)
        square = call(aten.addcmul_.default, squares[i], grad, grad, value=new_square_share)
        if choices.amsgrad:
            greatest = call(aten.maximum.default, greatest_squares[i], square)
            square = call(aten.copy_.default, greatest_squares[i], greatest)
        divisor = call(aten.div.Tensor, call(aten.sqrt.default, square), corrections[i])
        call(aten.addcdiv_.default, param, averages[i], call(aten.add_.Tensor, divisor, eps), value=step_sizes[i])
