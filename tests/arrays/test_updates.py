"""An update takes effect whole or not at all: inside `compile`, beside other threads, and when something fails."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import isobit as ib

pytestmark = pytest.mark.slow_on_opencl


@ib.kernel
def bump(x):
    for i in range(len(x)):
        x[i] += 1


@ib.kernel
def add_to(x, y):
    for i in range(len(x)):
        x[i] += y[i]


def placed(values, bytes_past_boundary):
    """A NumPy copy at a chosen distance from a multiple of 64."""
    room = np.empty(values.nbytes + 64, np.uint8)
    copy = np.ndarray(values.shape, values.dtype, room, (bytes_past_boundary - room.ctypes.data) % 64)
    copy[...] = values
    return copy


# Inside compile


@pytest.mark.parametrize(
    "hold", [np.asarray, lambda x: x[:], lambda x: x * 1, lambda x: x.view(ib.int32).view(ib.float32), ib.Array.tolist]
)
def test_a_kernels_stores_reach_the_argument_whoever_holds_it(hold, device):
    step, x, held = ib.compile(lambda x: bump(x)), ib.zeros(4, device=device), []
    for _ in range(3):
        step(x)
        held.append(hold(x))
    assert [float(each[0]) for each in held] == [1, 2, 3]


def test_a_kernels_stores_reach_any_view_and_a_repeated_argument(device):
    step = ib.compile(lambda x, y: add_to(x, y))
    whole = ib.arange(6, device=device)
    for part in (whole[1:], whole[::2], whole[::-1], ib.broadcast_to(whole[1], (3,))):
        before = np.array(part)
        for _ in range(2):
            step(part, part)
        assert part.tolist() == (4 * before).tolist()
    assert whole.tolist() == list(range(6))


@pytest.mark.parametrize("offset", [0, 4])
def test_a_kernel_gives_a_shared_argument_memory_of_its_own(offset):
    memory = placed(np.zeros(4, np.float32), offset)
    step = ib.compile(lambda x: bump(x))
    for _ in range(2):
        x = ib.from_dlpack(memory)
        step(x)
        assert (x.tolist(), memory.tolist()) == ([1] * 4, [0] * 4)


def doubles(to, x):
    ib.copy_to(to, x * 2)


def writes_parts_in_order(to, x):
    ib.copy_to(to[1:], x[0])
    ib.copy_to(to.T[0], 7)


def reads_first(to, x):
    total = ib.sum(to + x)
    ib.copy_to(to, to[::-1] + x)
    return total


def reads_afterwards(to, x):
    ib.copy_to(to, x + 1)
    return to * x


def writes_flattened(to, x):
    tail = ib.reshape(to, -1)[1:]  # Of some views, it is a copy.
    ib.copy_to(tail, 3)


def returns_a_view(to, x):
    view = to[1]
    ib.copy_to(to, x + 1)
    return view


def updates_both(to, x):
    x += to
    ib.copy_to(to, x)
    return x


@pytest.mark.parametrize(
    "function",
    [doubles, writes_parts_in_order, reads_first, reads_afterwards, writes_flattened, returns_a_view, updates_both],
)
def test_copy_to_does_what_it_does_in_the_plain_function(function):
    compiled = ib.compile(function)
    views = [lambda a: a[:2], lambda a: a[1:3], lambda a: a[::2], lambda a: a[2:0:-1], lambda a: a[:2].T]
    for offset, view, overlaps in itertools.product((0, 4), views, (False, True)):
        outcomes = []
        for call in (function, compiled):
            memory = placed(np.arange(8, dtype=np.int32).reshape(4, 2), offset)
            to = ib.from_dlpack(view(memory))
            x = ib.from_dlpack(memory[:2]) if overlaps else ib.asarray(memory[:2])
            with ib.options(jit="never"):
                results = [call(to, x) for _ in range(2)]
                outcomes.append([np.asarray(each).tolist() for each in (*results, x, memory)])
        assert outcomes[0] == outcomes[1]


def test_copy_to_is_replayed_into_arguments_and_captures(device):
    if not str(device).startswith(("cpu", "cuda")):
        return
    captured, given, traces = ib.zeros(3, device=device), ib.zeros(3, device=device), []
    exports = [x.__dlpack__() for x in (captured, given)]
    views = [captured[:], given[:]]

    @ib.compile
    def step(to):
        traces.append(None)
        ib.copy_to(captured, captured + 1)
        ib.copy_to(to[1:], to[:-1] + 1)

    for _ in range(3):
        step(given)
    assert [x.tolist() for x in views] == [[3, 3, 3], [0, 1, 2]] and len(traces) == 1 and exports


# Failures


def test_a_traced_function_that_raises_changes_nothing():
    memory, x, captured = np.zeros(2, np.float32), ib.zeros(2), ib.zeros(2)

    @ib.compile
    def failing(x, to):
        bump(x)
        bump(captured)
        ib.copy_to(to, x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        failing(x, ib.from_dlpack(memory))
    assert x.tolist() == captured.tolist() == memory.tolist() == [0, 0]


def test_a_replay_whose_copy_fails_changes_nothing():
    @ib.compile
    def step(x, first, second, index):
        x += 1
        ib.copy_to(first, x)
        ib.copy_to(second, x[index])

    x, memory, frozen = ib.zeros(2), np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
    first, second = map(ib.from_dlpack, memory)
    frozen.flags.writeable = False
    step(x, first, second, ib.asarray([0, 1]))
    with pytest.raises(IndexError):
        step(x, first, second, ib.asarray([0, 2]))
    with pytest.raises(ValueError, match="read-only"):
        step(x, first, ib.from_dlpack(frozen), ib.asarray([0, 1]))
    assert x.tolist() == [1, 1] and (memory == 1).all()


def test_a_failed_store_after_a_copy_raises_at_the_next_read():
    @ib.compile
    def step(to, x, index):
        ib.copy_to(to, x + 1)
        x[index] = 8

    memory, x = np.zeros(2, np.float32), ib.zeros(2)
    to = ib.from_dlpack(memory)
    step(to, x, ib.asarray([7]))
    assert memory.tolist() == [1, 1]
    x += 1
    with pytest.raises(IndexError, match="the store changed nothing"):
        step(to, x, ib.asarray([0]))
    assert memory.tolist() == x.tolist() == [1, 1]


@contextlib.contextmanager
def no_more_memory():
    ib.release_memory()
    ib.set_memory_limit(ib.stats().live_bytes, device="cpu")
    try:
        yield
    finally:
        ib.set_memory_limit(None, device="cpu")


@pytest.mark.parametrize(
    "update",
    [
        ib.Array.__iadd__,
        lambda x, y: x.__setitem__(..., y),
        lambda x, y: x.__setitem__(slice(1, None), y[1:]),
        ib.copy_to,
        add_to,
        ib.compile(lambda x, y: add_to(x, y)),
    ],
)
def test_an_update_with_no_memory_changes_nothing(update):
    size = 2**24
    x, shared = ib.asarray(np.zeros(size, np.int8)), ib.from_dlpack(np.ones(size, np.int8))
    kept = x[...]
    with no_more_memory(), pytest.raises(MemoryError):
        update(x, shared)
    assert x[-1].item() == 0
    update(x, shared)
    assert (kept[-1].item(), x[-1].item()) == (0, 1)


# Threads

compiled_bump = ib.compile(lambda x: bump(x))


def add_to_each(x):
    for i in range(len(x)):
        x[i] += 1


def add_by_index(x):
    x[np.arange(len(x))] += 1


def add_shared(x):
    x += ib.from_dlpack(np.ones(len(x), np.float32), device=x.device)


def export_and_add(x):
    np.from_dlpack(x, device="cpu")
    x += 1


ADDING_ONE = [bump, compiled_bump, add_to_each, add_by_index, add_shared, export_and_add]


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        for future in [pool.submit(work) for work in works]:
            future.result()


@pytest.mark.slow_on_opencl
def test_threads_lose_no_update_of_one_array(device, eager_switching):
    x, rounds = ib.zeros(3, device=device), 25
    in_threads(*(lambda add=add: [add(x) for _ in range(rounds)] for add in ADDING_ONE))
    assert x.tolist() == [rounds * len(ADDING_ONE)] * 3


def test_threads_read_elements_while_a_store_to_them_runs(eager_switching):
    x = ib.zeros(3, device="interp")

    def store_and_read():
        for _ in range(300):
            x[[0, 2]] += 1
            ib.eval(x)

    in_threads(store_and_read, *[lambda: [x[i % 3] + 1 for i in range(3000)]] * 2)
    assert x.tolist() == [300, 0, 300]


def test_threads_store_their_own_rows(eager_switching):
    x = ib.zeros((200, 5), dtype=ib.int64)

    def fill(first):
        for row in range(first, len(x), 4):
            x[row] = np.full(5, row)

    in_threads(*(lambda first=first: fill(first) for first in range(4)))
    assert x[:, 0].tolist() == list(range(200))


def test_threads_that_take_two_arrays_in_opposite_orders_both_finish(eager_switching):
    @ib.kernel
    def move(source, target):
        source[0] -= 1
        target[0] += 1

    a, b = ib.zeros(1), ib.zeros(1)
    compiled = ib.compile(lambda source, target: move(source, target))
    in_threads(lambda: [move(a, b) for _ in range(100)], lambda: [compiled(b, a) for _ in range(150)])
    assert (a.item(), b.item()) == (50, -50)


def test_a_reader_sees_only_values_that_the_array_has_had(eager_switching):
    @ib.compile
    def step(a, b):
        a[...], b[...] = b + 1, a - 1

    a, b, done = ib.zeros(100), ib.zeros(100), threading.Event()
    a += 1000
    b += 999

    def write():
        for _ in range(300):
            step(a, b)
        done.set()

    def read():
        while not done.is_set():
            assert a.tolist() == [1000] * 100

    in_threads(write, read)


def test_a_wait_for_another_threads_update_ends_with_ctrl_c_and_is_not_inherited():
    run_python(
        '''
        import os, pytest, signal, threading, time
        from support.sources import compiled
        signal.signal(signal.SIGINT, signal.default_int_handler)
        source = """def spin(x, flag):
            while flag[0] == 0:
                x[0] = 1"""
        spin = ib.kernel(compiled(source, "<spin>")["spin"])
        x, flag = ib.zeros(1), np.ones(1, np.int32)
        shared = ib.from_dlpack(flag)
        with ib.options(jit="never"):
            spin(x, shared)
        flag[0] = 0

        def work():
            with ib.options(jit="never"):
                spin(x, shared)

        thread = threading.Thread(target=work)
        thread.start()
        time.sleep(0.2)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            x += 10
        flag[0] = 1
        thread.join()
        assert x.tolist() == [1]

        def add():
            while flag[0]:
                x[0] += 1

        thread = threading.Thread(target=add)
        thread.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                x[0] = -1
                os._exit(int(x.item() != -1))
            assert os.waitpid(child, 0)[1] == 0
        flag[0] = 0
        thread.join()
        '''
    )
