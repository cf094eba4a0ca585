"""A group of a grouped matmul has the bits of `matmul`, wherever the groups start."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, DTYPES, assert_same_bits, mixed_magnitudes, random_values
from support.devices import DEVICES
from support.matrices import FLOAT32

import isobit as ib

EVERYWHERE = [*DEVICES, "interp-warp64", "interp-sm80", "interp-sm90"]
ORDERS = [(FLOAT32, "tree"), (BFLOAT16, "hopper"), (BFLOAT16, "ampere")]


def check(a, b, offsets, device, ordering="tree", turned=False):
    x, ends = ib.asarray(a, device=device), ib.asarray(offsets, device=device, dtype=ib.int32)
    w = ib.asarray(np.swapaxes(b, -1, -2).copy(), device=device).mT if turned else ib.asarray(b, device=device)
    if b.ndim == 2:
        x = ib.asarray(a.T.copy(), device=device).T if not turned else x
    result = ib.grouped_matmul(x, w, ends, ordering=ordering)
    assert_same_bits(result, products.grouped_matmul(a, b, offsets, ordering), f"{a.shape}, {b.shape}, {offsets}")


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize("device", EVERYWHERE)
def test_groups_of_rows(device, dtype, ordering):
    rng = np.random.default_rng(0)
    for offsets, rows, depth in [([0, 37, 37, 38, 61], 66, 24), ([1, 1, 3], 3, 296)]:
        a, b = (mixed_magnitudes(rng, shape, dtype) for shape in [(rows, depth), (len(offsets), depth, 40)])
        check(a, b, offsets, device, ordering, turned=rows == 3)


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize("device", EVERYWHERE)
def test_groups_along_k_see_nothing_of_their_neighbours(device, dtype, ordering):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape, dtype) for shape in [(16, 304), (304, 24)])
    a[:, 300:] = b[300:] = np.nan
    for turned in (False, True):
        check(a, b, [3, 3, 290, 300], device, ordering, turned)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS[:2], ids=str)
def test_a_layer_of_experts_and_its_gradient(compiled_device, dtype, ordering):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 700, 1, 130, 0, 0, 257, 64, 0])
    x, w, dy = (
        ib.asarray(mixed_magnitudes(rng, shape, dtype), device=compiled_device)
        for shape in [(1152, 264), (9, 264, 520), (1152, 520)]
    )
    ends = ib.asarray(offsets, device=compiled_device)
    y, dw = ib.grouped_matmul(x, w, ends, ordering=ordering), ib.grouped_matmul(x.T, dy, ends, ordering=ordering)
    for group, (start, end) in enumerate(zip([0, *offsets], offsets, strict=False)):
        assert_same_bits(y[start:end], ib.matmul(x[start:end], w[group], ordering=ordering))
        assert_same_bits(dw[group], ib.matmul(x[start:end].T, dy[start:end], ordering=ordering))


@pytest.mark.slow
def test_a_group_may_be_longer_than_one_launch_can_add():
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape) for shape in [(2, 140_000), (140_000, 3)])
    check(a, b, [5, 139_000, 139_000], "cpu")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    rng = np.random.default_rng(0)
    a, b = random_values(rng, (7, 5), dtype), random_values(rng, (2, 5, 3), dtype)
    check(a, b, [2, 7], "interp")
    check(a, b[0], [2, 5], "interp")


@pytest.mark.parametrize(
    ("left", "right", "offsets", "shape"),
    [
        ((0, 3), (2, 3, 4), [0, 0], (0, 4)),
        ((5, 0), (2, 0, 4), [1, 5], (5, 4)),
        ((5, 3), (0, 3, 4), [], (5, 4)),
        ((3, 0), (0, 4), [0, 0], (2, 3, 4)),
        ((3, 5), (5, 4), [], (0, 3, 4)),
    ],
)
def test_empty_operands_give_zeros(left, right, offsets, shape):
    result = ib.grouped_matmul(ib.ones(left), ib.ones(right), ib.asarray(offsets, dtype=ib.int64))
    assert_same_bits(result, np.zeros(shape, FLOAT32))


@pytest.mark.parametrize("device", ["interp", "interp-sm90", *[name for name in DEVICES if name == "cuda"]])
@pytest.mark.parametrize(
    ("offsets", "bad"), [([5, 3, 9], 3), ([-1, 3, 9], -1), ([1, 2**40, 9], 2**40), ([1, 2, 17], 17)]
)
def test_bad_offsets_raise_at_the_read_and_touch_no_other_memory(device, offsets, bad):
    x = ib.ones((16, 16), dtype=ib.bfloat16, device=device)
    for w in (x, ib.stack([x] * 3)):
        result = ib.grouped_matmul(x, w, ib.asarray(offsets, device=device), ordering="hopper") + 1
        ib.eval(result)
        with pytest.raises(
            IndexError, match=f"grouped_matmul: the offset {bad} is below the one before it, or outside 0 to 16"
        ):
            result.tolist()


@pytest.mark.parametrize(("rows", "columns"), [(10, 0), (0, 2)])
def test_the_offsets_of_an_empty_result_are_checked_at_the_call(rows, columns):
    x, w = ib.ones((rows, 4)), ib.ones((2, 4, columns))
    assert ib.grouped_matmul(x, w, ib.asarray([0, rows])).shape == (rows, columns)
    with pytest.raises(IndexError, match="the offset 50"):
        ib.grouped_matmul(x, w, ib.asarray([0, 50]))


def test_a_compiled_function_follows_the_offsets_of_each_call():
    x, w = ib.ones((4, 2)), ib.stack([ib.ones((2, 1)), ib.full((2, 1), 2.0)])
    layer = ib.compile(lambda sizes: ib.grouped_matmul(x, w, ib.cumulative_sum(sizes))[:, 0])
    assert layer(ib.asarray([1, 3])).tolist() == [2, 4, 4, 4]
    assert layer(ib.asarray([3, 0])).tolist() == [2, 2, 2, 0]
    with pytest.raises(IndexError, match="the offset 5"):
        layer(ib.asarray([3, 2])).tolist()


X = ib.zeros((2, 3), device="interp")
ENDS = ib.asarray([1, 2], device="interp")


@pytest.mark.parametrize(
    ("a", "b", "offsets", "error", "message"),
    [
        (X[0], X.T, ENDS, ValueError, r"takes \(rows, k\) with"),
        (X, X, ENDS, ValueError, "differ in the inner size"),
        (X, X.T, ENDS * 1.0, TypeError, "the offsets are float32"),
        (X, X.T[None], ENDS, ValueError, r"the offsets have the shape \(2,\)"),
        (X, X.T, ENDS.to_device("cpu"), ib.DeviceError, "the offsets are on cpu"),
    ],
)
def test_misuse(a, b, offsets, error, message):
    with pytest.raises(error, match="grouped_matmul: .*" + message):
        ib.grouped_matmul(a, b, offsets)
