"""The gamma, beta, Dirichlet and Poisson draws: their mapping, their distributions and their errors."""

import math
import re

import mpmath as mp
import numpy as np
import pytest
from oracles import draws, reference
from support.arrays import FLOATS, HALVES, assert_all_same_bits, assert_same_bits, ib_dtype

import isobit as ib

SEED = 0x0123456789ABCDEF
COUNT = 100_000
in_wide_floats = pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)


@pytest.mark.exhaustive_on_opencl
@in_wide_floats
def test_draws_follow_the_mapping(device, dtype):
    a, b = (10 ** np.random.default_rng(0).uniform(-3, 5, (2, 301))).astype(dtype)
    key, (x, y) = ib.random.key(SEED, device=device), (ib.asarray(each, device=device) for each in (a, b))
    assert_all_same_bits(
        {
            "gamma": (ib.random.gamma(key, x), draws.gamma(SEED, a)),
            "beta": (ib.random.beta(key, x, y), draws.beta(SEED, a, b)),
            "dirichlet": (ib.random.dirichlet(key, ib.reshape(x, (43, 7))), draws.dirichlet(SEED, a.reshape(43, 7))),
            "poisson": (ib.random.poisson(key, x), draws.poisson(SEED, a)),
        }
    )


def drawn(name, dtype, *parameters):
    arrays = [ib.asarray(np.full(COUNT, each, dtype)) for each in parameters]
    return np.asarray(getattr(ib.random, name)(ib.random.key(3), *arrays))


def assert_distributed(x, places, below):
    """`below` gives the probability of a value that is at most the place. 4.5 deviations are passed once in 150,000."""
    for place in places:
        p = float(below(mp.mpf(float(place))))
        assert abs((x <= place).sum() - x.size * p) <= 4.5 * math.sqrt(x.size * p * (1 - p)) + 1, (place, p)


def quantiles(x):
    return np.unique(np.quantile(x, [1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999], method="lower"))


@in_wide_floats
@pytest.mark.parametrize("a", [1e-4, 0.02, 0.5, 0.999, 1, 1.7, 30, 2000])
def test_gamma(a, dtype):
    x = drawn("gamma", dtype, a)
    assert x.min() > 0
    assert_distributed(x, quantiles(x), lambda v: mp.gammainc(a, 0, v, regularized=True))


@in_wide_floats
@pytest.mark.parametrize(("a", "b"), [(1e-3, 2e-3), (1e-3, 5), (0.5, 0.5), (1, 1), (7, 0.3), (40, 90)])
def test_beta(a, b, dtype):
    x = drawn("beta", dtype, a, b)
    assert 0 < x.min() <= x.max() < 1
    places = [v for v in (0.5, *quantiles(x)) if v < 0.9999]
    assert_distributed(x, places, lambda v: mp.betainc(a, b, 0, v, regularized=True))


@in_wide_floats
@pytest.mark.parametrize("rate", [1e-4, 0.3, 4, 9.99, 10, 17.6, 2000])
def test_poisson(rate, dtype):
    x = drawn("poisson", dtype, rate)
    assert_distributed(x, quantiles(x), lambda k: mp.gammainc(k + 1, rate, regularized=True))


@pytest.mark.parametrize(("dtype", "size"), [(FLOATS[2], 2.0**27), (FLOATS[3], 2.0**27), (FLOATS[3], 2.0**60)], ids=str)
def test_huge_parameters_give_normal_values(dtype, size):
    counts = drawn("poisson", dtype, size)
    # The floats of this size are all multiples of 8.
    assert_distributed(counts % 8, range(7), lambda k: (k + 1) / 8)
    for x, mean, variance in [
        (drawn("gamma", dtype, size), size, size),
        (drawn("beta", dtype, size, 3 * size), 0.25, 3 / 64 / size),
        (counts, int(size), size),
    ]:
        assert_distributed((x - mean) / math.sqrt(variance), range(-3, 4), mp.ncdf)


