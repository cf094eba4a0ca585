"""The error of a store whose indices are on the device reaches the thread that made the store."""

import linecache
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import isobit as ib

pytestmark = pytest.mark.slow_on_opencl


def errors_of(read):
    """The index and the text of the line, for each error that repeated reads raise."""
    errors = []
    while True:
        try:
            read()
            return errors
        except IndexError as error:
            index, path, line = re.search(r": (\d+) is out of range.*\n  at (.*), line (\d+)", str(error)).groups()
            errors.append((int(index), linecache.getline(path, int(line)).strip()))


def on_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_each_failed_store_raises_in_its_turn_and_names_its_line(device):
    x, y, at = ib.zeros(3, device=device), ib.zeros((4, 2), device=device), ib.asarray([0, 7], device=device)
    x[at] = 1
    x[at % 2] = 2
    y[at + 1] += 1
    x = x.at[at[1] + 2].max(5)
    assert errors_of(y.tolist) == [(7, "x[at] = 1"), (8, "y[at + 1] += 1"), (9, "x = x.at[at[1] + 2].max(5)")]
    assert (x.tolist(), y.tolist()) == ([2, 2, 0], [[0, 0]] * 4)


def test_an_error_outlives_its_array(device):
    x, y, at = ib.zeros(3, device=device), ib.zeros(3, device=device), ib.asarray([4], device=device)
    x[at] = 1
    x[...] = 0
    y[at + 1] = 1
    del y
    assert errors_of(ib.synchronize) == [(4, "x[at] = 1"), (5, "y[at + 1] = 1")]


@pytest.mark.slow_on_opencl
def test_none_is_lost_among_many_stores_that_pass(device):
    x, bad = ib.zeros(3, device=device), [0, 7, 8, 63, 64, 140]
    good = ib.asarray([1], device=device)
    for step in range(150):
        x[ib.asarray([step + 3], device=device) if step in bad else good] = step
    assert [index - 3 for index, _ in errors_of(x.tolist)] == bad
    assert x.tolist() == [0, 149, 0]


def test_a_line_that_keeps_failing_is_counted():
    x, at = ib.zeros(3), ib.asarray([5])
    for _ in range(100):
        x[at] = 1
    x[at + 1] = 2
    messages = []
    for _ in range(17):
        with pytest.raises(IndexError) as raised:
            ib.synchronize()
        messages.append(str(raised.value))
    ib.synchronize()
    assert "which the next reads raise: 16." in messages[0]
    assert "failed too: 84." in messages[15]
    assert "6 is out of range" in messages[16]


def test_a_loop_that_never_reads_keeps_few_outcomes():
    x, at, sizes = ib.zeros(3, device="interp"), ib.asarray([1], device="interp"), []
    before = ib.stats().live_bytes
    x[at + 4] = 1
    for step in range(20_000):
        x.at[at].set(step)
        sizes.append(ib.stats().live_bytes - before)
    assert max(sizes) < 2**18
    assert sizes[-1] < max(sizes) / 2
    assert errors_of(x.tolist) == [(5, "x[at + 4] = 1")]


def test_other_threads_neither_get_an_error_nor_take_it_away(device):
    x = ib.zeros(3, device=device)
    x[ib.asarray([0, 7], device=device)] = 1
    assert on_a_new_thread(x.tolist) == [0, 0, 0]
    on_a_new_thread(ib.synchronize)
    assert [index for index, _ in errors_of(x.tolist)] == [7]


def test_threads_that_fail_at_once_each_get_their_own(device):
    all_have_stored = threading.Barrier(4)

    def store(index):
        x = ib.zeros(3, device=device)
        x[ib.asarray([index], device=device)] = 1
        all_have_stored.wait()
        return [index for index, _ in errors_of(ib.synchronize)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(store, range(3, 7))) == [[3], [4], [5], [6]]


@pytest.mark.parametrize("compiles", [False, True])
def test_the_error_of_an_ended_thread_goes_to_a_reader_of_its_array(device, compiles):
    x, at = ib.zeros(3, device=device), ib.asarray([7], device=device)

    def store(x, at):
        x[at] = 1

    function = ib.compile(store) if compiles else store
    for read in (x.tolist, lambda: ib.sum(x * 2).item(), ib.synchronize):
        on_a_new_thread(lambda: function(x, at))
        assert at.tolist() == [7]
        assert errors_of(read) == [(7, "x[at] = 1")]


def test_errors_of_many_ended_threads_are_all_kept():
    x = ib.zeros(3)
    for index in range(70):
        on_a_new_thread(lambda index=index: x.at[ib.asarray([index])].set(1))
    assert sorted(index for index, _ in errors_of(ib.synchronize)) == list(range(3, 70))


def test_every_replay_raises_for_each_of_its_stores(device):
    @ib.compile
    def step(x, at):
        x[at[0]] = 1
        x[at[1:3]] = 2
        x[at[3]] += 3

    x, lines = ib.zeros(3, device=device), ["x[at[0]] = 1", "x[at[1:3]] = 2", "x[at[3]] += 3"]
    for at in ([4, 0, 1, 5], [0, 1, 1, 2], [0, 1, 6, 2]):
        step(x, ib.asarray(at, device=device))
    assert errors_of(x.tolist) == [(4, lines[0]), (5, lines[2]), (6, lines[1])]
    assert x.tolist() == [1, 2, 6]


def test_an_error_from_before_a_trace_is_raised_once(device):
    x, at = ib.zeros(3, device=device), ib.asarray([7], device=device)
    x[at] = 1
    doubled = ib.compile(lambda x: x * 2)
    assert errors_of(doubled(doubled(x)).tolist) == [(7, "x[at] = 1")]


@pytest.mark.parametrize("key", [0, slice(None)])
def test_indices_in_shared_memory_count_as_they_were(key):
    x, indices = ib.zeros(3), np.array([7])
    x[ib.from_dlpack(indices)[key]] = 1
    indices[0] = 0
    assert [index for index, _ in errors_of(x.tolist)] == [7]


def test_an_error_is_raised_with_no_memory_to_spare():
    x = ib.zeros(3)
    x[ib.asarray(7)] = 1
    ib.eval(x)
    ib.set_memory_limit(0)
    try:
        assert [index for index, _ in errors_of(x.tolist)] == [7]
    finally:
        ib.set_memory_limit(None)


@pytest.mark.slow_on_opencl
def test_what_no_read_has_raised_is_printed_at_the_exit(compiled_device):
    program = """
        import threading
        x = ib.zeros(3)
        x[ib.asarray([7]) + 1] = 1
        threading.Thread(target=lambda: x.at[ib.asarray([9])].add(1)).start()
    """
    printed = run_python(program, ISOBIT_DEVICE=compiled_device).stderr
    assert re.search(r"store: 8 is out of range.*\n  at <string>, line 6", printed), printed
    assert re.search(r"at.add: 9 is out of range.*\n  at <string>, line 7", printed), printed
