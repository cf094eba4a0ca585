"""The seeds that `sequence_seeds` has given a thread, and how many draws it has made from them."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator

import torch
from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Seeds:
    # Two rows of int64: the seeds, and the number of each one's first draw. A device gets its copy at its first draw.
    tables: dict[torch.device, Tensor]
    draws: int = 0


class _Thread(threading.local):
    seeds: Seeds | None = None


_THREAD = _Thread()


def current_seeds() -> Seeds | None:
    return _THREAD.seeds


@contextlib.contextmanager
def drawing_from(seeds: Seeds | None) -> Iterator[None]:
    outer, _THREAD.seeds = _THREAD.seeds, seeds
    try:
        yield
    finally:
        _THREAD.seeds = outer


def next_draw(device: torch.device) -> tuple[Tensor, Tensor]:
    """The table, and the count of the draws before this one. As a tensor, the count needs no program of its own."""
    seeds = _THREAD.seeds
    assert seeds is not None
    _THREAD.seeds = dataclasses.replace(seeds, draws=seeds.draws + 1)
    with torch._C._DisableTorchDispatch():
        if device not in seeds.tables:
            seeds.tables[device] = next(iter(seeds.tables.values())).to(device)
        return seeds.tables[device], torch.tensor(seeds.draws, device="cpu")