@in_wide_floats
def test_the_ends_of_the_range(dtype):
    info = np.finfo(dtype)
    least = info.smallest_subnormal
    assert_distributed(drawn("beta", dtype, least, 3 * least), [1e-30, 0.999], lambda _: 0.75)
    assert set(drawn("beta", dtype, info.max, info.max)) == {0.5}
    edges = ib.asarray(np.array([0, -0.0, least, info.max, np.inf, -1, -np.inf, np.nan], dtype))
    key = ib.random.key(0)
    expected = np.array([info.tiny] * 3 + [info.max, np.inf] + [np.nan] * 3, dtype)
    assert_same_bits(ib.random.gamma(key, edges), expected)
    assert_same_bits(ib.random.poisson(key, edges, dtype=edges.dtype), np.where(expected < 1, 0, expected))
    for integer in (ib.int8, ib.int64):
        assert ib.random.poisson(key, edges, dtype=integer).tolist() == [0] * 3 + [ib.iinfo(integer).max] * 2 + [-1] * 3


@pytest.mark.parametrize("scale", [1e-40, 1e-3, 1, 20])
def test_a_dirichlet_share_has_a_beta_distribution(scale):
    x = np.asarray(ib.random.dirichlet(ib.random.key(4), ib.asarray([scale, 2 * scale, 4 * scale]), (COUNT, 3)))
    assert abs(x.sum(1) - 1).max() < 3e-7
    for share, a in zip(x.T, (1, 2, 4), strict=True):
        assert_distributed(share, [0.01, 0.2, 0.6], lambda v, a=a: mp.betainc(a * scale, (7 - a) * scale, 0, v, True))


DRAWS = {
    "gamma": ib.random.gamma,
    "beta": lambda key, a, *shape, **keywords: ib.random.beta(key, a, 0.75, *shape, **keywords),
    "dirichlet": ib.random.dirichlet,
    "poisson": ib.random.poisson,
}


@pytest.mark.parametrize("name", DRAWS)
def test_pieces_batches_and_numbers_give_the_values_of_one_draw(name):
    draw, key = DRAWS[name], ib.random.key(SEED, device="interp")
    a = ib.asarray(np.geomspace(0.01, 500, 60, dtype=np.float32).reshape(6, 10), device="interp")
    keys = ib.random.split(key, 6)
    assert_same_bits(draw(key, a[4:], offset=40), draw(key, a)[4:])
    assert_same_bits(draw(keys, a)[4], draw(keys[4], a[4]))
    assert_same_bits(draw(key, a[0], (6, 10)), draw(key, ib.tile(a[0], (6, 1))))
    assert draw(key, a[:0]).shape == (0, 10)
    if name != "dirichlet":
        assert_same_bits(draw(keys, 3, 5), draw(keys, ib.full((6, 5), 3.0, device="interp")))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_16_bit_draw_is_the_float32_one_rounded_inside_its_range(dtype):
    key, a = ib.random.key(1, device="interp"), ib.full(500, 2**-6, dtype=ib_dtype(dtype), device="interp")
    limits = ib.finfo(a.dtype)
    least = 2.0**-24 if a.dtype == ib.float16 else limits.smallest_normal
    for name, most in [("gamma", math.inf), ("beta", 1 - limits.eps / 2)]:
        parameters = [a] * (1 + (name == "beta"))
        wide = getattr(ib.random, name)(key, *parameters, dtype=ib.float32)
        assert_same_bits(
            getattr(ib.random, name)(key, *parameters), reference.astype(np.clip(wide, least, most), dtype)
        )


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda key: ib.random.gamma(key, -1), ValueError, "gamma: a parameter is -1; it must be 0 or more"),
        (lambda key: ib.random.beta(key, 1, math.nan), ValueError, "beta: a parameter is nan"),
        (lambda key: ib.random.poisson(key, 1e300), OverflowError, "poisson: the parameter 1e+300 does not fit"),
        (lambda key: ib.random.gamma(key, 1j), TypeError, "gamma: a parameter is real, not complex64"),
        (lambda key: ib.random.gamma(key, 1, dtype=ib.int32), TypeError, "gamma: does not give int32"),
        (lambda key: ib.random.poisson(key, 1, dtype=ib.uint8), TypeError, "poisson: does not give uint8"),
        (lambda key: ib.random.beta(ib.zeros(()), 1, 1), TypeError, "beta: a key is uint64, not float32"),
        (lambda key: ib.random.beta(key, ib.ones(2), ib.ones(3)), ValueError, "beta: "),
        (lambda key: ib.random.gamma(key, ib.ones(2), 3), ValueError, "of shape (2,) does not broadcast to (3,)"),
        (lambda key: ib.random.dirichlet(key, ib.ones(())), ValueError, "leave no last axis of classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=re.escape(message)):
        misuse(ib.random.key(0))
