"""The names that some functions use, which tell the parts of an object that they can have read."""

import functools
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType

from .._bytecode import Step, start_of, steps

# With these, code can read an attribute that it does not name.
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "__dict__", "__getattribute__"}
_ALL_GLOBALS = {"globals", "eval", "exec"}
_TO_TEXT = {"repr", "str", "ascii", "format"}
_FORMATS = {"FORMAT_VALUE", "FORMAT_SIMPLE", "CONVERT_VALUE"}
_METADATA = {"shape", "dtype", "ndim", "size"}

# These match the operations that follow the load of a name, joined by commas.
_COUNTS = re.compile(r"(constant,(copy,)+item,)?constant,update,")
_BY_LITERAL = re.compile(r"(PUSH_NULL,)?(load|global),(attribute,)*constant,((constant|load|global),)?call,")
_HAS_ARGUMENT = re.compile(r"(PUSH_NULL,)?(constant,)*(load|global),")
# An attribute in a format string, as in "{0.rate}".
_FIELD_ATTRIBUTE = re.compile(r"\.([^\W\d]\w*)")


@dataclass
class Usage:
    #: The names of the variables and attributes that are read. If one is only ever indexed by literals or asked for
    #: its shape, it maps to those literals. Otherwise it maps to None, and its whole value matters.
    read: dict[str, frozenset[Hashable] | None] = field(default_factory=dict)
    #: The names that are counted up or appended to, as a log is. For a plain container or number, that is no read.
    tallied: set[str] = field(default_factory=set)
    #: The names that are read, tallied or stored to.
    mentioned: set[str] = field(default_factory=set)
    #: The names whose objects are used as a whole, and not just to get at an attribute.
    whole: set[str] = field(default_factory=set)
    #: The names that are compared or turned into text. None stands for a value with no such name, as a local's is.
    compared: set[str | None] = field(default_factory=set)
    reads_any_attribute: bool = False

    def note_read(self, name: str, keys: frozenset[Hashable] | None = None) -> None:
        known = self.read.get(name, frozenset())
        self.read[name] = None if known is None or keys is None else known | keys
        self.mentioned.add(name)

    def update(self, other: "Usage") -> None:
        for name, keys in other.read.items():
            self.note_read(name, keys)
        self.tallied |= other.tallied
        self.mentioned |= other.mentioned
        self.whole |= other.whole
        self.compared |= other.compared
        self.reads_any_attribute |= other.reads_any_attribute


@dataclass
class CodeUsage(Usage):
    globals: set[str] = field(default_factory=set)
    reads_any_global: bool = False
    #: The modules that it imports, with a leading dot for each level of a relative import.
    imports: set[str] = field(default_factory=set)


def _note_load(usage: Usage, name: str, after: Sequence[Step]) -> None:
    operations = "".join(f"{step.operation}," for step in after)
    attribute = after[0].argument if operations.startswith("attribute,") else None
    if name in ("getattr", "hasattr") and _BY_LITERAL.match(operations):
        usage.note_read(str(next(step.argument for step in after if step.operation == "constant")))
    elif name in _REFLECTION:
        usage.reads_any_attribute = True

    if not operations.startswith(("attribute,", "STORE_ATTR,", "copy,attribute,")):
        usage.whole.add(name)
    if name in _TO_TEXT and _HAS_ARGUMENT.match(operations):
        usage.compared.add(None)

    if attribute == "append" or _COUNTS.match(operations):
        usage.tallied.add(name)
        usage.mentioned.add(name)
    elif operations.startswith("constant,item,") and isinstance(after[0].argument, str | int):
        usage.note_read(name, frozenset([after[0].argument]))
    else:
        usage.note_read(name, frozenset() if attribute in _METADATA else None)


def _compared_at(code: CodeType, number: int) -> set[str | None]:
    """What a step compares or turns into text. It takes only one operand's name to tell what kind both are."""
    all_steps = steps(code)
    step, operands = all_steps[number], [number - 1]
    if step.operation == "CONTAINS_OP" or (step.operation == "COMPARE_OP" and step.argument in ("==", "!=")):
        operands.append(start_of(all_steps, number - 1) - 1)
    elif step.operation == "modulo":
        text = all_steps[start_of(all_steps, number - 1) - 1]
        if text.operation != "constant" or not isinstance(text.argument, str):
            return set()
    elif step.operation not in _FORMATS or all_steps[number - 1].operation in _FORMATS or _is_raised(all_steps, number):
        return set()
    lasts = [all_steps[each] for each in operands]
    if any(last.operation == "constant" for last in lasts):
        return set()
    return {
        last.argument
        for last in lasts
        if last.operation in ("global", "attribute") or (last.operation == "load" and last.argument in code.co_freevars)
    } or {None}


def _is_raised(code: Sequence[Step], number: int) -> bool:
    """Whether the steps from this one on only make an exception and raise it."""
    last = next(step for step in code[number:] if step.jumps or step.operation in ("end", "raise", "store", "POP_TOP"))
    return last.operation == "raise"


@functools.lru_cache(maxsize=256)
def usage_of(code: CodeType) -> CodeUsage:
    usage, all_steps = CodeUsage(), steps(code)
    for number, (_, operation, name, *_) in enumerate(all_steps):
        if operation in ("global", "attribute") or (operation == "load" and name in code.co_freevars):
            _note_load(usage, name, all_steps[number + 1 : number + 10])
        elif operation == "STORE_ATTR" or (operation == "store" and name not in code.co_varnames):
            usage.mentioned.add(name)
        elif operation == "IMPORT_NAME":
            usage.imports.add("." * all_steps[number - 2].argument + name)
        elif operation == "MATCH_CLASS":
            usage.reads_any_attribute = True
        elif operation == "constant" and isinstance(name, str) and "format" in code.co_names:
            for attribute in _FIELD_ATTRIBUTE.findall(name):
                usage.note_read(attribute)
        usage.compared |= _compared_at(code, number)
        if operation == "global":
            usage.globals.add(name)
            usage.reads_any_global |= name in _ALL_GLOBALS
    usage.reads_any_attribute |= usage.reads_any_global
    return usage
