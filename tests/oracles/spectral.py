"""The bits of eigh and svd for one finite matrix, as docs/linalg.md defines them."""

from types import SimpleNamespace

import numpy as np
from oracles import products
from oracles.orthogonal import (
    Reflector,
    apply_block,
    blocks,
    fma,
    largest_part,
    multiply,
    multiply_add,
    per_part,
    times,
)
from oracles.reference import quiet
from support.arrays import COMPLEX, from_parts

STRIP = 32


def is_complex(x):
    return x.dtype in COMPLEX


def add_square(x, total):
    return fma(x.real, x.real, fma(x.imag, x.imag, total) if is_complex(x) else total)


def chain(step, zero, *rows):
    for row in zip(*rows, strict=True):
        zero = step(*row, zero)
    return zero


def unit_scale(x, axis=None):
    largest = largest_part(x).max(axis)
    info = np.finfo(largest.dtype)
    exponent = np.where(largest < info.smallest_normal, info.minexp, np.frexp(largest)[1])
    return np.ldexp(largest.dtype.type(1), 1 - np.minimum(exponent, info.maxexp - 1))


def in_standard_phase(right, *others):
    sizes = right.real * right.real + right.imag * right.imag if is_complex(right) else abs(right)
    leaders = right[sizes.argmax(0), np.arange(len(right))]
    if not is_complex(right):
        return [x * np.sign(leaders) for x in (right, *others)]
    a, b = leaders.real, -leaders.imag
    turned = (from_parts(x.real * a - x.imag * b, x.real * b + x.imag * a) for x in (right, *others))
    return [times(x, 1 / np.sqrt(sizes.max(0))) for x in turned]


# Jacobi's method


def rounds(columns):
    circle = (columns - 1) | 1
    for number in range(circle):
        pairs = [((number + k) % circle, (number - k) % circle if k else circle) for k in range((columns + 1) // 2)]
        if pairs := [sorted(pair) for pair in pairs if max(pair) < columns]:
            yield np.transpose(pairs)


def rotation(top, bottom, corner, terms):
    eps = np.finfo(top.dtype).eps
    square = add_square(corner, np.zeros_like(top))
    rotates = square > np.maximum(abs(top * bottom) * (terms * eps * eps), eps**5)
    half_gap = (bottom - top) / 2
    radius = np.sqrt(fma(half_gap, half_gap, square))
    inverse = np.where(rotates, 1 / (half_gap + np.where(half_gap < 0, -radius, radius)), 0)
    shift = square * inverse
    secant = np.sqrt(1 + shift * inverse)
    return times(corner, inverse / secant), shift * inverse / fma(secant, secant, secant), shift


def rotate(a, p, q, sine, versine):
    x, y = a[:, p], a[:, q]
    a[:, p] = x - multiply_add(sine.conj(), y, times(x, versine))
    a[:, q] = y - multiply_add(-sine, x, times(y, versine))


def hermitian_round(a, p, q):
    top, bottom = a[p, p].real, a[q, q].real
    sine, versine, shift = rotation(top, bottom, a[p, q], 1)
    rotate(a, p, q, sine, versine)
    rotate(a.T, p, q, sine.conj(), versine)
    a[p, p], a[q, q], a[p, q], a[q, p] = top - shift, bottom + shift, 0, 0
    return sine, versine


def one_sided_round(a, p, q):
    zero = np.zeros(len(p), a.dtype)
    top, bottom = (chain(add_square, zero.real, a[:, own]) for own in (p, q))
    sine, versine, _ = rotation(top, bottom, chain(multiply_add, zero, a[:, p].conj(), a[:, q]), len(a))
    rotate(a, p, q, sine, versine)
    return sine, versine


def jacobi(a, play):
    """Changes `a`, and gives the product of the rotations."""
    vectors = np.eye(a.shape[1], dtype=a.dtype)
    for _ in range(60):
        rotated = False
        for p, q in rounds(a.shape[1]):
            sine, versine = play(a, p, q)
            rotate(vectors, p, q, sine, versine)
            rotated |= sine.any()
        if not rotated:
            break
    return vectors


def orthogonal_factor(columns):
    """The square Q of a QR factorisation whose R has no negative number on its diagonal."""
    rows, count = columns.shape
    both = np.hstack([columns, np.eye(rows, dtype=columns.dtype)])
    zero = np.zeros(rows + count, columns.dtype)
    for k in range(count):
        x = both[k + 1 :, k : k + 1].copy()
        h = Reflector(both[k, k], chain(add_square, zero.real[0], x[:, 0]))
        dots = chain(multiply_add, zero, x.conj(), both[k + 1 :])
        multiples = -times(multiply(multiply_add(h.head.conj(), both[k], dots), h.head_inverse), h.beta_inverse)
        both[k] = multiply_add(multiples, h.head, both[k]) * (-1 if h.beta < 0 else 1)
        both[k + 1 :] = multiply_add(multiples, x, both[k + 1 :])
    return both[:, count:].conj().T


def small_eigh(a):
    vectors = jacobi(a, hermitian_round)
    order = np.argsort(a.diagonal().real, kind="stable")
    return a.diagonal().real[order], *in_standard_phase(vectors[:, order])


def small_svd(a):
    right = jacobi(a, one_sided_round)
    scales = unit_scale(a, 0)
    a = times(a, scales)
    values = np.sqrt(chain(add_square, np.zeros_like(scales), a)) / scales
    order = np.argsort(-values, kind="stable")
    right, columns = in_standard_phase(right[:, order], a[:, order])
    return values[order], right, orthogonal_factor(columns)


# The reduction to a band


def folded(strips):
    while strips.shape[-1] > 1:
        strips = np.add(*np.split(strips, 2, -1))
    return strips[..., 0] + 0


def in_strips(x, width):
    """The last axis, padded with zeros, as a first axis of strips."""
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)])
    return np.moveaxis(x.reshape(*x.shape[:-1], -1, width), -2, 0)


