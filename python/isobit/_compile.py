"""`compile`: keeps a trace for each signature, and chooses which numbers leave the signature."""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ._captures.watching import Captures
from ._core import (
    Array,
    _Guards,
    _is_part,
    _is_shared,
    _refuse_lost_store,
    _require_visible_update,
    _Trace,
    _Version,
    default_device,
)
from ._escapes import remove_escaped
from ._lost_stores.temporaries import OF_FUNCTION, IsTemporary
from ._numbers import Numbers, could_tell_stand_ins
from ._outlines import Contents, Outline, arrays_in, objects_in, rebuild

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# Each trace keeps its temporaries, so an argument that is new in every call must not pile them up.
_MOST_TRACES = 64
# One signature has several traces if a capture goes to and fro, as a flag may, or if the function branches on a
# varying number. Each call may check them all.
_MOST_VARIANTS = 4

# These are positions among a call's numbers.
_Positions = frozenset[int]
_NONE: _Positions = frozenset()


class _Call(NamedTuple):
    outline: Outline
    given: Contents


@dataclass(eq=False)
class _Variant:
    """A trace, with what tells whether it still stands for the function."""

    trace: _Trace
    #: None if no later call may use the trace.
    guards: _Guards | None
    result: Outline
    #: The numbers in the result; see `Contents.numbers`.
    result_numbers: list[Any]
    #: The numbers of the arguments that it updates, and of those among them that it does not return.
    updated: list[int]
    unreturned: list[int]
    #: The marks of the numbers that it was traced with.
    marks: list[Hashable]
    #: Whether the code could tell a stand-in from a number.
    needs_plain_numbers: bool
    #: None if it was traced with no stand-ins.
    numbers: Numbers | None
    varying: _Positions

    @property
    def key(self) -> Hashable:
        return _key(self.marks, self.varying)

    def is_current(self, arguments: list[Array]) -> bool:
        return self.guards is not None and self.guards.check(None, [arguments[i] for i in self.updated]) is not None


def _key(marks: list[Hashable], varying: _Positions) -> Hashable:
    return tuple([None if i in varying else mark for i, mark in enumerate(marks)] if varying else marks)


@dataclass(eq=False)
class _Family:
    """The traces whose signatures differ only in their numbers. Its parts are replaced rather than changed."""

    #: By `_key`. Each list has the newest first.
    variants: dict[Hashable, list[_Variant]] = field(default_factory=dict)
    #: Each set of numbers that vary in one of the traces.
    varying_sets: tuple[_Positions, ...] = ()
    #: The numbers that stay in the signature.
    fixed: _Positions = _NONE

    def all(self) -> list[_Variant]:
        return [each for variants in self.variants.values() for each in variants]

    def nearest(self, marks: list[Hashable]) -> list[_Variant]:
        """The latest traces, and those for these numbers. To check them all would slow each new trace."""
        own = [each for varying in self.varying_sets for each in self.variants.get(_key(marks, varying), ())]
        return list(dict.fromkeys(own + self.all()[:_MOST_VARIANTS]))

    def keep_only(self, newest_first: Iterable[_Variant]) -> None:
        variants: dict[Hashable, list[_Variant]] = {}
        for each in newest_first:
            variants[each.key] = [*variants.get(each.key, ()), each][:_MOST_VARIANTS]
        self.variants = variants
        self.varying_sets = tuple(sorted({each.varying for each in self.all()}, key=len))

    def choose_varying(self, given: Contents) -> _Positions:
        """The numbers that get stand-ins in the next trace: those that have changed, unless they were fixed."""
        # A function that changes its own captures is traced at each call anyway.
        current = [each for each in self.nearest(given.marks) if each.is_current(given.arrays)]
        if not current or any(each.needs_plain_numbers for each in current):
            return _NONE
        varying = set[int]().union(*self.varying_sets)
        for each in current:
            varying.update(i for i, mark in enumerate(given.marks) if mark != each.marks[i])
        # With more branches than traces, a trace for each value may last longer.
        others = self.variants.get(_key(given.marks, frozenset(varying - self.fixed)), ())
        branches = [each.numbers for each in others if each.numbers and each.numbers.evaluate(given.numbers) is None]
        if len(branches) == _MOST_VARIANTS:
            self.fixed = self.fixed.union(*(each.compared() for each in branches))
        return frozenset(varying - self.fixed)


