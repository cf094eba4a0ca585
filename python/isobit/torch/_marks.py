"""Marks the autograd graphs that a block of the mode builds, so that a later `backward` can be told from PyTorch's.

A mark is an entry in a node's metadata. Code after the block reaches the block's graph only through a tensor that
outlived the block, so only the nodes of those tensors are marked.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ._patching import untraced
from ._settings import Settings

# While there is no mark, a backward pass of plain PyTorch needs no search.
_ON_NODES: "weakref.WeakSet[_Mark]" = weakref.WeakSet()
_OF_OPEN_BLOCKS: "set[Marks]" = set()


class _Mark:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        _ON_NODES.add(self)


class Marks:
    """Follows the results of one block. An op's result gets its node only after the mode has returned it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._followed: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        _OF_OPEN_BLOCKS.add(self)

    def follow(self, args: Sequence[Any], results: Any) -> None:
        if _may_get_a_node(args):
            # An op on a list of tensors may update them, and return nothing.
            for tensor in _tensors_in([args[0] if results is None and args else results]):
                for each in (tensor, tensor._base):
                    if each is not None and not isinstance(each, torch.nn.Parameter):
                        self._followed[id(each)] = each

    def close(self) -> None:
        _OF_OPEN_BLOCKS.discard(self)
        self.put_on_nodes()

    def put_on_nodes(self) -> None:
        mark = _Mark(self._settings)
        for reference in self._followed.valuerefs():
            if (tensor := reference()) is not None and (node := _node_of(tensor)) is not None:
                node.metadata["isobit"] = mark


def _may_get_a_node(args: Sequence[Any]) -> bool:
    if torch.is_grad_enabled():
        return any(tensor.requires_grad for tensor in _tensors_in(args))
    # The forward pass of an `autograd.Function` runs with both kinds of derivative turned off.
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _tensors_in(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:
        # Autograd refuses some views whose base has changed. No graph can grow from such a view.
        return None


def nodes_behind(roots: Iterable[Any], oldest: int = 0) -> Iterator[Any]:
    """The autograd nodes that a backward pass from these may run, but none with a sequence number below `oldest`."""
    waiting, seen = list(roots), set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and node._sequence_nr() >= oldest:
            seen.add(node)
            yield node
            waiting.extend(following for following, _ in node.next_functions)


@untraced
def settings_behind(roots: Iterable[Any]) -> Settings | None:
    """Those of a block that built part of the graph behind these nodes, if one did."""
    for marks in list(_OF_OPEN_BLOCKS):
        marks.put_on_nodes()
    if not _ON_NODES:
        return None
    return next((node.metadata["isobit"].settings for node in nodes_behind(roots) if "isobit" in node.metadata), None)
