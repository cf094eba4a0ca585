"""What an op's schema says: which arguments it writes, and which op gives the same values and writes nothing."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

aten = torch.ops.aten
_IRREGULAR_IN_PLACE = {"normal_": "normal_functional", "__ilshift__": "__lshift__", "__irshift__": "__rshift__"}


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    written: list[torch.Tensor] = []
    for i, name in _written_arguments(op):
        given = args[i] if i < len(args) else kwargs.get(name)
        written += given if isinstance(given, list | tuple) else [] if given is None else [given]
    return written


@functools.cache
def _written_arguments(op: Any) -> list[tuple[int, str]]:
    return [(i, each.name) for i, each in enumerate(op._schema.arguments) if each.is_write]


@functools.cache
def outs_of(op: Any) -> list[str]:
    return [each.name for each in op._schema.arguments if each.is_out]


@functools.cache
def takes_a_device(op: Any) -> bool:
    return any(each.name == "device" and each.kwarg_only for each in op._schema.arguments)


def _operands(op: Any) -> tuple[list[str], set[str]]:
    arguments = [each for each in op._schema.arguments if not each.is_out]
    return [str(x.type) for x in arguments if not x.kwarg_only], {x.name for x in arguments if x.kwarg_only}


@functools.cache
def functional_form(op: Any) -> Any:
    """Of an op that works in place or has `out`, or None. PyTorch would choose it slowly, by trying each overload."""
    name = op.overloadpacket.__name__
    packet = op.overloadpacket if outs_of(op) else getattr(aten, _IRREGULAR_IN_PLACE.get(name, name[:-1]), None)
    if packet is None:
        return None
    types, keywords = _operands(op)
    for each in (getattr(packet, overload) for overload in packet.overloads()):
        own_types, own_keywords = _operands(each)
        # A factory's functional form has more keywords, such as the dtype, which have defaults.
        needed = {x.name for x in each._schema.arguments if x.kwarg_only and not x.has_default_value()}
        if not outs_of(each) and own_types == types and needed <= keywords <= own_keywords:
            return each
    return packet


@functools.cache
def is_pointwise(name: str) -> bool:
    """PyTorch tags only some overloads of an op."""
    packet = getattr(aten, name, None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads())


@functools.cache
def counts_its_own_writes(op: Any) -> bool:
    """The dispatcher raises `_version` for most ops, and leaves that to the kernel where lists are written."""
    is_counted = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "ADInplaceOrView")
    return op.overloadpacket.__name__.endswith("_") and not is_counted


@functools.cache
def number_arguments(op: Any) -> frozenset[int | str]:
    """The positions and names of the arguments whose numbers are values to compute with, and not sizes or axes."""
    kinds = {"number", "Optional[number]", "List[number]", "Tensor"}
    arguments = enumerate(op._schema.arguments)
    return frozenset(key for i, each in arguments if str(each.type) in kinds for key in (i, each.name))
