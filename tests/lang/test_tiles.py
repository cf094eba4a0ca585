import ctypes
import ctypes.util

import numpy as np
import pytest
from oracles import reference
from oracles.layouts import random_layout, threads_of
from support.arrays import COMPLEX, DTYPES, FLOATS, INTEGERS, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib
from isobit import tile


@ib.kernel
def softmax(x, out, width: ib.Static):
    for row in tile.programs(x.shape[0]):
        values = ib.astype(tile.load(x, (row, 0), width, clip=True, fill=-ib.inf), ib.float32)
        e = ib.exp(values - tile.max(values))
        tile.store(out, (row, 0), e * (1 / tile.sum(e)), clip=True)


@pytest.mark.parametrize(("columns", "width", "dtype"), [(5, 8, 2), (1000, 1024, 2), (1021, 1024, 0), (4096, 4096, 1)])
@pytest.mark.exhaustive_on_opencl
def test_softmax_equals_its_formula(device, columns, width, dtype):
    x = ib.asarray(np.random.default_rng(0).standard_normal((3, columns)).astype(FLOATS[dtype]), device=device)
    out = ib.empty_like(x)
    softmax(x, out, width)
    wide = ib.astype(x, ib.float32)
    e = ib.exp(wide - ib.max(wide, axis=1, keepdims=True))
    assert_same_bits(out, ib.astype(e * (1 / ib.sum(e, axis=1, keepdims=True)), x.dtype))


@ib.kernel
def transpose(x, rows: ib.Static, columns: ib.Static):
    out = ib.empty(x.shape[::-1], dtype=x.dtype)
    for i, j in tile.programs(range(0, x.shape[0], rows), range(0, x.shape[1], columns)):
        block = tile.load(x, (i, j), (rows, columns), clip=True).T
        tile.store(out, (j, i), block, clip=True)
    return out


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_blocks_of_every_dtype_keep_their_bits(device, dtype):
    for shape in ((48, 80), (35, 21)):
        x = random_values(np.random.default_rng(1), shape, dtype)
        assert_same_bits(transpose(ib.asarray(x, device=device), 32, 32), x.T)


@pytest.mark.exhaustive_on_opencl
def test_masks_and_edges(device):
    @ib.kernel
    def shifted(x, out, top, left):
        for plane in tile.programs(3):
            rows, columns = tile.arange(16)[:, None], tile.arange(32)[None, :]
            block = tile.load(x, (plane, top, left), (16, 32), mask=rows != columns, clip=True, fill=-1)
            tile.store(out, (plane, 0, 0), block + rows, mask=(columns < 20) & (rows % 3 > 0))

    x = np.arange(2 * 12 * 24, dtype=np.int32).reshape(2, 12, 24)
    rows, columns = np.arange(16)[:, None], np.arange(32)
    for top, left in ((0, 0), (-3, -4), (5, 7), (2**40, -(2**31))):
        padded = np.pad(x, ((0, 1), (50, 50), (50, 50)), constant_values=-1)
        window = padded[:, min(top + 50, 70) :, max(left + 50, 0) :][:, :16, :32]
        expected = np.where(rows % 3 > 0, np.where(rows != columns, window, -1) + rows, 9)[:, :15, :20]
        out = ib.full((3, 15, 20), 9, dtype=ib.int32, device=device)
        shifted(ib.asarray(x, device=device), out, top, left)
        assert_same_bits(out, expected.astype(np.int32))


def test_an_element_outside_that_no_mask_leaves_out_is_an_index_error(device):
    @ib.kernel
    def masked(x, count):
        for block in tile.programs(4):
            at = block * 64 + tile.arange(64)
            tile.store(x, block * 64, at, mask=at < count)

    @ib.kernel
    def bare(x):
        for block in tile.programs(2):
            tile.store(x, block * 64, tile.arange(64))

    x = ib.zeros(100, dtype=ib.int64, device=device)
    with pytest.raises(IndexError, match="index 100 is out of range for axis 0 of x"):
        masked(x, 101)
    with pytest.raises(IndexError, match="index 127 "):
        bare(x)
    assert not any(x.tolist())
    masked(x[:0], 0)
    masked(x, 100)
    assert x.tolist() == list(range(100))
    assert "global u64" not in masked.source("ir", x, 100)


