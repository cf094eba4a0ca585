import re

import numpy as np
import pytest
from oracles.layouts import can_slice, random_slice, threads_of
from support.arrays import assert_same_bits

import isobit as ib
from isobit import tile

EXAMPLE = tile.blocked((256, 128), (8, 1), (4, 16), (8, 1), (1, 0))


@ib.kernel
def cut(x, layout, threads, offsets, shape, named):
    out = ib.empty(shape, dtype=x.dtype)
    origin = (0,) * x.ndim
    for _ in tile.programs(1, warps=threads[0], warp_size=threads[1]):
        whole = tile.load(x, origin, layout.shape, layout=layout)
        part = tile.extract_slice(whole, offsets, shape, layout=named)
        assert part.dtype == whole.dtype and part.layout.lanes == layout.lanes and part.layout.warps == layout.warps
        tile.store(out, origin, part)
    return out


def check(device, layout, offsets, shape, named=None):
    data = np.arange(np.prod(layout.shape), dtype=np.int32).reshape(layout.shape)
    arguments = (ib.asarray(data, device=device), layout, threads_of(layout), offsets, shape, named)
    actual = cut(*arguments)
    assert_same_bits(
        actual, data[tuple(slice(first, first + size) for first, size in zip(offsets, shape, strict=True))]
    )
    return arguments


@pytest.mark.slow
def test_it_accepts_what_every_thread_can_do_and_moves_no_data():
    rng, accepted, picky = np.random.default_rng(0), 0, 0
    for _ in range(3000):
        case = random_slice(rng)
        if not can_slice(*case):
            with pytest.raises(ValueError, match="extract_slice: "):
                check("interp-warp32", *case)
            continue
        arguments = check("interp-warp32", *case)
        code = cut.source("ir", *arguments)
        assert not re.search("shared|barrier|exchange", code), case
        accepted += any(case[1])
        picky += "select" in code
    assert accepted > 300
    assert picky > 0, "no case needed a register that depends on the thread"


def test_random_slices_on_every_device(device):
    rng = np.random.default_rng(1)
    cases = (case for case in iter(lambda: random_slice(rng), None) if any(case[1]) and can_slice(*case))
    for _ in range(8):
        check(device, *next(cases))


@pytest.mark.parametrize("offsets", [(0, 0), (0, 32)])
def test_the_accepted_examples(device, offsets):
    result = tile.blocked((256, 16), (8, 1), (4, 16), (8, 1), (1, 0))
    assert (2 ** len(EXAMPLE.registers), 2 ** len(result.registers)) == (64, 8)
    check(device, EXAMPLE, offsets, (256, 16))
    arguments = check(device, EXAMPLE, offsets, (256, 16), result)
    assert not re.search("__shared__|__syncthreads|__shfl", cut.source("cuda", *arguments))


@pytest.mark.parametrize(
    ("offsets", "shape", "named", "rule"),
    [
        ((0, 0), (256, 2), None, "keeps the lane and warp vectors"),
        ((0, 5), (256, 16), None, "moves no data"),
        ((0, 128), (256, 16), None, "inside the tile"),
        ((0, 0), (256, 256), None, "inside the tile"),
        ((0, 0), (256, 16), tile.blocked((256, 16), (4, 1), (4, 16), (8, 1), (1, 0)), "the result's layout has others"),
        ((0,), (256,), None, "keeps the rank"),
        ((0, 0), (256, 16, 1), None, "keeps the rank"),
        ((0, -16), (256, 16), None, "not be negative"),
        ((0, 0), (256, 0), None, "not be empty"),
        ((0, 0), (256, 48), None, "power of two"),
    ],
)
def test_the_refused_examples(device, offsets, shape, named, rule):
    with pytest.raises(ValueError, match=rule):
        check(device, EXAMPLE, offsets, shape, named)


def test_a_run_time_offset_and_another_dtype_are_refused():
    @ib.kernel
    def moving(x, offset):
        for _ in tile.programs(1, warps=8, warp_size=64):
            tile.extract_slice(tile.load(x, (0, 0), (256, 128), layout=EXAMPLE), (0, offset), (256, 16))

    @ib.kernel
    def retyped(x):
        for _ in tile.programs(1, warps=8, warp_size=64):
            part = tile.zeros((256, 16), ib.float16)
            part = tile.extract_slice(tile.load(x, (0, 0), (256, 128), layout=EXAMPLE), (0, 0), (256, 16))
            tile.store(x, (0, 0), part)

    with pytest.raises(TypeError, match="offsets must be known when the kernel is compiled"):
        moving(ib.zeros((256, 128)), 32)
    with pytest.raises(TypeError, match=r"float16 and cannot become a tile of \(256, 16\) float32"):
        retyped(ib.zeros((256, 128)))


def test_concat_is_the_inverse(device):
    @ib.kernel
    def rotate(x):
        for _ in tile.programs(1, warps=8, warp_size=64):
            whole = tile.load(x, (0, 0), (256, 128), layout=EXAMPLE)
            parts = [tile.extract_slice(whole, (0, 32 * ((k + 1) % 4)), (256, 32)) for k in range(4)]
            joined = tile.concat(parts, axis=1)
            assert joined.layout == EXAMPLE
            tile.store(x, (0, 0), joined)

    data = np.arange(256 * 128, dtype=np.int16).reshape(256, 128)
    x = ib.asarray(data, device=device)
    assert not re.search("__shared__|__shfl", rotate.source("cuda", x))
    rotate(x)
    assert_same_bits(x, np.roll(data, -32, axis=1))
