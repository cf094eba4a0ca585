"""A NumPy model of the bits of the eigenvalues and eigenvectors of one general matrix."""

import numpy as np
from oracles import reference
from oracles.orthogonal import (
    Reflector,
    biased_exponent,
    by_precision,
    chain,
    largest_part,
    multiply,
    multiply_add,
    over,
    squares,
    times,
    two_to,
)
from oracles.reference import quiet
from support.arrays import COMPLEX, from_parts


def unit_scale(*xs):
    largest = np.max([largest_part(x).max() for x in xs])
    bias = np.finfo(largest.dtype).maxexp - 1
    return two_to(-min(biased_exponent(largest) - bias, bias - 1), largest)


def tiny(x):
    return two_to(by_precision(x, -80, -900), x)


def as_complex(x):
    return np.asarray(x, np.promote_types(x.dtype, np.complex64))


def quotient(a, b):
    scale = unit_scale(b)
    return times(over(multiply(a, times(b, scale).conj()), squares(times(b, scale))), scale)


def isolating_order(x):
    links, order = (x != 0) & ~np.eye(len(x), dtype=bool), list(range(len(x)))
    first, end = 0, len(x)
    while True:
        active = links[np.ix_(order[first:end], order[first:end])]
        is_last, is_first = ~active.any(axis=1), ~active.any(axis=0)
        if not (is_last | is_first).any():
            return order[:first], order[first:end], order[end:]
        place = (is_last | is_first).argmax()
        to, place, first, end = (
            (end - 1, first + place, first, end - 1) if is_last[place] else (first, first + place, first + 1, end)
        )
        order[place], order[to] = order[to], order[place]


def balance(x):
    """The balanced matrix, with the row of `x` that each of its own came from, and that row's shift."""
    top, active, bottom = isolating_order(x)
    shifts, most = np.zeros(len(x), int), by_precision(x, 60, 500)

    def balanced():
        return times(x, two_to(shifts - shifts[:, None], x))

    def exponents(i):
        return [biased_exponent(largest_part(h[i]).max()) for h in (balanced(), balanced().T)]

    for _ in range(100):
        before = shifts.copy()
        for i in active:
            shifts[i] = np.clip(shifts[i] + int(np.subtract(*exponents(i)) / 2), -most, most)
        if (shifts == before).all():
            break
    order = [*top, *sorted(active, key=lambda i: -max(exponents(i))), *bottom]
    return balanced()[np.ix_(order, order)], order, shifts[order]


def reflect(x):
    """Gives tau and v, and leaves (beta, 0, ...) in x."""
    unit, headroom = unit_scale(x), two_to(by_precision(x, 40, 480), x)
    scaled = times(times(x, unit), headroom)
    reflector = Reflector(scaled[0], squares(*scaled[1:]))
    v = multiply(scaled, reflector.head_inverse)
    v[0], x[0], x[1:] = 1, reflector.beta / headroom / unit, 0
    return reflector.tau, v


def to_hessenberg(work):
    size = len(work)
    for j in range(size - 2):
        tau, v = reflect(work[j + 1 :, j])
        below, right = work[j + 1 :, j + 1 :], work[:, j + 1 : size]
        below[...] = multiply_add(-v[:, None], multiply(tau.conj(), chain(v.conj(), below)), below)
        pieces = [np.pad(x, ((0, -len(v) % 8), (0, 0))).reshape(-1, 8, x.shape[1]) for x in (right.T, v[:, None])]
        dots = reference.tree(chain(*pieces), 0, False, np.add)
        right[...] = multiply_add(-multiply(tau, dots)[:, None], v.conj(), right)


def block_eigenvalues(block):
    scale = unit_scale(block)
    (a, b), (c, d) = times(as_complex(block), scale)
    half_gap, product = times(a - d, 0.5), multiply(b, c)
    z = multiply_add(half_gap, half_gap, product)
    larger = np.sqrt((np.sqrt(squares(times(z, unit_scale(z)))) / unit_scale(z) + abs(z.real)) * 0.5)
    smaller = z.imag / (larger + larger) if larger else larger
    root = from_parts(smaller, larger) if z.real < 0 else from_parts(larger, smaller)
    gap = half_gap + (-root if multiply(half_gap.conj(), root).real < 0 else root)
    move = quotient(product, gap) if gap else np.zeros_like(gap)
    values = np.array([a + move, d - move])
    if block.dtype not in COMPLEX:
        upper = from_parts((a.real + d.real) * 0.5, root.imag)
        values = np.array([upper, upper.conj()]) if root.imag else as_complex(values.real)
    return over(values, scale), np.array([gap, c])


def first_column(h, first, last, sweeps):
    shift = block_eigenvalues(h[last - 1 : last + 1, last - 1 : last + 1])[0][1]
    if sweeps % 10 == 0:
        reach = largest_part(h[last, last - 1]) + largest_part(h[last - 1, last - 2])
        shift = as_complex(h[last, last]) + from_parts((reach if sweeps % 20 else -reach) * 0.75, reach * 0.5)
    other, top = shift if h.dtype in COMPLEX else shift.conj(), as_complex(h[first : first + 3, first : first + 2])
    corner = top[0, 0] - shift
    scale = unit_scale(corner, top[1, 0])
    below = times(top[1, 0], scale)
    head = multiply_add(times(corner, scale), top[0, 0] - other, multiply(below, top[0, 1]))
    column = np.array([head, multiply(below, corner + (top[1, 1] - other)), multiply(below, top[2, 1])])
    return column if h.dtype in COMPLEX else column.real


