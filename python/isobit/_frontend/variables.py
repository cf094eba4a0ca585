"""A kernel's variables: the names whose values change at run time, because a loop assigns them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

from .._core import DType, _has_float64, _is_provisional, _Language, _provisional, _Small, _Value, _Variable
from .aliases import NO_SWAP, Access, History, Part
from .intrinsics import apply, astype
from .storage import InBuffer, Ledger, Local, Retry
from .views import MOST_COPIED, View, as_small, as_view, is_array

_WIDEST = (DType.uint64, DType.float64, DType.complex128)


class Variable:
    """A variable that starts from a Python number, as in `total = 0.0`, learns its dtype from what is assigned to it.

    Until then a float is weak: like a Python number, it takes the dtype of the other operand.
    """

    def __init__(self, name: str, first: _Value, number: Hashable, learnt: dict[Any, Any]) -> None:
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


class ArrayVariable(Variable):
    """A name that a loop gives one small array after another. It has a variable for each element."""

    def __init__(self, name: str, first: View, key: Hashable) -> None:
        ledger = Ledger.current.get()
        self._name, self._shape = name, tuple(_Small.fixed_size("a whole array", size) for size in first.shape)
        if math.prod(self._shape) > MOST_COPIED:
            raise TypeError(
                f"{name} has the shape {self._shape}, and a loop can assign arrays of up to {MOST_COPIED} elements; "
                f"store into it instead, as in `{name}[:] = ...`. {NO_SWAP}"
            )
        self._history = ledger.added(History())
        self._elements = [Variable(name, x, (key, k), ledger.learnt) for k, x in enumerate(first.peek().elements)]
        first.note_copy_in(self._history)

    def get(self) -> Any:
        held = Local(_Small(self._shape, [each.get() for each in self._elements]), self._name)
        held.note_held_by(self._history)
        held.on_store = lambda position, x: self._elements[position].set(x)
        return View.of(held)

    def set(self, value: Any) -> None:
        values = (view := as_view(value)).peek() if is_array(value) else None
        if values is None or values.shape != self._shape:
            raise TypeError(
                f"{self._name} holds an array of {self._shape}, and a loop must keep it so; use a new name, or "
                f"store into it, as in {self._name}[:] = ..."
            )
        view.note_copy_in(self._note_assignment())
        for variable, element in zip(self._elements, values.elements, strict=True):
            variable.set(element)

    def update(self, op: str, operand: Any) -> None:
        """`v = op(v, operand)`."""
        self._update_elements(op, operand)
        self._note_assignment()

    def update_in_place(self, op: str, operand: Any) -> None:
        self._update_elements(op, operand).changes.append(Access(Part()))

    def _note_assignment(self) -> History:
        self._history.note_assignment(assigned := Ledger.current.get().added(History()))
        return assigned

    def _update_elements(self, op: str, operand: Any) -> History:
        """It reads no variable, so a loop can reduce into them."""
        for variable, element in zip(self._elements, as_small(operand).broadcast_to(self._shape).elements, strict=True):
            variable.update(op, element)
        held = Ledger.current.get().added(History())
        held.note_held_by(self._history)
        held.uses.append(Access(Part()))
        return held


@dataclass(frozen=True)
class Uncopied:
    """An array's name that a loop or a branch assigns. It gets a copy only if something proves to need that."""

    key: Hashable

    def learn(self) -> NoReturn:
        Ledger.current.get().learn(self.key, True)


def array_in_loop(name: str, first: Any) -> ArrayVariable | Uncopied:
    ledger = Ledger.current.get()
    key = ledger.new_key(("carried", name))
    return ArrayVariable(name, as_view(first), key) if key in ledger.learnt else Uncopied(key)


def postponed_choice(name: str, a: Any, b: Any) -> Uncopied | None:
    """A choice between rows of two arrays fixes their sizes, so it waits for something to need it."""
    if not (is_array(a) and is_array(b) and name.isidentifier()) or a is b:
        return None
    storages = {as_view(x).storage for x in (a, b)}
    if len(storages) == 1 or not any(isinstance(each, InBuffer) for each in storages):
        return None
    ledger = Ledger.current.get()
    return None if (key := ledger.new_key(("chosen", name))) in ledger.learnt else Uncopied(key)
