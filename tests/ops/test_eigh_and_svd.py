"""eigh, svd and the functions that use them: LAPACK's ratios, the bits of the models, and the rules for odd input."""

import numpy as np
import pytest
from oracles import spectral
from support.arrays import assert_same_bits
from support.hard_matrices import (
    DTYPES,
    KINDS,
    PASSING_RATIO,
    adjoint,
    hard_hermitian,
    hard_matrix,
    orthogonality_ratio,
    random_matrix,
    residual_ratio,
    wide,
)

import isobit as ib
from isobit import linalg

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = DTYPES


@pytest.fixture
def interpreted():
    """For kernels that would take longer to compile than to interpret."""
    with ib.options(jit="auto"):
        yield


def on_host(results):
    return [np.asarray(x) for x in results]


def assert_each_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_bits(ours, np.asarray(theirs))


def assert_leaders_are_positive(vectors):
    """Rounding may have put the leader just behind another element."""
    is_leader = abs(vectors) >= abs(vectors).max(-2, keepdims=True) * (1 - 8 * np.finfo(vectors.dtype).eps)
    assert (is_leader & (vectors.real > 0) & (vectors.imag == 0)).any(-2).all()


def check_eigh(matrices):
    values, vectors = on_host(linalg.eigh(ib.asarray(matrices)))
    assert_same_bits(linalg.eigvalsh(ib.asarray(matrices)), values)
    assert (values[:, 1:] >= values[:, :-1]).all()
    assert_leaders_are_positive(vectors)
    for a, w, v in zip(matrices, values, vectors, strict=True):
        assert residual_ratio(wide(v) * w @ adjoint(wide(v)) - a, a) < PASSING_RATIO
        assert orthogonality_ratio(v) < PASSING_RATIO


def check_svd(matrices, full_matrices=True):
    left, values, right = on_host(linalg.svd(ib.asarray(matrices), full_matrices=full_matrices))
    (rows, columns), k = matrices.shape[1:], min(matrices.shape[1:])
    assert (left.shape[1:], right.shape[1:]) == (
        ((rows, rows), (columns, columns)) if full_matrices else ((rows, k), (k, columns))
    )
    assert_same_bits(linalg.svdvals(ib.asarray(matrices)), values)
    assert (values[:, 1:] <= values[:, :-1]).all() and not np.signbit(values).any()
    assert_leaders_are_positive(left if rows < columns else adjoint(right))
    for a, u, s, vh in zip(matrices, left, values, right, strict=True):
        assert residual_ratio(wide(u[:, :k]) * s @ wide(vh[:k]) - a, a) < PASSING_RATIO
        assert max(orthogonality_ratio(u), orthogonality_ratio(adjoint(vh))) < PASSING_RATIO


def structured(size, dtype):
    """Symmetric matrices that deflate in every way: equal and nearly equal values, blocks, and exact zeros."""
    steps, ones = np.arange(size), np.ones(size - 1)
    glue = np.where(steps[1:] % 7 == 0, np.sqrt(np.finfo(dtype).eps), 1)
    tridiagonals = [(0 * steps, 0 * ones), (1 + 0 * steps, 0 * ones), (steps % 3 - 1, 0 * ones), (0 * steps, ones)]
    tridiagonals += [(2 + 0 * steps, -ones), (abs(steps - size // 2), ones), (abs(steps % 7 - 3), glue)]
    matrices = [np.diag(d) + np.diag(e, 1) + np.diag(e, -1) for d, e in tridiagonals]
    return np.array([*matrices, np.eye(size)[::-1], 1 / (1 + steps + steps[:, None])], dtype)


@pytest.mark.parametrize(
    ("size", "dtype"),
    [(1, FLOAT32), (3, FLOAT32), (32, FLOAT32), (17, COMPLEX128), (33, FLOAT32), (70, FLOAT32)],
)
def test_eigh_meets_lapacks_ratios(size, dtype):
    check_eigh(np.array([*(hard_hermitian(kind, size, dtype) for kind in KINDS), *structured(size, dtype)]))


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [(1, 1, FLOAT32), (2, 4, FLOAT32), (32, 32, FLOAT32), (17, 9, COMPLEX128), (70, 70, FLOAT32)],
)
def test_svd_meets_lapacks_ratios(rows, columns, dtype):
    symmetric = structured(max(rows, columns), dtype)[:, :rows, :columns]
    check_svd(np.array([*(hard_matrix(kind, rows, columns, dtype) for kind in KINDS), *symmetric, *np.triu(symmetric)]))


@pytest.mark.parametrize(("rows", "columns", "full_matrices"), [(40, 3, False), (3, 40, True)])
@pytest.mark.usefixtures("interpreted")
def test_a_long_matrix_goes_through_qr(rows, columns, full_matrices):
    check_svd(np.array([hard_matrix(kind, rows, columns, FLOAT32) for kind in KINDS]), full_matrices)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 5, 8, 13, 30, 32, 33, 64, 65, 129, 200, 300, 520])
