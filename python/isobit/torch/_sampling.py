"""Sampling with a seed for each sequence."""

import contextlib
import operator
from collections.abc import Iterable
from typing import Any

import torch

from ._execution.seeds import Seeds, drawing_from
from ._mode import Block, is_active
from ._settings import Settings


class sequence_seeds:
    """In this block, `torch.multinomial` draws each row from a seed of its own, so no other row has a say in it.

    That covers `Categorical`, and transformers' `generate`. A row's sample depends on its weights, its seed, and the
    number of draws before it in the block. With k times as many rows as seeds, each seed serves k rows in turn, as
    `num_return_sequences` lays them out. `start` is the number of the first draw, for all seeds or for each.

    The block enters the mode, if the thread is not in it. Any other draw from PyTorch's own generator raises.
    """

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __init__(self, seeds: Iterable[int], *, start: int | Iterable[int] = 0) -> None:
        words, starts = _as_words("seeds", seeds), _listed(start)
        starts = _as_words("start", starts if isinstance(starts, Iterable) else [starts] * len(words))
        if not words or len(starts) != len(words):
            raise ValueError(
                f"sequence_seeds: there are {len(words)} seeds and {len(starts)} starts; "
                "give at least one seed, and one start for all of them or for each"
            )
        self._table = [words, starts]
        self._undo: list[contextlib.ExitStack] = []

    # A graph has no record of a block, so Dynamo must leave the function that opens one to Python.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __enter__(self) -> None:
        with torch._C._DisableTorchDispatch():
            table = torch.tensor(self._table, device="cpu")
        with contextlib.ExitStack() as undo:
            if not is_active():
                undo.enter_context(Block(Settings()))
            undo.enter_context(drawing_from(Seeds({table.device: table})))
            self._undo.append(undo.pop_all())

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __exit__(self, *_: object) -> None:
        self._undo.pop().close()


def _listed(numbers: Any) -> Any:
    """A tensor or an array is read once, and not for each element."""
    return numbers.tolist() if hasattr(numbers, "tolist") else numbers


def _as_words(name: str, given: Iterable[int]) -> list[int]:
    """As int64 with the same bits."""
    try:
        numbers = list(map(operator.index, _listed(given)))
    except TypeError:
        raise TypeError(f"sequence_seeds: {name} takes an integer for each sequence, and not {given!r}") from None
    for number in numbers:
        if not -(2**63) <= number < 2**64:
            raise ValueError(f"sequence_seeds: {name} has {number}, which 64 bits do not hold; take it modulo 2**64")
    return [number - 2**64 if number >= 2**63 else number for number in numbers]
