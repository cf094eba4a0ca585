"""The special functions that only isobit.torch calls, against mpmath, to the bounds of docs/special.md."""

import math

import mpmath as mp
import numpy as np
import pytest

import isobit as ib


def spread(low, high):
    return lambda rng, count: np.exp(rng.uniform(math.log(low), math.log(high), count))


def between(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def degrees(rng, count):
    return rng.integers(0, 60, count).astype(float)


def near_the_mean(rng, count):
    a = spread(1e-3, 1e5)(rng, count)
    return a, a * np.exp(rng.normal(0, 2, count) / np.sqrt(a + 1))


def near_the_beta_mean(rng, count):
    a, b = spread(1e-2, 300)(rng, (2, count))
    return np.clip(rng.beta(a, b), 1e-30, 1 - 1e-9), a, a + b


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p))) if p < 0.5 else -ndtri(1 - p)


def lower_gamma(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def slope_of(function, a):
    step = mp.mpf(2) ** -50
    return (function(a + step) - function(a - step)) / (2 * step)


def gamma_quantile_slope(a, x):
    return -slope_of(lambda t: lower_gamma(t, x), a) / mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def beta_quantile_slope(x, a, total):
    b = total - a
    return -slope_of(lambda t: mp.betainc(t, b, 0, x, True), a) * mp.beta(a, b) / (x ** (a - 1) * (1 - x) ** b)


def zeta(s, q):
    """mpmath's own has a small absolute error, and a large relative one."""
    with mp.workprec(mp.mp.prec + int(s * math.log2(abs(q) + 2))):
        return mp.zeta(s, q)


def wave(kind, order):
    return lambda x: getattr(mp, f"bessel{kind}")(order, x)


BINARY = ("zeta", "igamma", "gamma", "chebyshev", "hermite", "laguerre", "legendre")
TO_THE_ENDS = spread(1e-300, 1e300)
# The model, the ways to draw arguments, and the bound on the error over max(|result|, least).
CASES = {
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [between(-26, 9), spread(1e-9, 1e9)], 1e-14, 0),
    "log_ndtr": (lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)), [between(-60, 37)], 1e-12, 0),
    "ndtri": (ndtri, [between(0, 1), spread(1e-320, 1), spread(1e-12, 1)], 1e-14, 0),
    "trigamma": (lambda x: mp.psi(1, x), [between(-20, 20), spread(1e-100, 1e100)], 1e-14, 0),
    "zeta": (zeta, [(spread(1.001, 50), spread(1e-3, 1e3)), (lambda *_: 4.0, between(-30, 0))], 1e-13, 0),
    "igamma": (lower_gamma, [near_the_mean], 1e-11, 0),
    "igammac": (lambda a, x: 1 - lower_gamma(a, x), [near_the_mean], 1e-11, 1e-4),
    "gamma_quantile_slope": (gamma_quantile_slope, [near_the_mean], 1e-6, 0),
    "beta_quantile_slope": (beta_quantile_slope, [near_the_beta_mean], 1e-6, 0),
    "i0e": (lambda x: mp.besseli(0, x) / mp.exp(abs(x)), [between(-30, 30), TO_THE_ENDS], 1e-14, 0),
    "i1e": (lambda x: mp.besseli(1, x) / mp.exp(abs(x)), [between(-30, 30), TO_THE_ENDS], 1e-14, 0),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), [spread(1e-12, 30), TO_THE_ENDS], 1e-13, 0),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), [spread(1e-12, 30), TO_THE_ENDS], 1e-13, 0),
    **{f"j{n}": (wave("j", n), [between(-30, 30), spread(1e-9, 1e9)], 1e-11, 1) for n in range(2)},
    **{f"y{n}": (wave("y", n), [between(0, 30), spread(1e-9, 1e9)], 1e-11, 1) for n in range(2)},
    "airy_ai": (mp.airyai, [between(-10, 4), between(-100, 100)], 1e-11, 1),
    **{
        name: (lambda x, n, model=model: model(int(n), x), [(between(-1.2, 1.2), degrees)], 1e-11, 1)
        for name, model in {
            "chebyshev_t": mp.chebyt,
            "chebyshev_u": mp.chebyu,
            "chebyshev_v": lambda n, x: mp.chebyu(n, x) - (n and mp.chebyu(n - 1, x)),
            "chebyshev_w": lambda n, x: mp.chebyu(n, x) + (n and mp.chebyu(n - 1, x)),
            "hermite_h": mp.hermite,
            "hermite_he": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
            "laguerre": lambda n, x: mp.laguerre(n, 0, x),
            "legendre": mp.legendre,
        }.items()
    },
}


def special(name, *operands):
    return ib._core._special(name, *(ib.asarray(x, dtype=ib.float64, device="interp") for x in operands)).tolist()


def errors(name, count, seed):
    model, ways, _, least = CASES[name]
    rng = np.random.default_rng(seed)
    for way in ways:
        columns = np.broadcast_arrays(*(each(rng, count) for each in way)) if type(way) is tuple else way(rng, count)
        columns = np.atleast_2d(columns)
        for row, result in zip(columns.T.tolist(), special(name, *columns), strict=True):
            with mp.workprec(250):
                exact = model(*map(mp.mpf, row))
                yield float(abs(result - exact) / max(abs(exact), least, 1e-300)), row


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", CASES)
def test_error_is_within_the_bound(name, count):
    for error, operands in errors(name, count, seed=count):
        assert error <= CASES[name][2], operands


def test_the_slopes_meet_their_asymptotic_forms():
    a = np.array([np.nextafter(1e4, 0), 1e4])[:, None]
    below, above = special("gamma_quantile_slope", a, [9700, 1e4, 10_400])
    assert below == pytest.approx(above, rel=1e-6)
    a = np.array([1e6 - 1e-6, 1e6])[:, None]
    below, above = special("beta_quantile_slope", [0.2495, 0.25, 0.2501], a, a + 3e6)
    assert below == pytest.approx(above, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", [*CASES, "binomial"])
def test_every_iteration_ends_whatever_the_operands(name):
    edges = [0, 5e-324, -1.5, 1e300, -1e300, math.inf, -math.inf, math.nan]
    count = 3 if name in ("binomial", "beta_quantile_slope") else 2 if name.startswith(BINARY) else 1
    operands = [x.ravel() for x in np.meshgrid(*[edges] * count)]
    results = np.array(special(name, *([7.0, *operands[1:]] if name == "binomial" else operands)))
    assert np.isnan(results[np.isnan(operands).all(0)]).all()
