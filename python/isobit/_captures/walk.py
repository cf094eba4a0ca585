"""Walks from a function to the objects that it can read, and lists the reads that lead there."""

import collections
import functools
import gc
import io
import operator
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core import Array, _Expect
from .objects import (
    MISSING,
    NESTING,
    PARTS,
    TRANSPARENT,
    Before,
    attempt,
    attributes_of,
    has_contents,
    is_followed,
    is_plain,
    is_polynomial,
    is_python_class,
    is_replaceable,
    itself,
    module_of,
    namespaces_in,
    receiver_of,
    slot_of,
)
from .usage import Usage

Expected: TypeAlias = tuple[_Expect, Any]
_Keys: TypeAlias = frozenset[Hashable] | None


class Read(NamedTuple):
    """The arguments of `_Guards.add`, except that an expected array is still the array itself, not its version."""

    owner: int
    reader: Callable[..., Any]
    arguments: tuple[Any, ...]
    is_iterable: bool
    expected: list[Expected]


@dataclass
class _Namespace:
    """The attributes of an object, a class or a module."""

    number: int
    entries: dict[str, Any]
    get: Callable[..., Any]
    #: Whether all of these count as read when the code can read attributes that it does not name, as with `getattr`.
    is_open: bool = True
    is_class: bool = False
    done: set[str] = field(default_factory=set)


