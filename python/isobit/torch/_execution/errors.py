"""Turns the errors of isobit's launches into those that PyTorch's users expect."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ... import _core
from .._lowerings.checks import explained


def await_checks() -> None:
    """A GPU checks indices and values while the host goes on. This raises the first that failed in this thread."""
    try:
        _core._await_checks()
    except IndexError as error:
        raise_for_pytorch(error)


def raise_for_pytorch(error: IndexError) -> NoReturn:
    raise explained(error).with_traceback(error.__traceback__) from None


def after_emptying_caches(again: Callable[[], Any]) -> Any:
    """For a call that isobit found no memory for. A kernel's code needs some too, and PyTorch may be keeping it all."""
    torch.cuda.empty_cache()
    try:
        return again()
    except IndexError as error:
        raise_for_pytorch(error)
    except MemoryError as error:
        raise torch.OutOfMemoryError(str(error)) from None


def translating_errors(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except IndexError as error:
        raise_for_pytorch(error)
    except MemoryError:
        pass
    return after_emptying_caches(call)
