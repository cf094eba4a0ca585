"""Takes the stand-ins for numbers out of the objects in which a traced function has left them, such as a log."""

import collections
import contextlib
import gc
import types
from typing import Any

from ._numbers import Numbers, plain

# By id, each object that must go, with the one that takes its place. Holding the old one keeps its id its own.
_Replacements = dict[int, tuple[object, object]]


def remove_escaped(numbers: Numbers) -> None:
    """Fixes the numbers whose stand-ins have outlived the function, and puts the plain values in their places.

    An object that is written in C may keep its stand-in, which then acts as the plain number.
    """
    if not numbers.stand_ins():
        return
    # A cycle of garbage may hold one, as a local function that calls itself does.
    gc.collect()
    due: _Replacements = {id(x): (x, plain(x)) for x in numbers.stand_ins()}
    known: _Replacements = {}
    while due:
        known |= due
        old = tuple(each for each, _ in due.values())
        holders = [each for each in gc.get_referrers(*old) if each is not old]
        _replace_in_classes([each for each in holders if type(each) is dict], known)
        own = set(map(id, known.values()))
        due = {}
        for holder in holders:
            if not issubclass(type(holder), tuple):
                _replace_in(holder, known)
            elif id(holder) not in own:
                due[id(holder)] = holder, _renewed(holder, known)


def _renewed(value: Any, known: _Replacements) -> Any:
    """A tuple cannot change, so it gives way to another."""
    if not issubclass(type(value), tuple):
        return known[id(value)][1] if id(value) in known else value
    parts = [_renewed(part, known) for part in value]
    if all(new is old for new, old in zip(parts, value, strict=True)):
        return value
    with contextlib.suppress(TypeError):
        return tuple.__new__(type(value), parts)
    return value


def _replace_in_classes(namespaces: list[object], known: _Replacements) -> None:
    """Python caches a class's attributes, so its dict must not be changed directly."""
    for owner in gc.get_referrers(*namespaces) if namespaces else ():
        for name, value in list(vars(owner).items()) if issubclass(type(owner), type) else ():
            if id(value) in known:
                type.__setattr__(owner, name, known[id(value)][1])


def _replace_in(holder: Any, known: _Replacements) -> None:
    kind = type(holder)
    if issubclass(kind, dict):
        # An OrderedDict keeps its order apart from the dict's.
        base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        entries = list(base.items(holder))
        has_old_key = any(id(key) in known for key, _ in entries)
        if has_old_key:
            base.clear(holder)
        for key, value in entries:
            if has_old_key or id(value) in known:
                base.__setitem__(holder, _renewed(key, known), _renewed(value, known))
    elif issubclass(kind, list | collections.deque):
        base = list if issubclass(kind, list) else collections.deque
        for position, value in enumerate(list(base.__iter__(holder))):
            if id(value) in known:
                base.__setitem__(holder, position, known[id(value)][1])
    elif issubclass(kind, set):
        old = [each for each in holder if id(each) in known]
        set.difference_update(holder, old)
        set.update(holder, [known[id(each)][1] for each in old])
    elif kind is types.CellType:
        holder.cell_contents = _renewed(holder.cell_contents, known)
    elif kind is types.FunctionType:
        holder.__defaults__ = _renewed(holder.__defaults__, known)
    _replace_attributes(holder, known)


def _replace_attributes(holder: object, known: _Replacements) -> None:
    with contextlib.suppress(AttributeError):
        if type(attributes := object.__getattribute__(holder, "__dict__")) is dict:
            _replace_in(attributes, known)
    for base in type(holder).__mro__:
        for slot in vars(base).values():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is empty or read-only.
                    if id(value := slot.__get__(holder)) in known:
                        slot.__set__(holder, known[id(value)][1])
