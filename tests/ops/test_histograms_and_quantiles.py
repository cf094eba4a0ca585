"""histogram, quantile, percentile and interp against their bit models, and against NumPy's own results."""

import re

import numpy as np
import pytest
from oracles import statistics as model
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl
SHARES = [0, 0.1, 0.25, 1 / 3, 0.5, 0.625, 0.75, 0.99, 1]


def drawn(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    is_integer = np.dtype(dtype).kind in "iu"
    return rng.integers(0, 100, shape).astype(dtype) if is_integer else mixed_magnitudes(rng, shape, dtype)


@pytest.mark.parametrize("method", model.METHODS)
def test_each_method_of_quantile_has_numpys_bits(method):
    with ib.options(jit="never"):
        for n in (1, 2, 3, 4, 8, 10, 21):
            data = drawn(n, seed=n)
            actual = ib.quantile(ib.asarray(data), SHARES, method=method)
            assert_same_bits(actual, np.quantile(data, SHARES, method=method), n)
            assert_same_bits(actual, np.array([model.quantile(data, q, method) for q in SHARES]), n)


@pytest.mark.parametrize("dtype", ["int16", BFLOAT16, "float32"], ids=str)
def test_quantile_follows_its_model(device, dtype):
    data = drawn((6, 13), dtype)
    if data.dtype.kind != "i":
        most = np.finfo(np.float32).max / 1.01
        data[0, 3], data[1, :9], data[2, :2] = np.nan, np.inf, -np.inf
        data[3, :7], data[3, 7:], data[4] = -most, most, -0.0
    shares = [*SHARES, 0.52]
    for method in ("linear", "nearest"):
        expected = np.array([[model.quantile(row, q, method) for row in data] for q in shares])
        assert_same_bits(ib.quantile(ib.asarray(data, device=device), shares, 1, method=method), expected, method)


def test_quantile_takes_numpys_arguments():
    data = drawn((3, 4, 5))
    x = ib.asarray(data)
    with ib.options(jit="never"):
        for q in (0.3, 1, [0.2], [], np.array([[0.1, 0.2], [0.5, 0.9]])):
            for axis, keepdims in ((None, False), (1, False), ((0, -1), True)):
                expected = np.quantile(data, np.asarray(q, float), axis, keepdims=keepdims)
                assert_same_bits(ib.quantile(x, q, axis, keepdims=keepdims), expected, (q, axis))
        assert_same_bits(ib.percentile(x, ib.asarray([5, 95]), axis=2), np.percentile(data, [5, 95], axis=2))
        assert_same_bits(ib.quantile(x.astype("f4"), 0.3), np.quantile(data.astype("f4"), 0.3))
        assert_same_bits(ib.quantile(x[:, :0], [0.5], 1), np.full((1, 3, 5), np.nan))


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32"])
def test_histogram_follows_its_model(device, dtype):
    data, weights = drawn((7, 43), dtype), drawn((7, 43), "float32", 1)
    edges = model.equal_edges(-3, 70, 11, data.dtype)
    data[0, :12] = edges
    if dtype != "int32":
        data[1, :3] = np.nan, np.inf, -np.inf
    x, w = ib.asarray(data, device=device), ib.asarray(weights, device=device)
    assert_same_bits(ib.histogram(x, 11, (-3, 70)), (model.histogram(data, edges), edges))
    assert_same_bits(ib.histogram(x.T, edges, weights=w.T).counts, model.histogram(data.T, edges, weights.T))


@pytest.mark.parametrize("bins", [1, 10, 257, [0, 1, 1, 2.5, 9], [3], "auto", "fd", "rice", "scott", "sqrt", "sturges"])
def test_histogram_has_numpys_bits(bins):
    data = np.random.default_rng(3).standard_normal(500) * 3
    data[:3] = 1, 9, 2.5
    with ib.options(jit="never"):
        for given in (data, data[:0], data[:1]):
            for options in ({}, {"range": (-1, 9)}):
                assert_same_bits(ib.histogram(ib.asarray(given), bins, **options), np.histogram(given, bins, **options))
        with np.errstate(invalid="ignore"):
            density = np.abs(np.histogram(data, bins, density=True)[0])
        assert_same_bits(ib.histogram(ib.asarray(data), bins, density=True).counts, density)


def test_histogram_counts_the_integers_that_its_edges_cannot_hold():
    x = ib.asarray([2**24 + 3, 2**25, 2**26 + 1])
    assert ib.histogram(x, 2).counts.tolist() == [2, 1]
    assert ib.histogram(x, [2**24 + 3, 2**24 + 4, 2**26]).counts.tolist() == [1, 1]
    edges = [2**24 + 2.5, 2**24 + 3.5, 2**26 + 0.5]
    assert_same_bits(ib.histogram(x, edges), (np.array([1, 1]), np.float32(edges)))
    density = np.histogram(x.tolist(), edges, density=True)[0]
    assert_same_bits(ib.histogram(x, edges, density=True).counts, np.float32(density))


@pytest.mark.parametrize(("places", "values"), [("float32", "float32"), ("int64", "float32"), ("float32", "complex64")])
def test_interp_follows_its_model(device, places, values):
    start = 2**40 if places == "int64" else 0
    xp = np.sort(drawn(20, places, 1)) + start
    xp[5] = xp[4]
    x = np.concatenate([drawn(190, places) + start, xp]).reshape(3, 70)
    fp = drawn(40 if values == "complex64" else 20, "float32", 2).view(values)
    ends = {}
    if places == values:
        x[0, :3], fp[[3, 8, 9, 12, 13]] = (np.nan, np.inf, -np.inf), (np.inf, np.inf, np.inf, np.inf, -np.inf)
        ends = {"left": -7.5, "right": 0.1}
    arrays = (ib.asarray(each, device=device) for each in (x, xp, fp))
    assert_same_bits(ib.interp(*arrays, **ends), model.interp(x, xp, fp, **ends))


def test_interp_takes_numpys_arguments():
    x, xp, fp = drawn(50), drawn(9, seed=1), drawn(9, seed=2)
    with ib.options(jit="never"):
        # NumPy's own C may contract a product and a sum, so only its exact cases have our bits everywhere.
        np.testing.assert_allclose(ib.interp(ib.asarray(x), xp, fp, period=-7), np.interp(x, xp, fp, period=-7), 1e-12)
        table = [1, 2, 4], [3, 2.5, 0]
        assert_same_bits(ib.interp(2.5, *table), np.interp(2.5, *table))
        assert_same_bits(ib.interp(3, *table), np.interp(3, *table))
        assert_same_bits(ib.interp([0, 1.5, 9], *table, right=-1), np.float32([3, 2.75, -1]))
        assert_same_bits(ib.interp(ib.asarray([0.0, 1, 2], float), [1], [0.1], 5), np.float64([5, 0.1, 0.1]))
        assert_same_bits(ib.interp(0.1, ib.asarray([0, 1], float), [0, 1]), np.float64(0.1))


def test_they_replay_in_a_compiled_function():
    def summary(x):
        counts = ib.histogram(x, 5, (-2, 2)).counts, ib.histogram(x, [-1, 0.5, 1], weights=x).counts
        return *counts, ib.quantile(x, [0.1, 0.7]), ib.interp(x, [0, 1], [2.0, 5.0])

    compiled = ib.compile(summary)
    with ib.options(jit="never"):
        for seed in range(3):
            x = ib.asarray(drawn(40, "float32", seed))
            assert_same_bits(compiled(x), summary(x))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: ib.quantile(x, 50), ValueError, "quantile: q is 50, but must lie between 0 and 1"),
        (lambda x: ib.percentile(x, [1, ib.nan]), ValueError, "percentile: q is nan"),
        (lambda x: ib.quantile(x, 0.5, method="best"), ValueError, "quantile: method is one of 'linear', "),
        (lambda x: ib.quantile(x * 1j, 0.5), TypeError, "quantile: does not take complex64"),
        (lambda x: ib.quantile(x, "half"), TypeError, "quantile: takes real numbers for q"),
        (lambda x: ib.quantile(x, 0.5, 1), ib.AxisError, "quantile: axis 1"),
        (lambda x: ib.histogram(x, 0), ValueError, "histogram: bins is 0"),
        (lambda x: ib.histogram(x, 2.5), TypeError, "for bins, not 2.5"),
        (lambda x: ib.histogram(x, 2**40), ValueError, "float32 cannot hold 1099511627777 distinct finite edges"),
        (lambda x: ib.histogram(x, [1, 3, 2]), ValueError, "the edge 3 is followed by 2"),
        (lambda x: ib.histogram(x, 3, (2, 1)), ValueError, "runs backwards"),
        (lambda x: ib.histogram(x / 0), ValueError, "is not finite; give a finite range"),
        (lambda x: ib.histogram(x, weights=x[1:]), ValueError, "weights of shape (3,)"),
        (lambda x: ib.histogram(x, "auto", weights=x), TypeError, "take no weights"),
        (lambda x: ib.interp(x, x, x[1:]), ValueError, "interp: xp and fp have the shapes (4,) and (3,)"),
        (lambda x: ib.interp(x, [], []), ValueError, "of 1 or more"),
        (lambda x: ib.interp(x, x, x, period=0), ValueError, "the period is 0"),
        (lambda x: ib.interp(x * 1j, x, x), TypeError, "no order"),
    ],
)
def test_misuse(misuse, error, message):
    with ib.options(jit="never"), pytest.raises(error, match=re.escape(message)):
        misuse(ib.arange(4.0))
