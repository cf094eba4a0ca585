"""Takes the arrays and numbers out of a compiled function's arguments and results, and puts others in their places."""

import enum
import struct
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ._captures.objects import is_followed, is_plain, is_python_class, module_of
from ._core import Array, Device
from ._files import SomeArrays
from ._numbers import Numbers, is_varying, peeked, plain

#: An outline describes a nested value without its arrays and numbers. It has the value's type, and then an array's
#: number, None for a number that could vary, the outlines of a container's parts, or the plain value itself.
Outline = tuple[type, Any]
# The values that may be passed as they are. Any other could hold arrays, or change, and a trace would not know.
_PLAIN = (int, str, bytes, type(None), enum.Enum, Device, np.integer, np.bool)
_bytes_of_float = struct.Struct("d").pack


class Contents:
    """The distinct arrays, and the numbers, in nested tuples, lists and dicts."""

    def __init__(self, traced: Numbers | None = None) -> None:
        self.arrays: list[Array] = []
        #: A stand-in of `traced` is noted by its position, in a tuple.
        self.numbers: list[Any] = []
        #: Each is equal for numbers with the same bits: -0.0 equals 0.0, and NaN nothing.
        self.marks: list[Hashable] = []
        self._positions: dict[int, int] = {}
        self._traced = traced

    def outline(self, node: Any) -> Outline:
        kind = type(node)
        if kind is Array:
            position = self._positions.setdefault(id(node), len(self.arrays))
            if position == len(self.arrays):
                self.arrays.append(node)
            return kind, position
        if kind is tuple or kind is list:
            return kind, tuple(map(self.outline, node))
        if kind is dict or kind is SomeArrays:
            parts = [(key, _kind_of_key(key), self.outline(part)) for key, part in node.items()] if node else ()
            return dict, tuple(parts)
        if kind is float or (kind is int and -(2**63) <= node < 2**63):
            self.numbers.append(node)
            self.marks.append(node if kind is int else _bytes_of_float(node))
            return kind, None
        if _is_sequence(kind):
            return kind, tuple(map(self.outline, node))
        if _is_inexact(kind):
            return kind, np.asarray(node).tobytes()
        if is_varying(node):
            return self._outline_of_stand_in(node)
        if isinstance(node, _PLAIN):
            return kind, node
        raise TypeError(
            f"compile: cannot take or give a {kind.__name__}, but only isobit arrays and plain values, in tuples, "
            "lists and dicts; convert it with asarray, or let the function capture it"
        )

    def _outline_of_stand_in(self, node: Any) -> Outline:
        if node.numbers is not self._traced:
            return self.outline(plain(node))
        self.numbers.append((node.position,))
        self.marks.append((node.position,))
        return type(peeked(node)), None


def _kind_of_key(key: Hashable) -> Hashable:
    """What tells equal keys apart, such as 1 and 1.0."""
    return None if type(key) is str else (type(key), repr(key) if isinstance(key, float | complex | tuple) else None)


def _is_inexact(kind: type) -> bool:
    return kind is complex or issubclass(kind, np.inexact)


def _is_sequence(kind: type) -> bool:
    return kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def rebuild(outline: Outline, arrays: list[Array], numbers: Iterator[Any]) -> Any:
    kind, content = outline
    if kind is Array:
        return arrays[content]
    if content is None:
        return next(numbers) if kind is float or kind is int else None
    if kind is dict:
        return {key: rebuild(part, arrays, numbers) for key, _, part in content}
    if _is_sequence(kind):
        return getattr(kind, "_make", kind)(rebuild(part, arrays, numbers) for part in content)
    return kind(np.frombuffer(content, kind)[0]) if _is_inexact(kind) else content


def objects_in(outline: Outline) -> list[object]:
    """The classes and keys through which a function can read more than its arguments' values."""
    kind, content = outline
    if kind is dict:
        keys = [key for key, _, _ in content if not is_plain(key)]
        return keys + [each for _, _, part in content for each in objects_in(part)]
    if issubclass(kind, enum.Enum):
        return [content]
    parts = [each for part in content for each in objects_in(part)] if _is_sequence(kind) else []
    return [kind, *parts] if is_python_class(kind) and is_followed(module_of(kind)) else parts


def arrays_in(node: Any) -> list[Array]:
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else []
    return [node] if isinstance(node, Array) else [x for part in parts for x in arrays_in(part)]
