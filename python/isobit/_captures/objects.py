"""The kinds of Python object that a function can capture, and how to read and compare each."""

import collections
import contextvars
import enum
import functools
import operator
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import Array, _Version

#: What a read gives if there is nothing to read.
MISSING = object()

# A walk does not follow the packages below, since their own state, such as a cache, has no bearing on a result.
# For those in `_HIDING`, the same goes for all the code that they call.
_HIDING = {
    *("abc", "ast", "dis", "inspect", "linecache", "logging", "re", "traceback", "typing", "warnings", "_py_warnings"),
    *("importlib", "_frozen_importlib", "_frozen_importlib_external"),
}
_NOT_FOLLOWED = _HIDING | {"isobit", "nanobind", "numpy", "ml_dtypes", "contextlib", "enum"}
_INEXACT = (float, complex, np.inexact)
_PLAIN = {bool, int, float, complex, str, bytes, range, type(None), type(...), object}
# A walk sees all the state of an object whose class derives from these, so an equal object can take its place.
TRANSPARENT = {object, tuple, list, dict, collections.OrderedDict, types.SimpleNamespace}
NESTING = (types.SimpleNamespace, tuple, list, dict, collections.deque)
_CLASS_MADE_IN_PYTHON, _IMMUTABLE_CLASS = 1 << 9, 1 << 8


def module_of(kind: type) -> str:
    """The name of a class's module. It is empty for Cython's class of functions, which has a descriptor there."""
    return name if isinstance(name := kind.__module__, str) else ""


def is_followed(module: str) -> bool:
    return module.partition(".")[0] not in _NOT_FOLLOWED


def hides_its_calls(module: str) -> bool:
    return module.partition(".")[0] in _HIDING


def is_equal(a: Any, b: Any) -> bool:
    """Tells 1 from 1.0 and 0.0 from -0.0, and counts a NaN as equal to itself."""
    if type(a) is not type(b) or type(a).__hash__ is None:
        return False
    if isinstance(a, _INEXACT):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, tuple):
        return len(a) == len(b) and all(x is y or is_equal(x, y) for x, y in zip(a, b, strict=True))
    return (a == b) is True or (isinstance(a, np.generic) and bool(a == b))


def is_plain(value: Any) -> bool:
    kind = type(value)
    return kind in _PLAIN or issubclass(kind, np.number | np.bool_)


def is_python_class(kind: type) -> bool:
    flags = kind.__flags__ & (_CLASS_MADE_IN_PYTHON | _IMMUTABLE_CLASS)
    return flags == _CLASS_MADE_IN_PYTHON and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def is_replaceable(kind: type) -> bool:
    if kind in (types.MethodType, functools.partial, np.ndarray):
        return True
    if issubclass(kind, enum.Enum):
        return False
    return is_followed(module_of(kind)) and all(base in TRANSPARENT or is_python_class(base) for base in kind.__mro__)


def attributes_of(owner: object) -> Any:
    return object.__getattribute__(owner, "__dict__")


def slot_of(owner: object, name: str, _: object) -> Any:
    return object.__getattribute__(owner, name)


def _referent(proxy: Any) -> Any:
    return proxy.__repr__.__self__


def receiver_of(method: Any) -> Any:
    return None if isinstance(method.__self__, types.ModuleType) else method.__self__


# How to reach what an object of one of these types holds.
PARTS: dict[type, Sequence[Callable[[Any], Any]]] = {
    types.MethodType: [operator.attrgetter("__func__"), operator.attrgetter("__self__")],
    types.BuiltinMethodType: [receiver_of],
    staticmethod: [operator.attrgetter("__func__")],
    classmethod: [operator.attrgetter("__func__")],
    enum.Enum: [operator.attrgetter("_value_")],
    property: [operator.attrgetter("fget")],
    functools.partial: [operator.attrgetter(name) for name in ("func", "args", "keywords")],
    weakref.ref: [weakref.ref.__call__],
    weakref.ProxyType: [_referent],
    weakref.CallableProxyType: [_referent],
    contextvars.ContextVar: [contextvars.ContextVar.get],
}


def is_polynomial(kind: type) -> bool:
    """NumPy's code is not followed, but these objects of its own hold a user's numbers."""
    return kind is np.poly1d or module_of(kind).startswith("numpy.polynomial")


def namespaces_in(value: Any) -> list[dict[str, Any]]:
    """The attributes of each `SimpleNamespace` in a value. `==` and `repr` read them with no Python code to watch."""
    found, seen, due = [], set(), [value]
    while due:
        each = due.pop()
        if issubclass(type(each), NESTING) and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, types.SimpleNamespace):
                found.append(each := attributes_of(each))
            due += dict.values(each) if isinstance(each, dict) else each
    return found


def _bytes_of(owner: Any) -> bytes:
    return np.ndarray.tobytes(owner) if isinstance(owner, np.ndarray) else memoryview(owner).tobytes()


def itself(value: object) -> object:
    return value


def attempt(reader: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return reader(*arguments)
    except Exception:
        return MISSING


@dataclass(eq=False)
class _Contents:
    """The bytes of a NumPy array or another buffer. Traces that saw the same ones share them."""

    data: bytes


_latest_contents: weakref.WeakValueDictionary[int, _Contents] = weakref.WeakValueDictionary()


def has_contents(owner: object, contents: _Contents) -> bool:
    return _bytes_of(owner) == contents.data


class Before:
    """What each read gave when it was first made. It keeps the owners alive, so that their ids stay theirs."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[object, Any]] = {}

    def once(self, owner: object, question: Hashable, read: Callable[[], Any]) -> Any:
        if (id(owner), question) not in self._known:
            self._known[id(owner), question] = owner, attempt(read)
        return self._known[id(owner), question][1]

    def version(self, x: Array) -> Any:
        return self.once(x, "version", lambda: _Version(x))

    def entries(self, owner: Mapping[Any, Any] | type) -> Any:
        """The entries of a dict, or a class's own attributes."""
        return self.once(owner, "entries", lambda: dict(vars(owner) if isinstance(owner, type) else dict.items(owner)))  # type: ignore[arg-type]

    def items(self, owner: object, reader: Callable[[Any], Iterable[Any]]) -> Any:
        return self.once(owner, reader, lambda: list(reader(owner)))

    def contents(self, owner: object) -> Any:
        def read() -> _Contents:
            data, latest = _bytes_of(owner), _latest_contents.get(id(owner))
            if latest is None or latest.data != data:
                latest = _latest_contents[id(owner)] = _Contents(data)
            return latest

        return self.once(owner, "contents", read)
