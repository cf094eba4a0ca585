"""Gathers, scatters, scans, argmax and reshapes in tiles."""

import numpy as np
import pytest
from oracles.layouts import random_layout
from support.arrays import BFLOAT16, COMPLEX, DTYPES, FLOATS, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.exhaustive_on_opencl


def on(device, *arrays):
    return [ib.asarray(x, device=device) for x in arrays]


@ib.kernel
def embed(table, ids, out):
    for first, left in tile.programs(range(0, len(ids), 8), range(0, table.shape[1], 32)):
        rows = tile.load(ids, first, 8, clip=True)[:, None]
        columns = left + tile.arange(32)
        tile.store(out, (first, left), tile.gather(table, (rows, columns), mask=columns < table.shape[1]), clip=True)


@ib.kernel
def embed_backward(table, ids, gradient):
    for first, left in tile.programs(range(0, len(ids), 8), range(0, table.shape[1], 32)):
        rows = tile.load(ids, first, 8, clip=True, fill=-1)[:, None]
        block = tile.load(gradient, (first, left), (8, 32), clip=True)
        tile.scatter_add(table, (rows, left + tile.arange(32)), block, clip=True)


@pytest.mark.parametrize(("dtype", "width"), [(BFLOAT16, 64), (FLOATS[2], 44), (COMPLEX[0], 37)])
def test_an_embedding_and_its_gradient(device, dtype, width):
    rng = np.random.default_rng(0)
    data = random_values(rng, (30, width), dtype), rng.integers(0, 20, 203, np.int32), rng.random((203, width))
    table, ids, gradient = on(device, *data[:2], data[2].astype(dtype))
    out = ib.empty_like(gradient)
    embed(table, ids, out)
    assert_same_bits(out, data[0][data[1]])
    expected = table.at[ids].add(gradient)
    embed_backward(table, ids, gradient)
    assert_same_bits(table, expected)


@ib.kernel
def histogram(x, weights, bins):
    for first in tile.programs(range(0, len(x), 128)):
        at = first + tile.arange(128)
        tile.scatter_add(bins, x[ib.minimum(at, len(x) - 1)], weights[at % len(x)], mask=at < len(x))


@pytest.mark.parametrize(
    ("size", "count", "dtype"),
    [(100, 7, "float32"), (3000, 300, "float32"), (1100, 5000, "float16"), (3000, 1, "int8"), (100, 50, "bool")],
)
def test_a_histogram_adds_in_order(device, size, count, dtype):
    rng = np.random.default_rng(1)
    x, weights = on(device, rng.integers(0, count, size), (rng.standard_normal(size) * 9).astype(np.float32))
    bins = ib.asarray(random_values(rng, count, np.dtype(dtype)), device=device)
    expected = bins.at[x].add(weights)
    histogram(x, weights, bins)
    assert_same_bits(bins, expected)


def test_programs_that_meet_run_in_parallel_through_a_log():
    x, weights = on("interp-warp32", np.zeros(10**5, np.int64), np.zeros(10**5, np.float32))
    assert "parallel, with a log" in histogram.explain(x, weights, weights[:100])


