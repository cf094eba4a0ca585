"""Carries positions along with a mask, from where a model makes that mask to where it attends.

Whoever reads a mask may also change it. From then on attention reads it too, and keeps only its *origin*: the details
that say where each sequence starts.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch.utils import _pytree as pytree

from .._lowerings.attention import Details

aten = torch.ops.aten


class Positions(NamedTuple):
    details: Details
    # What those leave to a mask, such as the holes in a padding mask.
    mask: Tensor | None


class Meaning:
    """What a mask stands for. `positions` is None if they cannot say all."""

    def __init__(self, positions: Positions | None, origin: Details, compute: Callable[[], Tensor]) -> None:
        self.positions = positions
        self.origin = origin
        self._compute = compute
        self._computed: Tensor | None = None

    def values(self) -> Tensor:
        if self._computed is None:
            self.positions, self._computed = None, self._compute()
        return self._computed

    def moved_to(self, device: torch.device) -> "Meaning":
        positions, origin = pytree.tree_map_only(Tensor, lambda x: x.to(device), (self.positions, self.origin))
        compute = self._compute if self._computed is None else self._computed.clone().detach
        return Meaning(positions, origin, lambda: compute().to(device))


class _LazyMask(Tensor):  # type: ignore[misc]
    """It is computed only if something reads it."""

    meaning: Meaning
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Checkpoints detach a mask, and a model that is spread over several devices moves it.
        if op is aten.detach.default:
            return mask_for(args[0].meaning, args[0].shape, args[0].dtype, args[0].device)
        if op is aten._to_copy.default and kwargs.get("dtype") in (None, args[0].dtype):
            device = kwargs.get("device", args[0].device)
            return mask_for(args[0].meaning.moved_to(device), args[0].shape, args[0].dtype, device)
        args, kwargs = pytree.tree_map_only(_LazyMask, lambda mask: mask.meaning.values(), (args, kwargs))
        return op(*args, **kwargs)


def _on_the_values(name: str) -> Callable[..., Any]:
    return lambda mask, *args, **kwargs: getattr(mask.meaning.values(), name)(*args, **kwargs)


# These go to a tensor's memory without the dispatcher.
for _name in ("tolist", "numpy", "data_ptr", "__dlpack__", "__deepcopy__", "__reduce_ex__", "__repr__"):
    setattr(_LazyMask, _name, _on_the_values(_name))


class _Latest(threading.local):
    """The origin of the last mask that a graph has made for a window over a cache. It outlasts a break in the graph."""

    def __init__(self) -> None:
        self.mask: Tensor | None = None
        self.origin = Details()


_LATEST = _Latest()


def _note_positions(context: Any) -> None:
    """Dynamo cannot carry a tensor's attribute over a break in the graph, so they go with the mask's node."""
    context.get_local("mask").as_proxy().node.meta["isobit_positions"] = context.get_local("positions")


def _recall_positions(context: Any) -> None:
    """Sets the caller's `positions`, if the graph has so far asked for nothing of the mask but its sizes."""
    node = context.get_local("mask").as_proxy().node
    if "isobit_positions" in node.meta and all(user.target == "size" for user in node.users):
        variable = node.meta["isobit_positions"]._i_will_not_complain_if_bc_breaks_VariableTracker()
        context._i_will_not_complain_if_bc_breaks_InstructionTranslator().symbolic_locals["positions"] = variable


def mask_for(meaning: Meaning, shape: Any, dtype: torch.dtype, device: Any) -> Tensor:
    if not torch.compiler.is_compiling():
        mask = Tensor._make_wrapper_subclass(_LazyMask, shape, dtype=dtype, device=device)
        mask.meaning = meaning
        return mask
    # A graph leaves out a mask that nothing reads.
    positions, mask = meaning.positions, meaning.values()  # noqa: F841
    comptime(_note_positions)
    if meaning.origin.evicted is not None and shape[2] != shape[3]:
        _LATEST.mask, _LATEST.origin = mask, meaning.origin
    return mask


def positions_of(mask: Tensor | None, queries: int, keys: int) -> Positions:
    if mask is None or tuple(mask.shape[-2:]) != (queries, keys):
        return Positions(Details(), mask)
    if isinstance(mask, _LazyMask):
        return mask.meaning.positions or Positions(mask.meaning.origin, mask.meaning.values())
    positions: Positions | None = None
    comptime(_recall_positions)
    return positions or Positions(_LATEST.origin if mask is _LATEST.mask else Details(), mask)
