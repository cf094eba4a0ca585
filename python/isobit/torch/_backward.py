"""How a backward pass starts, when the thread is in the mode or the graph was built there."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch.utils import _pytree as pytree

from ._marks import settings_behind
from ._mode import Block, follow, is_active
from ._patching import patches


@patches(torch.autograd, "_engine_run_backward")
def _run_backward(run: Callable[..., Any], roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    block: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if not is_active():
        settings = settings_behind(root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots)
        if settings is None:
            return run(roots, *args, **kwargs)
        block = Block(settings)
    # PyTorch gives each GPU a thread, which numbers new nodes on its own, and those numbers order sums of gradients.
    # Autocast is for the forward pass: `torch.compile` cannot know if it will be on when `backward` is called.
    with block, torch.autograd.set_multithreading_enabled(False), torch._C._DisableAutocast():
        return run(roots, *args, **kwargs)


@patches(eager_transforms, "_undo_create_differentiable")
def _unwrap_results(unwrap: Callable[..., Any], results: Any, level: int | None = None) -> Any:
    """The graph of `torch.func.vjp` hangs on wrappers, which never reach the mode."""
    if not torch.compiler.is_compiling():
        follow(pytree.tree_leaves(results))
    return unwrap(results, level)
