"""Reductions over ranks, as parts of a job. A rank gets one shard from each rank, and reduces them in rank order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._execution.errors import translating_errors
from .._execution.ops import op_runner
from .link import Link

# Reduces the first axis of a matrix that has a row for each rank.
Reduction = Callable[[Tensor], Tensor]


def computed(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    """By isobit, in any thread, also where PyTorch runs the other ops."""
    result = translating_errors(lambda: op_runner("tree")(op, args, kwargs), can_repeat=True)
    assert result is not NotImplemented, op
    return result


def reduce_scatter(link: Link, reduction: Reduction, shards: Sequence[Tensor], target: Tensor) -> None:
    """`shards` has a vector for each rank."""
    for place, piece in _reduced_pieces(link, reduction, shards):
        target[place].copy_(piece)


def all_reduce(link: Link, reduction: Reduction, vector: Tensor, root: int | None = None) -> None:
    """In place. With a root, the other ranks keep their values."""
    shards, nothing = vector.tensor_split(link.size), vector[:0]
    takers, waits = [root in (None, rank) for rank in range(link.size)], []
    for place, piece in _reduced_pieces(link, reduction, shards):
        incoming = [shard[place] if takers[link.rank] else nothing for shard in shards]
        waits.append(link.exchange(incoming, [piece if takes else nothing for takes in takers]))
        if len(waits) > 1:
            waits.pop(0)()
    for wait in waits:
        wait()


def _reduced_pieces(link: Link, reduction: Reduction, shards: Sequence[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Of this rank's shard. The next piece travels while one is reduced."""
    own = shards[link.rank]
    step = max(link.piece_bytes // (link.size * own.itemsize), 2**14)
    places = [slice(start, start + step) for start in range(0, max(map(len, shards)), step)]

    def sent(place: slice) -> tuple[Tensor, Callable[[], None]]:
        rows = own.new_empty(link.size, len(own[place]))
        return rows, link.exchange(rows.unbind(), [shard[place] for shard in shards])

    ahead = list(map(sent, places[:1]))
    for i, place in enumerate(places):
        ahead += map(sent, places[i + 1 : i + 2])
        rows, wait = ahead.pop(0)
        wait()
        yield place, reduction(rows) if rows.numel() else rows[0]


def gathered_words(link: Link, words: Sequence[int], like: Tensor) -> Tensor:
    """A row of int64 for each rank, on the device of `like`."""
    own = torch.tensor(words, dtype=torch.int64, device="cpu")
    own = own if like.is_cpu else own.pin_memory().to(like.device, non_blocking=True)
    rows = own.new_empty(link.size, len(own))
    link.exchange(rows.unbind(), [own] * link.size)()
    return rows
