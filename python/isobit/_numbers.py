"""Python numbers that may differ in each replay of a trace.

The traced code gets a `Varying` in the place of such a number. Where that meets an array, it becomes an argument of a
launch. Arithmetic on it is noted, and each replay repeats it. A comparison is noted too, and the trace holds
while the answer stays. Any other look at its value *fixes* the number: the trace holds for that value alone.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ._core import Array, _VaryingNumber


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

    @property
    def are_all_given(self) -> bool:
        return len(self._values) == self._given_count

    def evaluate(self, given: Sequence[Any]) -> list[Any] | None:
        """All the values, for other given ones of the same types. None if the traced code would take another way."""
        values = [*given, *self._values[self._given_count :]]
        for function, operands, position in self._steps:
            try:
                result = function(*map(values.__getitem__, operands))
            except ArithmeticError:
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
        result = function(*map(peeked, operands))
        if type(result) is not bool and not can_vary(result):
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

    # NumPy's operators then defer to these.
    __array_priority__ = 1

    def __init__(self, numbers: Numbers, position: int) -> None:
        super().__init__(numbers.peek(position), position)
        self.numbers = numbers
        self.position = position

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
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
    Varying.__reduce_ex__ = lambda x, _: (type(peeked(x)), (plain(x),))  # type: ignore[method-assign, assignment]


_define_methods()
