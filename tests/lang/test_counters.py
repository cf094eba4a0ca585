"""Loops that take slots from counters, or keep a running best, run in parallel and give the serial result."""

import re

import numpy as np
import pytest
from fuzz_programs.counters import Trial
from support.arrays import assert_same_bits

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl

SCAN = "parallel, with a scan"


def schedule(kernel, *arguments):
    return re.search(r"^ +((?:parallel|serial|checked)[\w, ]*):", kernel.explain(*arguments), re.MULTILINE)[1]


def agree(function, device, *arguments):
    """Runs a function as a kernel and as plain Python, and gives the schedule of its outer loop."""
    kernel = ib.kernel(function)
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = [ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    how = schedule(kernel, *ours)
    expected, actual = function(*theirs), kernel(*ours)
    for own, wanted in zip([*ours, actual], [*theirs, expected], strict=True):
        if isinstance(wanted, np.ndarray | np.generic | int) and isinstance(own, ib.Array):
            assert_same_bits(own, np.asarray(wanted))
    return how


def scans_on(device):
    """One core of a CPU is quicker than a sort, unless the loop has much else to do."""
    return device.name.startswith(("interp", "cuda"))


def keys(rows, size=2500):
    return np.random.default_rng(rows).integers(0, rows, size)


def loads_first(cell, count, cells):
    for p in range(len(cell)):
        c = cell[p]
        s = count[c]
        count[c] += 1
        cells[c, s] = p


def stores_the_sum(cell, count, cells):
    for p in range(len(cell)):
        s = count[cell[p]]
        count[cell[p]] = s + 1
        cells[cell[p], s] = p


def stores_first(cell, count, cells):
    for p in range(len(cell)):
        c = cell[p]
        cells[c, count[c]] = p
        count[c] += 1


def adds_first(cell, count, cells):
    for p in range(len(cell)):
        c = cell[p]
        count[c] += 1
        cells[c, count[c] - 1] = p


def guards_the_store(cell, count, cells):
    for p in range(len(cell)):
        c = cell[p]
        s = count[c]
        count[c] += 1
        if s < 30:
            cells[c, s] = p


def guards_both(cell, count, cells):
    for p in range(len(cell)):
        if count[cell[p]] < cells.shape[1] // 3:
            cells[cell[p], count[cell[p]]] = p
            count[cell[p]] += 1


def skips_full_cells(cell, count, cells):
    for p in range(len(cell)):
        c = cell[p]
        if p % 3 == 0 or count[c] >= 2:
            continue
        cells[c, count[c]] = p
        count[c] += 1


def joins_both_ends(cell, count, cells):
    for e in range(len(cell) // 2):
        a, b = cell[2 * e], cell[2 * e + 1]
        cells[a, count[a]] = b
        count[a] += 1
        cells[b, count[b]] = a
        count[b] += 1


def takes_as_many_as_the_data_says(cell, count, cells):
    for p in range(len(cell) - 2):
        for k in range(cell[p] % 3):
            c = cell[p + k]
            cells[c, count[c]] = p
            count[c] += 1


CELL_LISTS = [loads_first, stores_the_sum, stores_first, adds_first, guards_the_store, guards_both, skips_full_cells]


@pytest.mark.parametrize("function", [*CELL_LISTS, joins_both_ends, takes_as_many_as_the_data_says])
def test_a_cell_list_is_filled_in_the_order_of_the_particles(device, function):
    count = (np.arange(70) % 4).astype(np.int32)
    how = agree(function, device, keys(70), count, np.full((70, 100), -1, np.int32))
    assert how == SCAN or not scans_on(device)


def counting_sort(key, start, fill, order):
    for p in range(len(key)):
        c = key[p]
        order[start[c] + fill[c]] = p
        fill[c] += 1


@pytest.mark.parametrize("rows", [2, 300])
def test_a_counting_sort_is_stable(device, rows):
    key = keys(rows)
    start = np.searchsorted(np.sort(key), np.arange(rows))
    how = agree(counting_sort, device, key, start, np.zeros(rows, np.int64), np.zeros_like(key))
    assert how in (SCAN, "checked") or not scans_on(device)


def linked_cells(cell, head, following):
    for p in range(len(cell)):
        following[p] = head[cell[p]]
        head[cell[p]] = p


def test_linked_cells_point_to_the_particle_before(device):
    how = agree(linked_cells, device, keys(90), np.full(90, -1, np.int32), np.zeros(2500, np.int32))
    assert how == SCAN or not scans_on(device)


def queue_in_a_variable(x, out, tail):
    n = 0
    for i in range(len(x)):
        if x[i] > 0:
            out[n] = x[i]
            n += 1
    return n


def queue_in_an_array(x, out, tail):
    for i in range(len(x)):
        for k in range(int(abs(x[i]))):
            out[tail[0]] = x[i] + k
            tail[0] += 1


def queue_with_a_limit(x, out, tail):
    n = 0
    for i in range(len(x)):
        if x[i] > 0 and n < 100:
            out[n] = x[i]
            n += 1
    return n


def queue_beside_a_sum(x, out, tail):
    n, total = 0, x[0]
    for i in range(len(x)):
        total += x[i]
        if x[i] > 0:
            out[n] = x[i]
            n += 1
    return total


@pytest.mark.parametrize("function", [queue_in_a_variable, queue_in_an_array, queue_with_a_limit, queue_beside_a_sum])
def test_a_queue_keeps_the_order_of_its_loop(device, function):
    x = np.random.default_rng(0).standard_normal(2500, np.float32)
    how = agree(function, device, x, np.zeros(2500, np.float32), np.array([3], np.int32))
    assert how == SCAN or not scans_on(device)


def searches_one_level(frontier, neighbours, level, queue, tail):
    for k in range(len(frontier)):
        for e in range(neighbours.shape[1]):
            u = neighbours[frontier[k], e]
            if level[u] < 0:
                level[u] = 1
                queue[tail[0]] = u
                tail[0] += 1


def test_one_counter_may_follow_another(device):
    level = np.where(np.arange(900) % 5 == 0, 0, -1)
    arrays = keys(900, 700), keys(900, 2700).reshape(900, 3), level, np.zeros(900, np.int64), np.zeros(1, np.int64)
    assert agree(searches_one_level, device, *arrays) == SCAN or not scans_on(device)


def keeps_the_first_greatest(cell, x, best, at):
    for i in range(len(x)):
        if x[i] > best[cell[i]]:
            best[cell[i]] = x[i]
            at[cell[i]] = i


def keeps_the_last_least(cell, x, best, at):
    for i in range(len(x)):
        c, v = cell[i], x[i]
        if best[c] >= v:
            best[c] = v


def chooses_the_greater(cell, x, best, at):
    for i in range(len(x)):
        best[cell[i]] = x[i] if x[i] > best[cell[i]] else best[cell[i]]


def keeps_the_greatest_index(cell, x, best, at):
    for i in range(len(x)):
        at[cell[i]] = max(at[cell[i]], i * 7 % 100)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (keeps_the_first_greatest, np.float32),
        (keeps_the_first_greatest, np.float16),
        (keeps_the_last_least, np.float64),
        (chooses_the_greater, np.float32),
        (keeps_the_greatest_index, np.float32),
    ],
)
def test_a_running_best_treats_nans_and_zeros_as_its_loop_does(device, function, dtype):
    rng = np.random.default_rng(1)
    x, best = (rng.choice([-0.0, 0.0] * 8 + [np.nan, -np.nan, 1, -1], size).astype(dtype) for size in (2500, 400))
    how = agree(function, device, keys(400), x, best, np.zeros(400, np.int32))
    assert how == SCAN or not scans_on(device)


