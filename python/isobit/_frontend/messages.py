"""A kernel's `print`, `assert` and `raise`. The device sends back numbers, and Python makes the text."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import Array, DType, _Language, _Value, reshape
from .._host import asarray
from .intrinsics import Traced
from .places import zero_of
from .recording import Recording
from .structures import Deferred, is_run_time, on_host
from .views import View, as_small, is_array

_keys = itertools.count()


class _Narrow(float):
    """A float of 32 bits or fewer. It shows the fewest digits that tell it from the other float32 values."""

    def __repr__(self) -> str:
        return repr(_shortened(self))

    def __format__(self, spec: str) -> str:
        asks_for_digits = "." in spec or spec.endswith(tuple("eEfFgGn%"))
        return format(float(self) if asks_for_digits else _shortened(self), spec)


def _shortened(x: float) -> float:
    return float(np.format_float_scientific(np.float32(x)))


def _shown(number: Any, dtype: DType) -> Any:
    if dtype == DType.complex64:
        return complex(_shortened(number.real), _shortened(number.imag))
    return _Narrow(number) if isinstance(number, float) and dtype != DType.float64 else number


def deferred(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls a function that makes text: now if it can, and otherwise when the numbers are known."""
    call = later(function, *arguments, **keywords)
    return call if is_run_time(call.arguments) else function(*arguments, **keywords)


def later(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Deferred:
    if not keywords:
        return Deferred(function, arguments)
    return Deferred(_with_keywords, (function, arguments, tuple(keywords.items())))


def _with_keywords(function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> Any:
    return function(*arguments, **dict(keywords))


def joined(*pieces: str) -> str:
    return "".join(pieces)


def _each_formatted(items: Any, spec: str) -> str:
    if not isinstance(items, list):
        return format(items, spec)
    return f"[{' '.join(_each_formatted(item, spec) for item in items)}]"


def formatted(value: Any, conversion: int, spec: str) -> str:
    """One field of an f-string."""
    if isinstance(value, Array) and spec and conversion < 0:
        return _each_formatted(value.tolist(), spec)
    convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion)
    return format(convert(value) if convert else value, spec)


def located(error: BaseException, location: str) -> BaseException:
    """Adds the user's line to an error that has none yet."""
    if not hasattr(error, "kernel_location"):
        vars(error)["kernel_location"] = location
        error.args = (f"{error}\n  at {location}",)
        if isinstance(error, SyntaxError):
            error.msg = error.args[0]
    return error


def fail(error: Any, location: str) -> None:
    raise located(error, location) from None


def send(recording: Recording, action: Deferred, *, stops: bool = False) -> None:
    """Records that the host makes a call each time that the kernel gets here."""
    values: list[_Value] = []

    def leaf(part: Any) -> Callable[[Sequence[Any]], Any]:
        if not isinstance(part, Traced | View):
            return lambda _: part
        small, first = as_small(part) if is_array(part) else None, len(values)
        values.extend([_Value(part)] if small is None else small.elements)
        if small is None:
            dtype = values[first].dtype
            return lambda numbers: _shown(numbers[first], dtype)
        dtype, shape, end = small.dtype, tuple(small.shape), len(values)
        return lambda numbers: reshape(asarray(numbers[first:end], dtype=dtype, device="cpu"), shape)

    key, arguments = str(next(_keys)), on_host(action.arguments, leaf)
    # A format that does not fit is refused now, and not by the first call that happens to reach it.
    arguments([zero_of(value.dtype) for value in values])
    function = action.function
    recording.messages[key] = lambda numbers: function(*arguments(numbers))
    (_Language.stop if stops else _Language.print)(key, values)
