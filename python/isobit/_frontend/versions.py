"""A kernel for one set of constants, with what each of its recordings has left for the calls."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._captures.watching import Captures, Code
from .._core import _Guards, _KernelCache
from .._lost_stores.temporaries import IsTemporary
from .arguments import Arguments
from .recording import Recording, Stopped
from .source import Source
from .statements import Function
from .storage import Retry, recording_arrays
from .structures import form_of, on_host, parts_of
from .views import output

_T = TypeVar("_T")
#: What earlier attempts at a recording have learnt of its variables, and of its arrays.
_Learnt = tuple[dict[Any, Any], dict[Any, Any]]
_Result = Callable[[Sequence[Any]], Any]


class Outgrown(Exception):
    """A new recording does not fit the version, which must be replaced."""


class Unrecorded(Exception):
    """A call has dtypes, ranks or sizes that its version has not met."""


def _refuse_to_record(parameters: Sequence[Any]) -> None:
    raise Unrecorded


class Version:
    def __init__(self, source: Source, names: list[str]) -> None:
        self.code: Code = {}
        self._source = source
        self._cache = _KernelCache(source.function.__name__, names)
        #: For each recording, the guards on what that has read from outside. None stands for guards that never hold.
        self._guards: list[_Guards | None] = []
        self._messages: dict[str, Callable[[Sequence[Any]], None]] = {}
        #: By the number of arrays that a call gives, the form of the kernel's result and what makes it.
        self._results: dict[int, tuple[Any, _Result]] = {}

    def is_current(self, constants: dict[str, Any]) -> bool:
        for guards in self._guards:  # noqa: SIM110 - a generator would cost each call more than the guards do
            if guards is None or guards.check(constants, []) is None:
                return False
        return True

    def launch(self, arguments: Arguments, is_temporary: IsTemporary | None) -> Any:
        arrays = self._use(_KernelCache.launch, arguments, self._source.function.__name__, is_temporary, self._deliver)
        return self._results[len(arrays)][1](arrays)

    def launch_again(self, passed: list[Any]) -> Any:
        """A quicker `launch`, for a call that has no temporary and needs no new recording."""
        arrays = self._cache.launch(passed, _refuse_to_record, "", None, self._deliver)
        return self._results[len(arrays)][1](arrays)

    def source(self, arguments: Arguments, target: str) -> str:
        return self._use(_KernelCache.source, arguments, target)

    def explain(self, arguments: Arguments) -> str:
        return self._use(_KernelCache.explain, arguments)

    def record(self, arguments: Arguments) -> None:
        self._use(_KernelCache.record, arguments)

    def _deliver(self, key: str, numbers: Sequence[Any]) -> None:
        self._messages[key](numbers)

    def _use(self, action: Callable[..., _T], arguments: Arguments, *more: Any) -> _T:
        """Calls a method of the cache, which records the kernel if the call's dtypes and ranks are new."""
        learnt: _Learnt = {}, {}
        while True:
            try:
                return action(
                    self._cache, arguments.passed, lambda given: self._record(arguments, given, learnt), *more
                )
            except Retry:
                continue

    def _record(self, arguments: Arguments, parameters: Sequence[Any], learnt: _Learnt) -> None:
        captures = Captures(self._source.function, arguments.constants or None)
        recording = Recording(learnt[0], captures)
        names = arguments.inside(parameters, recording)

        def run() -> Any:
            try:
                return Function(self._source, names, recording).run()
            except Stopped:
                return None

        with recording_arrays(learnt[1]):
            returned = captures.watch(run)
            form, (count, result) = _outline(returned), _output(returned)
        if self._results.setdefault(count, (form, result))[0] != form:
            raise Outgrown
        self.code = self.code | captures.code
        self._messages |= recording.messages
        self._guards.append(captures.guards_of_kernel())


def _outline(value: Any) -> Any:
    if (parts := parts_of(value)) is not None:
        return form_of(value), [_outline(part) for part in parts]
    return value if value is None or isinstance(value, str) else ...


def _output(value: Any) -> tuple[int, _Result]:
    """Records what the kernel returns, and gives the number of its arrays."""
    positions = itertools.count()

    def leaf(part: Any) -> _Result:
        if part is None or isinstance(part, str):
            return lambda _: part
        output(part)
        return operator.itemgetter(next(positions))

    result = on_host(value, leaf)
    return next(positions), result
