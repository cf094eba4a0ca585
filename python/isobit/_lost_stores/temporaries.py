"""Finds the stores that nobody could see: those to a temporary argument, and to a slice or a row that is then dropped.

An array is dropped if each reference to it is known to end with no further read. Any other reference allows the store.
"""

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

from .._bytecode import Step, lent_names, running_call, step_at, steps, unpacking_call
from .._core import Array, _few_references, _is_pooled, _is_row
from .liveness import Loop, is_only_unpacked, is_passed_on, is_rebound, is_used_after, iterates_new_sequence, loop_of

IsTemporary: TypeAlias = Callable[[Array], bool]

_COLLECTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Their frames can lie between a user's call and a check.
_OWN_PACKAGES = ("isobit", "isobit._captures", "isobit._frontend", "isobit._lost_stores")
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")

# The updates that are known not to be lost, because their own function names or reads the array. Looking at a frame's
# variables takes as long as several ops, so it is done once for each. The key is the id of the code, the update's
# offset in it, and the number of the argument. The value is the code, so that its id is not reused.
_visible: dict[tuple[int, int, int | None], CodeType] = {}
_MOST_VISIBLE = 1024


def _users_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of users' code, from this one on."""
    while frame is not None and frame.f_globals.get("__package__") in _OWN_PACKAGES:
        frame = frame.f_back
    return frame


@contextlib.contextmanager
def _variables(frame: FrameType) -> Iterator[Mapping[str, Any]]:
    variables = frame.f_locals
    try:
        yield variables
    finally:
        # Before Python 3.13 a function's are a copy, which would keep all the frame's arrays alive.
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict:
            variables.clear()


def _parameters(code: CodeType) -> tuple[Sequence[str], Sequence[str]]:
    """The names of the plain parameters, and those of `*args` and `**kwargs`."""
    plain = code.co_argcount + code.co_kwonlyargcount
    return code.co_varnames[:plain], code.co_varnames[plain : plain + (code.co_flags & _COLLECTS).bit_count()]


def _items(collector: object) -> Collection[object]:
    return collector.values() if isinstance(collector, dict) else collector if isinstance(collector, tuple) else ()


def _holders(x: Array, frame: FrameType) -> tuple[list[str], list[str]]:
    """A frame's parameters that hold the array, also inside `*args` or `**kwargs`, and its other such variables."""
    code = frame.f_code
    plain, collectors = _parameters(code)
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    with _variables(frame) as variables:
        parameters = [name for name in plain if variables.get(name) is x]
        for name in collectors:
            if is_only_unpacked(code, name):
                parameters += [name for item in _items(variables.get(name)) if item is x]
        others = [name for name in own if variables.get(name) is x and name not in parameters]
        if not code.co_flags & inspect.CO_OPTIMIZED:
            # Inside a comprehension, Python 3.13 gives only the comprehension's variables for a module's.
            names = variables if type(variables) is dict else frame.f_globals
            others += [name for name in code.co_names if names.get(name) is x and name not in others]
    return parameters, others


def _lends(frame: FrameType, x: Array) -> bool:
    """Whether the frame's running statement may use the array with no reference of its own."""
    return any(frame.f_locals.get(name) is x for name in lent_names(frame.f_code))


def _held_by_call(x: Array, frame: FrameType, parameters: list[str]) -> int:
    """How many references to the array the frame's call holds, beyond one for each of these parameters."""
    code, caller = frame.f_code, frame.f_back
    if not parameters or caller is None:
        return 0
    plain, collectors = _parameters(code)
    if sys.version_info >= (3, 11):
        return -sum(name in plain for name in parameters) if _lends(caller, x) else 0
    # The caller holds its arguments until the call returns. A default or a `partial` is none of those.
    call = running_call(caller)
    if call is None or code.co_flags & _RESUMES:
        return 0
    with _variables(frame) as variables:
        count = len(plain) + sum(len(_items(variables.get(name))) for name in collectors)
    count -= plain[:1] in (("self",), ("cls",))
    return sum(not is_rebound(code, name) for name in parameters) if call[0] == count else 0


