"""Finds the tensors among an op's arguments and results.

These nest only in lists and tuples, so plain loops do, and are much quicker than a pytree. They run for every op, and
each has a loop of its own because building names or new lists would slow down the others.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch


def tensors_in(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def named_tensors_in(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """An item of a list is named by its index, as in `tensors[2]`."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from named_tensors_in(f"{name}[{index}]", item)


def map_leaves(function: Callable[[Any], Any], x: Any) -> Any:
    """The same lists and tuples, with `function(leaf)` in place of all else."""
    if isinstance(x, list | tuple):
        mapped = [map_leaves(function, each) for each in x]
        return mapped if isinstance(x, list) else tuple(mapped)
    return function(x)


def map_tensors(
    function: Callable[[torch.Tensor], Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same arguments, with `function(tensor)` in place of each tensor."""
    return tuple([_mapped(function, x) for x in args]), {key: _mapped(function, x) for key, x in kwargs.items()}


def _mapped(function: Callable[[torch.Tensor], Any], x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return function(x)
    if isinstance(x, list | tuple):
        mapped = [_mapped(function, each) for each in x]
        return mapped if isinstance(x, list) else tuple(mapped)
    return x
