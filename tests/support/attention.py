"""Runs attention on a device, and on the model, from the same NumPy arguments of four axes."""

from typing import NamedTuple

import numpy as np
from oracles.attention import Head
from oracles.orders import rounded, widened
from oracles.products import tree
from support.arrays import BFLOAT16, assert_same_bits

import isobit as ib

FLOAT16, FLOAT32, FLOAT64 = (np.dtype(name) for name in ("float16", "float32", "float64"))
ORDERS = [(FLOAT32, "tree"), (BFLOAT16, "hopper"), (FLOAT16, "ampere")]


class Results(NamedTuple):
    result: np.ndarray
    lse: np.ndarray
    q: np.ndarray | None = None
    k: np.ndarray | None = None
    v: np.ndarray | None = None
    mask: np.ndarray | None = None


def operands(batch, heads, key_heads, queries, keys, size, value_size, dtype=FLOAT32):
    """q, k, v and the gradient of the result. The keys grow, so that a running maximum has to move."""
    rng = np.random.default_rng([queries, keys])
    shapes = [
        (heads, queries, size),
        (key_heads, keys, size),
        (key_heads, keys, value_size),
        (heads, queries, value_size),
    ]
    q, k, v, gradient = (rng.standard_normal((batch, *shape)) for shape in shapes)
    return [x.astype(dtype) for x in (q, k * np.linspace(1, 4, keys)[:, None], v, gradient)]


def run(device, q, k, v, gradient=None, **options):
    def here(x):
        return ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x

    wants_mask, options = options.pop("mask_gradient", False), {name: here(x) for name, x in options.items()}
    qkv = [here(x) for x in (q, k, v)]
    forward = ib.nn.attention(*qkv, return_lse=True, **options)
    if gradient is not None:
        forward += ib.nn.attention_backward(here(gradient), *qkv, *forward, mask_gradient=wants_mask, **options)[:4]
    return Results(*(None if x is None else np.asarray(x) for x in forward))


def origins_in(seen):
    """Queries whose keys overlap are one sequence."""
    keys = seen.shape[1]
    first, stop = np.where(seen.any(1), seen.argmax(1), keys), np.where(seen.any(1), keys - seen[:, ::-1].argmax(1), 0)
    cuts = [slot for slot in range(keys + 1) if not ((first < slot) & (slot < stop)).any()]
    return np.array(cuts)[np.searchsorted(cuts, first, "right") - 1]


def placed(queries, keys, causal, window, start, stop, first, evicted):
    """Who sees whom in one sequence, and where its keys count from."""
    places, slots = (keys - queries if first is None else first) + np.arange(queries)[:, None], np.arange(keys)
    seen = (slots >= start) & (slots < (keys if stop is None else stop)) & (abs(places - slots) < (window or np.inf))
    return seen & (slots <= places) if causal else seen, np.full(queries, start - evicted)


def heads(q, k, v, causal=False, scale=None, window=None, offsets=None, key_offsets=None, mask=None, **options):
    """Gives the model of each (row of the batch, head)."""
    (batch, count, queries, size), keys = q.shape, k.shape[2]
    is_placed = offsets is not None or "key_start" in options or "evicted" in options
    usual = {"key_start": 0, "key_stop": None, "query_start": None, "evicted": 0}
    positions = [np.broadcast_to(options.pop(name, x), batch) for name, x in usual.items()]
    sinks, key = np.broadcast_to(options.pop("sinks", None), (batch, count)), options.pop("dropout_key", None)
    seeds = np.full((batch, count), None) if key is None else np.asarray(ib.random.bits(key, q.shape[:3]))
    for b, h in np.ndindex(batch, count):
        seen, origins = placed(queries, keys, causal, window, *(x[b] for x in positions))
        if offsets is not None:
            seen[:], origins[:] = False, keys
            ends = [[0, *np.broadcast_to(x, (batch, np.shape(x)[-1]))[b]] for x in (offsets, key_offsets or offsets)]
            for top, bottom, left, right in zip(ends[0], ends[0][1:], ends[1], ends[1][1:], strict=False):
                seen[top:bottom, left:right] = placed(bottom - top, right - left, causal, window, 0, None, None, 0)[0]
                origins[top:bottom] = left
        bias = None
        if mask is not None:
            shown = np.broadcast_to(mask, (batch, count, queries, keys))[b, h]
            if mask.dtype != bool:
                bias, shown = shown, shown > ib.finfo(ib.asarray(mask).dtype).min
            seen, origins = seen & shown, origins if is_placed else origins_in(shown)
        own = (b, h * k.shape[1] // count)
        extras = {"bias": bias, "sink": sinks[b, h], "seeds": seeds[b, h], **options}
        yield (
            (b, h),
            Head(q[b, h], k[own], v[own], seen, origins, 1 / np.sqrt(size) if scale is None else scale, **extras),
        )


def model(q, k, v, gradient=None, mask_gradient=False, **options):
    parts = []
    for at, head in heads(q, k, v, **options):
        forward = head.forward()
        parts.append(forward + (() if gradient is None else head.backward(gradient[at], *forward)))
    result, lse, *rest = (np.reshape(x, q.shape[:2] + x[0].shape) for x in zip(*parts, strict=True))
    if gradient is None:
        return Results(result, lse)
    of_k, of_v = (tree(np.moveaxis(x.reshape(*k.shape[:2], -1, *x.shape[2:]), 2, -1)) for x in rest[1:3])
    of_mask = rounded(widened(rest[3]), options["mask"].dtype) if mask_gradient else None
    return Results(result, lse, *(rounded(x, q.dtype) for x in (rest[0], of_k, of_v)), of_mask)


def assert_same(actual, expected, context=""):
    for name, one, other in zip(Results._fields, actual, expected, strict=True):
        if other is not None:
            assert_same_bits(one, other, f"{name} {context}")


def check(device, arrays, **options):
    actual = run(device, *arrays, **options)
    assert_same(actual, model(*arrays, **options), str(list(options)))
    return actual
