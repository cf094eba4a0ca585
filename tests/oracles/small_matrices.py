"""NumPy models of the bits of `det` and `svd` inside a kernel. Each takes a stack of matrices."""

import functools
import itertools

import numpy as np
from oracles.products import fma
from oracles.reference import quiet
from oracles.triangular import canonical, lu_factor

SWEEPS = 8


@quiet
def det(x):
    side = x.shape[-1]
    if side > 3:
        factors = map(lu_factor, x)
        signed = (np.where(pivots == np.arange(side), np.diag(lu), -np.diag(lu)) for lu, pivots in factors)
        return np.array([functools.reduce(np.multiply, diagonal) for diagonal in signed])

    def minor(p, q):
        return x[:, -2, p] * x[:, -1, q] - x[:, -2, q] * x[:, -1, p]

    if side == 3:
        return x[:, 0, 0] * minor(1, 2) + x[:, 0, 1] * minor(2, 0) + x[:, 0, 2] * minor(0, 1)
    return minor(0, 1) if side == 2 else x[:, 0, 0]


def dot(a, b):
    total = a[:, 0] * b[:, 0]
    for i in range(1, a.shape[1]):
        total = fma(a[:, i], b[:, i], total)
    return total


def onto_axis(x, y):
    squares = fma(x, x, y * y)
    is_tiny = squares < 64 * np.finfo(x.dtype).tiny
    scale = 1 / np.sqrt(squares)
    return np.where(is_tiny, 1, x * scale)[:, None], np.where(is_tiny, 0, y * scale)[:, None]


def turn(rotation, m, p, q, where=True):
    """Rotates columns p and q of each matrix."""
    x, y = m[:, :, p], m[:, :, q]
    cosine, sine = (np.broadcast_to(each, x.shape) for each in rotation)
    turned = np.stack([fma(cosine, x, sine * y), fma(cosine, y, -(sine * x))], axis=-1)
    m[:, :, [p, q]] = np.where(np.reshape(where, (-1, 1, 1)), turned, m[:, :, [p, q]])


def orthogonalise(b, v, p, q, tolerance=None):
    first, second, mixed = (dot(b[:, :, i], b[:, :, j]) for i, j in ((p, p), (q, q), (p, q)))
    gap, twice = first - second, mixed + mixed
    rotation = onto_axis(abs(gap) + np.sqrt(fma(gap, gap, twice * twice)), np.where(gap < 0, -twice, twice))
    for m in (b, v):
        turn(rotation, m, p, q, tolerance is None or mixed * mixed > tolerance * np.maximum(first, second))


def sort_columns(b, v, pairs):
    lengths = np.stack([dot(b[:, :, k], b[:, :, k]) for k in range(b.shape[1])], axis=1)
    for p, q in pairs:
        at = lengths[:, p] < lengths[:, q]
        lengths[at, p], lengths[at, q] = lengths[at, q], lengths[at, p]
        for m in (b, v):
            m[at, :, p], m[at, :, q] = m[at, :, q], -m[at, :, p]


@quiet
def svd(x):
    """The matrices are finite."""
    side, info = x.shape[-1], np.finfo(x.dtype)
    pairs = list(itertools.combinations(range(side), 2))
    largest = abs(x).max(axis=(1, 2), keepdims=True)
    lift = np.where(largest < 2.0**-64, 2.0**64, 1).astype(x.dtype)
    exponent = np.where(largest > 0, np.frexp(largest * lift)[1] - 1, info.minexp)
    unit = np.ldexp(np.ones_like(lift), np.clip(exponent, info.minexp, -info.minexp))
    b = x * lift * (1 / unit)
    u, v = (np.tile(np.eye(side, dtype=x.dtype), (len(x), 1, 1)) for _ in range(2))
    flat = b.reshape(len(x), -1)
    tolerance = None if side == 2 else dot(flat, flat) * info.eps**2
    for p, q in pairs if side == 2 else pairs * SWEEPS:
        orthogonalise(b, v, p, q, tolerance)
    sort_columns(b, v, pairs)
    for k, i in pairs:
        rotation = onto_axis(b[:, k, k], b[:, i, k])
        turn(rotation, b.mT[:, k:], k, i)
        turn(rotation, u, k, i)
    diagonal = b.diagonal(axis1=1, axis2=2)
    s = np.minimum.accumulate(abs(diagonal), axis=1) * unit[:, 0] / lift[:, 0]
    return canonical(np.where(diagonal[:, None] < 0, -u, u)), s, v.mT
