"""Splits AOTAutograd's joint graph into a forward and a backward graph."""

from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch.fx import Graph, GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from .recomputing import recompute_cheap_ops
from .replay import is_draw
from .saved_layouts import free_saved_layouts


def partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """PyTorch's plain partitioner saves each forward value that the backward ops read, so those change first."""
    _pin_draws(joint)
    recompute_cheap_ops(joint.graph, options["num_fwd_outputs"])
    _keep_draws_out_of_backward(joint.graph)
    forward, backward = default_partition(joint, inputs, **options)
    free_saved_layouts(forward, backward, options["num_fwd_outputs"])
    return forward, backward


def _pin_draws(joint: GraphModule) -> None:
    """Keeps each draw in its own pass, and never repeats one for a checkpoint, since it would take a new key."""
    for node in filter(is_draw, joint.graph.nodes):
        if node.meta.get("partitioner_tag") != "is_forward":
            node.meta["partitioner_tag"] = "must_be_in_backward"
            continue
        for each in (node, *(node.users if isinstance(node.meta["val"], tuple | list) else ())):
            each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _keep_draws_out_of_backward(joint: Graph) -> None:
    """The partitioner would copy each forward draw to the backward graph, and save its operands for that."""
    forward = [node for node in joint.nodes if node.meta.get("partitioner_tag") == "is_forward"]
    # The forward pass ends with the last node that has that tag.
    if forward and is_draw(last := forward[-1]):
        with joint.inserting_after(last):
            end = joint.call_function(torch.ops.aten.empty.memory_format, ([0],))
        end.meta = {"partitioner_tag": "is_forward", "tensor_meta": None}
    for node in filter(is_draw, forward):
        node.meta["partitioner_tag"] = "must_be_in_forward"
