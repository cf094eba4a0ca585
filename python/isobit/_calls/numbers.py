"""Calls a function with arrays in the place of the numbers that it was given, or with numbers in that of arrays."""

from collections.abc import Callable, Iterator
from inspect import BoundArguments, Parameter
from typing import Any

import numpy as np

from .. import _core
from .._core import Array, DType
from .._dtypes import dtype_of
from .._numbers import plain
from .complaints import each_value, takes_numbers_for_arrays
from .kinds import choices, fits, is_number, item_annotation

#: Takes a number, and whether its parameter needs an array. Gives what to pass.
_Convert = Callable[[Any, bool], Any]

_WIDE = (DType.float64, DType.complex128)
_INEXACT = ("real floating", "complex floating")


def _leaves(value: Any) -> Iterator[Any]:
    return (leaf for item in value for leaf in _leaves(item)) if isinstance(value, list | tuple) else iter([value])


def _converted(value: Any, annotation: Any, convert: _Convert) -> Any:
    if is_number(value) and Array in choices(annotation):
        # In a parameter such as `repeats`, an integer means something else than an array does.
        is_operand = complex in choices(annotation)
        return convert(value, not is_operand) if is_operand or not fits(value, annotation) else value
    if isinstance(value, list | tuple) and item_annotation(annotation) is Array:
        return [_converted(item, Array, convert) for item in value]
    return value


def _with(call: BoundArguments, convert: _Convert) -> BoundArguments:
    arguments = dict(call.arguments)
    for name, value in arguments.items():
        parameter = call.signature.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            arguments[name] = tuple(_converted(each, parameter.annotation, convert) for each in value)
        elif takes_numbers_for_arrays(parameter):
            arguments[name] = _converted(value, parameter.annotation, convert)
    return BoundArguments(call.signature, arguments)


def _is_inexact(dtype: DType) -> bool:
    return _core.isdtype(dtype, _INEXACT)


def _own_dtype(number: Any) -> DType:
    """The dtype that NumPy would give it."""
    if isinstance(number, int) and 2**63 <= number < 2**64:
        return DType.uint64
    kinds = (kind for kind in (bool, int, float, complex) if isinstance(number, kind))
    dtype = dtype_of(number.dtype if isinstance(number, np.generic) else next(kinds))
    assert dtype is not None
    return dtype


class NumbersCall:
    """A call that has numbers where the function takes arrays."""

    def __init__(self, function: Callable[..., Any], call: BoundArguments) -> None:
        self._function, self._call = function, call
        self._arrays = [leaf for leaf in _leaves(list(call.arguments.values())) if isinstance(leaf, Array)]
        self._numbers: list[tuple[Any, bool]] = []
        _with(call, lambda *number: self._numbers.append(number))

    def is_needed(self) -> bool:
        return any(needs_array or not self._arrays for _, needs_array in self._numbers)

    def result(self) -> Any:
        if self._arrays or self._call.arguments.get("device") is not None:
            return self._on_device()
        with _core.options(jit="never"):
            numbers = _core._outside_trace(self._as_numbers)
        return numbers[0] if numbers else self._on_device()

    def _run(self, convert: _Convert) -> Any:
        call = _with(self._call, convert)
        return self._function(*call.args, **call.kwargs)

    def _on_device(self) -> Any:
        """Each number becomes an array beside the call's others, or with none as `asarray` would make it."""
        deciding = [x for x in self._arrays if _is_inexact(x.dtype)] or self._arrays[:1]
        device = self._arrays[0].device if self._arrays else None

        def convert(number: Any, needs_array: bool) -> Any:
            if not needs_array:
                return number
            if deciding:
                return _core.full((), number, _core.result_type(*deciding, number), device=device)
            return _core.full((), number, _own_dtype(number) if isinstance(number, np.generic) else None)

        return self._run(convert)

    def _as_numbers(self) -> tuple[Any] | None:
        """The result as NumPy's scalars, inside a tuple. None if it has axes."""
        dtypes = [_own_dtype(number) for number, _ in self._numbers]
        is_narrow = any(_is_inexact(dtype) and dtype not in _WIDE for dtype in dtypes)
        # As in NumPy, a Python number takes the dtype of a NumPy scalar that it meets.
        has_scalars = any(isinstance(number, np.generic) for number, _ in self._numbers)

        def convert(number: Any, needs_array: bool, widens: bool = False) -> Any:
            number, dtype = plain(number), _own_dtype(number)
            is_weak = has_scalars and not isinstance(number, np.generic) and (is_narrow or not _is_inexact(dtype))
            if is_weak and not needs_array:
                return number
            return _core.full((), number, DType.float64 if widens and not _is_inexact(dtype) else dtype, device="cpu")

        result = self._run(convert)
        arrays = [leaf for leaf in _leaves(result) if isinstance(leaf, Array)]
        if any(x.ndim for x in arrays):
            return None
        names_dtype = any(
            value is not None and DType in choices(parameter.annotation)
            for parameter, value in each_value(self._call.signature, self._call.arguments)
        )
        # Integers have become the default float, which here is float64.
        if not is_narrow and not names_dtype and any(_is_inexact(x.dtype) and x.dtype not in _WIDE for x in arrays):
            result = self._run(lambda number, needs_array: convert(number, needs_array, widens=True))
        return (_as_scalars(result),)


def read_numbers(call: BoundArguments) -> bool:
    """The other way round: reads each array of no axes that is given for a number, as in `linspace(x.min(), 1, 9)`.

    The result then goes to that array's device. It tells whether there was any.
    """
    parameters = call.signature.parameters
    arrays = {
        name: value
        for name, value in call.arguments.items()
        if isinstance(value, Array) and value.ndim == 0
        if complex in (taken := choices(parameters[name].annotation)) and Array not in taken
    }
    for name, x in arrays.items():
        call.arguments[name] = np.asarray(x)[()] if x.dtype in _WIDE else x.item()
        if "device" in parameters and call.arguments.get("device") is None:
            call.arguments["device"] = x.device
    return bool(arrays)


def _as_scalars(result: Any) -> Any:
    if isinstance(result, tuple):
        return getattr(type(result), "_make", tuple)(map(_as_scalars, result))
    return np.asarray(result)[()] if isinstance(result, Array) else result
