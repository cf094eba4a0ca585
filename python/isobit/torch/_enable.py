"""The mode for the rest of the process, and for the threads and the processes that it starts."""

import multiprocessing
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ._mode import Block, Reach, current_mode, current_settings
from ._patching import patches
from ._settings import Settings


class _Process:
    settings: Settings | None = None
    # They are never left. One that was dropped would be closed by the garbage collector.
    blocks: tuple[Block, ...] = ()


def enable(*, ordering: str | None = None, allow: Iterable[Any] = ()) -> None:
    """Enters `mode` for good: in this thread, and in the threads and `multiprocessing` children that start later.

    Another call replaces the settings, but not in threads that are running. A block of `mode` overrides them.
    """
    enable_with(Settings.checked(ordering, allow))


def enable_with(settings: Settings) -> None:
    mode = current_mode()
    if (mode is not None and mode.followed is not None) or torch.is_inference_mode_enabled():
        raise RuntimeError(
            "isobit.torch.enable: the end of this block of mode() or inference_mode() would undo it; "
            "call it before the block"
        )
    settings = settings.audited_like(current_settings())
    block = Block(settings, Reach.NOTHING)
    block.__enter__()
    _Process.settings, _Process.blocks = settings, (*_Process.blocks, block)
    # A new process gets a copy of this dictionary, which is pickled unless the process is forked.
    multiprocessing.current_process()._config["isobit"] = _EnablesWhenUnpickled(settings)  # type: ignore[attr-defined]


class _EnablesWhenUnpickled:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _enabled, (self._settings,)


def _enabled(settings: Settings) -> _EnablesWhenUnpickled:
    enable_with(settings)
    return _EnablesWhenUnpickled(settings)


@patches(threading.Thread, "_bootstrap_inner")
def _run_thread(run: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    if _Process.settings is None:
        return run(thread)
    with Block(_Process.settings, Reach.NOTHING):
        return run(thread)
