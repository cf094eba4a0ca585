"""Finds what a compiled function or a kernel reads from outside, and makes the guards that tell when it changes.

Python reports each function that runs, and its bytecode has the names that it uses. A walk from the function follows
those names through cells, globals and attributes. It may reach more than was read, which costs at worst a new trace.
"""

import gc
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeAlias, TypeVar

from .._core import Array, _Expect, _Guards, _is_shared, _Trace, _watch_calls
from .objects import MISSING, Before, hides_its_calls, is_equal, is_followed, itself
from .usage import Usage, usage_of
from .walk import Expected, Walk

_T = TypeVar("_T")
#: The code objects that have run, each with its globals.
Code: TypeAlias = dict[CodeType, dict[str, Any]]


class _Running(threading.local):
    captures: "Captures | None" = None


_running = _Running()


def _imported(name: str, package: str | None) -> list[str]:
    """The modules that an import statement may bind."""
    try:
        module = importlib.util.resolve_name(name, package)
    except ImportError:
        return []
    return [module, module.partition(".")[0]]


class Captures:
    """What one run of `function` reads from outside.

    `given` is one more object that it reads, such as a kernel's constants. Each check of the guards is passed the
    object that then takes its place.
    """

    def __init__(self, function: object, given: object = None) -> None:
        self._roots = function, given
        self._usage = Usage()
        self.code: Code = {}
        self._conditions: list[Callable[[], bool]] = []
        self._sees_calls = True
        self._has_run_python = False
        # This walk keeps ahead of the code, so that all values are noted before it can change them.
        self._before = Before()
        self._early = Walk(self._before, self._usage, function, given, is_early=True)

    @staticmethod
    def running() -> "Captures | None":
        return _running.captures

    def watch(self, run: Callable[[], _T]) -> _T:
        outer, _running.captures = _running.captures, self
        try:
            result, self._sees_calls = _watch_calls(run, self._note_frame)
        finally:
            _running.captures = outer
        return result  # type: ignore[no-any-return]

    def note_interpreted(self, function: FunctionType) -> None:
        """Notes a function that is compiled into a kernel. Python never runs it, and so does not report it."""
        due = [function.__code__]
        for code in due:
            self._note(code, function.__globals__)
            due += [inner for inner in code.co_consts if isinstance(inner, CodeType)]

    def include(self, code: Code, is_current: Callable[[], bool]) -> None:
        """Adds the captures of a kernel that the function calls. They were found when the kernel was recorded."""
        for each, names in code.items():
            self._note(each, names)
        self._conditions.append(is_current)

    def reaches(self, x: Array) -> bool:
        return x.size > 0 and id(x) in self._early.arrays

    def guards_of_trace(self, trace: _Trace, inputs: Sequence[Array]) -> _Guards | None:
        """Gives None if the function has changed something that it reads, in a way that guards would not notice."""
        numbers = {id(x): number for number, x in enumerate(inputs)}

        def expect(x: Array) -> Expected:
            if id(x) not in numbers:
                return _Expect.constant, self._before.version(x)
            return _Expect.input if trace.uses_input(numbers[id(x)]) else _Expect.unused, numbers[id(x)]

        walk = self._final_walk()
        for x in inputs:
            walk.add_root(x, unless_reached=True)
        guards = self._guards(walk, expect)
        if guards is None or self._has_assigned_array():
            return None
        for number, x in enumerate(inputs):
            if trace.has_read_input(number):
                guards.add(walk.arrays[id(x)][0], itself, (), False, [(_Expect.constant, self._before.version(x))])
        # Any array will do as an input, so a function that puts a new one there must run at each call.
        now = guards.check(None, []) or inputs
        is_replaced = (x is not inputs[number] and trace.uses_input(number) for number, x in enumerate(now))
        return None if any(is_replaced) else guards

    def guards_of_kernel(self) -> _Guards | None:
        """A kernel takes no array from outside, but Python code that it runs, such as a property, may look at one."""
        walk = self._final_walk()
        if not self._has_run_python:
            return self._guards(walk, lambda _: (_Expect.anything, None))
        if any(_is_shared(x) for _, x in walk.arrays.values()):
            return None
        return self._guards(walk, lambda x: (_Expect.constant, self._before.version(x)))

    def are_unchanged(self) -> bool:
        """Whether the run has left all that it reads as it was, so that a second run would do the same."""
        guards = self._guards(self._final_walk(), lambda x: (_Expect.constant, self._before.version(x)))
        return guards is not None and guards.check(None, []) is not None

    def _note_frame(self, frame: FrameType) -> bool:
        """Notes a frame that starts, and tells whether to ignore the calls that it makes, as for an import."""
        # The collector calls these at any time, and what they read is none of the function's business.
        if any(getattr(each, "__code__", None) is frame.f_code for each in gc.callbacks):
            return True
        module = str(frame.f_globals.get("__name__"))
        if is_followed(module):
            self._has_run_python = True
            self._note(frame.f_code, frame.f_globals)
        return hides_its_calls(module) or frame.f_code is Captures.note_interpreted.__code__

    def _note(self, code: CodeType, names: dict[str, Any]) -> None:
        if code not in self.code:
            self.code[code] = names
            self._usage.update(usage_of(code))
            self._add_code(self._early, code, names)
            self._early.advance()

    @staticmethod
    def _add_code(walk: Walk, code: CodeType, names: dict[str, Any]) -> None:
        usage = usage_of(code)
        walk.note_run(code)
        if usage.reads_any_global:
            walk.add_names(names, [name for name in names if not name.startswith("_")], is_forced=True)
        walk.add_names(names, usage.globals)
        modules = [module for name in usage.imports for module in _imported(name, names.get("__package__"))]
        walk.add_names(sys.modules, modules, is_forced=True)

    def _has_assigned_array(self) -> bool:
        """Whether the run has left an array of its own in an attribute, a variable or a log, as no replay would."""
        if self._usage.mentioned <= self._usage.read.keys():
            return False
        now = self._completed(Walk(Before(), self._usage, *self._roots, is_early=True))
        appended = []
        for log, items in now.logs.items():
            old = set(map(id, self._early.logs.get(log, ())))
            appended += [item for item in items if id(item) not in old]
        in_logs = Walk(Before(), Usage(reads_any_attribute=True), appended, None, is_early=True)
        return not now.arrays.keys() | in_logs.arrays.keys() <= self._early.arrays.keys()

    def _final_walk(self) -> Walk:
        return self._completed(Walk(self._before, self._usage, *self._roots, is_early=False))

    def _completed(self, walk: Walk) -> Walk:
        for code, names in self.code.items():
            self._add_code(walk, code, names)
        walk.advance()
        return walk

    def _guards(self, walk: Walk, expect_array: Callable[[Array], Expected]) -> _Guards | None:
        if not self._sees_calls or not walk.is_repeatable():
            return None
        guards = _Guards(MISSING, is_equal)
        for owner, reader, arguments, is_iterable, expected in walk.reads:
            resolved = [expect_array(what) if kind is _Expect.constant else (kind, what) for kind, what in expected]
            guards.add(owner, reader, arguments, is_iterable, resolved)
        for condition in self._conditions:
            guards.add(-1, condition, (), False, [(_Expect.equal, True)])
        return guards
