"""Keeps the dealing of micro-batches out of a model's buffers, such as a batch norm's running statistics."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._tensors import has_own_dispatch
from .link import only_moving


class Buffers:
    """Each micro-batch finds them as the step did, and the step leaves them as micro-batch 0 did.

    A buffer that is not in the `state_dict` is a cache, and is left alone.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._places = [
            (module._buffers, name, x)
            for module in model.modules()
            for name, x in module._buffers.items()
            if x is not None and name not in module._non_persistent_buffers_set and not has_own_dispatch(type(x))
        ]
        self._before = self._after = self._copied()

    def end_micro_batch(self, number: int) -> None:
        if number == 0:
            self._after = self._copied()
        self._set(self._before)

    def end_step(self, group: dist.ProcessGroup | None, first_rank: int) -> None:
        """`first_rank` is the group's rank that had micro-batch 0."""
        if group is not None and self._places:
            with only_moving():
                dist._broadcast_coalesced(group, self._after, 2**25, first_rank)
        self._set(self._after)

    def _copied(self) -> list[Tensor]:
        with only_moving():
            return [buffers[name].detach().clone() for buffers, name, _ in self._places]

    def _set(self, values: list[Tensor]) -> None:
        with only_moving():
            for (buffers, name, x), value in zip(self._places, values, strict=True):
                buffers[name] = x
                x.copy_(value)
