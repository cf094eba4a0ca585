"""NumPy models of the reductions, scans and row ops. Those with no `axis` run along the last."""

import math
from fractions import Fraction

import numpy as np
from oracles.reference import astype, canonical, maximum, minimum, quiet, tree
from support.arrays import COMPLEX, FLOATS, HALVES, from_parts

import isobit as ib

BLOCK = 8192


def widened(x):
    return x.astype(np.float32) if x.dtype in HALVES else x


def total_dtype(dtype):
    return dtype if dtype in FLOATS + COMPLEX else np.dtype("uint64" if dtype.kind == "u" else "int64")


def rounded(x, dtype):
    return canonical(astype(np.asarray(x), dtype))


def complex_product(a, b):
    return from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def scaled_product(a, b):
    """Of records that hold a significand and an exponent."""
    product = np.empty_like(a)
    product["significand"], carried = np.frexp(a["significand"] * b["significand"])
    product["exponent"] = a["exponent"] + b["exponent"] + carried
    return product


def multiplied(x, order):
    """Applies `order(leaves, combine)` as a product does."""
    dtype = total_dtype(x.dtype)
    if dtype not in FLOATS:
        return rounded(order(x.astype(dtype), complex_product if dtype in COMPLEX else np.multiply), dtype)
    leaves = np.empty(x.shape, [("significand", widened(x).dtype), ("exponent", np.int64)])
    leaves["significand"], leaves["exponent"] = np.frexp(widened(x))
    total = order(leaves, scaled_product)
    return rounded(np.ldexp(total["significand"], total["exponent"].clip(-9999, 9999).astype(np.int32)), dtype)


@quiet
def prod(x, axis=-1):
    return multiplied(x, lambda leaves, combine: tree(leaves, axis, False, combine))


def prefixes(x, combine):
    """At each level, the right half of every block takes in the left half's total."""
    y, index, half = x.copy(), np.arange(x.shape[-1]), 1
    while half < x.shape[-1]:
        right = index[index & half != 0]
        y[..., right] = combine(y[..., (right & -half) - 1], y[..., right])
        half *= 2
    return y


@quiet
def cumulative_sum(x, axis=-1):
    dtype = total_dtype(x.dtype)
    sums = prefixes(np.moveaxis(widened(x.astype(dtype)), axis, -1), np.add)
    return np.moveaxis(rounded(sums + sums.dtype.type(0), dtype), -1, axis)


@quiet
def cumulative_prod(x, axis=-1):
    return np.moveaxis(multiplied(np.moveaxis(x, axis, -1), prefixes), -1, axis)


def inner_tree(x, combine):
    total = tree(x[..., :BLOCK], -1, False, combine)
    for start in range(BLOCK, x.shape[-1], BLOCK):
        total = combine(total, tree(x[..., start : start + BLOCK], -1, False, combine))
    return total


@quiet
def inner_sum(x):
    total = inner_tree(widened(x), np.add)
    return rounded(total if x.shape[-1] * x.itemsize in (16, 32, 64, 128) else total + total.dtype.type(0), x.dtype)


@quiet
def inner_var(x, correction=0):
    def merge(a, b):
        merged = np.empty_like(a)
        step, merged["n"] = b["mean"] - a["mean"], a["n"] + b["n"]
        share = b["n"] / merged["n"]
        merged["mean"] = a["mean"] + step * share
        merged["m2"] = (a["m2"] + b["m2"]) + ((step * step) * a["n"]) * share
        return merged

    wide = widened(x)
    leaves = np.zeros(x.shape, [(name, wide.dtype) for name in ("mean", "m2", "n")])
    leaves["mean"], leaves["n"] = wide, 1
    return rounded(inner_tree(leaves, merge)["m2"] / wide.dtype.type(x.shape[-1] - correction), x.dtype)


def total(x, axis):
    return tree(x, axis, True, np.add) + x.dtype.type(0)


