"""NumPy models of the bits of Cholesky and LU factors, of substitution and of determinants, for one matrix."""

import numpy as np
from oracles.products import fma, matmul
from oracles.reference import quiet
from support.arrays import COMPLEX, from_parts

BLOCK = 128


def blocks(size):
    return [(first, min(first + BLOCK, size)) for first in range(0, size, BLOCK)]


def per_part(function, x):
    return from_parts(function(x.real), function(x.imag)) if x.dtype in COMPLEX else function(x)


def canonical(x):
    return per_part(lambda part: np.where(np.isnan(part), part.dtype.type(np.nan), part), np.asarray(x))


def less_product(c, a, b):
    if c.dtype not in COMPLEX:
        return fma(-a, b, c)
    real = fma(a.imag, b.imag, fma(-a.real, b.real, c.real))
    return from_parts(real, fma(-a.imag, b.real, fma(-a.real, b.imag, c.imag)))


def less_matmul(c, a, b):
    return c - matmul(a, b) if len(b) and c.size else c


def multiply(a, b):
    if a.dtype not in COMPLEX:
        return a * b
    return from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a, b):
    if a.dtype not in COMPLEX:
        return a / b
    larger = abs(b.imag) if abs(b.real) < abs(b.imag) else abs(b.real)
    turn = from_parts(b.real / larger, -b.imag / larger)
    return per_part(lambda part: part / multiply(b, turn).real, multiply(a, turn))


@quiet
def cholesky(x, upper=False):
    if upper:
        return cholesky(x.T).T
    a = x.copy()
    for first, end in blocks(len(a)):
        a[first:, first:end] = less_matmul(a[first:, first:end], a[first:, :first], a[first:end, :first].conj().T)
        for k in range(first, end):
            root = np.sqrt(a[k, k].real)
            a[k:, k] = per_part(lambda part, root=root: part * (1 / root), a[k:, k])
            a[k, k] = root
            rest = np.s_[k + 1 :, k + 1 : end]
            a[rest] = less_product(a[rest], a[None, k + 1 : end, k].conj(), a[k + 1 :, k, None])
    return canonical(np.tril(a))


@quiet
def lu_factor(x):
    a = x.copy()
    pivots = np.zeros(min(a.shape), np.int32)
    for first, end in blocks(len(pivots)):
        a[first:, first:end] = less_matmul(a[first:, first:end], a[first:, :first], a[:first, first:end])
        for k in range(first, end):
            sizes = abs(a[k:, k].real) + abs(a[k:, k].imag)
            pivots[k] = k + np.argmax(np.where(np.isnan(sizes), -1, sizes))
            a[[k, pivots[k]]] = a[[pivots[k], k]]
            divisor = a[k, k : k + 1].copy()
            divisor.real[divisor == 0] = 1
            a[k + 1 :, k] = divide(a[k + 1 :, k], divisor)
            rest = np.s_[k + 1 :, k + 1 : end]
            a[rest] = less_product(a[rest], a[k + 1 :, k, None], a[None, k, k + 1 : end])
        rows = less_matmul(a[first:end, end:], a[first:end, :first], a[:first, end:])
        a[first:end, end:] = solve_triangular(a[first:end, first:end], rows, False, True)
    return canonical(a), pivots


@quiet
def solve_triangular(a, b, upper, unit_diagonal=False):
    x = b.copy()
    order = -1 if upper else 1
    for first, end in blocks(len(a))[::order]:
        solved = np.s_[end:] if upper else np.s_[:first]
        x[first:end] = less_matmul(x[first:end], a[first:end, solved], x[solved])
        for k in range(first, end)[::order]:
            if not unit_diagonal:
                x[k] = divide(x[k], a[k, k : k + 1])
            rest = np.s_[first:k] if upper else np.s_[k + 1 : end]
            x[rest] = less_product(x[rest], a[rest, k, None], x[None, k])
    return canonical(x)


def cholesky_solve(factor, b, upper=False):
    lower = factor.conj().T if upper else factor
    return solve_triangular(lower.conj().T, solve_triangular(lower, b, False), True)


def pivoted_rows(pivots, rows):
    order = np.arange(rows)
    for k, pivot in enumerate(pivots):
        order[[k, pivot]] = order[[pivot, k]]
    return order


def lu_solve(lu, pivots, b, adjoint=False):
    order = pivoted_rows(pivots, len(lu))
    if not adjoint:
        return solve_triangular(lu, solve_triangular(lu, b[order], False, True), True)
    turned = lu.conj().T
    return solve_triangular(turned, solve_triangular(turned, b, False), True, True)[np.argsort(order)]


def solve(a, b):
    return lu_solve(*lu_factor(a), b)


@quiet
def scaled_det(x):
    """A number near 1, and the power of two that goes with it."""
    lu, pivots = lu_factor(x)
    limit = np.finfo(x.dtype).maxexp - 2

    def split(z):
        larger = np.maximum(abs(z.real), abs(z.imag))[0]
        own = -limit if larger == 0 else np.frexp(larger)[1] - 1 if np.isfinite(larger) else limit
        own = int(np.clip(own, -limit, limit))
        return per_part(lambda part: np.ldexp(part, -own), z), own

    near_one, exponent = np.ones(1, x.dtype), 0
    for k, pivot in enumerate(pivots):
        factor, own = split(lu[k, k : k + 1] if pivot == k else -lu[k, k : k + 1])
        near_one, carried = split(multiply(near_one, factor))
        exponent += own + carried
    return near_one, exponent


@quiet
def det(x):
    near_one, exponent = scaled_det(x)
    limit = 2 * (np.finfo(x.dtype).maxexp - 2)
    exponent = min(max(exponent, -limit), limit)
    half = exponent >> 1
    return canonical(per_part(lambda part: np.ldexp(np.ldexp(part, half), exponent - half) + 0, near_one))[0]
