"""Pairs the ops of two runs, and sets apart the stretches in which they take different ops."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from .log import Op
from .matching import Match, match

# Looking only this far ahead keeps the time linear in the logs, and the memory bounded.
LONGEST_DETOUR = 512
# So many equal names in a row show that the runs are in step, whatever their values.
_IN_STEP = 4


class Pair(NamedTuple):
    a: Op
    b: Op


class Detour(NamedTuple):
    """The ops that each run takes before they meet again. One of the two lists may be empty."""

    a: list[Op]
    b: list[Op]
    rejoins: bool


class _Ahead:
    def __init__(self, ops: Iterator[Op]) -> None:
        self._rest = ops
        self._read: deque[Op] = deque()

    def at(self, index: int) -> Op | None:
        self._read.extend(itertools.islice(self._rest, max(0, index + 1 - len(self._read))))
        return self._read[index] if index < len(self._read) else None

    def name_at(self, index: int) -> str | None:
        op = self.at(index)
        return op.name if op else None

    def take(self, count: int) -> list[Op]:
        self.at(count - 1)
        return [self._read.popleft() for _ in range(min(count, len(self._read)))]


def paired(ops_a: Iterator[Op], ops_b: Iterator[Op]) -> Iterator[Pair | Detour]:
    """It stops after a detour from which the runs do not meet again."""
    a, b = _Ahead(ops_a), _Ahead(ops_b)
    while a.at(0) or b.at(0):
        meeting = _next_meeting(a, b)
        if meeting is None:
            yield Detour(a.take(LONGEST_DETOUR), b.take(LONGEST_DETOUR), rejoins=False)
            return
        if any(meeting):
            yield Detour(a.take(meeting[0]), b.take(meeting[1]), rejoins=True)
        yield Pair(*a.take(1), *b.take(1))


def _next_meeting(a: _Ahead, b: _Ahead) -> tuple[int, int] | None:
    """How many ops each run takes before the next one that both take."""
    first, second = a.at(0), b.at(0)
    if _meet(a, b, 0, 0):
        return 0, 0
    fallback = (0, 0) if first and second and first.name == second.name else None
    if fallback and first and second and _at_one_site(first, second):
        # Either an input differs, or one run has a few extra ops on this line.
        extras = (each for count in range(1, 2 * _IN_STEP) for each in ((count, 0), (0, count)))
        return next(((i, j) for i, j in extras if _read_alike(a.at(i), b.at(j))), fallback)
    return next((each for each in _namesakes(a, b) if _meet(a, b, *each)), fallback)


def _namesakes(a: _Ahead, b: _Ahead) -> Iterator[tuple[int, int]]:
    """The positions of ops with one name, nearest first."""
    in_a: dict[str, list[int]] = defaultdict(list)
    in_b: dict[str, list[int]] = defaultdict(list)
    for reach in range(LONGEST_DETOUR):
        found = []
        if name := a.name_at(reach):
            in_a[name].append(reach)
            found += [(reach, j) for j in in_b[name]]
        if name := b.name_at(reach):
            in_b[name].append(reach)
            found += [(i, reach) for i in in_a[name]]
        yield from sorted(found, key=sum)


def _meet(a: _Ahead, b: _Ahead, i: int, j: int) -> bool:
    first, second = a.at(i), b.at(j)
    if first and second and all(a.name_at(i + step) == b.name_at(j + step) for step in range(_IN_STEP)):
        return _at_one_site(first, second) or _dtypes(first) == _dtypes(second) or _read_alike(first, second)
    return _read_alike(first, second)


def _at_one_site(a: Op, b: Op) -> bool:
    return (a.place.module, a.place.line) == (b.place.module, b.place.line)


def _dtypes(op: Op) -> list[str]:
    return [value.dtype for value in (*op.inputs.values(), *op.results.values())]


def _read_alike(a: Op | None, b: Op | None) -> bool:
    if a is None or b is None or a.name != b.name:
        return False
    found = set()
    for name in a.inputs.keys() & b.inputs.keys():
        found.add(match(a.inputs[name], b.inputs[name]))
        if Match.DIFFERENT in found:
            return False
    # A batch and its row may have different sizes among their scalars.
    return Match.CONTAINED in found or (found != {Match.UNKNOWN} and a.scalars == b.scalars)
