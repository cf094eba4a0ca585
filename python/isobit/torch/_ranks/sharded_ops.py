"""Keeps the sharding out of the bits of a DTensor's reductions and draws, such as the norm that clips gradients.

DTensor would reduce each shard and then the results, and would give each shard the same draws.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._tensors import wide

aten = torch.ops.aten
_DRAWS = {
    aten.bernoulli,
    aten.bernoulli_,
    aten.native_dropout,
    aten.normal_,
    aten.rand_like,
    aten.randint_like,
    aten.randn_like,
    aten.uniform_,
}
# The others give the same in any order.
_ROUNDING = "linalg_vector_norm linalg__powsum logsumexp mean nansum norm prod std std_mean sum var var_mean"


def _library() -> Any:
    """No DTensor exists before it has been imported."""
    return sys.modules.get("torch.distributed.tensor")


def is_distributed(x: Any) -> bool:
    return (library := _library()) is not None and isinstance(x, library.DTensor)


def _is_sharded(x: Any) -> bool:
    return is_distributed(x) and any(hasattr(each, "dim") for each in x.placements)


def local_parts(lists: Sequence[list[Tensor]]) -> list[list[Tensor]] | None:
    """For elementwise work on lists of one length. It is None unless the tensors at each position are sharded alike."""
    for tensors in zip(*filter(None, lists), strict=False):
        layouts = {(x.device_mesh, x.placements) if is_distributed(x) else None for x in tensors}
        if len(layouts) > 1 or any(each.is_partial() for layout in layouts if layout for each in layout[1]):
            return None
    return [[x._local_tensor if is_distributed(x) else x for x in each] for each in lists]


def rule_for(op: Any, args: Sequence[Any], kwargs: dict[str, Any], ordering: str) -> Callable[[], Any] | None:
    """How to compute the op, or None if DTensor's own way is right."""
    packet = getattr(op, "overloadpacket", None)
    if packet is aten._foreach_norm and any(map(_is_sharded, args[0])):
        return functools.partial(_norms, ordering, *args, **kwargs)
    if not args or not _is_sharded(args[0]) or "out" in kwargs:
        return None
    if packet in _DRAWS:
        return functools.partial(_drawn_whole, op, args, kwargs)
    if packet is None or packet.__name__ not in _ROUNDING.split():
        return None
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    x, dim = args[0], given.get("dim")
    axes = range(x.ndim) if dim in (None, []) else [each % x.ndim for each in ([dim] if isinstance(dim, int) else dim)]
    if not any(getattr(each, "dim", None) in axes for each in x.placements):
        return None
    if packet is aten.linalg_vector_norm and len(axes) == x.ndim and not given.get("keepdim"):
        return lambda: _norms(ordering, [x], given.get("ord", 2), given.get("dtype"))[0]
    return lambda: op(_replicated(x), *args[1:], **kwargs)


def _replicated(x: Any) -> Any:
    return x.redistribute(placements=[_library().Replicate()] * x.device_mesh.ndim)


def _as_replica(x: Tensor, mesh: Any) -> Any:
    return _library().DTensor.from_local(x, mesh, [_library().Replicate()] * mesh.ndim)


def _drawn_whole(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    x = args[0]
    whole = op(*[each.full_tensor() if is_distributed(each) else each for each in args], **kwargs)
    results = pytree.tree_map(
        lambda each: _as_replica(each, x.device_mesh).redistribute(placements=x.placements), whole
    )
    if not op._schema.is_mutable:
        return results
    x._local_tensor.copy_(results._local_tensor)
    return x


def _norms(ordering: str, tensors: Sequence[Any], ord: float = 2, dtype: torch.dtype | None = None) -> list[Any]:
    """For a 2-norm, ranks sum the squares of aligned blocks, which are subtrees, and gather only those sums."""
    results: dict[int, Any] = {}
    batches: dict[Any, list[int]] = {}
    for i, x in enumerate(tensors):
        if ord == 2 and dtype is None and ordering != "inner_tree" and (axis := _axis_of_stretches(x)) is not None:
            batches.setdefault((x.device_mesh, axis, x.dtype), []).append(i)
        else:
            results[i] = torch.linalg.vector_norm(_replicated(x) if is_distributed(x) else x, ord, dtype=dtype)
    for (mesh, axis, own_dtype), members in batches.items():
        sums = [_block_sums(tensors[i], mesh.size(axis)) for i in members]
        own = torch.cat(sums).to(mesh.device_type)
        gathered = own.new_empty(mesh.size(axis) * len(own))
        torch.distributed.all_gather_into_tensor(gathered, own, mesh.get_group(axis))
        blocks = gathered.to(sums[0].device).view(-1, len(own)).split(list(map(len, sums)), 1)
        norms = torch.stack([each.sum() for each in blocks]).sqrt().to(own_dtype)
        results |= {i: _as_replica(norm, mesh) for i, norm in zip(members, norms, strict=True)}
    return [results[i] for i in range(len(tensors))]


def _axis_of_stretches(x: Any) -> int | None:
    """The mesh's axis along which ranks hold consecutive stretches of real floats, if the others only replicate."""
    if not is_distributed(x) or not x.is_floating_point() or not x.numel():
        return None
    cuts = {axis: each for axis, each in enumerate(x.placements) if not each.is_replicate()}
    return next(iter(cuts)) if list(cuts.values()) == [_library().Shard(0)] else None


def _block_sums(x: Any, ranks: int) -> Tensor:
    """Zeros at the end never change a sum, so short shards are padded."""
    length = -(-len(x) // ranks) * (x.numel() // len(x))
    own = wide(x._local_tensor).reshape(-1)
    own = own if len(own) == length else torch.nn.functional.pad(own, (0, length - len(own)))
    return (own * own).view(-1, length & -length).sum(1)
