"""`@isobit.kernel`: keeps a version of a kernel for each set of constants, and launches the one that a call needs."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar

from .._captures.watching import Captures, Code
from .._core import Array, _Buffer, _Guards, _KernelCache, _Value
from .._lost_stores.temporaries import OF_OBJECT
from .._numbers import plain_within
from .constants import fingerprint
from .intrinsics import Number
from .source import Source
from .statements import Function, Recording
from .storage import Retry, recording_arrays
from .views import output

#: Annotates a number that is compiled into the kernel, such as a tile's size.
Static: TypeAlias = Annotated[Any, "isobit.Static"]

# A constant that is new in every call must not make versions pile up.
_MOST_VERSIONS = 256

_T = TypeVar("_T")
_RunTime = Array | Number
_PLAINLY_RUN_TIME = frozenset((Array, int, float))
_Parameters = list[_Value | _Buffer]


@dataclass
class _Version:
    """A kernel for one set of constants."""

    cache: _KernelCache
    #: For each recording, the guards on what that has read from outside. None stands for guards that never hold.
    guards: list[_Guards | None] = field(default_factory=list)
    code: Code = field(default_factory=dict)
    #: Whether it returns a tuple of one array.
    returns_tuple: bool = False

    def is_current(self, constants: dict[str, Any]) -> bool:
        for guards in self.guards:  # noqa: SIM110 - a generator would cost each call more than the guards do
            if guards is None or guards.check(constants, []) is None:
                return False
        return True


class Kernel:
    """A function compiled from its syntax tree, which runs on its arrays' device with the same bits on each."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"kernel: takes a function made by `def`, not {type(function).__name__}")
        functools.update_wrapper(self, function)
        self._kernel_function = function
        self._source = Source(function)
        parameters = self._source.signature.parameters
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
            raise TypeError(f"{function.__name__}: a kernel takes no *args or **kwargs; name each parameter")
        self._names = list(parameters)
        self._is_static = [
            each.annotation is Static or str(each.annotation).endswith("Static") for each in parameters.values()
        ]
        self._has_static = any(self._is_static)
        self._takes_positions = all(each.kind != inspect.Parameter.KEYWORD_ONLY for each in parameters.values())
        self._versions: dict[Hashable, _Version] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Gives new values to the arrays that the kernel stores to. After an error, no array has changed."""
        is_temporary = OF_OBJECT.temporaries(arguments, keywords)
        name = self._kernel_function.__name__
        version, results = self._use(_KernelCache.launch, arguments, keywords, name, is_temporary)
        return tuple(results) if len(results) > 1 or version.returns_tuple else results[0] if results else None

    def source(self, target: str, /, *arguments: Any, **keywords: Any) -> str:
        """What such a call would compile, for "cpu", "cuda", "hip", "metal" or "opencl", or its "ir"."""
        return str(self._use(_KernelCache.source, arguments, keywords, target)[1])

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """How such a call would run each of its loops, and why."""
        return str(self._use(_KernelCache.explain, arguments, keywords)[1])

    def _split(self, arguments: Sequence[Any]) -> tuple[list[str], list[Any], dict[str, Any]]:
        """The names and the values of the arguments that are passed at run time, and the constants."""
        passed, constants = {}, {}
        for name, is_static, value in zip(self._names, self._is_static, arguments, strict=True):
            if not is_static and isinstance(value, _RunTime):
                passed[name] = value
            elif isinstance(value, Hashable):
                constants[name] = plain_within(value)
            else:
                raise TypeError(
                    f"{self._kernel_function.__name__}: {name} cannot be a {type(value).__name__}; "
                    "convert data with isobit.asarray, and give constants as numbers or tuples"
                )
        return list(passed), list(passed.values()), constants

    def _use(
        self, action: Callable[..., _T], arguments: Sequence[Any], keywords: dict[str, Any], *more: Any
    ) -> tuple[_Version, _T]:
        if keywords or len(arguments) != len(self._names) or not self._takes_positions:
            bound = self._source.signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = list(bound.arguments.values())
        is_plain = not self._has_static and _PLAINLY_RUN_TIME.issuperset(map(type, arguments))
        names, passed, constants = (self._names, list(arguments), {}) if is_plain else self._split(arguments)
        key = fingerprint(constants) if constants else ()
        version = self._versions.get(key)
        if version is None or not version.is_current(constants):
            version = self._versions[key] = _Version(_KernelCache(self._kernel_function.__name__, names))
            for oldest in list(self._versions)[:-_MOST_VERSIONS]:
                self._versions.pop(oldest, None)

        learnt: dict[Any, Any] = {}
        learnt_of_arrays: dict[Any, Any] = {}

        def record(parameters: _Parameters) -> None:
            captures = Captures(self._kernel_function, constants or None)
            given = dict(zip(names, parameters, strict=True)) | constants
            with recording_arrays(learnt_of_arrays):
                result = captures.watch(lambda: Function(self._source, given, Recording(learnt, captures)).run())
                for each in result if isinstance(result, tuple) else [] if result is None else [result]:
                    output(each)
            version.code = version.code | captures.code
            version.guards.append(captures.guards_of_kernel())
            version.returns_tuple = isinstance(result, tuple) and len(result) == 1

        while True:
            try:
                result = action(version.cache, passed, record, *more)
                break
            except Retry:
                continue
        # A compiled function that calls the kernel depends on all of the kernel's captures.
        if (outer := Captures.running()) is not None:
            outer.include(version.code, functools.partial(version.is_current, constants))
        return version, result


def kernel(function: Callable[..., Any], /) -> Kernel:
    """Compiles a function of arrays and numbers. It runs loops in parallel where that makes no difference."""
    return Kernel(function)
