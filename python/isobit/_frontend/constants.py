"""Tells the constants that are compiled into a kernel apart."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from .intrinsics import Number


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
