"""The values of a kernel that are made of others: tuples, objects, and text. No device ever sees one whole."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .intrinsics import Traced
from .recording import Recording
from .views import Listed, View

#: Stands for an attribute that an object does not hold itself.
ABSENT: Any = object()


@dataclass(eq=False)
class Bound:
    """A method with its object."""

    function: Any
    owner: Any

    @property
    def __func__(self) -> Any:
        return self.function

    @property
    def __self__(self) -> Any:
        return self.owner


@dataclass(eq=False)
class Deferred:
    """A call that the host makes when it has the kernel's numbers, such as one that formats an f-string."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("text with run-time values is only for print, assert and raise; test the numbers themselves")

    __bool__ = __eq__ = __len__ = _refuse
    __hash__ = object.__hash__


class Record(abc.ABC):
    """Stands for an instance of a user's class."""

    def __init__(self, kind: type, recording: Recording) -> None:
        self.kind, self.recording = kind, recording

    @abc.abstractmethod
    def field(self, name: str) -> Any:
        """Gives ABSENT for what only the class can supply."""

    def field_names(self) -> list[str] | None:
        """Gives None unless the fields are all that there is to the object."""
        return [each.name for each in dataclasses.fields(self.kind)] if dataclasses.is_dataclass(self.kind) else None

    def __bool__(self) -> bool:
        if hasattr(self.kind, "__bool__") or hasattr(self.kind, "__len__"):
            raise TypeError(f"a kernel cannot test a {self.kind.__name__} for truth; test one of its fields")
        return True

    def __eq__(self, other: object) -> bool:
        raise TypeError(f"a kernel cannot look a {self.kind.__name__} up; use one of its fields")

    __hash__ = object.__hash__


class Instance(Record):
    """An object that the kernel has made. A field that changes in a run-time loop or branch is a variable."""

    def __init__(self, kind: type, recording: Recording) -> None:
        super().__init__(kind, recording)
        self.fields: dict[str, Any] = {}
        self.depth = recording.depth
        self.changes = recording.question()
        #: It has been copied, or is a copy. In Python the two would be one object, so neither may change any more.
        self.is_sealed = False
        #: The least depth of an object with variables that this one may be.
        self.changing_depth = math.inf

    def field(self, name: str) -> Any:
        value = self.fields.get(name, ABSENT)
        return value.get() if self.changes.answer_for(name) and value is not ABSENT else value

    def field_names(self) -> list[str]:
        return list(self.fields)


def kind_of(value: Any) -> type:
    return value.kind if isinstance(value, Record) else list if type(value) is Listed else type(value)


def parts_of(value: Any) -> Sequence[Any] | None:
    """Gives None for a value that has no parts."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Deferred):
        return value.arguments
    if isinstance(value, Record) and (names := value.field_names()) is not None:
        return [value.field(name) for name in names]
    return None


def form_of(value: Any) -> Any:
    """What two values with parts must share for a variable to hold either."""
    if isinstance(value, Record):
        return value.kind, value.field_names()
    kind = value.function if isinstance(value, Deferred) else tuple if kind_of(value) is list else type(value)
    return kind, len(parts_of(value) or ())


def seal(value: Any) -> None:
    if isinstance(value, Instance):
        value.is_sealed = True


def rebuilt(models: Sequence[Any], parts: Sequence[Any]) -> Any:
    """A value like the first model, with other parts. It stands for whichever of the models it is at run time."""
    model = models[0]
    if isinstance(model, Deferred):
        return Deferred(model.function, tuple(parts))
    if not isinstance(model, Record):
        return list(parts) if isinstance(model, list) else tuple.__new__(type(model), parts)
    copy = Instance(model.kind, model.recording)
    copy.fields, copy.is_sealed = dict(zip(model.field_names() or (), parts, strict=True)), True
    for each in models:
        seal(each)
        if isinstance(each, Instance):
            copy.changing_depth = min(copy.changing_depth, each.changing_depth)
    return copy


def is_run_time(value: Any) -> bool:
    """Whether any part of a value is known only when the kernel runs."""
    if isinstance(value, tuple | list):
        return any(map(is_run_time, value))
    return isinstance(value, Traced | View | Record | Deferred)


def on_host(value: Any, leaf: Callable[[Any], Callable[[Sequence[Any]], Any]]) -> Callable[[Sequence[Any]], Any]:
    """Gives a function that makes a value in Python from what a call brings back. `leaf` does so for one part."""
    parts = parts_of(value)
    if parts is None:
        if isinstance(value, Record):
            raise TypeError(
                f"a kernel cannot return or print a whole {value.kind.__name__} that it was given; name its attributes"
            )
        return leaf(value)
    make: Callable[..., Any]
    if isinstance(value, Deferred):
        make = value.function
    else:
        make = functools.partial(_made, kind_of(value), value.field_names() if isinstance(value, Record) else None)
    makers = [on_host(part, leaf) for part in parts]
    return lambda results: make(*[each(results) for each in makers])


def _made(kind: Any, names: list[str] | None, *parts: Any) -> Any:
    if names is None:
        return list(parts) if kind is list else tuple.__new__(kind, parts)
    made = object.__new__(kind)
    for name, part in zip(names, parts, strict=True):
        object.__setattr__(made, name, part)
    return made
