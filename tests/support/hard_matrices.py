"""Matrices that strain a factorisation, and LAPACK's ratios for judging one. A ratio below 30 passes."""

import numpy as np

DTYPES = [np.dtype(name) for name in ("float32", "float64", "complex64", "complex128")]
KINDS = ["random", "graded", "graded rows", "graded columns", "deficient", "ones", "clustered", "large", "small"]
PASSING_RATIO = 30


def random_matrix(shape, dtype, seed=0):
    """Normal elements. The shape may start with a batch."""
    rng = np.random.default_rng([seed, *shape])
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def wide(x):
    x = np.asarray(x)
    return x.astype(np.promote_types(x.dtype, np.float64))


def adjoint(x):
    return np.swapaxes(x, -1, -2).conj()


def orthonormal_columns(rows, columns, dtype, seed=0):
    return np.linalg.qr(wide(random_matrix((rows, columns), dtype, seed))).Q


def _spectrum(kind, count, eps):
    """Singular values, which descend from 1."""
    if kind == "graded":
        return np.geomspace(1, eps, count)
    if kind == "deficient":
        return np.where(np.arange(count) < count / 2, np.linspace(1, 0.1, count), 0)
    if kind == "clustered":
        return np.where(np.arange(count) < count / 2, 1, np.sqrt(eps)) * (1 - eps * (np.arange(count) % 3))
    return np.linspace(1, 0.1, count)


def _scale(kind, info):
    """The squares of large and of small elements are out of range."""
    return {"large": float(info.max * info.eps), "small": float(info.smallest_normal / info.eps)}.get(kind, 1.0)


def hard_matrix(kind, rows, columns, dtype, seed=0):
    """One of KINDS. "graded", "deficient" and "clustered" describe the singular values."""
    info, count = np.finfo(dtype), min(rows, columns)
    eps = float(info.eps)
    x = wide(random_matrix((rows, columns), dtype, seed))
    if kind in ("graded", "deficient", "clustered"):
        left, right = (
            orthonormal_columns(rows, count, dtype, seed),
            orthonormal_columns(columns, count, dtype, seed + 1),
        )
        x = left * _spectrum(kind, count, eps) @ adjoint(right)
    elif kind == "graded rows":
        x *= np.geomspace(1, eps**2, rows)[:, None]
    elif kind == "graded columns":
        x *= np.geomspace(eps**2, 1, columns)
    elif kind == "ones":
        x[...] = 1
    return (x * _scale(kind, info)).astype(dtype)


def hard_hermitian(kind, size, dtype, seed=0, definite=False):
    """The same kinds, exactly Hermitian. With `definite`, no eigenvalue is negative but for rounding."""
    info = np.finfo(dtype)
    eps = float(info.eps)
    vectors = orthonormal_columns(size, size, dtype, seed)
    signs = 1 if definite else np.random.default_rng(seed).choice([-1, 1], size)
    x = vectors * (signs * _spectrum(kind, size, eps)) @ adjoint(vectors)
    if kind in ("graded rows", "graded columns"):
        grades = np.geomspace(1, eps, size)[:: 1 if kind == "graded rows" else -1]
        x *= grades * grades[:, None]
    elif kind == "ones":
        x[...] = 1
    return ((x + adjoint(x)) / 2 * _scale(kind, info)).astype(dtype)


def norm(x):
    """The greatest sum of a column's magnitudes, over a whole batch."""
    return np.abs(wide(x)).sum(axis=-2).max(initial=0)


def residual_ratio(residual, a):
    """‖residual‖ / (max(rows, columns) · eps · ‖a‖). Compute the residual from `wide` operands."""
    info = np.finfo(a.dtype)
    return norm(residual) / max(norm(a), float(info.smallest_normal)) / (max(*a.shape[-2:], 1) * float(info.eps))


def orthogonality_ratio(q):
    """‖Qᴴ Q - I‖ / (rows · eps)."""
    q = np.asarray(q)
    return norm(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1])) / (max(q.shape[-2], 1) * float(np.finfo(q.dtype).eps))
