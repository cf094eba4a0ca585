"""`@isobit.kernel`: keeps a version of a kernel for each set of constants, and launches the one that a call needs."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Annotated, Any, TypeAlias, TypeVar, overload

from .._captures.watching import Captures
from .._core import Array
from .._lost_stores.temporaries import OF_OBJECT, IsTemporary, with_own_arrays
from .arguments import Arguments, Reading, Unpacked, Unread, has_parts, settled
from .source import Source
from .structures import Bound
from .versions import Outgrown, Unrecorded, Version

#: Annotates a number that is compiled into the kernel, such as a tile's size.
Static: TypeAlias = Annotated[Any, "isobit.Static"]

# A constant that is new in every call must not make versions pile up.
_MOST_VERSIONS = 256
_MOST_READINGS = 8

_T = TypeVar("_T")
_PLAINLY_RUN_TIME = frozenset((Array, int, float))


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
        self._versions: dict[Hashable, Version] = {}
        self._readings: tuple[Reading, ...] = ()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Gives new values to the arrays that the kernel stores to. After an error, no array has changed."""
        is_temporary = OF_OBJECT.temporaries(arguments, keywords)
        # Most calls are like an earlier one, and the general way would take longer than a small launch.
        if (
            (version := self._versions.get(())) is not None
            and not (is_temporary or keywords or self._has_static)
            and len(arguments) == len(self._names)
            and self._takes_positions
            and _PLAINLY_RUN_TIME.issuperset(map(type, arguments))
            and Captures.running() is None
            and version.is_current({})
        ):
            try:
                return version.launch_again(list(arguments))
            except Unrecorded:
                pass
        return self._launch(arguments, keywords, is_temporary)

    def source(self, target: str, /, *arguments: Any, **keywords: Any) -> str:
        """What such a call would compile, for "cpu", "cuda", "hip", "metal" or "opencl", or its "ir"."""
        return self._use(Version.source, arguments, keywords, target)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """How such a call would run each of its loops, and why."""
        return self._use(Version.explain, arguments, keywords)

    @overload
    def __get__(self, owner: None, kind: type | None = None) -> "Kernel": ...
    @overload
    def __get__(self, owner: object, kind: type | None = None) -> "BoundKernel": ...
    def __get__(self, owner: object, kind: type | None = None) -> "Kernel | BoundKernel":
        return self if owner is None else BoundKernel(self, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Like a function, a kernel is pickled by its name. If its function has that name, it is made anew."""
        function = self._kernel_function
        named: object = functools.reduce(
            lambda owner, name: getattr(owner, name, None),
            function.__qualname__.split("."),
            sys.modules.get(function.__module__),
        )
        return (Kernel, (function,)) if named is function else function.__qualname__

    def _launch(self, arguments: Sequence[Any], keywords: dict[str, Any], is_temporary: IsTemporary | None) -> Any:
        return self._use(Version.launch, arguments, keywords, is_temporary)

    def _use(self, action: Callable[..., _T], arguments: Sequence[Any], keywords: dict[str, Any], *more: Any) -> _T:
        if keywords or len(arguments) != len(self._names) or not self._takes_positions:
            bound = self._source.signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = list(bound.arguments.values())
        while True:
            version, given = self._find(arguments)
            try:
                # A compiled function that calls the kernel depends on all of the kernel's captures, as they are now.
                if (outer := Captures.running()) is not None:
                    version.record(given)
                    outer.include(version.code, functools.partial(version.is_current, given.constants))
                return action(version, given, *more)
            except (Outgrown, Unread):
                self._versions.pop(given.key, None)

    def _find(self, arguments: Sequence[Any]) -> tuple[Version, Arguments]:
        if not self._has_static and _PLAINLY_RUN_TIME.issuperset(map(type, arguments)):
            version = self._versions.get(())
            if version is None or not version.is_current({}):
                version = self._keep((), Version(self._source, self._names))
            return version, Arguments(self._names, list(arguments))
        for name, is_static, value in zip(self._names, self._is_static, arguments, strict=True):
            if not isinstance(value, Hashable) and (is_static or not (isinstance(value, Array) or has_parts(value))):
                raise TypeError(
                    f"{self._kernel_function.__name__}: {name} cannot be a {type(value).__name__}; "
                    "convert data with isobit.asarray, and give constants as numbers or tuples"
                )
        take_apart = functools.partial(Unpacked, self._names, arguments, self._is_static)
        for reading in self._readings:
            given = take_apart(reading)
            if (version := self._versions.get(given.key)) is not None and version.is_current(given.constants):
                return version, given

        def record(given: Unpacked) -> Version:
            version = Version(self._source, given.names)
            version.record(given)
            return version

        reading, given, version = settled(take_apart, record)
        self._readings = tuple(dict.fromkeys((reading, *self._readings)))[:_MOST_READINGS]
        return self._keep(given.key, version), given

    def _keep(self, key: Hashable, version: Version) -> Version:
        self._versions[key] = version
        for oldest in list(self._versions)[:-_MOST_VERSIONS]:
            self._versions.pop(oldest, None)
        return version


class BoundKernel(Bound):
    """A kernel that is a method, with its object."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        is_temporary = OF_OBJECT.temporaries(arguments, keywords)
        references = sys.getrefcount(self)
        is_temporary = with_own_arrays(is_temporary, self, references)
        return self.function._launch((self.owner, *arguments), keywords, is_temporary)

    def source(self, target: str, /, *arguments: Any, **keywords: Any) -> str:
        return str(self.function.source(target, self.owner, *arguments, **keywords))

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        return str(self.function.explain(self.owner, *arguments, **keywords))

    @property
    def __name__(self) -> str:
        return str(self.function._kernel_function.__name__)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(MethodType(self.function._kernel_function, self.owner))


def kernel(function: Callable[..., Any], /) -> Kernel:
    """Compiles a function of arrays and numbers. It runs loops in parallel where that makes no difference."""
    return Kernel(function)
