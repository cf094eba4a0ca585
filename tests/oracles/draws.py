"""Philox, and the draws that make attempts, as docs/random.md maps them.

Values are made of NumPy's arithmetic and isobit's math. Attempts are judged by the textbook's tests, in long double.
"""

import math

import numpy as np
from oracles import reference

import isobit as ib

LOW_WORD = 2**32 - 1
GAMMA, SECOND_GAMMA, COUNTS = 2, 3, 4


def philox(key, counter):
    """Four arrays of 32-bit words, held in uint64."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter))
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        low, high = (key + step * 0x9E3779B9) & LOW_WORD, ((key >> 32) + step * 0xBB67AE85) & LOW_WORD
        a, b, c, d = (second >> 32) ^ b ^ low, second & LOW_WORD, (first >> 32) ^ d ^ high, first & LOW_WORD
    return np.stack([a, b, c, d], axis=-1).astype(np.uint32)


def _math(name, x):
    return np.asarray(getattr(ib, name)(ib.asarray(x, device="interp")))


def _words(key, use, attempt, like):
    """Four arrays, with a word for each element of `like`."""
    indices = np.arange(like.size, dtype=np.uint64)
    count = like.itemsize // 4
    blocks = [philox(key, [indices, 0, use, count * attempt + i]) for i in range(count)]
    return np.concatenate(blocks, axis=-1).view(f"u{like.itemsize}").T


def _fraction(word):
    unit = 2.0 ** (-8 * word.itemsize)
    return reference.apply("fma", reference.astype(word >> 1, np.dtype(f"f{word.itemsize}")), 2 * unit, unit)


def _waiting_time(word):
    half = _fraction(word) / 2
    return -np.where(word % 2 == 0, _math("log1p", -half), _math("log", half))


def _first_accepted(key, use, like, is_wanted, attempt):
    values, number = np.zeros_like(like), 1
    while is_wanted.any():
        candidates, is_accepted = attempt(_words(key, use, number, like))
        values = np.where(is_wanted, candidates, values)
        is_wanted, number = is_wanted & ~is_accepted, number + 1
    return values


@np.errstate(all="ignore")
def gamma_parts(key, concentration, use=GAMMA):
    """The body, and the decay in units of 2^64."""
    dtype = concentration.dtype
    d = np.where(concentration < 1, concentration + 2 / 3, concentration - 1 / 3)

    def attempt(words):
        angle = reference.astype(words[1].view(f"i{dtype.itemsize}"), dtype) * (2 * math.pi / 256**dtype.itemsize)
        z = np.sqrt(-2 * _math("log", _fraction(words[0]))) * _math("sin", angle)
        w = 1 / (3 * np.sqrt(d)) * z
        near = reference.apply("fma", d, w * reference.apply("fma", w, w + 3, 3), d)
        value = np.where(abs(w) < 0.25, near, d * ((1 + w) * (1 + w) * (1 + w)))
        z, wide_d, u = (x.astype(np.longdouble) for x in (z, d, _fraction(words[2])))
        cube = (1 + z / np.sqrt(9 * wide_d)) ** 3
        return value, np.log(u) <= z * z / 2 + wide_d * (1 - cube + np.log(cube))

    decay = _waiting_time(_words(key, use, 0, d)[0]) / (concentration * 2.0**64)
    return _first_accepted(key, use, d, d > 0, attempt), np.where(concentration < 1, decay, 0)


@np.errstate(all="ignore")
def _decayed(body, decay):
    return body * _math("exp", decay * -(2.0**64))


def _as_share(x):
    return np.clip(x, np.finfo(x.dtype).tiny, 1 - np.finfo(x.dtype).epsneg)


def gamma(key, concentration):
    return np.maximum(_decayed(*gamma_parts(key, concentration)), np.finfo(concentration.dtype).tiny)


def beta(key, a, b):
    (x, first), (y, second) = gamma_parts(key, a), gamma_parts(key, b, SECOND_GAMMA)
    x, y = _decayed(x / 2, np.maximum(first - second, 0)), _decayed(y / 2, np.maximum(second - first, 0))
    return _as_share(np.where(x <= y, x / (x + y), 1 - y / (x + y)))


def dirichlet(key, concentration):
    body, decay = (x.reshape(concentration.shape) for x in gamma_parts(key, concentration.ravel()))
    values = _decayed(body, decay - decay.min(1, keepdims=True))
    scaled = values / values.max(1, keepdims=True)
    return _as_share(scaled / reference.tree_sum(scaled, 1)[:, None])


@np.errstate(all="ignore")
def poisson(key, rate):
    words = _words(key, COUNTS, 0, rate)
    rest = np.where(rate < 10, rate - _waiting_time(words[0]), 0).astype(np.longdouble)
    terms = np.cumprod([np.exp(-rest), *(rest / k for k in range(1, 60))], axis=0)
    few = (rest > 0) * (1 + (np.cumsum(terms, axis=0) < _fraction(words[1])).sum(0))

    b = reference.apply("fma", np.sqrt(rate), 2.53, 0.931)
    a = reference.apply("fma", b, 0.02483, -0.059)

    def attempt(words):
        size = _fraction(words[0]) / 2
        gap = np.maximum(0.5 - size, 2**-25)
        place = (2 * a / gap + b) * np.where(words[0] % 2 == 0, size, -size)
        k = np.floor(rate) + np.floor(place + (rate % 1 + 0.43)).astype(np.float64)
        height = _fraction(words[1]) * (1.1239 + 1.1328 / (b - 3.4)) / (a / (gap * gap) + b)
        log_factorial = np.array([math.lgamma(each + 1) if each >= 0 else math.inf for each in k])
        return k, np.log(height) <= k * np.log(rate.astype(np.longdouble)) - rate - log_factorial

    return np.where(rate < 10, few, _first_accepted(key, COUNTS, rate, rate >= 10, attempt)).astype(np.int64)