def test_indices_from_formulas_are_proven_and_parallel(device):
    @ib.kernel
    def mirror(x, out):
        for block in tile.programs((len(x) + 63) // 64):
            at = block * 64 + tile.arange(64).reshape(8, 8)
            tile.scatter(out, at, x[ib.maximum(len(x) - 1 - at, 0)], mask=at < len(x))

    x, out = on(device, np.arange(1000), np.zeros(1000, np.int64))
    assert "no iteration touches" in mirror.explain(x, out)
    assert "global u64" not in mirror.source("ir", x, out)
    mirror(x, out)
    assert_same_bits(out, np.arange(1000)[::-1])


def test_subscripts_follow_numpy_but_that_every_addend_counts(device):
    @ib.kernel
    def shuffle(x, ids):
        for p in tile.programs(len(x)):
            at = tile.load(ids, (p, 0), 64)
            x[p, at] += tile.arange(64)
            x[p, at // 2] -= abs(x[p, -1])
            x[p, at] *= 2
            x[p, at % 9] = x[p, 15 - at]

    rng = np.random.default_rng(2)
    data, ids = mixed_magnitudes(rng, (3, 16)), rng.integers(0, 16, (3, 64), np.uint8)
    x = ib.asarray(data, device=device)
    shuffle(x, ib.asarray(ids, device=device))
    for row, at in zip(data, ids, strict=True):
        np.add.at(row, at, np.arange(64, dtype=np.float32))
        np.subtract.at(row, at // 2, abs(row[-1]))
        row[at] *= 2
        for place, value in zip(at % 9, row[15 - at], strict=True):
            row[place] = value
    assert_same_bits(x, data)


def test_tiles_larger_than_shared_memory_go_in_pages(compiled_device):
    @ib.kernel
    def large(x, ids, out):
        for _ in tile.programs(1, warps=8):
            at = tile.load(ids, 0, 8192)
            out[at % 50] += tile.load(x, 0, 8192)[at]

    rng = np.random.default_rng(3)
    x, ids, out = on(compiled_device, rng.random(8192), rng.integers(0, 8192, 8192), np.zeros(50))
    large(x, ids, out)
    assert_same_bits(out, ib.bincount(ids % 50, x[ids]))


@pytest.mark.parametrize("size", [100, 2**18])
@pytest.mark.parametrize("bad", [-1, 2**18, 2**40])
def test_a_bad_index_changes_nothing(device, size, bad):
    @ib.kernel
    def poke(x, ids):
        for _ in tile.programs(1, warps=1):
            for row in range(2):
                x[tile.load(ids, (row, 0), 4)] += 1

    x, ids = on(device, np.arange(size, dtype=np.float32), [[1, 5, 1, 1], [2, 2, bad, 3]])
    ib.eval(x)
    with pytest.raises(IndexError, match=rf"index {bad} is out of range for axis 0 of x(?s:.*)\+= 1"):
        poke(x, ids)
    assert_same_bits(x, np.arange(size, dtype=np.float32))


def test_a_bad_index_into_a_tile_raises(device):
    @ib.kernel
    def pick(x, at):
        for p in tile.programs(1):
            x[p] = tile.load(x, 0, 8)[at]

    x = ib.arange(8, device=device)
    with pytest.raises(IndexError, match="index 8 is out of range for axis 0 of a tile, which has size 8"):
        pick(x, 8)
    pick(x, 7)
    assert x[0].item() == 7


def test_a_mask_or_clip_may_leave_out_everything(device):
    @ib.kernel
    def nothing(x, out):
        for _ in tile.programs(40):
            tile.scatter_add(x, tile.arange(64), 1, clip=True)
        for _ in tile.programs(1):
            tile.store(out, 0, tile.gather(x, tile.arange(4), mask=False, fill=5))

    x, out = on(device, np.zeros(0, np.float16), np.zeros(4, np.float16))
    nothing(x, out)
    assert out.tolist() == [5] * 4


def test_a_tile_indexes_a_slice_and_a_table(device):
    few, many = np.array([5, 3, 8]), np.arange(100) ** 2

    @ib.kernel
    def look_up(x):
        for _ in tile.programs(1):
            at = tile.arange(8)
            x[2:10][7 - at] += few[at % 3] + many[x[at] % 100]

    x, at = ib.arange(12, device=device), np.arange(8)
    look_up(x)
    assert x.tolist() == [0, 1, *(9 - at + few[at % 3] + at**2)[::-1], 10, 11]


@ib.kernel
def along(x, out, function, axis: ib.Static, layout, threads):
    for _ in tile.programs(1, warps=threads[0], warp_size=threads[1]):
        result = function(tile.load(x, (0,) * x.ndim, layout.shape, layout=layout), axis=axis)
        tile.store(out, (0,) * x.ndim, result)


def first_greatest(x, axis):
    return ib.argmax(x, axis=axis, keepdims=True)


def first_least(x, axis):
    return ib.argmin(x, axis=axis, keepdims=True)


SCANS = [ib.cumulative_sum, ib.cumulative_prod] * 2 + [ib.cumulative_max, ib.cumulative_min]


def test_scans_and_places_of_extremes_have_the_arrays_bits_under_any_layout(device):
    for seed in range(120 if device.name.startswith("interp") else 8):
        rng = np.random.default_rng(seed)
        rank, function = rng.integers(1, 4), [*SCANS, first_greatest, first_least][seed % 8]
        shape = tuple(int(size) for size in 2 ** rng.multinomial(rng.integers(0, 11), np.ones(rank) / rank))
        threads, axis = (int(rng.choice([1, 2, 4])), int(rng.choice([32, 64]))), int(rng.integers(-1, rank))
        dtype = rng.choice([*FLOATS, *(DTYPES if seed % 8 < 4 else DTYPES[:-2])])
        data = random_values(rng, shape, dtype, edge_share=rng.choice([0, 0.01, 0.9]))
        if seed % 3 == 0 and dtype in FLOATS:
            data = rng.uniform(-2, 2, shape).astype(dtype)
        axis = None if seed % 8 > 5 and axis < 0 else axis
        expected = function(ib.asarray(data, device="interp"), axis=axis)
        out = ib.empty_like(expected, device=device)
        layout = random_layout(rng, shape, *threads, swizzles=seed % 5 // 3)
        along(ib.asarray(data, device=device), out, function, axis, layout, threads)
        assert_same_bits(out, expected, seed)


def test_routing_cross_entropy_and_sampling(device):
    @ib.kernel
    def heads(logits, targets, draws, experts, loads, losses, samples):
        for first in tile.programs(range(0, len(logits), 4)):
            rows = first + tile.arange(4)
            block = tile.load(logits, (first, 0), (4, 64), clip=True, fill=-ib.inf).astype(ib.float32)
            experts[rows] = best = ib.argmax(block, axis=1)
            loads[best] += 1
            shifted = block - block.max(axis=1, keepdims=True)
            sums = ib.exp(shifted).cumsum(axis=1)
            losses[rows] = ib.log(sums[:, -1]) - ib.take_along_axis(shifted, targets[rows][:, None], axis=1)[:, 0]
            samples[rows] = (sums > draws[rows[:, None]] * sums[..., -1, None]).argmax(1)

    rng = np.random.default_rng(4)
    logits, targets, draws = on(
        device, rng.standard_normal((12, 50)).astype(BFLOAT16), rng.integers(0, 50, 12), rng.random(12, np.float32)
    )
    experts, loads, losses, samples = on(device, [0] * 12, [0] * 50, [0.0] * 12, [0] * 12)
    heads(logits, targets, draws, experts, loads, losses, samples)
    wide = ib.astype(logits, ib.float32)
    shifted = wide - ib.max(wide, axis=1, keepdims=True)
    sums = ib.cumulative_sum(ib.exp(shifted), axis=1)
    assert_same_bits(experts, ib.argmax(logits, axis=1))
    assert_same_bits(loads, ib.bincount(experts, minlength=50))
    assert_same_bits(losses, ib.log(sums[:, -1]) - shifted[ib.arange(12, device=device), targets])
    assert_same_bits(samples, ib.argmax(sums > draws[:, None] * sums[:, -1:], axis=1))


def add_and_load(x):
    x[0, tile.arange(4)] += x[1, tile.arange(4)]


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (lambda x: tile.gather(x, tile.arange(4)), "x has 2 axes.*for whole rows"),
        (lambda x: x[tile.arange(4)], "every axis needs an index; for whole rows"),
        (lambda x: x[tile.arange(4), tile.arange(8)], r"\(4,\) and \(8,\) do not broadcast"),
        (lambda x: x[0, tile.arange(4) > 1], "not of bool; pass a mask as mask="),
        (lambda x: x[0, tile.zeros(4)], "not of float32; cast"),
        (lambda x: tile.gather(x, (0, 0)), "at least one tile"),
        (lambda x: tile.scatter(x, (0, tile.arange(4)), tile.zeros(8)), r"values of \(8,\) cannot broadcast"),
        (lambda x: tile.gather(x, (0, tile.arange(4)), mask=tile.arange(8) > 1), r"a mask of \(8,\) cannot"),
        (add_and_load, "round to float16 once, after their loop"),
        (lambda x: tile.arange(8).reshape(4, 4), r"has 8 elements, which do not fill \(4, 4\)"),
        (lambda x: tile.arange(8).reshape(-1, 16), r"do not fill \(-1, 16\)"),
        (lambda x: tile.arange(8).reshape(-1, -1), "power of two"),
        (lambda x: ib.cumulative_sum(tile.zeros((2, 2))), "name one with axis="),
        (lambda x: tile.zeros(2, ib.complex64).argmax(), "argmax: does not take complex64"),
        (lambda x: tile.take_along_axis(tile.zeros((2, 2)), tile.arange(2)), "they need its rank"),
        (lambda x: tile.arange(8)[2:4], "use tile.extract_slice"),
        (lambda x: tile.arange(8)[0, 0], "too many indices"),
    ],
)
def test_a_mistake_names_its_rule(body, rule):
    @ib.kernel
    def run(x):
        for _ in tile.programs(1):
            body(x)

    with pytest.raises((ValueError, TypeError, IndexError, SyntaxError), match=rule):
        run(ib.zeros((4, 4), dtype=ib.float16))
