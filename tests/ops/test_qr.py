"""QR factors: their bits, LAPACK's ratios and signs, and their edges."""

import numpy as np
import pytest
from oracles import orthogonal
from support.arrays import assert_same_bits
from support.devices import HAS_CUDA
from support.hard_matrices import (
    DTYPES,
    KINDS,
    PASSING_RATIO,
    adjoint,
    hard_matrix,
    orthogonality_ratio,
    random_matrix,
    residual_ratio,
    wide,
)
from support.matrices import laid_out

import isobit as ib

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = DTYPES
# The golden suite has these kernels too.
pytestmark = pytest.mark.exhaustive_on_opencl


@pytest.fixture(autouse=True)
def interpret_small_cases(compile_even_small_cases):
    """The products of these few sizes would take longer to compile than to interpret."""
    with ib.options(jit="auto"):
        yield


def check_bits(x, device, mode="reduced"):
    for actual, expected in zip(
        ib.linalg.qr(ib.asarray(x, device=device), mode=mode), orthogonal.qr(x, mode), strict=True
    ):
        assert_same_bits(actual, expected, f"{x.shape} {mode}")


def check_ratios(x, q, r):
    assert residual_ratio(wide(q) @ wide(r) - x, x) < PASSING_RATIO
    assert orthogonality_ratio(q) < PASSING_RATIO
    assert not np.tril(r, -1).any()
    assert not np.diagonal(r, 0, -2, -1).imag.any()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_small_matrices_have_the_models_bits(device, dtype):
    with ib.options(jit="always"):
        for shape, mode in [((7, 5), "reduced"), ((6, 3), "complete"), ((3, 8), "reduced"), ((1, 5), "reduced")]:
            check_bits(random_matrix(shape, dtype), device, mode)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode"),
    [
        ((32, 32), FLOAT32, "reduced"),
        ((37, 35), FLOAT32, "complete"),
        ((3, 40), COMPLEX128, "reduced"),
        ((70, 3), FLOAT64, "reduced"),
        ((1030, 2), COMPLEX64, "reduced"),
    ],
    ids=str,
)
def test_panels_have_the_models_bits(any_device, shape, dtype, mode):
    check_bits(random_matrix(shape, dtype), any_device, mode)


@pytest.mark.slow
def test_a_panel_that_takes_a_launch_for_each_column_has_the_models_bits(any_device):
    x = random_matrix((34_000, 2), FLOAT32)
    assert_same_bits(ib.linalg.qr(ib.asarray(x, device=any_device), mode="r"), orthogonal.qr(x, "r"))


@pytest.mark.slow
def test_blocks_of_several_panels_have_the_models_bits():
    x = random_matrix((259, 257), FLOAT32)
    assert_same_bits(ib.linalg.qr(ib.asarray(x), mode="r"), orthogonal.qr(x, "r"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(8, 8), (7, 3), (3, 7), (72, 40), (40, 72)], ids=str)
def test_hard_matrices_meet_lapacks_ratios(shape, dtype):
    xs = np.array([hard_matrix(kind, *shape, dtype) for kind in KINDS])
    for x, q, r in zip(xs, *map(np.asarray, ib.linalg.qr(ib.asarray(xs))), strict=True):
        check_ratios(x, q, r)


@pytest.mark.parametrize("dtype", [FLOAT64, COMPLEX128], ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 5), (9, 4), (4, 9), (1, 1), (50, 40)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_the_factors_are_numpys(shape, dtype, mode):
    x = random_matrix(shape, dtype)
    result, expected = ib.linalg.qr(ib.asarray(x), mode=mode), np.linalg.qr(x, mode)
    np.testing.assert_allclose(result.Q, expected.Q, atol=1e-12)
    np.testing.assert_allclose(result.R, expected.R, atol=1e-12)
    assert_same_bits(ib.linalg.qr(ib.asarray(x), mode="r"), result.R[..., : min(shape[-2:]), :])


@pytest.mark.parametrize("size", [4, 35])
def test_a_triangular_matrix_is_its_own_r(size):
    x = np.triu(random_matrix((size, size), FLOAT32))
    x[:, 2] = 0
    q, r = ib.linalg.qr(ib.asarray(x))
    np.testing.assert_array_equal(q, np.eye(size))
    np.testing.assert_array_equal(r, x)


@pytest.mark.parametrize("rows", [6, 40])
def test_the_scale_of_a_column_changes_only_its_exponents(rows):
    x, scales = random_matrix((rows, 4), FLOAT32), np.ldexp(np.float32(1), [120, -110, 0, 60])
    plain, scaled = ib.linalg.qr(ib.asarray(x)), ib.linalg.qr(ib.asarray(x * scales))
    assert_same_bits(scaled.Q, plain.Q)
    assert_same_bits(scaled.R, np.asarray(plain.R) * scales)


def test_small_rows_and_subnormal_matrices_keep_their_accuracy():
    graded = np.array([[1, 1], [1e-25, 2e-25], [1e-25, 3e-25]], FLOAT32)
    for x in (graded, np.array([[3, 1], [4, 2]], FLOAT32) * np.float32(2**-135)):
        np.testing.assert_allclose(ib.linalg.qr(ib.asarray(x)).R, np.linalg.qr(wide(x)).R, rtol=1e-3)


