"""Python numbers that may differ in each replay of a trace.

The traced code gets a `Varying` in the place of such a number. Where that meets an array, it becomes an argument of a
launch. Arithmetic on it is noted, and each replay repeats it. A comparison is noted too, and the trace holds
while the answer stays. Any other look at its value *fixes* the number: the trace holds for that value alone.
"""

import contextlib
import math
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ._bytecode import handlers, step_at, steps
from ._captures.usage import usage_of
from ._core import Array, _VaryingNumber

# These treat a stand-in unlike a number, and never ask it. From Python 3.12 on, `sum` adds true floats more exactly.
_TELLING: dict[str, object] = {"type": type, "id": id}
if sys.version_info >= (3, 12):
    _TELLING |= {"sum": sum, "sumprod": math.sumprod}
# The same, as attributes. Serialisers such as `json.dumps` look at the true type, and may then fall back to text.
_TELLING_NAMES = {"type", "sumprod", "dump", "dumps"}
# A function that is written in C may refuse a stand-in, and the code may catch that.
_CATCHES_REFUSAL = {"TypeError", "Exception", "BaseException"}
_MATCHES_EXCEPTION = {"CHECK_EXC_MATCH", "JUMP_IF_NOT_EXC_MATCH"}


def could_tell_stand_ins(code: Mapping[CodeType, Mapping[str, Any]]) -> bool:
    """Whether some code, each with its globals, could act otherwise for a `Varying`, with no error and no read."""
    for each, names in code.items():
        used = usage_of(each).globals
        values = [names.get(name, _TELLING.get(name)) for name in used]
        if any(value is telling for value in values for telling in _TELLING.values()):
            return True
        if not _TELLING_NAMES.isdisjoint(each.co_names) or _catches_refusal(each) or _asks_for_own_attribute(each):
            return True
    return False


def _catches_refusal(code: CodeType) -> bool:
    all_steps = steps(code)
    for _, offset in handlers(code):
        first = step_at(code, offset)
        # A bare `except` starts by dropping the exception.
        if all_steps[first + (all_steps[first].operation == "PUSH_EXC_INFO")].operation == "POP_TOP":
            return True
    if not usage_of(code).globals & _CATCHES_REFUSAL:
        return False
    return "suppress" in code.co_names or any(step.operation in _MATCHES_EXCEPTION for step in all_steps)


def _asks_for_own_attribute(code: CodeType) -> bool:
    """As `hasattr(x, "__array__")` does."""
    if {"hasattr", "getattr"}.isdisjoint(code.co_names):
        return False
    names = (each for each in code.co_consts if type(each) is str)
    return any(hasattr(VaryingInt, name) and not (hasattr(0, name) and hasattr(0.0, name)) for name in names)


def can_vary(value: object) -> bool:
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


class _Step(NamedTuple):
    function: Callable[..., Any]
    # These are positions among the values.
    operands: tuple[int, ...]
    result: int


