"""Makes a backward pass compute cheap values again, where that takes less memory than saving them.

Each such op gets a copy in the backward half of the joint graph, just before its first use. Tagging it as a checkpoint
would not do: PyTorch then refuses graphs with side effects, and reorders the backward pass, draws included.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    SubclassGetAttrAOTInput,
    SubclassGetAttrAOTOutput,
)
from torch._functorch.partitioners import must_recompute
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import size_hint
from torch.utils import _pytree as pytree

from .._mode import current_settings
from .replay import is_draw

aten = torch.ops.aten
# These fuse with their readers as pointwise ops do.
_ALSO_CHEAP = {
    *(aten._to_copy, aten.cat, aten.constant_pad_nd, aten.copy, aten.stack, aten.tril, aten.triu),
    *(aten.arange, aten.fill, aten.full, aten.full_like, aten.ones, aten.ones_like, aten.scalar_tensor),
    *(aten.new_full, aten.new_ones, aten.new_zeros, aten.zeros, aten.zeros_like),
    *(aten.hardswish, aten.leaky_relu),
}
# These read their operands from memory.
_PRODUCTS = {
    *("aten.addmm", "aten.baddbmm", "aten.bmm", "aten.mm", "aten._grouped_mm", "isobit.experts_mm"),
    *("aten.convolution", "aten.convolution_backward", "isobit.attention", "isobit.attention_backward"),
}
# In ops, without views.
_LONGEST_CHAIN = 8
# A value that is broadcast further would be computed again for each copy.
_WIDEST_BROADCAST = 4
# For a size that depends on values.
_UNKNOWN_SIZE = 4096


def recompute_cheap_ops(joint: Graph, forward_result_count: int) -> None:
    nodes = list(joint.nodes)
    # After a write, an op might give another value.
    if any(isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable for node in nodes):
        return
    ends = (
        i + 1 for i, x in enumerate(nodes) if x.op == "placeholder" or x.meta.get("partitioner_tag") == "is_forward"
    )
    split = max(ends, default=0)
    forward = [node for node in nodes[:split] if not _is_tangent(node)]
    # The partitioner saves the sizes that the backward pass asks for, and not their tensors.
    backward = [node for node in nodes[split:-1] if not _is_number(node)]
    results = pytree.tree_leaves(joint.output_node().args)[:forward_result_count]
    choice = _Choice(forward, backward, [each for each in results if isinstance(each, Node)], _written(joint))
    stand_ins: dict[Node, Node] = {}

    def in_backward(node: Node) -> Node:
        if node not in stand_ins:
            if choice.is_recomputed(node):
                stand_ins[node] = joint.node_copy(node, in_backward)
                stand_ins[node].meta["partitioner_tag"] = "is_backward"
            else:
                stand_ins[node] = _private_copy(node, nodes[split - 1]) if node in choice.exposed else node
        return stand_ins[node]

    for reader in backward:
        with joint.inserting_before(reader):
            for operand in filter(choice.is_recomputed, reader.all_input_nodes):
                reader.replace_input_with(operand, in_backward(operand))


def _private_copy(node: Node, last_forward: Node) -> Node:
    with node.graph.inserting_after(last_forward):
        copy = node.graph.call_function(aten.clone.default, (node,))
    copy.meta = {"val": node.meta["val"], "partitioner_tag": "is_forward"}
    return copy


class _Way(NamedTuple):
    """How the backward pass can have a value, given those that it has already."""

    saved: frozenset[Node] = frozenset()
    recomputed: frozenset[Node] = frozenset()
    chain: int = 0

    def cost(self) -> int:
        return sum(_count(node) * node.meta["val"].dtype.itemsize for node in self.saved)


class _Choice:
    """Takes the values that the backward pass reads in order, and has each in the way that adds the fewest bytes."""

    def __init__(self, forward: list[Node], backward: list[Node], results: list[Node], written: set[Node]) -> None:
        checkpointed = list(filter(must_recompute, forward))
        read, read_by_checkpoints = _operands(backward), _operands(checkpointed)
        inputs = [node for node in forward if node.op == "placeholder"]
        # The caller may write to these before the backward pass, since the mode would not save them.
        tensors = (node for node in (*inputs, *results) if not _is_number(node))
        self.exposed = _bases(tensors) - _bases(read | read_by_checkpoints) | written
        # The products need these in memory in both passes, so computing one again would cost a pass over it.
        stored = _bases(_operands(filter(_is_product, forward))) & _bases(_operands(filter(_is_product, backward)))
        self._saved = set(filter(self._can_be_saved, stored | read_by_checkpoints))
        self._chains: dict[Node, int] = {}
        self._ways: dict[tuple[Node, int], _Way | None] = {}
        for node in forward:
            if node in read:
                self._choose(node)

    def is_recomputed(self, node: Node) -> bool:
        return node in self._chains

    def _choose(self, node: Node) -> None:
        self._ways.clear()
        if (way := self._best_way(node, _LONGEST_CHAIN)) is None:
            return
        self._saved |= way.saved
        for each in sorted(way.recomputed - self._saved):
            longest = max((self._chains.get(operand, 0) for operand in each.all_input_nodes), default=0)
            self._chains[each] = longest + (not _is_view(each))

    def _best_way(self, node: Node, longest: int) -> _Way | None:
        if node in self._saved or _is_number(node):
            return _Way()
        if node in self._chains:
            return _Way(chain=self._chains[node]) if self._chains[node] <= longest else None
        if (node, longest) not in self._ways:
            saving = _Way(saved=frozenset([node])) if self._can_be_saved(node) else None
            again = self._recomputing(node, longest)
            # A saved view would keep all of its base. Otherwise a tie goes to saving, which takes less time.
            ways = [again] if again and _is_view(node) else [saving, again]
            self._ways[node, longest] = min(filter(None, ways), key=_Way.cost, default=None)
        return self._ways[node, longest]

    def _recomputing(self, node: Node, longest: int) -> _Way | None:
        step = 0 if _is_view(node) else 1
        if step > longest or not _is_cheap(node):
            return None
        way = _Way(recomputed=frozenset([node]), chain=step)
        for operand in node.all_input_nodes:
            if (part := self._best_way(operand, longest - step)) is None:
                return None
            way = _Way(way.saved | part.saved, way.recomputed | part.recomputed, max(way.chain, part.chain + step))
        return way

    def _can_be_saved(self, node: Node) -> bool:
        """One that is exposed is saved as a copy, which must have its strides."""
        if not isinstance(node.meta.get("val"), torch.Tensor) or must_recompute(node) or node.op == "get_attr":
            return False
        return _base(node) not in self.exposed or (node in self.exposed and _is_dense(node.meta["val"]))


def _written(joint: Graph) -> set[Node]:
    """The inputs that the graph updates. AOTAutograd does that afterwards, from results of the forward graph."""

    def whole(description: Any) -> Any:
        is_part = isinstance(description, SubclassGetAttrAOTInput | SubclassGetAttrAOTOutput)
        return whole(description.base) if is_part else description

    results = map(whole, joint.output_node().meta["desc"])
    written = [each.mutated_input for each in results if isinstance(each, InputMutationAOTOutput)]
    return {node for node in joint.find_nodes(op="placeholder") if whole(node.meta.get("desc")) in written}


def _is_cheap(node: Node) -> bool:
    # A checkpoint or a draw has decided, or a custom function keeps the value where autograd does not check it.
    if node.meta.keys() & {"recompute", "saved_tensor_with_no_vc_check", "unbacked_bindings"}:
        return False
    if _is_view(node):
        # A copy of its base would lie elsewhere in its storage.
        return node.target is not aten.as_strided.default
    op, value = node.target, node.meta.get("val")
    if not isinstance(op, torch._ops.OpOverload) or not isinstance(value, torch.Tensor) or is_draw(node):
        return False
    operands = [each.meta.get("val") for each in node.all_input_nodes]
    return (
        (_is_pointwise(node) or op.overloadpacket in _ALSO_CHEAP)
        and not current_settings().allows(op)
        and all(each.device == value.device for each in operands if isinstance(each, torch.Tensor))
        and _widest_reader(node) <= _WIDEST_BROADCAST * _count(node)
    )


def _widest_reader(node: Node) -> int:
    """The most elements that a pointwise op makes from it."""
    counts = (_widest_reader(x) if _is_view(x) else _count(x) * _is_pointwise(x) for x in node.users)
    return max(counts, default=0)


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def _is_product(node: Node) -> bool:
    return str(getattr(node.target, "overloadpacket", None)) in _PRODUCTS


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default)


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_tangent(node: Node) -> bool:
    return bool(node.op == "placeholder" and node.name.startswith("tangents"))


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _bases(nodes: Iterable[Node]) -> set[Node]:
    return set(map(_base, nodes))


def _operands(nodes: Iterable[Node]) -> set[Node]:
    return {operand for node in nodes for operand in node.all_input_nodes}


def _hint(size: Any) -> int:
    """It adds no guard."""
    return int(size_hint(size, fallback=_UNKNOWN_SIZE))


def _count(node: Node) -> int:
    value = node.meta.get("val")
    return math.prod(map(_hint, value.shape)) if isinstance(value, torch.Tensor) else 0


def _is_dense(value: torch.Tensor) -> bool:
    axes = sorted(zip(map(_hint, value.stride()), map(_hint, value.shape), strict=True))
    return all(size == 1 or step == math.prod(inner for _, inner in axes[:i]) for i, (step, size) in enumerate(axes))