@pytest.mark.parametrize("shape", [(5, 4), (40, 3)], ids=str)
def test_a_matrix_has_its_bits_in_any_batch_and_layout(device, shape):
    xs = random_matrix((2, 19, *shape), FLOAT32)
    xs[1, 16] = np.nan
    batched = ib.linalg.qr(ib.asarray(xs, device=device))
    for layout in ("rows", "columns", "backwards"):
        for alone, among in zip(ib.linalg.qr(laid_out(xs[1, 17], device, layout)), batched, strict=True):
            assert_same_bits(alone, among[1, 17], layout)


@pytest.mark.parametrize("shape", [(4, 4), (34, 4)], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_column_that_is_not_finite_gives_nan_from_there_on(device, shape, bad):
    x = random_matrix(shape, FLOAT32)
    x[1, 2] = bad
    check_bits(x, device)
    r = np.asarray(ib.linalg.qr(ib.asarray(x, device=device), mode="r"))
    assert np.isfinite(r[:, :2]).all()
    assert np.isnan(r[2, 2:]).all()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (0, 4, 3), (2, 3, 0)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_empty_matrices_follow_numpy(shape, mode):
    x = np.zeros(shape, FLOAT32)
    actual, expected = ib.linalg.qr(ib.asarray(x), mode=mode), np.linalg.qr(x, mode)
    for ours, theirs in zip(*(([actual], [expected]) if mode == "r" else (actual, expected)), strict=True):
        assert_same_bits(ours, theirs)


def test_small_matrices_take_one_launch(device):
    x = ib.asarray(random_matrix((50, 8, 8), FLOAT32), device=device)
    with ib.profile() as profile:
        ib.eval(*ib.linalg.qr(x))
    assert [row.count for row in profile.kernels] == [1]


@pytest.mark.parametrize("shape", [(2, 6, 4), (45, 40)], ids=str)
def test_packed_reflectors_form_and_apply_q(shape):
    x, c = random_matrix(shape, COMPLEX128), random_matrix((*shape[:-1], 3), COMPLEX128)
    packed, taus = ib._core._packed_qr(ib.asarray(x))
    np.testing.assert_allclose(packed.mT, np.linalg.qr(x, "raw")[0], atol=1e-12)
    np.testing.assert_allclose(taus, np.linalg.qr(x, "raw")[1], atol=1e-12)
    np.testing.assert_allclose(ib._core._householder_product(packed, taus), np.linalg.qr(x).Q, atol=1e-12)
    q = np.linalg.qr(x, "complete").Q
    for is_adjoint, expected in [(False, q @ c), (True, adjoint(q) @ c)]:
        product = ib._core._apply_reflectors(packed, taus, ib.asarray(c), is_adjoint)
        np.testing.assert_allclose(product, expected, atol=1e-12)
        assert_same_bits(
            ib._core._apply_reflectors(packed, taus, ib.asarray(c[..., 1:2]), is_adjoint), product[..., 1:2]
        )


def test_it_can_be_compiled():
    compiled = ib.compile(lambda x: ib.linalg.qr(x * 2).Q)
    for seed in range(3):
        x = ib.asarray(random_matrix((40, 3), FLOAT32, seed))
        assert_same_bits(compiled(x), ib.linalg.qr(x * 2).Q)


def test_bad_arguments_are_refused():
    assert ib.linalg.qr(ib.asarray([[3], [4]])).R.tolist() == [[-5.0]]
    with pytest.raises(ib.linalg.LinAlgError, match=r"qr: takes matrices.*\(3,\)"):
        ib.linalg.qr(ib.ones(3))
    with pytest.raises(TypeError, match="qr: does not take bfloat16"):
        ib.linalg.qr(ib.ones((3, 3), dtype=ib.bfloat16))
    with pytest.raises(ValueError, match="qr: mode is 'raw'"):
        ib.linalg.qr(ib.ones((3, 3)), mode="raw")
    with pytest.raises(TypeError, match="qr: takes an isobit array"):
        ib.linalg.qr(np.ones((3, 3)))


@pytest.mark.skipif(not HAS_CUDA, reason="ISOBIT_TEST_DEVICES does not name cuda")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2100, 2100), FLOAT32),
        ((8000, 70), FLOAT64),
        ((16_000, 40), FLOAT32),
        ((3, 700, 300), COMPLEX64),
        ((4000, 33), COMPLEX128),
        ((200_000, 33), FLOAT32),
    ],
    ids=str,
)
def test_large_matrices_have_the_cpus_bits_on_a_card(shape, dtype):
    x = random_matrix(shape, dtype)
    on_card = ib.linalg.qr(ib.asarray(x, device="cuda"))
    for actual, expected in zip(on_card, ib.linalg.qr(ib.asarray(x)), strict=True):
        assert_same_bits(actual, expected)
    check_ratios(x, *map(np.asarray, on_card))
