"""Cholesky and LU factors, their solvers, and determinants."""

import numpy as np
import pytest
from oracles import triangular as model
from support.arrays import assert_same_bits, ib_dtype
from support.hard_matrices import (
    DTYPES,
    KINDS,
    PASSING_RATIO,
    adjoint,
    hard_hermitian,
    hard_matrix,
    norm,
    random_matrix,
    residual_ratio,
    wide,
)
from support.matrices import laid_out

import isobit as ib
from isobit import linalg


def gaussian(dtype, *shape):
    return random_matrix(shape, dtype)


def definite(dtype, *shape):
    x = gaussian(dtype, *shape)
    return (x + adjoint(x) + 8 * shape[-1] ** 0.5 * np.eye(shape[-1])).astype(dtype)


def on(device, *arrays):
    return [ib.asarray(x, device=device) for x in arrays]


def check_bits(device, dtype, size):
    a, s, b = gaussian(dtype, size, size), definite(dtype, size, size), gaussian(dtype, size, 3)
    own_a, own_s, own_b = on(device, a, s, b)
    factor, own_factor = model.cholesky(s), linalg.cholesky(own_s)
    assert_same_bits(own_factor, factor, "cholesky")
    assert_same_bits(linalg.cholesky_solve(own_factor, own_b), model.cholesky_solve(factor, b), "cholesky_solve")
    (lu, pivots), factors = model.lu_factor(a), linalg.lu_factor(own_a)
    assert_same_bits(factors.lu, lu, "lu")
    assert_same_bits(factors.pivots, pivots, "pivots")
    assert_same_bits(linalg.lu_solve(factors, own_b), model.lu_solve(lu, pivots, b), "lu_solve")
    assert_same_bits(linalg.lu_solve(factors, own_b, adjoint=True), model.lu_solve(lu, pivots, b, True), "adjoint")
    if size < 50:
        assert_same_bits(linalg.solve(own_a, own_b), model.lu_solve(lu, pivots, b), "solve")
        assert_same_bits(linalg.det(own_a), model.det(a), "det")


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "size"), [("float32", 3), ("complex128", 19)])
def test_bits_of_small_matrices(any_device, dtype, size):
    check_bits(any_device, dtype, size)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_bits_past_the_first_block(device):
    check_bits(device, "float32", 133)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 4, 8, 9, 33, 128, 150])
def test_bits_of_every_dtype(compiled_device, dtype, size):
    check_bits(compiled_device, dtype, size)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(700, 700), (3, 300, 300), (9000, 140), (2500, 2500), (140, 3000), (500, 8, 8)])
def test_large_matrices_have_the_cpus_bits(compiled_device, dtype, shape):
    def results(device):
        (a,) = on(device, gaussian(dtype, *shape))
        if shape[-1] != shape[-2]:
            return linalg.lu_factor(a)
        (s,) = on(device, definite(dtype, *shape))
        return linalg.cholesky(s), linalg.solve(a, s[..., :1]), linalg.inv(a), *linalg.slogdet(a)

    for own, expected in zip(results(compiled_device), results("cpu"), strict=True):
        assert_same_bits(own, expected)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("shape", [(300, 5), (5, 40)])
def test_factors_of_rectangles(device, shape):
    a = gaussian("float32", *shape)
    for own, expected in zip(linalg.lu_factor(*on(device, a)), model.lu_factor(a), strict=True):
        assert_same_bits(own, expected)


def test_columns_too_long_for_shared_memory():
    a = gaussian("complex128", 1100, 9)
    for own, expected in zip(linalg.lu_factor(*on("interp-warp64", a)), model.lu_factor(a), strict=True):
        assert_same_bits(own, expected)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("upper", [False, True])
def test_only_one_triangle_is_read_in_any_layout(device, upper):
    s, b = definite("complex128", 19, 19), gaussian("complex128", 19, 3)
    is_read = np.tri(19, dtype=bool).T if upper else np.tri(19, dtype=bool)
    spoilt = np.where(is_read, s, np.nan)
    sides = laid_out(b, device, "backwards")
    solution = linalg.solve_triangular(laid_out(spoilt, device, "columns"), sides, upper=upper)
    assert_same_bits(solution, model.solve_triangular(s, b, upper))
    spoilt.imag[np.diag_indices(19)] = np.nan
    assert_same_bits(linalg.cholesky(laid_out(spoilt, device, "inset"), upper=upper), model.cholesky(s, upper))
    np.fill_diagonal(spoilt, 0)
    solution = linalg.solve_triangular(laid_out(spoilt, device, "backwards"), sides, upper=upper, unit_diagonal=True)
    assert_same_bits(solution, model.solve_triangular(s, b, upper, True))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("count", "size"), [(67, 3), (3, 10)])
