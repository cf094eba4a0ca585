"""Where the elements of a kernel's arrays lie: in a buffer, in the kernel's own values, or in constants."""

import abc
import collections
import contextlib
import contextvars
import enum
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from .._core import DType, _Buffer, _Language, _provisional, _Small, _Value, _Variable
from .aliases import History, check_aliases

#: Up to this many elements, a run-time index can choose among values. Past it, it is a place in memory.
MOST_CHOICES = 16
#: Past this many, memory is quicker, unless unrolling makes the index a constant.
_QUICK_CHOICES = 4

apply = _Language.apply
astype = _Language.astype


class Retry(Exception):
    """Something has been learnt that changes earlier statements, so the recording must start again."""


class Ledger:
    """The arrays of one recording."""

    current: contextvars.ContextVar["Ledger"] = contextvars.ContextVar("ledger")

    def __init__(self, learnt: dict[Any, Any]) -> None:
        self.learnt = learnt
        self.arrays: list[History] = []
        self.buffers: dict[_Buffer, InBuffer] = {}
        self._counts: collections.Counter[Hashable] = collections.Counter()

    def added(self, array: History) -> History:
        self.arrays.append(array)
        return array

    def new_key(self, kind: Hashable) -> Hashable:
        """Names something in a way that holds in the next attempt too."""
        site = kind, _Small.location()
        self._counts[site] += 1
        return site, self._counts[site]

    def learn(self, key: Hashable, fact: Any) -> NoReturn:
        self.learnt[key] = fact
        raise Retry


@contextlib.contextmanager
def recording_arrays(learnt: dict[Any, Any]) -> Iterator[None]:
    """Surrounds one attempt at recording a kernel."""
    token = Ledger.current.set(ledger := Ledger(learnt))
    try:
        yield
        check_aliases(ledger.arrays)
    finally:
        Ledger.current.reset(token)


def literal(index: Any) -> int | None:
    """The value of an index that is known when the kernel is compiled."""
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        return int(index)
    number, addend = _Small.split_addend(index)
    return addend if number < 0 else None


class Storage(History, abc.ABC):
    def __init__(self, shape: Sequence[Any]) -> None:
        super().__init__()
        self.shape = tuple(shape)
        Ledger.current.get().added(self)

    @property
    @abc.abstractmethod
    def dtype(self) -> DType: ...

    @abc.abstractmethod
    def load(self, indices: Sequence[Any]) -> _Value: ...

    @abc.abstractmethod
    def store(self, indices: Sequence[Any], value: Any) -> None: ...

    def update(self, op: str, indices: Sequence[Any], value: Any) -> None:
        self.store(indices, apply(op, [self.load(indices), value]))

    def dim(self, axis: int) -> Any:
        return self.shape[axis]

    def count_stores(self) -> int:
        return len(self.changes)

    def choices(self, indices: Sequence[Any]) -> tuple[list[int], Any]:
        """Checks the indices. Gives the row-major positions that they may stand for, and which of those they do."""
        positions: list[int] = [0]
        which: Any = 0
        for axis, (size, given) in enumerate(zip(self.shape, indices, strict=True)):
            index = _Small.checked_index(self.shape, axis, given)
            if (known := literal(index)) is None:
                which = index if len(positions) == 1 else apply("add", [apply("multiply", [which, size]), index])
            positions = [first * size + k for first in positions for k in (range(size) if known is None else [known])]
        return positions, which

    def prefers_memory(self, indices: Sequence[Any]) -> bool:
        pairs = zip(self.shape, indices, strict=True)
        return math.prod(size for size, index in pairs if not _Small.follows_inner_loops(index)) > _QUICK_CHOICES

    def count_choices(self, indices: Sequence[Any]) -> int:
        return math.prod(size for size, index in zip(self.shape, indices, strict=True) if literal(index) is None)


class InBuffer(Storage):
    """An argument, or an array that the kernel makes in memory."""

    lasting = "a row of an array in memory"

    def __init__(self, buffer: _Buffer) -> None:
        super().__init__([None] * buffer.ndim)
        self.buffer = buffer
        #: If it is made at the top level and could be a small array, the key under which to learn that.
        self.key: Hashable = None
        # It is older than its first use.
        self.birth.time, self.birth.regions = -1, []

    @staticmethod
    def of(buffer: _Buffer) -> "InBuffer":
        known = Ledger.current.get().buffers
        if buffer not in known:
            known[buffer] = InBuffer(buffer)
        return known[buffer]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def load(self, indices: Sequence[Any]) -> _Value:
        return self.buffer.load(indices)

    def store(self, indices: Sequence[Any], value: Any) -> None:
        self.buffer.store(indices, value)

    def update(self, op: str, indices: Sequence[Any], value: Any) -> None:
        _update_element(self.buffer, op, indices, value)

    def dim(self, axis: int) -> _Value:
        return self.buffer.dim(axis)

    def count_stores(self) -> int:
        return self.buffer.count_stores()


def _update_element(buffer: _Buffer, op: str, indices: Sequence[Any], value: Any) -> None:
    if op in ("add", "subtract"):
        (buffer.add if op == "add" else buffer.subtract)(indices, value)
    else:
        buffer.store(indices, apply(op, [buffer.load(indices), value]))


