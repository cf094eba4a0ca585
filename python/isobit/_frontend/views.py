"""Arrays as a kernel's names see them. As in NumPy, indexing gives a view, and arithmetic a new array."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from .._core import DType, _Buffer, _Language, _Small, _Value
from .aliases import Access, History, Part, Place
from .storage import MOST_CHOICES, Constant, InBuffer, Ledger, Local, Storage, apply, literal

#: The most elements of an array that is chosen at run time, or assigned in a loop.
MOST_COPIED = 64
_NARROW_INTEGERS = (DType.int8, DType.int16, DType.int32, DType.uint8, DType.uint16, DType.uint32)


class Listed(tuple[Any, ...]):
    """A list that a kernel has made. It cannot change, and differs from a tuple as an index and as text."""

    def __add__(self, other: Any) -> "Listed":
        return Listed((*self, *other)) if isinstance(other, tuple | list) else NotImplemented

    def __mul__(self, count: SupportsIndex) -> "Listed":
        return Listed(tuple(self) * count)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(list(self))


@dataclass(frozen=True)
class Axis:
    #: The axes of the storage that it runs along, each with its step. A diagonal has two, and a new axis none.
    steps: tuple[tuple[int, int], ...]
    #: It is None for a whole axis of the storage, whose size may be unknown.
    size: int | None = None


def _moved(start: Any, index: Any, step: int) -> Any:
    if isinstance(start, int) and isinstance(index, int):
        return start + index * step
    return apply("add", [start, index if step == 1 else apply("multiply", [index, step])])


@dataclass(frozen=True, eq=False)
class View:
    """Some elements of an array, or all. Without axes it is the place of one element."""

    storage: Storage
    #: The storage's indices of the first element.
    origin: tuple[Any, ...]
    axes: tuple[Axis, ...]
    lineage: tuple[Place, ...] = ()

    @staticmethod
    def of(storage: Storage) -> "View":
        rank = len(storage.shape)
        return View(storage, (0,) * rank, tuple(Axis(((axis, 1),)) for axis in range(rank)))

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._dim, self.axes))

    def _dim(self, axis: Axis) -> Any:
        return self.storage.dim(axis.steps[0][0]) if axis.size is None else axis.size

    def fixed_shape(self) -> tuple[int, ...]:
        """The kernel is then compiled for these sizes."""
        shape = tuple(_Small.fixed_size("a whole array", size) for size in self.shape)
        _Small.require_small("a whole array", shape)
        return shape

    # Other views

    def with_axes(self, axes: Sequence[Axis], origin: Sequence[Any] | None = None) -> "View":
        return View(
            self.storage, tuple(self.origin if origin is None else origin), tuple(axes), (*self.lineage, Place())
        )

    def index(self, key: Any) -> "View":
        keys = list(key) if isinstance(key, tuple) and not isinstance(key, Listed) else [key]
        spare = self.ndim - sum(each is not None and each is not ... for each in keys)
        if spare < 0:
            if isinstance(self.storage, InBuffer) and self.ndim == len(self.origin):
                self.storage.load(keys)
            raise IndexError(f"index: this array has {self.ndim} axes, and cannot take {self.ndim - spare} indices")
        gap = next((place for place, each in enumerate(keys) if each is ...), len(keys))
        keys[gap : gap + 1] = [slice(None)] * spare
        origin, old, axes = list(self.origin), iter(self.axes), []
        for each in keys:
            if each is None:
                axes.append(Axis((), 1))
            elif isinstance(each, slice):
                axes.append(self._slice(next(old), each, origin))
            else:
                self._select(next(old), each, origin)
        if axes and any(isinstance(each, _Value) and each.shape for each in origin):
            raise IndexError(
                "index: with a tile of indices, every axis needs an index; for whole rows, write "
                "x[rows[:, None], tile.arange(n)]"
            )
        return self.with_axes(axes, origin)

    def _select(self, axis: Axis, index: Any, origin: list[Any]) -> None:
        if is_array(index) or isinstance(index, tuple | list):
            raise SyntaxError(
                "a kernel cannot contain an array as an index, or a list, which in NumPy picks several rows; "
                "to use its elements as the indices of several axes, write x[*index] or x[tuple(index)]. "
                "Pick rows one at a time, and apply a mask with isobit.where"
            )
        index = _Value(index) if isinstance(index, _Buffer) else index
        if axis.size is None:
            origin[axis.steps[0][0]] = index
        else:
            self._advance(axis, _Small.checked_index((axis.size,), 0, index), origin)

    @staticmethod
    def _advance(axis: Axis, index: Any, origin: list[Any]) -> None:
        known = literal(index)
        for own, step in axis.steps:
            origin[own] = _moved(origin[own], index if known is None else known, step)

    def _slice(self, axis: Axis, key: slice, origin: list[Any]) -> Axis:
        if key.start is key.stop is key.step is None:
            return axis
        size, step = self._dim(axis), 1 if key.step is None else literal(key.step)
        first = 0 if key.start is None else key.start
        own_number, start = _Small.split_addend(first)
        number, end = _Small.split_addend(0 if key.stop is None else key.stop)
        has_length = key.stop is not None and step is not None and step > 0 and number == own_number
        if has_length and number >= 0:
            taken = range(start, end, step or 1)
            for bound in (first, _moved(first, taken[-1] - start, 1)) if taken and axis.size is not None else ():
                _Small.checked_index((size,), 0, bound)
        elif step is None or number >= 0 or own_number >= 0:
            raise SyntaxError(
                "a kernel cannot contain a slice whose length is not a constant; write x[i : i + 3], or use a loop"
            )
        elif has_length and isinstance(size, _Value) and min(start, end) >= 0:
            taken = range(start, end, step)
        else:
            _Small.require_small("a slice from the end", [size := _Small.fixed_size("a slice", size)])
            taken = range(size)[None if key.start is None else start : None if key.stop is None else end : step]
            first = taken.start
        self._advance(axis, first, origin)
        return Axis(tuple((own, stride * taken.step) for own, stride in axis.steps), len(taken))

    # Elements

    def _part(self) -> Part:
        spans: list[Any] = []
        for index in self.origin:
            number, addend = _Small.split_addend(index)
            # An index from the end says nothing about one from the start.
            spans.append((-2 if number < 0 and addend < 0 else number, addend, addend))
        layout = tuple(spans), self.axes
        for axis in self.axes:
            for own, step in axis.steps:
                if axis.size is None or spans[own] is None:
                    spans[own] = None
                else:
                    (number, low, high), reach = spans[own], step * (axis.size - 1)
                    spans[own] = number, low + min(reach, 0), high + max(reach, 0)
        return Part(tuple(spans), layout, self.lineage)

    def _places(self, shape: Sequence[int]) -> Iterator[list[Any]]:
        for at in itertools.product(*map(range, shape)):
            indices = list(self.origin)
            for axis, index in zip(self.axes, at, strict=True):
                self._advance(axis, index, indices)
            yield indices

    def load(self) -> _Value:
        """The value of a view without axes."""
        if isinstance(self.storage, Local):
            self.storage.uses.append(Access(Part()))
        return self.storage.load(self.origin)

    def note_use(self) -> None:
        self.storage.uses.append(Access(self._part()))

    def read(self) -> _Small:
        self.note_use()
        return self.peek()

    def peek(self) -> _Small:
        """Reads it for a copy, which notes the use itself."""
        shape = self.fixed_shape()
        return _Small(shape, [self.storage.load(at) for at in self._places(shape)])

    def note_copy_in(self, copy: History) -> None:
        copy.note_copy(self.storage, self._part())

    def _spans_rows(self) -> bool:
        """Whether it has a part of each row of an array in memory, whose number may be large and may vary."""
        is_in_memory = isinstance(self.storage, InBuffer)
        return is_in_memory and any(axis.size is None and axis.steps[0][0] == 0 for axis in self.axes)

    def _takes_loop(self, value: Any) -> bool:
        if not is_array(value):
            return self._spans_rows() and not isinstance(value, tuple | list)
        if not self._spans_rows() or isinstance(value, np.ndarray):
            return False
        source = as_view(value)
        return source._spans_rows() and source.storage is not self.storage and source.ndim <= self.ndim

    def _change_in_loop(self, value: Any, change: Callable[[Sequence[Any], Any], None]) -> None:
        """Runs over the longer of two axes that do not broadcast, so that an index of the shorter is out of range."""
        source, sizes = as_view(value) if is_array(value) else None, list(self.shape)
        repeats: dict[int, _Value] = {}
        if source is not None:
            source.note_use()
            for axis, size in enumerate(source.shape, self.ndim - source.ndim):
                repeats[axis] = apply("equal", [size, 1])
                sizes[axis] = _Language.choose(repeats[axis], sizes[axis], apply("maximum", [sizes[axis], size]))

        def body(at: Sequence[_Value]) -> None:
            theirs = tuple(_Language.choose(is_one, 0, at[axis]) for axis, is_one in repeats.items())
            change(self.index(tuple(at)).origin, value if source is None else source.item(theirs))

        _Language.loop([[0, size, 1] for size in sizes], body)

    def _change(self, value: Any, change: Callable[[Sequence[Any], Any], None]) -> None:
        if not self.axes and not is_array(value):
            change(self.origin, value)
        elif self._takes_loop(value):
            self._change_in_loop(value, change)
        else:
            values = as_small(value).broadcast_to(shape := self.fixed_shape())
            for at, element in zip(self._places(shape), values.elements, strict=True):
                change(at, element)

    def write(self, value: Any) -> None:
        self._change(value, self.storage.store)
        is_whole = isinstance(value, View) and not value.lineage
        stored = (value.storage.variable or value.storage) if is_whole else None
        self.storage.changes.append(Access(self._part(), stored))

    def update(self, op: str, value: Any) -> None:
        """`+=` and its like."""
        storage = self.storage
        if isinstance(storage, InBuffer) and storage.key is not None and not self.lineage:
            Ledger.current.get().learn(storage.key, True)

        def change(at: Sequence[Any], element: Any) -> None:
            if self.axes and isinstance(storage, Local) and not storage.keeps_dtype(op, element):
                raise TypeError(
                    f"{op}: an array of {storage.dtype} cannot be updated in place with {_Value(element).dtype}; "
                    "give it that dtype where it is made, as in zeros(3, dtype=x.dtype), or cast with astype"
                )
            storage.update(op, at, element)

        self._change(value, change)
        storage.changes.append(Access(self._part()))
        if storage.variable or storage.sources:
            storage.uses.append(Access(Part()))

    def update_with(self, op: str, evaluate: Callable[[], Any], *, may_store: bool) -> None:
        """`+=` and its like, for a right side that has yet to be evaluated, and may call functions that store."""
        storage = self.storage
        if self.axes:
            return self.update(op, evaluate())
        # Python loads the element first, which shows if the right side stores to the array.
        old = self.load() if may_store and not (isinstance(storage, Local) and storage.may_reduce) else None
        stores = storage.count_stores() if may_store else 0
        value = evaluate()
        if not may_store or storage.count_stores() == stores:
            return self.update(op, value)
        if old is None:
            raise SyntaxError(
                "a kernel cannot contain this update, whose right side stores to the array; name that side"
            )
        return self.write(apply(op, [old, value]))

    def item(self, key: Any) -> Any:
        part = self.index(key)
        return part if part.axes else part.load()

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 1:
            return iter(self.read().elements)
        _Small.require_small("unpacking", [count := _Small.fixed_size("unpacking", self.shape[0])])
        return map(self.item, range(count))

    def __bool__(self) -> NoReturn:
        raise TypeError("an array is neither true nor false; use .any() or .all()")


def is_array(x: Any) -> bool:
    return isinstance(x, View | _Buffer | np.ndarray) and x.ndim > 0


def _holds_numbers(x: Any) -> bool:
    if isinstance(x, tuple | list):
        return len(x) > 0 and all(map(_holds_numbers, x))
    return isinstance(x, int | float | complex | np.number | np.bool_)


def _table_of(x: Any) -> np.ndarray[Any, Any] | None:
    """Nested tuples of constants as an array, unless they are ragged."""
    table = np.array(x, dtype=object) if _holds_numbers(x) else None
    return None if table is None or any(isinstance(each, tuple | list) for each in table.flat) else table


def as_view(x: Any) -> View:
    if isinstance(x, View):
        return x
    if isinstance(x, _Buffer):
        return View.of(InBuffer.of(x))
    table = x if isinstance(x, np.ndarray) else _table_of(x)
    return View.of(Local(as_small(x)) if table is None else Constant(table))


def as_small(x: Any) -> _Small:
    if isinstance(x, tuple | list):
        return _Small.stack([as_small(each) for each in x], 0)
    return as_view(x).read() if isinstance(x, View | _Buffer | np.ndarray) else _Small((), [x])


def as_operands(operands: Sequence[Any]) -> list[_Small]:
    """As in NumPy, a tuple of Python's integers is int64, so that it does not overflow in a narrower array's dtype."""
    values = [as_small(each) for each in operands]
    if not any(is_array(x) and own.dtype in _NARROW_INTEGERS for x, own in zip(operands, values, strict=True)):
        return values
    return [
        own.astype(DType.int64) if isinstance(x, tuple | list) and own.dtype == DType.int64 else own
        for x, own in zip(operands, values, strict=True)
    ]


def new_array(values: _Small) -> Any:
    """A result without axes is a number."""
    return View.of(Local(values)) if values.shape else values.elements[0]


def copy_of(values: _Small, sources: Sequence[View], kind: Hashable) -> View:
    """An array that in Python may share its elements with these."""
    copy = Local(values, kind)
    for source in sources:
        source.note_copy_in(copy)
    return View.of(copy)


def escape_view(view: View) -> View | None:
    """Lets the block after the current branch use an array. Gives None for one that is too large to copy."""
    regions = _Small.open_regions()
    if isinstance(view.storage, Constant) or view.storage.birth.regions != regions:
        return replace(view, origin=tuple(_Language.escape(x) if isinstance(x, _Value) else x for x in view.origin))
    if not 0 < math.prod(view.shape) <= MOST_COPIED:
        return None
    values = view.peek()
    escaped = _Small(values.shape, [_Language.escape(each) for each in values.elements])
    copy = copy_of(escaped, [view], "escaped")
    copy.storage.birth.regions = regions[:-1]
    return copy


def select_arrays(condition: _Value, first: Any, second: Any) -> View:
    """`first if condition else second`, after the branches. Two rows of one array give a row of it."""
    a, b = as_view(first), as_view(second)
    if a.storage is b.storage and a.axes == b.axes:
        pairs = list(zip(a.origin, b.origin, strict=True))
        if all(x is y or min(literal(x) or 0, literal(y) or 0) >= 0 for x, y in pairs):
            origin = (x if x is y else _Language.choose(condition, x, y) for x, y in pairs)
            return replace(a, origin=tuple(origin), lineage=tuple(dict.fromkeys(a.lineage + b.lineage)))
    shape, other = (tuple(_Small.fixed_size("if", size) for size in x.shape) for x in (a, b))
    if shape != other or not 0 < math.prod(shape) <= MOST_COPIED:
        raise SyntaxError(
            f"a kernel cannot contain a choice at run time between arrays of {shape} and {other}; they need one "
            f"shape, of up to {MOST_COPIED} elements"
        )
    values: list[list[_Value]] = []

    def take(arm: View) -> None:
        values.append([_Language.escape(each) for each in arm.peek().elements])

    if isinstance(a.storage, Local) and isinstance(b.storage, Local) and not a.lineage and not b.lineage:
        values = [a.peek().elements, b.peek().elements]
    else:
        # An index may be out of range where its row is not chosen.
        _Language.if_then(condition, lambda: take(a), lambda: take(b))
    chosen = [_Language.choose(condition, x, y) for x, y in zip(*values, strict=True)]
    return copy_of(_Small(shape, chosen), [a, b], "chosen")


def item_of_tuple(items: Sequence[Any], index: _Value) -> Any:
    """`items[index]`, with an index that is known only at run time."""
    if not items:
        raise IndexError("index: the tuple is empty")
    lengths = {len(each) if isinstance(each, tuple | list) else None for each in items}
    if None not in lengths and len(lengths) == 1 and len(items[0]) <= MOST_CHOICES:
        parts = [item_of_tuple(column, index) for column in zip(*items, strict=True)]
        return getattr(type(items[0]), "_make", tuple)(parts)
    if not all(map(is_array, items)):
        return as_view(items).item(index)
    sources = [as_view(each) for each in items]
    stacked = View.of(Local(_Small.stack([each.peek() for each in sources], 0)))
    return copy_of(stacked.index(index).peek(), sources, "picked")


def size_of(view: View) -> Any:
    if all(isinstance(size, int) for size in view.shape):
        return math.prod(view.shape)
    return functools.reduce(lambda a, b: apply("multiply", [a, b]), view.shape, _Value(1))


def output(x: Any) -> None:
    """Adds to what the kernel returns."""
    if isinstance(x, View) and isinstance(x.storage, InBuffer) and not x.lineage:
        x = x.storage.buffer
    as_small(x).output() if isinstance(x, View | np.ndarray) else _Language.output(x)
