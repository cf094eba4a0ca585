"""Ties `torch.compile` to the mode, in both directions.

Inside the mode, every graph goes to isobit's back end. And a call that was compiled for that back end runs inside the
mode, which computes whatever Dynamo leaves out of its graphs.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._functorch import TransformType, get_interpreter_stack
from torch._dynamo import eval_frame, symbolic_convert
from torch._dynamo.output_graph import OutputGraph
from torch.fx import GraphModule

from .._mode import Block, Reach, current_mode, current_settings, is_active
from .._patching import patches
from .._settings import Settings, UnsupportedOpError
from .backend import backend
from .splitting import is_splitting, splitting_like

_USE_THE_MODE = "compile and call it inside isobit.torch.mode()"
_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _options_of(compiler: Any) -> Settings | None:
    """None for another back end than isobit's."""
    wrapper = eval_frame.innermost_backend(compiler)
    if getattr(wrapper, "compiler_fn", wrapper) is not backend:
        return None
    options = getattr(wrapper, "kwargs", {}).get("options") or {}
    if unknown := set(options) - {"ordering", "allow"}:
        raise ValueError(f"isobit.torch: the options are 'ordering' and 'allow', not {sorted(unknown)}")
    return Settings.checked(**options)


def _block_for(options: Settings) -> contextlib.AbstractContextManager[None]:
    """Code around the call may be plain PyTorch, and then so is its part of a backward pass."""
    if options == Settings() and current_mode() is not None:
        return contextlib.nullcontext()
    if not is_active() and any(each.key() == TransformType.Grad for each in get_interpreter_stack() or ()):
        raise UnsupportedOpError(f"torch.func would take this compiled call's derivative on PyTorch; {_USE_THE_MODE}")
    outer = current_settings()
    if len({outer.chosen_ordering, options.chosen_ordering} - {None}) > 1:
        raise ValueError(
            f"isobit.torch: this call was compiled with the ordering {options.ordering!r}, and the mode has "
            f"{outer.ordering!r}; leave it out of the options, and the call takes the mode's"
        )
    # DDP and FSDP2 sum gradients in hooks, which belong to no node of the call.
    return Block(
        outer.with_choices_of(options), Reach.WHOLE_PASS if torch.distributed.is_initialized() else Reach.OWN_NODES
    )


@patches(eval_frame, "get_compiler_fn")
def _compiler_with_a_block(get: Callable[[Any], Any], given: Any) -> Any:
    compiler = get(given)
    if (options := _options_of(compiler)) is not None:
        # Dynamo enters this around each call.
        compiler.backend_ctx_ctor = functools.partial(_block_for, options)
    return compiler


class _NeedsItsOwnBlock:
    """While Dynamo traces the caller of a compiled call, is true if the two have different settings."""

    def __init__(self, options: Settings) -> None:
        self._options = options

    def __bool__(self) -> bool:
        tracer = getattr(symbolic_convert.tls, "current_tx", None)
        callers = tracer and _options_of(tracer.output.compiler_fn)
        return not is_active() or self._options not in (Settings(), callers)


@patches(eval_frame._TorchDynamoContext, "__call__")
def _compiled_call(wrap: Callable[..., Any], context: Any, function: Any) -> Any:
    """Dynamo takes a compiled call into its caller's graph, which may be another back end's. The graph must break."""
    compiled = wrap(context, function)
    if hasattr(compiled, "_torchdynamo_inline") and (options := _options_of(context.callback)) is not None:
        if not is_active() and inspect.isfunction(function) and function.__code__.co_flags & _RUNS_LATER:
            raise UnsupportedOpError(f"{function.__name__} runs after its call, on PyTorch; {_USE_THE_MODE}")
        body, needs_block = compiled._torchdynamo_inline, _NeedsItsOwnBlock(options)
        must_break = torch.compiler.assume_constant_result(lambda: bool(needs_block))

        def inlined(*args: Any, **kwargs: Any) -> Any:
            if must_break():
                torch._dynamo.graph_break()
            return body(*args, **kwargs)

        # Dynamo reads the first for a function, and the second for a module.
        compiled._torchdynamo_inline, compiled._torchdynamo_disable = inlined, needs_block
    return compiled


@patches(OutputGraph, "_call_user_compiler")
def _compile_graph(compile_graph: Callable[..., Any], output: Any, graph: GraphModule, inputs: Sequence[Any]) -> Any:
    was_active, chosen = is_active(), output.compiler_fn
    if output.export or torch.compiler.is_exporting():
        return compile_graph(output, graph, inputs)
    if was_active and is_splitting(chosen):
        output.compiler_fn = splitting_like(chosen)
    elif was_active and _options_of(chosen) is None:
        output.compiler_fn = backend
    try:
        compiled = compile_graph(output, graph, inputs)
    finally:
        output.compiler_fn = chosen
    if any(isinstance(each, torch.Tensor) for each in inputs):
        return compiled
    # Only the guards on tensors tell a call inside the mode from one outside it.
    return lambda *args: (compiled if is_active() == was_active else graph)(*args)
