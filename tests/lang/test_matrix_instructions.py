"""`dot` and `matmul` on the interpreters that model MFMA and wgmma, against the same orders in software."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, HALVES, assert_same_bits, mixed_magnitudes, random_values
from support.devices import HAS_CUDA
from support.matrices import operands
from support.scripts.on_mock_gpus import product
from support.tile_matmul import tile_matmul
from support.unit_operands import UNIT_CORNERS, unit_operands

import isobit as ib
from isobit import tile

MFMA = tile.mfma((64, 32), (2, 1), 16)


def transposed(layout):
    inputs = [[vector[::-1] for vector in each] for each in (layout.registers, layout.lanes, layout.warps)]
    return tile.Layout(layout.shape[::-1], inputs)


def uses_them(layout, dtype):
    rng, (rows, columns) = np.random.default_rng(0), layout.shape
    data = [random_values(rng, shape, np.dtype(dtype), edge_share=0.01) for shape in [(rows, 32), (32, columns)]]
    threads = (2 ** len(layout.warps), 2 ** len(layout.lanes))
    wide, plain = ([ib.asarray(x, device=device) for x in data] for device in ("interp-warp64", "interp"))
    assert_same_bits(product(*wide, threads, layout), product(*plain, threads, layout), layout)
    return "mma mfma" in product.source("ir", *wide, threads, layout)


@pytest.mark.parametrize(
    ("layout", "dtypes"),
    [
        (MFMA, ["float32", "float64"]),
        (transposed(MFMA), ["float32", "float64"]),
        (tile.mfma((64, 64), (1, 2), 32), ["float32"]),
        (tile.blocked((64, 64), (1, 4), (2, 16), (4, 1)), ["float32", "float64"]),
        (tile.blocked((16, 16), (1, 1), (2, 16), (1, 1)), []),
        (tile.mma((32, 32), (2, 2)), []),
    ],
)
def test_which_layouts_and_dtypes_use_them(layout, dtypes):
    assert [dtype for dtype in ("float32", "float64", "int32") if uses_them(layout, dtype)] == dtypes


def test_any_order_of_the_bits_gives_the_same_sums():
    rng, used = np.random.default_rng(0), 0
    for _ in range(60):
        rows, columns = (rng.permutation(2 ** np.arange(bits)).tolist() for bits in (6, 5))
        lanes = [(0, columns.pop()) for _ in range(rng.integers(4, 6))]
        lanes += [(rows.pop(), 0) for _ in range(6 - len(lanes))]
        rest = [*((row, 0) for row in rows), *((0, column) for column in columns)]
        rest = [rest[i] for i in rng.permutation(len(rest))]
        if rng.random() < 0.5:
            rest[0] = tuple(a ^ b for a, b in zip(rest[0], lanes[rng.integers(6)], strict=True))
        warps = rng.integers(0, 3)
        layout = tile.Layout((64, 32), [rest[warps:], lanes, rest[:warps]])
        used += uses_them(layout if rng.random() < 0.5 else transposed(layout), rng.choice(["float32", "float64"]))
    assert used > 20


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_matmul_uses_mfma_with_the_trees_bits(dtype):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape, np.dtype(dtype)) for shape in [(30, 270), (270, 40)])
    result = ib.asarray(a, device="interp-warp64") @ ib.asarray(b, device="interp-warp64")
    assert "mma mfma" in ib.explain(result).kernels[0].source("ir")
    assert_same_bits(result, products.matmul(a, b))


def hopper_matmul(a, b):
    return ib.matmul(ib.asarray(a), ib.asarray(b), dtype=ib.float32, ordering="hopper")


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_chain_of_dots_has_the_bits_of_matmul(any_device, dtype):
    rng = np.random.default_rng(0)
    corners = [
        (unit_operands(rng, (5, 40), dtype, left), unit_operands(rng, (40, 2), dtype, right))
        for left, right in UNIT_CORNERS
    ]
    a, b = (np.concatenate(parts, axis) for axis, parts in enumerate(zip(*corners, strict=True)))
    given = (ib.asarray(x, device=any_device) for x in (a, b))
    assert_same_bits(tile_matmul(*given, (64, 16, 32), 4), hopper_matmul(a, b))


@pytest.mark.slow_on_opencl
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("sizes", "warps", "layout", "turned", "uses_wgmma"),
    [
        ((64, 64, 64), 4, None, False, True),
        ((64, 128, 16), 8, None, False, True),
        ((128, 64, 32), 8, None, True, True),
        ((128, 8, 128), 4, None, False, True),
        ((64, 32, 16), 4, tile.mma((64, 32), (2, 2)), True, True),
        ((32, 32, 16), 4, None, False, False),
        ((64, 16, 16), 2, None, True, False),
    ],
)
def test_which_tiles_use_wgmma(device, sizes, warps, layout, turned, uses_wgmma):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape, BFLOAT16) for shape in [(sizes[0] - 3, 72), (72, sizes[1])])
    given = [ib.asarray(x.T.copy() if turned else x, device=device) for x in (a, b)]
    assert_same_bits(tile_matmul(*given, sizes, warps, layout, turned), hopper_matmul(a, b))
    assert ("wgmma" in tile_matmul.source("cuda", *given, sizes, warps, layout, turned)) == uses_wgmma


def test_a_dot_alone_rounds_as_matmul_does_and_lies_as_wgmma_leaves_it(device):
    @ib.kernel
    def once(a, b):
        out = ib.empty((64, 8), dtype=a.dtype)
        for _ in tile.programs(1):
            result = tile.dot(tile.load(a, (0, 0), (64, 16)), tile.load(b, (0, 0), (16, 8)), ordering="hopper")
            assert result.layout == tile.mma((64, 8), (4, 1))
            tile.store(out, (0, 0), result)
        return out

    rng = np.random.default_rng(0)
    a, b = (ib.asarray(mixed_magnitudes(rng, shape, BFLOAT16), device=device) for shape in [(64, 16), (16, 8)])
    assert_same_bits(once(a, b), ib.matmul(a, b, ordering="hopper"))


CARDS_WITH_UNITS = [("interp-sm86", "ampere"), ("interp-sm90", "hopper"), ("interp-sm120", "hopper")]
CARDS_WITH_UNITS += [("cuda", "hopper")] * HAS_CUDA


@pytest.mark.parametrize(("card", "ordering"), CARDS_WITH_UNITS)
@pytest.mark.parametrize(
    ("sizes", "warps", "turned", "depth"),
    [((64, 64, 32), 4, False, 296), ((128, 16, 128), 8, True, 136), ((64, 64, 16), 4, False, 21)],
)
def test_a_plain_loop_is_pipelined_if_its_operands_are_aligned(card, ordering, sizes, warps, turned, depth):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape, BFLOAT16) for shape in [(56, depth), (depth, 24)])
    given = [ib.asarray(x.T.copy() if turned else x, device=card) for x in (a, b)]
    source = tile_matmul.source("ir", *given, sizes, warps, None, turned, ordering)
    assert " mma " in source
    assert ("copy_async" in source) == (depth % 8 == 0)
    assert_same_bits(tile_matmul(*given, sizes, warps, None, turned, ordering), products.sums(a, b, ordering))


@pytest.mark.parametrize(("card", "ordering"), CARDS_WITH_UNITS)
def test_a_pipelined_loop_with_two_products_inside_another_loop(card, ordering):
    @ib.kernel
    def gated(x, w, trips, ordering):
        out = ib.empty((2, 64, 16), dtype=ib.float32)
        for _ in tile.programs(1):
            for part in range(2):
                gate, up = tile.full((64, 16), -0.0, ib.float32), tile.zeros((64, 16), ib.float32)
                for trip in range(trips * part):
                    k = (trips - 1 - trip) * 32
                    rows = tile.load(x, (0, k), (64, 32), clip=True)
                    gate = tile.dot(rows, tile.load(w, (0, 0, k), (16, 32), clip=True).T, gate, ordering=ordering)
                    up = tile.dot(rows, tile.load(w, (1, 0, k), (16, 32), clip=True).T, up, ordering=ordering)
                tile.store(out, (part, 0, 0), gate * up, clip=True)
        return out

    rng = np.random.default_rng(0)
    arrays = [mixed_magnitudes(rng, shape, BFLOAT16) for shape in [(64, 160), (2, 16, 160)]]
    on_card, plain = ([ib.asarray(x, device=device) for x in arrays] for device in (card, "interp"))
    assert "copy_async" in gated.source("ir", *on_card, 3, ordering)
    assert_same_bits(gated(*on_card, 3, ordering), gated(*plain, 3, ordering))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("warps", [2, 16, 32])
@pytest.mark.parametrize("device", ["interp-sm100", *["cuda"] * HAS_CUDA])
def test_a_pipelined_loop_with_any_number_of_threads(device, warps, turned):
    a, b = (ib.asarray(x, device=device) for x in operands(128, 72, 128, BFLOAT16))
    given = [ib.asarray(np.ascontiguousarray(np.asarray(x).T), device=device) for x in (a, b)] if turned else (a, b)
    expected = ib.matmul(a.to_device("cpu"), b.to_device("cpu"), dtype=ib.float32, ordering="hopper")
    assert ib.digest(tile_matmul(*given, (128, 128, 64), warps, turned=turned)) == ib.digest(expected)
