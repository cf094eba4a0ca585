"""Tells whether a value is of the kind that an annotation names, and puts both into words."""

import collections.abc
import numbers
import os
import reprlib
import types
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from .._core import Array, Device, DType, Stream, isdtype
from .._dtypes import dtype_of

_NOUNS: dict[object, tuple[str, str]] = {
    Array: ("an isobit array", "isobit arrays"),
    Device: ("a Device", "devices"),
    Stream: ("a Stream", "streams"),
    bool: ("True or False", "bools"),
    int: ("an integer", "integers"),
    float: ("a real number", "real numbers"),
    complex: ("a number", "numbers"),
    str: ("a string", "strings"),
    bytes: ("bytes", "bytes"),
    os.PathLike: ("a path", "paths"),
    np.ndarray: ("a NumPy array", "NumPy arrays"),
    collections.abc.Callable: ("a function", "functions"),
    collections.abc.Mapping: ("a dict", "dicts"),
    type(None): ("None", "None"),
}
_SEQUENCES = (collections.abc.Sequence, list, tuple)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | complex) or (
        isinstance(value, np.generic) and dtype_of(value.dtype) is not None
    )


def choices(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the annotation alone."""
    if get_origin(annotation) in (types.UnionType, Union):
        return get_args(annotation)
    return (type(None) if annotation is None else annotation,)


def item_annotation(annotation: Any) -> Any:
    """What a list may hold, if the annotation takes one. Otherwise None."""
    lists = (each for each in choices(annotation) if get_origin(each) in _SEQUENCES)
    return next((get_args(each)[0] for each in lists), None)


def fits(value: Any, annotation: Any) -> bool:
    if DType in choices(annotation):
        return type(None) in choices(annotation) if value is None else _is_dtype(value)
    if complex in choices(annotation) and is_number(value):
        return True
    return any(_fits_choice(value, each) for each in choices(annotation))


def _is_dtype(value: object) -> bool:
    return isinstance(value, DType) or dtype_of(value) is not None


def _fits_choice(value: Any, annotation: Any) -> bool:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Literal:
        return any(isinstance(value, type(each)) for each in parts)
    if kind in _SEQUENCES:
        if not isinstance(value, list | tuple | range | np.ndarray) or getattr(value, "ndim", 1) == 0:
            return False
        if kind is tuple and parts and ... not in parts:
            return len(value) == len(parts) and all(map(fits, value, parts))
        return not parts or all(fits(item, parts[0]) for item in value)
    if kind is int:
        return _is_one(value, "integral") or (isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**63)
    if kind is float:
        return _is_one(value, ("integral", "real floating")) or isinstance(value, numbers.Real)
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _is_one(value: object, kind: str | tuple[str, ...]) -> bool:
    """Whether it is an array of no axes, which Python converts to a number."""
    return isinstance(value, Array) and value.ndim == 0 and isdtype(value.dtype, kind)


def in_words(annotation: Any, is_plural: bool = False) -> str:
    members = list(choices(annotation))
    if DType in members:
        return "a dtype"
    if complex in members:
        members = [each for each in members if each not in (bool, int, float)]
    words = list(dict.fromkeys(_choice_in_words(each, is_plural) for each in members))
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} or {words[-1]}"


def _choice_in_words(annotation: Any, is_plural: bool) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Literal:
        return ", ".join(map(repr, parts))
    if kind in _SEQUENCES:
        noun = "pair" if kind is tuple and len(parts) == 2 and ... not in parts else "sequence"
        items = f" of {in_words(parts[0], True)}" if parts and parts[0] is not Any else ""
        return f"{noun}s{items}" if is_plural else f"a {noun}{items}"
    name = getattr(kind, "__name__", "value").lstrip("_")
    return _NOUNS.get(kind, (_one(name), f"{name}s"))[is_plural]


def _one(noun: str) -> str:
    return f"an {noun}" if noun[:1].lower() in "aeio" else f"a {noun}"


def shown(value: object) -> str:
    """A short value as it is, and otherwise its kind. An array is not evaluated."""
    if isinstance(value, Array):
        return f"an array of {value.dtype} with the shape {value.shape}"
    if isinstance(value, int) and abs(value) > 10**30:
        return "so large an integer"
    if value is None or is_number(value) or isinstance(value, str | type | DType | np.dtype):
        return repr(value) if isinstance(value, type) else reprlib.repr(value)
    kind = type(value)
    if isinstance(value, list | tuple):
        if all(isinstance(item, float | str) or (isinstance(item, int) and abs(item) < 10**30) for item in value):
            return reprlib.repr(value)
        return f"a {kind.__name__} of {' and '.join(dict.fromkeys(type(item).__name__ for item in value))} items"
    return _one(kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}")
