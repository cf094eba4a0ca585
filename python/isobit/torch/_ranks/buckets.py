"""The gradients of several parameters, as one vector that is summed over the micro-batches of all ranks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .link import Job, Link
from .subtrees import Forest, Subtree, cast, root, sum_dtype


class Slot(NamedTuple):
    """A parameter's place in a bucket."""

    parameter: torch.nn.Parameter
    # Of a micro-batch's gradient, which is whole even if the parameter is sharded.
    shape: torch.Size
    shard_axis: int
    # Makes this rank's shard of the sum, which is flat and may be padded, into a gradient for the parameter.
    as_gradient: Callable[[Tensor], Tensor]


class Bucket:
    """Its vector has a row for each shard of the parameters. The ranks that hold a shard each sum a part of its row.

    `shards` has the number of each rank's shard. `dtype` is that of a micro-batch's gradients.
    """

    def __init__(self, slots: Sequence[Slot], dtype: torch.dtype, device: torch.device, shards: Sequence[int]) -> None:
        self.slots = slots
        self._dtype = dtype
        self.device = device
        self._shards = shards
        self._shard_count = max(shards) + 1
        self._widths = [_width(slot, self._shard_count) for slot in slots]
        # This micro-batch's, by their slots.
        self.gradients: dict[int, Tensor] = {}
        self.is_used = [False] * len(slots)
        # Of this rank's whole vectors, and of its part of all ranks' vectors. Only jobs touch the second.
        self._unsent, self._received = Forest(), Forest()

    def __str__(self) -> str:
        return f"{len(self.slots)} gradients with {sum(self._widths) * self._shard_count} elements of {self._dtype}"

    def take(self, index: int, gradient: Tensor) -> None:
        earlier = self.gradients.get(index)
        self.gradients[index] = gradient if earlier is None else earlier.add_(gradient)
        self.is_used[index] = True

    def close(self, number: int) -> None:
        """Makes a leaf of the gradients that it has taken. One that is missing counts as zeros."""
        pieces = []
        for index, slot in enumerate(self.slots):
            x = self.gradients.pop(index, None)
            x = self._new(slot.shape).zero_() if x is None else cast(x, self._dtype)
            if slot.shard_axis:
                x = torch.cat(x.chunk(self._shard_count, slot.shard_axis))
            pieces.append(x.contiguous() if x.ndim else x[None])
        self._unsent.add(Subtree(number, 1), torch._chunk_cat(pieces, 0, self._shard_count))

    def sending(self, link: Link, subtrees: list[list[Subtree]]) -> tuple[Job, list[Tensor]]:
        """A job that sends the parts of this rank's sums, and the tensors that it uses. `subtrees` are each rank's."""
        are_leaves = all(each.size == 1 for own in subtrees for each in own)
        dtype = self._dtype if are_leaves else sum_dtype(self._dtype)
        sums, nothing = [cast(x, dtype) for x in self._unsent.take_all()], self._new([0], dtype)

        def job() -> list[Tensor]:
            width = len(self._parts(torch.empty(self._shard_count, sum(self._widths), device="meta"))[link.rank])
            rows = self._new([sum(map(len, subtrees)), width], dtype)
            places = rows.split(list(map(len, subtrees)))
            for i in range(max(map(len, subtrees))):
                outgoing = self._parts(sums.pop(0)) if sums else [nothing] * link.size
                link.exchange([each[i] if i < len(each) else nothing for each in places], outgoing)()
            if width:
                self._received.add_rows([each for own in subtrees for each in own], rows)
            return []

        return job, [nothing, *sums]

    def shard_of_the_sum(self, link: Link) -> list[Tensor]:
        """A job for after the last sending. The ranks that hold one shard gather its parts."""
        first, own = self.slots[0].parameter, self._shards[link.rank]
        row = self._new([sum(self._widths)], getattr(first, "grad_dtype", None) or first.dtype)
        sums, nothing = self._received.take_all(), row[:0]
        part = cast(root(sums), row.dtype) if sums else nothing
        parts = iter(row.tensor_split(self._shards.count(own)))
        incoming = [next(parts) if shard == own else nothing for shard in self._shards]
        link.exchange(incoming, [part if shard == own else nothing for shard in self._shards])()
        return [row]

    def set_gradients(self, row: Tensor, are_used: Sequence[Any]) -> None:
        """As a backward pass would: it adds to a gradient that is there, and leaves an unused parameter alone."""
        for slot, piece, is_used in zip(self.slots, row.split(self._widths), are_used, strict=True):
            if is_used and slot.parameter.grad is None:
                slot.parameter.grad = slot.as_gradient(piece).detach()
            elif is_used:
                slot.parameter.grad.add_(slot.as_gradient(piece))

    def nothing(self) -> Tensor:
        return self._new([0])

    def _parts(self, vector: Tensor) -> list[Tensor]:
        """For each rank, the part that it sums."""
        rows = [iter(row.tensor_split(len(self._shards) // self._shard_count)) for row in vector]
        return [next(rows[shard]) for shard in self._shards]

    def _new(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, dtype=dtype or self._dtype, device=self.device)


def _width(slot: Slot, shard_count: int) -> int:
    """The first axis is padded to a multiple of the number of shards."""
    length = slot.shape[slot.shard_axis] if slot.shape else 1
    return int(-(-length // shard_count) * (slot.shape.numel() // length))