def _is_submitted(x: Array, frame: FrameType) -> bool:
    """Whether the frame is a thread pool's, and runs a task that has the array among its arguments."""
    if frame.f_globals.get("__name__") != "concurrent.futures.thread" or frame.f_code.co_name != "run":
        return False
    with _variables(frame) as variables:
        task = variables if "args" in variables else vars(variables["self"])
        return any(item is x for name in ("args", "kwargs") for item in _items(task.get(name)))


def _has_own_sequence(frame: FrameType, loop: Loop) -> bool:
    # A comprehension that is a function is given its first iterator by its caller.
    code, caller = frame.f_code, frame.f_back
    if steps(code)[loop.step - 1].argument == ".0" and code.co_name.endswith("comp>") and caller is not None:
        return iterates_new_sequence(caller.f_code, step_at(caller.f_code, caller.f_lasti), loop.path)
    return iterates_new_sequence(code, loop.step, loop.path)


def _is_dropped(x: Array, references: int, caller: FrameType, operand: int, argument: int | None = None) -> bool:
    """Whether nothing can read the array after the update that `caller` is running.

    `references` counts the array's references, without the update's own. `operand` of them belong to the running
    statement, unless a variable has lent the array to it with no new reference. `argument` is the array's number
    in the call of a kernel or a compiled function, if that makes the update.
    """
    place = id(caller.f_code), caller.f_lasti, argument
    if references > 0 and place in _visible:
        return False
    if operand and not _lends(caller, x):
        references -= operand
    is_row, held = _is_row(x), 0
    frame: FrameType | None = caller
    while frame is not None:
        code, offset = frame.f_code, frame.f_lasti
        parameters, others = _holders(x, frame)
        names = parameters + others
        if not names:
            if _is_pooled(x) and frame.f_globals.get("__name__") in _POOLS:
                return True
            if _is_submitted(x, frame):
                return references <= 1
            # The iterator holds its row, and so does a `map` that passes it on.
            return references <= (1 + ("map" in code.co_names and not held) if is_row else 0)
        loops = [(name, loop) for name in names if (loop := loop_of(code, offset, name))]
        # A global or a cell may be read elsewhere, and a kernel may take a named slice as its scratch space.
        is_local = code.co_flags & inspect.CO_OPTIMIZED and {*code.co_cellvars, *code.co_freevars}.isdisjoint(others)
        may_end_here = is_local and frame is caller and argument is None
        if (others and not loops and not may_end_here) or any(is_used_after(code, offset, name) for name in names):
            if frame is caller:
                if len(_visible) >= _MOST_VISIBLE:
                    _visible.clear()
                _visible[place] = code
            return False
        held = _held_by_call(x, frame, parameters)
        references -= len(names) + held
        if loops:
            name, loop = loops[0]
            # The iterator or its sequence holds the row, and so does the tuple that the loop has unpacked.
            is_alone = references <= 1 + bool(loop.path)
            if is_row:
                return is_alone or (frame is caller and not is_passed_on(code, offset, name, loop))
            return is_alone and _has_own_sequence(frame, loop)
        if others:
            break
        frame = _users_frame(frame.f_back)
    return references <= 0


def require_use_after_update(x: Array, references: int) -> None:
    caller = _users_frame(sys._getframe().f_back)
    # From Python 3.14 on, the count has the running statement's reference in it, if there is one.
    operand = sys.version_info >= (3, 14) and references > 1
    if caller is not None and _is_dropped(x, references, caller, operand):
        raise TypeError(
            "update: the array is a loop's row or a temporary slice that is not used again, and the array that it came "
            "from would not change, since isobit arrays share no elements; update that array itself, as in "
            "`for i in range(len(x)): x[i] += 1`, or store the slice back"
        )


