"""Eigenvalues and eigenvectors of general matrices: their bits, LAPACK's ratios, their order and their edges."""

import numpy as np
import pytest
from oracles import eig as model
from support.arrays import assert_same_bits
from support.hard_matrices import (
    DTYPES,
    KINDS,
    PASSING_RATIO,
    hard_hermitian,
    hard_matrix,
    random_matrix,
    residual_ratio,
    wide,
)
from support.matrices import laid_out

import isobit as ib

FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = DTYPES
SCALED = ["graded rows", "graded columns"]
# The golden suite has these kernels too.
pytestmark = pytest.mark.exhaustive_on_opencl


def stubborn_matrices(size):
    """They make plain shifts cycle, or have repeated eigenvalues, or lack eigenvectors."""
    x, shift, identity = random_matrix((size, size), FLOAT64), np.eye(size, k=1), np.eye(size)
    turn = np.linalg.qr(x).Q
    swaps = np.kron(np.eye(size // 2), [[0, 1], [1, 0]])
    couplings = np.diag(np.arange(size - 1) % 2, 1) - np.diag(np.arange(size - 1) % 2, -1)
    return {
        "cycle": np.roll(identity, 1, axis=0),
        "swaps": swaps + 1e-5 * couplings,
        "rotations": np.kron(np.eye(size // 2), [[0, -1], [1, 0]]),
        "orthogonal": turn,
        "skew": x - x.T,
        "skew tridiagonal": shift - shift.T,
        "jordan": shift + 2 * identity,
        "nilpotent": turn @ shift @ turn.T,
        "companion": np.vstack([-np.poly(np.linspace(1, 2, size))[1:], identity[:-1]]),
        "zero": 0 * x,
        "sparse": np.where(abs(x) > 1.2, x, 0),
    }


def check(x, values, vectors, what):
    assert residual_ratio(wide(x) @ wide(vectors) - wide(vectors) * values, x) < PASSING_RATIO, what
    assert residual_ratio(np.array([[wide(values).sum() - np.trace(wide(x))]]), x) < PASSING_RATIO, what
    tolerance = PASSING_RATIO * np.finfo(x.dtype).eps
    assert abs(np.linalg.norm(wide(vectors), axis=0) - 1).max() < tolerance, what
    assert (np.where(vectors.imag == 0, vectors.real, 0).max(axis=0) > abs(vectors).max(axis=0) - tolerance).all(), what
    assert (np.diff(values.real) >= 0).all(), what
    if x.dtype.kind == "f":
        upper = np.flatnonzero(values.imag > 0)
        np.testing.assert_array_equal(values[upper + 1], values[upper].conj(), what)
        np.testing.assert_array_equal(vectors[:, upper + 1], vectors[:, upper].conj(), what)
        assert np.count_nonzero(values.imag) == 2 * len(upper), what
        assert not vectors[:, values.imag == 0].imag.any(), what


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_bits_are_the_models(device, dtype):
    stubborn = stubborn_matrices(4)
    unbalanced = random_matrix((4, 4), dtype) * np.outer([1, 1e3, 1e-4, 1], [1, 1e-3, 1e4, 1])
    xs = np.array([unbalanced, *(stubborn[name] for name in ("cycle", "jordan", "sparse"))]).astype(dtype)
    for batch in (xs, random_matrix((1, 11 if dtype == FLOAT32 else 2, 11 if dtype == FLOAT32 else 2), dtype)):
        values, vectors = ib.linalg.eig(ib.asarray(batch, device=device))
        for i, x in enumerate(batch):
            expected = model.eig(x)
            assert_same_bits(values[i], expected[0], f"the eigenvalues of matrix {i}")
            assert_same_bits(vectors[i], expected[1], f"the eigenvectors of matrix {i}")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [2, 4, 10, 50])
def test_hard_matrices_meet_lapacks_ratios(size, dtype):
    named = {kind: hard_matrix(kind, size, size, dtype) for kind in KINDS if kind not in SCALED}
    named |= stubborn_matrices(size)
    named |= {f"hermitian, {kind}": hard_hermitian(kind, size, dtype) for kind in KINDS}
    xs = np.array(list(named.values())).astype(dtype)
    for name, x, values, vectors in zip(named, xs, *map(np.asarray, ib.linalg.eig(ib.asarray(xs))), strict=True):
        check(x, values, vectors, name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("kind", SCALED)
@pytest.mark.parametrize(("size", "count", "most_failures"), [(4, 100, 5), (40, 5, 0)])
def test_graded_rows_and_columns_mostly_meet_the_ratio_in_any_order(size, count, most_failures, kind, dtype):
    """Balancing makes errors small beside another matrix. LAPACK's own ratios on such matrices reach 1e14."""
    shuffle = np.random.default_rng(0).permutation(size)
    xs = np.array([hard_matrix(kind, size, size, dtype, seed)[np.ix_(shuffle, shuffle)] for seed in range(count)])
    values, vectors = map(wide, ib.linalg.eig(ib.asarray(xs)))
    ratios = map(residual_ratio, wide(xs) @ vectors - vectors * values[:, None], xs)
    assert sum(not ratio < PASSING_RATIO for ratio in ratios) <= most_failures


@pytest.mark.parametrize("dtype", [FLOAT64, COMPLEX128], ids=str)
def test_the_eigenvalues_are_numpys(dtype):
    x = random_matrix((30, 30), dtype)
    np.testing.assert_allclose(np.sort(ib.linalg.eig(ib.asarray(x)).eigenvalues), np.sort(np.linalg.eigvals(x)), 1e-11)


def test_the_eigenvalues_alone_have_the_same_bits(device):
    x = ib.asarray(np.array([random_matrix((6, 6), FLOAT32), stubborn_matrices(6)["sparse"]], FLOAT32), device=device)
    assert_same_bits(ib.linalg.eigvals(x), ib.linalg.eig(x).eigenvalues)


@pytest.mark.slow
def test_a_large_matrix_has_its_bits_alone_and_in_a_batch(compiled_device):
    """Alone, it takes a launch for each phase."""
    x = random_matrix((131, 131), FLOAT32)
    alone = ib.linalg.eig(ib.asarray(x, device=compiled_device))
    check(x, *map(np.asarray, alone), "alone")
    batch = np.zeros((256, 131, 131), FLOAT32)
    batch[1] = x
    assert_same_bits(alone.eigenvectors, ib.linalg.eig(ib.asarray(batch)).eigenvectors[1])


def test_the_order_and_the_phases():
    values, vectors = ib.linalg.eig(ib.asarray([[0.0, -2, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, -1]]))
    assert values.tolist() == [-1, 0, 2j, -2j]
    half = 0.5**0.5
    expected = [[0, 0, half, half], [0, 0, -1j * half, 1j * half], [0, 1, 0, 0], [1, 0, 0, 0]]
    np.testing.assert_allclose(vectors, expected, atol=1e-7)


def test_a_permuted_triangle_has_exact_eigenvalues():
    x, order = (
        np.tril(random_matrix((7, 7), FLOAT32), -1) + np.diag(np.float32([3, 3, 3, 3, 5, 7, 9])),
        [3, 0, 6, 2, 5, 1, 4],
    )
    assert ib.linalg.eig(ib.asarray(x[np.ix_(order, order)])).eigenvalues.tolist() == [3, 3, 3, 3, 5, 7, 9]


def test_balancing_keeps_the_eigenvalues_of_a_badly_scaled_matrix():
    x, scales = random_matrix((5, 5), FLOAT32), np.ldexp(np.float32(1), [-50, -20, 0, 30, 50])
    values = ib.linalg.eig(ib.asarray(x * scales / scales[:, None])).eigenvalues
    np.testing.assert_allclose(np.sort(values), np.sort(np.linalg.eigvals(wide(x))), atol=1e-5)


def test_each_matrix_converges_on_its_own_in_one_launch(device):
    xs = random_matrix((2, 2, 5, 5), FLOAT32)
    xs[0, 0, 1, 2], xs[1, 0, 4, 0] = np.nan, np.inf
    batch = ib.asarray(xs, device=device)
    with ib.profile() as profile:
        values, vectors = ib.linalg.eig(batch)
        ib.eval(values, vectors)
    assert [row.count for row in profile.kernels] == [1]
    assert_same_bits(values[0, 0], model.eig(xs[0, 0])[0])
    assert np.isnan(values[:, 0]).all()
    assert np.isnan(vectors[:, 0]).all()
    assert_same_bits(vectors[1, 1], ib.linalg.eig(laid_out(xs[1, 1], device, "inset")).eigenvectors)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (2, 1, 1)], ids=str)
def test_the_least_matrices_follow_numpy(shape):
    x = np.full(shape, 2.0)
    for ours, theirs in zip(ib.linalg.eig(ib.asarray(x)), np.linalg.eig(x), strict=True):
        assert_same_bits(ours, theirs.astype(COMPLEX128))
    assert ib.linalg.eigvals(ib.asarray(x)).shape == shape[:-1]


def test_bad_arguments_are_refused():
    with pytest.raises(ib.linalg.LinAlgError, match=r"eig: takes square matrices.*\(2, 3\)"):
        ib.linalg.eig(ib.ones((2, 3)))
    with pytest.raises(TypeError, match="eigvals: does not take float16"):
        ib.linalg.eigvals(ib.ones((2, 2), dtype=ib.float16))