@ib.kernel
def reduced(x, reduction, axis: ib.Static, layout, threads):
    out = ib.empty_like(x)
    for _ in tile.programs(1, warps=threads[0], warp_size=threads[1]):
        block = tile.load(x, (0,) * x.ndim, layout.shape, layout=layout)
        tile.store(out, (0,) * x.ndim, tile.broadcast_to(reduction(block, axis, keepdims=True), layout.shape))
    return out


@ib.kernel
def converted(x, first, second, threads):
    out = ib.empty_like(x)
    for _ in tile.programs(1, warps=threads[0], warp_size=threads[1]):
        block = tile.load(x, (0,) * x.ndim, first.shape, layout=first)
        tile.store(out, (0,) * x.ndim, tile.convert_layout(block, second))
    return out


def random_case(rng, dtypes):
    rank = rng.integers(1, 4)
    shape = tuple(int(size) for size in 2 ** rng.multinomial(rng.integers(1, 12), np.ones(rank) / rank))
    threads = int(rng.choice([1, 2, 4])), int(rng.choice([32, 64]))
    return shape, threads, dtypes[rng.integers(len(dtypes))]


def cases_for(device):
    return range(300 if device.name.startswith("interp") else 8)


@pytest.mark.exhaustive_on_opencl
def test_reductions_follow_the_tree_under_any_layout(device):
    for seed in cases_for(device):
        rng = np.random.default_rng(seed)
        shape, threads, dtype = random_case(rng, [*FLOATS, FLOATS[2], INTEGERS[3], COMPLEX[0]])
        layout = random_layout(rng, shape, *threads, swizzles=seed % 3)
        x = ib.asarray(random_values(rng, shape, dtype, edge_share=0.001), device=device)
        axis = [None, *range(len(shape))][rng.integers(len(shape) + 1)]
        name = "sum" if seed % 4 or dtype in COMPLEX else "max"
        expected = getattr(ib, name)(x.to_device("interp"), axis=axis, keepdims=True)
        assert_same_bits(reduced(x, getattr(tile, name), axis, layout, threads), ib.broadcast_to(expected, shape), seed)


@pytest.mark.parametrize(
    "layout", [tile.mma((64, 64), (2, 2)), tile.mfma((64, 64), (2, 2)), tile.mfma((64, 64), (4, 1), 16)]
)
@pytest.mark.exhaustive_on_opencl
def test_reductions_under_matrix_layouts(device, layout):
    data = mixed_magnitudes(np.random.default_rng(2), (64, 64))
    x = ib.asarray(data, device=device)
    assert_same_bits(reduced(x, tile.sum, 1, layout, threads_of(layout))[:, 0], reference.tree_sum(data, 1))
    assert_same_bits(reduced(x, tile.min, 0, layout, threads_of(layout))[0], data.min(axis=0))


def test_any_layout_converts_to_any_other(device):
    for seed in cases_for(device):
        rng = np.random.default_rng(seed)
        shape, threads, dtype = random_case(rng, DTYPES)
        first, second = (random_layout(rng, shape, *threads, swizzles=rng.integers(0, 6)) for _ in range(2))
        x = random_values(rng, shape, dtype)
        assert_same_bits(converted(ib.asarray(x, device=device), first, second, threads), x, seed)


@pytest.mark.slow_on_opencl
def test_a_tile_larger_than_shared_memory_converts_in_pages(device):
    first = tile.blocked((128, 128), (1, 4), (1, 32), (8, 1))
    second = tile.blocked((128, 128), (4, 1), (32, 1), (1, 8), (0, 1))
    x = mixed_magnitudes(np.random.default_rng(3), (128, 128), np.float64)
    assert_same_bits(converted(ib.asarray(x, device=device), first, second, (8, 32)), x)


