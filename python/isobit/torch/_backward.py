"""How a backward pass starts and recomputes, when the thread is in the mode or the graph was built there."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from ._execution.errors import await_checks
from ._execution.seeds import current_seeds, drawing_from
from ._marks import settings_behind
from ._mode import Block, Reach, current_mode, follow, is_active, outside_the_mode
from ._patching import patches
from ._settings import Settings, UnsupportedOpError


@patches(torch.autograd, "_engine_run_backward")
def _run_backward(run: Callable[..., Any], roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    block: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if not is_active():
        settings = settings_behind(root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots)
        if settings is None:
            try:
                return run(roots, *args, **kwargs)
            finally:
                # The nodes of a compiled call enter the mode by themselves, in no block.
                await_checks()
        block = _after_the_block(settings)
    # PyTorch gives each GPU a thread, which numbers new nodes on its own, and those numbers order sums of gradients.
    # Autocast is for the forward pass: `torch.compile` cannot know if it will be on when `backward` is called.
    with block, torch.autograd.set_multithreading_enabled(False), torch._C._DisableAutocast():
        return run(roots, *args, **kwargs)


@contextlib.contextmanager
def _after_the_block(settings: Settings) -> Iterator[None]:
    try:
        with Block(settings):
            yield
    except UnsupportedOpError as refusal:
        why = "This backward pass runs on isobit, because a block of isobit.torch.mode built part of its graph"
        raise UnsupportedOpError(f"{refusal}. {why}") from None


def _where_it_runs_now(function: Callable[..., Any]) -> Callable[..., Any]:
    """A checkpoint must recompute what its forward pass computed, with the same draws, wherever `backward` runs."""
    settings, seeds = mode.settings if (mode := current_mode()) else None, current_seeds()

    def recompute(*args: Any, **kwargs: Any) -> Any:
        with drawing_from(seeds):
            if settings == (mode.settings if (mode := current_mode()) else None):
                return function(*args, **kwargs)
            with outside_the_mode() if settings is None else Block(settings, Reach.NOTHING):
                return function(*args, **kwargs)

    return recompute


@patches(checkpoint, "_checkpoint_without_reentrant_generator")
def _start_checkpoint(start: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return start(_where_it_runs_now(function), *args, **kwargs)


@patches(checkpoint.CheckpointFunction, "forward")
def _start_reentrant_checkpoint(start: Callable[..., Any], ctx: Any, function: Callable[..., Any], *args: Any) -> Any:
    recompute = _where_it_runs_now(function)
    results = start(ctx, function, *args)
    ctx.run_function = recompute
    return results


@patches(eager_transforms, "_undo_create_differentiable")
def _unwrap_results(unwrap: Callable[..., Any], results: Any, level: int | None = None) -> Any:
    """The graph of `torch.func.vjp` hangs on wrappers, which never reach the mode."""
    if not torch.compiler.is_compiling():
        follow(pytree.tree_leaves(results))
    return unwrap(results, level)


def _add_callback(add: Callable[..., Any], future: Any, callback: Callable[..., Any]) -> Any:
    """A future calls back in the thread that completes it. That is how DDP's communication hooks go on."""
    return add(future, callback if current_mode() is None else _where_it_runs_now(callback))


for _name in ("then", "add_done_callback"):
    patches(torch._C.Future, _name)(_add_callback)