class Numbers:
    """The values of one trace: first the given ones, and then all that it makes from them."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._given_count = len(given)
        # A trace must not keep alive what is no number.
        self._values = [each if can_vary(each) else None for each in given]
        # For each value, the given ones that it depends on.
        self._sources = [frozenset([position]) for position in range(len(given))]
        self._steps: list[_Step] = []
        self._fetches: list[tuple[int, Callable[[Sequence[Any]], Any]]] = []
        self._read: set[int] = set()
        self._stand_ins: list[weakref.ref[Varying]] = []
        self._thread: int | None = threading.get_ident()

    def given(self, position: int) -> Any:
        return _varying(self, position)

    def fetched(self, fetch: Callable[[Sequence[Any]], Any], example: float) -> Any:
        """A number that each replay gets by calling `fetch` with the given values. It may only meet arrays."""
        position = self._add(example, frozenset())
        self._fetches.append((position, fetch))
        return _varying(self, position)

    def fixed(self, read_by_arrays: Iterable[int] = ()) -> set[int]:
        """The positions of the given numbers for whose present values alone the trace holds."""
        read = self._read.union(read_by_arrays)
        assert not any(position in read for position, _ in self._fetches)
        return {source for position in read for source in self._sources[position]}

    def compared(self) -> set[int]:
        """The positions of the given numbers on which the traced code's way may depend."""
        answers = (step.result for step in self._steps if type(self._values[step.result]) is bool)
        return {source for position in answers for source in self._sources[position]}

    def close(self) -> None:
        """Ends the trace. From then on, a stand-in acts as the plain number."""
        self._thread = None

    @property
    def is_tracing(self) -> bool:
        """Whether the calling thread is the one that traces. No other's launches are noted."""
        return self._thread == threading.get_ident()

    def stand_ins(self) -> "list[Varying]":
        """Those that something still holds."""
        self._stand_ins = [each for each in self._stand_ins if each() is not None]
        return [x for each in self._stand_ins if (x := each()) is not None]

    @property
    def are_all_given(self) -> bool:
        return len(self._values) == self._given_count

    def evaluate(self, given: Sequence[Any]) -> list[Any] | None:
        """All the values, for other given ones of the same types. None if the traced code would take another way."""
        values = [*given, *self._values[self._given_count :]]
        for function, operands, position in self._steps:
            try:
                result = function(*map(values.__getitem__, operands))
            except (ArithmeticError, ValueError):
                return None
            traced = values[position]
            if type(result) is not type(traced) or not (result is traced if type(traced) is bool else can_vary(result)):
                return None
            values[position] = result
        for position, fetch in self._fetches:
            values[position] = fetch(given)
        return values

    def peek(self, position: int) -> Any:
        """The value in the trace, for a caller whose outcome does not depend on it."""
        return self._values[position]

    def read(self, position: int) -> Any:
        self._read.add(position)
        return self._values[position]

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Each operand is a plain number, or a `Varying` of these."""
        result = None
        # An error is raised again below, where it fixes the operands: the traced code may catch it.
        with contextlib.suppress(Exception):
            result = function(*map(peeked, operands))
        if not self.is_tracing or (type(result) is not bool and not can_vary(result)):
            return function(*map(plain, operands))
        positions = tuple(x.position if is_varying(x) else self._add(x, frozenset()) for x in operands)
        position = self._add(result, frozenset().union(*(self._sources[each] for each in positions)))
        self._steps.append(_Step(function, positions, position))
        return result if type(result) is bool else _varying(self, position)

    def _add(self, value: Any, sources: frozenset[int]) -> int:
        self._values.append(value)
        self._sources.append(sources)
        return len(self._values) - 1


class Varying(_VaryingNumber):
    """Stands for a float."""

    def __init__(self, numbers: Numbers, position: int) -> None:
        super().__init__(numbers.peek(position), position)
        self.numbers = numbers
        self.position = position
        numbers._stand_ins.append(weakref.ref(self))

    def _for_arrays(self) -> Any:
        """What the bindings convert in its place."""
        return self if self.numbers.is_tracing else plain(self)

    # NumPy must get the number itself, which takes the dtype of the array that it meets.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if (
            ufunc is np.power
            and self.numbers.is_tracing
            and any(isinstance(x, np.ndarray | np.generic) for x in inputs)
        ):
            raise TypeError("NumPy's ** and its power may round differently, and a stand-in cannot tell which this is")
        return getattr(ufunc, method)(*plain_within(inputs), **plain_within(options))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return function._implementation(*plain_within(args), **plain_within(kwargs))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It makes `isinstance` answer as for the number."""
        return type(peeked(self))

    def __getattr__(self, name: str) -> Any:
        if not hasattr(peeked(self), name):
            raise AttributeError(f"{type(peeked(self)).__name__!r} object has no attribute {name!r}")
        return getattr(plain(self), name)


class VaryingInt(Varying):
    def __index__(self) -> int:
        return int(plain(self))


def _varying(numbers: Numbers, position: int) -> Varying:
    return (VaryingInt if type(numbers.peek(position)) is int else Varying)(numbers, position)


def is_varying(x: object) -> bool:
    return type(x) is Varying or type(x) is VaryingInt


def peeked(x: Any) -> Any:
    """See `Numbers.peek`. Any other object stays as it is."""
    return x.numbers.peek(x.position) if is_varying(x) else x


def plain(x: Any) -> Any:
    """The value of a `Varying`, which is now fixed. Any other object stays as it is."""
    return x.numbers.read(x.position) if is_varying(x) else x


def plain_within(x: Any) -> Any:
    """Like `plain`, but also inside tuples, lists and dicts."""
    kind = type(x)
    if kind is dict:
        return {key: plain_within(part) for key, part in x.items()}
    if kind is not list and not issubclass(kind, tuple):
        return plain(x)
    parts = [plain_within(part) for part in x]
    return x if all(map(operator.is_, parts, x)) else getattr(kind, "_make", kind)(parts)


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Varying, Any], Any]:
    def method(x: Varying, other: Any) -> Any:
        if type(other) is Array:
            return NotImplemented
        operands = (other, x) if is_reflected else (x, other)
        if type(other) in (int, float, bool) or (is_varying(other) and other.numbers is x.numbers):
            return x.numbers.apply(function, *operands)
        return function(*map(plain, operands))

    return method


def _unary(function: Callable[[Any], Any]) -> Callable[[Varying], Any]:
    return lambda x: x.numbers.apply(function, x)


def _on_the_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(plain, operands))


def _define_methods() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
        setattr(Varying, f"__{name}__", _binary(getattr(operator, f"__{name}__"), False))
        setattr(Varying, f"__r{name}__", _binary(getattr(operator, f"__{name}__"), True))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Varying, f"__{name}__", _binary(getattr(operator, name), False))
    for function in (operator.neg, operator.pos, operator.abs, operator.invert, bool):
        setattr(Varying, f"__{function.__name__}__", _unary(function))
    for reader in (float, int, complex, hash, repr, str, format, round, divmod, math.trunc, math.floor, math.ceil):
        setattr(Varying, f"__{reader.__name__}__", _on_the_value(reader))
    Varying.__rdivmod__ = _on_the_value(lambda x, other: divmod(other, x))  # type: ignore[attr-defined]
    Varying.__reduce_ex__ = lambda x, _: (type(peeked(x)), (plain(x),))  # type: ignore[method-assign]


_define_methods()