class Walk:
    """Numbers the objects that a function can reach, and lists a `Read` for each step from one to another.

    An early walk goes along with the run, to note values before the code can change them. It follows every name that
    the code mentions. The final walk comes after the run, and follows only the names that are read.
    """

    def __init__(self, before: Before, usage: Usage, function: object, given: object, *, is_early: bool) -> None:
        self.reads: list[Read] = []
        #: The arrays that were reached, by id, with their numbers.
        self.arrays: dict[int, tuple[int, Array]] = {}
        #: By id, the lists that are only appended to, with their items. Such a list may be long, and is not entered.
        self.logs: dict[int, list[object]] = {}
        self._before, self._usage, self._is_early = before, usage, is_early
        self._count = 1
        self._numbers: dict[int, int] = {}
        self._entered: set[Hashable] = set()
        self._due: collections.deque[tuple[int, Any, _Keys]] = collections.deque([(0, given, None)])
        self._namespaces: list[_Namespace] = []
        self._functions: list[tuple[int, types.FunctionType]] = []
        # The objects that are or may hold a `SimpleNamespace`, each with its number and any name that it has.
        self._nesting: list[tuple[int, str | None, object]] = []
        self._run: set[types.CodeType] = set()
        self._generators: list[object] = []
        self._has_iterator = False
        self.add_root(function)
        if is_early:
            self.advance()

    def add_root(self, value: object, unless_reached: bool = False) -> None:
        if not unless_reached or id(value) not in self._numbers:
            self._add(-1, itself, (value,), value)

    def add_names(self, names: dict[str, Any], wanted: Iterable[str], is_forced: bool = False) -> None:
        """Follows some entries of a module's globals, or of another dict that stays the same object."""
        for name in wanted:
            value = self._before.entries(names).get(name, MISSING)
            if (is_forced or self._is_wanted(name, value)) and self._is_new(id(names), "name", name):
                self._add(-1, dict.get, (names, name, MISSING), value, None if is_forced else self._keys(name), name)

    def note_run(self, code: types.CodeType) -> None:
        self._run.add(code)

    def advance(self) -> None:
        self._go_on()
        while self._open_compared():
            self._go_on()

    def _go_on(self) -> None:
        namespaces, functions = 0, 0
        while self._due or namespaces < len(self._namespaces) or functions < len(self._functions):
            if self._due:
                self._enter(*self._due.popleft())
            elif namespaces < len(self._namespaces):
                self._search(self._namespaces[namespaces])
                namespaces += 1
            else:
                self._open_function(*self._functions[functions])
                functions += 1

    def is_repeatable(self) -> bool:
        """False if the code may have taken from an iterator, or has drawn random numbers."""
        states = ((self._before.once(each, "state", list), pickle.dumps(each)) for each in self._generators)
        return not self._has_iterator and all(before == now for before, now in states)

    # Values

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self._entered
        self._entered.add(key)
        return is_new

    def _is_wanted(self, name: str, value: object) -> bool:
        if self._is_early:
            kind: Any = type(value)
            if kind in (list, collections.deque) and name in self._usage.tallied and name not in self._usage.read:
                self.logs[id(value)] = self._before.items(value, kind.__iter__)
                return False
            return name in self._usage.mentioned
        if name in self._usage.tallied and is_python_class(type(value)) and type(value) is not collections.Counter:
            return True
        return name in self._usage.read

    def _keys(self, name: str) -> _Keys:
        return None if self._is_early else self._usage.read.get(name)

    def _meet(self, value: Any, keys: _Keys) -> Expected:
        number, self._count = self._count, self._count + 1
        if is_plain(value) or (type(value) is tuple and all(map(is_plain, value))):
            return _Expect.equal, value
        first = self._numbers.setdefault(id(value), number)
        if type(value) is not Array:
            self._due.append((first, value, keys))
        if first != number:
            return _Expect.alias, first
        if type(value) is Array:
            self.arrays[id(value)] = number, value
            self._before.version(value)
            return _Expect.constant, value
        return (_Expect.type, type(value)) if is_replaceable(type(value)) else (_Expect.equal, value)

    def _add(
        self,
        owner: int,
        reader: Callable[..., Any],
        arguments: tuple[Any, ...],
        value: Any,
        keys: _Keys = None,
        name: str | None = None,
    ) -> None:
        if issubclass(type(value), NESTING):
            self._nesting.append((self._count, name, value))
        self.reads.append(Read(owner, reader, arguments, False, [self._meet(value, keys)]))

    def _add_items(self, owner: int, reader: Callable[[Any], Iterable[Any]], items: Iterable[Any]) -> None:
        self.reads.append(Read(owner, reader, (), True, [self._meet(item, None) for item in items]))

    def _add_only(self, owner: int, reader: Callable[..., Any], arguments: tuple[Any, ...], expected: Expected) -> int:
        """Adds the read of a value that the walk does not go into, and gives the value's number."""
        self.reads.append(Read(owner, reader, arguments, False, [expected]))
        self._count += 1
        return self._count - 1

    def _read(
        self, number: int, owner: object, reader: Callable[..., Any], *arguments: Any, keys: _Keys = None
    ) -> None:
        value = self._before.once(owner, (reader, arguments), lambda: reader(owner, *arguments))
        self._add(number, reader, arguments, value, keys)

    # Objects

    def _enter(self, number: int, value: Any, keys: _Keys) -> None:
        kind = type(value)
        if keys is not None and kind in (dict, list, np.ndarray):
            if self._is_new(id(value), keys) and (id(value),) not in self._entered:
                self._enter_part(number, value, keys)
        elif value is None or not self._is_new(id(value)):
            return
        elif issubclass(kind, type):
            self._enter_class(number, value)
        elif kind is types.FunctionType:
            self._functions.append((number, value))
            self._enter_attributes(number, value, is_watched=True)
        elif issubclass(kind, types.ModuleType):
            package = str(vars(value).get("__name__")).partition(".")[0]
            is_users = is_followed(package) and package not in sys.stdlib_module_names
            self._enter_attributes(number, value, is_watched=is_users)
        elif issubclass(kind, random.Random) or module_of(kind).startswith("numpy.random"):
            self._before.once(value, "state", lambda: pickle.dumps(value))
            self._generators.append(value)
        elif issubclass(kind, np.ndarray | np.void) or (
            is_followed(module_of(kind)) and not issubclass(kind, io.IOBase)
        ):
            # Asking for its attributes may give it a dict, which is then part of its state.
            self._enter_attributes(number, value, is_watched=True)
            self._enter_state(number, value)
            if is_python_class(kind):
                self._read(number, value, type)
                self._enter_slots(number, value)
        elif is_polynomial(kind):
            self._read(number, value, vars)
        elif is_python_class(kind):  # It may wrap a function, as a kernel does.
            self._enter_attributes(number, value, is_watched=False)

    def _enter_part(self, number: int, value: Any, keys: frozenset[Hashable]) -> None:
        if type(value) is np.ndarray:
            self._enter_numpy(number, value, has_elements=bool(keys))
            return
        whole = self._before.entries(value) if type(value) is dict else self._before.items(value, list.__iter__)
        for key in keys:
            self._add(number, operator.getitem, (key,), attempt(operator.getitem, whole, key))

    def _enter_numpy(self, number: int, value: Any, has_elements: bool) -> None:
        for name in ("shape", "dtype"):
            self._read(number, value, getattr(np.ndarray, name).__get__)
        if has_elements:
            self._enter_buffer(number, value)
        if has_elements and value.dtype == object:
            self._add_items(number, np.ravel, self._before.items(value, np.ravel))

    def _enter_buffer(self, number: int, value: Any) -> None:
        self._add_only(number, has_contents, (self._before.contents(value),), (_Expect.equal, True))

    def _enter_state(self, number: int, value: Any) -> None:
        """Follows all that an object holds besides its attributes, such as a list's items."""
        kind = type(value)
        sequence = next(
            (base for base in (list, tuple, set, frozenset, collections.deque) if issubclass(kind, base)), None
        )
        if issubclass(kind, dict):
            self._add_items(number, dict.keys, self._before.entries(value).keys())
            self._add_items(number, dict.values, self._before.entries(value).values())
            if issubclass(kind, collections.OrderedDict):  # It keeps its order apart from the dict's.
                self._add_items(
                    number, collections.OrderedDict.keys, self._before.items(value, collections.OrderedDict.keys)
                )
        elif sequence is not None:
            self._add_items(number, sequence.__iter__, self._before.items(value, sequence.__iter__))
        elif issubclass(kind, np.ndarray):
            self._enter_numpy(number, value, has_elements=True)
        elif parts := next((PARTS[base] for base in kind.__mro__ if base in PARTS), None):
            for reader in parts:
                if reader is not receiver_of or receiver_of(value) is not None:
                    self._read(number, value, reader)
        elif hasattr(kind, "__dlpack__"):  # PyTorch counts the writes to a tensor.
            self._read(number, value, getattr, "_version")
        elif attempt(memoryview, value) is not MISSING:
            self._enter_buffer(number, value)
        elif (
            is_python_class(kind)
            or kind in TRANSPARENT
            or issubclass(kind, threading.local)
            or hasattr(kind, "__globals__")
        ):
            return
        elif issubclass(kind, Iterator):
            self._has_iterator = True
        else:
            self._usage.reads_any_attribute |= kind in (operator.attrgetter, operator.methodcaller)
            if held := self._before.items(value, gc.get_referents):
                self._add_items(number, gc.get_referents, held)

    def _enter_slots(self, number: int, value: Any) -> None:
        slots = {
            name: slot
            for base in reversed(type(value).__mro__)
            if is_python_class(base)
            for name, slot in vars(base).items()
            if type(slot) is types.MemberDescriptorType
        }
        if slots:
            entries = {
                name: self._before.once(value, slot, functools.partial(slot.__get__, value))
                for name, slot in slots.items()
            }
            self._namespaces.append(_Namespace(number, entries, slot_of))

    def _enter_attributes(self, number: int, value: Any, is_watched: bool) -> None:
        """Follows the attributes that the code names. If `is_watched`, it also guards against new ones."""
        # `vars` is quicker, and finds a thread's own attributes, but would call a hook of the user's.
        has_hook = isinstance(type(value).__getattribute__, types.FunctionType)
        reader: Callable[[Any], Any] = attributes_of if has_hook else vars
        attributes = self._before.once(value, "attributes", lambda: reader(value))
        if type(attributes) is not dict:
            return
        entries = self._before.entries(attributes)
        if not is_watched:  # A library may have imported a part of itself since, at its first use.
            entries = dict.fromkeys(attributes, MISSING) | entries
        may_ask = self._usage.reads_any_attribute or not self._usage.read.keys().isdisjoint(("getattr", "hasattr"))
        if type(value) is types.FunctionType and not entries and not may_ask:
            return
        number = self._add_only(number, reader, (), (_Expect.anything, None))
        self._namespaces.append(_Namespace(number, entries, dict.get, is_watched))
        if is_watched:
            self._close(number, entries)

    def _enter_class(self, number: int, value: type) -> None:
        if not is_python_class(value) or not is_followed(module_of(value)):
            return
        for base in (*value.__bases__, type(value)):
            if is_python_class(base):
                self.add_root(base, unless_reached=True)
        entries = self._before.entries(value)
        number = self._add_only(number, vars, (), (_Expect.anything, None))
        self._namespaces.append(_Namespace(number, entries, types.MappingProxyType.get, is_class=True))
        self._close(number, entries)

    def _close(self, number: int, entries: dict[str, Any]) -> None:
        """Guards against the later arrival of an attribute that the code names and the object now lacks."""
        if self._is_early:
            return
        if self._usage.reads_any_attribute:
            self._add_only(number, frozenset(entries).issuperset, (), (_Expect.equal, True))
        else:
            self._add_only(
                number, frozenset(self._usage.read.keys() - entries.keys()).isdisjoint, (), (_Expect.equal, True)
            )

    def _search(self, space: _Namespace) -> None:
        takes_all = space.is_open and self._usage.reads_any_attribute
        for name, value in space.entries.items():
            is_special = name.startswith("__") and name.endswith("__")
            # A function that has run was reached somehow, perhaps by Python itself, or by code that is not followed.
            has_run = type(value) is types.FunctionType and value.__code__ in self._run
            is_hook = is_special and type(value) is not types.FunctionType and space.is_class and callable(value)
            is_implied = (
                has_run or is_hook or name == "__wrapped__" or (name == "_member_map_" and self._has_state(value))
            )
            is_taken = takes_all and not is_special and not isinstance(value, types.ModuleType)
            if name not in space.done and (is_implied or is_taken or self._is_wanted(name, value)):
                space.done.add(name)
                self._add(
                    space.number, space.get, (name, MISSING), value, None if takes_all else self._keys(name), name
                )

    def _open_compared(self) -> bool:
        """Follows all attributes of the namespaces that the code may compare or print. Tells whether any is new."""
        usage, count = self._usage, len(self.reads)
        is_compared = None in usage.compared or any(
            name in usage.compared and self._namespaces_in(value) for _, name, value in self._nesting
        )
        for number, name, value in self._nesting if is_compared else ():
            is_whole = name is None or name in usage.whole or usage.reads_any_attribute
            if is_whole and self._is_new(id(value), "whole") and (found := self._namespaces_in(value)):
                self._add_items(number, namespaces_in, found)
        return len(self.reads) > count

    def _namespaces_in(self, value: object) -> Any:
        found = self._before.items(value, namespaces_in)
        return () if found is MISSING else found

    def _has_state(self, members: dict[str, Any]) -> bool:
        """Whether an enum's members can change in a way that matters. The walk does not see `enum` look them up."""
        return self._usage.reads_any_attribute or any(
            not is_plain(each._value_) or not self._usage.mentioned.isdisjoint(vars(each)) for each in members.values()
        )

    def _open_function(self, number: int, function: types.FunctionType) -> None:
        code = function.__code__
        if code not in self._run:
            return
        if self._is_new(id(function), "code"):
            self._add_only(number, getattr, ("__code__",), (_Expect.equal, code))
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self._read(number, function, getattr, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = self._before.once(cell, "cell", functools.partial(getattr, cell, "cell_contents"))
            if self._is_wanted(name, value) and self._is_new(id(cell), "cell", name):
                self._add(-1, getattr, (cell, "cell_contents"), value, self._keys(name), name)
