"""Finds the first difference between two runs."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from .log import Op, Value
from .matching import Match, match, match_all
from .pairing import LONGEST_DETOUR, Detour, Pair

_BUILDING_BATCHES = ("aten.cat.", "aten.stack.", "aten.repeat.", "aten.constant_pad_nd.")


class Kind(enum.Enum):
    INPUT = enum.auto()
    SCALAR = enum.auto()
    RESULT = enum.auto()
    # A result that cannot be compared, since its shapes differ.
    SHAPE = enum.auto()


class Difference(NamedTuple):
    kind: Kind
    pair: Pair
    # The name of the input, scalar or result.
    name: str


class Stretch(NamedTuple):
    """What is kept of one run's part in a detour."""

    first: Op | None
    names: list[str]

    @staticmethod
    def of(ops: list[Op]) -> "Stretch":
        return Stretch(ops[0] if ops else None, [op.name for op in ops])

    def wrote(self, value: Value | None) -> bool:
        return bool(self.first and value and 0 <= value.origin - self.first.number < len(self.names))


class OtherOps(NamedTuple):
    a: Stretch
    b: Stretch
    rejoins: bool
    # How the results of the last op on each side compare.
    results: Match


class Comparison:
    """Runs of equal shapes differ at the first input, scalar or result that does.

    Once shapes differ, the runs are taken for a batch and a row of it. Sizes, masks and some ops then differ as a
    matter of course, so only what changes the row's results counts.
    """

    def __init__(self, steps: Iterable[Pair | Detour]) -> None:
        self.agreeing = 0
        # The numbers, in the first run, of ops whose results could not be compared.
        self.uncompared: set[int] = set()
        self.has_batch = False
        self.detours: list[OtherOps] = []
        # For each op of the first run whose results depend on the whole batch, the op that combined the rows.
        self.combiners: dict[int, Op] = {}
        self._row_has_agreed = False
        # The first thing that stands against calling the runs the same, unless the row agrees again later.
        self._doubt: Difference | OtherOps | None = None
        self.finding = self._first_difference(steps)

    def _first_difference(self, steps: Iterable[Pair | Detour]) -> Difference | OtherOps | None:
        for step in steps:
            if isinstance(step, Detour):
                self._note_detour(step)
            elif difference := self._compare(step):
                return difference
        return self._doubt

    def _note_detour(self, detour: Detour) -> None:
        last = [next(iter(ops[-1].results.values()), None) for ops in (detour.a, detour.b) if ops]
        results = match(*last) if len(last) == 2 else Match.UNKNOWN
        self.detours.append(OtherOps(Stretch.of(detour.a), Stretch.of(detour.b), detour.rejoins, results))
        is_whole = max(len(detour.a), len(detour.b)) < LONGEST_DETOUR
        if results is Match.CONTAINED and is_whole:
            self._note_that_the_row_agrees()
        else:
            self._doubt = self._doubt or self.detours[-1]

    def _note_that_the_row_agrees(self) -> None:
        self.has_batch = self._row_has_agreed = True
        self._doubt = None

    def _compare(self, pair: Pair) -> Difference | None:
        a, b = pair
        inputs, results = match_all(a.inputs, b.inputs), match_all(a.results, b.results)
        for name in [name for name in results if _is_unset(name, a.results, b.results)]:
            if not results.pop(name).agrees:
                self.uncompared.add(a.number)
        self.has_batch = self.has_batch or _shows_a_batch(pair)
        if self.has_batch:
            return self._compare_with_batch(pair, inputs, results)
        changed = [name for name, each in results.items() if each is not Match.SAME]
        for name in _named(inputs, Match.DIFFERENT):
            # Memory that nothing wrote matters only if the op reads it.
            if changed or not _is_unset(name, a.inputs, b.inputs):
                return Difference(Kind.INPUT, pair, name)
        if scalars := differing_scalars(pair):
            return Difference(Kind.SCALAR, pair, scalars[0])
        if changed:
            return Difference(Kind.RESULT, pair, changed[0])
        self.agreeing += a.number not in self.uncompared
        return None

    def _compare_with_batch(self, pair: Pair, inputs: dict[str, Match], results: dict[str, Match]) -> Difference | None:
        a, b = pair
        if all(each.agrees for each in results.values()):
            self.agreeing += a.number not in self.uncompared
            if Match.CONTAINED in results.values() and Match.CONTAINED in inputs.values():
                self._note_that_the_row_agrees()
            elif not self._row_has_agreed:
                self._doubt = self._doubt or _first_mismatch(pair, inputs)
            return None
        # A mask that only the batch needs is not a changed input.
        changed = [name for name in _named(inputs, Match.DIFFERENT) if name in a.inputs and name in b.inputs]
        combiners = [self.combiners.get(a.inputs[name].origin) for name in changed]
        reshaped = _reshaped(a.results, b.results)
        for name, combiner in zip(changed, combiners, strict=True):
            if reshaped or combiner is None:
                return Difference(Kind.INPUT, pair, name)
        differing = _named(results, Match.DIFFERENT)
        if _reshaped(a.inputs, b.inputs):
            # A result of one shape for both, such as a mean loss or a weight's gradient, is not the row's own.
            differing = [name for name in differing if name in reshaped]
        if differing and not changed:
            return Difference(Kind.RESULT, pair, differing[0])
        self.uncompared.add(a.number)
        if unknown := _named(results, Match.UNKNOWN):
            # This says more than the sizes and masks that differed before it.
            if not (isinstance(self._doubt, Difference) and self._doubt.kind is Kind.SHAPE):
                self._doubt = Difference(Kind.SHAPE, pair, unknown[0])
            return None
        self.combiners[a.number] = next(filter(None, combiners), a)
        if not self._row_has_agreed:
            self._doubt = self._doubt or _first_mismatch(pair, inputs)
        return None


def _shows_a_batch(pair: Pair) -> bool:
    """Other shapes that come from equal tensors, as with another k for topk, are a plain difference."""
    a, b = pair
    builds_a_batch = not a.inputs or a.name.startswith(_BUILDING_BATCHES)
    return bool(_reshaped(a.inputs, b.inputs) or (builds_a_batch and _reshaped(a.results, b.results)))


def _first_mismatch(pair: Pair, inputs: dict[str, Match]) -> Difference | None:
    mismatches = [Difference(Kind.INPUT, pair, name) for name, each in inputs.items() if each is not Match.SAME]
    mismatches += [Difference(Kind.SCALAR, pair, name) for name in differing_scalars(pair)]
    return mismatches[0] if mismatches else None


def differing_scalars(pair: Pair) -> list[str]:
    a, b = pair.a.scalars, pair.b.scalars
    return [name for name in a | b if a.get(name) != b.get(name)]


def _named(matches: dict[str, Match], wanted: Match) -> list[str]:
    return [name for name, each in matches.items() if each is wanted]


def _reshaped(a: dict[str, Value], b: dict[str, Value]) -> list[str]:
    return [name for name in a if name in b and a[name].shape != b[name].shape and not _is_unset(name, a, b)]


def _is_unset(name: str, a: dict[str, Value], b: dict[str, Value]) -> bool:
    return any(name in values and values[name].unset for values in (a, b))
