"""Under DDP, Dynamo cuts a graph at the ends of the buckets, so that one is summed while the next is computed."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.distributed import DDPOptimizer
from torch.fx import GraphModule

from .backend import backend


def is_splitting(compiler: Any) -> bool:
    return isinstance(getattr(compiler, "__self__", None), DDPOptimizer)


def splitting_like(compiler: Any) -> Callable[..., Any]:
    """It makes the same cuts, and gives the parts to isobit's back end."""
    splitter = copy.copy(compiler.__self__)
    splitter.backend_compile_fn = _compiled_part
    return splitter.compile_fn  # type: ignore[no-any-return]


def _compiled_part(graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Dynamo calls a part on fake tensors, to get the inputs of the next. A replay cannot take those."""
    torch._guards.TracingContext.get().fakify_first_call = False
    compiled = backend(graph, example_inputs)
    return lambda *inputs: (graph if torch._guards.active_fake_mode() else compiled)(*inputs)
