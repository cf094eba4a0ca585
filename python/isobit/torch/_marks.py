"""Finds the autograd nodes that a block of the mode builds, so that a later backward pass knows them."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ._nested import tensors_in
from ._patching import untraced
from ._settings import Settings

# While there is no mark, a backward pass of plain PyTorch needs no search.
_MARKS: "weakref.WeakSet[_Mark]" = weakref.WeakSet()
# For each block that is open, in any thread, the settings that its nodes will be marked with.
UNMARKED: "dict[Followed, Settings]" = {}
_LEAST_PRUNED = 1024


class _Mark:
    """An entry in a node's metadata."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        _MARKS.add(self)


class Followed:
    """Weak references to the results of one block. A result gets its node only after the mode has returned it.

    Later code reaches the block's graph only through a result that is still alive.
    """

    def __init__(self) -> None:
        self._references: list[weakref.ref[torch.Tensor]] = []
        self._pruned_at = _LEAST_PRUNED

    def add(self, args: Sequence[Any], results: Any) -> None:
        """For an op whose results may get a node."""
        if torch.is_inference_mode_enabled():
            return
        # An op on a list of tensors may update them, and return nothing.
        given = args[0] if results is None and args else results
        for tensor in (given,) if type(given) is torch.Tensor else tensors_in([given]):
            for each in (tensor, tensor._base):
                if each is not None and (type(each) is torch.Tensor or not isinstance(each, torch.nn.Parameter)):
                    self._references.append(weakref.ref(each))
        if len(self._references) > self._pruned_at:
            self._references = list({id(each): weakref.ref(each) for each in self._alive()}.values())
            self._pruned_at = _LEAST_PRUNED + 2 * len(self._references)

    def adopt(self, other: "Followed") -> None:
        self._references += map(weakref.ref, other._alive())

    def _alive(self) -> list[torch.Tensor]:
        return [tensor for reference in self._references if (tensor := reference()) is not None]

    def nodes(self) -> list[Any]:
        return [node for node in map(_node_of, self._alive()) if node is not None]

    def mark(self, settings: Settings) -> None:
        for node in self.nodes():
            node.metadata.setdefault("isobit", _Mark(settings))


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
    for followed, settings in list(UNMARKED.items()):
        followed.mark(settings)
    if not _MARKS:
        return None
    return next((node.metadata["isobit"].settings for node in nodes_behind(roots) if "isobit" in node.metadata), None)