class _NeedsPlainNumbers(Exception):
    """A trace with stand-ins has failed, and the function may run again."""


def _trace(
    function: Callable[..., object], call: _Call, inputs: list[Array], varying: _Positions
) -> tuple[_Variant, list[Array]]:
    """Traces the function. Gives the trace, and the captured arrays that have become its inputs."""
    arguments = call.given.arrays
    device = arguments[0].device if arguments else default_device()
    inputs = list({id(x): x for x in inputs if x.device == device and not _is_shared(x)}.values())
    for x in inputs:
        _Trace.make_input(x)
    objects = objects_in(call.outline)
    captures = Captures((function, *objects) if objects else function)
    numbers = Numbers(call.given.numbers) if varying else None
    outlines: list[Outline] = []
    result_numbers: list[Any] = []
    returned: set[int] = set()

    def run(own: list[Array]) -> list[Array]:
        passed = (numbers.given(i) if numbers and i in varying else x for i, x in enumerate(call.given.numbers))
        args, kwargs = rebuild(call.outline, own, passed)
        results, before, after = Contents(numbers), Contents(numbers), Contents(numbers)
        before.outline((args, kwargs))
        # An argument that is returned is the caller's own object again.
        results.outline(own)
        result = captures.watch(lambda: function(*args, **kwargs))
        outlines.append(results.outline(result))
        result_numbers.extend(results.numbers)
        given = set(map(id, arrays_in(result)))
        returned.update(number for number, x in enumerate(own) if id(x) in given)
        is_same = after.outline((args, kwargs)) == call.outline and after.marks == before.marks
        if not is_same or any(a is not b for a, b in zip(after.arrays, own, strict=True)):
            raise TypeError(
                "compile: the function changes a list or a dict that it was given, which a replay would not; "
                "update the array in place, as in state['x'][...] = value, or return the new one"
            )
        return results.arrays[len(own) :]

    if numbers is None:
        trace = _Trace(run, arguments, inputs=inputs)
    else:
        trace = _with_stand_ins(lambda: _Trace(run, arguments, inputs=inputs), numbers, captures)
        varying = _NONE if could_tell_stand_ins(captures.code) else varying - numbers.fixed(trace.numbers_read)
    updated, positions = trace.updated, {id(x): position for position, x in enumerate(inputs)}
    # Only as an input does a captured array show whether the function uses it, or merely could reach it.
    also_captured = [arguments[i] for i in updated if captures.reaches(arguments[i])]
    if any(_is_shared(x) or (id(x) in positions and trace.uses_input(positions[id(x)])) for x in also_captured):
        raise TypeError(
            "compile: the function updates an argument that it has also captured; use the argument in both places"
        )
    if any(id(x) not in positions for x in also_captured):
        return _trace(function, call, inputs + also_captured, varying)
    variant = _Variant(
        trace,
        captures.guards_of_trace(trace, inputs),
        outlines[0],
        result_numbers,
        updated,
        [i for i in updated if i not in returned],
        call.given.marks,
        bool(call.given.numbers) and could_tell_stand_ins(captures.code),
        numbers,
        varying,
    )
    return variant, inputs


def _with_stand_ins(make_trace: Callable[[], _Trace], numbers: Numbers, captures: Captures) -> _Trace:
    """A function that has changed its own captures, as by drawing a random number, must not run a second time."""
    try:
        try:
            trace = make_trace()
        except Exception:
            if not captures.are_unchanged():
                raise
            trace = None
    finally:
        numbers.close()
        remove_escaped(numbers)
    if trace is None or (could_tell_stand_ins(captures.code) and captures.are_unchanged()):
        raise _NeedsPlainNumbers
    return trace


