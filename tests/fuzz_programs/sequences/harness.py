"""What the statements of a sequence call, besides isobit. A printed script imports it."""

import contextlib
import linecache
import re
import types
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import isobit as ib

settings = {}
seen = []
memory_errors = 0


def start(device, jit):
    """Gives a sequence's first globals."""
    ib.set_default_device(device)
    settings.update(step=1, jit=jit)
    seen.clear()
    return first_globals(ib, globals())


def first_globals(package, helpers):
    names = "settings foreign see attempts in_thread together refused increment add_twice add_to_rows add_step".split()  # noqa: SIM905
    captured = {"rate": 2, "box": types.SimpleNamespace(rate=3), "table": {"rate": 4}}
    return {"ib": package, "np": np} | captured | {name: helpers[name] for name in names}


@ib.kernel
def increment(x):
    for i, j in ib.grid(x.shape[0], x.shape[1]):
        x[i, j] += 1


@ib.kernel
def add_twice(x, y):
    total = 0
    for i, j in ib.grid(x.shape[0], x.shape[1]):
        x[i, j] += 2 * y[i, j]
        total += y[i, j]
    return total


@ib.kernel
def add_to_rows(x, rows):
    for k in range(len(rows)):
        x[rows[k], 0] += 5


@ib.kernel
def add_step(x):
    for i, j in ib.grid(x.shape[0], x.shape[1]):
        x[i, j] += settings["step"]


def foreign(x):
    """As another library's array. `from_dlpack` would take isobit's own for a value, and share nothing."""
    return types.SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)


def see(x):
    """Notes the elements, or a checksum of many."""
    elements = np.array(x)
    seen.append(elements.tolist() if elements.size <= 32 else (elements.shape, zlib.crc32(elements.tobytes())))


def describe(error):
    """A failed store is known by its index and by the text of its line."""
    store = re.search(r": (-?\d+) is out of range.*store changed nothing\n  at (.*), line (\d+)", str(error))
    return (int(store[1]), linecache.getline(store[2], int(store[3])).strip()) if store else type(error).__name__


def outcome(error=None):
    """What has been seen since the last call, and then the error."""
    notes = [*seen, describe(error)] if error else list(seen)
    seen.clear()
    return notes


@contextlib.contextmanager
def expecting(*notes):
    try:
        yield
    except Exception as error:
        assert (found := outcome(error)) == list(notes), found
    else:
        assert (found := outcome()) == list(notes), found


def remaining_errors(package=ib):
    errors = []
    while True:
        try:
            package.synchronize()
            return sorted(errors, key=str)
        except IndexError as error:
            errors.append(describe(error))


def attempts(step):
    """Contexts with `step` more bytes each, until one has no MemoryError. So each allocation fails in its turn."""
    has_passed = False

    @contextlib.contextmanager
    def limited(limit):
        global memory_errors
        nonlocal has_passed
        ib.set_memory_limit(limit)
        try:
            yield
            has_passed = True
        except MemoryError:
            memory_errors += 1
            if limit is None:
                raise
        finally:
            ib.set_memory_limit(None)

    for limit in [*range(0, 8 * step, step), None]:
        yield limited(limit and limit + ib.stats().live_bytes)
        if has_passed:
            return


def together(*functions):
    """Runs each on a new thread, and raises the first one's error once all have ended."""

    def run(function):
        with ib.options(jit=settings["jit"]):
            function()

    with contextlib.ExitStack() as threads:
        calls = [threads.enter_context(ThreadPoolExecutor(1)).submit(run, each) for each in functions]
    for call in calls:
        call.result()


def in_thread(function):
    together(function)


def refused(function):
    try:
        function()
    except TypeError:
        return
    raise AssertionError("no TypeError")
