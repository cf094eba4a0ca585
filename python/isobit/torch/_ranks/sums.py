"""Reductions over ranks, as parts of a job. A rank gets one shard from each rank, and reduces them in rank order."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import _ProgramTable
from .._execution.errors import translating_errors
from .._execution.programs import Recorded, Recording
from .link import Link

_PROGRAMS = _ProgramTable(1024)


def reduce_scatter(link: Link, reduction: str, shards: Sequence[Tensor], target: Tensor) -> None:
    """`reduction` names a function of isobit's, such as "sum". `shards` has a vector for each rank."""
    for place, rows in _arriving(link, shards):
        _reduce_rows(reduction, rows, target[place])


def all_reduce(link: Link, reduction: str, vector: Tensor, root: int | None = None) -> None:
    """In place. With a root, the other ranks keep their values."""
    shards, nothing, waits = vector.tensor_split(link.size), vector[:0], []
    is_taking = root in (None, link.rank)
    own = shards[link.rank] if is_taking else torch.empty_like(shards[link.rank])
    for place, rows in _arriving(link, shards):
        _reduce_rows(reduction, rows, piece := own[place])
        incoming = [shard[place] if is_taking else nothing for shard in shards]
        outgoing = [piece if root in (None, rank) else nothing for rank in range(link.size)]
        incoming[link.rank] = outgoing[link.rank] = nothing
        waits.append(link.exchange(incoming, outgoing))
        if len(waits) > 1:
            waits.pop(0)()
    for wait in waits:
        wait()


def _arriving(link: Link, shards: Sequence[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Each piece of this rank's shard, with a row from each rank. The next piece travels while the caller has one.

    Two buffers take turns, since a message is several times slower to arrive in fresh pages.
    """
    own = shards[link.rank]
    step = max(link.piece_bytes // (link.size * own.itemsize), 2**14)
    places = [slice(start, start + step) for start in range(0, max(map(len, shards)), step)]
    buffers = [own.new_empty(link.size * len(own[place])) for place in places[:2]]

    def sent(i: int) -> tuple[Tensor, Callable[[], None]]:
        width = len(own[places[i]])
        rows = buffers[i % 2][: link.size * width].view(link.size, width)
        return rows, link.exchange(rows.unbind(), [shard[places[i]] for shard in shards])

    ahead = [sent(0)] if places else []
    for i, place in enumerate(places):
        if i + 1 < len(places):
            ahead.append(sent(i + 1))
        rows, wait = ahead.pop(0)
        wait()
        yield place, rows


def _reduce_rows(reduction: str, rows: Tensor, target: Tensor) -> None:
    """It is one launch, which writes straight into the target."""
    if len(target):
        run = functools.partial(_PROGRAMS.run, _record, None, (reduction, rows, target), None)
        outcome = translating_errors(run, can_repeat=True)
        assert outcome is not NotImplemented


def _record(_op: None, call: Any, _kwargs: None, tensors: list[Tensor], numbers: list[Any]) -> Recorded:
    def reduce(_recorder: Any, arguments: Any, _: Any) -> None:
        name, rows, target = arguments
        target.write(getattr(ib, name)(rows.read(), axis=0))

    return Recording(tensors, numbers, tensors[0].device, "tree").bind(reduce, call, {}, f"{call[0]} over ranks")


def gathered_words(link: Link, words: Sequence[int], like: Tensor) -> Tensor:
    """A row of int64 for each rank, on the device of `like`."""
    own = torch.tensor(words, dtype=torch.int64, device="cpu")
    own = own if like.is_cpu else own.pin_memory().to(like.device, non_blocking=True)
    rows = own.new_empty(link.size, len(own))
    link.exchange(rows.unbind(), [own] * link.size)()
    return rows
