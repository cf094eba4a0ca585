"""What a function's bytecode does with its names, in terms that are the same for every version of Python."""

import bisect
import dis
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

# Each operation stands for the instructions that match its pattern. Any other instruction keeps its own name.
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
    "call with names": r"CALL_(FUNCTION_)?KW",
    "unpack": r"UNPACK_(SEQUENCE|EX)",
    "jump": r"JUMP_(FORWARD|ABSOLUTE|BACKWARD\w*)",
    "end": r"RETURN_(VALUE|CONST)|RERAISE",
    "raise": r"RAISE_VARARGS",
    "modulo": r"BINARY_MODULO",
}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


class Step(NamedTuple):
    """One instruction, or one half of an instruction that does two things."""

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
            symbol = instruction.argrepr
            operation = {"[]": "item", "%": "modulo"}.get(symbol, "update" if "=" in symbol else name)
        elif instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE":
            operation = "LIST_TO_TUPLE"
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        yield Step(instruction.offset, operation, argument, effect, instruction.opcode in _JUMPS)


@functools.lru_cache(maxsize=256)
def steps(code: CodeType) -> Sequence[Step]:
    return [step for instruction in dis.get_instructions(code) for step in _steps_of(instruction)]


def step_at(code: CodeType, offset: int) -> int:
    """The first step from this offset on."""
    return bisect.bisect_left(steps(code), offset, key=lambda step: step.offset)


def running_call(frame: FrameType) -> tuple[int, bool] | None:
    """If the frame is in a call that does not unpack, how many arguments that has, and whether any has a keyword."""
    code, now = steps(frame.f_code), step_at(frame.f_code, frame.f_lasti + 1) - 1
    if not code[now].operation.startswith("call"):
        return None
    before = now - 1 - (sys.version_info[:2] == (3, 11) and code[now - 1].operation == "call")
    return code[now].argument, code[now].operation == "call with names" or code[before].operation == "KW_NAMES"


def handlers(code: CodeType) -> list[tuple[range, int]]:
    """The offsets that each `try` or `with` covers, and the offset at which an exception there goes on."""
    if sys.version_info >= (3, 11):
        entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        return [(range(each.start, each.end), each.target) for each in entries]
    blocks = [step for step in steps(code) if step.jumps and step.operation.startswith("SETUP_")]
    return [(range(step.offset, step.argument), step.argument) for step in blocks]


@functools.lru_cache(maxsize=256)
def lent_names(code: CodeType) -> frozenset[str]:
    """The variables that the code may load with no new reference, as Python does from 3.14 on."""
    loaded = [each.argval for each in dis.get_instructions(code) if "BORROW" in each.opname]
    return frozenset(name for names in loaded for name in ([names] if isinstance(names, str) else names))


def start_of(code: Sequence[Step], last: int) -> int:
    """The first step of the expression that ends with this one."""
    first, height = last, code[last].effect
    while height < 1 and first > 0:
        first -= 1
        height += code[first].effect
    return first


def has_branches(code: Sequence[Step], first: int, last: int) -> bool:
    """Whether a jump leads to one of the steps after `first`, up to and including `last`."""
    return any(step.jumps and code[first].offset < step.argument <= code[last].offset for step in code)


@functools.lru_cache(maxsize=256)
def unpacking_call(code: CodeType, offset: int) -> Sequence[Step] | None:
    """If this offset has a call with `*` or `**`, the steps that give its positional arguments, where known."""
    all_steps = steps(code)
    call = step_at(code, offset + 1) - 1
    if all_steps[call].operation != "CALL_FUNCTION_EX":
        return None
    # From Python 3.14 on, the instruction has no flag, and always has an operand for the keywords.
    last = call - 1 if all_steps[call].argument == 0 else start_of(all_steps, call - 1) - 1
    first = start_of(all_steps, last)
    return [] if has_branches(all_steps, first, call) else all_steps[first : last + 1]
