"""Norms, powers and parts of matrices."""

import numpy as np
import pytest
from oracles import norms, products, reference
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes

import isobit as ib
from isobit import linalg

RNG = np.random.default_rng(0)
MATRICES, WHOLE = RNG.standard_normal((2, 4, 5)), RNG.integers(-9, 9, (2, 3, 3))


def interpreted(x):
    return ib.asarray(x, device="interp")


@pytest.mark.parametrize("offset", [0, 2, -1, 5, -9, -(2**63)])
def test_diagonals_and_traces_of_views(offset):
    x, expected = (interpreted(MATRICES) + 0)[:, ::-1].mT, MATRICES[:, ::-1].mT.diagonal(max(offset, -9), 1, 2)
    assert_same_bits(linalg.diagonal(x, offset=offset), expected)
    assert_same_bits(linalg.trace(x, offset=offset), reference.tree_sum(expected, -1))


def test_products_of_vectors(device):
    a, b = MATRICES[:, :3], MATRICES[0, 1:, :1]
    result = linalg.cross(ib.asarray(a, device=device), ib.asarray(b, device=device), axis=-2)
    assert_same_bits(result, np.linalg.cross(a, b, axis=-2))
    u, v = ib.asarray(a[0, 0], device=device), ib.asarray(WHOLE[0, 0], device=device)
    assert_same_bits(linalg.outer(u, v), np.outer(a[0, 0], WHOLE[0, 0]))


def test_integers_stay_exact():
    x = interpreted(WHOLE)
    assert linalg.trace(ib.astype(x, ib.int8)).dtype == ib.int64
    assert linalg.trace(x, dtype=ib.float32).dtype == ib.float32
    assert_same_bits(linalg.cross(x, x[0]), np.cross(WHOLE, WHOLE[0]))
    for n in (0, 1, 2, 6, 13):
        assert_same_bits(linalg.matrix_power(x, n), np.linalg.matrix_power(WHOLE, n))


def test_a_power_multiplies_squares_from_the_lowest_up():
    x = MATRICES[0, :, :4].astype(np.float32)
    square = products.matmul(x, x)
    assert_same_bits(linalg.matrix_power(interpreted(x), 6), products.matmul(square, products.matmul(square, square)))
    assert_same_bits(linalg.matrix_power(interpreted(x), -3), linalg.matrix_power(linalg.inv(interpreted(x)), 3))
    assert linalg.matrix_power(interpreted(-np.eye(1)), -(2**63)).item() == 1
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.matrix_power(interpreted(np.ones((2, 2))), -1).tolist()


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32, np.complex128])
def test_the_two_norm_is_its_model_at_any_scale(device, dtype):
    most = 300 if dtype == np.complex128 else 36
    scales = np.array([1, 10.0**most, 10.0**-most / 1e4, 0, 1, 1])[:, None]
    x = (RNG.standard_normal((6, 70)) * scales * (1 + 2j if dtype == np.complex128 else 1)).astype(dtype)
    x[4, 3], x[5, 3] = np.inf, np.nan
    result = linalg.vector_norm(ib.asarray(x, device=device), axis=1)
    assert_same_bits(result, norms.two_norm(x, 1))
    expected = np.hypot.reduce(np.abs(x.astype(np.complex128)), 1)
    np.testing.assert_allclose(np.asarray(result).astype(float), expected, rtol=0.1 if dtype == BFLOAT16 else 1e-5)


def test_in_range_the_two_norm_has_the_plain_formulas_bits():
    x = interpreted(mixed_magnitudes(RNG, (5, 3, 40)))
    for how in ({}, {"axis": (0, 2), "keepdims": True}, {"axis": 1}):
        assert_same_bits(linalg.vector_norm(x, **how), ib.vector_norm(x, **how))


@pytest.mark.parametrize("order", [0, 1, -1, 0.5, 2, -2, 3, 200, np.inf, -np.inf])
def test_vector_norms_do_not_overflow_on_the_way(order):
    x = MATRICES[0].astype(np.float32)
    x[0, 0], x[1] = 0, 0
    with np.errstate(divide="ignore"):
        expected = np.linalg.vector_norm(x.astype(float), axis=1, ord=order)
    for scale in (1, 2.0**100, 2.0**-100):
        result = linalg.vector_norm(interpreted(x * scale), axis=1, ord=order)
        np.testing.assert_allclose(np.asarray(result), expected * (scale if order else 1), rtol=1e-6)
    if order >= 0:
        assert linalg.vector_norm(interpreted(x[:, :0]), axis=1, ord=order).tolist() == [0] * 4


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_matrix_norms(order):
    x = MATRICES + 1j * MATRICES[::-1]
    result = linalg.matrix_norm(interpreted(x * 1e200), ord=order, keepdims=True)
    expected = np.linalg.matrix_norm(x, ord=order, keepdims=True) * 1e200
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-13, strict=True)
    if isinstance(order, str) or order > 0:
        assert linalg.matrix_norm(interpreted(x[:, :0]), ord=order).tolist() == [0, 0]
        assert linalg.matrix_norm(ib.ones((1, 1), dtype=ib.float16, device="interp"), ord=order).dtype == ib.float16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.trace(x[0]), "trace: takes matrices"),
        (lambda x: linalg.outer(x, x), "outer: takes two vectors"),
        (lambda x: linalg.cross(x, x, axis=0), "cross: .* has 2"),
        (lambda x: linalg.cross(x > 0, x > 0), "cross: does not take bool"),
        (lambda x: linalg.matrix_power(x, 2), "matrix_power: takes square"),
        (lambda x: linalg.matrix_power(x, 0.5), "matrix_power: takes an integer"),
        (lambda x: linalg.matrix_norm(x[0]), "use vector_norm"),
        (lambda x: linalg.matrix_norm(x, ord=3), "no norm of order 3"),
        (lambda x: linalg.matrix_norm(x, ord="max"), "no norm named 'max'"),
        (lambda x: linalg.matrix_norm(x[:, :0], ord=-1), "has none"),
        (lambda x: linalg.vector_norm(x, ord=np.nan), "ord is NaN"),
        (lambda x: linalg.diagonal([[1]]), "convert it with isobit.asarray"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ib.ones((2, 3)))
