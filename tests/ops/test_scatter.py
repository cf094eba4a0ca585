"""Stores: their order, their bits, and when they happen in place."""

import numpy as np
import pytest
from support.arrays import DTYPES, FLOATS, HALVES, INTEGERS, assert_same_bits, mixed_magnitudes, random_values, words

import isobit as ib


def skewed(rng, rows, count):
    return (rows * rng.random(count) ** 8).astype(np.int64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rows", "width", "count"),
    [
        (50, 1, 20_000),
        (40, 36, 5000),
        pytest.param(9, 120, 2500, marks=pytest.mark.exhaustive_on_opencl),
        pytest.param(5000, 19, 3000, marks=pytest.mark.exhaustive_on_opencl),
        (3, 200, 30),
    ],
)
@pytest.mark.slow_on_opencl
def test_add_equals_numpys_with_heavy_duplicates(any_device, dtype, rows, width, count):
    rng = np.random.default_rng(count)
    x, updates = mixed_magnitudes(rng, (rows, width), dtype), mixed_magnitudes(rng, (count, width), dtype)
    indices = skewed(rng, rows, count)
    actual = ib.asarray(x, device=any_device).at[ib.asarray(indices, device=any_device)].add(updates)
    np.add.at(x, indices, updates)
    assert_same_bits(actual, x)


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_runs_of_every_length_near_the_long_ones(device):
    rng = np.random.default_rng(0)
    for lengths in ([511, 1, 513], [512, 512, 1], [1, 1023, 1024, 1025], [513], [3, 4608, 0, 2]):
        indices = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
        x, updates = mixed_magnitudes(rng, (len(lengths), 17)), mixed_magnitudes(rng, (len(indices), 17))
        actual = ib.asarray(x, device=device).at[indices].add(updates)
        np.add.at(x, indices, updates)
        assert_same_bits(actual, x, str(lengths))


def in_turn(method, x, indices, updates):
    """One update at a time, by isobit's own elementwise ops."""
    combine = {"set": lambda a, b: b, "add": ib.add, "multiply": ib.multiply, "min": ib.minimum, "max": ib.maximum}[
        method
    ]
    wide = ib.float32 if x.dtype in HALVES and method != "set" else ib.asarray(x).dtype
    held, result = {}, x.copy()
    with ib.options(jit="never"):
        for index, update in zip(indices, ib.astype(ib.asarray(updates), wide), strict=True):
            held[index] = combine(held[index] if index in held else ib.astype(ib.asarray(x[index]), wide), update)
        for index, row in held.items():
            result[index] = np.asarray(ib.astype(row, ib.asarray(x).dtype))
    return result


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_every_method_on_every_dtype(device, dtype):
    rng = np.random.default_rng(1)
    x, indices = random_values(rng, (30, 72), dtype, 0.2), np.minimum(skewed(rng, 90, 800), 25)
    updates = random_values(rng, (800, 72), dtype, 0.002)
    methods = ["set", "add", "multiply"] + (["min", "max"] if dtype.kind != "c" else [])
    for method in methods if device.name != "cpu" else methods[:2]:
        actual = getattr(ib.asarray(x, device=device).at[indices], method)(updates)
        assert_same_bits(actual, in_turn(method, x, indices, updates), method)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_16_bit_floats_round_once(device, dtype):
    x = ib.asarray(np.array([2048, 2048], dtype), device=device)
    assert x.at[[0] * 16].add(1).tolist() == [2064, 2048]


@pytest.mark.slow_on_opencl
def test_the_last_value_in_row_major_order_stays(device):
    for side in (2, 40):
        values = np.arange(side * side, dtype=np.float32).reshape(side, side)
        indices = np.random.default_rng(side).integers(0, 3, (side, side))
        x = ib.full(4, -1.0, device=device)
        x[indices] = ib.asarray(values, device=device).T
        assert x.tolist() == [[-1, *values.T[indices == place]][-1] for place in range(4)]


def test_plus_equals_counts_a_duplicate_once(device):
    x = ib.zeros(3, device=device)
    x[[0, 0, 2]] += 1
    assert (x.tolist(), x.at[[0, 0, 2]].add(1).tolist()) == ([1, 0, 1], [3, 0, 2])


def test_values_are_cast_first_and_may_overlap_the_target(device):
    x = ib.arange(8, device=device)
    assert x.at[[1, 1]].add(ib.asarray([0.6, 0.6]))[1].item() == 1
    ib.eval(x)
    x[1:] = x[:-1]
    x[::-1] = x
    x[x[:3]] = x[:3] * 10
    assert x.tolist() == [6, 5, 4, 3, 40, 50, 60, 0]


def test_a_store_changes_no_other_array(device):
    x = ib.asarray(np.arange(4), device=device)
    view, pending, host, bits = x[:2], x * 2, np.asarray(x), x.view(ib.uint64)
    x[0] = 9
    x[[1]] = 9
    assert x.tolist() == [9, 9, 2, 3]
    assert [each.tolist() for each in (view, pending, host, bits)] == [[0, 1], [0, 2, 4, 6], [0, 1, 2, 3], [0, 1, 2, 3]]
    stretched = ib.broadcast_to(x[:1], (3,))
    stretched[1] = 0
    assert stretched.tolist() == [9, 0, 9]


