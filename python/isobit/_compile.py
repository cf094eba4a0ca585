"""`compile`: takes the arrays out of a call's arguments and results, and keeps a trace for each signature."""

import enum
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ._captures.objects import is_followed, is_plain, is_python_class, module_of
from ._captures.watching import Captures
from ._core import (
    Array,
    Device,
    _Guards,
    _is_part,
    _is_shared,
    _refuse_lost_store,
    _require_visible_update,
    _Trace,
    _Version,
    default_device,
)
from ._files import SomeArrays
from ._lost_stores.temporaries import OF_FUNCTION, IsTemporary

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# Each trace keeps its temporaries, so an argument that is new in every call must not pile them up.
_MOST_TRACES = 64
# One signature has several traces if a capture goes to and fro, as a flag may. Each call may check them all.
_MOST_VARIANTS = 4

# An outline describes a nested value without its arrays. It has the value's type, and then an array's number, the
# outlines of a container's parts, or the plain value itself.
_Outline = tuple[type, Any]
# The values that may be passed as they are. Any other could hold arrays, or change, and a trace would not know.
_PLAIN = (int, str, bytes, type(None), enum.Enum, Device, np.integer, np.bool)


class _Arrays:
    """The distinct arrays in nested tuples, lists and dicts."""

    def __init__(self) -> None:
        self.found: list[Array] = []
        self._numbers: dict[int, int] = {}

    def outline(self, node: Any) -> _Outline:
        kind = type(node)
        if kind is Array:
            number = self._numbers.setdefault(id(node), len(self.found))
            if number == len(self.found):
                self.found.append(node)
            return kind, number
        if kind is dict or kind is SomeArrays:
            return dict, tuple((key, _kind_of_key(key), self.outline(part)) for key, part in node.items())
        if _is_sequence(kind):
            return kind, tuple(map(self.outline, node))
        if _is_inexact(kind):  # -0.0 equals 0.0, and NaN nothing.
            return kind, np.asarray(node).tobytes()
        if isinstance(node, _PLAIN):
            return kind, node
        raise TypeError(
            f"compile: cannot take or give a {kind.__name__}, but only isobit arrays and plain values, in tuples, "
            "lists and dicts; convert it with asarray, or let the function capture it"
        )


def _kind_of_key(key: Hashable) -> Hashable:
    """What tells equal keys apart, such as 1 and 1.0."""
    return None if type(key) is str else (type(key), repr(key) if isinstance(key, float | complex | tuple) else None)


def _objects_in(outline: _Outline) -> list[object]:
    """The classes and keys through which a function can read more than its arguments' values."""
    kind, content = outline
    if kind is dict:
        keys = [key for key, _, _ in content if not is_plain(key)]
        return keys + [each for _, _, part in content for each in _objects_in(part)]
    if issubclass(kind, enum.Enum):
        return [content]
    parts = [each for part in content for each in _objects_in(part)] if _is_sequence(kind) else []
    return [kind, *parts] if is_python_class(kind) and is_followed(module_of(kind)) else parts


def _is_inexact(kind: type) -> bool:
    return kind is float or kind is complex or issubclass(kind, np.inexact)


def _is_sequence(kind: type) -> bool:
    return kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _rebuild(outline: _Outline, arrays: list[Array]) -> Any:
    kind, content = outline
    if kind is Array:
        return arrays[content]
    if kind is dict:
        return {key: _rebuild(part, arrays) for key, _, part in content}
    if _is_sequence(kind):
        return getattr(kind, "_make", kind)(_rebuild(part, arrays) for part in content)
    return kind(np.frombuffer(content, kind)[0]) if _is_inexact(kind) else content


def _arrays_in(node: Any) -> list[Array]:
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else []
    return [node] if isinstance(node, Array) else [x for part in parts for x in _arrays_in(part)]


@dataclass(eq=False)
class _Variant:
    """A trace, with what tells whether it still stands for the function."""

    key: Hashable
    trace: _Trace
    #: None if no later call may use the trace.
    guards: _Guards | None
    result: _Outline
    #: The numbers of the arguments that it updates, and of those among them that it does not return.
    updated: list[int]
    unreturned: list[int]