def average(x, axis):
    sums = total(x, axis)
    return sums / x.dtype.type(x.size // sums.size)


def in_float32_or_more(formula):
    """The formula keeps its axes. It gets floats of at least 32 bits, and its result is rounded once."""

    @quiet
    def model(x, axis=-1, *parameters):
        dtype = x.dtype if x.dtype in FLOATS else np.dtype("float32")
        return rounded(formula(widened(astype(x, dtype)), axis, *parameters), dtype)

    return model


@in_float32_or_more
def mean(x, axis):
    return average(x, axis).squeeze(axis)


def variance(x, axis, correction=0):
    squares = total(np.square(x - average(x, axis)), axis)
    return squares / x.dtype.type(x.size // squares.size - correction)


@quiet
def integer_variance(x, axis, correction, dtype, takes_root):
    """The exact value, rounded once."""

    def of_row(row):
        count = len(row)
        exact = Fraction(count * sum(n * n for n in row) - sum(row) ** 2, count) / Fraction(count - correction)
        scaled = exact * 4**200 if takes_root else exact * 2**200
        whole = math.isqrt(int(scaled)) if takes_root else int(scaled)
        # The last bit is set if any is lost, so that the next rounding is as good as the only one.
        dropped = max(whole.bit_length() - 60, 0)
        kept = whole >> dropped
        is_inexact = (kept << dropped) ** (2 if takes_root else 1) != scaled
        return np.ldexp(np.longdouble(np.uint64(kept | is_inexact)), dropped - 200)

    rows = np.moveaxis(x, axis, -1)
    results = [of_row(row) for row in rows.reshape(-1, rows.shape[-1]).tolist()]
    return astype(np.array(results, np.longdouble).reshape(rows.shape[:-1]), dtype)


def var(x, axis=-1, correction=0, takes_root=False):
    if x.dtype not in FLOATS:
        return integer_variance(x, axis, correction, np.dtype("float32"), takes_root)
    with np.errstate(all="ignore"):
        result = variance(widened(x), axis, correction).squeeze(axis)
        return rounded(np.sqrt(result) if takes_root else result, x.dtype)


def std(x, axis=-1):
    return var(x, axis, takes_root=True)


vector_norm = in_float32_or_more(lambda x, axis: np.sqrt(total(x * x, axis)).squeeze(axis))


@quiet
def extreme(x, axis, greatest):
    return rounded(tree(widened(x), axis, False, maximum if greatest else minimum), x.dtype)


def library(name, x):
    """The contract's exp and log are isobit's own, which other tests hold to their bounds."""
    return np.asarray(getattr(ib, name)(ib.asarray(x, device="interp")))


@in_float32_or_more
def softmax(x, axis):
    e = library("exp", x - tree(x, axis, True, maximum))
    return e * (1 / total(e, axis))


@in_float32_or_more
def log_softmax(x, axis):
    shifted = x - tree(x, axis, True, maximum)
    return shifted - library("log", total(library("exp", shifted), axis))


@in_float32_or_more
def logsumexp(x, axis):
    m = tree(x, axis, True, maximum)
    return np.where(np.isinf(m), m, m + library("log", total(library("exp", x - m), axis))).squeeze(axis)


@in_float32_or_more
def rms_norm(x, axis, weight):
    return (x * (1 / np.sqrt(average(x * x, axis) + x.dtype.type(1e-6)))) * weight.astype(x.dtype)


@in_float32_or_more
def layer_norm(x, axis, weight, bias):
    scale = 1 / np.sqrt(variance(x, axis) + x.dtype.type(1e-5))
    return ((x - average(x, axis)) * scale) * weight.astype(x.dtype) + bias.astype(x.dtype)


def _by_channel(values, x):
    return values.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 2))


def _normalized(x, mean, variance, weight, bias, eps):
    y = (x - mean) * (1 / np.sqrt(variance + x.dtype.type(eps)))
    y = y if weight is None else y * _by_channel(weight, x)
    return y if bias is None else y + _by_channel(bias, x)


@quiet
def batch_statistics(x):
    rows = np.moveaxis(widened(x), 1, 0).reshape(x.shape[1], -1)
    return tuple(rounded(each(rows, 1)[:, 0], rows.dtype) for each in (average, variance))


@quiet
def batch_norm(x, weight=None, bias=None, statistics=None, eps=1e-5):
    wide = widened(x)
    spread = [_by_channel(each, wide) for each in statistics or batch_statistics(x)]
    return rounded(_normalized(wide, *spread, weight, bias, eps), x.dtype)


@quiet
def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    rows = widened(x).reshape(len(x), groups, -1)
    spread = [np.broadcast_to(each(rows, 2), rows.shape).reshape(x.shape) for each in (average, variance)]
    return rounded(_normalized(widened(x), *spread, weight, bias, eps), x.dtype)
