"""A `for` over arrays, also through `enumerate`, `zip` and `reversed`. It is a loop over their first indices."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._core import _Buffer, _Small, _Value
from .loops import Range
from .storage import apply
from .views import View, as_view, item_of_tuple


@dataclass(frozen=True)
class Items:
    count: Any
    at: Callable[[Any], Any]
    #: Makes the count a constant, where it is computed from several sizes.
    fix_count: Callable[[], int] | None = None

    @staticmethod
    def of(x: Any) -> "Items":
        if isinstance(x, Items):
            return x
        if isinstance(x, Range | range):
            if x.step != 1:
                raise TypeError("zip: beside an array, a range must have a step of 1; use enumerate")
            return Items(apply("subtract", [x.stop, x.start]), lambda i: apply("add", [x.start, i]))
        if isinstance(x, tuple | list):
            return Items(len(x), lambda i: item_of_tuple(x, i) if isinstance(i, _Value) else x[i])
        view = as_view(x)
        if not view.ndim:
            raise TypeError("for: takes an array with an axis, not one number")
        return Items(view.shape[0], view.item)

    def fixed_count(self) -> int:
        return self.fix_count() if self.fix_count else _Small.fixed_size("unpacking", self.count)

    def __iter__(self) -> Iterator[Any]:
        _Small.require_small("unpacking", [count := self.fixed_count()])
        return map(self.at, range(count))


def has_run_time_items(x: Any) -> bool:
    """A loop over a tuple or a NumPy array is unrolled instead."""
    return isinstance(x, View | _Buffer | Items)


def _combined(op: str, own: Callable[[int, int], int], a: Any, b: Any) -> Any:
    return own(a, b) if isinstance(a, int) and isinstance(b, int) else apply(op, [a, b])


def enumerated(x: Any, start: Any = 0) -> Items:
    items = Items.of(x)
    return Items(items.count, lambda i: (_combined("add", int.__add__, i, start), items.at(i)), items.fix_count)


def zipped(*arrays: Any, strict: bool = False) -> Items:
    """With `strict`, a shorter array is an IndexError."""
    each = [Items.of(x) for x in arrays]
    op, extreme = ("maximum", max) if strict else ("minimum", min)
    return Items(
        functools.reduce(functools.partial(_combined, op, extreme), (own.count for own in each)),
        lambda i: tuple(own.at(i) for own in each),
        lambda: extreme(own.fixed_count() for own in each),
    )


def backward(x: Any) -> Items:
    items = Items.of(x)
    subtract = functools.partial(_combined, "subtract", int.__sub__)
    return Items(items.count, lambda i: items.at(subtract(subtract(items.count, 1), i)), items.fix_count)