def test_every_dtype_and_size_meets_the_ratios(size, dtype):
    symmetric = structured(size, dtype)
    check_eigh(np.array([*(hard_hermitian(kind, size, dtype) for kind in KINDS), *symmetric]))
    check_svd(np.array([*(hard_matrix(kind, size, size, dtype) for kind in KINDS), *symmetric, *np.triu(symmetric)]))
    for rows, columns, full_matrices in [(2 * size, size, False), (size // 2, size, True)]:
        check_svd(np.array([hard_matrix(kind, rows, columns, dtype) for kind in KINDS]), full_matrices)


@pytest.mark.parametrize(("size", "dtype"), [(3, FLOAT32), (6, COMPLEX64)])
@pytest.mark.exhaustive_on_opencl
def test_small_matrices_have_the_models_bits(device, size, dtype):
    kinds = ["random", "deficient", "small"]
    hermitian = np.array([hard_hermitian(kind, size, dtype) for kind in kinds])
    general = np.array([hard_matrix(kind, size, size - 1, dtype) for kind in kinds])
    for function, model, matrices in [(linalg.eigh, spectral.eigh, hermitian), (linalg.svd, spectral.svd, general)]:
        assert_each_same(function(ib.asarray(matrices, device=device)), zip(*map(model, matrices), strict=True))


def test_larger_matrices_have_the_models_bits():
    hermitian, general = hard_hermitian("clustered", 33, FLOAT32), hard_matrix("deficient", 33, 33, FLOAT32)
    assert_each_same(linalg.eigh(ib.asarray(hermitian)), spectral.eigh(hermitian))
    assert_each_same(linalg.svd(ib.asarray(general)), spectral.svd(general))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("size", "dtype"), [(9, FLOAT64), (32, FLOAT32), (31, COMPLEX128), (70, COMPLEX64), (290, FLOAT32)]
)
@pytest.mark.parametrize("kind", ["random", "clustered", "ones"])
def test_more_matrices_have_the_models_bits(compiled_device, kind, size, dtype):
    hermitian, general = hard_hermitian(kind, size, dtype), hard_matrix(kind, size, size, dtype)
    assert_each_same(linalg.eigh(ib.asarray(hermitian, device=compiled_device)), spectral.eigh(hermitian))
    assert_each_same(linalg.svd(ib.asarray(general, device=compiled_device)), spectral.svd(general))


@pytest.mark.parametrize("size", [3, 33])
@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
def test_a_matrix_has_its_bits_beside_any_others_and_one_that_is_not_finite_gives_nan(function, size):
    matrices = np.array([hard_hermitian(kind, size, FLOAT32) for kind in KINDS])
    matrices[1, 2, 1], matrices[2, 0, 0] = np.nan, -np.inf
    together = on_host(function(ib.asarray(matrices.reshape(3, 3, size, size))))
    for number, matrix in enumerate(matrices):
        alone = function(ib.asarray(matrix.T.copy()).T)
        assert_each_same(alone, [x[divmod(number, 3)] for x in together])
        assert all((np.isnan(x) == (number in (1, 2))).all() for x in on_host(alone))


@pytest.mark.parametrize("size", [17, pytest.param(31, marks=pytest.mark.slow)])
@pytest.mark.usefixtures("interpreted")
def test_eigh_reads_one_triangle_and_the_real_parts_of_the_diagonal(size):
    a = hard_hermitian("random", size, COMPLEX128)
    lower = np.where(np.tri(size, dtype=bool), a + 1j * np.eye(size), np.nan)
    expected = on_host(linalg.eigh(ib.asarray(a)))
    assert_each_same(linalg.eigh(ib.asarray(lower)), expected)
    for ours, theirs in zip(linalg.eigh(ib.asarray(adjoint(lower)), UPLO="U"), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("size", [3, 33])
@pytest.mark.usefixtures("interpreted")
def test_a_diagonal_matrix_is_decomposed_exactly(size):
    diagonal = np.geomspace(1e12, 1e-12, size).astype(FLOAT32)
    assert_same_bits(linalg.svdvals(ib.asarray(np.diag(-diagonal))), diagonal)
    assert_same_bits(linalg.eigvalsh(ib.asarray(np.diag(-diagonal))), -diagonal)
    assert_same_bits(linalg.eigh(ib.eye(size)).eigenvectors, np.eye(size, dtype=FLOAT32))


@pytest.mark.parametrize(("function", "shape"), [(linalg.eigh, (50, 32, 32)), (linalg.svd, (50, 30, 20))])
def test_small_matrices_take_one_launch(function, shape):
    x = ib.asarray(random_matrix(shape, FLOAT32), copy=True)
    with ib.profile() as profile:
        ib.eval(*function(x))
    assert [(row.name, row.count) for row in profile.kernels] == [("jacobi", 1)]


def test_a_compiled_function_has_the_same_bits():
    compiled = ib.compile(lambda x: tuple(linalg.eigh(x)))
    for seed in range(2):
        x = ib.asarray(hard_hermitian("random", 33, FLOAT32, seed))
        assert_each_same(compiled(x), linalg.eigh(x))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 3), (3, 0)])
