"""Ways to hook into PyTorch. Outside the mode, a patched function does what it did before."""

import functools
import importlib.abc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

_Function = TypeVar("_Function", bound=Callable[..., Any])


def patches(owner: Any, name: str) -> Callable[[_Function], _Function]:
    """Puts the decorated function in the place of `owner.name`. Its first argument is the function that it replaces."""

    def patch(replacement: _Function) -> _Function:
        original = getattr(owner, name)

        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        functools.update_wrapper(patched, original)
        # TorchScript compiles a function from its source.
        vars(patched)["__prepare_scriptable__"] = lambda: original
        # Dynamo does not compile these two as frames of their own, but goes on with what they call.
        for code in (patched.__code__, replacement.__code__):
            set_code_exec_strategy(code, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.DEFAULT))
        setattr(owner, name, patched)
        return replacement

    return patch


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Calls `patch` with a module of another library, now or as soon as that is imported. It does not import it."""
    if name in sys.modules:
        return patch(sys.modules[name])

    class Finder(importlib.abc.MetaPathFinder):
        def find_spec(self, wanted: str, path: Any, target: Any = None) -> ModuleSpec | None:
            if wanted != name:
                return None
            # Only later finders are asked, since an earlier one may be another of these, which has asked this one.
            others = (each.find_spec(wanted, path, target) for each in sys.meta_path[sys.meta_path.index(self) + 1 :])
            if (spec := next(filter(None, others), None)) is not None:

                @patches(spec.loader, "exec_module")
                def run(run_module: Callable[[ModuleType], None], module: ModuleType) -> None:
                    run_module(module)
                    patch(module)

            return spec

    return sys.meta_path.insert(0, Finder())


def untraced(function: _Function) -> _Function:
    """When it is called during a compiled call, Dynamo compiles neither it nor what it calls. This costs no time."""
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return function


class ThreadMode(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that changes nothing outside its thread. Its `__torch_dispatch__` must be `untraced`."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets `torch.compile` work under it."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """`untraced` does that for less."""
        return False

    def __enter__(self) -> None:
        """The base class also sets flags for the whole process, which threads would restore in the wrong order."""
        _push_mode(self)

    def __exit__(self, *_: object) -> None:
        _pop_mode()
