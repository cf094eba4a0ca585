"""The geometries of an op's results. PyTorch's meta kernels give them, and check the arguments too."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from ..._numbers import peeked
from .._nested import map_leaves
from .._tensors import Geometry
from .contents import Value

aten = torch.ops.aten
# A model's layers ask the same questions, and a meta kernel in Python takes a hundred times as long as a lookup.
_ANSWERS: dict[Hashable, Any] = {}
_MOST_ANSWERS = 4096
# These take the place of PyTorch's meta kernels, in traces too.
OWN_META_KERNELS: dict[Any, Callable[..., Any]] = {}
_WITHOUT_META_KERNELS = {
    aten._histogramdd_bin_edges,
    aten._histogramdd_from_bin_cts,
    aten._histogramdd_from_bin_tensors,
    aten._unique,
    aten.histogram,
}


def has_unknown_shape(op: Any, args: Sequence[Any]) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.geometry.dtype in (torch.bool, torch.uint8) for index in args[1])
    return _always_has_unknown_shape(op)


@functools.cache
def _always_has_unknown_shape(op: Any) -> bool:
    return torch.Tag.dynamic_output_shape in op.tags or op.overloadpacket in _WITHOUT_META_KERNELS


def result_geometries(op: Any, args: Sequence[Any], kwargs: dict[str, Any], are_views: bool = False) -> Any:
    """It has a Geometry for each tensor among the results. The arguments have a Value for each of theirs."""
    key = op._op, torch.get_default_dtype(), _key_of(args), tuple(kwargs), _key_of(list(kwargs.values()))
    if (answer := _ANSWERS.get(key)) is None:
        answer = _ask_meta_kernel(op, args, kwargs, are_views)
        if len(_ANSWERS) >= _MOST_ANSWERS:
            _ANSWERS.clear()
        _ANSWERS[key] = answer
    return answer


def _key_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for x in arguments:
        kind = type(x)
        if kind is Value:
            key.append(x.geometry)
        elif kind is int:
            key.append(x)
        elif isinstance(x, list | tuple):
            key.append(_key_of(x))
        elif kind is not torch.Generator:
            # 1, 1.0 and True are equal, and may give other dtypes.
            key.append((type(peeked(x)), peeked(x)))
    return tuple(key)


def _ask_meta_kernel(op: Any, args: Sequence[Any], kwargs: dict[str, Any], are_views: bool) -> Any:
    def stand_in(x: Any) -> Any:
        if type(x) is not Value:
            return None if type(x) is torch.Generator else peeked(x)
        return (x.geometry if are_views else x.geometry._replace(offset=0)).allocate("meta")

    kernel = OWN_META_KERNELS.get(op, op)
    try:
        results = kernel(*map_leaves(stand_in, args), **{name: map_leaves(stand_in, x) for name, x in kwargs.items()})
    except AssertionError as error:  # The real kernels raise RuntimeError.
        raise RuntimeError(f"{op}: {error}") from None
    return map_leaves(lambda x: Geometry.of(x) if isinstance(x, torch.Tensor) else None, results)
