"""Takes a call's arguments apart, into the arrays and numbers that are passed at run time and the constants.

Of an object, only the attributes that the kernel reads count. Recordings find out which those are.
"""

import contextlib
import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._core import Array, default_dtype
from .._numbers import plain_within
from .constants import fingerprint
from .intrinsics import Number
from .objects import has_source, is_named_tuple, is_users_class
from .recording import Recording
from .structures import ABSENT, Bound, Record

#: Describes a value: a word for its kind, and what `Unpacked.inside` needs to build it.
_Form = tuple[str, Any, Any]

_CONTAINERS = (tuple, list, dict)
_WHOLE = frozenset("*")


class Reading(NamedTuple):
    """How a kernel reads its arguments. A *path* is the text that leads to a value, such as `self.grid.u`."""

    #: For the path of each object, the attributes that are read.
    attributes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    #: The paths of the numbers that are compiled in. None stands for all of them, and _WHOLE for their objects too.
    fixed: frozenset[str] | None = frozenset()


class Unread(Exception):
    """The kernel reads an attribute that was not passed."""

    def __init__(self, path: str, name: str) -> None:
        super().__init__(path, name)
        self.path, self.name = path, name


@functools.lru_cache(maxsize=256)
def is_object(kind: type) -> bool:
    """Whether instances are taken apart attribute by attribute."""
    return kind is SimpleNamespace or (
        is_users_class(kind) and not issubclass(kind, (enum.Enum, type, str, *_CONTAINERS, Number))
    )


def has_parts(value: Any) -> bool:
    """Whether a value may hold something that is passed at run time."""
    kind: Any = type(value)
    if kind in _CONTAINERS:
        return any(type(item) is Array or has_parts(item) for item in (value.values() if kind is dict else value))
    if kind is MethodType:
        return has_source(value.__func__) and has_parts(value.__self__)
    return is_object(kind) or is_named_tuple(kind) or isinstance(value, Bound)


def _own_attribute(owner: Any, name: str) -> Any:
    if isinstance(getattr(type(owner), name, None), property):
        return ABSENT
    value = getattr(owner, name, ABSENT)
    is_method = type(value) is MethodType or isinstance(value, Bound)
    return (
        ABSENT
        if is_method and value.__self__ is owner and getattr(type(owner), name, None) is value.__func__
        else value
    )


class Argument(Record):
    """An object from the caller, inside the kernel."""

    def __init__(self, kind: type, recording: Recording, path: str, read: set[tuple[str, str]]) -> None:
        super().__init__(kind, recording)
        self.fields: dict[str, Any] = {}
        self._path, self._read = path, read

    def field(self, name: str) -> Any:
        if name not in self.fields:
            raise Unread(self._path, name)
        self._read.add((self._path, name))
        return self.fields[name]


class Arguments:
    """The arguments of a call that passes only arrays and numbers."""

    key: Hashable = ()

    def __init__(self, names: list[str], passed: list[Any]) -> None:
        self.names, self.passed = names, passed
        self.constants: dict[str, Any] = {}

    def inside(self, parameters: Sequence[Any], recording: Recording) -> dict[str, Any]:
        """The values of the kernel's parameters in a recording."""
        return dict(zip(self.names, parameters, strict=True))