def contract_matmul(a, b):
    """Runs of 256, each a chain of the C library's fma, and then the tree."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    fma, kind = (libm.fmaf, ctypes.c_float) if a.dtype == np.float32 else (libm.fma, ctypes.c_double)
    fma.argtypes, fma.restype = [kind] * 3, kind
    runs = np.zeros((len(a), b.shape[1], -(-len(b) // 256)), a.dtype)
    for k in range(len(b)):
        runs[..., k // 256] = np.frompyfunc(fma, 3, 1)(a[:, k, None], b[k], runs[..., k // 256])
    return reference.tree_sum(runs, -1)


@ib.kernel
def product(a, b, sizes):
    m, k, n = sizes
    out = ib.empty((m, n), dtype=a.dtype)
    for _ in tile.programs(1):
        tile.store(out, (0, 0), tile.load(a, (0, 0), (m, k)) @ tile.load(b, (0, 0), (n, k)).T)
    return out


@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [((1, 1, 1), 2), ((32, 2, 64), 2), ((64, 16, 1), 3), ((8, 1024, 4), 2), ((16, 512, 16), 1), ((32, 128, 32), 3)],
)
def test_dot_follows_the_contract(device, sizes, dtype):
    (m, k, n), dtype, rng = sizes, FLOATS[dtype], np.random.default_rng(4)
    a, b = mixed_magnitudes(rng, (m, k), dtype), mixed_magnitudes(rng, (n, k), dtype)
    wide = np.result_type(np.float32, dtype)
    expected = contract_matmul(a.astype(wide), b.T.astype(wide)).astype(dtype)
    assert_same_bits(product(ib.asarray(a, device=device), ib.asarray(b, device=device), sizes), expected)


def test_integers_wrap_in_a_dot(device):
    a = random_values(np.random.default_rng(5), (16, 16), INTEGERS[1])
    assert_same_bits(product(*[ib.asarray(a, device=device)] * 2, (16, 16, 16)), a @ a.T)


@pytest.mark.parametrize("layout", [None, tile.mma((32, 32), (2, 2))])
def test_a_loop_continues_one_chain(device, layout):
    @ib.kernel
    def matmul(a, b, out):
        for i, j in tile.programs(range(0, out.shape[0], 32), range(0, out.shape[1], 32)):
            sums = tile.zeros((32, 32), layout=layout)
            for k in range(0, len(b), 16):
                left, right = tile.load(a, (i, k), (32, 16), clip=True), tile.load(b, (k, j), (16, 32), clip=True)
                sums = tile.dot(left, right, sums)
            tile.store(out, (i, j), sums + 0, clip=True)

    rng = np.random.default_rng(6)
    a, b, out = mixed_magnitudes(rng, (40, 70)), mixed_magnitudes(rng, (70, 36)), ib.empty((40, 36), device=device)
    matmul(ib.asarray(a, device=device), ib.asarray(b, device=device), out)
    assert_same_bits(out, contract_matmul(a, b))


def test_tiles_in_loops_and_branches_and_a_program_sees_its_own_stores(device):
    @ib.kernel
    def settle(x, key):
        total = 0.0
        for plane in tile.programs(len(x)):
            block = tile.load(x, (plane, 0, 0), (16, 16))
            while tile.max(block) > 1:
                block = block * 0.5 if plane % 2 == 0 else block.T * 0.25
            tile.store(x, (plane, 0, 0), block)
            x[plane, 0, 1] = x[plane, 15, 14]
            noise = ib.random.normal(key, offset=tile.arange(16))
            again = tile.load(x, (plane, 0, 0), (16, 16)).T + noise
            tile.store(x, (plane, 0, 0), again)
            total += tile.sum(again)
        return total

    data, key = np.random.default_rng(7).random((3, 16, 16), np.float32) * 40, ib.random.key(1, device=device)
    x = ib.asarray(data, device=device)
    total = settle(x, key)
    for plane, block in enumerate(data):
        while block.max() > 1:
            block = block * 0.5 if plane % 2 == 0 else block.T * 0.25
        block[0, 1] = block[15, 14]
        data[plane] = block.T + np.asarray(ib.random.normal(key, 16))
    assert_same_bits(x, data)
    assert_same_bits(total, reference.tree_sum(data.ravel()))


def test_the_usual_layouts():
    @ib.kernel
    def usual(x, shape, expected):
        for _ in tile.programs(1):
            assert tile.load(x, (0, 0), shape, clip=True).layout == expected

    usual(ib.zeros((1, 1)), (64, 64), tile.blocked((64, 64), (1, 4), (2, 16), (4, 1)))
    usual(ib.zeros((1, 1), dtype=ib.bfloat16), (4096,), tile.TileMap(4096, 2, 128, 4, warp_major=True).layout())


def dot_of(shape, dtype, ordering):
    return tile.dot(tile.zeros(shape, dtype), tile.zeros((shape[1], 16), dtype), ordering=ordering)


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (lambda x: tile.arange(48), "power of two"),
        (lambda x: tile.arange(len(x)), "known when the kernel is compiled"),
        (lambda x: tile.zeros((1024, 1024)), "past the limit of 512"),
        (lambda x: tile.arange(4) + tile.arange(8), "do not broadcast"),
        (lambda x: tile.zeros((16, 8), layout=tile.mma((16, 8), (1, 1))), "1 warps of 32, and the programs have 4"),
        (lambda x: tile.zeros((16, 8), layout=tile.mma((32, 16), (2, 2))), r"is for a tile of \(32, 16\)"),
        (lambda x: tile.zeros(2, layout=tile.Layout((2,), [[], [(0,)] * 5, [(0,)] * 2])), "hold every element"),
        (lambda x: tile.zeros((4, 8)) @ tile.zeros((4, 8)), "inner size"),
        (lambda x: tile.dot(tile.zeros((1, 512)), tile.zeros((512, 1)), tile.zeros((1, 1))), "at most 256 links"),
        (lambda x: dot_of((16, 16), ib.float32, "hopper"), "'hopper' takes float16 or bfloat16.*to float32"),
        (lambda x: dot_of((16, 8), ib.float16, "hopper"), "takes 16 values of k at a time, and K is 8"),
        (lambda x: dot_of((1024, 16), ib.float16, "hopper"), "past the limit of 512"),
        (lambda x: dot_of((16, 16), ib.float16, "inner_tree"), "'inner_tree' is for reductions"),
        (lambda x: dot_of((16, 16), ib.float16, "fast"), "ordering is 'tree', 'hopper' or 'ampere', not 'fast'"),
        (lambda x: tile.concat([tile.arange(4)] * 3), "power of two of tiles"),
        (lambda x: tile.load(x, 0, 4), "needs an index for each"),
        (lambda x: tile.load(x, (0, 0), 4, mask=tile.arange(4)), "a mask is bool"),
        (lambda x: 1 if tile.arange(4) > 1 else 0, "a condition is one number"),
        (lambda x: tile.sum(tile.arange(4), 1), "axis 1 is out of range"),
    ],
)
def test_the_verifier_names_the_rule(body, rule):
    @ib.kernel
    def run(x):
        for _ in tile.programs(1):
            body(x)

    with pytest.raises((ValueError, TypeError, IndexError), match=rule):
        run(ib.zeros((4, 4)))


def test_tiles_need_a_grid_of_programs():
    @ib.kernel
    def plain(x):
        for i in range(4):
            tile.load(x, i, 4)

    with pytest.raises(ValueError, match=r"only in a loop over tile\.programs"):
        plain(ib.zeros(8))
