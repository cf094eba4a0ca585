"""Which rank has which of a step's micro-batches, and when it sends their gradients to be summed."""

from collections.abc import Sequence

from .subtrees import Subtree, covering

WAYS = ("round_robin", "blocks")


class Dealing:
    """In each *turn*, every rank that has a micro-batch left takes one."""

    def __init__(self, counts: Sequence[int], way: str, sends_each_turn: bool) -> None:
        self.turns = max(counts)
        # For each rank, the numbers of its micro-batches.
        self.numbers: list[list[int]] = [[] for _ in counts]
        order = [(rank, turn) for rank, count in enumerate(counts) for turn in range(count)]
        for number, (rank, _) in enumerate(order if way == "blocks" else sorted(order, key=lambda each: each[1])):
            self.numbers[rank].append(number)
        # A rank can sum its micro-batches only if they are neighbours. Else it would have to keep them all.
        self._sends_each_turn = sends_each_turn or (way != "blocks" and len(counts) > 1)
        self.sendings = self.turns if self._sends_each_turn else 1

    def sending_after(self, rank: int, turn: int) -> int | None:
        if self._sends_each_turn:
            return turn
        return 0 if turn == len(self.numbers[rank]) - 1 else None

    def subtrees_in(self, sending: int) -> list[list[Subtree]]:
        """For each rank, from left to right."""
        stretches = (own[sending : sending + 1] if self._sends_each_turn else own for own in self.numbers)
        return [list(covering(each[0], each[-1] + 1)) if each else [] for each in stretches]
