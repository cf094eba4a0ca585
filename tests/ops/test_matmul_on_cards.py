"""Each NVIDIA card's strategies give the models' bits, on an interpreter with that card's instructions and limits."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, HALVES, assert_same_bits, mixed_magnitudes
from support.devices import HAS_CUDA
from support.matrices import CARDS, FLOAT32, check, laid_out, operands
from support.unit_operands import UNIT_CORNERS, unit_operands

import isobit as ib

FLOAT64 = np.dtype("float64")
NATIVE = dict.fromkeys(CARDS[1:4], "ampere") | dict.fromkeys(CARDS[4:], "hopper")
HOPPERS = ["interp-sm90", *["cuda"] * HAS_CUDA]
LAYOUTS = [("rows", "columns"), ("columns", "rows"), ("rows", "rows"), ("columns", "columns")]


def kernel_of(device, shape, dtype=BFLOAT16, ordering="hopper", layouts=LAYOUTS[0]):
    given = (laid_out(x, device, layout) for x, layout in zip(operands(*shape, dtype), layouts, strict=True))
    return ib.explain(ib.matmul(*given, ordering=ordering)).kernels[0]


@pytest.mark.parametrize("ordering", products.UNITS)
@pytest.mark.parametrize("card", CARDS)
def test_a_card_uses_its_unit_for_its_own_order_alone(card, ordering):
    shape = (21, 72, 40)
    assert (" mma " in kernel_of(card, shape, ordering=ordering).source("ir")) == (NATIVE.get(card) == ordering)
    check(*operands(*shape, BFLOAT16), card, LAYOUTS[0], ordering)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("card", ["interp-sm86", "interp-sm120"])
def test_mma_sync_in_the_corners(card, dtype):
    rng = np.random.default_rng(0)
    for left, right in UNIT_CORNERS:
        a, b = unit_operands(rng, (13, 40), dtype, left), unit_operands(rng, (40, 24), dtype, right)
        check(a, b, card, ordering=NATIVE[card])


@pytest.mark.parametrize(
    ("card", "layouts"), [*zip(NATIVE, LAYOUTS * 2, strict=False), ("interp-sm80", ("inset", "backwards"))], ids=str
)
def test_the_largest_tiles(card, layouts):
    check(*operands(136, 72, 136, BFLOAT16), card, layouts, NATIVE[card])


@pytest.mark.parametrize("card", ["interp-sm86", *HOPPERS])
@pytest.mark.parametrize("layouts", LAYOUTS[:2], ids="-".join)
@pytest.mark.parametrize("rows", [1, 24])
def test_few_rows_go_round_the_stages(card, layouts, rows):
    check(*operands(rows, 2200 if rows == 1 else 776, 72, BFLOAT16), card, layouts, NATIVE.get(card, "hopper"))


@pytest.mark.parametrize("card", HOPPERS)
@pytest.mark.parametrize(
    ("shape", "layouts"),
    [
        ((8, 72, 2504), LAYOUTS[0]),
        ((1100, 24, 200), LAYOUTS[0]),
        ((120, 24, 1400), LAYOUTS[1]),
        pytest.param((520, 264, 520), LAYOUTS[0], marks=pytest.mark.slow),
        pytest.param((520, 264, 520), LAYOUTS[1], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_group_takes_tile_after_tile(card, shape, layouts):
    assert "bulk matmul" in kernel_of("interp-sm90", shape, layouts=layouts).launches[0]
    check(*operands(*shape, BFLOAT16), card, layouts, "hopper")


@pytest.mark.parametrize("card", HOPPERS)
def test_operands_that_bulk_copies_cannot_read(card):
    """One that is used often is copied to where it is aligned. Otherwise the threads load it."""
    for shape, strategy in [((260, 21, 259), "bulk matmul"), ((70, 77, 35), "tensor matmul")]:
        assert strategy in kernel_of("interp-sm90", shape, layouts=("inset", "columns")).launches[-1]
        check(*operands(*shape, BFLOAT16), card, ("inset", "columns"), "hopper")


@pytest.mark.parametrize("card", HOPPERS)
def test_batches_are_axes_of_the_tensor_maps(card):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape, BFLOAT16) for shape in [(3, 2, 9, 40), (3, 1, 40, 24)])
    x, w = ib.asarray(np.swapaxes(a, 0, 1).copy(), device=card), ib.asarray(b, device=card)
    result = ib.matmul(ib.permute_dims(x, (1, 0, 2, 3)), w, ordering="hopper")
    assert_same_bits(result, products.batched(lambda left, right: products.matmul(left, right, "hopper"), a, b))


EPILOGUES = {
    "bias before rounding": lambda y, row, whole: ib.nn.gelu(ib.astype(y + row, ib.bfloat16)) + whole,
    "two results": lambda y, row, whole: (ib.astype(y, ib.bfloat16), y * row),
    "both sides of the rounding": lambda y, row, whole: (ib.astype(y, ib.float16) * 2, ib.astype(y, ib.float16)),
    "bool": lambda y, row, whole: y > whole,
}


@pytest.mark.parametrize("card", ["interp-sm80", *HOPPERS])
@pytest.mark.parametrize("name", EPILOGUES)
@pytest.mark.parametrize("columns", [1096, 37])
def test_epilogues(card, name, columns):
    ordering = NATIVE.get(card, "hopper")
    a, b = operands(5, 16, columns, BFLOAT16)

    def results(sums):
        row, whole = (ib.asarray(x, device=sums.device) for x in (b[0].astype(FLOAT32), b[1:6]))
        made = EPILOGUES[name](sums, row, whole)
        return made if isinstance(made, tuple) else (made,)

    fused = results(
        ib.matmul(laid_out(a, card, "rows"), laid_out(b, card, "columns"), dtype=ib.float32, ordering=ordering)
    )
    assert len(ib.explain(fused).kernels) == 1
    ib.eval(fused)
    for actual, expected in zip(
        fused, results(ib.asarray(products.sums(a, b, ordering), device="interp")), strict=True
    ):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("card", ["interp-sm80", *HOPPERS])
@pytest.mark.parametrize(
    ("shape", "layouts"),
    [((34, 260, 36), LAYOUTS[0]), ((33, 19, 35), ("inset", "backwards")), ((130, 18, 258), LAYOUTS[1])],
    ids=str,
)
def test_float64_has_the_trees_bits_on_tensor_cores(card, shape, layouts):
    assert card == "cuda" or "mma mma.f64" in kernel_of(card, shape, FLOAT64, "tree", layouts).source("ir")
    a, b = operands(*shape, FLOAT64)
    given = (laid_out(x, card, layout) for x, layout in zip((a, b), layouts, strict=True))
    assert_same_bits(ib.matmul(*given), ib.asarray(a) @ ib.asarray(b))


@pytest.mark.parametrize("card", ["interp-sm86", *HOPPERS])
@pytest.mark.parametrize(
    ("rows", "dtype", "layouts"),
    [
        (1, BFLOAT16, LAYOUTS[0]),
        (2, FLOAT32, LAYOUTS[2]),
        (3, FLOAT64, LAYOUTS[0]),
        (7, BFLOAT16, LAYOUTS[1]),
        (13, FLOAT32, ("inset", "columns")),
        (24, BFLOAT16, LAYOUTS[0]),
    ],
    ids=str,
)
def test_few_rows_in_the_tree_order(card, rows, dtype, layouts):
    shape = (rows, 1304, 72)
    assert "copy_async" in kernel_of(card, shape, dtype, "tree", layouts).source("ir")
    a, b = operands(*shape, dtype)
    given = (laid_out(x, card, layout) for x, layout in zip((a, b), layouts, strict=True))
    assert_same_bits(ib.matmul(*given), ib.asarray(a) @ ib.asarray(b))


@pytest.mark.parametrize("keeps_product", [False, True])
@pytest.mark.parametrize("device", HOPPERS)
def test_a_costly_epilogue_of_short_sums_gets_its_own_launch(device, keeps_product):
    side = 2048 if device == "cuda" else 256
    a, b = (ib.asarray(x, device=device) for x in operands(side, 16, side, BFLOAT16))

    def results():
        y = ib.matmul(a, b, ordering="hopper")
        return [ib.nn.silu(y) * b[0], *[y] * keeps_product]

    fused = results()
    assert [each.split()[0].strip(",:") for each in ib.explain(*fused).kernels[-1].launches][-2:] == ["bulk", "map"]
    ib.eval(*fused)
    with ib.options(fusion=False):
        for ours, expected in zip(fused, results(), strict=True):
            assert_same_bits(ours, expected)