class Constant(Storage):
    """A NumPy array from outside, or nested tuples of Python numbers, which then have the dtype `object`."""

    lasting = "a constant"

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        super().__init__(array.shape)
        self._numbers = list(array.flat)
        self._is_python = array.dtype == object
        self._typed = np.array(array.tolist()) if self._is_python else array
        if self._typed.dtype.name not in DType.__members__:
            raise TypeError(f"a kernel's tables hold numbers of up to 64 bits, not {self._typed.dtype}")

    @property
    def dtype(self) -> DType:
        return DType[self._typed.dtype.name]

    def load(self, indices: Sequence[Any]) -> _Value:
        # Like NumPy's scalars, a table of float64 does not widen the float32 that it meets.
        is_wide = self.dtype in (DType.float64, DType.complex128)
        if self.count_choices(indices) > MOST_CHOICES or (not is_wide and self.prefers_memory(indices)):
            loaded = _Small.table(self.shape, self._numbers, self.dtype).load(indices)
            return (_Language.weaken if self._is_python else _provisional)(loaded) if is_wide else loaded
        positions, which = self.choices(indices)
        numbers = [self._numbers[position] for position in positions]
        return _Small.pick(numbers if is_wide or self._is_python else [astype(x, self.dtype) for x in numbers], which)

    def store(self, indices: Sequence[Any], value: Any) -> NoReturn:
        raise TypeError("a kernel cannot store to a tuple or to a NumPy array; copy it with isobit.asarray")


class Form(enum.IntEnum):
    """How a small array is kept. It starts as the first, and the recording learns whether it needs a later one."""

    VALUES = enum.auto()
    VARIABLES = enum.auto()
    MEMORY = enum.auto()


class Local(Storage):
    """A small array that the kernel has computed."""

    def __init__(self, values: _Small, kind: Hashable = "computed", *, is_uniform: bool = False) -> None:
        super().__init__(values.shape)
        ledger = Ledger.current.get()
        self._key = ledger.new_key(kind)
        self._form = ledger.learnt.get(self._key, Form.VALUES)
        if self._form != Form.VALUES:
            values = values.astype(values.settled().dtype)
        self._dtype = values.dtype
        self._elements = values.elements
        #: It is told the row-major position of each element that is stored, and its value.
        self.on_store: Callable[[int, _Value], None] | None = None
        if self._form == Form.VARIABLES:
            self._variables = [_Variable(each, "a small array") for each in self._elements]
        elif self._form == Form.MEMORY:
            self._buffer = _Language.full(self.shape, self._elements[0] if is_uniform else 0, self._dtype)
            for at, element in zip(self._indices, () if is_uniform else self._elements, strict=False):
                self._buffer.store(at, element)

    @functools.cached_property
    def _indices(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*map(range, self.shape)))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def may_reduce(self) -> bool:
        """Whether a loop can reduce into it, provided that the loop does not read it."""
        return self._form == Form.VARIABLES and not self.birth.regions

    def _needs(self, form: Form) -> None:
        if self._form < form:
            Ledger.current.get().learn(self._key, form if len(self._elements) <= MOST_CHOICES else Form.MEMORY)

    def _get(self, position: int) -> _Value:
        return self._elements[position] if self._form == Form.VALUES else self._variables[position].get()

    def prefers_memory(self, indices: Sequence[Any]) -> bool:
        # Memory would change a weak element's dtype, or the order of a reduction at the top level.
        is_free = bool(self.birth.regions) and _Small.has_own_dtype(self._elements[0])
        return self.count_choices(indices) > MOST_CHOICES or (is_free and super().prefers_memory(indices))

    def load(self, indices: Sequence[Any]) -> _Value:
        if self._form != Form.MEMORY and self.prefers_memory(indices):
            self._needs(Form.MEMORY)
        if self._form == Form.MEMORY:
            return self._buffer.load(indices)
        positions, which = self.choices(indices)
        return _Small.pick([self._get(position) for position in positions], which)

    def _prepare_store(self, indices: Sequence[Any]) -> None:
        # At the top level, only an array in memory lets the iterations of a loop store to it in parallel.
        if self._form != Form.MEMORY and (
            self.prefers_memory(indices) if self.birth.regions else self.count_choices(indices) > 1
        ):
            self._needs(Form.MEMORY)
        if self._form == Form.VALUES and (
            _Small.open_regions() != self.birth.regions or not _Small.has_own_dtype(self._elements[0])
        ):
            self._needs(Form.VARIABLES)

    def store(self, indices: Sequence[Any], value: Any) -> None:
        self._prepare_store(indices)
        if self._form == Form.MEMORY:
            self._buffer.store(indices, value)
            if self.on_store:
                for position, at in enumerate(self._indices):
                    self.on_store(position, self._buffer.load(at))
            return
        positions, which = self.choices(indices)
        (stored,) = _Small((), [astype(value, self._dtype)]).elements
        for number, position in enumerate(positions):
            fresh = stored
            if len(positions) > 1:
                fresh = apply("where", [apply("equal", [which, number]), stored, self._get(position)])
            if self._form == Form.VALUES:
                self._elements[position] = fresh
            else:
                self._variables[position].set(fresh)
            if self.on_store:
                self.on_store(position, fresh)

    def keeps_dtype(self, op: str, value: Any) -> bool:
        model = self._elements[0]
        return bool(apply(op, [model, value]).dtype == self._dtype or not _Small.has_own_dtype(model))

    def update(self, op: str, indices: Sequence[Any], value: Any) -> None:
        self._prepare_store(indices)
        if self.on_store is None and self._form == Form.MEMORY:
            _update_element(self._buffer, op, indices, value)
        elif self.on_store is None and self.may_reduce and self.keeps_dtype(op, value):
            self._variables[self.choices(indices)[0][0]].update(op, value)
        else:
            super().update(op, indices, value)
