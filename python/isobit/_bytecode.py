"""What a function's bytecode does with its names, in terms that are the same for every version of Python."""

import bisect
import dis
import functools
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

# Several instructions of some versions are one operation here. The rest keep their names.
_OPERATIONS = {
    "load": r"LOAD_(FAST|FAST_CHECK|FAST_BORROW|DEREF|CLOSURE|CLASSDEREF|FROM_DICT_OR_DEREF)",
    "global": r"LOAD_(GLOBAL|NAME|FROM_DICT_OR_GLOBALS)",
    "store": r"STORE_(FAST|DEREF|GLOBAL|NAME)",
    "attribute": r"LOAD_(ATTR|METHOD|SUPER_ATTR)|IMPORT_FROM",
    "constant": r"LOAD_(CONST|SMALL_INT)",
    "item": r"BINARY_SUBSCR",
    "store item": r"STORE_(SUBSCR|SLICE)",
    "update": r"INPLACE_\w+",
    "copy": r"COPY|DUP_TOP|DUP_TOP_TWO",
    "swap": r"SWAP|ROT_\w+",
    "call": r"PRECALL|CALL|CALL_FUNCTION|CALL_METHOD",
    "unpack": r"UNPACK_(SEQUENCE|EX)",
    "jump": r"JUMP_(FORWARD|ABSOLUTE|BACKWARD\w*)",
    "end": r"RETURN_(VALUE|CONST)|RAISE_VARARGS|RERAISE",
}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class Step(NamedTuple):
    offset: int
    operation: str
    argument: Any
    #: By how much the stack grows.
    effect: int
    jumps: bool = False


@functools.cache
def _operation(instruction: str) -> str:
    return next((name for name, pattern in _OPERATIONS.items() if re.fullmatch(pattern, instruction)), instruction)


def _steps_of(instruction: dis.Instruction) -> Iterator[Step]:
    name, argument = instruction.opname, instruction.argval
    if len(pair := re.findall(r"(LOAD|STORE)_FAST", name)) == 2:
        for half, variable in zip(pair, argument, strict=True):
            yield Step(instruction.offset, half.lower(), variable, 1 if half == "LOAD" else -1)
    elif name not in ("EXTENDED_ARG", "NOP"):
        operation = _operation(name)
        if name == "BINARY_OP":
            operation = "item" if instruction.argrepr == "[]" else "update" if "=" in instruction.argrepr else name
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        yield Step(instruction.offset, operation, argument, effect, instruction.opcode in _JUMPS)


@functools.lru_cache(maxsize=256)
def steps(code: CodeType) -> Sequence[Step]:
    return [step for instruction in dis.get_instructions(code) for step in _steps_of(instruction)]


def _step_at(code: CodeType, offset: int) -> int:
    """The first step from this offset on."""
    return bisect.bisect_left(steps(code), offset, key=lambda step: step.offset)


def _only_updates(code: Sequence[Step], load: int) -> bool:
    """Whether a variable is loaded only to be stored to, as in `a += b`, `a[i] = b` and `a[i] += b`."""
    depth = 1
    for number in range(load + 1, len(code)):
        step = code[number]
        depth += step.effect
        if depth > 0:
            continue
        if step.operation == "store item":
            return depth == -1 or (depth == 0 and code[number - 1].operation == "swap")
        return (step.operation, step.argument, code[number - 1].operation) == ("store", code[load].argument, "update")
    return False


def _loop_targets(code: Sequence[Step], loop: int) -> Iterator[str]:
    for step in code[loop + 1 :]:
        if step.operation == "store":
            yield step.argument
        elif step.operation != "unpack":
            return


@functools.lru_cache(maxsize=256)
def is_used_after(code: CodeType, offset: int, name: str) -> bool:
    """Whether a later instruction can read a variable, before a `for` gives it its next value."""
    all_steps, seen = steps(code), set()
    due = [_step_at(code, offset + 1)]
    while due:
        number = due.pop()
        if number in seen or number >= len(all_steps):
            continue
        seen.add(number)
        step = all_steps[number]
        is_load = step.operation in ("load", "global") and step.argument == name
        if is_load and step.offset > offset and not _only_updates(all_steps, number):
            return True
        if step.operation == "FOR_ITER" and name in _loop_targets(all_steps, number):
            continue
        if step.jumps:
            due.append(_step_at(code, step.argument))
        if step.operation not in ("jump", "end"):
            due.append(number + 1)
    return False


def unpacking_call(code: CodeType, offset: int) -> Sequence[Step] | None:
    """If the instruction at this offset is a call with `*` or `**`, the steps that compute its operands."""
    all_steps = steps(code)
    call = _step_at(code, offset + 1) - 1
    if all_steps[call].operation != "CALL_FUNCTION_EX":
        return None
    first, missing = call, 1 - all_steps[call].effect
    while missing > 0 and first > 0:
        first -= 1
        missing -= all_steps[first].effect
    return all_steps[first:call]
