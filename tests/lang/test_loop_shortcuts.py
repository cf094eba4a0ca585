"""The shortcuts that make loops quick keep their meaning: logs of rows, deferred changes, and hoisted work."""

import re

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes
from support.sources import compiled

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl

# Enough arithmetic that vectors pay.
WEIGHT = "        w = v[p]\n" + "        w = w * 0.75 + v[p] * 0.5 - 0.125 * (w + 1)\n" * 8

#: The body of a loop, with the numbers of sorts that a GPU needs for it.
SCATTERS = {
    "rows": ("g[c, 0] += w; g[c, 1] -= w; g[c, 2] += 3 * w", 1),
    "rows out of order": ("g[c, 1] += w; g[c, 0] -= w; g[c, 2] += 3 * w", 1),
    "part of a row": ("g[c, 0] += w; g[c, 1] -= w", 1),
    "parts of two rows": ("g[c, 0] += w; g[c + 1, 1] -= w; g[c + 1, 2] += w", 1),
    "a row cut short": ("g[c, 0] += w\nif w < 0: continue\ng[c, 1] += w; g[c, 2] += w", 1),
    "a loop through a row": ("for d in range(3): g[c, d] += w * TIMES[d]\nm[c] += w", 1),
    "a loop across rows": ("for d in range(3): g[c + d, d] += w", 1),
    "stored rows": ("g[c, 0] = w; g[c, 1] = -w; g[c, 2] = v[p]", 1),
    "matrices": ("t[c, 0, 0] += w; t[c, 0, 1] += 2 * w; t[c, 1, 0] -= w; t[c, 1, 1] += v[p]", 1),
    "the same rows of two arrays": ("for k in range(3):\n    g[c + k] += w * TIMES[k]\n    m[c + k] += w", 1),
    "the same rows, at times": ("if w > 0:\n    g[c] += w\n    m[c] += w", 1),
    "other rows of two arrays": ("g[c] += w; m[c + 1] += w", 2),
    "one of two arrays, at times": ("g[c] += w\nif w > 0: m[c] += w", 2),
}


@pytest.mark.parametrize("case", SCATTERS)
def test_changes_to_rows_keep_their_order(device, case):
    body, sorts = SCATTERS[case]
    text = "def scatter(cells, v, g, m, t):\n    for p in range(len(v)):\n        c = cells[p]\n" + WEIGHT
    text += "".join(f"        {line}\n" for line in body.splitlines())
    function = compiled("TIMES = (1.0, 0.3, -2.0)\n" + text, f"<{case}>")["scatter"]
    rng = np.random.default_rng(0)
    count = 150 if device.name.startswith("interp") else 3001
    theirs = [
        rng.integers(0, 38, count, np.int32),
        *(mixed_magnitudes(rng, shape) for shape in ((count,), (40, 3), (40,), (40, 2, 2))),
    ]
    ours = [ib.asarray(x, device=device) for x in theirs]
    with ib.options(jit="always"), ib.profile() as profile:
        ib.kernel(function)(*ours)
        ib.eval(ours)
    function(*theirs)
    for own, wanted in zip(ours, theirs, strict=True):
        assert_same_bits(own, wanted)
    if device.name == "interp-warp32":
        assert sum(row.count for row in profile.kernels if row.name == "sort_network") == sorts


@ib.kernel
def spread(x, grid):
    for p in range(len(x)):
        first = int(x[p])
        for k in range(-1, 2):
            grid[first + k] += ib.exp(k - x[p])


def test_a_cpu_runs_a_scattering_loop_in_vectors():
    x, grid = ib.full(100, 2.5, device="cpu"), ib.zeros(8, device="cpu")
    assert re.search(r"^  serial", spread.explain(x, grid), re.MULTILINE)
    text = spread.source("ir", x, grid)
    assert "f32x" in text
    assert not re.search(r"convert.*i64x|i64x\d+ = convert", text)


