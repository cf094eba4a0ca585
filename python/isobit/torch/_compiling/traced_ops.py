"""Keeps whole the ops that PyTorch would split only when it traces, so that a graph has the ops that the mode sees."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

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
    try:
        yield
    finally:
        _install(own)


def _install(kernels: _Kernels) -> None:
    for op, by_key in kernels.items():
        op.py_kernels = by_key
        op._dispatch_cache.clear()
