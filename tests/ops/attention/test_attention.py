"""Attention and its gradients equal their formulas, whatever lies in the slots that are masked."""

import numpy as np
import pytest
from support.arrays import BFLOAT16, FLOATS, assert_same_bits
from support.attention import FLOAT32, ORDERS, assert_same, check, model, operands, run

import isobit as ib

# Each is a device that takes a path of its own through the kernels, with an order that it has in hardware or software.
PATHS = [
    ("interp", *ORDERS[0]),
    ("interp", *ORDERS[2]),
    ("interp-warp32", *ORDERS[0]),
    ("interp-warp32", *ORDERS[1]),
    ("interp-sm86", *ORDERS[2]),
]


def two_sequences_with_holes():
    seen = np.random.default_rng(0).random((1, 2, 24, 150)) < 0.7
    seen[..., :10, 90:] = seen[..., 10:, :95] = seen[..., 3, :] = False
    return seen


def extras(dtype):
    seen = two_sequences_with_holes()
    bias = np.where(seen, np.random.default_rng(1).standard_normal(seen.shape), -np.inf).astype(dtype)
    dropout = {"dropout": 0.25, "dropout_key": ib.random.key(1)}
    return {"mask": bias, "mask_gradient": True, "softcap": 3.0, "sinks": np.array([1, -2], np.float32), **dropout}


# The sizes are those of `operands`.
CASES = {
    "ragged": ((1, 3, 1, 7, 90, 7, 5), lambda _: {"scale": -0.3, "window": 30, "evicted": 1000}),
    "two runs": ((1, 2, 2, 66, 70, 8, 8), lambda _: {"causal": True, "key_start": 3, "evicted": 1000}),
    "packed": ((1, 2, 1, 30, 100, 16, 8), lambda _: {"offsets": [0, 5, 5, 28], "key_offsets": [1, 9, 20, 97]}),
    "mask": ((1, 2, 1, 24, 150, 8, 8), lambda _: {"mask": two_sequences_with_holes(), "causal": True}),
    "extras": ((1, 2, 1, 24, 150, 8, 8), extras),
    "decoding": ((1, 2, 1, 1, 600, 8, 8), lambda _: {"evicted": 700, "sinks": np.array([1, 9], np.float32)}),
    "wide": ((1, 1, 1, 3, 9, 200, 136), lambda _: {"causal": True}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("path", "dtype", "ordering"), PATHS, ids=str)
def test_each_path_equals_the_model(path, dtype, ordering, name):
    sizes, options = CASES[name]
    check(path, operands(*sizes, dtype), ordering=ordering, **options(dtype))


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS[:2], ids=str)
def test_each_device_equals_the_model(compiled_device, dtype, ordering, name):
    sizes, options = CASES[name]
    check(compiled_device, operands(*sizes, dtype), ordering=ordering, **options(dtype))


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS[:2], ids=str)
def test_padding_and_unused_slots_may_hold_anything(any_device, dtype, ordering):
    q, k, v, gradient = operands(2, 2, 1, 5, 130, 8, 8, dtype)
    starts, stops = [0, 31], [20, 110]
    options = {"causal": True, "key_start": starts, "key_stop": stops, "query_start": [17, 94], "ordering": ordering}
    expected = model(q, k, v, gradient, **options)
    for x, junk in ((k, np.nan), (v, np.inf)):
        for sequence, start, stop in zip(x, starts, stops, strict=True):
            sequence[:, :start] = sequence[:, stop:] = junk
    assert_same(run(any_device, q, k, v, gradient, **options), expected)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("dtype", "ordering"), ORDERS[:2], ids=str)
@pytest.mark.parametrize(
    "sizes", [(1, 2, 1, 1, 4500, 16, 16), (1, 1, 1, 3, 9, 300, 260), (1, 1, 1, 141, 270, 128, 48)], ids=str
)
def test_long_and_wide(device, sizes, dtype, ordering):
    check(device, operands(*sizes, dtype), causal=True, ordering=ordering)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["interp-warp64", "interp-sm75", "interp-sm120"])
@pytest.mark.parametrize(
    ("size", "dtype", "ordering"), [(1024, np.dtype("float64"), "tree"), (256, BFLOAT16, "hopper")], ids=str
)
def test_the_widest_heads_fit_small_cards(device, size, dtype, ordering):
    check(device, operands(1, 1, 1, 2, 3, size, size, dtype), ordering=ordering)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_query_is_the_same_alone_and_among_many(compiled_device, dtype):
    arrays = operands(2, 8, 2, 600, 600, 64, 64, dtype)[:3]
    q, k, v = (ib.asarray(x, device=compiled_device) for x in arrays)
    whole = np.asarray(ib.nn.attention(q, k, v, causal=True))
    last_two = model(arrays[0][:1, :1, -2:], arrays[1][:1, :1], arrays[2][:1, :1], causal=True)
    assert_same_bits(whole[:1, :1, -2:], last_two.result)
    for first, last in [(0, 1), (256, 257), (509, 513), (100, 130)]:
        part = ib.nn.attention(q[:, :, first:last], k, v, causal=True, query_start=first)
        assert_same_bits(part, whole[:, :, first:last], f"queries {first} to {last}")


