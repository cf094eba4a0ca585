"""Makes a compiled backward pass hand on the gradients that autograd would have made op by op.

To autograd, a compiled graph is one node. That would show in two ways:

- A result that the loss does not use would get a gradient of zeros. Weights that only it depends on would then get
  zeros too, and not None, so an optimizer would decay them.
- An input that the graph uses twice would get (b + c) from it. With a term from a later use, its gradient would be
  a + (b + c), where autograd makes (a + b) + c.
"""

import collections
import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.schemas import OutputType
from torch.autograd.graph import get_gradient_edge
from torch.fx import GraphModule
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._marks import nodes_behind
from .._patching import untraced
from .._settings import UnsupportedOpError
from .replay import Graph
from .tangents import drop_tangents, is_accumulation

# An autograd node, and which of its gradients.
_Edge = tuple[Any, int]


class Gradients:
    """Serves one of Dynamo's graphs."""

    def __init__(self) -> None:
        self._has_own_backward = False
        # A tensor subclass is several tensors in the ATen graphs, and AOTAutograd cannot do without its tangent.
        self._has_subclasses = False
        # By the positions of the inputs whose gradients have several terms.
        self._term_counts: dict[int, int] = {}
        # The positions of the results that are views, and whose terms are in a sum that depends on its order.
        self._ordered_views: list[int] = []
        self._written: Sequence[int] = ()

    @contextlib.contextmanager
    def counting_terms(self, module: GraphModule) -> Iterator[None]:
        """While AOTAutograd traces the module, its last node looks at the autograd graph that the others built."""

        def count_terms(inputs: Sequence[Any], results: Sequence[Any]) -> None:
            self._count_terms(inputs, pytree.tree_leaves(results))

        output = module.graph.output_node()
        with module.graph.inserting_before(output):
            node = module.graph.call_function(count_terms, (module.graph.find_nodes(op="placeholder"), output.args))
        try:
            yield
        finally:
            module.graph.erase_node(node)

    def _count_terms(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self._has_subclasses = any(map(is_traceable_wrapper_subclass, [*inputs, *results]))
        nodes = nodes_behind(_nodes_of([*inputs, *results]))
        terms = collections.Counter(edge for node in nodes for edge in node.next_functions)
        if not terms:
            return
        input_edges, result_edges = _edges_of(inputs), _edges_of(results)
        self._term_counts = {position: terms[edge] for position, edge in input_edges.items()}
        # The caller may add a term to each of these.
        terms.update([*input_edges.values(), *result_edges.values()])
        self._ordered_views = [i for i in result_edges if _terms_beside(results[i], terms) > 1]

    def plan(self, written: Sequence[int]) -> bool:
        """For a graph that has a backward pass. Says whether that can have autograd's bits."""
        results = torch._guards.TracingContext.get().fw_metadata.output_info
        self._has_own_backward = not self._has_subclasses
        # The caller goes on with these inputs, or with views of them, so they must be passed as they are.
        of_inputs = (OutputType.alias_of_input, OutputType.is_input)
        kept = {*written, *(each.base_idx for each in results if each.output_type in of_inputs)}
        if any(self._term_counts.get(position, 0) > 1 for position in kept - set(written)):
            return False
        self._term_counts = {i: count for i, count in self._term_counts.items() if count > 1 and i not in kept}
        self._written = written
        # AOTAutograd makes most views again after the graph, so their terms would come first.
        in_graph = (OutputType.non_alias, OutputType.unsafe_view_alias, OutputType.custom_function_view)
        return all(results[position].output_type in in_graph for position in self._ordered_views)

    def call(self, forward: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        if not self._has_own_backward:
            return forward(*inputs)
        inputs = list(inputs)
        for position, count in self._term_counts.items():
            inputs[position] = _TermByTerm.apply(*[inputs[position]] * count)
        oldest = torch.autograd._get_sequence_nr()
        results = forward(*inputs)
        for node in nodes_behind(_nodes_of([*results, *(inputs[i] for i in self._written)]), oldest):
            if node.name() == "CompiledFunctionBackward":
                node.set_materialize_grads(False)
                node.register_prehook(_refuse_second_derivatives)
                break
        return results

    def compile_backward(self, module: GraphModule, _: Any) -> Callable[[list[Any]], Any]:
        if not self._has_own_backward:
            return Graph(module)
        return _Backward(module, self._term_counts)


@untraced
def _refuse_second_derivatives(_: Any) -> None:
    """AOTAutograd raises only for some graphs. For the others, it leaves their terms out."""
    if torch.is_grad_enabled():
        raise UnsupportedOpError(
            "a compiled graph has no second derivative, and so takes no create_graph=True; call that part of the "
            "model without torch.compile, inside isobit.torch.mode()"
        )


def _nodes_of(values: Sequence[Any]) -> list[Any]:
    return [each.grad_fn for each in values if isinstance(each, Tensor)]


def _edges_of(values: Sequence[Any]) -> dict[int, _Edge]:
    return {i: get_gradient_edge(x)[:2] for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad}


def _terms_beside(view: Tensor, terms: collections.Counter[_Edge]) -> int:
    """How many other terms are added to a view's gradient on its way to the base."""
    if view._base is None or not view._base.requires_grad:
        return 0
    edges, last = [get_gradient_edge(view)[:2]], get_gradient_edge(view._base)[:2]
    while edges[-1] != last and edges[-1][0] is not None and edges[-1][0].next_functions:
        edges.append(edges[-1][0].next_functions[0])
    return sum(terms[edge] - 1 for edge in edges)


class _TermByTerm(torch.autograd.Function):  # type: ignore[misc]
    """Takes a tensor once for each term of its gradient, so that autograd adds the terms one after another."""

    @staticmethod
    def forward(ctx: Any, *same: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return same[0].detach()

    @staticmethod
    @untraced
    def backward(ctx: Any, first: Tensor | None) -> tuple[Tensor | None, ...]:
        terms = [] if first is None else [first, *vars(first).pop("isobit_later_terms")]
        return (*terms, *[None] * (len(ctx.needs_input_grad) - len(terms)))


class _Backward:
    """Has a graph for each set of missing tangents. An input's first term carries the others to `_TermByTerm`."""

    def __init__(self, module: GraphModule, term_counts: dict[int, int]) -> None:
        self._boxed_call = True
        self._module = module
        self._term_counts = term_counts
        self._graphs: dict[tuple[int, ...], Graph] = {}

    def __call__(self, arguments: list[Any]) -> list[Tensor | None]:
        missing = tuple(i for i, each in enumerate(arguments) if each is None)
        if missing not in self._graphs:
            self._graphs[missing] = Graph(self._specialised(missing))
        gradients = list(self._graphs[missing](arguments))
        for position in self._term_counts:
            terms = [each for each in gradients[position] if each is not None]
            gradients[position] = terms[0].detach() if terms else None
            if terms:
                gradients[position].isobit_later_terms = terms[1:]
        return gradients

    def _specialised(self, missing: Sequence[int]) -> GraphModule:
        graph = copy.deepcopy(self._module.graph)
        gradients = list(graph.output_node().args[0])
        for position, count in self._term_counts.items():
            terms = [gradients[position]]
            while len(terms) < count and is_accumulation(terms[0]):
                terms[:1] = terms[0].args
            gradients[position] = terms
        graph.output_node().args = (gradients,)
        drop_tangents(graph, missing)
        return GraphModule(self._module, graph)
