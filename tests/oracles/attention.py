"""A NumPy model of attention and its gradients, for one head of one row of a batch. Every operand is finite."""

from dataclasses import dataclass

import numpy as np
from oracles.orders import rounded, widened
from oracles.products import UNITS, fma, sums, tree, unit_sums
from oracles.reference import quiet

import isobit as ib

BLOCK, RUN = 64, 1024
F32 = np.float32
LOG2E, LN2, LOWEST = F32(np.log2(np.e)), F32(np.log(2)), np.finfo(F32).min
COEFFICIENTS = [F32(float.fromhex(x)) for x in ("0x1.c2a222p-5", "0x1.f00c54p-3", "0x1.62f5fap-1", "0x1p0")]


def library(name, x):
    """isobit's own elementary functions, which have their own tests."""
    with ib.options(jit="never"):
        return np.asarray(getattr(ib, name)(ib.asarray(np.ascontiguousarray(x), device="interp")))


def fused(a, b, c):
    return fma(*np.broadcast_arrays(*(np.asarray(x, np.result_type(a, b, c)) for x in (a, b, c))))


def power(n):
    return np.where(n > -127, np.ldexp(F32(1), np.clip(n, -127, 127).astype(np.int32)), F32(0))


def significand(fraction):
    value = COEFFICIENTS[0]
    for coefficient in COEFFICIENTS[1:]:
        value = fused(value, fraction.astype(F32), coefficient)
    return value


def forward_exp2(x):
    x = np.maximum(x, -127)
    return (significand(x - np.rint(x)).view(np.int32) + (np.rint(x).astype(np.int32) << 23)).view(F32)


def backward_exp2(x):
    x = np.clip(x.astype(np.float64), -127, 0)
    whole = np.rint(x + 127) - 127
    return significand(x - whole) * power(whole)


def raised(top, greatest):
    return np.maximum(top, np.ceil(greatest * F32(0.125)) * F32(8))


def joined(left, right):
    """Each is a top, and sums that are below it."""
    top = np.maximum(left[0], right[0])
    return top, fused(left[1], power(left[0] - top), right[1] * power(right[0] - top))


def dropout_keeps(seeds, positions, probability):
    word = (seeds[:, None].astype(np.int64) + positions * 0x9E3779B9).astype(np.uint32)
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word >= probability * 2.0**32


def from_origin(x, origin, axis=0):
    """Moves position `origin` to index 0."""
    x = np.moveaxis(x, axis, 0)
    x = x[origin:] if origin >= 0 else np.concatenate([np.zeros((-origin, *x.shape[1:]), x.dtype), x])
    return np.moveaxis(x, 0, axis)