@pytest.mark.parametrize(
    ("place", "named"),
    [(7.0, "8"), (-3.0, "-4"), (2.0**32, "4294967295"), (-(2.0**31), "-2147483649"), (np.inf, ".* or beyond")],
)
def test_a_float_that_is_far_out_of_range_is_no_index(device, place, named):
    grid = ib.zeros(8, device=device)
    with pytest.raises(IndexError, match=f"index {named} is out of range for axis 0 of grid"):
        spread(ib.asarray([2.5] * 20 + [place] + [2.5] * 3, device=device), grid)
    assert grid.tolist() == [0] * 8


@ib.kernel
def pick(x, table, out, trips):
    for p in range(len(x)):
        far, near = int(x[p]), int(x[p] * 0)
        out[p] = far + table[near]
        for k in range(trips):
            out[p] += table[far + k]
        if far < 4:
            out[p] += table[far]
        if far > 4:
            continue
        out[p] += table[far]


def test_a_large_float_that_need_not_be_an_index_keeps_its_value(device):
    out = ib.zeros(4, dtype=ib.int64, device=device)
    pick(ib.asarray([1.0, 2.0**40, np.nan, 2.0**31], device=device), ib.arange(1, 5, device=device) * 10, out, 0)
    assert out.tolist() == [51, 2**40 + 10, 30, 2**31 + 10]


@ib.kernel
def repeat(x, short, out, trips):
    for i in range(len(x)):
        for _ in range(trips):
            out[i] += x[i] + out[i]
            if i < len(short):
                out[i] += short[i]


def test_a_load_leaves_a_loop_only_if_it_is_safe_and_does_not_change(device):
    out = ib.zeros(20, device=device)
    repeat(ib.ones(20, device=device), ib.full(2, 10.0, device=device), out, 2)
    assert out.tolist() == [33] * 2 + [3] * 18


@ib.kernel
def row_sums(starts, columns, x, out, step):
    for row in range(len(out)):
        total = 0.0
        for k in range(starts[row], starts[row + 1], step):
            total += x[columns[k]]
        out[row] = total


@pytest.mark.parametrize(
    ("starts", "step", "wanted"),
    [
        ([0, 2, 4], 1, [3, 12]),
        ([0, 5, 5], 3, [9, 0]),
        ([3, -1, 9], -1, [15, 0]),
        ([0, 2, 5], 1, 4),
        ([-1, 2, 4], 1, -1),
    ],
)
def test_a_loop_over_a_row_checks_both_ends(device, starts, step, wanted):
    arrays = [ib.asarray(x, device=device) for x in (starts, [0, 1, 2, 3], [1.0, 2.0, 4.0, 8.0], [7.0, 7.0])]
    if isinstance(wanted, int):
        with pytest.raises(IndexError, match=f"index {wanted} is out of range for axis 0 of columns"):
            row_sums(*arrays, step)
        wanted = [7, 7]
    else:
        row_sums(*arrays, step)
    assert arrays[3].tolist() == wanted


@ib.kernel
def fill_columns(out, last):
    for i in range(len(out)):
        out[i, 0] = i
        out[i, 1] = -i
        out[i, last] = 5


@pytest.mark.parametrize(("last", "wanted"), [(2, [[0, 0, 5], [1, -1, 5]]), (1, [[0, 5, 9], [1, 5, 9]])])
def test_columns_that_are_not_stored_keep_their_elements(device, last, wanted):
    out = ib.full((2, 3), 9, device=device)
    fill_columns(out, last)
    assert out.tolist() == wanted


@ib.kernel
def sum_or_first(x, out, trips):
    for i in range(len(x)):
        kept, total = x[i], 0.0
        for _ in range(trips):
            kept = kept + 1
        for _ in range(trips + 1):
            total += x[i]
        out[i, 0], out[i, 1] = kept, total


def test_a_total_has_the_canonical_nan_and_a_copy_keeps_its_own(device):
    x = np.array([0xFFC00123], np.uint32).view(np.float32)
    out = ib.zeros((1, 2), device=device)
    with ib.options(jit="always"):
        sum_or_first(ib.asarray(x, device=device), out, 0)
        assert np.asarray(out).view(np.uint32).tolist() == [[0xFFC00123, 0x7FC00000]]
