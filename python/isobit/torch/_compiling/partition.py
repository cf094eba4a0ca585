"""Splits AOTAutograd's joint graph into a forward and a backward graph."""

from typing import Any

from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from .recomputing import recompute_cheap_ops
from .replay import is_draw


def partition(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """PyTorch's plain partitioner saves each forward value that the backward ops read, so those change first."""
    _pin_draws(joint)
    recompute_cheap_ops(joint.graph, options["num_fwd_outputs"])
    forward, backward = default_partition(joint, inputs, **options)
    _drop_forward_draws(backward)
    return forward, backward


def _pin_draws(joint: GraphModule) -> None:
    """Keeps each draw in its own pass, and never repeats one for a checkpoint, since it would take a new key."""
    for node in filter(is_draw, joint.graph.nodes):
        if node.meta.get("partitioner_tag") != "is_forward":
            node.meta["partitioner_tag"] = "must_be_in_backward"
            continue
        for each in (node, *(node.users if isinstance(node.meta["val"], tuple | list) else ())):
            each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _drop_forward_draws(backward: GraphModule) -> None:
    """The partitioner copies to the backward graph each draw whose arguments are there, though nothing uses it."""

    def must_stay(node: Node) -> bool:
        return bool(node.meta.get("partitioner_tag") == "must_be_in_backward" or node.is_impure(impure_random=False))

    backward.graph.eliminate_dead_code(must_stay)
    backward.recompile()
