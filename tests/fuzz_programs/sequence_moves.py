"""The moves that reach recurrent layers, bags, the CTC loss, running extremes and medians."""

import math

import numpy as np
from support.arrays import FLOATS, HALVES

from .moves import is_worth_sorting, move, require


@move("reductions", 2)
def running(d, x):
    require(d[x].ndim > 0)
    d.call(d.pick(["cumulative_max", "cumulative_min", "nn.logcumsumexp"]), x, axis=d.axis(d[x].ndim))


@move("sorting")
def median(d, x):
    require(d[x].size > 0 and is_worth_sorting(d, x))
    d.call(d.pick(["median", "nanmedian"]), x, axis=d.axes(d[x].ndim), **d.some(keepdims=True, lower=True))


@move("stores")
def strided_store(d, x):
    require(d[x].size > 0)
    shape, strides = (d.between(1, 4), d.between(1, 4)), (d.between(0, 5), d.between(0, 2))
    room = d[x].size - 1 - sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    require(room >= 0)
    d.call("nn.as_strided_scatter", x, d.exactly(shape, d[x].dtype), strides, **d.some(offset=d.between(0, room)))


def floats_of_rank(d, x, rank, most):
    """`x` if it suits, and otherwise a new array."""
    if d[x].ndim == rank and d[x].dtype in FLOATS and 0 < d[x].size <= most:
        return x
    return d.input(tuple(d.between(1, 4) for _ in range(rank)), d.dtype(FLOATS))


@move("gathers", 2)
def embedding_bag(d, x):
    x = floats_of_rank(d, x, 2, math.inf)
    keywords = d.some(0.6, mode=d.pick(["sum", "mean", "max"])) | d.some(padding_index=0)
    shape = (d.between(0, 3), d.size(40))
    if d.chance(0.6):
        shape = shape[1:]
        keywords["offsets"] = d.given(np.sort(d.integers((d.between(1, 5),), 0, shape[0] + 1)))
    if keywords.get("mode", "sum") == "sum" and d.chance(0.5):
        keywords["per_sample_weights"] = d.exactly(shape, d[x].dtype)
    # A result of no elements carries no error, so it is checked at the call.
    waits = shape[0] == 0 and "offsets" not in keywords
    d.call("nn.embedding_bag", x, d.given(d.integers(shape, 0, len(d[x]))), waits=waits, **keywords)


@move("products")
def ctc_loss(d, x):
    x = floats_of_rank(d, x, 3, 300)
    (steps, batch, classes), labels = d[x].shape, d.size(9)
    keywords = d.some(blank=classes - 1, zero_infinity=True)
    for name, most in d.some(0.7, input_lengths=steps, target_lengths=labels).items():
        keywords[name] = d.given(d.integers((batch,), 0, most + 1))
    targets = d.given(d.integers((batch, labels), 0, classes))
    if d.chance(0.5):
        d.call("nn.ctc_loss", x, targets, **keywords)
    else:
        d.call("nn.ctc_loss_backward", d.exactly((batch,), d[x].dtype), x, targets, **keywords)


@move("products")
def recurrent(d, x):
    x = floats_of_rank(d, x, 3, 24)
    (steps, batch, features), dtype = d[x].shape, d[x].dtype
    is_lstm, size, layers = d.chance(0.5), d.between(1, 3), d.pick([1, 1, 2]) if steps < 3 else 1
    keywords = d.some(bidirectional=True) | (d.some(0.7, ordering="hopper") if dtype in HALVES else {})
    directions, rows = 1 + ("bidirectional" in keywords), size * (3 + is_lstm)
    weights = [
        [d.exactly(shape, dtype) for shape in [(rows, width), (rows, size), (rows,), (rows,)][: d.between(2, 4)]]
        for width in [features] * directions + [directions * size] * directions * (layers - 1)
    ]
    for name in d.some(**dict.fromkeys(["hidden", "cell"][: 1 + is_lstm])):
        keywords[name] = d.exactly((len(weights), batch, size), dtype)
    if layers > 1:
        keywords |= {"dropout": 0.25, "dropout_key": d.given(np.array([d.between(0, 99)], np.uint64))}
    if d.chance(0.4):
        keywords["batch_sizes"] = [batch, *sorted((d.between(1, batch) for _ in range(steps - 1)), reverse=True)]
        x = d.exactly((sum(keywords["batch_sizes"]), features), dtype)
    elif d.chance(0.6):
        keywords["lengths"] = d.given(d.integers((batch,), 0, steps + 1))
    d.call("nn.lstm" if is_lstm else "nn.gru", x, weights, **keywords)
