"""Rewrites a backward graph for a call that lacks some tangents, which are the gradients of the forward results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg


def is_accumulation(node: Any) -> bool:
    """Whether it is the engine's sum of two gradients of one tensor, and no part of a derivative."""
    return isinstance(node, Node) and node.target is torch.ops.aten.add.Tensor and "is_gradient_acc" in node.meta


def drop_tangents(graph: Graph, missing: Iterable[int]) -> None:
    """Does as autograd does with an undefined gradient. `missing` has positions among the graph's inputs.

    What depends on missing tangents alone is not computed, and is None among the results. It adds nothing to a sum of
    gradients, and is zeros to a derivative that has other gradients too.
    """
    inputs = graph.find_nodes(op="placeholder")
    absent = {inputs[position] for position in missing}
    present = {node for node in inputs if node.name.startswith("tangents")} - absent
    for node in list(graph.nodes):
        operands = set(node.all_input_nodes)
        if node.op == "output":
            node.args = map_arg(node.args, lambda each: None if each in absent else each)
        elif operands & present:
            present.add(node)
            _do_without(node, operands & absent)
        elif operands & absent:
            absent.add(node)
    graph.eliminate_dead_code(lambda node: node.op == "placeholder" or (node not in absent and node.is_impure()))


def _do_without(node: Node, absent: set[Node]) -> None:
    for operand in absent:
        if is_accumulation(node):
            node.replace_all_uses_with(node.args[1] if operand is node.args[0] else node.args[0])
        else:
            with node.graph.inserting_before(node):
                node.replace_input_with(operand, _stand_in(node.graph, operand.meta["val"]))


def _stand_in(graph: Graph, example: Any) -> Any:
    """Zeros like a tensor, or the value of a size. The graph has an input for each symbol in a size."""
    if isinstance(example, torch.Tensor):
        shape = [_stand_in(graph, size) for size in example.shape]
        like = {"dtype": example.dtype, "device": example.device}
        return graph.call_function(torch.ops.aten.zeros.default, (shape,), like)
    if not isinstance(example, torch.SymInt):
        return example
    inputs = graph.find_nodes(op="placeholder")
    symbols = {node.meta["val"].node.expr: node for node in inputs if isinstance(node.meta.get("val"), torch.SymInt)}

    def size(*values: int) -> int:
        return int(example.node.expr.subs(dict(zip(symbols, values, strict=True))))

    return graph.call_function(size, tuple(symbols.values()))
