"""The manual's rules in plain Python. It stands in for both `isobit` and the harness."""

import contextlib
import sys

import numpy as np

from . import harness
from .harness import first_globals, see  # noqa: F401 - the statements call `see`


class Unspecified(Exception):
    """The manual allows more than one outcome, so the statement is not drawn."""


class World:
    def __init__(self, is_host):
        self.is_host = is_host
        #: The messages that wait for the running thread, and a list of them for each thread that has ended.
        self.errors, self.of_ended_threads = [], []
        self.is_limited = False
        #: The arguments of the compiled function that is running.
        self.arguments = None
        #: The arrays in shared memory that it has used.
        self.reads_shared, self.writes_shared = [], []
        #: The running statement may raise a TypeError in place of its outcome.
        self.may_refuse = False


world = World(True)
settings = {}


def start(is_host):
    global world
    world = World(is_host)
    settings.update(step=1)
    harness.seen.clear()
    return first_globals(sys.modules[__name__], globals())


def require_specified(holds):
    if not holds:
        raise Unspecified


def plain(x):
    if isinstance(x, tuple):
        return tuple(map(plain, x))
    if isinstance(x, Array) and x.is_shared and world.arguments is not None:
        world.reads_shared.append(x)
    return x.elements if isinstance(x, Array) else x


class Array:
    """Nothing writes `elements` unless they are shared."""

    def __init__(self, elements, is_shared=False):
        self.elements, self.is_shared = np.asarray(elements), is_shared
        #: The error of the store that made this value.
        self.error = None

    def become(self, elements):
        require_specified(elements.shape == self.shape)
        self.__init__(elements)
        return self

    shape = property(lambda self: self.elements.shape)
    T = property(lambda self: Array(self.elements.T, self.is_shared))

    def __add__(self, other):
        return Array(plain(self) + plain(other))

    def __sub__(self, other):
        return Array(plain(self) - plain(other))

    def __mul__(self, other):
        return Array(plain(self) * plain(other))

    def __iadd__(self, other):
        return self.become((self + other).elements)

    def __imul__(self, other):
        return self.become((self * other).elements)

    def __getitem__(self, key):
        if isinstance(key, Array | list):
            return Array(plain(self)[plain(key)])
        return Array(self.elements[(*np.index_exp[key], ...)], self.is_shared)

    def __setitem__(self, key, values):
        elements, error = plain(self).copy(), None
        outside = (
            [i for i in plain(key).ravel() if not -len(elements) <= i < len(elements)] if type(key) is Array else []
        )
        if outside:
            np.broadcast_to(plain(values), plain(key).shape + self.shape[1:])
            caller = sys._getframe(1)
            place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
            error = f"store: {outside[0]} is out of range; the store changed nothing\n  at {place}"
            # Beyond that many, errors are counted together.
            require_specified(len(world.errors) < 16)
            world.errors.append(error)
        else:
            elements[plain(key)] = plain(values)
        self.become(elements).error = error

    def __array__(self, dtype=None, copy=None):
        if world.of_ended_threads:
            # They go to a read of whatever their thread's stores went into, which this does not follow.
            require_specified(len(world.of_ended_threads) == 1 and self.error in world.of_ended_threads[0])
            synchronize()
        raise_own_error()
        return self.elements.copy() if copy or not world.is_host else self.elements

    def __dlpack__(self, **keywords):
        return self.shared().__dlpack__(**keywords)

    def shared(self):
        require_no_errors()
        require_specified(not self.is_shared or min(self.elements.strides) >= 0)
        if not self.is_shared:
            self.__init__(self.elements.copy(), True)
        return self.elements


def require_no_errors():
    require_specified(not world.errors and not world.of_ended_threads)


def raise_own_error():
    if world.errors:
        # A store that there is no memory for has not failed yet.
        require_specified(not world.is_limited)
        raise IndexError(world.errors.pop(0))


def synchronize():
    queues = [queue for queue in [world.errors, *world.of_ended_threads] if queue]
    require_specified(len(queues) < 2 and not (queues and world.is_limited))
    if queues:
        error = queues[0].pop(0)
        world.of_ended_threads = [queue for queue in world.of_ended_threads if queue]
        raise IndexError(error)


def remaining_errors():
    return sorted(
        (harness.describe(each) for queue in [world.errors, *world.of_ended_threads] for each in queue), key=str
    )


def asarray(x):
    return Array(np.array(x))


def full(shape, value):
    return Array(np.full(shape, value))


def from_dlpack(x):
    return Array(x, True)


def foreign(x):
    return x.shared()


def copy_to(destination, values):
    if not destination.is_shared:
        destination[...] = values
        return
    require_no_errors()
    if world.arguments is not None:
        world.writes_shared.append(destination)
    destination.elements[...] = np.array(plain(values))


def sum(x):
    return Array(np.sum(plain(x)))


def sort(x):
    return Array(np.sort(plain(x)))


def eval(*arrays):
    pass


def release_memory():
    pass


def compile(function):
    def call(*arguments):
        if world.arguments is not None:
            return function(*arguments)
        world.arguments, world.reads_shared, world.writes_shared = arguments, [], []
        captures = [function.__globals__.get(name) for name in function.__code__.co_names]
        try:
            return function(*arguments)
        finally:
            # A trace cannot follow what reaches an array by two ways, and may say so.
            world.may_refuse |= any(x is y for x in arguments for y in captures if type(x) is Array)
            world.may_refuse |= any(
                x is not y and np.may_share_memory(x.elements, y.elements)
                for x in world.writes_shared
                for y in [*world.reads_shared, *(each for each in arguments if type(each) is Array)]
            )
            world.arguments = None

    return call


def increment(x):
    x += 1


def add_twice(x, y):
    require_specified(x.shape == y.shape)
    total = sum(y)
    x += y * 2
    return total


def add_to_rows(x, rows):
    if not all(0 <= row < x.shape[0] for row in rows.elements):
        raise IndexError
    elements = x.elements.copy()
    np.add.at(elements[:, 0], rows.elements, 5)
    x.become(elements)


def add_step(x):
    x += settings["step"]


def attempts(step):
    world.is_limited = True
    try:
        yield contextlib.nullcontext()
    finally:
        world.is_limited = False


def in_thread(function):
    outer, world.errors = world.errors, []
    try:
        function()
    finally:
        if world.errors:
            world.of_ended_threads.append(world.errors)
        world.errors = outer


def together(*functions):
    """What they do must not depend on their order."""
    for function in functions:
        in_thread(function)


def refused(function):
    require_specified(all(name in function.__globals__ for name in function.__code__.co_names if name[1:].isdigit()))
