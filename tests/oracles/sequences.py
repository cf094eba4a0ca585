"""NumPy models of docs/sequences.md, and of the scans and medians that go with it."""

import numpy as np
from oracles import products
from oracles.orders import in_float32_or_more, library, prefixes, rounded, widened
from oracles.reference import astype, canonical, maximum, minimum, quiet
from support.arrays import FLOATS

import isobit as ib


@quiet
def cumulative_extreme(x, axis, greatest):
    extremes = prefixes(np.moveaxis(widened(x), axis, -1), maximum if greatest else minimum)
    return np.moveaxis(rounded(extremes, x.dtype), -1, axis)


@in_float32_or_more
def logcumsumexp(x, axis):
    def join(a, b):
        joined, is_greater = np.empty_like(a), a["m"] > b["m"]
        scale = library("exp", np.where(a["m"] == b["m"], 0, -abs(a["m"] - b["m"])))
        joined["m"] = maximum(a["m"], b["m"])
        joined["s"] = np.where(is_greater, a["s"] + b["s"] * scale, b["s"] + a["s"] * scale)
        return joined

    leaves = np.empty(x.shape, [("m", x.dtype), ("s", x.dtype)])
    leaves["m"], leaves["s"] = x, 1
    totals = np.moveaxis(prefixes(np.moveaxis(leaves, axis, -1), join), -1, axis)
    return totals["m"] + library("log", totals["s"].copy())


@quiet
def median(x, lower=False, skips_nan=False):
    """Along the last axis."""
    rows = np.sort(widened(x), -1, stable=True)
    numbers = (rows == rows).sum(-1, keepdims=True)
    a, b = (np.take_along_axis(rows, rank, -1) for rank in (np.maximum(numbers - 1, 0) // 2, numbers // 2))
    dtype = x.dtype if lower or x.dtype in FLOATS else np.dtype("float32")
    if not lower:
        a, b = (widened(astype(each, dtype)) for each in (a, b))
        a = np.where(np.isinf(a + b), a / 2 + b / 2, (a + b) / 2)
    if x.dtype in FLOATS and not skips_nan:
        a = np.where(numbers < x.shape[-1], np.nan, a)
    return rounded(a[..., 0], dtype)


@quiet
def embedding_bag(weight, indices, offsets=None, mode="sum", per_sample_weights=None, padding_index=None):
    shape = indices.shape[:-1] if offsets is None else offsets.shape
    ends = (np.arange(np.prod(shape, dtype=int)) + 1) * indices.shape[-1] if offsets is None else offsets
    table, indices = widened(weight), indices.ravel().tolist()
    result = np.zeros((len(ends), weight.shape[1]), table.dtype)
    for bag, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        places = [at for at in range(start, end) if indices[at] != padding_index]
        for at in places:
            row, held = table[indices[at]], result[bag]
            if per_sample_weights is not None:
                row = row * widened(per_sample_weights).ravel()[at]
            wins = (row > held) | np.isnan(row) | (at == places[0])
            result[bag] = np.where(wins, row, held) if mode == "max" else held + row
        if mode == "mean":
            result[bag] /= table.dtype.type(max(len(places), 1))
    return rounded(result, weight.dtype).reshape(*shape, weight.shape[1])


def _path_sums(emitted, labels):
    """A row before the first step, and one after each."""
    never = np.full(2, -np.inf, emitted.dtype)
    sums = [np.where(np.arange(len(labels)) == 0, 0, never[0]).astype(emitted.dtype)]
    skips = np.where(labels != np.concatenate([labels[:1], labels[:1], labels])[:-2], 0, never[0]).astype(emitted.dtype)
    for row in emitted:
        before = np.concatenate([never, sums[-1]])
        ways = np.stack([before[2:], before[1:-1], before[:-2] + skips])
        shift = np.where(ways.max(0) == -np.inf, 0, ways.max(0))
        a, b, c = library("exp", ways - shift)
        sums.append((library("log", (a + b) + c) + shift) + row)
    return np.array(sums)


@quiet
def ctc(log_probs, target, gradient=1, blank=0):
    """The loss of one sample, and its gradient. Nothing is padded."""
    wide = widened(log_probs)
    labels = np.full(2 * len(target) + 1, blank)
    labels[1::2] = target
    emitted = wide[:, labels]
    forward = _path_sums(emitted, labels)
    ends = np.concatenate([np.full(1, -np.inf, wide.dtype), forward[-1]])
    loss = 0 - np.asarray(ib.logaddexp(*ib.asarray(ends[[-1, -2]], device="interp")))
    backward = _path_sums(emitted[::-1, ::-1], labels[::-1])[:0:-1, ::-1]
    shares = np.where(emitted == -np.inf, 0, library("exp", (forward[1:] + (backward - emitted)) + loss))
    totals = np.zeros_like(wide)
    np.add.at(totals.T, labels, shares.T)
    slopes = (library("exp", wide) - totals) * wide.dtype.type(gradient)
    return rounded(loss, log_probs.dtype), rounded(slopes, log_probs.dtype)


def _linear(x, weight, bias=None):
    sums = products.sums(x, weight.T)
    return astype(sums if bias is None else sums + widened(bias), x.dtype)


def _lstm_step(of_input, of_hidden, hidden, cell):
    entering, staying, new, leaving = np.split(of_hidden + of_input, 4, -1)
    cell = library("sigmoid", staying) * cell + library("sigmoid", entering) * library("tanh", new)
    return library("sigmoid", leaving) * library("tanh", cell), cell


def _gru_step(of_input, of_hidden, hidden, cell):
    inputs, hiddens = np.split(of_input, 3, -1), np.split(of_hidden, 3, -1)
    reset, update = (library("sigmoid", hiddens[gate] + inputs[gate]) for gate in (0, 1))
    new = library("tanh", inputs[2] + hiddens[2] * reset)
    return (hidden - new) * update + new, cell


@quiet
def recurrent_layer(name, x, weights):
    """The output of one layer for one sequence, of (steps, features), from a state of zeros."""
    of_input, of_hidden, input_bias, hidden_bias, projection = weights
    step, gates = (_lstm_step, 4) if name == "lstm" else (_gru_step, 3)
    hidden, cell = np.zeros((1, of_hidden.shape[1]), x.dtype), np.zeros((1, len(of_hidden) // gates), x.dtype)
    outputs = [hidden[:0]]
    for row in _linear(x, of_input, input_bias):
        hidden, cell = step(row[None], _linear(hidden, of_hidden, hidden_bias), hidden, cell)
        hidden = hidden if projection is None else _linear(hidden, projection)
        outputs.append(hidden)
    return canonical(np.concatenate(outputs))
