"""Entering and leaving the mode: all that a thread changes in PyTorch while it runs on isobit."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _pop_mode, _push_mode

from ._dispatch import Mode
from ._interception import KEY
from ._marks import Marks
from ._patching import untraced
from ._settings import Settings


class _Thread(threading.local):
    mode: Mode | None = None


_THREAD = _Thread()


@contextlib.contextmanager
def mode(*, ordering: str | None = None, allow: Iterable[Any] = ()) -> Iterator[None]:
    """Runs this thread's PyTorch ops on isobit, on the tensors' own device and stream.

    That includes what `torch.compile` compiles, and the backward pass of what the block computed, even after the block.
    An op outside the guarantee raises `UnsupportedOpError`, unless it is in `allow`, as in ["aten.convolution"]; then
    PyTorch runs it. `ordering` is "tree" by default, "hopper" for products of 16-bit floats, or "inner_tree" for sums
    of floats.
    """
    with Block(Settings.checked(ordering, allow)):
        yield


def current_mode() -> Mode | None:
    return _THREAD.mode


def current_settings() -> Settings:
    return Settings() if _THREAD.mode is None else _THREAD.mode.settings


@untraced
def follow(results: Sequence[Any]) -> None:
    """Lets a backward pass after the block find results that the dispatch mode has not made."""
    if _THREAD.mode is not None and _THREAD.mode.marks is not None:
        _THREAD.mode.marks.follow(results, results)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_active() -> bool:
    """Dynamo may take this for a constant, because its guards on tensors compare the thread's dispatch keys."""
    return _THREAD.mode is not None


class Block:
    """Inside another block, it only changes the settings."""

    def __init__(self, settings: Settings, *, marks_graphs: bool = True) -> None:
        self._settings = settings
        self._marks_graphs = marks_graphs
        self._undo = contextlib.ExitStack()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __enter__(self) -> None:
        outer = _THREAD.mode
        marks = Marks(self._settings) if self._marks_graphs else None
        if marks is not None:
            self._undo.callback(marks.close)
        if outer is None:
            self._undo.enter_context(_one_path_on_each_device())
        self._undo.callback(_put_at_the_bottom, outer)
        _put_at_the_bottom(Mode(self._settings, marks))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __exit__(self, *_: object) -> None:
        self._undo.close()


def _put_at_the_bottom(mode: Mode | None) -> None:
    """Other dispatch modes, such as `record`'s, must see an op first, since ours passes on none that it computes."""
    others = []
    while (count := torch._C._len_torch_dispatch_stack()) and not _is_pytorchs_own(count - 1):
        others.append(_pop_mode())
    if mode is not None:
        _push_mode(mode)
    for other in reversed(others):
        if not isinstance(other, Mode):
            _push_mode(other)
    _THREAD.mode = mode


def _is_pytorchs_own(position: int) -> bool:
    """Its modes for tracing have fixed places, below all others."""
    return bool(torch._C._get_dispatch_stack_at(position).is_infra_mode())


@contextlib.contextmanager
def _one_path_on_each_device() -> Iterator[None]:
    autocast_dtype = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", autocast_dtype if torch.is_autocast_enabled("cuda") else torch.bfloat16)
    torch._C._dispatch_tls_set_dispatch_key_included(KEY, True)
    try:
        # TorchScript's optimizer fuses ops into kernels of its own.
        with torch.jit.optimized_execution(False), _FAST_PATH.turned_off():
            yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(KEY, False)
        torch.set_autocast_dtype("cuda", autocast_dtype)


class _FastPath:
    """PyTorch's fused transformer layers serve inference alone, which would then differ from training.

    Their switch belongs to the whole process, so it stays off while any thread is in the mode.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_count = 0
        self._was_on = True

    @contextlib.contextmanager
    def turned_off(self) -> Iterator[None]:
        with self._lock:
            if self._thread_count == 0:
                self._was_on = torch.backends.mha.get_fastpath_enabled()
                torch.backends.mha.set_fastpath_enabled(False)
            self._thread_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._thread_count -= 1
                if self._thread_count == 0:
                    torch.backends.mha.set_fastpath_enabled(self._was_on)


_FAST_PATH = _FastPath()