def reflector_sum(step, first, *vectors):
    strips = (in_strips(x[first // STRIP * STRIP :], 8 * STRIP) for x in vectors)
    chains = chain(step, np.zeros(8 * STRIP, vectors[0].real.dtype), *strips).reshape(8, STRIP)
    return folded(chain(np.add, chains[0], chains[1:]))


def band(copies):
    """Of [A] or [Aᴴ, A]. Gives the diagonal and the elements above it, and each step's (v, tau)."""
    sides, size = len(copies), len(copies[0])
    zero, places = np.zeros(size, copies[0].dtype), np.arange(size)
    elements, steps = np.zeros((2, size), zero.real.dtype), []
    v, w = [zero] * 2, [zero] * 2
    for number in range(sides * size):
        row, column = number // sides, (number + 1) // sides
        m = multiply_add(-w[-sides][:, None], v[-sides].conj(), copies[number % sides])
        m = copies[number % sides] = multiply_add(-v[-1][:, None], w[-1].conj(), m)
        x = np.where(places > column, m[row].conj(), 0)
        alpha = m[row, column].conj() if column < size else zero[0]
        h = Reflector(alpha, reflector_sum(add_square, row, x))
        elements[(number % 2 if sides == 2 else 1), row] = h.beta
        v.append(np.where(places == column, 1, multiply(x, h.head_inverse)))
        steps.append((v[-1], h.tau))
        chains = chain(
            multiply_add, in_strips(np.zeros_like(m), STRIP)[0], in_strips(m, STRIP), in_strips(v[-1], STRIP)
        )
        product = np.where(places > row, per_part(folded, chains), 0)
        w.append(multiply(product, h.tau))
        if sides == 1:
            elements[0, row] = m[row, row].real
            dot = reflector_sum(lambda a, b, c: multiply_add(a.conj(), b, c).real, row + 1, v[-1], product)
            overlap = add_square(h.tau, zero.real[0]) * -0.5 * dot
            w[-1] = fma(overlap, v[-1].view(dot.dtype), w[-1].view(dot.dtype)).view(zero.dtype)
    return elements, steps


# Divide and conquer


def deflate(poles, reach, is_singular):
    """Gives the survivors, and the others, each with the rotation that took its weight."""
    real = type(poles[0].value)
    tolerance, head = np.finfo(real).eps, poles[0] if is_singular else None
    held, survivors, deflated = head, [], []
    for pole in poles[is_singular:]:
        if abs(pole.weight * reach) <= tolerance:
            deflated.append((pole, real(1), real(0), pole))
            continue
        if held is None:
            held = pole
            continue
        kept, dropped = (held, pole) if held is head else (pole, held)
        length = np.sqrt(fma(kept.weight, kept.weight, dropped.weight * dropped.weight))[()]
        weight = -length if kept.weight < 0 else length
        c, s, gap = kept.weight / weight, dropped.weight / weight, pole.value - held.value
        if abs(gap * s * (1 if held is head else c)) > tolerance:
            survivors.append(held)
            held = pole
            continue
        shift = gap * s * s
        dropped.value, kept.value = (gap * c, real(0)) if held is head else (dropped.value + shift, kept.value - shift)
        dropped.ends, kept.ends = fma(c, dropped.ends, -s * kept.ends), fma(c, kept.ends, s * dropped.ends)
        held, kept.weight = kept, weight
        deflated.append((dropped, c, s, kept))
    if is_singular and held is head:
        sign = real(-1 if head.weight < 0 else 1)
        head.value, head.ends, head.is_null = abs(head.weight), head.ends * sign, False
        return [], [*deflated, (head, sign, real(0), head)]
    if is_singular and abs(head.weight) < tolerance:
        head.weight = tolerance
    return survivors + [held] * (held is not None), deflated


def tangent_root(f, near, far, share):
    c, a, b = f + near - far, near * share, far * (1 - share)
    middle, difference = c + b + a, c + b - a
    root = np.sqrt(fma(difference, difference, 4 * a * b))
    return np.where(middle > 0, 2 * near / (middle + root), (middle - root) / (2 * c * share))


def find_roots(poles, weights, gap):
    """Gives each root as the nearest pole and an offset from it."""
    info, zero, numbers = np.finfo(poles.dtype), np.zeros_like(poles), np.arange(len(poles))
    is_last, right = numbers == numbers[-1], np.append(poles[1:], zero[0])
    span = np.where(is_last, 2 * chain(fma, zero[0], weights, weights), gap(right, poles))
    origin, offset, low, high, is_done = poles, span / 2, zero, span, numbers < 0

    def side(is_on_it, nearest, step):
        inverses = np.where(is_on_it, 1 / (gap(poles[:, None], origin) - offset), 0)[::step]
        terms = (weights * weights)[::step, None] * inverses
        return chain(np.add, zero, terms), chain(fma, zero, terms, (gap(nearest, origin) - offset) * inverses)

    for step in range(200):
        below, left_tangent = side(numbers[:, None] <= numbers, poles, 1)
        above, right_tangent = side(numbers[:, None] > numbers, right, -1)
        f, x = 1 + below + above, abs(offset)
        from_right = offset < 0 if step else (f < 0) & ~is_last
        excess = np.where(from_right, -f, f)
        low, high = np.where(excess > 0, low, x), np.where(excess > 0, x, high)
        near, far = np.where(from_right, (right_tangent, -left_tangent), (-left_tangent, right_tangent))
        factor = tangent_root(excess, near, far, np.where(is_last, 0, x / span))
        is_final = abs(factor - 1) <= 2.0 ** -(info.nmant // 2 + 2)
        is_settled = (abs(f) <= (1 + above - below) * info.eps) | (high - low <= high * (2 * info.eps))
        is_inside = (x * factor > low) & (x * factor < high)
        x = np.select([is_done, is_final, is_settled, is_inside], [x, x * factor, x, x * factor], (low + high) / 2)
        origin, offset = np.where(from_right, right, poles), np.where(from_right, -x, x)
        is_done = is_done | is_final | is_settled
        if is_done.all():
            break
    return origin, offset


def solve_survivors(survivors, is_singular):
    """Gives the values, the ends of the right vectors, and the right and the left vectors."""
    poles, weights, ends = (np.array([vars(each)[name] for each in survivors]) for name in ("value", "weight", "ends"))
    zero, numbers = np.zeros_like(poles), np.arange(len(poles))

    def gap(a, b):
        return (a - b) * (a + b) if is_singular else a - b

    origin, offset = find_roots(poles, weights, gap)
    distances = gap(poles[:, None], origin) - offset
    squares = -distances[:, -1]
    for root in numbers[:-1]:
        squares = squares * (-distances[:, root] / gap(poles[root + (root >= numbers)], poles))
    fitted = np.copysign(np.sqrt(squares), weights)[:, None]
    right = fitted * (abs(offset) / distances)
    left = np.where(numbers[:, None] == 0, -1, poles[:, None] * fitted / distances)
    right_scale, left_scale = (1 / np.sqrt(chain(fma, zero, x, x)) for x in (right, left))
    values = np.sqrt(fma(origin, origin, offset)) if is_singular else origin + offset
    new_ends = chain(fma, zero, right, ends[..., None]) * right_scale
    return values, new_ends.T, right * right_scale, left * left_scale


def merge(first, second, diagonal, beside, is_singular):
    """A block is its values, the ends of its right vectors, and its right and its left vectors."""
    values, half = np.append(first[0], second[0]), len(first[0])
    real = values.dtype.type
    scale = unit_scale(np.array([*(values.clip(0) if is_singular else values), beside, diagonal * is_singular]))
    root = np.sqrt(abs(beside) * scale)
    factors = (diagonal * scale, beside * scale) if is_singular else (root, -root if beside < 0 else root)
    weights = np.append(first[1][:, 1] * factors[0], second[1][:, 0] * factors[1])
    ends = np.vstack([np.where([True, False], first[1], 0), np.where([False, True], second[1], 0)])
    poles = [
        SimpleNamespace(slot=i, value=values[i] * scale, weight=weights[i], ends=ends[i], is_null=False)
        for i in np.argsort(values, kind="stable")
    ]
    for pole in poles:
        if is_singular and values[pole.slot] < 0:
            pole.value, pole.is_null = real(0), True
    survivors, deflated = deflate(poles, 1 if is_singular else root, is_singular)

    count, sides = len(survivors), np.zeros((2, len(values), len(values)), real)
    if survivors:
        values[:count], ends_of_roots, *vectors = solve_survivors(survivors, is_singular)
        values[:count] /= scale
        sides[:, [pole.slot for pole in survivors], :count] = vectors
    ends = np.vstack([*(ends_of_roots if survivors else ()), *(pole.ends for pole, *_ in deflated)])
    for column, (pole, c, s, partner) in reversed(list(enumerate(deflated, count))):
        values[column] = -1 if pole.is_null else pole.value / scale
        own = (np.arange(len(values)) == column).astype(real)
        for side, (cosine, sine) in zip(sides, [(c, s), (1, 0) if partner is poles[0] else (c, s)], strict=True):
            kept = side[partner.slot].copy()
            side[partner.slot] = fma(real(cosine), kept, -sine * own)
            side[pole.slot] = fma(real(sine), kept, cosine * own)
    multiplied = (
        np.vstack([products.matmul(a, side[:half]), products.matmul(b, side[half:])])
        for a, b, side in zip(first[2:], second[2:], sides, strict=False)
    )
    return values, ends, *multiplied


def divide_and_conquer(elements, is_singular):
    """Gives the values in their final order, the right vectors, and for singular values the left ones."""
    diagonal, beside = elements
    size, one = len(diagonal), np.ones((1, 2), diagonal.dtype)
    leaves = diagonal - abs(np.roll(beside, 1)) - abs(beside)
    if is_singular:
        leaves[:-1], leaves[-1] = -1, abs(diagonal[-1])

    def block(start, width):
        if width == 1:
            sign = -1 if start == size - 1 and diagonal[start] < 0 else 1
            return leaves[start : start + 1], one, *[one[:, :1], sign * one[:, :1]][: 1 + is_singular]
        first, middle = block(start, width // 2), start + width // 2
        if middle >= size:
            return first
        return merge(first, block(middle, width // 2), diagonal[middle - 1], beside[middle - 1], is_singular)

    values, _, *vectors = block(0, 1 << (size - 1).bit_length())
    order = np.argsort(values, kind="stable")[:: -1 if is_singular else 1]
    return values[order], *(x[:, order] for x in vectors)


def is_small(a):
    return max(a.shape) <= (30 if a.dtype == np.complex128 else 32)


def reflected(steps, vectors):
    """Multiplies by the product of the steps' reflectors, which leave the rows before the first one's start alone."""
    stored, taus = (np.array(each) for each in zip(*steps, strict=True))
    skipped = len(vectors) - len(taus)
    vectors = vectors.astype(taus.dtype)
    for span in reversed(blocks(len(taus))):
        apply_block(stored.T[skipped:], taus, span, vectors[skipped:], False)
    return vectors


@quiet
def eigh(a):
    """`a` is exactly Hermitian."""
    scale = unit_scale(a)
    a = times(a, scale)
    if is_small(a):
        values, vectors = small_eigh(a)
    else:
        elements, steps = band([a])
        values, vectors = divide_and_conquer(elements, False)
        (vectors,) = in_standard_phase(reflected(steps[:-1], vectors))
    return values / scale + 0, vectors + 0


@quiet
def svd(a):
    """With full matrices. `a` is small or square."""
    if a.shape[0] < a.shape[1]:
        u, s, vh = svd(a.T)
        return vh.T, s, u.T
    scale = unit_scale(a)
    a = times(a, scale)
    if is_small(a):
        values, right, left = small_svd(a)
    else:
        elements, steps = band([a.conj().T, a])
        values, right, left = divide_and_conquer(elements, True)
        right, left = in_standard_phase(reflected(steps[1:-1:2], right), reflected(steps[::2], left))
    return left + 0, values / scale + 0, right.conj().T + 0
