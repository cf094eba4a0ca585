"""A kernel that may fail changes a few elements of a large array in place, and puts them back if it does fail."""

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.exhaustive_on_opencl

SIZE = 2**18


@ib.kernel
def pokes(x, at):
    for k in range(len(at)):
        x[at[k]] = k + 1


@ib.kernel
def adds(x, at):
    for k in range(len(at)):
        x[at[k]] += 1


@ib.kernel
def swaps(x, at):
    x[at[0]], x[at[1]] = x[at[1]], x[at[0]] + 1
    x[at[2]] = 1


@ib.kernel
def fills_rows(x, at):
    for j in range(100):
        x[at[0] + j] = j
    for j in range(100):
        x[at[2] + j] += 1


@ib.kernel
def follows_what_it_stored(x, at):
    x[at[0]] = at[2]
    x[int(x[at[0]])] = 5


@ib.kernel
def stores_tiles(x, at):
    for p in tile.programs(1, warps=1):
        for k in range(len(at)):
            tile.store(x, at[k], tile.load(x, at[k], 32) + p + 1)


KERNELS = [pokes, adds, swaps, fills_rows, follows_what_it_stored, stores_tiles]


def large(device, dtype=np.float32):
    x = ib.asarray((np.arange(SIZE) % 2**15).astype(dtype), device=device)
    ib.eval(x)
    return x


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_checked_stores_cost_no_copy_and_a_failure_undoes_them(device, kernel):
    x, small = large(device), ib.arange(1000.0, device=device)
    good, bad = (ib.asarray([5, 20, last], device=device) for last in (9, SIZE))
    with pytest.raises(IndexError, match="no array has changed"):
        kernel(x, bad)
    before = ib.stats().allocated_bytes
    kernel(x, good)
    assert ib.stats().allocated_bytes - before < SIZE // 2
    kernel(small, good)
    assert_same_bits(x, np.concatenate([np.asarray(small), np.arange(1000, SIZE, dtype=np.float32) % 2**15]))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.complex128])
def test_every_kind_of_element_is_put_back(device, dtype):
    data = (np.arange(SIZE) % 3).astype(dtype)
    x = ib.asarray(data, device=device)
    with pytest.raises(IndexError):
        pokes(x, ib.asarray([3, 0, 3, 4, -1], device=device))
    assert_same_bits(x, data)


@pytest.mark.parametrize("steps", [3000, 40000])
def test_a_journal_that_fills_up_loses_nothing(compiled_device, steps):
    @ib.kernel
    def walks(x, ends):
        i = ends[0]
        while i < ends[1]:
            x[i] = x[i] * 2
            i += 1
        x[ends[2]] = 0

    x, expected = large(compiled_device), np.arange(SIZE, dtype=np.float32) % 2**15
    with pytest.raises(IndexError):
        walks(x, ib.asarray([0, steps, SIZE], device=compiled_device))
    walks(x, ib.asarray([0, steps, 1], device=compiled_device))
    expected[:steps] *= 2
    expected[1] = 0
    assert_same_bits(x, expected)


@pytest.mark.exhaustive_on_opencl
def test_a_log_that_was_scattered_is_undone_too(device):
    @ib.kernel
    def adds_then_pokes(x, cells, last):
        for k in range(len(cells)):
            x[cells[k]] += 1
        x[last[0]] = 0

    x, cells = large(device, np.float16 if device.name == "cpu" else np.int64), ib.arange(2000, device=device) % 77
    before = np.array(x)
    assert "logged" in adds_then_pokes.explain(x, cells, cells)
    with pytest.raises(IndexError):
        adds_then_pokes(x, cells, ib.asarray([-1], device=device))
    assert_same_bits(x, before)


def test_a_kept_slice_keeps_its_values(device):
    x = large(device)
    kept = x[:4]
    pokes(x, ib.asarray([2], device=device))
    assert (kept.tolist(), x[:4].tolist()) == ([0, 1, 2, 3], [0, 1, 1, 3])