@pytest.mark.parametrize(("path", "dtype", "ordering"), PATHS, ids=str)
@pytest.mark.parametrize("by_mask", [False, True])
def test_a_hidden_nan_has_no_effect(path, dtype, ordering, by_mask):
    """Keys 3 and 4 are seen by queries 3 to 6, and those see keys 1 to 6."""
    q, k, v, gradient = operands(1, 1, 1, 12, 12, 8, 8, dtype)
    distances = np.arange(12)[:, None] - np.arange(12)
    options = {"mask": (distances >= 0) & (distances < 3)} if by_mask else {"causal": True, "window": 3}
    clean = run(path, q, k, v, gradient, ordering=ordering, **options)
    k[..., 3, 0], v[..., 4, 1], gradient[..., 5, 2] = np.nan, np.inf, -np.inf
    spoilt = run(path, q, k, v, gradient, ordering=ordering, **options)
    for name, rows in {"result": range(3, 7), "q": range(3, 7), "k": range(1, 7), "v": range(1, 6)}.items():
        assert_same_bits(*(np.delete(getattr(each, name), rows, 2) for each in (spoilt, clean)), name)
        assert not np.isfinite(getattr(spoilt, name)[0, 0, rows].astype(FLOAT32)).all(1).any()


@pytest.mark.parametrize(("path", "dtype", "ordering"), PATHS, ids=str)
def test_extreme_scores(path, dtype, ordering):
    least, inf = ib.finfo(ib.float32).min, np.inf
    biases = [[1e30, 2e30, 0], [-1e30, -2e30, -inf], [0, inf, 0], [0, np.nan, 0], [-inf, least, -inf], [least, 0, -inf]]
    q, k, v, gradient = operands(1, 1, 1, 6, 3, 8, 8, dtype)
    out = run(path, q, k, v, mask=np.array(biases, FLOAT32), ordering=ordering)
    assert_same_bits(out.result[0, 0, [0, 1, 5]], v[0, 0, [1, 0, 1]])
    assert np.isnan(out.result[0, 0, 2:4].astype(FLOAT32)).all() and np.isnan(out.lse[0, 0, 2:4]).all()
    assert_same_bits(out.result[0, 0, 4], np.zeros(8, dtype))
    np.testing.assert_allclose(out.lse[0, 0, [0, 1, 4]], [2e30, -1e30, -inf], 1e-6)

    winners = np.argmax(q.astype(float) @ k.astype(float).swapaxes(2, 3), 3)[0, 0]
    out = check(path, (q, k, v, gradient), scale=1e20, ordering=ordering)
    assert_same_bits(out.result[0, 0], v[0, 0, winners])
    np.testing.assert_allclose(
        out.v[0, 0].astype(float), np.eye(3)[winners].T @ gradient[0, 0].astype(float), 0.01, 1e-6
    )


@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
def test_scores_that_are_all_minus_infinity(dtype, ordering):
    q, k = np.ones((1, 1, 1, 8), dtype), np.full((1, 1, 2, 8), -np.inf, dtype)
    result = run("interp", q, k, np.ones_like(k), ordering=ordering).result
    assert_same_bits(result, np.full_like(q, np.nan if ordering == "tree" else 0))


def test_a_mask_that_hides_whole_blocks():
    q, k, v, gradient = operands(1, 1, 1, 2, 640, 8, 8)
    seen = (np.arange(640) < 4) | (np.arange(640) >= 600)
    check("interp-warp32", (q, k, v, gradient), mask=seen)


def test_views_broadcasts_and_fewer_axes():
    q, k, v, gradient = operands(3, 2, 2, 4, 6, 4, 4)
    x, y, z, dx = (ib.asarray(a.swapaxes(-1, -2).copy(), device="interp").mT for a in (q, k, v, gradient))
    expected, _, _, of_k, *_ = model(q, *(np.broadcast_to(a[:1], a.shape) for a in (k, v)), gradient)
    forward = ib.nn.attention(x, y[0], z[:1], return_lse=True)
    assert_same_bits(ib.nn.attention_backward(dx, x, y[0], z[:1], *forward).k, ib.sum(ib.asarray(of_k), 0))
    assert_same_bits(ib.nn.attention(x, y[0], z[:1]), expected)
    assert_same_bits(ib.nn.attention(x[0, 1], y[0, 1], z[0, 1]), expected[0, 1])
    assert_same_bits(ib.nn.attention(x, y[:, :, :0], z[:, :, :0]), np.zeros_like(q))
    assert ib.nn.attention(x[:, :, :0], y, z).shape == (3, 2, 0, 4)