@pytest.mark.usefixtures("interpreted")
def test_empty_matrices_follow_numpy(shape):
    x = np.ones(shape, COMPLEX64)
    calls = [("svd", {}), ("svd", {"full_matrices": False}), ("svdvals", {}), ("pinv", {})]
    for name, keywords in calls + [("eigh", {}), ("eigvalsh", {})] * (shape[-1] == shape[-2]):
        ours, theirs = getattr(linalg, name)(ib.asarray(x), **keywords), getattr(np.linalg, name)(x, **keywords)
        assert_each_same(*(each if isinstance(each, tuple) else [each] for each in (ours, theirs)))
    assert_same_bits(linalg.matrix_rank(ib.asarray(x)), np.zeros(shape[:-2], np.int64))
    solution = linalg.lstsq(ib.asarray(x), ib.ones((shape[-2], 2))).solution
    assert_same_bits(solution, np.zeros((*shape[:-2], shape[-1], 2), COMPLEX64))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("rows", "columns"), [(17, 9), (9, 17)])
def test_pinv_lstsq_and_the_rank_are_numpys(rows, columns):
    a, b = hard_matrix("deficient", rows, columns, COMPLEX128), random_matrix((rows, 3), COMPLEX128)
    solution, residuals, rank, values = linalg.lstsq(ib.asarray(a), ib.asarray(b))
    np.testing.assert_allclose(solution, np.linalg.lstsq(a, b)[0], atol=1e-12)
    np.testing.assert_allclose(residuals, np.linalg.norm(b - a @ np.asarray(solution), axis=0) ** 2)
    np.testing.assert_allclose(linalg.pinv(ib.asarray(a)), np.linalg.pinv(a, 1e-14), atol=1e-12)
    assert int(rank) == int(linalg.matrix_rank(ib.asarray(a))) == 5
    assert_same_bits(values, np.asarray(linalg.svdvals(ib.asarray(a))))
    assert_same_bits(linalg.lstsq(ib.asarray(a), ib.asarray(b[:, 1])).solution, np.asarray(solution)[:, 1])


@pytest.mark.usefixtures("interpreted")
def test_tolerances_broadcast_with_the_batch():
    x = ib.asarray(np.array([np.diag([4, -2, 1e-9])] * 2, FLOAT32))
    assert linalg.matrix_rank(x).tolist() == [2, 2]
    assert linalg.matrix_rank(x, rtol=ib.asarray([0, 0.5]), hermitian=True).tolist() == [3, 1]
    assert linalg.matrix_rank(x, atol=ib.asarray([1e-10, 3])).tolist() == [3, 1]
    assert linalg.lstsq(x, ib.ones(3), rcond=ib.asarray([-1, 0])).rank.tolist() == [2, 3]
    assert linalg.pinv(x, hermitian=True).tolist() == [np.diag([0.25, -0.5, 0]).tolist()] * 2
    assert bool(ib.all(ib.isnan(linalg.pinv(x * np.nan))))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.eigh(ib.ones((2, 3))), linalg.LinAlgError, "eigh: takes square matrices"),
        (lambda: linalg.svd(ib.ones(3)), linalg.LinAlgError, "svd: takes matrices"),
        (lambda: linalg.eigvalsh(ib.eye(2), UPLO="X"), ValueError, "UPLO is 'X'"),
        (lambda: linalg.svdvals(ib.eye(2, dtype=ib.float16)), TypeError, "convert the matrices to float32"),
        (lambda: linalg.pinv(ib.ones((2, 3)), hermitian=True), linalg.LinAlgError, "pinv: takes square"),
        (lambda: linalg.pinv(ib.ones((2, 3, 3)), rtol=ib.ones(3)), ValueError, "pinv: "),
        (lambda: linalg.lstsq(ib.ones((2, 3)), ib.ones(3)), linalg.LinAlgError, "differ in their rows"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_singular_value_that_overflows_loses_no_rank(dtype):
    top = np.finfo(dtype).max
    host = (np.array([[[0.9, 0.3], [0.3, 0.9]]]) * [[[top]], [[1]]]).astype(dtype)
    with ib.options(jit="never"):
        a = ib.asarray(host)
        solution, _, rank, values = ib.linalg.lstsq(a, ib.asarray(host[..., :1]))
        assert rank.tolist() == ib.linalg.matrix_rank(a, hermitian=True).tolist() == [2, 2]
        assert ib.linalg.matrix_rank(a, atol=float(top) * 0.7).tolist() == [1, 0]
        np.testing.assert_allclose(values, [[np.inf, 0.6 * top], [1.2, 0.6]], rtol=1e-5)
        np.testing.assert_allclose(solution[..., 0], [[1, 0]] * 2, atol=1e-5)
        np.testing.assert_allclose(ib.linalg.pinv(a) @ a, [np.eye(2)] * 2, atol=1e-5)
