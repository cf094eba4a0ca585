"""Which logged op last wrote each storage, and whether all of the storage has values."""

from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._tensors import has_own_dispatch
from .bits import is_dense


class History(NamedTuple):
    # The op's number, or 0.
    origin: int = 0
    # Some elements may never have been written.
    unset: bool = False
    # A kernel keeps it for its own backward pass, in a form of its own.
    is_workspace: bool = False


class Storages:
    def __init__(self) -> None:
        self._histories = WeakIdKeyDictionary()

    def history(self, x: torch.Tensor) -> History:
        found: History | None = self._histories.get(x.untyped_storage()) if _has_storage(x) else None
        return found or History()

    def note_write(self, x: torch.Tensor, history: History) -> None:
        if _has_storage(x):
            storage = x.untyped_storage()
            if x.numel() * x.element_size() < storage.nbytes() and self.history(x).unset:
                history = history._replace(unset=True)
            self._histories[storage] = history


def _has_storage(x: torch.Tensor) -> bool:
    return is_dense(x) and not has_own_dispatch(type(x))
