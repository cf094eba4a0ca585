"""What a function's bytecode goes on to do with a variable, and where a loop's variable gets its values."""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple, TypeAlias

from .._bytecode import Step, handlers, has_branches, start_of, step_at, steps

#: Where a variable lies in a loop's target: `b` is at (1, 0) in `for a, (b, c) in`.
Path: TypeAlias = tuple[int, ...]

_IN_PLACE = [f"i{op}" for op in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()]  # noqa: SIM905
# With these, code can get at a variable's value without loading it again. An in-place operator returns its operand.
_INDIRECT = {"eval", "exec", "locals", "globals", "vars", *_IN_PLACE, *(f"__{name}__" for name in _IN_PLACE)}
_UPDATING_METHODS = ("fill", "sort")
_EFFECTS = {
    "store",
    "store item",
    "end",
    "raise",
    "STORE_ATTR",
    "POP_TOP",
    "YIELD_VALUE",
    "LIST_APPEND",
    "SET_ADD",
    "MAP_ADD",
}
# What may follow the load of a tuple or a dict, and keeps no reference to it.
_UNPACKING = {
    *("CALL_FUNCTION_EX", "PUSH_NULL", "BUILD_MAP", "LIST_EXTEND", "DICT_MERGE"),
    *("GET_ITER", "FORMAT_VALUE", "attribute", "constant", "unpack"),
}


class Loop(NamedTuple):
    """A `for` that gives a variable its values."""

    step: int
    path: Path


def _loads(step: Step, name: str) -> bool:
    return step.operation in ("load", "global") and step.argument == name


def _end_of_update(code: Sequence[Step], load: int) -> int | None:
    """The statement's last step, if a variable is loaded to be updated, as in `a += b`, `a[i] = b` or `a.fill(b)`."""
    depth = 1
    calls_method = code[load + 1].operation == "attribute" and code[load + 1].argument in _UPDATING_METHODS
    for number in range(load + 1, len(code)):
        step, previous = code[number], code[number - 1].operation
        depth += step.effect
        if step.jumps:
            break
        if depth > 0:
            continue
        if calls_method:
            return number if step.operation == "POP_TOP" else None
        if step.operation == "store item":
            return number if depth == -1 or (depth == 0 and previous == "swap") else None
        return number if (step.operation, step.argument, previous) == ("store", code[load].argument, "update") else None
    return None


def _targets(code: Sequence[Step], loop: int) -> Iterator[tuple[str, Path]]:
    due: list[Path] = [()]
    for step in code[loop + 1 :]:
        if not due or step.operation not in ("store", "unpack"):
            return
        path = due.pop()
        if step.operation == "store":
            yield step.argument, path
        else:
            due += [(*path, place) for place in reversed(range(step.effect + 1))]


def _is_read_by_inner_function(code: CodeType, name: str) -> bool:
    return any(
        (not inner.co_name.endswith("comp>") and name in (*inner.co_freevars, *inner.co_names))
        or _is_read_by_inner_function(inner, name)
        for inner in code.co_consts
        if isinstance(inner, CodeType) and name not in (*inner.co_varnames, *inner.co_cellvars)
    )


def _has_other_effects(code: Sequence[Step], numbers: range, name: str, now: int) -> bool:
    """Whether these steps may do anything besides updating the variable, and the running call that takes only it."""
    own = {_end_of_update(code, number) for number in numbers if _loads(code[number], name)}
    own |= {number for number in numbers if code[number - 1].operation in ("FOR_ITER", "END_FOR")}
    if code[now].operation == "call" and code[now].argument == 1:
        own |= {now + 1, now + 2}
    return any(code[number].operation in _EFFECTS and number not in own for number in numbers)


@functools.lru_cache(maxsize=256)
def is_used_after(code: CodeType, offset: int, name: str) -> bool:
    """Whether a variable can be read other than to update it, before it is given its next value."""
    if _is_read_by_inner_function(code, name) or not _INDIRECT.isdisjoint(code.co_names):
        return True
    all_steps, now, seen = steps(code), step_at(code, offset + 1) - 1, set()
    catches = handlers(code)
    due, rereads, back_jumps = [now + 1], False, []
    while due:
        number = due.pop()
        if number in seen or number >= len(all_steps):
            continue
        seen.add(number)
        step = all_steps[number]
        if step.operation == "FOR_ITER" and name in dict(_targets(all_steps, number)):
            continue
        if (step.operation, step.argument) == ("store", name) and all_steps[number - 1].operation != "update":
            continue
        if _loads(step, name):
            if (end := _end_of_update(all_steps, number)) is not None:
                due.append(end + 1)
                continue
            if number > now:
                return True
            rereads = True
        if step.jumps:
            due.append(step_at(code, step.argument))
            if due[-1] <= now < number and name not in dict(_targets(all_steps, due[-1])):
                back_jumps.append(range(due[-1], number))
        if step.operation not in ("jump", "end", "raise"):
            due.append(number + 1)
        due += [step_at(code, target) for covered, target in catches if step.offset in covered]
    # An inner loop's next round may read it, as in `row[j] = row[j - 1]`.
    return rereads and any(_has_other_effects(all_steps, numbers, name, now) for numbers in back_jumps)


