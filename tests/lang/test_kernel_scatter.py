"""`grid[cell] += v` from many iterations of a parallel loop has the bits of a serial loop."""

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes

import isobit as ib


@ib.kernel
def deposit(cells, values, grid):
    for p in range(cells.shape[0]):
        for k in range(3):
            grid[cells[p] + k, 0] += values[p] * (k + 1)
        grid[cells[p], 0] -= values[p] * 0.3


@ib.kernel
def deposit_unevenly(cells, values, grid, visits):
    total = 0
    for p in range(cells.shape[0]):
        visits[p] += 1
        if values[p] < 0:
            continue
        for k in range(cells[p] % 4):
            grid[cells[p] + k, 1] += values[p]
            total += 1
    return total


def particles(count):
    rng = np.random.default_rng(count)
    return (20 * rng.random(count) ** 3).astype(np.int32), mixed_magnitudes(rng, count), mixed_magnitudes(rng, (23, 2))


@pytest.mark.parametrize("count", [5, pytest.param(3001, marks=pytest.mark.exhaustive_on_opencl)])
def test_updates_follow_the_serial_order(any_device, count):
    cells, values, grid = particles(count)
    own = [ib.asarray(each, device=any_device) for each in (cells, values, grid)]
    visits = ib.zeros(count, dtype=ib.int32, device=any_device)
    deposit(*own)
    total = deposit_unevenly(*own, visits)
    for cell, value in zip(cells, values, strict=True):
        for k in range(3):
            grid[cell + k, 0] += value * np.float32(k + 1)
        grid[cell, 0] -= value * np.float32(0.3)
        if value >= 0:
            grid[cell : cell + cell % 4, 1] += value
    assert_same_bits(own[2], grid)
    assert (total.item(), set(visits.tolist())) == (np.sum(cells % 4 * (values >= 0)), {1})


@ib.kernel
def histogram(image):
    counts = ib.zeros(256, dtype=ib.int32)
    cumulative = ib.zeros(256, dtype=ib.int32)
    for i, j in ib.grid(*image.shape):
        counts[image[i, j]] += 1
    for level in range(256):
        for darker in range(level + 1):
            cumulative[level] += counts[darker]
    return cumulative


@pytest.mark.exhaustive_on_opencl
def test_a_later_loop_sees_the_sums(device):
    shape = (37, 50) if device.name.startswith("interp") else (601, 499)
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert (
        histogram(ib.asarray(image, device=device)).tolist()
        == np.cumsum(np.bincount(image.ravel(), minlength=256)).tolist()
    )


@ib.kernel
def add_up_tiles(x, out):
    for p in ib.tile.programs(x.shape[0] // 64):
        out[p % 2] += ib.tile.sum(ib.tile.load(x, p * 64, 64))


def test_programs_of_tiles_scatter_too(device):
    out = ib.zeros(2, dtype=ib.int64, device=device)
    add_up_tiles(ib.arange(640, device=device), out)
    assert out.tolist() == np.arange(640).reshape(5, 2, 64).sum((0, 2)).tolist()


@pytest.mark.parametrize("dtype", [ib.float16, ib.complex64, ib.uint8], ids=str)
def test_one_element_takes_every_iteration(dtype):
    @ib.kernel
    def count(out):
        for _ in range(4100):
            out[()] += 1

    out = ib.zeros((), dtype=dtype)
    count(out)
    assert out.item() == (4100 % 256 if dtype == ib.uint8 else 4100)


def test_a_bad_cell_changes_nothing(device):
    cells, values, grid = particles(5)
    cells[3] = 21
    own = [ib.asarray(each, device=device) for each in (cells, values, grid)]
    with pytest.raises(IndexError, match="index 23 is out of range for axis 0 of grid"):
        deposit(*own)
    assert_same_bits(own[2], grid)


def test_a_loop_that_reads_its_target_adds_at_once():
    @ib.kernel
    def peeks(cells, grid):
        for p in range(cells.shape[0]):
            grid[cells[p]] += grid[0]

    @ib.kernel
    def keeps_to_itself(x):
        for i in range(x.shape[0] // 2):
            x[2 * i + 1] += x[2 * i]
            x[2 * i] = x[2 * i + 1]

    grid = ib.ones(2)
    peeks(ib.asarray([0, 0, 1]), grid)
    assert grid.tolist() == [4, 5]
    x = ib.arange(4)
    keeps_to_itself(x)
    assert x.tolist() == [1, 1, 5, 5]
