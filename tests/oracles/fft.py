"""The transforms of docs/fft.md, as a plain recursion on NumPy arrays."""

import functools
import math

import mpmath
import numpy as np
from oracles import products

LARGEST_PRIME = 251
TERMS_IN_RUN = 8


def fma(a, b, c):
    return products.fma(*np.broadcast_arrays(a, b, c))


def number(real, imag):
    real, imag = np.broadcast_arrays(real, imag)
    return np.stack([real, imag], -1).view(np.result_type(real.dtype, np.complex64))[..., 0]


def times(a, w):
    return number(fma(a.real, w.real, -(a.imag * w.imag)), fma(a.imag, w.real, a.real * w.imag))


def swapped(x):
    return number(x.imag, x.real)


def times_i(x):
    return number(-x.imag, x.real)


@functools.cache
def root(power, order, bits):
    with mpmath.workprec(128):
        exact = mpmath.expjpi(mpmath.mpf(-2 * power) / order)
    with mpmath.workprec(bits):
        return complex(float(+exact.real), float(+exact.imag))


def roots(powers, order, like):
    """exp(-2 pi i power / order), correctly rounded."""
    bits = np.finfo(like.dtype).nmant + 1
    return np.array([root(int(power) % order, order, bits) for power in powers], np.result_type(like, np.complex64))


def prime_factors(n):
    """From the largest down."""
    least = next((p for p in range(2, math.isqrt(n) + 1) if n % p == 0), n)
    return [*prime_factors(n // least), least] if n > 1 else []


def radices(n):
    for count in range(1, 64):
        piles = [[] for _ in range(count)]
        for factor in prime_factors(n):
            min(piles, key=math.prod).append(factor)
        if all(len(pile) <= 1 or math.prod(pile) <= 16 for pile in piles):
            break
    found = []
    for pile in sorted(piles, key=math.prod, reverse=True):
        fours, twos = divmod(pile.count(2), 2)
        found += [4] * fours + [p for p in pile if p > 2] + [2] * twos
    return found


def butterfly(t):
    p = len(t)
    if p == 2:
        return [t[0] + t[1], t[0] - t[1]]
    if p == 4:
        a, b, c, d = t[0] + t[2], t[0] - t[2], t[1] + t[3], times_i(t[1] - t[3])
        return [a + c, b - d, a - c, b + d]
    q = np.arange(p // 2 + 1).reshape(-1, *[1] * t[0].ndim)
    runs = []
    for first in range(1, p // 2 + 1, TERMS_IN_RUN):
        even, odd = np.zeros_like(t[0]) if runs else t[0], np.zeros_like(t[0])
        for j in range(first, min(first + TERMS_IN_RUN, p // 2 + 1)):
            w, a, b = roots(j * q.ravel(), p, t[0]).reshape(q.shape), t[j] + t[p - j], t[j] - t[p - j]
            even = number(fma(a.real, w.real, even.real), fma(a.imag, w.real, even.imag))
            odd = number(fma(b.real, w.imag, odd.real), fma(b.imag, w.imag, odd.imag))
        runs.append(np.stack([even, odd]))
    even, odd = functools.reduce(np.add, runs)
    return [even[0], *(even + times_i(odd))[1:], *(even - times_i(odd))[:0:-1]]


def cooley_tukey(x, stages):
    if not stages:
        return x
    *earlier, radix = stages
    n = x.shape[-1]
    parts = list(cooley_tukey(np.stack([x[..., j::radix] for j in range(radix)]), earlier))
    if earlier:
        parts[1:] = [times(parts[j], roots(j * np.arange(n // radix), n, x)) for j in range(1, radix)]
    return np.concatenate(butterfly(parts), -1)


def forward(x):
    n = x.shape[-1]
    if max(prime_factors(n), default=1) <= LARGEST_PRIME:
        return cooley_tukey(x, radices(n))
    size = min(odd << k for odd in (1, 3, 5) for k in range(40) if odd << k >= 2 * n - 1)
    taps = np.zeros(size, np.complex128)
    taps[:n] = taps[-np.arange(n)] = roots(np.arange(n) ** 2, 2 * n, taps).conj()
    spectrum = scaled(forward(taps), 1 / size)
    spectrum = scaled(spectrum + spectrum[-np.arange(size)], 0.5).astype(x.dtype)
    chirp = roots(np.arange(n) ** 2, 2 * n, x)
    padded = np.zeros((*x.shape[:-1], size), x.dtype)
    padded[..., :n] = times(x, chirp)
    return times(backward(times(forward(padded), spectrum))[..., :n], chirp)


def backward(x):
    return swapped(forward(swapped(x)))


def scaled(x, factor):
    factor = x.real.dtype.type(factor)
    return number(x.real * factor, x.imag * factor) if np.iscomplexobj(x) else x * factor


def mixed(own, image, turn):
    total, difference = own + image.conj(), own - image.conj()
    return number(
        fma(difference.real, turn.real, fma(difference.imag, -turn.imag, total.real)),
        fma(difference.imag, turn.real, fma(difference.real, turn.imag, total.imag)),
    )


def from_real(x, factor):
    n = x.shape[-1]
    if n % 2 == 1:
        return scaled(forward(number(x, x.dtype.type(0))), factor)[..., : n // 2 + 1]
    z, k = forward(number(x[..., ::2], x[..., 1::2])), np.arange(n // 2 + 1)
    return scaled(mixed(z[..., k % (n // 2)], z[..., -k % (n // 2)], -times_i(roots(k, n, x))), factor / 2)


def to_real(x, n, factor):
    x.imag[..., [0] if n % 2 == 1 else [0, -1]] = 0
    if n % 2 == 1:
        return scaled(backward(np.concatenate([x, x[..., :0:-1].conj()], -1)).real, factor)
    z = mixed(x[..., :-1], x[..., :0:-1], swapped(roots(range(n // 2), n, x)))
    return np.ascontiguousarray(scaled(backward(z), factor)).view(x.real.dtype)


def transform(name, x, n=None, axis=-1, norm="backward"):
    """It is `fft`, `ifft`, `rfft` or `irfft`, with their arguments."""
    x = np.moveaxis(x, axis, -1)
    n = n or (2 * x.shape[-1] - 2 if name == "irfft" else x.shape[-1])
    size = n // 2 + 1 if name == "irfft" else n
    fitted = np.zeros((*x.shape[:-1], size), x.dtype if name == "rfft" else np.result_type(x, np.complex64))
    fitted[..., : x.shape[-1]] = x[..., :size]
    factor = 1 / math.sqrt(n) if norm == "ortho" else 1 / n if name.startswith("i") == (norm == "backward") else 1
    with np.errstate(all="ignore"):
        if name in ("fft", "ifft"):
            y = scaled((forward if name == "fft" else backward)(fitted), factor)
        else:
            y = from_real(fitted, factor) if name == "rfft" else to_real(fitted, n, factor)
    parts = np.ascontiguousarray(y).view(y.real.dtype)
    return np.moveaxis(np.where(np.isnan(parts), np.nan, parts).view(y.dtype), -1, axis)
