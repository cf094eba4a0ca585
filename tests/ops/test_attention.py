"""Attention equals its formula, whatever lies in the slots that are masked."""

import numpy as np
import pytest
from oracles import products
from support.arrays import BFLOAT16, FLOATS, assert_same_bits

import isobit as ib

FLOAT32 = np.dtype("float32")
ORDERS = [(FLOAT32, "tree"), (BFLOAT16, "hopper")]


def operands(batch, heads, key_heads, queries, keys, size, value_size, dtype=FLOAT32):
    rng = np.random.default_rng([queries, keys])
    shapes = [(heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size)]
    return [rng.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]


def model(q, k, v, causal=False, scale=None, key_start=0, key_stop=None, query_start=None, ordering="tree"):
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    if query_start is None:
        query_start = keys - queries if causal else keys
    starts, stops, firsts = (
        np.broadcast_to(x, batch) for x in (key_start, keys if key_stop is None else key_stop, query_start)
    )
    out = np.empty((*q.shape[:3], v.shape[3]), q.dtype)
    for b, h in np.ndindex(batch, heads):
        own = np.s_[b, h * k.shape[1] // heads, starts[b] :]
        counts = np.minimum(firsts[b] + 1 + np.arange(queries), stops[b]) - starts[b]
        out[b, h] = products.attention(
            q[b, h], k[own], v[own], counts, 1 / np.sqrt(size) if scale is None else scale, ordering
        )
    return out


def check(device, arrays, **options):
    actual = ib.nn.attention(*(ib.asarray(x, device=device) for x in arrays), **options)
    assert_same_bits(actual, model(*arrays, **options), str(options))
    return np.asarray(actual).astype(np.float64)


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
def test_padding_and_unused_slots_may_hold_anything(any_device, dtype, ordering):
    q, k, v = operands(2, 2, 1, 5, 330, 8, 8, dtype)
    starts, stops = [0, 31], [20, 300]
    for x, junk in ((k, np.nan), (v, np.inf)):
        for sequence, start, stop in zip(x, starts, stops, strict=True):
            sequence[:, :start] = sequence[:, stop:] = junk
    options = {"key_start": starts, "key_stop": stops, "query_start": [17, 284], "ordering": ordering}
    assert np.isfinite(check(any_device, (q, k, v), causal=True, **options)).all()


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("causal", [False, True])
def test_ragged_sizes(device, causal):
    check(device, operands(1, 2, 2, 19, 23, 7, 5), causal=causal, scale=0.3)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize(
    "sizes", [(1, 2, 1, 1, 4500, 16, 16), (1, 1, 1, 3, 9, 300, 260), (1, 1, 1, 41, 270, 32, 48)], ids=str
)
def test_long_and_wide(device, sizes, dtype, ordering):
    check(device, operands(*sizes, dtype), causal=True, ordering=ordering)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_query_is_the_same_alone_and_among_many(compiled_device, dtype):
    arrays = operands(2, 8, 2, 600, 600, 64, 64, dtype)
    q, k, v = (ib.asarray(x, device=compiled_device) for x in arrays)
    whole = np.asarray(ib.nn.attention(q, k, v, causal=True))
    assert_same_bits(
        whole[:1, :1, -2:], model(arrays[0][:1, :1, -2:], arrays[1][:1, :1], arrays[2][:1, :1], causal=True)
    )
    for first, last in [(0, 1), (256, 257), (509, 513), (100, 130)]:
        part = ib.nn.attention(q[:, :, first:last], k, v, causal=True, query_start=first)
        assert_same_bits(part, whole[:, :, first:last], f"queries {first} to {last}")


@pytest.mark.parametrize("device", ["interp", "interp-warp32", "cpu"])
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
def test_a_later_key_cannot_reach_an_earlier_query(device, dtype, ordering):
    q, k, v = operands(2, 2, 1, 7, 7, 8, 8, dtype)
    k[:, :, 6], v[:, :, 5] = np.nan, np.inf
    out = check(
        device, (q, k, v), causal=True, key_start=[0, 2], key_stop=[7, 7], query_start=[0, 0], ordering=ordering
    )
    assert np.isfinite(out[:, :, :5]).all() and np.isnan(out[:, :, 6]).all()
    assert not out[1, :, :2].any()


def test_views_broadcasts_and_fewer_axes():
    q, k, v = operands(3, 2, 2, 4, 6, 4, 4)
    x, y, z = (ib.asarray(a.swapaxes(-1, -2).copy(), device="interp").mT for a in (q, k, v))
    expected = model(q, *(np.broadcast_to(a[:1], a.shape) for a in (k, v)))
    assert_same_bits(ib.nn.attention(x, y[0], z[:1]), expected)
    assert_same_bits(ib.nn.attention(x[0, 1], y[0, 1], z[0, 1]), expected[0, 1])
    assert_same_bits(ib.nn.attention(x, y[:, :, :0], z[:, :, :0]), np.zeros_like(q))
    assert ib.nn.attention(x[:, :, :0], y, z).shape == (3, 2, 0, 4)


def test_positions_in_arrays_are_clamped():
    q, k, v = (ib.asarray(x, device="interp") for x in operands(2, 1, 1, 3, 5, 4, 4))
    wild = ib.nn.attention(
        q, k, v, causal=True, key_start=[-(2**62), -1], key_stop=[2**62, 6], query_start=[2**63 - 1, 5]
    )
    assert_same_bits(wild, ib.nn.attention(q, k, v))
    assert not ib.any(ib.nn.attention(q, k, v, key_start=[4, 2**40], key_stop=[2, -3]))


def test_only_the_result_is_allocated():
    x = ib.asarray(np.ones((1, 3000, 4), np.float32))
    before = ib.stats().allocated_bytes
    assert np.asarray(ib.nn.attention(x, x, x, causal=True)).min() == 1
    assert ib.stats().allocated_bytes - before <= 2 * 3000 * 4 * 4


X = ib.zeros((2, 4, 3, 8), device="interp")


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ((X, X[..., :4], X), {}, ValueError, "queries and keys differ in size"),
        ((X, X, X[:, :, :2]), {}, ValueError, "keys and values differ"),
        ((X, X[:, :3], X[:, :3]), {}, ValueError, "no multiple of the key heads"),
        ((X[0, 0, 0], X, X), {}, ValueError, "fewer than two axes"),
        ((ib.zeros((1, 1025)),) * 3, {}, ValueError, "limits of 1 and 1024"),
        ((ib.astype(X, ib.int8),) * 3, {}, TypeError, "takes real floats"),
        ((X, X, X), {"ordering": "hopper"}, TypeError, "'hopper' takes float16 or bfloat16"),
        ((X, X, X), {"key_stop": 4}, ValueError, "key_stop is 4, and there are 3 keys"),
        ((X, X, X), {"key_start": [0, 1, 2]}, ValueError, "one for each sequence"),
        ((X, X, X), {"key_start": [0.5, 1]}, TypeError, "give integers"),
        ((X, X, X), {"query_start": 0}, ValueError, "add causal"),
    ],
)
def test_misuse(arrays, options, error, message):
    with pytest.raises(error, match=f"^attention: .*{message}"):
        ib.nn.attention(*arrays, **options)