def test_a_counter_that_wraps_around_gives_out_its_slots_again(device):
    with np.errstate(over="ignore"):
        agree(stores_first, device, keys(2), np.zeros(2, np.uint8), np.zeros((2, 256), np.int32))


@pytest.mark.parametrize("rows", [70, 2**20])
@pytest.mark.parametrize(("stray", "message"), [(0, "axis 1 of cells"), (-1, "index -1 .* axis 0 of count")])
def test_a_cell_that_overflows_changes_no_array(device, rows, stray, message):
    cell = np.arange(700) % 70
    cell[650] = stray
    count, cells = ib.ones(rows, dtype=ib.int32, device=device), ib.zeros((70, 11), dtype=ib.int32, device=device)
    ib.eval(count)
    with pytest.raises(IndexError, match=message):
        ib.kernel(loads_first)(ib.asarray(cell, device=device), count, cells)
    assert ib.all(count == 1)
    assert not ib.any(cells)


def passes_a_slot_through_a_local_array(cell, count, cells):
    for p in range(len(cell)):
        c, own = cell[p], ib.zeros(40, dtype=ib.int32)
        own[p % 40] = count[c]
        cells[c, count[c]] = p
        count[c] += 1 + own[c % 40] % 2


def test_a_counter_is_followed_through_a_local_array(device):
    cell, count, cells = keys(70, 500), np.zeros(70, np.int32), np.zeros((70, 40), np.int32)
    ours = [ib.asarray(each, device=device) for each in (cell, count, cells)]
    ib.kernel(passes_a_slot_through_a_local_array)(*ours)
    for p, c in enumerate(cell):
        cells[c, count[c]] = p
        count[c] += 1 + (count[c] % 2 if p % 40 == c % 40 else 0)
    assert_same_bits(ours[2], cells)


