"""Turns the errors of isobit's launches into those that PyTorch's users expect."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ... import _core
from .._lowerings.checks import explained

SHORT_OF_MEMORY = (MemoryError, torch.OutOfMemoryError)


def await_checks() -> None:
    """A GPU checks indices and values while the host goes on. This raises the first that failed in this thread."""
    try:
        _core._await_checks()
    except IndexError as error:
        raise_for_pytorch(error)


def raise_for_pytorch(error: IndexError) -> NoReturn:
    raise explained(error).with_traceback(error.__traceback__) from None


def translating_errors(call: Callable[[], Any], can_repeat: bool) -> Any:
    try:
        return call()
    except IndexError as error:
        raise_for_pytorch(error)
    except SHORT_OF_MEMORY as error:
        make_room(error, can_repeat)
    return translating_errors(call, False)


def make_room(error: Exception, can_repeat: bool) -> None:
    """Makes the other library give up the memory that it keeps idle. It raises, unless the call should be repeated.

    A call that draws cannot be, since it would take other keys than it does where there is memory enough.
    """
    if isinstance(error, torch.OutOfMemoryError):
        if not _core.release_memory() or not can_repeat:
            raise error
        return
    torch.cuda.empty_cache()
    if not can_repeat:
        raise torch.OutOfMemoryError(str(error)) from None