@dataclass
class Head:
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    # For each pair; and for each query, the slot from which its sequence's keys count.
    seen: np.ndarray
    origins: np.ndarray
    scale: float
    ordering: str = "tree"
    bias: np.ndarray | None = None
    softcap: float | None = None
    sink: float | None = None
    dropout: float = 0
    seeds: np.ndarray | None = None

    def __post_init__(self):
        self.real, self.one_pass = widened(self.q).dtype.type, self.ordering in UNITS
        self.kept_factor = self.real(1 / (1 - self.dropout) if self.dropout < 1 else 0)
        self.kept = np.ones_like(self.seen)
        if self.dropout:
            self.kept = dropout_keeps(self.seeds, np.arange(len(self.k)) - self.origins[:, None], self.dropout)

    def scores(self, less=0):
        """And the slope of soft-capping."""
        x, slope = sums(self.q, self.k.T, self.ordering), self.real(1)
        if self.softcap:
            x = library("tanh", x * self.real(self.scale / self.softcap))
            slope = fused(-x, x, self.real(1))
        x = fused(
            x, self.real((self.softcap or self.scale) * (np.log2(np.e) if self.one_pass else 1)), -self.real(less)
        )
        if self.bias is not None:
            x = fused(self.bias.astype(self.real), LOG2E if self.one_pass else self.real(1), x)
        return np.where(self.seen, x, -np.inf).astype(self.real), slope

    @quiet
    def forward(self):
        """The result, and the log-sum-exp."""
        scores = self.scores()[0]
        result, lse = np.zeros((len(self.q), self.v.shape[1]), self.real), np.zeros(len(self.q), self.real)
        for origin in np.unique(self.origins):
            rows = self.origins == origin
            start = min(origin, len(self.k) - 1)
            seen, x, kept = (from_origin(each[rows], start, 1) for each in (self.seen, scores, self.kept))
            formula = self.in_one_pass if self.one_pass else self.in_two_passes
            result[rows], lse[rows] = formula(np.where(seen, x, self.real(-np.inf)), kept, from_origin(self.v, start))
        return rounded(result, self.q.dtype), lse

    def in_two_passes(self, x, kept, v):
        sink = self.real(-np.inf if self.sink is None else self.sink)
        top = np.maximum(x.max(1), sink)
        shift = np.maximum(top, np.finfo(self.real).min)
        e = library("exp", x - shift[:, None])
        total = tree(e) + library("exp", sink - shift)
        result = sums(e * kept, widened(v)) / np.where(total == 0, np.inf, total)[:, None] * self.kept_factor
        return result, top + library("log", total)

    def in_one_pass(self, x, kept, v):
        headroom, rows = (15 if v.dtype == np.float16 else 0), len(x)
        x = np.pad(x, ((0, 0), (0, -len(v) % BLOCK)), constant_values=-np.inf)
        kept, v = np.pad(kept, ((0, 0), (0, -len(v) % BLOCK))), np.pad(v, ((0, -len(v) % BLOCK), (0, 0)))

        def weights(x, top):
            return forward_exp2(x.astype(np.float64) - top + headroom)

        def nothing(width):
            return np.full((rows, 1), LOWEST), np.zeros((rows, width), F32)

        # The sums are those of the values, the divisor, and the sum of the weights before they were rounded.
        whole = nothing(v.shape[1] + 2)
        for run in range(0, len(v), RUN):
            top, own = nothing(v.shape[1] + 5)
            for first in range(run, min(run + RUN, len(v)), BLOCK):
                block = slice(first, first + BLOCK)
                before, top = top, raised(top, x[:, block].max(1, keepdims=True))
                own *= power(before - top)
                e = weights(x[:, block], top)
                own[:, :-5] = unit_sums((e * kept[:, block]).astype(v.dtype), v[block], self.ordering, own[:, :-5])
                own[:, -5:-4] = unit_sums(e.astype(v.dtype), np.ones((BLOCK, 1), v.dtype), self.ordering, own[:, -5:-4])
                for key in range(BLOCK):
                    own[:, key // 2 % 4 - 4] += e[:, key]
            whole = joined(whole, (top, np.column_stack([own[:, :-4], tree(own[:, -4:])])))

        (top, totals), factor = (whole[0], whole[1][:, -2:]), self.kept_factor
        if self.sink is not None:
            score = np.full((rows, 1), F32(self.sink) * LOG2E)
            top, totals = joined((top, totals), (raised(LOWEST, score), weights(score, raised(LOWEST, score))))
            factor = factor * power(whole[0] - top)
        normalizer = np.where(totals[:, :1] == 0, F32(0), factor / totals[:, :1])
        return fused(whole[1][:, :-2], normalizer, F32(0)), fused(
            top[:, 0] - F32(headroom), LN2, library("log", totals[:, 1])
        )

    def chains(self, a, b):
        if self.one_pass:
            return unit_sums(a.astype(b.dtype), b, self.ordering)
        total = np.zeros((len(a), b.shape[1]), self.real)
        for k, row in enumerate(widened(b)):
            total = fused(a[:, k, None], row, total)
        return total

    @quiet
    def backward(self, gradient, result, lse):
        """The gradients of q, k, v and the bias, before they are summed over heads and rounded."""
        if self.one_pass:
            x, slope = self.scores((lse * LOG2E - abs(lse * LOG2E) * F32(2.0**-22))[:, None])
            p = backward_exp2(x)
        else:
            x, slope = self.scores()
            p = library("exp", np.where(self.seen, x - lse[:, None], x))
        delta = tree(widened(gradient) * widened(result))
        of_scores = p * (sums(gradient, self.v.T, self.ordering) * self.kept_factor * self.kept - delta[:, None])
        of_products, weights = of_scores * slope, p * self.kept

        of_q, of_k, of_v = (np.zeros(each.shape, self.real) for each in (self.q, self.k, self.v))
        for origin in np.unique(self.origins[self.seen.any(1)]):
            rows = self.origins == origin
            of_q[rows] = self.chains(from_origin(of_products[rows], origin, 1), from_origin(self.k, origin))
            keys, first = self.seen[rows].any(0), np.argmax(rows & self.seen.any(1) & (gradient != 0).any(1))
            of_k[keys] = self.chains(of_products[first:, keys].T, self.q[first:])
            of_v[keys] = self.chains(weights[first:, keys].T, gradient[first:])
        scale, zero = self.real(self.scale), self.real(0)
        return fused(of_q, scale, zero), fused(of_k, scale, zero), fused(of_v, self.kept_factor, zero), of_scores + zero
