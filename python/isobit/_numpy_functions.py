"""Keeps NumPy's functions NumPy's own when they are given an isobit array.

Some, such as `numpy.sum`, hand the work to any object that has a method of their name. They would then give isobit's
bits and dtypes, and refuse many of their keywords. So those get the array converted, as the others do by themselves.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ._core import Array

_LOOK_FOR_METHODS = {
    *(getattr(np, name) for name in vars(Array) if name in np.__all__),
    *(np.amax, np.amin, np.around, np.moveaxis),
} - {np.shape, np.ndim, np.size}


def call_numpy(
    _: Array, function: Callable[..., Any], kinds: Collection[type], arguments: Any, keywords: Mapping[str, Any]
) -> Any:
    """The `__array_function__` of an array."""
    implementation = getattr(function, "_implementation", None)
    ordinary = (call_numpy, np.ndarray.__array_function__)
    if implementation is None or any(getattr(kind, "__array_function__", None) not in ordinary for kind in kinds):
        return NotImplemented
    if function in _LOOK_FOR_METHODS:
        arguments = [*map(_converted, arguments[:1]), *arguments[1:]]
        keywords = {name: _converted(each) if name in ("a", "val") else each for name, each in keywords.items()}
    return implementation(*arguments, **keywords)


def _converted(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Array) else value