def test_a_matrix_and_a_column_have_their_own_bits(device, count, size):
    a, b = on(device, definite("float32", count, size, size), gaussian("float32", count, size, 17))
    together = linalg.solve(a, b)
    assert_same_bits(linalg.solve(a, b[..., 15:]), together[..., 15:])
    assert_same_bits(linalg.solve(a[-1], b[-1, :, 16]), together[-1, :, 16])
    assert_same_bits(linalg.inv(a)[-1], linalg.solve(a[-1], ib.eye(size, dtype=a.dtype, device=device)))
    for function in linalg.cholesky, linalg.det:
        assert_same_bits(function(a)[-1], function(a[-1]))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("size", [3, 10])
def test_ties_zeros_and_numbers_that_are_not_finite(device, size):
    a = np.random.default_rng(size).choice(np.float32([-1, 1, 0, -0.0]), (5, size, size))
    a[1, :, 1], a[2, 1, 0], a[3, 1, 1], a[4] = 0, -np.nan, np.inf, np.nan
    (own,) = on(device, a)
    lu, pivots = zip(*map(model.lu_factor, a), strict=True)
    assert_same_bits(linalg.lu_factor(own).lu, np.stack(lu))
    assert_same_bits(linalg.lu_factor(own).pivots, np.stack(pivots))
    assert_same_bits(linalg.det(own), np.stack([model.det(x) for x in a]))
    assert np.isnan(np.asarray(linalg.inv(own[4]))).all()


def test_batches_broadcast():
    a, b = gaussian("float64", 2, 1, 3, 4, 4), gaussian("float64", 5, 1, 4, 2)
    with ib.options(jit="never"):
        np.testing.assert_allclose(linalg.solve(*on("cpu", a, b)), np.linalg.solve(a, b))
        vectors = linalg.solve(*on("cpu", a, b[0, 0, :, 0]))
        np.testing.assert_allclose(vectors, np.linalg.solve(a, b[0, 0, :, :1])[..., 0])


def test_a_shared_matrix_is_not_copied():
    a, b = on("cpu", definite("float32", 2, 1, 100, 100), gaussian("float32", 300, 100, 1))
    before = ib.stats().allocated_bytes
    ib.eval(linalg.solve_triangular(a, b, upper=False))
    assert ib.stats().allocated_bytes - before < 4 * (2 * 300 * 100 * 4)


# Accuracy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 133), ("complex128", 19)]
    + [pytest.param(dtype, size, marks=pytest.mark.exhaustive) for dtype in DTYPES for size in (4, 700)],
)
def test_lapacks_ratios(kind, dtype, size):
    def check_solution(name, a, solve, b=None):
        b = a @ gaussian(dtype, size, 3) / size if b is None else b
        x = wide(solve(ib.asarray(b)))
        ratios[name] = norm(wide(a) @ x - b) / norm(a) / norm(x) / eps

    eps = float(np.finfo(dtype).eps)
    a, s = hard_matrix(kind, size, size, dtype), hard_hermitian(kind, size, dtype, definite=True)
    # This much keeps rounding from making it indefinite.
    s += np.diag(np.diagonal(s)) * (4 * size * eps)
    factors, factor = linalg.lu_factor(ib.asarray(a)), linalg.cholesky(ib.asarray(s))
    lu, rows = np.asarray(factors.lu), model.pivoted_rows(np.asarray(factors.pivots), size)
    ratios = {
        "lu": residual_ratio((np.tril(lu, -1) + np.eye(size)) @ wide(np.triu(lu)) - a[rows], a),
        "cholesky": residual_ratio(wide(factor) @ adjoint(wide(factor)) - s, s),
    }
    check_solution("cholesky_solve", s, lambda b: linalg.cholesky_solve(factor, b))
    if np.diagonal(lu).all():
        check_solution("solve_triangular", np.triu(lu), lambda b: linalg.solve_triangular(factors.lu, b, upper=True))
        check_solution("solve", a, lambda b: linalg.solve(ib.asarray(a), b))
        check_solution("inv", a, lambda _: linalg.inv(ib.asarray(a)), np.eye(size))
    assert all(ratio < PASSING_RATIO for ratio in ratios.values()), ratios


@pytest.mark.parametrize("dtype", DTYPES)
def test_determinants(dtype):
    a = gaussian(dtype, 4, 6, 6)
    tolerance = 1e3 * np.finfo(dtype).eps
    with ib.options(jit="never"):
        np.testing.assert_allclose(linalg.det(ib.asarray(a)), np.linalg.det(a), rtol=tolerance)
        for scale in np.finfo(dtype).max / 100, np.finfo(dtype).tiny * 1e6, 1:
            sign, logarithm = linalg.slogdet(ib.asarray(a * scale))
            expected = np.linalg.slogdet(a)
            np.testing.assert_allclose(sign, expected.sign, rtol=tolerance)
            np.testing.assert_allclose(logarithm, expected.logabsdet + 6 * np.log(scale), rtol=tolerance)
            assert logarithm.dtype == ib_dtype(np.finfo(dtype).dtype)
        sign, logarithm = linalg.slogdet(ib.zeros((3, 3), dtype=ib_dtype(np.dtype(dtype))))
        assert (sign.item(), logarithm.item()) == (0, -np.inf)


