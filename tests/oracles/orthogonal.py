"""NumPy models of the bits of Householder reflectors and QR factors, for one matrix."""

import numpy as np
from oracles import products, reference
from oracles.reference import quiet
from support.arrays import COMPLEX, from_parts

PANEL = RUN = 32


def per_part(function, x):
    return from_parts(function(x.real), function(x.imag)) if x.dtype in COMPLEX else function(x)


def canonical(x):
    return per_part(lambda part: np.where(np.isnan(part), part.dtype.type(np.nan), part), x)


def times(x, factor):
    return per_part(lambda part: part * factor, x)


def over(x, divisor):
    return per_part(lambda part: part / divisor, x)


def fma(a, b, c):
    return products.fma(*(np.asarray(x) for x in np.broadcast_arrays(a, b, c)))


def multiply(a, b):
    if a.dtype not in COMPLEX:
        return a * b
    return from_parts(fma(a.real, b.real, -a.imag * b.imag), fma(a.real, b.imag, a.imag * b.real))


def multiply_add(a, b, c):
    if a.dtype not in COMPLEX:
        return fma(a, b, c)
    real = fma(a.real, b.real, fma(-a.imag, b.imag, c.real))
    return from_parts(real, fma(a.real, b.imag, fma(a.imag, b.real, c.imag)))


def chain(a, b):
    """Of products along the first axis."""
    total = np.zeros(np.broadcast_shapes(a.shape[1:], b.shape[1:]), a.dtype)
    for left, right in zip(a, b, strict=True):
        total = multiply_add(left, right, total)
    return total


def squares(*xs):
    return chain(np.array(xs).conj(), np.array(xs)).real


def largest_part(x):
    return np.maximum(abs(x.real), abs(x.imag))


def biased_exponent(x):
    info = np.finfo(x.dtype)
    return (abs(x).view(f"u{x.itemsize}") >> info.nmant).astype(int)


def two_to(power, like):
    return np.ldexp(like.real.dtype.type(1), power)


def by_precision(x, single, double):
    return single if x.real.dtype == np.float32 else double


class Reflector:
    def __init__(self, alpha, sum_of_squares):
        to_remove = fma(alpha.imag, alpha.imag, sum_of_squares)
        is_identity = to_remove < two_to(by_precision(alpha, -96, -960), alpha) and not np.isnan(alpha.real)
        norm = np.sqrt(fma(alpha.real, alpha.real, to_remove))
        self.beta = alpha.real if is_identity else -np.copysign(norm, alpha.real)
        self.head = from_parts(alpha.real - self.beta, alpha.imag) if alpha.dtype in COMPLEX else alpha - self.beta
        if is_identity:
            self.tau, self.head_inverse, self.beta_inverse = np.zeros_like(alpha), np.zeros_like(alpha), 0
            return
        self.tau, self.beta_inverse = over(self.head, -self.beta), -1 / self.beta
        self.head_inverse = over(self.head.conj(), squares(self.head)) if alpha.dtype in COMPLEX else 1 / self.head


def panel_dots(columns, j):
    """Of column j with all, over the rows below j."""
    padded = np.pad(columns, ((0, -len(columns) % RUN), (0, 0)))
    padded[: j + 1] = 0
    runs = padded.reshape(-1, RUN, columns.shape[1]).swapaxes(0, 1)[: len(columns)]
    return reference.tree(chain(runs[..., j : j + 1].conj(), runs), 0, False, np.add) + columns.dtype.type(0)


def factor_panel(columns, vectors, taus):
    for j in range(len(taus)):
        dots = panel_dots(columns, j)
        reflector = Reflector(columns[j, j], dots[j].real)
        sums = multiply_add(reflector.head.conj(), columns[j, j + 1 :], dots[j + 1 :])
        multiples = times(multiply(sums, reflector.head_inverse), reflector.beta_inverse)
        vectors[j, j], vectors[j + 1 :, j] = 1, multiply(columns[j + 1 :, j], reflector.head_inverse)
        columns[j, j] = reflector.head
        columns[j:, j + 1 :] = multiply_add(-columns[j:, j, None], multiples, columns[j:, j + 1 :])
        columns[j, j], taus[j] = reflector.beta, reflector.tau


def triangle(vectors, taus):
    gram = products.matmul(vectors.conj().T, vectors)
    result, chains = np.zeros_like(gram), np.zeros_like(gram)
    for j, tau in enumerate(taus):
        result[:j, j], result[j, j] = multiply(-tau, chains[:j, j]), tau
        chains[: j + 1] = multiply_add(result[: j + 1, j, None], gram[j], chains[: j + 1])
    return result


def apply_block(vectors, taus, span, c, is_adjoint):
    v, c = vectors[span.start :, span], c[span.start :]
    if c.size:
        t = triangle(v, taus[span])
        c -= products.matmul(v, products.matmul(t.conj().T if is_adjoint else t, products.matmul(v.conj().T, c)))


def spans(first, end, width):
    return [slice(start, min(start + width, end)) for start in range(first, end, width)]


def blocks(count):
    return spans(0, count, PANEL if count <= 256 else 128 if count <= 2048 else 256)


def is_small(x):
    return max(x.shape) <= PANEL


def shifted(x, shifts):
    return times(times(x, two_to(shifts >> 1, x)), two_to(shifts - (shifts >> 1), x))


@quiet
def factor(x):
    """The reflectors' vectors and taus, and R with all its rows."""
    largest, count = largest_part(x).max(axis=0), min(x.shape)
    shifts = by_precision(x, 44 + 127, 488 + 1023) - biased_exponent(largest)
    work = per_part(lambda part: np.where(np.isfinite(largest), part, np.nan), shifted(x, shifts))
    vectors, taus = np.zeros((len(x), count), x.dtype), np.zeros(count, x.dtype)
    if is_small(x):
        factor_panel(work, vectors, taus)
    for block in [] if is_small(x) else blocks(count):
        for panel in spans(block.start, block.stop, PANEL):
            factor_panel(work[panel.start :, panel], vectors[panel.start :, panel], taus[panel])
            apply_block(vectors, taus, panel, work[:, panel.stop : block.stop], True)
        apply_block(vectors, taus, block, work[:, block.stop :], True)
    return vectors, taus, canonical(np.triu(shifted(work, -shifts)))


@quiet
def form(vectors, taus, columns):
    q = np.eye(len(vectors), columns, dtype=vectors.dtype)
    for block in reversed(blocks(len(taus))):
        apply_block(vectors, taus, block, q[:, block.start :], False)
    return canonical(q)


@quiet
def form_small(vectors, taus, columns):
    q = np.eye(len(vectors), columns, dtype=vectors.dtype)
    for j in reversed(range(len(taus))):
        v = vectors[j:, j, None]
        q[j:] = multiply_add(-v, multiply(taus[j], chain(v.conj(), q[j:])), q[j:])
    return canonical(q)


def qr(x, mode="reduced"):
    vectors, taus, r = factor(x)
    inner = len(x) if mode == "complete" else len(taus)
    return r[:inner] if mode == "r" else ((form_small if is_small(x) else form)(vectors, taus, inner), r[:inner])
