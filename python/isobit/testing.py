"""Assertions for tests of results that must have the same bits."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._core import Array
from ._dtypes import dtype_of
from ._host import as_numpy, from_dlpack

__all__ = ["assert_same_bits"]


def assert_same_bits(actual: object, expected: object, label: object = "") -> None:
    """Raises an `AssertionError` unless the two have the same shapes, dtypes and bits. So -0 differs from +0.

    Each is an array of isobit on any device, of NumPy or of another library, or a number, or any nest of those in
    tuples, lists, dicts and dataclasses. A Python number, or a list of them, counts as the array that NumPy makes of
    it. The error starts with `label`. It counts the differences, and shows the first with its distance in ULP.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    difference = next(_differences(actual, expected, ""), None)
    if difference is not None:
        raise AssertionError(difference if label == "" else f"{label}: {difference}")


def _parts(nest: Any) -> dict[str, Any] | None:
    """A container's parts, each under the text that selects it."""
    if isinstance(nest, Mapping):
        return {f"[{key!r}]": part for key, part in nest.items()}
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return {f".{field.name}": getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return {f"[{i}]": part for i, part in enumerate(nest)} if isinstance(nest, list | tuple) else None


def _differences(actual: Any, expected: Any, path: str) -> Iterator[str]:
    place = f"in {path}, " if path else ""
    ours, theirs = _parts(actual), _parts(expected)
    if ours is not None and theirs is not None:
        if ours.keys() != theirs.keys():
            only = next(key for key in (*ours, *theirs) if (key in ours) != (key in theirs))
            side = "actual" if only in ours else "expected"
            yield f"{place}there are {len(ours)} parts, and {len(theirs)} were expected; only {side} has {only}"
        for key in ours:
            yield from _differences(ours[key], theirs[key], path + key)
    elif any(each is None or isinstance(each, str | bytes) for each in (actual, expected)):
        if not isinstance(actual, type(expected)) or actual != expected:
            yield f"{place}there is {actual!r}, and {expected!r} was expected"
    elif any(_parts(each) is not None and not isinstance(each, list | tuple) for each in (actual, expected)):
        yield f"{place}there is a {type(actual).__name__}, and a {type(expected).__name__} was expected"
    elif not all(map(_is_rectangular, (actual, expected))):
        yield f"{place}one is a single array, and the other has parts that do not make one"
    elif difference := _array_difference(_on_host(actual), _on_host(expected)):
        yield place + difference


def _is_rectangular(x: Any) -> bool:
    try:
        return not isinstance(x, list | tuple) or np.ndim(x) > 0
    except ValueError:
        return False


def _on_host(x: Any) -> np.ndarray:
    # A tensor that needs a gradient gives its memory only once it is detached.
    is_foreign = hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray | Array)
    data = as_numpy("assert_same_bits", from_dlpack(x.detach() if hasattr(x, "detach") else x) if is_foreign else x)
    if dtype_of(data.dtype.newbyteorder("=")) is None:
        raise TypeError(
            f"assert_same_bits: cannot compare the bits of a {type(x).__name__} that holds {data.dtype}; "
            "pass arrays or numbers, or tuples, lists, dicts or dataclasses of them"
        )
    return data.astype(data.dtype.newbyteorder("="), copy=False)


def _array_difference(actual: np.ndarray, expected: np.ndarray) -> str | None:
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, and {expected.shape} was expected"
    if actual.dtype != expected.dtype:
        return f"the dtype is {actual.dtype}, and {expected.dtype} was expected"
    ours, theirs = _words(actual), _words(expected)
    wrong = np.flatnonzero((ours != theirs).any(axis=1))
    if not len(wrong):
        return None
    first = wrong[0]
    index = tuple(map(int, np.unravel_index(first, actual.shape)))
    a, b = actual[index], expected[index]
    return (
        f"{len(wrong)} of {actual.size} elements differ; the first is at {index}, where {a!s} ({_hex(ours[first])}) "
        f"is not the expected {b!s} ({_hex(theirs[first])}): {_distance(a, b)}"
    )


def _words(x: np.ndarray) -> np.ndarray:
    """A row of unsigned integers for each element. That of a complex number has two."""
    parts = 2 if x.dtype.kind == "c" else 1
    return np.ravel(x).view(f"u{x.itemsize // parts}").reshape(x.size, parts)


def _hex(words: np.ndarray) -> str:
    return ", ".join(f"0x{int(word):0{2 * words.itemsize}x}" for word in words)


def _distance(a: Any, b: Any) -> str:
    if a.dtype.kind == "c":
        return f"in the real parts, {_distance(a.real, b.real)}; in the imaginary parts, {_distance(a.imag, b.imag)}"
    if a.dtype.kind in "biu":
        return f"they are {abs(int(a) - int(b))} apart"
    bits = [int(_words(np.asarray(each))[0, 0]) for each in (a, b)]
    if bits[0] != bits[1] and (a != a or b != b):
        return "they are different NaNs" if a != a and b != b else "only one is NaN"
    sign = 1 << (8 * a.itemsize - 1)
    # Floats of one sign are in the order of their bits.
    ranks = [sign - each if each & sign else each for each in bits]
    if bits[0] != bits[1] and ranks[0] == ranks[1]:
        return "they are 0 ULP apart, but zeros of opposite signs"
    return f"they are {abs(ranks[0] - ranks[1])} ULP apart"
