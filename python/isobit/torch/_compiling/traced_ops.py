"""Keeps the ops that PyTorch would split or fold when it traces, so that a graph has the ops that the mode sees."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import proxy_tensor

from .._mode import is_active
from .._patching import patches
from .._paths.composites import INTERPOLATIONS

aten = torch.ops.aten
_META = torch.DispatchKey.Meta
_OTHERS = aten.hardshrink, aten.softshrink, aten.multi_margin_loss, aten.multilabel_margin_loss_forward
_SPLIT = [each.default for each in (*INTERPOLATIONS, *_OTHERS)]
# PyTorch's meta kernels for these gradients are missing, or take no dynamic shapes.
_SHAPES = {
    **{
        getattr(aten, f"{op.__name__}_backward").default: lambda y, _, shape, *rest: y.new_empty(shape)
        for op in INTERPOLATIONS
    },
    aten.multi_margin_loss_backward.default: lambda _, x, *rest: x.new_empty(x.shape),
    aten.multilabel_margin_loss_backward.default: lambda _, x, *rest: x.new_empty(x.shape),
}
# For each op, the kernels that PyTorch has in Python, by dispatch key. Only traces call them.
_Kernels = dict[Any, dict[Any, Any]]


@contextlib.contextmanager
def with_the_modes_ops() -> Iterator[None]:
    """The change is to the whole process, but Dynamo's lock keeps other threads' traces out."""
    own = {op: op.py_kernels for op in (*_SPLIT, *_SHAPES)}
    _install({op: {key: kernel for key, kernel in own[op].items() if key == _META} for op in _SPLIT})
    _install({op: {_META: kernel} for op, kernel in _SHAPES.items()})
    # This tracer folds constants too; see `_may_fold`.
    limit, proxy_tensor.CONSTANT_NUMEL_LIMIT = proxy_tensor.CONSTANT_NUMEL_LIMIT, 0
    try:
        yield
    finally:
        proxy_tensor.CONSTANT_NUMEL_LIMIT = limit
        _install(own)


@patches(FakeTensorMode, "may_turn_const")
def _may_fold(may_fold: Callable[..., bool], fake_mode: Any, tensor: torch.Tensor) -> bool:
    """A trace computes ops on small constants with PyTorch's kernels, and `item` would give their bits."""
    return may_fold(fake_mode, tensor) and not (is_active() and (tensor.is_floating_point() or tensor.is_complex()))


def _install(kernels: _Kernels) -> None:
    for op, by_key in kernels.items():
        op.py_kernels = by_key
        op._dispatch_cache.clear()
