"""Keeps whole the ops that PyTorch would split only when it traces, so that a graph has the ops that the mode sees."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ._composites import INTERPOLATIONS

aten = torch.ops.aten
_META = torch.DispatchKey.Meta
_SPLIT = [each.default for each in (*INTERPOLATIONS, aten.hardshrink, aten.softshrink)]
_GRADIENTS = [getattr(aten, f"{each.__name__}_backward").default for each in INTERPOLATIONS]
# For each op, the kernels that PyTorch has in Python, by dispatch key. Only traces call them.
_Kernels = dict[Any, dict[Any, Any]]


@contextlib.contextmanager
def with_the_modes_ops() -> Iterator[None]:
    """The change is to the whole process, but Dynamo's lock keeps other threads' traces out."""
    own = {op: op.py_kernels for op in (*_SPLIT, *_GRADIENTS)}
    _install({op: {key: kernel for key, kernel in own[op].items() if key == _META} for op in _SPLIT})
    _install({op: {_META: _like_the_input} for op in _GRADIENTS})
    try:
        yield
    finally:
        _install(own)


def _like_the_input(gradient: torch.Tensor, sizes: Sequence[int], shape: Sequence[int], *_: Any) -> torch.Tensor:
    """PyTorch's own meta kernels for these gradients take no dynamic shapes."""
    return gradient.new_empty(shape)


def _install(kernels: _Kernels) -> None:
    for op, by_key in kernels.items():
        op.py_kernels = by_key
        op._dispatch_cache.clear()