def _trace(
    function: Callable[..., object], call: _Outline, key: Hashable, arguments: list[Array], inputs: list[Array]
) -> tuple[_Variant, list[Array]]:
    """Traces the function. Gives the trace, and the captured arrays that have become its inputs."""
    device = arguments[0].device if arguments else default_device()
    inputs = list({id(x): x for x in inputs if x.device == device and not _is_shared(x)}.values())
    for x in inputs:
        _Trace.make_input(x)
    objects = _objects_in(call)
    captures, outlines = Captures((function, *objects) if objects else function), []
    returned: set[int] = set()

    def run(own: list[Array]) -> list[Array]:
        args, kwargs = _rebuild(call, own)
        results, after = _Arrays(), _Arrays()
        # An argument that is returned is the caller's own object again.
        results.outline(own)
        result = captures.watch(lambda: function(*args, **kwargs))
        outlines.append(results.outline(result))
        given = set(map(id, _arrays_in(result)))
        returned.update(number for number, x in enumerate(own) if id(x) in given)
        if after.outline((args, kwargs)) != call or any(a is not b for a, b in zip(after.found, own, strict=True)):
            raise TypeError(
                "compile: the function changes a list or a dict that it was given, which a replay would not; "
                "update the array in place, as in state['x'][...] = value, or return the new one"
            )
        return results.found[len(own) :]

    trace = _Trace(run, arguments, inputs=inputs)
    updated, numbers = trace.updated, {id(x): number for number, x in enumerate(inputs)}
    # Only as an input does a captured array show whether the function uses it, or merely could reach it.
    also_captured = [arguments[i] for i in updated if captures.reaches(arguments[i])]
    if any(_is_shared(x) or (id(x) in numbers and trace.uses_input(numbers[id(x)])) for x in also_captured):
        raise TypeError(
            "compile: the function updates an argument that it has also captured; use the argument in both places"
        )
    if any(id(x) not in numbers for x in also_captured):
        return _trace(function, call, key, arguments, inputs + also_captured)
    guards = captures.guards_of_trace(trace, inputs)
    return _Variant(key, trace, guards, outlines[0], updated, [i for i in updated if i not in returned]), inputs


class _Compiled:
    """A function with its traces. Threads may share it."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", "compile")
        # Each list has the newest first, and is replaced rather than changed.
        self._variants: dict[Hashable, list[_Variant]] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_temporary: IsTemporary | None) -> Any:
        arrays = _Arrays()
        call = arrays.outline((args, kwargs))
        arguments = arrays.found
        results: Any = False
        # Another thread may change an array's layout before the replay has its turn.
        while results is False:
            key = call, _Trace.signature(arguments)
            for variant in self._variants.get(key, ()):
                assert variant.guards is not None
                inputs = variant.guards.check(None, [arguments[i] for i in variant.updated])
                results = inputs is not None and self._replay(variant, arguments, inputs, is_temporary)
                if results is not False:
                    break
            else:
                variant, inputs = _trace(self._function, call, key, arguments, self._changed_arrays(key, arguments))
                self._keep(variant)
                results = self._replay(variant, arguments, inputs, is_temporary)
        return self._function(*args, **kwargs) if results is None else _rebuild(variant.result, arguments + results)

    def call_in_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_temporary: IsTemporary | None) -> Any:
        """Inside another trace, just calls the function. An error ends that trace, so stores are checked afterwards."""
        if is_temporary is None:
            return self._function(*args, **kwargs)
        views = [(x, _Version(x)) for x in _arrays_in((args, kwargs)) if _is_part(x) and is_temporary(x)]
        result = self._function(*args, **kwargs)
        for x, version in views:
            if not version.is_of(x) and not any(x is given for given in _arrays_in(result)):
                _refuse_lost_store(self._name, "an argument", x)
        return result

    def _replay(
        self, variant: _Variant, arguments: list[Array], inputs: list[Array], is_temporary: IsTemporary | None
    ) -> Any:
        for number in variant.unreturned:
            _require_visible_update(self._name, "an argument", arguments[number], is_temporary)
        return variant.trace.replay(arguments + inputs)

    def _changed_arrays(self, key: Hashable, arguments: list[Array]) -> list[Array]:
        """The captured arrays that have changed before. Drops the traces that hold their old values."""
        found: list[Array] = []
        for variant in self._variants.get(key, ()):
            assert variant.guards is not None
            inputs, changed = variant.guards.changed_arrays([arguments[i] for i in variant.updated])
            found += inputs + changed
            if changed:
                self._drop(variant)
        return found

    def _keep(self, variant: _Variant) -> None:
        if variant.guards is None:
            return
        self._variants[variant.key] = [variant, *self._variants.pop(variant.key, [])][:_MOST_VARIANTS]
        oldest_first = [each for variants in list(self._variants.values()) for each in reversed(variants)]
        for oldest in oldest_first[:-_MOST_TRACES]:
            self._drop(oldest)

    def _drop(self, variant: _Variant) -> None:
        if others := [each for each in self._variants.get(variant.key, ()) if each is not variant]:
            self._variants[variant.key] = others
        else:
            self._variants.pop(variant.key, None)


def compile(function: Callable[_Parameters, _Result], /) -> Callable[_Parameters, _Result]:
    """The same function, with the same bits, but traced once for each signature. Its launches are then replayed.

    The signature is the shapes, dtypes and device of the arrays among the arguments, and the values of the numbers and
    strings; all may lie in tuples, lists and dicts. The function may update those arrays in place. It is traced again
    when anything else that it has read changes, and it may not wait for a value that it computes.
    """
    compiled = _Compiled(function)

    @functools.wraps(function)
    def replay(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Any:
        is_temporary = OF_FUNCTION.temporaries(args, kwargs)
        return (compiled.call_in_trace if _Trace.is_running() else compiled.call)(args, kwargs, is_temporary)

    return replay