def reflect_three(rows, tau, v):
    """The last reflector of a sweep has two rows, and a third of zeros."""
    y = np.pad(rows, ((0, 3 - len(rows)), (0, 0)))
    multiple = multiply(tau, multiply_add(v[2].conj(), y[2], multiply_add(v[1].conj(), y[1], y[0])))
    rows[...] = [y[0] - multiple, *multiply_add(-v[1:, None], multiple, y[1:])][: len(rows)]


def sweep(work, first, last, sweeps):
    for k in range(first, last):
        span = slice(k, min(k + 3, last + 1))
        count = span.stop - k
        x = first_column(work, first, last, sweeps) if k == first else np.pad(work[span, k - 1], (0, 3 - count))
        tau, v = reflect(x)
        if k > first:
            work[span, k - 1] = x[:count]
        reflect_three(work[span, k:], tau.conj(), v)
        reflect_three(work[: min(k + 3, last) + 1, span].T, tau, v.conj())


def negligible_subdiagonal(work, is_patient):
    diagonal, epsilon = np.diagonal(work), np.finfo(work.dtype).eps
    a, d, c = largest_part(diagonal[:-1]), largest_part(diagonal[1:]), largest_part(np.diagonal(work, -1))
    b, gap = largest_part(np.diagonal(work, 1)[:-1]), largest_part(np.diff(diagonal))
    is_small = (c <= (a + d) * epsilon) & (c * b <= d * epsilon * (gap + d * epsilon))
    return is_small | (c <= (tiny(work) if is_patient else epsilon))


def iterate(work):
    """Whether it converged."""
    last, sweeps = len(work) - 1, 0
    while last >= 0 and sweeps < 300:
        breaks = np.flatnonzero(negligible_subdiagonal(work, sweeps < 16)[:last])
        first = breaks[-1] + 1 if len(breaks) else 0
        if first:
            work[first, first - 1] = 0
        if last - first < 2:
            last, sweeps = first - 1, 0
        else:
            sweeps += 1
            sweep(work, first, last, sweeps)
    return last < 0


def split_blocks(work):
    """The eigenvalues, and T above Z."""
    size = len(work)
    values, schur = (
        as_complex(np.diagonal(work)).copy(),
        as_complex(np.vstack([work[:, :size], work[:, size:].conj().T])),
    )
    for k in np.flatnonzero(np.diagonal(work, -1)):
        values[k : k + 2], vector = block_eigenvalues(work[k : k + 2, k : k + 2])
        vector = times(vector, unit_scale(vector))
        cosine, sine = over(vector, np.sqrt(squares(*vector)))
        for pair, c, s in [(schur[k : k + 2, k:], cosine.conj(), sine.conj()), (schur[:, k : k + 2].T, cosine, sine)]:
            one, other = pair
            pair[...] = (
                multiply_add(c, one, multiply(s, other)),
                multiply_add(c.conj(), other, multiply(-s.conj(), one)),
            )
    return values, schur


def substitute(triangle, values, own):
    x = np.zeros(own + 1, values.dtype)
    x[own] = 1
    least_gap = max(largest_part(values[own]) * np.finfo(x.dtype).eps, tiny(x))
    for row in reversed(range(own)):
        gap = values[own] - values[row]
        total = chain(triangle[row, row + 1 : own + 1], x[row + 1 :]) + 0
        x[row] = quotient(total, as_complex(least_gap) if largest_part(gap) < least_gap else gap)
        if largest_part(x[row]) > 2**16:
            x = times(x, unit_scale(x[row]))
    return x


def normalized(v, is_real):
    v = times(v, unit_scale(v))
    lead = squares(v).argmax()
    v = multiply(v, over(v[lead].conj(), np.sqrt(squares(v[lead]))))
    v.imag[slice(None) if is_real else lead] = 0
    return over(v, np.sqrt(squares(*v)))


@quiet
def eig(x):
    size, is_real = len(x), x.dtype not in COMPLEX
    failure = from_parts(*np.full((2, size + 1, size), np.nan, x.real.dtype))
    if not np.isfinite(x).all():
        return failure[0], failure[1:]
    h, order, shifts = balance(x)
    work = np.hstack([times(h, unit_scale(h)), np.eye(size, dtype=x.dtype)])
    to_hessenberg(work)
    if not iterate(work):
        return failure[0], failure[1:]
    values, schur = split_blocks(work)
    vectors = np.zeros_like(schur[size:])
    for k, value in enumerate(values):
        if is_real and value.imag < 0:
            vectors[:, k] = vectors[:, k - 1].conj()
            continue
        v = chain(schur[size:, : k + 1].T, substitute(schur, values, k)) + 0
        vectors[order, k] = times(v, two_to(shifts, v))
        vectors[:, k] = normalized(vectors[:, k], is_real and value.imag == 0)
    ranking = np.lexsort((abs(values.imag), values.real))
    return over(values[ranking], unit_scale(h)) + 0, vectors[:, ranking] + 0
