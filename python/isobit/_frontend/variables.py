"""A kernel's variables: the names whose values change at run time, because a loop assigns them."""

from typing import Any

from .._core import DType, _has_float64, _is_provisional, _Language, _provisional, _Value, _Variable
from .intrinsics import apply, astype

_WIDEST = (DType.uint64, DType.float64, DType.complex128)


class Retry(Exception):
    """A variable's dtype has been learnt, so the recording must start again."""


class Variable:
    """A variable that starts from a Python number, as in `total = 0.0`, learns its dtype from what is assigned to it.

    Until then a float is weak: like a Python number, it takes the dtype of the other operand.
    """

    def __init__(self, name: str, first: _Value, number: int, learnt: dict[Any, Any]) -> None:
        # What was learnt before the kernel made a float64 array no longer holds after that.
        self._key = (number, first.is_weak and _has_float64())
        self._name, self._first, self._learnt = name, first, learnt
        dtype, self._is_provisional = learnt.get(self._key, (first.dtype, False))
        self._start = astype(first, dtype) if first.is_weak else first
        if self._is_provisional:
            self._start = _provisional(self._start)
        self._is_weak = first.is_weak and self._key not in learnt and dtype in (DType.float64, DType.complex128)
        self._place = _Variable(self._start, name)

    def get(self) -> _Value:
        return _Language.weaken(self._place.get()) if self._is_weak else self._place.get()

    def set(self, value: Any) -> None:
        self._place.set(self._fitted(value))

    def update(self, op: str, operand: Any) -> None:
        if self._first.is_weak:
            self._fitted(apply(op, [self._first if self._is_weak else self._start, operand]))
        self._place.update(op, operand)

    def _fitted(self, value: Any) -> Any:
        if not self._first.is_weak:
            return value
        given = _Language.same_type(self._name, self._first, value)
        widens = given.dtype in _WIDEST and given.dtype != self._start.dtype
        if _is_provisional(given):
            learns = self._is_weak
        else:
            learns = not given.is_weak and (self._is_weak or self._is_provisional or widens)
        if learns:
            self._learnt[self._key] = (given.dtype, _is_provisional(given))
            raise Retry
        return given if self._is_provisional else astype(given, self._start.dtype)
