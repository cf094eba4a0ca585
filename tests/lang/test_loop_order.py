"""A kernel gives what its loops give in order, however a call chooses to run them."""

import re

import numpy as np
import pytest
from oracles import reference
from support.arrays import assert_same_bits, mixed_magnitudes
from support.paths import ROOT
from support.sources import compiled, examples_in

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.slow_on_opencl


def agree(function, device, *arguments):
    """Runs a function as a kernel and as plain Python, and gives how each loop ran."""
    kernel = ib.kernel(function)
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = [ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    how = orders(kernel, *ours)
    expected, actual = function(*theirs), kernel(*ours)
    for own, wanted in zip([*ours, actual], [*theirs, expected], strict=True):
        if isinstance(wanted, np.ndarray | np.generic):
            assert_same_bits(own, wanted)
    return how


def orders(kernel, *arguments):
    text = kernel.explain(*arguments)
    return re.findall(r"^ +(parallel|serial|checked)\b", text, re.MULTILINE)


def floats(*shape):
    return mixed_magnitudes(np.random.default_rng(sum(shape)), shape)


def long_enough(device, size):
    """A compiled device needs more work than an interpreter before launches pay."""
    return 70 if device.name.startswith("interp") else size


def shift_down(x):
    for i in range(len(x) - 1):
        x[i] = x[i + 1]


def running_sum(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def spreads_the_first(x):
    for i in range(len(x)):
        x[i] = x[0] + 1 if i % 50 == 0 else 1


def reverses_twice(x):
    for i in range(len(x)):
        x[i], x[len(x) - 1 - i] = x[len(x) - 1 - i] + 1, x[i]


def carries_a_variable(x):
    total = x[0]
    for i in range(len(x)):
        total += x[i]
        x[i] = total
    return total


def keeps_the_last(x):
    last = x[0]
    for i in range(len(x)):
        if x[i] > 0:
            last = x[i]
    return last


def stops_early(x):
    for i in range(len(x)):
        if i > 40 and x[i] > 0:
            break
        x[i] = 7


def bumped(x, i):
    x[i] = x[i - 1]
    return 1


def adds_what_a_helper_gives(x):
    for i in range(1, len(x)):
        x[i] += bumped(x, i)


def shares_a_scratch_element(x):
    for i in range(1, len(x)):
        x[0] = x[i] * 2
        x[i] = x[0] + 1


@pytest.mark.parametrize(
    "function",
    [
        shift_down,
        running_sum,
        spreads_the_first,
        reverses_twice,
        carries_a_variable,
        stops_early,
        adds_what_a_helper_gives,
        shares_a_scratch_element,
    ],
)
def test_a_loop_whose_iterations_depend_on_each_other_is_serial(device, function):
    assert agree(function, device, floats(1000)) == ["serial"]


def test_a_variable_keeps_the_last_value_that_it_was_given(device):
    agree(keeps_the_last, device, floats(1000))


def test_a_grid_runs_in_row_major_order(device):
    @ib.kernel
    def relax(u):
        for i, j in ib.grid(range(1, u.shape[0]), range(1, u.shape[1])):
            u[i, j] = (u[i - 1, j] + u[i, j - 1]) * 0.5

    expected = floats(20, 30)
    u = ib.asarray(expected, device=device)
    relax(u)
    for i, j in np.ndindex(19, 29):
        expected[i + 1, j + 1] = (expected[i, j + 1] + expected[i + 1, j]) * np.float32(0.5)
    assert_same_bits(u, expected)


@ib.kernel
def flattens(x, h, w):
    for i, j in ib.grid(h, w):
        x[i * w + j] = x[i * w + j] * 2


@ib.kernel
def unflattens(m, w):
    for i in range(m.size):
        m[i // w, i % w] = m[i // w, i % w] * 2


@ib.kernel
def odd_from_even(x):
    for i in range(1, len(x) - 1, 2):
        x[i] = x[i - 1] + x[i + 1]


@ib.kernel
def red_from_black(u, colour):
    for i, j in ib.grid(range(1, len(u) - 1), range(1, len(u) - 1)):
        if (i + j) % 2 == colour:
            u[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


@ib.kernel
def red_from_black_at_the_edges(u, colour):
    n = len(u)
    for i, j in ib.grid(n, n):
        if (i + j) % 2 == colour:
            u[i, j] = (
                u[max(i - 1, 0), j] + u[min(i + 1, n - 1), j] + u[i, j - 1 if j > 0 else n - 1] + u[i, (j + 1) % n]
            )


@ib.kernel
def transposes(m):
    for i in range(len(m)):
        for j in range(i):
            m[i, j], m[j, i] = m[j, i], m[i, j]


@ib.kernel
def by_blocks(x, size):
    for block in range((len(x) + size - 1) // size):
        for i in range(block * size + 1, min(len(x), (block + 1) * size)):
            x[i] += x[i - 1]


@ib.kernel
def rotates(x, by):
    for i in range(len(x)):
        x[(i + by) % len(x)] *= 2


@ib.kernel
def copies_within(x, count, by):
    for i in range(count):
        x[i + by] = x[i]


@ib.kernel
def from_a_start_in_the_data(x, starts):
    for i in range(8):
        x[starts[0] + i] = x[starts[0] + i] * 2


@ib.kernel
def ragged_tiles(x, width):
    for row in tile.programs(len(x) // width):
        inside = tile.arange(64) < width
        tile.store(x, row * width, tile.load(x, row * width, 64, mask=inside) * 2, mask=inside)


@pytest.mark.parametrize(
    ("kernel", "shape", "numbers"),
    [
        (flattens, 600, (20, 30)),
        (unflattens, (20, 30), (30,)),
        (odd_from_even, 600, ()),
        (red_from_black, (30, 30), (0,)),
        (red_from_black, (30, 30), (1,)),
        (red_from_black_at_the_edges, (30, 30), (1,)),
        (transposes, (30, 30), ()),
        (by_blocks, 600, (7,)),
        (rotates, 600, (-17,)),
        (copies_within, 600, (300, 300)),
        (from_a_start_in_the_data, 600, (ib.asarray([5], device="cpu"),)),
        (ragged_tiles, 600, (50,)),
    ],
)
def test_indices_and_conditions_show_that_iterations_are_independent(kernel, shape, numbers):
    assert "parallel: no iteration touches" in kernel.explain(ib.zeros(shape), *numbers).splitlines()[1]


def test_a_periodic_sweep_of_an_odd_size_is_not_independent():
    assert orders(red_from_black_at_the_edges, ib.zeros((31, 31)), 0) == ["serial"]


def picks_its_buffers(u, which):
    for i in range(1, u.shape[1] - 1):
        u[which[1], i] = u[which[0], i - 1] + u[which[0], i + 1]


def mirrors_a_part(u, which):
    for i in range(u.shape[1]):
        if i < which[1] * 30:
            u[0, i] = u[0, u.shape[1] - 1 - i]


@pytest.mark.parametrize("function", [picks_its_buffers, mirrors_a_part])
@pytest.mark.parametrize("which", [[0, 1], [1, 1], [0, 2]])
def test_a_loop_is_checked_where_one_element_decides_whether_it_is_independent(function, which):
    assert agree(function, ib.Device("interp-warp32"), floats(3, 100), np.array(which)) == ["checked"]


def test_each_call_is_judged_by_its_own_numbers(device):
    for by in (300, 299, 1, 300, 0):
        how = agree(copies_within.__wrapped__, device, floats(600), 300, by)
        assert how == ["parallel" if by in (0, 300) else "serial"]


def test_an_index_that_wraps_around_is_not_taken_as_distinct(device):
    @ib.kernel
    def doubles(x):
        for i in range(1024):
            x[ib.astype(i, ib.uint8)] *= 2

    x = ib.ones(1024, device=device)
    doubles(x)
    assert x.tolist() == [16] * 256 + [1] * 768


def sweeps(x, steps):
    for _t in range(steps):
        for i in range(len(x)):
            x[i] = x[i] * 0.5 + 1


def diffuses(u, steps):
    for t in range(steps):
        for i in range(1, u.shape[1] - 1):
            u[(t + 1) % 2, i] = (u[t % 2, i - 1] + u[t % 2, i + 1]) * 0.5


@pytest.mark.parametrize("steps", [1, 6])
def test_the_sweep_inside_a_time_loop_is_parallel(device, steps):
    size = long_enough(device, 30000)
    assert agree(sweeps, device, floats(size), steps) == ["serial", "parallel"]
    assert agree(diffuses, device, floats(2, size), steps) == ["serial", "parallel"]


def test_a_time_loop_around_a_short_sweep_is_one_launch(compiled_device):
    x = ib.asarray(np.zeros(4, np.float32), device=compiled_device)
    before = ib.stats().launches
    ib.kernel(sweeps)(x, 1000)
    assert (x.tolist(), ib.stats().launches - before) == ([2] * 4, 1)


def converges(x, peaks):
    change, steps, heat = x[0] * 0 + 1, 0, x[0]
    while change > 0.2 and steps < len(peaks):
        change = x[0] * 0
        for i in range(len(x)):
            step = (1 - x[i]) * 0.5
            x[i] += step
            change = max(change, abs(step))
        if steps % 2 == 1:
            for i in range(len(x)):
                heat += x[i] * x[i]
        peaks[steps] = change
        steps += 1
    return heat


@pytest.mark.exhaustive_on_opencl
def test_the_host_follows_variables_branches_and_a_while_loop(device):
    x = np.random.default_rng(0).random(long_enough(device, 40000), np.float32) * 3
    how = agree(converges, device, x, np.zeros(9, np.float32))
    assert how[:2] == ["serial", "serial" if device.name == "cpu" else "parallel"]


def test_elimination_is_parallel_within_each_step(device):
    def eliminate(a):
        for k in range(len(a)):
            for i in range(k + 1, len(a)):
                factor = a[i, k] / a[k, k]
                for j in range(k, a.shape[1]):
                    a[i, j] -= factor * a[k, j]

    a = floats(12, 12) + np.eye(12, dtype=np.float32) * 1e6
    wide = np.tile(a, (1, 1 if device.name.startswith("interp") else 300))
    assert agree(eliminate, device, wide)[0] == "serial"


@pytest.mark.parametrize("rows", [5, 300])
def test_a_reduction_keeps_the_tree_order_in_a_serial_loop(device, rows):
    @ib.kernel
    def drift(x, steps):
        total = 0.0
        for t in range(len(steps)):
            for i in range(len(x)):
                x[i] = x[i] * 0.5 + steps[t]
                total += x[i]
        return total

    x, steps = floats(long_enough(device, 50000) if rows == 5 else 2), floats(rows)
    own = ib.asarray(x, device=device)
    total, leaves = drift(own, ib.asarray(steps, device=device)), []
    for step in steps:
        x = x * np.float32(0.5) + step
        leaves.append(np.cumsum(x)[-1])
    assert_same_bits(total, reference.tree_sum(np.array(leaves)))
    assert_same_bits(own, x)


def counts(cells, x):
    for p in range(len(cells)):
        x[cells[p]] = x[cells[p]] + p


def keeps_the_greatest(cells, x):
    for p in range(len(cells)):
        x[cells[p]] = max(x[cells[p]], p * 7 % 31)


def stores_the_last(cells, x):
    for p in range(len(cells)):
        if p % 3:
            x[cells[p]] = p


def raises_a_flag(cells, x):
    for p in range(len(cells)):
        if cells[p] % 5 == 0:
            x[1] = p


def hashes(cells, x):
    for p in range(len(cells)):
        x[cells[p]] = (x[cells[p]] * 31 + p) % 1009


def adds_what_it_reads(cells, x):
    for p in range(len(cells)):
        x[cells[p]] += x[0] % 7 + 1


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    "function", [counts, keeps_the_greatest, stores_the_last, raises_a_flag, hashes, adds_what_it_reads]
)
def test_iterations_that_meet_through_data_keep_their_order(device, function, repeats):
    size, rng = long_enough(device, 5000), np.random.default_rng(0)
    agree(function, device, rng.integers(0, size // 4, size) if repeats else rng.permutation(size), np.arange(size))


def test_a_log_is_as_long_as_the_stores_of_earlier_iterations_make_it():
    def first_visits(cells, seen, firsts):
        for p in range(len(cells)):
            if seen[cells[p]] == 0:
                firsts[p % 3] += p
            seen[cells[p]] = seen[cells[p]] % 3 + 1

    cells = np.random.default_rng(0).integers(0, 30, 100)
    assert agree(first_visits, ib.Device("interp"), cells, np.zeros(30, np.int8), np.zeros(3, np.int64)) == ["checked"]


def sorts_segments(starts, ends, x):
    moves = 0
    for row in range(len(starts)):
        for k in range(starts[row] + 1, ends[row]):
            j = k
            while j > starts[row] and x[j - 1] > x[j]:
                x[j - 1], x[j] = x[j], x[j - 1]
                moves += 1
                j -= 1
    return moves


@pytest.mark.parametrize("overlap", [0, 1])
def test_a_checked_loop_is_parallel_unless_its_iterations_meet(device, overlap):
    rows = long_enough(device, 3000)
    starts, x = np.arange(rows) * 5, floats(rows * 5 + 1)
    assert agree(sorts_segments, device, starts, starts + 5 + overlap, x)[0] in ("checked", "serial")


def costly_steps(cells, x):
    total = 0.0
    for p in range(len(cells)):
        v = x[cells[p]]
        for _ in range(300):
            v = v * 0.99 + 0.01
        x[cells[p]] = v
        total += v
    return total


@pytest.mark.parametrize("repeats", [False, True])
def test_a_check_never_waits_and_so_can_be_compiled(device, repeats):
    size = 40 if device.name.startswith("interp") else 256
    cells = np.random.default_rng(1).permutation(size).astype(np.uint8)
    cells[7] = cells[30] if repeats else cells[7]
    kernel, x = ib.kernel(costly_steps), floats(256)
    own = [ib.asarray(each, device=device) for each in (cells, x)]
    assert orders(kernel, *own)[0] == "checked"
    compiled = ib.compile(lambda cells, x: kernel(cells, x))
    for _ in range(2):
        total, leaves = compiled(*own), []
        for cell in cells:
            for _ in range(300):
                x[cell] = x[cell] * np.float32(0.99) + np.float32(0.01)
            leaves.append(x[cell])
        assert_same_bits(own[1], x)
        assert_same_bits(total, reference.tree_sum(np.array(leaves)))


def test_waiting_for_an_earlier_iteration_ends(device):
    @ib.kernel
    def relay(before, done):
        for i in range(len(before)):
            while done[before[i]] == 0:
                pass
            v = 1.0
            for _ in range(400):
                v = v * 0.5 + 1
            done[i + 1] = done[before[i]] + v

    size = 12 if device.name.startswith("interp") else 300
    before, done = ib.arange(size, device=device), ib.astype(ib.arange(size + 1, device=device) == 0, ib.float32)
    assert orders(relay, before, done)[0] == "checked"
    relay(before, done)
    assert done.tolist() == list(range(1, 2 * size + 2, 2))


def test_a_compiled_time_loop_is_replayed(device):
    x = floats(long_enough(device, 30000))
    own, kernel = ib.asarray(x, device=device), ib.kernel(sweeps)
    compiled = ib.compile(lambda x: kernel(x, 3))
    for _ in range(2):
        compiled(own)
        sweeps(x, 3)
    assert_same_bits(own, x)


def test_a_while_loop_stays_on_one_thread_where_the_host_may_not_wait(device):
    @ib.kernel
    def halves(x):
        while x[0] > 1:
            for i in range(len(x)):
                x[i] = x[i] * 0.5

    x, compiled = floats(long_enough(device, 40000)), ib.compile(lambda x: halves(x))
    for start, factor in ((8, 8), (3, 4)):
        own = ib.asarray(np.concatenate([np.float32([start]), x]), device=device)
        compiled(own)
        assert_same_bits(own[1:], x / factor)


@ib.kernel
def overlapping_programs(x, starts):
    for p in tile.programs(len(starts), warps=1):
        tile.store(x, starts[p], tile.load(x, starts[p], 32) * 2 + p)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("step", [32, 20])
def test_programs_run_in_order_where_their_tiles_overlap(device, step):
    starts, x = np.random.default_rng(0).permutation(60) * step, floats(2000)
    own = ib.asarray(x, device=device)
    overlapping_programs(own, ib.asarray(starts, device=device))
    for p, start in enumerate(starts):
        x[start : start + 32] = x[start : start + 32] * 2 + p
    assert_same_bits(own, x)


def test_programs_cannot_pass_a_variable_on():
    @ib.kernel
    def scans(x):
        total = 0.0
        for p in tile.programs(2):
            total += tile.sum(tile.load(x, p * 64, 64))
            x[p] = total

    with pytest.raises(ib.RaceError, match=r"(?s)total is shared by a grid of programs.*x\[p\] = total"):
        scans(ib.zeros(128))


def test_half_floats_that_are_only_added_into_round_once_in_a_serial_loop_too(device):
    @ib.kernel
    def both(x, sums):
        for i in range(1, len(x)):
            x[i] = x[i - 1] + 1
            sums[i % 2] += 1

    x, sums = ib.zeros(5001, device=device), ib.full(2, 2048, dtype=ib.float16, device=device)
    both(x, sums)
    assert (x[-1].item(), sums.tolist()) == (5000, [4548, 4548])


def test_explain_names_each_loop_its_order_and_the_reason():
    lines = ib.kernel(sweeps).explain(ib.zeros(10**6), 100).splitlines()
    assert re.fullmatch(r"line \d+: for _t in range\(steps\):", lines[0])
    assert re.fullmatch(
        r"  serial: an iteration will change at line (\d+) what another changes in x at line \1\..*", lines[1]
    )
    assert re.fullmatch(r"  line \d+: for i in range\(len\(x\)\):", lines[2])
    assert lines[3].startswith("    parallel: ")
    assert "it carries total" in ib.kernel(carries_a_variable).explain(ib.zeros(9))
    assert "it can break" in ib.kernel(stops_early).explain(ib.zeros(9))


def test_the_manual_shows_what_explain_prints(capsys):
    compiled(examples_in("docs/loops.md")[0], "<loops.md>")
    assert f"```text\n{capsys.readouterr().out.strip()}\n```" in (ROOT / "docs/loops.md").read_text()
