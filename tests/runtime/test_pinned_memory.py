"""Pending results and traces do not hold memory that the job has no use for."""

import contextlib
import gc
import re

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl

SIZE = 2**14
BYTES = 4 * SIZE


@contextlib.contextmanager
def room_for(arrays, device):
    """Sets a limit that leaves room for this many more arrays of BYTES."""
    gc.collect()
    ib.set_memory_limit(0, device=device)
    try:
        # `stats` would count the other devices too.
        with pytest.raises(MemoryError) as raised:
            filled(0, device)
        in_use = int(re.search(r"with (\d+) of", str(raised.value))[1])
        ib.set_memory_limit(in_use + int(arrays * BYTES), device=device)
        yield
    finally:
        ib.set_memory_limit(None, device=device)


@pytest.fixture(autouse=True)
def without_other_tests_temporaries():
    ib.release_memory()


def filled(value, device, size=SIZE):
    return ib.asarray(np.full(size, value, np.float32), device=device)


@ib.kernel
def increment(x):
    for i in range(len(x)):
        x[i] += 1


def in_place(x):
    x += 1
    return x


def evaluated(x):
    ib.eval(y := x + 1)
    return y


def by_kernel(x):
    increment(x)
    return x


def by_store(x):
    x[1:] += 1
    x[0] += 1
    return x


def once_centred(x, latest=[None]):  # noqa: B006 - it holds the large result for a step
    latest[0] = x - (mean := ib.mean(x))
    return mean


STEPS = {
    "in place": in_place,
    "lazy": lambda x: x + 1,
    "evaluated": evaluated,
    "kernel": by_kernel,
    "stores": by_store,
    "compiled": ib.compile(lambda x: x + 1),
    "uploaded": lambda x: ib.asarray(np.asarray(x) + 1, device=x.device),
}
SUMMARIES = {
    "mean": ib.mean,
    "element": lambda x: x[7],
    "norm": lambda x: ib.sqrt(ib.max(x * x)),
    "two passes": lambda x: ib.max(x - ib.min(x) + x),
    "gathered": lambda x: x[[3]][0],
    "once centred": once_centred,
    "many": lambda x: ib.max(ib.stack([x[i] for i in range(12)])),
}


def check_history(step, summary, device, size=SIZE):
    x, history, before, most = ib.zeros(size, device=device), [], ib.stats().live_bytes, 0
    for _ in range(140):
        x = STEPS[step](x)
        history.append(SUMMARIES[summary](x))
        most = max(most, ib.stats().live_bytes - before)
    assert most < 12 * 4 * size + 140 * 64
    assert [each.item() for each in history] == list(range(1, 141))


@pytest.mark.parametrize(
    ("step", "summary"),
    [
        pytest.param(step, summary, marks=[] if step == "lazy" or summary == "mean" else pytest.mark.slow)
        for step in STEPS
        for summary in SUMMARIES
    ],
)
def test_a_history_of_scalars_holds_few_arrays(step, summary):
    with ib.options(jit="never"):
        check_history(step, summary, "cpu")


@pytest.mark.slow_on_opencl
def test_a_history_of_scalars_on_each_device(compiled_device):
    check_history("in place", "mean", compiled_device)


@pytest.mark.parametrize("step", ["lazy", "evaluated"])
def test_an_element_does_not_take_over_a_small_arrays_buffer(step):
    check_history(step, "element", "interp", 2000)


def test_summaries_of_arrays_that_are_held_stay_lazy():
    arrays, before = [filled(value, "cpu") for value in range(20)], ib.stats().launches
    totals = [ib.sum(x * 2) for x in arrays] + [arrays[0][i] for i in range(500)]
    assert ib.stats().launches == before
    assert totals[3].item() == 6 * SIZE


def by_loading(folder, device):
    np.save(folder / "x.npy", np.ones(2 * SIZE, np.float32))
    return ib.load(folder / "x.npy", device=device)


@ib.kernel
def ones(count):
    out = ib.empty(count.shape[0])
    for i in range(len(out)):
        out[i] = 1
    return out


NEEDS = {
    "upload": lambda folder, device: filled(1, device, 2 * SIZE),
    "op": lambda folder, device: ib.ones(2 * SIZE, device=device),
    "routine": lambda folder, device: ib.concat([ib.ones(SIZE, device=device)] * 2),
    "kernel": lambda folder, device: ones(ib.broadcast_to(filled(0, device, 1), (2 * SIZE,))),
    "file": by_loading,
}


