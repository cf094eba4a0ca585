"""Finds the stores that nobody could see: those to a temporary argument, and to a loop's row that is then dropped."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

from ._bytecode import is_used_after, unpacking_call
from ._core import Array, _few_references

IsTemporary: TypeAlias = Callable[[Array], bool]


def _callers() -> Iterator[FrameType]:
    """The frames of users' code, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def _names_of(x: Array, frame: FrameType) -> list[str]:
    code, variables = frame.f_code, frame.f_locals
    own = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    names = [name for name in own if variables.get(name) is x]
    names += [name for name in code.co_names if variables.get(name, frame.f_globals.get(name)) is x]
    if code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict:
        variables.clear()  # Before Python 3.13 it is a copy, which would keep all the frame's arrays alive.
    return names


def require_row_is_used(row: Array) -> None:
    """For an update of the row that a loop over an array is at."""
    for frame in _callers():
        if any(is_used_after(frame.f_code, frame.f_lasti, name) for name in _names_of(row, frame)):
            return
    raise TypeError(
        "update: the loop drops this row without using it again, and the array that it came from would not change, "
        "since isobit arrays share no elements; loop over range(len(x)), and update x[i]"
    )


def _references(arguments: tuple[object, ...], keywords: dict[str, object]) -> int:
    return sys.getrefcount(arguments[0] if arguments else keywords["x"]) - 1


class Entry:
    """A kind of callable that takes `*args` and `**kwargs`, and tells which of them are temporaries.

    How many references a temporary has there depends on the version of Python and on the form of the call, so a
    probe of the same kind measures them.
    """

    def __init__(self, probe: Callable[..., int]) -> None:
        # By whether the call unpacks, and whether the argument is a keyword's.
        self._most = {
            (False, False): probe(object()),
            (False, True): probe(x=object()),
            (True, False): probe(object(), *()),
            (True, True): probe(x=object(), **{}),
        }
        self._bounds = [max(self._most[False, named], self._most[True, named]) for named in (False, True)]

    def temporaries(self, arguments: tuple[object, ...], keywords: dict[str, Any]) -> IsTemporary | None:
        """To be called before anything else refers to an argument. None means that no array is a temporary."""
        candidates = _few_references(arguments, keywords, *self._bounds)
        return functools.partial(self._is_temporary, candidates) if candidates else None

    def _is_temporary(self, candidates: list[tuple[Array, int, bool]], x: Array) -> bool:
        found = next((each for each in candidates if each[0] is x), None)
        caller = found and next(_callers(), None)
        if found is None or caller is None:
            return False
        operands = unpacking_call(caller.f_code, caller.f_lasti)
        # `f(*parts)` passes the tuple itself, so its items get no further reference.
        if operands is not None and not any(step.operation in ("BUILD_TUPLE", "BUILD_LIST") for step in operands):
            return False
        # Nor does a local variable's value, from Python 3.14 on.
        return found[1] <= self._most[operands is not None, found[2]] and not _names_of(x, caller)


class _Probe:
    def __call__(self, *arguments: object, **keywords: object) -> int:
        return _references(arguments, keywords)


OF_OBJECT = Entry(_Probe())
OF_FUNCTION = Entry(lambda *arguments, **keywords: _references(arguments, keywords))
