"""The tree of `sum` over leaves that come in any order and in several places.

An aligned block of leaves, whose size is a power of two, is a subtree. So whoever holds all of one may sum it.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._execution.errors import translating_errors
from .._execution.ops import op_runner

aten = torch.ops.aten


class Subtree(NamedTuple):
    start: int
    size: int

    def sibling(self) -> "Subtree":
        return Subtree(self.start ^ self.size, self.size)

    def parent(self) -> "Subtree":
        return Subtree(self.start & ~self.size, 2 * self.size)


def covering(start: int, stop: int) -> Iterator[Subtree]:
    """The fewest subtrees that make up a stretch of leaves: at most two of each size."""
    while start < stop:
        size = 1 << (stop - start).bit_length() - 1
        size = min(size, start & -start or size)
        yield Subtree(start, size)
        start += size


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


class Forest:
    """Sums of subtrees. Two siblings are added as soon as both are there, in memory that the forest has taken over."""

    def __init__(self) -> None:
        self._sums: dict[Subtree, Tensor] = {}

    def add(self, subtree: Subtree, value: Tensor) -> None:
        while (other := self._sums.pop(subtree.sibling(), None)) is not None:
            subtree, value = subtree.parent(), _added(other, value)
        self._sums[subtree] = value

    def add_rows(self, subtrees: Sequence[Subtree], rows: Tensor) -> None:
        """Each row is the sum of one subtree. Neighbours of one size are summed by one kernel."""
        runs = itertools.groupby(enumerate(subtrees), lambda row: (row[1].size, row[1].start // row[1].size - row[0]))
        for (size, shift), run in runs:
            numbers = [number for number, _ in run]
            for start, count in covering(numbers[0] + shift, numbers[-1] + shift + 1):
                block = rows[start - shift : start - shift + count]
                total = _computed(aten.sum.dim_IntList, block, [0], dtype=sum_dtype(rows.dtype))
                self.add(Subtree(start * size, count * size), total)

    def take_all(self) -> list[Tensor]:
        """From left to right."""
        return [self._sums.pop(subtree) for subtree in sorted(self._sums)]


def root(sums: Iterable[Tensor]) -> Tensor:
    """Of the subtrees that cover all leaves. Each is larger than all after it, so they join from the right."""
    *larger, total = sums
    for each in reversed(larger):
        total = _added(each, total)
    return total


def _added(left: Tensor, right: Tensor) -> Tensor:
    return _computed(aten.add_.Tensor, cast(left, sum_dtype(left.dtype)), right)


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else _computed(aten._to_copy.default, x, dtype=dtype)


def _computed(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    """By isobit, in any thread, also where PyTorch runs the other ops."""
    result = translating_errors(lambda: op_runner("tree")(op, args, kwargs), can_repeat=True)
    assert result is not NotImplemented, op
    return result