def test_positions_in_arrays_are_clamped():
    q, k, v = (ib.asarray(x, device="interp") for x in operands(2, 1, 1, 3, 5, 4, 4)[:3])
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


def test_the_backward_pass_stores_no_scores():
    x = ib.asarray(np.ones((1, 3000, 4), np.float32))
    before = ib.stats().allocated_bytes
    ib.eval(
        *ib.nn.attention_backward(x, x, x, x, *ib.nn.attention(x, x, x, causal=True, return_lse=True), causal=True)[:3]
    )
    assert ib.stats().allocated_bytes - before <= 8 * 3000 * 4 * 4


def test_dropout_keeps_its_share_at_random():
    zeros, one_hot = ib.zeros((4, 256, 1)), ib.eye(256)[None]
    kept = np.asarray(ib.nn.attention(zeros, zeros[:1], one_hot, dropout=0.25, dropout_key=ib.random.key(0)))
    assert set(np.unique(kept)) == {0, np.float32(1 / 256) * np.float32(4 / 3)}
    noise = (kept > 0) - 0.75
    # That is 4 standard deviations.
    assert abs(noise.mean()) < 0.0035
    assert all(abs((noise * np.roll(noise, 1, axis)).mean()) < 0.0015 for axis in range(3))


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
        ((X, X, X), {"window": 0}, ValueError, "the window is 0; give 1 or more"),
        ((X, X, X), {"window": 2.5}, TypeError, "give a whole number"),
        ((X, X, X), {"softcap": 1e50}, ValueError, "up to 1e38"),
        ((X, X, X), {"evicted": -1}, ValueError, "evicted is -1"),
        ((X, X, X), {"softcap": 0}, ValueError, "softcap is 0"),
        ((X, X, X), {"dropout": 1.5}, ValueError, "a probability from 0 to 1"),
        ((X, X, X), {"dropout": 0.5}, ValueError, "needs a dropout_key"),
        ((X, X, X), {"mask": [1, 0, 1]}, TypeError, "the mask is int64"),
        ((X, X, X), {"mask": [True, False]}, ValueError, r"the mask has the shape \(2,\)"),
        ((X, X, X), {"sinks": [1.0, 2.0]}, ValueError, "one for each query head"),
        ((X, X, X), {"offsets": [2, 1, 3]}, IndexError, "the offset 1 is below the one before it"),
        ((X, X, X), {"offsets": [2, 2**62]}, IndexError, "outside 0 to 3"),
        ((X, X, X), {"offsets": [1, 3], "key_offsets": [-9, 3]}, IndexError, "the offset -9"),
        ((X, X, X), {"offsets": [1, 3], "key_offsets": [3]}, ValueError, "as many for the keys"),
        ((X[:, :, :2], X, X), {"offsets": [2]}, ValueError, "give key_offsets too"),
        ((X, X, X), {"block_table": [0, 2]}, IndexError, "names the page 2, and the cache has 2"),
        ((X, X, X), {"block_table": [[0], [-(2**40)]]}, IndexError, "names the page -1099511627776"),
        ((X, X, X), {"block_table": [[0]] * 3}, ValueError, "a row of pages for each sequence"),
        ((X, X[0], X[0]), {"block_table": [0]}, ValueError, "pages, heads, slots of a page"),
    ],
)
def test_misuse(arrays, options, error, message):
    """The interpreter would refuse an access outside an array."""
    with pytest.raises(error, match=f"^attention: .*{message}"):
        np.asarray(ib.nn.attention(*arrays, **options))


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ((X[:1], X, X[..., 0]), {}, ValueError, "the gradient has the shape"),
        ((X, X, X), {}, ValueError, "lse has the shape"),
        ((X, ib.astype(X, ib.float16), X[..., 0]), {}, TypeError, "the result is float16"),
        ((X, X, X[..., 0]), {"mask_gradient": True}, ValueError, "only a mask of floats"),
        ((X, X, X[..., 0]), {"block_table": [5]}, IndexError, "names the page 5"),
    ],
)
def test_misuse_of_the_backward_pass(arrays, options, error, message):
    with pytest.raises(error, match=f"^attention_backward: .*{message}"):
        np.asarray(ib.nn.attention_backward(arrays[0], X, X, X, *arrays[1:], **options).k)
