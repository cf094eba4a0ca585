"""Finds the stores that nobody could see: those to a temporary argument, and to a loop's row that is then dropped.

An array is dropped if each reference to it is known to end with no further read. Any other reference allows the store.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

from ._bytecode import Step, step_at, steps, unpacking_call
from ._core import Array, _few_references, _is_pooled, _is_row
from ._liveness import Loop, is_only_unpacked, is_passed_on, is_used_after, iterates_new_sequence, loop_of

IsTemporary: TypeAlias = Callable[[Array], bool]

_COLLECTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")

# The updates whose own function names or reads the array, by the id of its code, the offset and the argument. Looking
# at a frame's variables costs several ops, so each is done once. Holding the code keeps its id from being reused.
_visible: dict[tuple[int, int, int], CodeType] = {}
_MOST_VISIBLE = 1024


def _users_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of users' code, from this one on."""
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def _holders(x: Array, frame: FrameType) -> tuple[list[str], list[str]]:
    """A frame's parameters that hold the array, also inside `*args` or `**kwargs`, and its other such variables."""
    code, variables = frame.f_code, frame.f_locals
    plain = code.co_argcount + code.co_kwonlyargcount
    collectors = code.co_varnames[plain : plain + (code.co_flags & _COLLECTS).bit_count()]
    parameters = [name for name in code.co_varnames[:plain] if variables.get(name) is x]
    for name in collectors:
        items = variables.get(name)
        if isinstance(items, tuple | dict) and is_only_unpacked(code, name):
            parameters += [name for item in (items.values() if isinstance(items, dict) else items) if item is x]
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    if not is_function:  # From Python 3.12 on, a module has the variables of its comprehensions too.
        own.update(code.co_names)
    others = [name for name in own if variables.get(name) is x and name not in parameters]
    if is_function and type(variables) is dict:
        variables.clear()  # Before Python 3.13 it is a copy, which would keep all the frame's arrays alive.
    return parameters, others


def _has_own_sequence(frame: FrameType, loop: Loop) -> bool:
    # A comprehension that is a function is given its first iterator by its caller.
    code, caller = frame.f_code, frame.f_back
    if steps(code)[loop.step - 1].argument == ".0" and code.co_name.endswith("comp>") and caller is not None:
        return iterates_new_sequence(caller.f_code, step_at(caller.f_code, caller.f_lasti), loop.path)
    return iterates_new_sequence(code, loop.step, loop.path)


def _is_dropped(x: Array, references: int, caller: FrameType, argument: int = 0) -> bool:
    """`references` leaves out those of the running update itself."""
    place = id(caller.f_code), caller.f_lasti, argument
    if references > 0 and place in _visible:
        return False
    is_row = _is_row(x)
    frame: FrameType | None = caller
    while frame is not None:
        code, offset = frame.f_code, frame.f_lasti
        parameters, others = _holders(x, frame)
        names = parameters + others
        if not names:
            if _is_pooled(x) and frame.f_globals.get("__name__") in _POOLS:
                return True
            # The iterator holds its row, and so does a `map` that passes it on.
            return references <= (1 + ("map" in code.co_names) if is_row else 0)
        loops = [(name, loop) for name in names if (loop := loop_of(code, offset, name))]
        # A slice with a name is a value of its own.
        if (others and not loops) or any(is_used_after(code, offset, name) for name in names):
            if frame is caller:
                if len(_visible) >= _MOST_VISIBLE:
                    _visible.clear()
                _visible[place] = code
            return False
        references -= len(names)
        if loops:
            name, loop = loops[0]
            # The iterator or its sequence holds the row, and so does the tuple that the loop has unpacked.
            is_alone = references <= 1 + bool(loop.path)
            if is_row:
                return is_alone or (frame is caller and not is_passed_on(code, offset, name, loop))
            return is_alone and _has_own_sequence(frame, loop)
        frame = _users_frame(frame.f_back)
    return references <= 0


def require_use_after_update(x: Array, references: int) -> None:
    caller = _users_frame(sys._getframe().f_back)
    if caller is not None and _is_dropped(x, references, caller):
        raise TypeError(
            "update: the array is a loop's row or a temporary slice that is not used again, and the array that it came "
            "from would not change, since isobit arrays share no elements; update that array itself, as in "
            "`for i in range(len(x)): x[i] += 1`, or store the slice back"
        )


def _makes_tuple(operands: Sequence[Step]) -> bool:
    """Whether only the call holds the tuple of its arguments."""
    return bool(operands) and operands[-1].operation in ("BUILD_TUPLE", "BUILD_LIST", "LIST_TO_TUPLE")


def _references(arguments: tuple[object, ...], keywords: dict[str, object]) -> int:
    return sys.getrefcount(arguments[0] if arguments else keywords["x"]) - 1


class Entry:
    """A kind of callable that takes `*args` and `**kwargs`, and tells which of them are temporaries.

    How many references a temporary has there depends on the version of Python and on the form of the call, so a
    probe of the same kind measures them.
    """

    def __init__(self, probe: Callable[..., int]) -> None:
        # By whether the call unpacks, whether it has keywords, and whether the argument is one of those.
        self._most = {
            (False, False, False): probe(object()),
            (False, True, False): probe(object(), y=0),
            (False, True, True): probe(x=object()),
            (True, False, False): probe(object(), *()),
            (True, True, False): probe(object(), *(), y=0),
            (True, True, True): probe(x=object(), **{}),
        }
        # `f(*parts)` passes the tuple itself, which may outlive the call. Its reference is not the call's own.
        parts = (object(),)
        self._own = {False: probe(*parts) - 1, True: probe(*parts, y=0) - 1}
        self._bounds = {
            has_keywords: [
                max(self._most[unpacks, has_keywords or named, named] for unpacks in (False, True))
                for named in (False, True)
            ]
            for has_keywords in (False, True)
        }

    def temporaries(self, arguments: tuple[object, ...], keywords: dict[str, Any]) -> IsTemporary | None:
        """To be called before anything else refers to an argument. None means that no array is a temporary."""
        caller = sys._getframe(1).f_back
        # Each wrapper that passes its `*args` on adds a reference.
        if caller is not None and caller.f_code.co_flags & _COLLECTS:
            candidates = _few_references(arguments, keywords, sys.maxsize, sys.maxsize)
        else:
            candidates = _few_references(arguments, keywords, *self._bounds[bool(keywords)])
        return functools.partial(self._is_temporary, candidates, bool(keywords)) if candidates else None

    def _is_temporary(self, candidates: list[tuple[Array, int, bool]], has_keywords: bool, x: Array) -> bool:
        number = next((number for number, each in enumerate(candidates) if each[0] is x), None)
        if number is None or (caller := _users_frame(sys._getframe())) is None:
            return False
        _, references, is_named = candidates[number]
        operands = unpacking_call(caller.f_code, caller.f_lasti)
        if operands is None or is_named or _makes_tuple(operands):
            references -= self._most[operands is not None, has_keywords, is_named]
        else:
            references -= self._own[has_keywords]
        return _is_dropped(x, references, caller, number)


class _Probe:
    def __call__(self, *arguments: object, **keywords: object) -> int:
        return _references(arguments, keywords)


OF_OBJECT = Entry(_Probe())
OF_FUNCTION = Entry(lambda *arguments, **keywords: _references(arguments, keywords))
