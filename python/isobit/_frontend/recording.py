"""What the functions of one recording of a kernel share, and what one attempt at it passes on to the next."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._captures.watching import Captures
from .._core import _has_float64, _Value
from .storage import Retry
from .variables import Variable


class Stopped(Exception):
    """The code that is being recorded always raises, so nothing after it in its block can run."""


def until_stopped(body: Callable[..., object]) -> Callable[..., None]:
    """Makes the body of a run-time loop or branch, which a `raise` ends without ending the code around it."""

    def run(*arguments: object) -> None:
        with contextlib.suppress(Stopped):
            body(*arguments)

    return run


@dataclass
class Recording:
    #: What earlier attempts have found out too late, such as a variable's dtype. Each key starts with a number.
    learnt: dict[Any, Any]
    captures: Captures
    #: What the host does with the numbers of each print and failure, by its key.
    messages: dict[str, Callable[[Sequence[Any]], None]] = field(default_factory=dict)
    #: How many variables and questions have been numbered.
    variables: int = 0
    #: The run-time loops and branches around the current statement.
    depth: int = 0
    calls: int = 0
    #: The run-time loops among those.
    loop_depth: int = 0
    top_loops: int = 0
    #: Whether only a branch keeps some loop from the top level.
    has_loop_in_branch: bool = False
    #: How often each field or nonlocal name has been assigned, by the id of its variable.
    assignments: collections.Counter[int] = field(default_factory=collections.Counter)

    def variable(self, name: str, first: _Value) -> Variable:
        self.variables += 1
        return Variable(name, first, self.variables, self.learnt)

    def question(self) -> "Question":
        self.variables += 1
        # An answer holds only for the dtypes that the code before it had.
        earlier = frozenset(item for item in self.learnt.items() if item[0][0] < self.variables)
        return Question(self.learnt, (self.variables, _has_float64(), hash(earlier)))


@dataclass(frozen=True)
class Question:
    """Asks what later code will do, such as whether it changes a field. Its answer restarts the recording."""

    learnt: dict[Any, Any]
    key: tuple[int, bool, int]

    def answer_for(self, name: str) -> Any:
        return self.learnt.get((*self.key, name))

    def answer(self, name: str, answer: Hashable) -> NoReturn:
        # The next attempt may number what follows differently.
        for later in [key for key in self.learnt if key[0] > self.key[0]]:
            del self.learnt[later]
        self.learnt[(*self.key, name)] = answer
        raise Retry