@pytest.mark.parametrize("need", NEEDS)
@pytest.mark.slow_on_opencl
def test_pending_results_give_way(compiled_device, need, tmp_path):
    device = compiled_device
    total, signs = ib.sum(filled(2, device)), filled(-1, device) > filled(-2, device)
    with room_for(0, device):
        ib.eval(needed := NEEDS[need](tmp_path, device))
    assert_same_bits(needed, np.ones(2 * SIZE, np.float32))
    assert total.item() == 2 * SIZE and np.asarray(signs).all()


def test_results_that_would_take_more_than_they_free_stay_pending(device):
    x = filled(1, device)
    doubled, tripled = x * 2, x * 3
    del x
    with room_for(1.5, device), pytest.raises(MemoryError):
        filled(0, device, 2 * SIZE)
    assert len(ib.explain(doubled, tripled).kernels) == 1


def test_an_intermediate_is_not_kept_when_memory_is_short(device):
    held = (x := filled(1, device)) * 2
    with room_for(0.5, device):
        assert [ib.sum(held + step).item() for step in range(3)] == [2 * SIZE, 3 * SIZE, 4 * SIZE]
    assert x[0].item() == 1


def stored_join(*arrays):
    """It has too many parts to fuse, and so takes a temporary."""
    return ib.concat([part for x in arrays for part in (x[:1], x[1:2], x[2:3], x[3:4], x[4:])])


def test_traces_give_way_and_replay_afterwards():
    largest = ib.compile(lambda x: ib.max(stored_join(x * 2, x)))
    with room_for(12, "cpu"), ib.options(jit="never"):
        for extra in [*range(12), *range(12)]:
            assert largest(filled(extra, "cpu", SIZE + extra)).item() == 2 * extra


@pytest.mark.parametrize("need", NEEDS)
@pytest.mark.slow_on_opencl
def test_a_traces_temporaries_give_way(compiled_device, need, tmp_path):
    device = compiled_device
    x, total = filled(1, device), ib.compile(lambda x: ib.sum(stored_join(x, x * 2, x)))
    assert total(x).item() == 4 * SIZE
    with room_for(0, device):
        ib.eval(needed := NEEDS[need](tmp_path, device))
        with pytest.raises(MemoryError):
            total(x)
    assert total(needed[:SIZE] * 2).item() == 8 * SIZE


def test_release_memory_takes_a_traces_temporaries():
    x, total = filled(1, "cpu"), ib.compile(lambda x: ib.sum(stored_join(x, x)))
    before = ib.stats().live_bytes
    total(x)
    ib.release_memory()
    assert ib.stats().live_bytes == before


def by_tuple(x, i, j):
    x[i], x[j] = x[j], x[i]


def by_name(x, i, j):
    kept = x[i]
    x[i] = x[j]
    x[j] = kept
    return kept


@pytest.mark.parametrize("row", [(), (3,)])
@pytest.mark.parametrize("swap", [by_tuple, by_name, ib.compile(by_tuple)], ids=["tuple", "name", "compiled"])
@pytest.mark.slow_on_opencl
def test_a_swap_costs_the_same_at_any_size(device, swap, row):
    def cost(size):
        expected = np.arange(size * np.prod(row, dtype=int)).reshape(size, *row)
        x, kept, pairs = ib.asarray(expected, device=device), [], [(1, 5), (5, 90)] * 2
        for number, (i, j) in enumerate(pairs * 2):
            # Before that, the traces are made.
            if number == len(pairs):
                before = ib.stats()
            kept.append(swap(x, i, j))
            ib.eval(x)
            expected[[i, j]] = expected[[j, i]]
        after = ib.stats()
        assert_same_bits(x, expected)
        return after.allocated_bytes - before.allocated_bytes, after.launches - before.launches

    assert cost(100) == cost(30_000)


def test_many_swaps_with_no_read_between_them_copy_nothing():
    expected, rng = np.arange(10_000), np.random.default_rng(0)
    x, before = ib.asarray(expected), ib.stats().allocated_bytes
    for i, j in rng.integers(0, len(x), (300, 2)).tolist():
        by_tuple(x, i, j)
        by_tuple(expected, i, j)
    assert_same_bits(x, expected)
    assert ib.stats().allocated_bytes - before < expected.nbytes


def test_reading_an_element_launches_nothing():
    x, before = ib.asarray(np.arange(4000).reshape(1000, 4)), ib.stats().launches
    assert (x[7, 1].item(), x[8].tolist(), x[9][2:].tolist()) == (29, [32, 33, 34, 35], [38, 39])
    assert ib.stats().launches == before
