"""Tells when a Python value that is compiled into a kernel has changed."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ._intrinsics import Number

_CONTAINERS = (tuple, list, dict, set, np.ndarray)


def fingerprint(value: Any) -> Any:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, inside containers too."""
    if isinstance(value, Number):
        return type(value), repr(value)
    if isinstance(value, tuple | list | dict | set):
        return type(value), *map(fingerprint, value.items() if isinstance(value, dict) else value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value), *(fingerprint(getattr(value, each.name, None)) for each in dataclasses.fields(value))
    return value if isinstance(value, Hashable) else id(value)


class Captures:
    """The names and attributes that a recording has read from outside its kernel."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, str], tuple[Callable[[], Any], Any, Any]] = {}

    def read(self, owner: object, name: str, reader: Callable[[], Any]) -> Any:
        """`reader` keeps `owner` alive."""
        value = reader()
        if (id(owner), name) not in self._seen:
            # While it is the same object, only a container can have changed.
            stable = object() if isinstance(value, _CONTAINERS) else value
            self._seen[id(owner), name] = (reader, stable, fingerprint(value))
        return value

    def are_current(self) -> bool:
        for reader, stable, known in tuple(self._seen.values()):
            if (now := reader()) is not stable and fingerprint(now) != known:
                return False
        return True