def test_a_queue_that_would_grow_for_ever_raises(device):
    @ib.kernel
    def follows(link, out, tail):
        for i in range(len(link)):
            at = i
            while at >= 0:
                out[tail[0]] = at
                tail[0] += 1
                at = link[at]

    link, out, tail = (ib.zeros(size, dtype=ib.int64, device=device) for size in (2500, 2500, 1))
    with pytest.raises(IndexError, match="axis 0 of out"):
        follows(link, out, tail)


def test_a_loop_after_a_failed_one_does_not_run(device):
    @ib.kernel
    def fails_and_then_searches(at, x):
        for i in range(len(at)):
            x[i] = at[at[i]] + 1
        for i in range(len(x)):
            while x[i] == 0:
                pass

    with pytest.raises(IndexError, match="index 9 "):
        fails_and_then_searches(ib.asarray([0, 9, 1], device=device), ib.zeros(3, dtype=ib.int64, device=device))


@ib.kernel
def rank_in_class(x, count, rank):
    for i in range(len(x)):
        rank[i] = count[x[i] % 8]
        count[x[i] % 8] += 1


def test_a_scan_does_not_wait_and_so_can_be_compiled(device):
    count, rank = ib.zeros(8, dtype=ib.int64, device=device), ib.zeros(2500, dtype=ib.int64, device=device)
    step, x = ib.compile(lambda *arrays: rank_in_class(*arrays)), keys(8)
    for _ in range(3):
        step(ib.asarray(x, device=device), count, rank)
    totals = np.bincount(x)
    assert count.tolist() == (3 * totals).tolist()
    assert rank.tolist() == [2 * totals[each] + np.sum(x[:i] == each) for i, each in enumerate(x)]


def test_a_cpu_scans_where_the_loop_has_much_else_to_do(compiled_device):
    def heavy(x, count, rank):
        for i in range(len(x)):
            h = x[i]
            for _ in range(400):
                h = (h * 5 + 1) % 1021
            rank[i] = count[x[i]] + h
            count[x[i]] += 1

    assert agree(heavy, compiled_device, keys(9, 1001), np.zeros(9, np.int64), np.zeros(1001, np.int64)) == SCAN


def test_explain_names_the_counter():
    arrays = [ib.zeros(shape, dtype=ib.int32, device="interp") for shape in (1000, 10, (10, 4))]
    assert ib.kernel(loads_first).explain(*arrays).splitlines()[1] == (
        "  parallel, with a scan: a rehearsal and a scan give each iteration what it would find in count."
    )


@pytest.mark.parametrize("first", [0, 40, 80])
def test_random_kernels_with_counters_agree_with_python(device, first):
    interprets, schedules = device.name.startswith("interp"), set()
    for seed in range(first, first + (40 if interprets else 2)):
        trial = Trial.draw(seed, [3, 70, 150, 150] if interprets else [3000])
        assert trial.difference(device) is None, f"seed {seed}:\n{trial.source}"
        schedules.add(schedule(trial.kernel(), *(ib.asarray(each, device=device) for each in trial.arrays)))
    assert not interprets or schedules >= {SCAN, "checked", "serial"}
