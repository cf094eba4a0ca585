"""Variables for values of any form. A tuple or an object that a loop carries has a variable for each of its numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .. import tile
from .._core import DType, _is_provisional, _provisional, _Small, _Value, isdtype
from .expressions import Unset
from .intrinsics import Number, astype
from .recording import Question, Recording
from .storage import Ledger
from .structures import Instance, Record, form_of, is_run_time, kind_of, parts_of, rebuilt, seal
from .variables import ArrayVariable, Variable
from .views import View, as_view, new_array

_ZEROS = {"bool": False, "integral": 0, "real floating": 0.0, "complex floating": 0j}


@dataclass(frozen=True)
class Uncarried(Unset):
    """A tuple or an object that a loop assigns. The loop carries it only if something proves to need the old one."""

    question: Question


@dataclass(frozen=True)
class Awaited(Unset):
    """A name whose value outlives its loop. Its variable is made once an assignment has shown what it will hold."""

    question: Question
    #: What it held before the loop.
    before: Any


class Carried:
    """Holds a value with parts, or else a constant, which must stay the same."""

    def __init__(self, name: str, first: Any, recording: Recording) -> None:
        self._name, self._first, self._depth = name, first, recording.depth
        parts = parts_of(first)
        self._places = (
            None
            if parts is None
            else [place_for(f"a part of {name.removeprefix('a part of ')}", part, recording) for part in parts]
        )
        seal(first)

    def get(self) -> Any:
        return self._first if self._places is None else rebuilt([self._first], [each.get() for each in self._places])

    def set(self, value: Any) -> None:
        if self._places is None:
            if value is not self._first and not (isinstance(value, str) and value == self._first):
                raise TypeError(
                    f"{self._name} is no number, so a run-time loop or branch cannot change it; use a new name"
                )
            return
        parts = parts_of(value)
        if parts is None or form_of(value) != form_of(self._first):
            raise TypeError(
                f"{self._name} holds a {kind_of(self._first).__name__} of {len(self._places)} parts, "
                "and a run-time loop or branch must keep it so; use a new name"
            )
        if isinstance(value, Instance) and value.changing_depth <= self._depth:
            raise TypeError(
                f"{self._name} would be a second name for an object that changes; copy it with dataclasses.replace"
            )
        seal(value)
        for place, part in zip(self._places, parts, strict=True):
            place.set(part)


Place: TypeAlias = Variable | Carried


def place_for(name: str, first: Any, recording: Recording) -> Place:
    if isinstance(first, _Value | Number):
        return recording.variable(name, _Value(first))
    if isinstance(first, View | np.ndarray):
        return ArrayVariable(name, as_view(first), Ledger.current.get().new_key(("carried", name)))
    return Carried(name, first, recording)


def zero_of(dtype: DType) -> Any:
    return next(zero for kind, zero in _ZEROS.items() if isdtype(dtype, kind))


def blank_like(value: Any) -> Callable[[Recording], Any]:
    """Gives a function that makes zeros of the same form and dtypes, in any recording."""
    if isinstance(value, Number):
        return lambda _: type(value)(0)
    if isinstance(value, _Value):
        dtype, shape, is_provisional = value.dtype, value.shape, _is_provisional(value)
        if value.is_weak:
            return lambda _: zero_of(dtype)

        def zeros(_: Recording) -> Any:
            made = tile.zeros(shape, dtype) if shape else astype(0, dtype)
            return _provisional(made) if is_provisional else made

        return zeros
    if isinstance(value, View | np.ndarray):
        values = as_view(value).peek()
        sizes, element = tuple(values.shape), blank_like(values.elements[0])
        return lambda recording: new_array(_Small(sizes, [element(recording)] * math.prod(sizes)))
    parts = parts_of(value)
    if parts is None:
        if is_run_time(value):
            raise TypeError("a whole array cannot be the result of a run-time loop; keep an index instead")
        return lambda _: value
    blanks = [blank_like(part) for part in parts]
    if not isinstance(value, Record):
        return lambda recording: rebuilt([value], [each(recording) for each in blanks])
    kind, names = value.kind, value.field_names() or []

    def instance(recording: Recording) -> Instance:
        made = Instance(kind, recording)
        made.fields = {name: each(recording) for name, each in zip(names, blanks, strict=True)}
        return made

    return instance
