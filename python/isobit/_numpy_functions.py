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
    if function in _LOOK_FOR_METHODS:
        if arguments and isinstance(arguments[0], Array):
            return function(np.asarray(arguments[0]), *arguments[1:], **keywords)
        for name in ("a", "val"):
            if isinstance(keywords.get(name), Array):
                return function(*arguments, **{**keywords, name: np.asarray(keywords[name])})
    implementation = getattr(function, "_implementation", None)
    ordinary = (call_numpy, np.ndarray.__array_function__)
    if implementation is None or any(getattr(kind, "__array_function__", None) not in ordinary for kind in kinds):
        return NotImplemented
    return implementation(*arguments, **keywords)
