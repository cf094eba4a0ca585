"""Refuses a kernel whose names for one array would surprise its author.

There are two cases. A view that is used whole after a store to its array has the new values, as in NumPy, where other
kernel languages keep the old ones. And an array that is chosen at run time is a copy here, where Python has a second
name for one of the candidates. A later statement can come first in a loop, so both are judged after the recording.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from .._core import _Small

NO_SWAP = "A loop cannot swap two whole arrays: stack them and index by t % 2, or swap them between calls"

_clock = itertools.count()


class Place:
    """A moment of the recording."""

    def __init__(self) -> None:
        self.time = next(_clock)
        self.location: str = _Small.location()
        self.regions: list[tuple[int, int, bool]] = _Small.open_regions()

    @property
    def loops(self) -> set[int]:
        return {number for number, condition, _ in self.regions if condition < 0}

    def is_sure_before(self, later: "Place") -> bool:
        """Whether this has run whenever `later` does, in the same trip of each loop."""
        return later.regions[: len(self.regions)] == self.regions and later.loops == self.loops

    def may_follow(self, first: "Place", since: "Place") -> bool:
        """Whether `first` can run before this, without `since` running between the two."""
        if self.loops & first.loops - since.loops:
            return True
        excluded = {(condition, not is_negated) for _, condition, is_negated in self.regions if condition >= 0}
        return since.time <= first.time < self.time and not any(each[1:] in excluded for each in first.regions)


def _earliest(*places: Place) -> Place:
    return min(places, key=lambda place: place.time)


@dataclass(frozen=True)
class Part:
    """Some elements of an array."""

    #: For each axis, None or (a value's number, the least and the greatest addend).
    spans: tuple[tuple[int, int, int] | None, ...] = ()
    #: It tells views of the same elements apart.
    layout: Hashable = None
    #: The making of each view that led from the array to this part.
    lineage: tuple[Place, ...] = ()

    def may_meet(self, other: "Part") -> bool:
        pairs = zip(self.spans, other.spans, strict=False)
        return not any(a and b and a[0] == b[0] and (a[2] < b[1] or b[2] < a[1]) for a, b in pairs)


@dataclass
class Access:
    part: Part
    #: For a change, the array that it stores whole. For a use, the copy that it makes, which may never be used itself.
    other: "History | None" = None
    place: Place = field(default_factory=Place)


class History:
    """What the recording has done with one array."""

    #: Why a store that may or may not be meant for it cannot be dropped, if that is so.
    lasting = ""

    def __init__(self) -> None:
        self.birth = Place()
        self.changes: list[Access] = []
        self.uses: list[Access] = []
        #: The arrays that it was copied from, and may be the same as.
        self.sources: list[tuple[History, Access]] = []
        #: If it is what a loop's variable held at one moment, that variable. Its changes go there too.
        self.variable: History | None = None
        #: If it is such a variable, each array that is assigned to it.
        self.assignments: list[History] = []

    def note_copy(self, source: "History", part: Part) -> None:
        source.uses.append(use := Access(part, self))
        self.sources.append((source, use))

    def note_held_by(self, variable: "History") -> None:
        """Says that this is what a variable holds now. An assignment that is sure to have run hides earlier ones."""
        self.variable, candidates = variable, []
        for assigned in reversed(variable.assignments):
            candidates.append(assigned)
            if assigned.birth.is_sure_before(self.birth):
                break
        else:
            candidates = [variable]
        self.sources = [(each, Access(Part())) for each in candidates]

    def note_assignment(self, assigned: "History") -> None:
        self.assignments.append(assigned)
        self.sources.append((assigned, Access(Part())))

    def origins(self) -> Iterator[tuple["History", Access, Place]]:
        """Each array that this may be, with its copying, and the oldest of the copies on the way here."""
        seen, queue = {self}, [(self, self.birth)]
        for copy, oldest in queue:
            for source, use in copy.sources:
                yield source, use, oldest
                if source not in seen:
                    seen.add(source)
                    queue.append((source, _earliest(oldest, source.birth)))


def _refuse(message: str, place: Place) -> NoReturn:
    error = SyntaxError(f"{message}\n  at {place.location}")
    vars(error)["kernel_location"] = place.location
    raise error


def _refuse_shared(use: Access, change: Access) -> NoReturn:
    _refuse(
        "an array that is chosen at run time, assigned in a loop or reshaped is a copy in a kernel. So this one would "
        f"miss a store through another name, at {change.place.location}\nUse .copy() where it gets its name",
        use.place,
    )


def _check_views(array: History, uses: Sequence[Access]) -> None:
    for use, change in itertools.product(uses, array.changes):
        others = (made for made in use.part.lineage if made not in change.part.lineage)
        if use.part.may_meet(change.part) and any(use.place.may_follow(change.place, made) for made in others):
            _refuse(
                "a row is a view, as in NumPy, and this one is used whole after a store that may have changed it, at "
                f"{change.place.location}\nTake it with .copy() to keep the old values, or index the array again",
                use.place,
            )


def _check_changes_to_origins(copy: History, uses: Sequence[Access]) -> None:
    for origin, copying, oldest in copy.origins():
        if origin.lasting and copy.changes:
            _refuse(
                "this stores to an array that was chosen at run time, assigned in a loop or reshaped, and may be "
                f"{origin.lasting}; use .copy() where it gets its name, or store through the array's own name. "
                + NO_SWAP,
                copy.changes[0].place,
            )
        youngest = max(origin.birth, oldest, key=lambda place: place.time)
        for change in origin.changes:
            stores_it_back = change.other is (copy.variable or copy) and change.part.layout == copying.part.layout
            if stores_it_back or not change.part.may_meet(copying.part):
                continue
            for use in uses if change.place.may_follow(copying.place, youngest) else ():
                if use.place.may_follow(change.place, oldest):
                    _refuse_shared(use, change)


def _check_changes_to_copy(copy: History, uses: dict[History, list[Access]]) -> None:
    for change, assignment in itertools.product(copy.changes, copy.variable.assignments if copy.variable else ()):
        if change.place.may_follow(assignment.birth, copy.birth):
            _refuse(
                "this stores to an array whose name may since have been given another, at "
                f"{assignment.birth.location}\nTake it with .copy()",
                change.place,
            )
    origins = {origin for origin, _, _ in copy.origins()}
    for other, own_uses in uses.items():
        shared = [oldest for each, _, oldest in other.origins() if each in origins]
        if other is copy or not (shared or other in origins):
            continue
        # Another variable has missed every store since it took its copy.
        since = _earliest(other.birth, *shared) if other.variable not in (None, copy.variable) else other.birth
        for use, change in itertools.product(own_uses, copy.changes):
            if use.place.may_follow(change.place, since):
                _refuse_shared(use, change)


def check_aliases(arrays: Sequence[History]) -> None:
    needed = [array for array in arrays if any(use.other is None for use in array.uses)]
    is_needed = {*needed, *(origin for array in needed for origin, _, _ in array.origins()), None}
    uses = {array: [use for use in array.uses if use.other in is_needed] for array in arrays}
    for array in arrays:
        _check_views(array, [use for use in uses[array] if use.part.lineage])
        _check_changes_to_origins(array, uses[array])
        if array.sources and array.changes:
            _check_changes_to_copy(array, uses)
