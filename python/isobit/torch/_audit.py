"""Lists, in one run, every op that the mode would refuse."""

import contextlib
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from ._mode import Block, current_settings
from ._observing.places import author_of
from ._settings import Settings, name_of


@dataclasses.dataclass
class Refusal:
    """An op that the mode would refuse, with the reason and the source line of its first call."""

    op: str
    reason: str
    source: str
    calls: int = 1

    def __str__(self) -> str:
        return f"{self.op} ({self.calls} call{'s' * (self.calls > 1)}, first at {self.source}): {self.reason}"


class Audit:
    """What an audit has found. Iterating gives the ops' names, as `allow` takes them, and `str` gives a report."""

    def __init__(self) -> None:
        self.refusals: dict[str, Refusal] = {}
        self._process = os.getpid()

    def __iter__(self) -> Iterator[str]:
        return iter(self.refusals)

    def __len__(self) -> int:
        return len(self.refusals)

    def __str__(self) -> str:
        if not self.refusals:
            return "isobit would refuse no op of this process."
        lines = ["isobit would refuse these ops. PyTorch ran them, so this run's bits may differ between devices."]
        return "\n".join([*lines, *(f"  {each}" for each in self.refusals.values())])

    def note(self, op: Any, reason: str) -> None:
        name = name_of(op)
        if name in self.refusals:
            self.refusals[name].calls += 1
            return
        self.refusals[name] = Refusal(name, reason, _source_line())
        # A child, such as a DataLoader's worker, has only a copy of the audit.
        if os.getpid() != self._process:
            print(f"In a child process, isobit would refuse {self.refusals[name]}", file=sys.stderr)


@contextlib.contextmanager
def audit(*, ordering: str | None = None, allow: Iterable[Any] = ()) -> Iterator[Audit]:
    """Is `mode`, but PyTorch runs each op that would be refused, and the block ends by printing them to stderr.

    Inside the mode, the audit starts from the mode's settings.
    """
    found = Audit()
    own = dataclasses.replace(Settings.checked(ordering, allow), on_refusal=found.note)
    try:
        with Block(current_settings().with_choices_of(own)):
            yield found
    finally:
        print(found, file=sys.stderr)


def _source_line() -> str:
    frames = (frame for frame in reversed(traceback.extract_stack()) if author_of(frame.filename))
    return next((f"{frame.filename}:{frame.lineno}" for frame in frames), "an unknown line")
