"""Reductions over ranks, as parts of a job. A rank gets one shard from each rank, and reduces them in rank order."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array, _ProgramTable
from .._execution.errors import translating_errors
from .._execution.programs import Recorded, Recording
from .._lowerings.table import is_float, widened
from .link import Link

_PROGRAMS = _ProgramTable(1024)
# Up to this many rows, elementwise additions are several times faster on a CPU than a reduction is.
_FEW_RANKS = 8


def reduce_scatter(link: Link, reduction: str, shards: Sequence[Tensor], target: Tensor) -> None:
    """`reduction` names a function of isobit's, such as "sum". `shards` has a vector for each rank."""
    own = shards[link.rank]
    own = target if own.data_ptr() == target.data_ptr() else own
    for place, rows in _arriving(link, shards):
        _reduce_piece(reduction, link.rank, rows, own, target, place)


def all_reduce(link: Link, reduction: str, vector: Tensor, root: int | None = None) -> None:
    """In place. With a root, the other ranks keep their values."""
    shards, nothing, waits = vector.tensor_split(link.size), vector[:0], []
    is_taking = root in (None, link.rank)
    own = shards[link.rank]
    target = own if is_taking else torch.empty_like(own)
    for place, rows in _arriving(link, shards):
        piece = _reduce_piece(reduction, link.rank, rows, own, target, place)
        incoming = [shard[place] if is_taking else nothing for shard in shards]
        outgoing = [piece if root in (None, rank) else nothing for rank in range(link.size)]
        incoming[link.rank] = outgoing[link.rank] = nothing
        waits.append(link.exchange(incoming, outgoing))
        if len(waits) > 1:
            waits.pop(0)()
    for wait in waits:
        wait()


def _arriving(link: Link, shards: Sequence[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Each piece of this rank's shard, with a row from each other rank. Its own row is not set.

    The next piece travels while the caller has one. Two buffers take turns, since fresh pages are slow to fill.
    """
    own = shards[link.rank]
    step = max(link.piece_bytes // (link.size * own.itemsize), 2**14)
    places = [slice(start, start + step) for start in range(0, max(map(len, shards)), step)]
    buffers = [own.new_empty(link.size * len(own[place])) for place in places[:2]]

    def sent(i: int) -> tuple[Tensor, Callable[[], None]]:
        width = len(own[places[i]])
        rows = buffers[i % 2][: link.size * width].view(link.size, width)
        incoming, outgoing = list(rows), [shard[places[i]] for shard in shards]
        incoming[link.rank] = outgoing[link.rank] = own[:0]
        return rows, link.exchange(incoming, outgoing)

    ahead = [sent(0)] if places else []
    for i, place in enumerate(places):
        if i + 1 < len(places):
            ahead.append(sent(i + 1))
        rows, wait = ahead.pop(0)
        wait()
        yield place, rows


def _reduce_piece(reduction: str, rank: int, rows: Tensor, own: Tensor, target: Tensor, place: slice) -> Tensor:
    """It writes straight into the target, and gives that piece of it."""
    piece = target[place]
    if len(piece):
        call = reduction, rank, rows, piece if own is target else own[place], piece
        # A CPU's pieces are small, and its other threads would only get in the way of the messages.
        with ib.options(threads=1):
            outcome = translating_errors(functools.partial(_PROGRAMS.run, _record, None, call, None), can_repeat=True)
        assert outcome is not NotImplemented
    return piece


def _record(_op: None, call: Any, _kwargs: None, tensors: list[Tensor], numbers: list[Any]) -> Recorded:
    def reduce(_recorder: Any, arguments: Any, _: Any) -> None:
        reduction, rank, rows, own, target = arguments
        target.write(_reduced(reduction, rank, rows.read(), own.read()))

    return Recording(tensors, numbers, tensors[0].device, "tree").bind(reduce, call, {}, f"{call[0]} over ranks")


def _reduced(reduction: str, rank: int, rows: Array, own: Array) -> Array:
    ranks = rows.shape[0]
    if reduction not in ("sum", "mean") or ranks > _FEW_RANKS or not is_float(own.dtype):
        is_own = ib.arange(ranks, device=own.device)[:, None] == rank
        return getattr(ib, reduction)(ib.where(is_own, own, rows), axis=0)  # type: ignore[no-any-return]
    level = [ib.astype(own if i == rank else rows[i], widened(own.dtype)) for i in range(ranks)]
    while len(level) > 1:
        level = [functools.reduce(operator.add, level[i : i + 2]) for i in range(0, len(level), 2)]
    total = level[0] + 0.0
    return ib.astype(total / ranks if reduction == "mean" else total, own.dtype)


def gathered_words(link: Link, words: Sequence[int], like: Tensor) -> Tensor:
    """A row of int64 for each rank, on the device of `like`."""
    own = torch.tensor(words, dtype=torch.int64, device="cpu")
    own = own if like.is_cpu else own.pin_memory().to(like.device, non_blocking=True)
    rows = own.new_empty(link.size, len(own))
    link.exchange(rows.unbind(), [own] * link.size)()
    return rows
