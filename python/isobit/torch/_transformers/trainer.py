"""Runs each step of transformers' `Trainer` under `accumulate`, as if one rank had all its micro-batches.

`Trainer` scales a loss for DDP's mean over the ranks. Those factors would round, and so are left out.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._patching import patches
from .._ranks.accumulation import Step


class AccumulateCallback:
    """With `Trainer(..., callbacks=[isobit.torch.AccumulateCallback()])`, the weights do not depend on the ranks.

    Each step goes through `accumulate`, with a seed that follows from the arguments' `seed` and the step's number.
    """

    def __getattr__(self, name: str) -> Callable[..., None]:
        """No event comes where the work must be done, so `Trainer` itself looks for the callback."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None


class _Training:
    """Stands in for three methods of one trainer."""

    def __init__(self, trainer: Any, steps: contextlib.ExitStack) -> None:
        self._trainer = trainer
        self._steps = steps
        self._left = 0
        self._loss: Tensor | None = None
        # Whether the loss is this micro-batch's share of the whole step's, as a sum over all its tokens is.
        self.is_share = False

    def training_step(self, run: Callable[..., Tensor], model: Any, *args: Any, **kwargs: Any) -> Tensor:
        trainer = self._trainer
        if not self._left:
            self._left, seed = trainer.current_gradient_accumulation_steps, trainer.args.seed << 64
            step = Step(model, self._left, "round_robin", seed + trainer.state.global_step)
            self._step = self._steps.enter_context(step)
        self.is_share = False
        self._step.begin_micro_batch()
        loss = run(model, *args, **kwargs)
        self._step.end_micro_batch()
        self._left -= 1
        if not self._left:
            self._steps.close()
        # The log takes the mean over the ranks.
        return loss * self._step.ranks if self.is_share else loss

    def compute_loss(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        self._loss = result if self._left else None
        return result

    def backward(self, run: Callable[..., None], loss: Tensor, **kwargs: Any) -> None:
        computed, self._loss = self._loss, None
        if self.is_share or not self._left:
            return run(loss, **kwargs)
        if computed is not None and _is_divided(loss, computed, self._trainer.current_gradient_accumulation_steps):
            return run(computed / self._step.total_count, **kwargs)
        return run(loss / self._step.ranks, **kwargs)


def _is_divided(loss: Tensor, computed: Tensor, divisor: int) -> bool:
    """Whether `Trainer` has divided the loss by this rank's number of micro-batches. Its rule for that varies."""
    node = loss.grad_fn
    if node is None or node.name() != "DivBackward0" or node.next_functions[0][0] is not computed.grad_fn:
        return False
    with torch._C._DisableTorchDispatch():
        return node.next_functions[1][0] is None and node._saved_other.tolist() == divisor


_TRAININGS: dict[Any, _Training] = {}


@contextlib.contextmanager
def _accumulating(trainer: Any) -> Iterator[None]:
    arguments = trainer.args
    if arguments.world_size > 1 and not arguments.average_tokens_across_devices:
        raise ValueError(
            "isobit.torch.AccumulateCallback: each rank would divide by its own number of tokens; "
            "pass average_tokens_across_devices=True"
        )
    if arguments.n_gpu > 1 or trainer.is_deepspeed_enabled:
        raise ValueError("isobit.torch.AccumulateCallback takes DDP or FSDP2; start a rank for each GPU with torchrun")
    with contextlib.ExitStack() as undo, contextlib.ExitStack() as steps:
        training = _TRAININGS[trainer] = _Training(trainer, steps)
        undo.callback(_TRAININGS.pop, trainer)
        for owner, name in ((trainer, "training_step"), (trainer, "compute_loss"), (trainer.accelerator, "backward")):
            undo.enter_context(_replaced(owner, name, functools.partial(getattr(training, name), getattr(owner, name))))
        yield


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)


def patch(module: ModuleType) -> None:
    @patches(module.Trainer, "_inner_training_loop")
    def train(run: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
        is_asked = any(isinstance(each, AccumulateCallback) for each in trainer.callback_handler.callbacks)
        with _accumulating(trainer) if is_asked else contextlib.nullcontext():
            return run(trainer, *args, **kwargs)

    @patches(module.Trainer, "compute_loss")
    def compute_loss(
        run: Callable[..., Any],
        trainer: Any,
        model: Any,
        inputs: Any,
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        compute = functools.partial(run, trainer, model, inputs, return_outputs, num_items_in_batch)
        counts_items = num_items_in_batch is not None and (
            trainer.model_accepts_loss_kwargs or trainer.compute_loss_func
        )
        if trainer not in _TRAININGS or not counts_items or not model.training:
            return compute()
        _TRAININGS[trainer].is_share = True
        # The items of all ranks have been counted. Here the setting would only multiply the loss by their number.
        with _replaced(trainer.args, "average_tokens_across_devices", False):
            return compute()
