"""One formula for each optimizer: its loop over the parameters, whatever `foreach`, `fused` or `capturable` say."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from .._mode import is_active
from .._patching import patches
from .._ranks.sharded_ops import local_parts
from . import adam

# AdamW calls Adam's functions.
_MODULES = "_adafactor adadelta adagrad adam adamax asgd nadam radam rmsprop rprop sgd"
_ADAMS_LOOP = importlib.import_module("torch.optim.adam")._single_tensor_adam


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _loop(loop: Callable[..., None], params: Any, grads: list[torch.Tensor], *args: Any, **options: Any) -> None:
    """It is never compiled, since the loops have other formulas for `torch.compile`."""
    if "capturable" in options:
        options["capturable"] = False
    # `GradScaler` leaves its work to a fused optimizer.
    if options.get("found_inf") is not None:
        if options["grad_scale"] is not None:
            inverse = options["grad_scale"].double().reciprocal().float()
            for grad in grads:
                grad.mul_(inverse.to(grad.device))
        if options["found_inf"].item():
            return
        options |= {"grad_scale": None, "found_inf": None}
    if loop is not _ADAMS_LOOP or not _adam_in_one_program([params, grads, *args], options):
        loop(params, grads, *args, **options)


def _adam_in_one_program(lists: list[list[torch.Tensor]], options: dict[str, Any]) -> bool:
    """The last list has the counts of steps, which FSDP2 does not shard."""
    shards = local_parts(lists[:-1])
    return shards is not None and adam.step(*[*shards, lists[-1]], **options)


def _always_loop(module: Any, name: str) -> None:
    loop = getattr(module, f"_single_tensor_{name}")

    def step(own: Callable[..., None], *args: Any, **options: Any) -> None:
        if is_active():
            _loop(loop, *args, **options)
        else:
            own(*args, **options)

    for form in ("_single_tensor_", "_multi_tensor_", "_fused_"):
        if hasattr(module, form + name):
            patches(module, form + name)(step)


for _name in _MODULES.split():
    _always_loop(importlib.import_module(f"torch.optim.{_name}"), _name.removeprefix("_"))
