"""The back end of `torch.compile`. AOTAutograd turns Dynamo's graph into a forward and a backward graph of ATen ops.

Those graphs are valid only under assumptions that Dynamo does not check. A call that breaks one runs Dynamo's graph
op by op in the mode, which has the right bits by definition.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import SkipFrame
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._execution.overlap import may_meet
from .._lowerings.channel_norms import SPLIT_NORMS
from .._lowerings.log_softmax import split_log_softmax
from .._mode import follow, is_active
from .._paths.cond import has_cond
from .._ranks.sharded_ops import is_distributed
from .._settings import UnsupportedOpError
from .gradients import Gradients
from .partition import partition
from .replay import Graph
from .tracing import is_outdated_checkpoint


def backend(graph: GraphModule, example_inputs: Sequence[Any], *, options: Any = None, mode: Any = None) -> Any:
    """What `torch.compile(model, backend="isobit")` calls. Its `options` are "ordering" and "allow".

    They take effect through the block that surrounds each call. `mode` tunes Inductor, and has no effect here.
    """
    if not is_active():
        raise UnsupportedOpError(
            "isobit's back end was reached through another, so PyTorch would run whatever is outside the graph; "
            "pass backend='isobit' to torch.compile, or call the model inside isobit.torch.mode()"
        )
    if any(map(is_outdated_checkpoint, graph.graph.nodes)):
        raise SkipFrame("the graph updates a tensor that one of its checkpoints has read")
    if any(_sets_its_dtype_by_out(node) or _has_a_dtensor(node) for node in graph.graph.nodes) or has_cond(graph):
        return graph
    return _Compiled(graph, example_inputs)


class _Compiled:
    def __init__(self, graph: GraphModule, example_inputs: Sequence[Any]) -> None:
        self._op_by_op = graph
        self._input_count = len(example_inputs)
        self._gradients = Gradients()
        # The positions of the inputs that the graph updates.
        self._written: Sequence[int] = ()
        self._is_faithful = True
        compile_graphs = aot_autograd(
            inference_compiler=self._compile_forward,
            fw_compiler=self._compile_for_training,
            bw_compiler=self._gradients.compile_backward,
            partition_fn=partition,
            decompositions={torch.ops.aten._log_softmax.default: split_log_softmax, **SPLIT_NORMS},
            # The graph then updates an input, such as a cache, in its own memory.
            keep_inference_input_mutations=not torch.is_grad_enabled(),
        )
        with self._gradients.counting_terms(graph):
            self._fused: Callable[..., Any] = compile_graphs(graph, example_inputs)

    def __call__(self, *inputs: Any) -> Any:
        if not self._is_faithful or _is_watched() or _overlap(inputs, self._written):
            return self._op_by_op(*inputs)
        results = self._gradients.call(self._fused, inputs)
        follow(results)
        return results

    def _compile_forward(self, module: GraphModule, _: Any) -> Graph:
        inputs = torch._guards.TracingContext.get().fw_metadata.input_info
        self._written = [i for i, each in enumerate(inputs) if each.mutates_data or each.mutates_metadata]
        forward = Graph(module)
        # AOTAutograd makes an update a new tensor, around which `as_strided` would find other elements. And where it
        # merges or splits inputs, the positions above are not the caller's.
        self._is_faithful = not self._written or (len(inputs) == self._input_count and not forward.keeps_offsets)
        return forward

    def _compile_for_training(self, module: GraphModule, example_inputs: Any) -> Graph:
        forward = self._compile_forward(module, example_inputs)
        self._is_faithful &= self._gradients.plan(self._written)
        return forward


def _sets_its_dtype_by_out(node: Node) -> bool:
    """AOTAutograd would compute in the operands' dtype, and cast afterwards."""
    values = pytree.tree_leaves([each.meta.get("example_value") for each in node.all_input_nodes])
    return "out" in node.kwargs and len({each.dtype for each in values if isinstance(each, torch.Tensor)}) > 1


def _has_a_dtensor(node: Node) -> bool:
    """AOTAutograd would take DTensor's own reductions and draws, which depend on the sharding."""
    return is_distributed(node.meta.get("example_value"))


def _is_watched() -> bool:
    """Whether `record`, `torch.func` or forward-mode autograd needs to see each op."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or any(hasattr(mode, "isobit_observes_ops") for mode in _get_current_dispatch_mode_stack())
    )


def _overlap(inputs: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether an input that is updated may share memory with another."""
    plain = {i: x for i, x in enumerate(inputs) if type(x) in (torch.Tensor, torch.nn.Parameter)} if written else {}
    return may_meet([plain[i] for i in written if i in plain], list(plain.values()))