class _Compiled:
    """A function with its traces. Threads may share it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", "compile")
        self._families: dict[Hashable, _Family] = {}
        # The oldest is first. Each has its family's key.
        self._kept: dict[_Variant, Hashable] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_temporary: IsTemporary | None) -> Any:
        given = Contents()
        outline = given.outline((args, kwargs))
        arguments = given.arrays
        # Another thread may change an array's layout before the replay has its turn.
        while True:
            key = outline, _Trace.signature(arguments)
            family = self._families.get(key) or _Family()
            for varying in family.varying_sets:
                for variant in family.variants.get(_key(given.marks, varying), ()):
                    assert variant.guards is not None
                    inputs = variant.guards.check(None, [arguments[i] for i in variant.updated])
                    if (
                        inputs is not None
                        and (found := self._replay(variant, given, inputs, is_temporary)) is not False
                    ):
                        return self._function(*args, **kwargs) if found is None else found[0]
            variant, inputs = self._trace(key, family, _Call(outline, given))
            if (found := self._replay(variant, given, inputs, is_temporary)) is not False:
                return self._function(*args, **kwargs) if found is None else found[0]

    def call_in_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_temporary: IsTemporary | None) -> Any:
        """Inside another trace, just calls the function. An error ends that trace, so stores are checked afterwards."""
        if is_temporary is None:
            return self._function(*args, **kwargs)
        views = [(x, _Version(x)) for x in arrays_in((args, kwargs)) if _is_part(x) and is_temporary(x)]
        result = self._function(*args, **kwargs)
        for x, version in views:
            if not version.is_of(x) and not any(x is given for given in arrays_in(result)):
                _refuse_lost_store(self._name, "an argument", x)
        return result

    def _replay(self, variant: _Variant, given: Contents, inputs: list[Array], is_temporary: IsTemporary | None) -> Any:
        """Gives the result in a tuple, False if the trace does not hold, or None if the plain function must run."""
        values = [] if variant.numbers is None else variant.numbers.evaluate(given.numbers)
        if values is None:
            return False
        arguments = given.arrays
        for number in variant.unreturned:
            _require_visible_update(self._name, "an argument", arguments[number], is_temporary)
        results = variant.trace.replay(arguments + inputs, values)
        if results is None or results is False:
            return results
        numbers = variant.result_numbers
        if values and numbers:
            numbers = [values[x[0]] if type(x) is tuple else x for x in numbers]
        return (rebuild(variant.result, arguments + results, iter(numbers)),)

    def _trace(self, key: Hashable, family: _Family, call: _Call) -> tuple[_Variant, list[Array]]:
        varying = family.choose_varying(call.given)
        changed = self._changed_arrays(family, call.given)
        try:
            traced = _trace(self._function, call, changed, varying)
        except _NeedsPlainNumbers:
            traced = None
        except Exception:
            family.fixed |= varying
            raise
        # An error that plain numbers raise too fixes none.
        variant, inputs = traced or _trace(self._function, call, changed, _NONE)
        family.fixed |= varying - variant.varying
        if variant.guards is not None:
            self._keep(key, family, variant)
        return variant, inputs

    def _changed_arrays(self, family: _Family, given: Contents) -> list[Array]:
        """The captured arrays that have changed before. Drops the traces that hold their old values."""
        found: list[Array] = []
        for variant in family.nearest(given.marks):
            assert variant.guards is not None
            inputs, changed = variant.guards.changed_arrays([given.arrays[i] for i in variant.updated])
            found += inputs + changed
            if changed:
                self._drop(variant)
        return found

    def _keep(self, key: Hashable, family: _Family, variant: _Variant) -> None:
        family = self._families.setdefault(key, family)
        before = family.all()
        family.keep_only([variant, *before])
        self._kept[variant] = key
        for displaced in set(before).difference(family.all()):
            self._kept.pop(displaced, None)
        for oldest in list(self._kept)[:-_MOST_TRACES]:
            self._drop(oldest)

    def _drop(self, variant: _Variant) -> None:
        key = self._kept.pop(variant, None)
        if family := self._families.get(key):
            family.keep_only([each for each in family.all() if each is not variant])
            if not family.variants:
                self._families.pop(key, None)


def compile(function: Callable[_Parameters, _Result], /) -> Callable[_Parameters, _Result]:
    """The same function, with the same bits, but traced once for each signature. Its launches are then replayed.

    The signature is the shapes, dtypes and device of the arrays among the arguments, and the values of the numbers and
    strings; all may lie in tuples, lists and dicts. An int or a float that changes leaves the signature after one more
    trace, unless the function needs its value, as for a shape or an index. The function may update the arrays in
    place. It is traced again when anything else that it has read changes, and it may not wait for a value that it
    computes.
    """
    compiled = _Compiled(function)

    @functools.wraps(function)
    def replay(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        is_temporary = OF_FUNCTION.temporaries(args, kwargs)
        return (compiled.call_in_trace if _Trace.is_running() else compiled.call)(args, kwargs, is_temporary)

    return replay
