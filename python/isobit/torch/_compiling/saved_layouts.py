"""Lets a forward graph save activations in the memory order in which it computed them.

A convolution computes with the channels last, and the ops after it follow. In a model of the other format, each
activation would be transposed to be saved, and transposed back in the backward pass.
"""

import collections
import math
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node

from .._execution.contents import Value

aten = torch.ops.aten
_IS_FREE = "isobit_may_lie_otherwise"


def free_saved_layouts(forward: GraphModule, backward: GraphModule, result_count: int) -> None:
    """The backward graph gets the strides that it was traced for from a copy, which a program never makes."""
    if not forward.graph.find_nodes(op="call_function", target=aten.convolution.default):
        return
    outputs = forward.graph.output_node().args[0]
    placeholders = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for saved in set(outputs[result_count:]) - set(outputs[:result_count]):
        value, given = saved.meta.get("val"), placeholders.get(saved.name)
        if given is None or saved.op != "call_function" or not isinstance(value, torch.Tensor):
            continue
        if value.ndim >= 3 and is_contiguous_or_false(value):
            saved.meta[_IS_FREE] = True
            with backward.graph.inserting_after(list(placeholders.values())[-1]):
                copy = backward.graph.call_function(aten.contiguous.default, (given,))
            copy.meta["val"] = value
            given.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
    backward.recompile()


def as_they_lie(output: Node, values: dict[Node, Any], results: Any) -> Any:
    """Gives those results of a recording that are free the strides of their arrays."""
    nodes = output.args[0]
    if not isinstance(nodes, list | tuple) or not any(map(_is_free, nodes)):
        return results
    inputs = [each for node, each in values.items() if node.op != "call_function"]
    sharers = collections.Counter(each.contents for each in (*inputs, *results) if type(each) is Value)
    return [
        _as_it_lies(each) if _is_free(node) and sharers[each.contents] == 1 else each
        for node, each in zip(nodes, results, strict=True)
    ]


def _is_free(node: Any) -> bool:
    return isinstance(node, Node) and _IS_FREE in node.meta


def _as_it_lies(value: Value) -> Value:
    array = value.read()
    axes = sorted((step, size) for step, size in zip(array.strides, array.shape, strict=True) if size != 1)
    is_dense = all(step == math.prod(size for _, size in axes[:i]) for i, (step, _) in enumerate(axes))
    if not is_dense or array.size * array.dtype.itemsize != value.contents.byte_count or value.geometry.has_flags():
        return value
    strides = tuple(max(step, 1) for step in array.strides)
    moved = Value(value.geometry._replace(strides=strides))
    moved.write(array)
    return moved
