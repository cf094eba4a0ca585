"""Entering and leaving the mode: all that a thread changes in PyTorch while it runs on isobit."""

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from ._dispatch import Mode
from ._execution.errors import await_checks
from ._marks import UNMARKED, Followed, nodes_behind
from ._patching import untraced
from ._paths.interception import KEY
from ._settings import Settings


@contextlib.contextmanager
def mode(*, ordering: str | None = None, allow: Iterable[Any] = ()) -> Iterator[None]:
    """Runs this thread's PyTorch ops on isobit, on the tensors' own device and stream.

    That includes what `torch.compile` compiles, and the backward pass of what the block computed, even after the block.
    An op outside the guarantee raises `UnsupportedOpError`, unless it is in `allow`, as in ["aten._to_sparse"]; then
    PyTorch runs it. `ordering` is "tree" by default, "hopper" or "ampere" for products of 16-bit floats, or
    "inner_tree" for sums of floats.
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
        mode.followed.add((), results)


class Reach(enum.Enum):
    """What runs on isobit of a backward pass that starts after the block, and reaches the block's nodes."""

    WHOLE_PASS = enum.auto()
    OWN_NODES = enum.auto()
    # For a block that never ends.
    NOTHING = enum.auto()


class Block:
    """Inside another block, it only changes the settings. An audit goes on through it."""

    _mode: Mode

    def __init__(self, settings: Settings, reach: Reach = Reach.WHOLE_PASS) -> None:
        self._settings = settings
        self._reach = reach
        self._undo = contextlib.ExitStack()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __enter__(self) -> None:
        outer, followed = current_mode(), None if self._reach is Reach.NOTHING else Followed()
        self._settings = self._settings.audited_like(current_settings())
        if followed is not None:
            if outer is not None and outer.followed is not None:
                self._undo.callback(outer.followed.adopt, followed)
            if self._reach is Reach.WHOLE_PASS:
                UNMARKED[followed] = self._settings
                self._undo.callback(lambda: followed.mark(UNMARKED.pop(followed)))
            else:
                oldest = torch.autograd._get_sequence_nr()
                self._undo.callback(lambda: _hook_nodes(self._settings, followed.nodes(), oldest))
        self._mode = Mode(self._settings, followed, outer and outer.nest)
        if outer is None:
            self._mode.nest.undo.enter_context(_one_path_on_each_device())
        _set_mode(self._mode)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __exit__(self, *_: object) -> None:
        nest = self._mode.nest
        nest.modes.remove(self._mode)
        _set_mode(nest.modes[-1] if nest.modes else None)
        if not nest.modes:
            nest.undo.close()
        self._undo.close()
        # From here on, PyTorch could read a result without isobit's knowing.
        if not nest.modes:
            await_checks()


def _hook_nodes(settings: Settings, roots: Iterable[Any], oldest: int) -> None:
    """Puts a backward pass in the mode for each node behind the roots that this thread has made since `oldest`."""
    enter, next_number = functools.partial(_enter_for_a_node, settings), torch.autograd._get_sequence_nr()
    for node in nodes_behind(roots, oldest):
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
    if torch.is_grad_enabled():
        oldest = torch.autograd._get_sequence_nr()

        def hook_second_derivatives(results: Sequence[torch.Tensor | None], _: Any) -> None:
            handle.remove()
            _hook_nodes(settings, (each.grad_fn for each in results if each is not None), oldest)

        handle = torch._C._current_autograd_node().register_hook(hook_second_derivatives)


@contextlib.contextmanager
def outside_the_mode() -> Iterator[None]:
    await_checks()
    mode, was_active = current_mode(), is_active()
    _set_mode(None)
    torch._C._dispatch_tls_set_dispatch_key_included(KEY, False)
    try:
        yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(KEY, was_active)
        _set_mode(mode)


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
        with torch._C._IncludeDispatchKeyGuard(KEY), torch.jit.optimized_execution(False):
            yield
    finally:
        torch.set_autocast_dtype("cuda", autocast_dtype)