def test_two_updates_of_one_array_stay_apart(device):
    x = ib.asarray(np.arange(3), device=device)
    first, second = x.at[0].set(7), x.at[[1]].add(7)
    both = first + second + x
    del x
    assert [each.tolist() for each in (first, both, second)] == [[7, 1, 2], [7, 10, 6], [0, 8, 2]]


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("form", ["assign", "at", "add", "device index"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_an_unshared_array_is_updated_in_place(device, form, is_lazy):
    cache = ib.zeros((4, 2048, 16), device=device)
    ib.eval(cache)
    before, totals = ib.stats().allocated_bytes, []
    for step in range(6):
        fresh = ib.exp(ib.zeros((4, 16), device=device))
        if form == "assign":
            cache[:, step] = fresh
        elif form == "at":
            cache = cache.at[:, step].set(fresh)
        elif form == "add":
            cache[:, step] += fresh
        else:
            cache[:, ib.asarray(step, device=device)] = fresh
        totals.append(ib.sum(cache[:, : step + 1]))
        if not is_lazy:
            ib.eval(totals[-1])
    ib.eval(cache)
    assert ib.stats().allocated_bytes - before < cache.size // 4
    assert [total.item() for total in totals] == [64 * (step + 1) for step in range(6)]


@pytest.mark.exhaustive_on_opencl
def test_the_values_of_a_slice_are_computed_into_it(device):
    rng = np.random.default_rng(2)
    x, y = mixed_magnitudes(rng, (300, 600)), mixed_magnitudes(rng, (300, 300))
    own, values = ib.asarray(x, device=device), ib.asarray(y, device=device)
    before = ib.stats()
    own[::-1, 1::2] = values.T * 2
    ib.eval(own)
    assert (ib.stats().launches, ib.stats().allocated_bytes) == (before.launches + 1, before.allocated_bytes)
    own[:, 0] = ib.max(values, 1)
    own[:, 2:302] = ib.nn.softmax(values)
    x[::-1, 1::2], x[:, 0], x[:, 2:302] = y.T * 2, y.max(1), np.asarray(ib.nn.softmax(values))
    assert_same_bits(own, x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_untouched_elements_keep_their_bits(dtype):
    x = (words(np.full(4, np.nan, dtype)) + 1).view(dtype)
    for key in ([1], np.arange(4) == 1, 1):
        assert_same_bits(np.asarray(ib.asarray(x).at[key].add(1))[[0, 2, 3]], x[[0, 2, 3]])


@pytest.mark.parametrize("dtype", [*HALVES, np.dtype(np.complex64)], ids=str)
@pytest.mark.exhaustive_on_opencl
def test_a_scatter_leaves_a_held_array_as_it_is(device, dtype):
    rng = np.random.default_rng(4)
    x, indices = random_values(rng, (41, 37), dtype, 0.3), 2 * skewed(rng, 20, 1800)
    updates = random_values(rng, (1800, 37), dtype, 0)
    held = ib.asarray(x, device=device)
    for rows, method in ((slice(None), "add"), (slice(1, None), "set")):
        actual = getattr(held[rows].at[indices], method)(updates)
        assert_same_bits(actual, in_turn(method, x[rows], indices, updates), method)
    failed = held.at[ib.asarray(indices + 3, device=device)].add(updates)
    with pytest.raises(IndexError, match="41 is out of range"):
        ib.synchronize()
    assert_same_bits(failed, x)
    assert_same_bits(held, x)


@pytest.mark.parametrize("count", [6, 300])
@pytest.mark.exhaustive_on_opencl
def test_the_updates_may_be_any_view_of_the_target(device, count):
    rng = np.random.default_rng(5)
    x, indices = mixed_magnitudes(rng, (count, count)), skewed(rng, count, count)
    own = ib.asarray(x, device=device)
    for view in (lambda a: a.T, lambda a: a[::-1], lambda a: a[2], lambda a: a[:, 3:4]):
        expected = x.copy()
        np.add.at(expected, indices, np.broadcast_to(view(x), x.shape))
        assert_same_bits(own.at[indices].add(view(own)), expected)


def test_a_long_chain_of_stores():
    x = ib.zeros(1000, dtype=ib.int64)
    for i in range(1, 1000):
        x[i] = x[i - 1] + i
    assert x[-1].item() == 999 * 1000 // 2


@pytest.mark.exhaustive_on_opencl
def test_bincount(device):
    rng = np.random.default_rng(3)
    x, weights = skewed(rng, 700, 9000).astype(INTEGERS[1]), mixed_magnitudes(rng, 9000)
    own = ib.asarray(x, device=device)
    assert_same_bits(ib.bincount(own), np.bincount(x))
    assert_same_bits(ib.bincount(own[:5], minlength=1000), np.bincount(x[:5], minlength=1000))
    assert_same_bits(ib.bincount(own[:0], minlength=2), np.zeros(2, np.int64))
    expected = np.zeros(x.max() + 1, np.float32)
    np.add.at(expected, x, weights)
    assert_same_bits(ib.bincount(own, weights=ib.asarray(weights, device=device)), expected)


def test_bincount_refuses():
    with pytest.raises(ValueError, match=r"bincount: takes values from 0 to below 2\^56, not -1"):
        ib.bincount(ib.asarray([1, -1]))
    with pytest.raises(TypeError, match="bincount: counts integers, not float32"):
        ib.bincount(ib.ones(2))
    with pytest.raises(ValueError, match=r"bincount: weights of shape \(3,\) do not match"):
        ib.bincount(ib.asarray([1, 2]), weights=ib.ones(3))
