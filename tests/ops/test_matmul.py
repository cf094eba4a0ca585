"""Matrix products equal their models, however they are cut, laid out or batched."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, DTYPES, HALVES, assert_same_bits, mixed_magnitudes, random_values
from support.matrices import FLOAT32, check, operands
from support.unit_operands import UNIT_CORNERS, unit_operands

import isobit as ib

slow_on_opencl = pytest.mark.slow_on_opencl
exhaustive_on_opencl = pytest.mark.exhaustive_on_opencl


@pytest.mark.parametrize("shape", [(1, 777, 530), (37, 531, 70)], ids=str)
def test_ragged_sizes(any_device, shape):
    check(*operands(*shape), any_device)


@exhaustive_on_opencl
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 1, 5), (2, 255, 33), (4, 256, 64), (13, 257, 1), (70, 40, 3), (3, 600, 500)], ids=str
)
def test_edges(device, shape):
    check(*operands(*shape), device)


@exhaustive_on_opencl
@pytest.mark.parametrize(
    "shape", [(1, 70_000, 1), (1, 70_000, 5), pytest.param((5, 70_000, 17), marks=pytest.mark.slow)], ids=str
)
def test_long_sums(device, shape):
    check(*operands(*shape), device)


@pytest.mark.slow
@exhaustive_on_opencl
@pytest.mark.parametrize(
    "layouts", [("rows", "columns"), ("columns", "rows"), ("inset", "backwards"), ("backwards", "inset")], ids="-".join
)
@pytest.mark.parametrize(("dtype", "ordering"), [(FLOAT32, "tree"), (BFLOAT16, "hopper")], ids=str)
def test_layouts(device, layouts, dtype, ordering):
    for shape in [(1, 296, 72), (24, 296, 72)]:
        check(*operands(*shape, dtype), device, layouts, ordering)


@pytest.mark.slow
@exhaustive_on_opencl
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_with_edge_values(device, dtype):
    rng = np.random.default_rng(0)
    check(random_values(rng, (6, 290), dtype, 0.002), random_values(rng, (290, 19), dtype, 0.002), device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    rng = np.random.default_rng(0)
    check(random_values(rng, (5, 9), dtype), random_values(rng, (9, 7), dtype), "interp")


@pytest.mark.slow
@exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), [(FLOAT32, "tree"), (BFLOAT16, "hopper")], ids=str)
def test_a_row_is_the_same_in_any_batch(compiled_device, dtype, ordering):
    """The row counts reach every size of tile."""
    a, b = operands(2100, 1096, 1160, dtype)
    x, w = (ib.asarray(operand, device=compiled_device) for operand in (a, b))
    whole = np.asarray(ib.matmul(x, w, ordering=ordering))
    assert_same_bits(whole[::419, ::61], products.matmul(a[::419], b[:, ::61], ordering))
    for rows in (1, 3, 9, 30, 100, 250, 500):
        assert_same_bits(ib.matmul(x[-rows:], w, ordering=ordering), whole[-rows:], f"{rows} rows")


@slow_on_opencl
@pytest.mark.parametrize("ordering", products.UNITS)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_the_corners_of_the_units_orders(any_device, dtype, ordering):
    rng = np.random.default_rng(0)
    for left, right in UNIT_CORNERS:
        a, b = (
            unit_operands(rng, (13, 40), dtype, left),
            unit_operands(rng, (40, 24), dtype, right),
        )
        check(a, b, any_device, ordering=ordering)


@pytest.mark.slow
@exhaustive_on_opencl
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70_000, 3), (1, 999, 70), (67, 333, 65)], ids=str)
def test_the_hopper_order_is_one_chain(device, shape):
    check(*operands(*shape, BFLOAT16), device, ordering="hopper")


@exhaustive_on_opencl
@pytest.mark.parametrize(
    "shapes", [((2, 3, 5, 20), (20, 9)), ((3, 1, 5, 20), (2, 20, 17)), ((40, 1, 9), (40, 9, 1))], ids=str
)
def test_batches_broadcast(device, shapes):
    rng = np.random.default_rng(0)
    a, b = (mixed_magnitudes(rng, shape) for shape in shapes)
    assert_same_bits(
        ib.asarray(a, device=device) @ ib.asarray(b, device=device), products.batched(products.matmul, a, b)
    )


@pytest.mark.parametrize(
    "shapes",
    [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((0, 4), (4, 3)), ((2, 0), (0, 3)), ((0,), (0,))],
    ids=str,
)
def test_vectors_and_empty_operands(shapes):
    a, b = (np.arange(np.prod(shape)).reshape(shape) for shape in shapes)
    assert_same_bits(ib.asarray(a, device="interp") @ ib.asarray(b, device="interp"), a @ b)


def test_operands_that_were_never_stored():
    ones, counts = ib.ones((3, 5), dtype=ib.int64, device="interp"), ib.arange(20, device="interp")
    result = (ones @ ib.reshape(counts, (5, 4))) @ ib.broadcast_to(counts[:2] + 1, (4, 2)) + counts[:2]
    assert result.tolist() == [[190, 381]] * 3


@exhaustive_on_opencl
@pytest.mark.parametrize("axis", [-1, 0])
def test_vecdot(device, axis):
    a, b = operands(37, 300, 37)
    x, y = (ib.asarray(m if axis == -1 else m.T.copy(), device=device) for m in (a, b.T))
    assert_same_bits(ib.vecdot(x, y, axis=axis), np.diagonal(products.matmul(a, b)))


def test_vecdot_conjugates_and_broadcasts():
    a, b = np.array([[1 + 2j, 3j], [2, -1j]], np.complex64), np.array([2 - 1j, 4], np.complex64)
    assert_same_bits(ib.vecdot(ib.asarray(a, device="interp"), ib.asarray(b, device="interp")), np.vecdot(a, b))


def test_tensordot_sums_in_the_order_of_its_pairs():
    rng = np.random.default_rng(0)
    a, b = mixed_magnitudes(rng, (20, 3, 30)), mixed_magnitudes(rng, (30, 20, 2, 2))
    x, y = ib.asarray(a, device="interp"), ib.asarray(b, device="interp")
    expected = products.matmul(a.transpose(1, 2, 0).reshape(3, 600), b.reshape(600, 4)).reshape(3, 2, 2)
    assert_same_bits(ib.tensordot(x, y, axes=([-1, 0], [0, 1])), expected)
    assert_same_bits(ib.tensordot(ib.permute_dims(x, (1, 2, 0)), y), expected)
    assert_same_bits(ib.tensordot(x[0, 0], y[0, 0], axes=0), a[0, 0, :, None, None] * b[0, 0])


def test_the_results_dtype():
    a, b = operands(3, 300, 4, BFLOAT16)
    x, y = ib.asarray(a, device="interp"), ib.asarray(b, device="interp")
    assert_same_bits(ib.matmul(x, y, dtype=ib.float32), products.sums(a, b))
    assert_same_bits(ib.astype(x, ib.float32) @ y, products.sums(a, b))
    assert_same_bits(ib.matmul(x, y, dtype=ib.float64), products.sums(a.astype(float), b.astype(float)))
    assert_same_bits(ib.matmul(x, y, ordering="hopper"), products.matmul(a, b, "hopper"))
    hundreds = ib.full((300,), 100, dtype=ib.int8, device="interp")
    assert ib.matmul(hundreds, hundreds, dtype=ib.int32).item() == 3_000_000


@slow_on_opencl
@pytest.mark.parametrize("shape", [(1, 1500, 40), (20, 100, 36)], ids=str)
def test_bias_and_activation_are_fused_behind(device, shape):
    a, b = operands(*shape)
    x, w = ib.asarray(a / 100, device=device), ib.asarray(b / 100, device=device)
    bias, residual = w[0], ib.asarray(operands(shape[0], shape[2], 1)[0], device=device)

    def layer(product):
        return ib.astype(residual + ib.nn.gelu(product + bias), ib.bfloat16)

    fused = layer(x @ w)
    assert [kernel.name for kernel in ib.explain(fused).kernels] == ["matmul_add_gelu_astype"]
    assert_same_bits(fused, layer(ib.asarray(products.matmul(a / 100, b / 100), device=device)))


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
@pytest.mark.parametrize("rows", [1, 5])
def test_what_cannot_follow_a_product_in_its_kernel(device, rows):
    def program(xp, x, w):
        y = x @ w
        rotated = xp.reshape(y, (rows, 2, 3)) * w[0, :3]
        return [w * 2, y.T + 1, xp.sum(y, axis=1), rotated, y @ w, y[:, ::-1] - y, xp.sum(w, axis=0), (x + 1) @ w]

    x, w = np.arange(rows * 6).reshape(rows, 6), np.arange(36).reshape(6, 6)
    results = program(ib, ib.asarray(x, device=device), ib.asarray(w, device=device))
    ib.eval(results)
    for actual, expected in zip(results, program(np, x, w), strict=True):
        assert_same_bits(actual, expected)


def test_a_product_can_replace_its_operand():
    x, w = ib.asarray([[1, 2], [3, 4]]), ib.asarray([[0, 1], [1, 0]])
    same = x
    x @= w
    x[0] = x[1] @ x
    assert same.tolist() == [[20, 13], [4, 3]]


X = ib.zeros((2, 3), device="interp")


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: X @ X, ValueError, r"matmul: \(2, 3\) and \(2, 3\) differ in the inner size"),
        (lambda: X @ X[0, 0], ValueError, "matmul: takes arrays with axes"),
        (lambda: ib.stack([X] * 2) @ ib.stack([X.T] * 3), ValueError, "do not broadcast before their last two axes"),
        (lambda: X @ np.zeros(3), TypeError, "matmul: cannot mix"),
        (lambda: X @ ib.zeros(3), ib.DeviceError, "matmul: the operands are on interp and cpu"),
        (lambda: ib.matmul(X, X.T, ordering="hopper"), TypeError, "'hopper' takes float16 or bfloat16.*to float32"),
        (lambda: ib.matmul(X, X.T, ordering="inner_tree"), ValueError, "matmul: the ordering 'inner_tree' is for"),
        (lambda: ib.matmul(X, X.T, ordering="fast"), ValueError, "is 'tree', 'hopper' or 'ampere', not 'fast'"),
        (lambda: ib.sum(X, ordering="hopper"), ValueError, "sum: the ordering 'hopper' is for matrix products"),
        (lambda: ib.sum(X, ordering="ampere"), ValueError, "sum: the ordering 'ampere' is for matrix products"),
        (lambda: ib.vecdot(X, X[:, :1]), ValueError, "vecdot: .* differ along axis -1"),
        (lambda: ib.tensordot(X, X, axes=1), ValueError, "tensordot: axes .* differ in size"),
        (lambda: ib.tensordot(X, X, axes=3), ValueError, "tensordot: cannot sum over 3 axes"),
        (lambda: ib.tensordot(X, X, axes=([0], [0, 1])), ValueError, "tensordot: .* differ in number"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