def _makes_tuple(frame: FrameType, operands: Sequence[Step]) -> bool:
    """Whether only the call holds the tuple of its arguments: it is written out, or has an array's rows."""
    if not operands:
        return False
    if operands[-1].operation in ("BUILD_TUPLE", "BUILD_LIST", "LIST_TO_TUPLE"):
        return True
    heights = itertools.accumulate(step.effect for step in operands)
    first = operands[0]
    applied = [step for step, height in zip(operands, heights, strict=True) if height <= 1 and step is not first]
    if first.operation not in ("load", "global") or not all(map(_gives_array, applied)):
        return False
    with _variables(frame) as variables:
        return isinstance(variables.get(first.argument, frame.f_globals.get(first.argument)), Array)


def _gives_array(step: Step) -> bool:
    is_view = step.operation == "attribute" and step.argument in ("T", "mT", "real", "imag")
    return is_view or step.operation in ("item", "BINARY_SLICE")


def _may_be_bound(x: Array, frame: FrameType, arguments: tuple[object, ...], keywords: dict[str, Any]) -> bool:
    """Whether something like a `partial` may have added the array to the frame's call, and so keeps it."""
    if (call := running_call(frame)) is None:
        return False
    count, has_keywords = call
    if has_keywords:
        return count < len(arguments) + len(keywords)
    return any(item is x for item in (*arguments[: max(len(arguments) - count, 0)], *keywords.values()))


def _references(arguments: tuple[object, ...], keywords: dict[str, object]) -> int:
    return sys.getrefcount(arguments[0] if arguments else keywords["x"]) - 1


class Entry:
    """A kind of callable that takes `*args` and `**kwargs`, and tells which of them are temporaries.

    How many references a temporary has there depends on the version of Python and on the form of the call, so a
    probe of the same kind measures them.
    """

    def __init__(self, probe: Callable[..., int]) -> None:
        # A temporary's references, by whether the call unpacks, has keywords, and passes the temporary as one.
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
        # A variable may lend its reference to a call that does not unpack.
        local = object()
        self._when_lent = {
            (False, False): probe(local) - 1,
            (True, False): probe(local, y=0) - 1,
            (True, True): probe(x=local) - 1,
        }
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
        return functools.partial(self._is_temporary, candidates, arguments, keywords) if candidates else None

    def _is_temporary(
        self,
        candidates: list[tuple[Array, int, bool]],
        arguments: tuple[object, ...],
        keywords: dict[str, Any],
        x: Array,
    ) -> bool:
        number = next((number for number, each in enumerate(candidates) if each[0] is x), None)
        if number is None or (caller := _users_frame(sys._getframe())) is None:
            return False
        (_, references, is_named), has_keywords = candidates[number], bool(keywords)
        operands = unpacking_call(caller.f_code, caller.f_lasti)
        most = self._most[operands is not None, has_keywords, is_named]
        if operands is None:
            if _may_be_bound(x, caller, arguments, keywords):
                return False
            own = self._when_lent[has_keywords, is_named]
            return _is_dropped(x, references - own, caller, most - own, number)
        own = most if is_named or _makes_tuple(caller, operands) else self._own[has_keywords]
        return _is_dropped(x, references - own, caller, 0, number)


class _Probe:
    def __call__(self, *arguments: object, **keywords: object) -> int:
        return _references(arguments, keywords)


OF_OBJECT = Entry(_Probe())
OF_FUNCTION = Entry(lambda *arguments, **keywords: _references(arguments, keywords))


class _BoundProbe:
    def __call__(self, /, *arguments: object, **keywords: object) -> int:
        return sys.getrefcount(self)


_OF_TEMPORARY_BOUND = _BoundProbe()()


def with_own_arrays(is_temporary: IsTemporary | None, bound: object, references: int) -> IsTemporary | None:
    """Adds the arrays that only a temporary bound kernel holds, as in `Solver(x[0]).step()`.

    `references` is what `sys.getrefcount` gives for it in its own `__call__`.
    """
    if references > _OF_TEMPORARY_BOUND or not (own := _few_references((bound,), {}, sys.maxsize, 0)):
        return is_temporary
    return lambda x: any(each[0] is x for each in own) or (is_temporary is not None and is_temporary(x))
