"""Entering and leaving the mode: all that a thread changes in PyTorch while it runs on isobit."""

import contextlib
import enum
import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from ._dispatch import Mode
from ._marks import UNMARKED, Followed, nodes_behind
from ._patching import untraced
from ._paths.interception import KEY
from ._settings import Settings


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
    """It is None also while Dynamo compiles, since that empties the stack."""
    return next((each for each in _get_current_dispatch_mode_stack() if isinstance(each, Mode)), None)


def current_settings() -> Settings:
    return Settings() if (mode := current_mode()) is None else mode.settings


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
@untraced
def is_active() -> bool:
    """Dynamo may take this for a constant, because its guards on tensors compare the thread's dispatch keys."""
    return bool(torch._C._dispatch_tls_is_dispatch_key_included(KEY))


@untraced
def follow(results: Sequence[Any]) -> None:
    """Lets a backward pass after the block find results that the dispatch mode has not made."""
    if (mode := current_mode()) is not None and mode.followed is not None:
        mode.followed.add(results, results)


class Reach(enum.Enum):
    """What runs on isobit of a backward pass that starts after the block, and reaches the block's nodes."""

    WHOLE_PASS = enum.auto()
    OWN_NODES = enum.auto()
    # For a block that never ends.
    NOTHING = enum.auto()


class Block:
    """Inside another block, it only changes the settings."""

    def __init__(self, settings: Settings, reach: Reach = Reach.WHOLE_PASS) -> None:
        self._settings = settings
        self._reach = reach
        self._undo = contextlib.ExitStack()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __enter__(self) -> None:
        outer, followed = current_mode(), None if self._reach is Reach.NOTHING else Followed()
        if followed is not None:
            if outer is not None and outer.followed is not None:
                self._undo.callback(outer.followed.adopt, followed)
            if self._reach is Reach.WHOLE_PASS:
                UNMARKED[followed] = self._settings
                self._undo.callback(lambda: followed.mark(UNMARKED.pop(followed)))
            else:
                self._undo.callback(self._hook_nodes, followed, torch.autograd._get_sequence_nr())
        if outer is None:
            self._undo.enter_context(_one_path_on_each_device())
        self._undo.callback(_set_mode, outer)
        _set_mode(Mode(self._settings, followed))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _hook_nodes(self, followed: Followed, oldest: int) -> None:
        enter, next_number = functools.partial(_enter_for_a_node, self._settings), torch.autograd._get_sequence_nr()
        for node in nodes_behind(followed.nodes(), oldest):
            # The node of a leaf has the greatest number, and outlives the graph. An inner block's hook stands.
            if node._sequence_nr() < next_number and "isobit_hook" not in node.metadata:
                node.metadata["isobit_hook"] = True
                node.register_prehook(enter)


@untraced
def _enter_for_a_node(settings: Settings, gradients: Any) -> None:
    """The engine restores the thread's state after each node."""
    outer = current_mode()
    _set_mode(Mode(current_settings().with_choices_of(settings), None if outer is None else outer.followed))
    torch._C._dispatch_tls_set_dispatch_key_included(KEY, True)
    for device in ("cpu", "cuda"):
        torch.set_autocast_enabled(device, False)


def _set_mode(mode: Mode | None) -> None:
    """Other dispatch modes, such as `record`'s, must see an op first, since ours passes on none that it computes."""
    others = []
    while (count := torch._C._len_torch_dispatch_stack()) and not _is_pytorchs_own(count - 1):
        others.append(_pop_mode())
    if mode is not None:
        _push_mode(mode)
    for other in reversed(others):
        if not isinstance(other, Mode):
            _push_mode(other)


def _is_pytorchs_own(position: int) -> bool:
    """Its modes for tracing have fixed places, below all others."""
    return bool(torch._C._get_dispatch_stack_at(position).is_infra_mode())


@contextlib.contextmanager
def _one_path_on_each_device() -> Iterator[None]:
    autocast_dtype = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", autocast_dtype if torch.is_autocast_enabled("cuda") else torch.bfloat16)
    try:
        # TorchScript's optimizer fuses ops into kernels of its own.
        with torch._C._IncludeDispatchKeyGuard(KEY), torch.jit.optimized_execution(False), _FAST_PATH.turned_off():
            yield
    finally:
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