def test_a_determinant_does_not_overflow_on_the_way():
    def det(*diagonal):
        return linalg.det(ib.asarray(np.diag(np.float32(diagonal)))).item()

    with ib.options(jit="never"):
        assert det(2.0**120, 2.0**120, 2.0**-140, -(2.0**-99)) == -2
        assert (det(*[2.0**120] * 4), det(*[2.0**-120] * 4), det(2.0**-70, 2.0**-79)) == (np.inf, 0, 2.0**-149)


# Errors

FAILING = {
    "cholesky": linalg.cholesky,
    "cholesky_solve": lambda a: linalg.cholesky_solve(a, a),
    "inv": linalg.inv,
    "lu_solve": lambda a: linalg.lu_solve(linalg.lu_factor(a), a),
    "solve": lambda a: linalg.solve(a, a),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a, upper=True),
}


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("name", FAILING)
def test_the_first_bad_matrix_is_named_when_the_result_is_read(device, name, size):
    a = definite("float32", 2, 3, size, size)
    a[1, 1:, 1] = a[1, 1:, :, 1] = 0
    (own,) = on(device, a)
    fault = "not positive definite" if name == "cholesky" else "singular"
    with ib.options(jit="never"):
        result = FAILING[name](own) + 1
        with pytest.raises(linalg.LinAlgError, match=f"{name}: matrix 4 of the 6 in the batch is {fault}"):
            result.tolist()
        with pytest.raises(ValueError, match=f"{name}: the matrix is {fault}"):
            FAILING[name](own[1, 2]).tolist()
        assert np.isfinite(np.asarray(FAILING[name](own[0]))).all()


def test_equal_rows_are_found_singular_and_nan_indefinite():
    a = gaussian("float32", 20, 20)
    a[17] = a[2]
    with pytest.raises(linalg.LinAlgError):
        linalg.inv(ib.asarray(a)).tolist()
    with pytest.raises(linalg.LinAlgError):
        linalg.cholesky(ib.full((3, 3), np.nan)).tolist()


def test_a_replay_checks_each_call():
    inverse = ib.compile(linalg.inv)
    for _ in range(2):
        assert inverse(2 * ib.eye(3)).tolist() == (np.eye(3) / 2).tolist()
        with pytest.raises(linalg.LinAlgError, match="singular"):
            inverse(0 * ib.eye(3)).tolist()


def test_a_result_that_is_never_read_is_freed():
    before = ib.stats().live_bytes
    for function in FAILING.values():
        function(ib.asarray(definite("float32", 3, 3)))
    assert ib.stats().live_bytes <= before


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty_inputs_follow_numpy(shape):
    a = np.ones(shape, np.float32)
    own = ib.asarray(a)
    for name in "cholesky", "inv", "det":
        assert_same_bits(getattr(linalg, name)(own), getattr(np.linalg, name)(a), name)
    for actual, expected in zip(linalg.slogdet(own), np.linalg.slogdet(a), strict=True):
        assert_same_bits(actual, expected)
    assert all(function(own).shape == shape for function in FAILING.values())
    assert linalg.solve(ib.eye(3), ib.ones((3, 0))).shape == (3, 0)
    assert linalg.lu_factor(ib.ones((2, 0, 3))).pivots.shape == (2, 0)


def test_dtypes_promote_and_operands_stay():
    a, b = ib.asarray([[2, 0], [0, 4]]), ib.asarray([1j, 2], dtype=ib.complex128)
    assert linalg.inv(a).dtype == ib.asarray(1.0).dtype
    assert linalg.solve_triangular(a, b, upper=True).tolist() == [0.5j, 0.5]
    assert b.tolist() == [1j, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: linalg.inv(x[:2]), linalg.LinAlgError, "inv: takes square matrices"),
        (lambda x: linalg.det(x[0]), linalg.LinAlgError, "det: takes matrices"),
        (lambda x: linalg.cholesky(ib.astype(x, ib.float16)), TypeError, "convert the matrices to float32"),
        (lambda x: linalg.cholesky(np.eye(3)), TypeError, "takes an isobit array"),
        (lambda x: linalg.solve(x, x[:2]), ValueError, r"shape \(2, 3\) do not fit"),
        (lambda x: linalg.solve(x, x[0, 0]), ValueError, "do not fit"),
        (lambda x: linalg.solve(ib.stack([x] * 2), ib.stack([x] * 3)), ValueError, "do not broadcast"),
        (lambda x: linalg.lu_solve(x, x), TypeError, "give the pair"),
        (lambda x: linalg.lu_solve((x, x[0]), x), TypeError, "the pivots are float32"),
        (lambda x: linalg.lu_solve((x, ib.arange(2)), x), ValueError, "the pivots have the shape"),
        (lambda x: linalg.lu_solve((x, ib.arange(1, 4)), x).tolist(), IndexError, "pivot 3 names none of the 3 rows"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.eye(3))
