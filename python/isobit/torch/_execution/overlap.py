"""Arguments that share memory with a tensor that is written. What PyTorch refuses, isobit refuses too."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .schemas import is_pointwise

# These read elements in another order than they write them, so they cannot even work in place.
_NEED_OWN_MEMORY = (
    "cat gather index index_add index_copy index_put _index_put_impl index_reduce index_select kthvalue "
    "linalg_cross masked_select put scatter scatter_add scatter_reduce stack take"
)
# The `out` of these may be the tensor that they start from.
_UPDATES = (
    "aten::index_add.",
    "aten::index_copy.",
    "aten::index_reduce.",
    "aten::scatter.",
    "aten::scatter_add.",
    "aten::scatter_reduce.",
)
_ELEMENTWISE = "bernoulli copy floor_divide masked_fill where"
# Every element gets one value, so it does no harm that some share a place.
_MAY_WRITE_A_BROADCAST = ("fill", "zero")


def _extent(x: Tensor) -> tuple[int, int]:
    """From its first byte to past its last."""
    count = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr(), x.data_ptr() + count * x.element_size()


def _is_broadcast(x: Tensor) -> bool:
    return 0 in x.stride() and any(step == 0 and size > 1 for size, step in zip(x.shape, x.stride(), strict=True))


def _is_dense(x: Tensor) -> bool:
    start, stop = _extent(x)
    return stop - start == x.nbytes and not _is_broadcast(x)


def _has_memory(x: Tensor) -> bool:
    return bool(x.layout == torch.strided and not x.is_nested and not x.is_meta and x.numel())


def may_meet(written: Sequence[Tensor], tensors: Sequence[Tensor]) -> bool:
    """Whether a written tensor may share memory with itself or with another, or is written twice."""
    targets = {id(x) for x in written}
    if len(targets) < len(written):
        return True
    distinct = {id(x): x for x in tensors if _has_memory(x)}
    end_of_any = end_of_written = 0
    for (start, stop), key in sorted((_extent(x), key) for key, x in distinct.items()):
        if key in targets:
            if start < end_of_any or _is_broadcast(distinct[key]):
                return True
            end_of_written = stop
        elif start < end_of_written:
            return True
        end_of_any = max(end_of_any, stop)
    return False


@functools.cache
def _rules_of(op: Any) -> tuple[bool, bool, bool]:
    """Whether it may write a broadcast tensor, one that an input partly overlaps, and one that is an input."""
    name = op.overloadpacket.__name__.removeprefix("_foreach_").removesuffix("_")
    needs_own_memory = name in _NEED_OWN_MEMORY.split()
    is_elementwise = is_pointwise(name) or name in _ELEMENTWISE.split()
    return name in _MAY_WRITE_A_BROADCAST, not needs_own_memory and not is_elementwise, not needs_own_memory


def refuse(op: Any, written: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    """`tensors` are all the arguments, the written ones among them. As in PyTorch, only dense tensors are compared."""
    may_be_broadcast, may_overlap, may_be_an_input = _rules_of(op)
    for target in filter(_has_memory, written):
        if not may_be_broadcast and _is_broadcast(target):
            raise RuntimeError(
                f"{op}: unsupported operation: the tensor that is written has the shape {list(target.shape)} and the "
                f"strides {list(target.stride())}, so its elements share a memory location; clone() it first"
            )
        if may_overlap:
            continue
        others = list(tensors[1:] if op.name().startswith(_UPDATES) else tensors)
        del others[next(i for i, x in enumerate(others) if x is target)]
        for x in others:
            if _has_memory(x) and torch._C._is_alias_of(x, target) and _clash(x, target, may_be_an_input):
                raise RuntimeError(
                    f"{op}: unsupported operation: an input of shape {list(x.shape)} shares a memory location with the "
                    f"tensor that is written, of shape {list(target.shape)}; clone() the input first"
                )


def _clash(x: Tensor, target: Tensor, may_be_the_same: bool) -> bool:
    if x is target:
        return not may_be_the_same
    if not (_is_dense(x) and _is_dense(target)):
        return False
    (start, stop), (target_start, target_stop) = _extent(x), _extent(target)
    if (start, stop) == (target_start, target_stop) and x.stride() == target.stride():
        return not may_be_the_same
    return start < target_stop and target_start < stop