@functools.lru_cache(maxsize=256)
def is_only_unpacked(code: CodeType, name: str) -> bool:
    """Whether nothing else can come to hold a function's `*args` or `**kwargs`."""
    all_steps = steps(code)
    return name not in code.co_cellvars and all(
        all_steps[number + 1].operation in _UNPACKING for number, step in enumerate(all_steps) if _loads(step, name)
    )


@functools.lru_cache(maxsize=256)
def is_rebound(code: CodeType, name: str) -> bool:
    """Whether a variable is assigned to, other than by an in-place operator."""
    return name in code.co_cellvars or any(
        (step.operation, step.argument) == ("store", name) and previous.operation != "update"
        for previous, step in itertools.pairwise(steps(code))
    )


@functools.lru_cache(maxsize=256)
def loop_of(code: CodeType, offset: int, name: str) -> Loop | None:
    """The innermost loop around this offset that gives the variable its values."""
    all_steps = steps(code)
    for number in reversed(range(step_at(code, offset))):
        step = all_steps[number]
        is_around = step.operation == "FOR_ITER" and offset < step.argument
        if is_around and (path := dict(_targets(all_steps, number)).get(name)) is not None:
            return Loop(number, path)
    return None


@functools.lru_cache(maxsize=256)
def is_passed_on(code: CodeType, offset: int, name: str, loop: Loop) -> bool:
    """Whether the iteration may have given its variable to something else before this offset."""
    all_steps = steps(code)
    return any(
        _loads(all_steps[number], name) and _end_of_update(all_steps, number) is None
        for number in range(loop.step, step_at(code, offset))
    )


def _call_at(code: Sequence[Step], last: int) -> tuple[str, list[int]]:
    """The name of what is called, with a dot before an attribute's, and the last step of each argument."""
    end = last - 1 - (code[last].operation == "call with names")
    # Python 3.11 has a step before the call, which takes the arguments off the stack.
    end -= sys.version_info[:2] == (3, 11)
    end -= code[end].operation == "KW_NAMES"
    arguments: list[int] = []
    for _ in range(code[last].argument):
        arguments.insert(0, end)
        end = start_of(code, end) - 1
        end -= code[end].operation == "PUSH_NULL" and len(arguments) < code[last].argument
    end -= code[end].operation == "PUSH_NULL"
    return "." * (code[end].operation == "attribute") + str(code[end].argument), arguments


def _is_new_sequence(code: Sequence[Step], last: int, path: Path) -> bool:
    if not code[last].operation.startswith("call"):
        return not path and code[last].operation in ("BUILD_LIST", "BUILD_TUPLE")
    name, arguments = _call_at(code, last)
    if not path and name == "reversed" and arguments:
        return _is_new_sequence(code, arguments[0], path)
    if not path:
        return name in ("list", "tuple", "sorted", "unstack", ".unstack")
    place = {"zip": path[0], "enumerate": path[0] - 1}.get(name, -1)
    return 0 <= place < len(arguments) and _is_new_sequence(code, arguments[place], path[1:])


@functools.lru_cache(maxsize=256)
def iterates_new_sequence(code: CodeType, before: int, path: Path) -> bool:
    """Whether the last iterator that is made before this step takes its values from a list or a tuple of its own."""
    all_steps = steps(code)
    # In a comprehension, some releases of Python 3.13 ask the iterator for itself, after a swap.
    makers = (
        n for n in range(1, before) if all_steps[n].operation == "GET_ITER" and all_steps[n - 1].operation != "swap"
    )
    made = max(makers, default=0)
    if made == 0 or has_branches(all_steps, start_of(all_steps, made - 1), made):
        return False
    return _is_new_sequence(all_steps, made - 1, path)