class Unpacked(Arguments):
    """Any call's arguments under one `Reading`. Its key tells apart the calls that could be read differently."""

    def __init__(self, names: list[str], given: Sequence[Any], static: Sequence[bool], reading: Reading) -> None:
        super().__init__([], [])
        #: The objects, by their paths.
        self.objects: dict[str, Any] = {}
        #: For the path of each number inside an argument, whether that is a *setting*: a tuple with no arrays.
        self.numbers: dict[str, bool] = {}
        #: The attributes that the latest recording has read, each with its object's path.
        self.read: set[tuple[str, str]] = set()
        self.recording: Recording
        self._attributes, self._fixed = dict(reading.attributes), reading.fixed
        self._seen: dict[int, _Form] = {}
        self._forms = {
            name: self._constant(name, value) if is_static else self._argument(name, value)
            for name, value, is_static in zip(names, given, static, strict=True)
        }
        self.key = (reading, default_dtype(), *self._forms.values())

    def _argument(self, name: str, value: Any) -> _Form:
        if isinstance(value, Array | Number):
            return self._passed(name, value)
        if self._fixed == _WHOLE:
            return self._constant(name, value)
        arrays, numbers = sum(type(each) is Array for each in self.passed), len(self.numbers)
        form = self._part(name, value)
        if isinstance(value, tuple) and arrays == sum(type(each) is Array for each in self.passed):
            self.numbers |= dict.fromkeys(list(self.numbers)[numbers:], True)
        return form

    def _passed(self, path: str, value: Any) -> _Form:
        self.names.append(path)
        self.passed.append(value)
        return "passed", len(self.passed) - 1, (value.dtype, value.ndim) if isinstance(value, Array) else type(value)

    def _constant(self, path: str, value: Any) -> _Form:
        self.constants[path] = plain_within(value)
        return "constant", path, fingerprint(self.constants[path])

    def _part(self, path: str, value: Any) -> _Form:
        kind: Any = type(value)
        if id(value) in self._seen:
            return self._seen[id(value)]
        if kind is Array:
            return self._seen.setdefault(id(value), self._passed(path, value))
        if isinstance(value, Number) and kind not in (bool, np.bool_) and not isinstance(value, enum.Enum):
            self.numbers[path] = False
            is_fixed = self._fixed is None or path in self._fixed
            return self._constant(path, value) if is_fixed else self._passed(path, value)
        if value is ABSENT:
            return "absent", None, None
        if not has_parts(value):
            return self._constant(path, value)
        if kind is MethodType or isinstance(value, Bound):
            return "method", self._constant(path, value.__func__), self._part(f"{path}.__self__", value.__self__)
        if kind not in _CONTAINERS:
            self.constants[f"type({path})"] = kind  # So that the guards cover its methods.
        if kind is dict:
            return "dict", None, tuple((key, self._part(f"{path}[{key!r}]", item)) for key, item in value.items())
        if isinstance(value, tuple | list):
            steps = (
                [f".{name}" for name in kind._fields] if is_named_tuple(kind) else [f"[{i}]" for i in range(len(value))]
            )
            parts = tuple(self._part(path + step, item) for step, item in zip(steps, value, strict=True))
            return "tuple", tuple if kind is list else kind, parts
        self.objects[path], self._seen[id(value)] = value, ("same", path, None)
        names = self._attributes.get(path, ())
        return (
            "object",
            (path, kind),
            tuple((name, self._part(f"{path}.{name}", _own_attribute(value, name))) for name in names),
        )

    def inside(self, parameters: Sequence[Any], recording: Recording) -> dict[str, Any]:
        self.read, self.recording = set(), recording
        objects: dict[str, Argument] = {}
        return {name: self._built(form, parameters, objects) for name, form in self._forms.items()}

    def _built(self, form: _Form, parameters: Sequence[Any], objects: dict[str, Argument]) -> Any:
        build = functools.partial(self._built, parameters=parameters, objects=objects)
        match form:
            case "passed", position, _:
                return parameters[position]
            case "constant", path, _:
                return self.constants[path]
            case "method", function, owner:
                return Bound(build(function), build(owner))
            case "dict", _, items:
                return {key: build(item) for key, item in items}
            case "tuple", kind, parts:
                return tuple.__new__(kind, map(build, parts))
            case "object", (path, kind), fields:
                made = objects[path] = Argument(kind, self.recording, path, self.read)
                made.fields = {name: build(field) for name, field in fields}
                return made
            case "same", path, _:
                return objects[path]
        return ABSENT

    def require_lasting(self, path: str, name: str) -> None:
        """Refuses an attribute that is a new array each time that it is read, since a store to it would be lost."""
        first, second = (_own_attribute(self.objects[path], name) for _ in range(2))
        if type(first) is Array and first is not second:
            raise TypeError(f"{path}.{name} is a new array each time that it is read; keep it in a plain attribute")


class Trial(NamedTuple):
    """A recording under one `Reading`."""

    reading: Reading
    arguments: Unpacked
    version: Any


def _explored(
    take_apart: Callable[[Reading], Unpacked], record: Callable[[Unpacked], Any], fixed: frozenset[str] | None
) -> Trial:
    """Records until just the attributes that are read are passed. Others would count, as a float64 array does."""
    wanted: set[tuple[str, str]] = set()
    may_guess = True
    while True:
        paths = sorted({path for path, _ in wanted})
        reading = Reading(
            tuple((path, tuple(sorted(name for of, name in wanted if of == path))) for path in paths), fixed
        )
        arguments = take_apart(reading)
        try:
            version = record(arguments)
        except Unread as unread:
            arguments.require_lasting(unread.path, unread.name)
            # Passing all its arrays and numbers spares most recordings.
            held = getattr(arguments.objects[unread.path], "__dict__", {}) if may_guess else {}
            guesses = [name for name, value in held.items() if isinstance(value, Array | Number)]
            wanted |= {(unread.path, name) for name in (unread.name, *guesses)}
            continue
        if arguments.read == wanted or not may_guess:
            return Trial(reading, arguments, version)
        wanted, may_guess = set(arguments.read), False


def settled(take_apart: Callable[[Reading], Unpacked], record: Callable[[Unpacked], Any]) -> Trial:
    """Finds how to read the arguments. A number inside one is passed at run time, unless it must be a constant."""
    explore = functools.partial(_explored, take_apart, record)
    try:
        best = explore(frozenset())
    except Exception:
        plain = take_apart(Reading())
        if not plain.numbers and not plain.objects:
            raise
    else:
        # A loop under a run-time `if` is not at the top level, so a setting that chooses a loop must be a constant.
        settings = [path for path, is_setting in best.arguments.numbers.items() if is_setting]
        if settings and best.arguments.recording.has_loop_in_branch:
            with contextlib.suppress(Exception):
                return _freed(explore, explore(frozenset(settings)), settings)
        return best
    try:
        best = explore(None)
    except Exception:
        # Python runs the properties of a constant, so they may contain what a kernel cannot.
        with contextlib.suppress(Exception):
            return explore(_WHOLE)
        raise
    return _freed(explore, best, list(best.arguments.numbers))


def _freed(explore: Callable[[frozenset[str]], Trial], best: Trial, paths: list[str]) -> Trial:
    """Passes at run time as many as it can of some numbers, which are all constants in `best`."""
    fixed = frozenset(paths)
    for path in paths:
        with contextlib.suppress(Exception):
            trial = explore(fixed - {path})
            keeps_loops = trial.arguments.recording.top_loops >= best.arguments.recording.top_loops
            if keeps_loops or not best.arguments.numbers[path]:
                best, fixed = trial, fixed - {path}
    return best
