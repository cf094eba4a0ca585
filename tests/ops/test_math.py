"""Accuracy, and special values. test_golden.py shows that every device has the same bits."""

import functools
import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from oracles import exact, reference
from support import functions
from support.arrays import COMPLEX, FLOATS, HALVES, assert_all_same_bits, assert_same_bits, edge_values
from support.paths import ROOT

import isobit as ib

WIDE_FLOATS = FLOATS[2:]
CASES = [(name, dtype) for name in exact.REAL for dtype in WIDE_FLOATS]
CASES += [(name, dtype) for name in exact.COMPLEX for dtype in COMPLEX]
# In long double, NumPy calls the C library, which follows Annex F.
ANNEX_F = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, [np.longdouble]),
    "erfinv": np.vectorize(lambda x: wide_erfinv(float(x)), [np.longdouble]),
    "erfc": lambda x: by_mpmath("erfc", x, {math.inf: 0, -math.inf: 2}),
    "lgamma": lambda x: by_mpmath("lgamma", x, {math.inf: math.inf, -math.inf: math.inf}),
    "digamma": lambda x: np.where(x == 0, -1 / x, by_mpmath("digamma", x, {math.inf: math.inf})),
    "i0": lambda x: by_mpmath("i0", x, {math.inf: math.inf, -math.inf: math.inf}),
}


def by_mpmath(name, x, limits):
    @functools.cache
    def at(number):
        if not math.isfinite(number):
            return limits.get(number, math.nan)
        with mp.workprec(100):
            value = exact.REAL[name](mp.mpf(number))
            return math.nan if value.imag else np.longdouble(str(value))

    return np.array([at(float(each)) for each in x], np.longdouble)


def wide_erfinv(x):
    """The C library has none, and mpmath has no -0."""
    if not 0 < abs(x) < 1:
        return x if x == 0 else x * math.inf if abs(x) == 1 else math.nan
    with mp.workprec(100):
        return np.longdouble(str(mp.erfinv(x)))


def check_error(name, dtype, count, seed):
    error, operands = exact.worst_error(name, dtype, count, seed)
    assert error <= exact.bound(name, dtype), operands


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_error_is_within_the_bound(name, dtype):
    with ib.options(jit="never"):
        check_error(name, dtype, 1000, seed=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_error_is_within_the_bound_on_more_arguments(name, dtype):
    check_error(name, dtype, 10_000, seed=1)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@np.errstate(all="ignore")
def test_special_values(device, dtype):
    largest_odd = 2.0 ** (np.finfo(dtype).nmant + 1) - 1
    edges = np.concatenate([edge_values(dtype), np.array([2, -2, largest_odd, -largest_odd], dtype)])
    pairs = [grid.ravel() for grid in np.meshgrid(edges, edges)]
    arrays = [ib.asarray(each, device=device) for each in pairs]
    results = {name: getattr(ib, name)(*arrays[: functions.arity(name)]) for name in exact.REAL}
    ib.eval(*results.values())

    for name, result in results.items():
        operands = pairs[: functions.arity(name)]
        true = (ANNEX_F.get(name) or getattr(np, name))(*(x.astype(np.longdouble) for x in operands))
        actual, rounded = np.asarray(result), reference.canonical(reference.astype(true, dtype))
        is_special = ~np.isfinite(rounded) | (true == 0) | (abs(true) == 1)
        for x in operands:
            is_special |= ~np.isfinite(x) | ((x == 0) & (name != "logaddexp"))
        assert_same_bits(actual[is_special], rounded[is_special], name)
        assert_same_bits(np.signbit(actual), np.signbit(rounded), name)
        size = np.clip(abs(rounded), exact.least_size(name, operands[0]), np.nextafter(np.finfo(dtype).max, 0))
        assert np.all(is_special | (abs(actual - true) / np.spacing(size) <= exact.bound(name, dtype))), name


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_results_that_are_floats_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    k, powers = exponents.astype(dtype), np.ldexp(dtype.type(1), exponents)
    whole = np.arange(1, 11, dtype=dtype)
    tens, cubes = np.cumprod(np.full(10, 10, dtype)), whole * whole * whole
    assert_all_same_bits(
        {
            "exp2": (ib.exp2(ib.asarray(k)), powers),
            "2 ** k": (2 ** ib.asarray(k), powers),
            "log2": (ib.log2(ib.asarray(powers)), k),
            "log10": (ib.log10(ib.asarray(tens)), whole),
            "10 ** k": (10 ** ib.asarray(whole), tens),
            "cubes": ((-ib.asarray(whole)) ** 3, -cubes),
            "hypot": (ib.hypot(ib.asarray(3 * powers[:-3]), ib.asarray(4 * powers[:-3])), 5 * powers[:-3]),
        }
    )


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_erfinv_at_the_ends_of_its_branches(device, dtype):
    """The least subnormals, both sides of the place where the tail begins, and the last floats below 1."""
    info, steps = np.finfo(dtype), np.arange(1, 21, dtype=dtype)
    seam = dtype.type(math.sqrt(1 - 2**-9))
    x = np.concatenate([steps * info.smallest_subnormal, seam + (steps - 10) * info.epsneg, 1 - steps * info.epsneg])
    above, below = (np.asarray(ib.erfinv(ib.asarray(each, device=device))) for each in (x, -x))
    assert_same_bits(below, -above)
    for operand, result in zip(x.tolist(), above.tolist(), strict=True):
        assert exact.error("erfinv", dtype, [operand], result) <= exact.bound("erfinv", dtype), operand


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_the_gamma_functions_next_to_their_zeros_and_poles(dtype):
    for name in ("lgamma", "digamma"):
        places = np.array([*exact.gamma_zeros(name), -1, -2, -17], dtype)[:, None]
        x = (places + np.arange(-3, 4, dtype=dtype) * np.spacing(places)).ravel()
        for operand, result in zip(x.tolist(), getattr(ib, name)(ib.asarray(x, device="interp")).tolist(), strict=True):
            assert exact.error(name, dtype, [operand], result) <= exact.bound(name, dtype), (name, operand)


def test_a_kernel_has_the_special_functions():
    @ib.kernel
    def summed(x):
        out = ib.empty_like(x)
        for i in range(len(x)):
            out[i] = math.erfc(x[i]) + math.lgamma(x[i]) + ib.digamma(x[i]) + ib.i0(x[i])
        return out

    x = ib.linspace(-9.9, 12, 301, device="interp")
    assert_same_bits(summed(x), ib.erfc(x) + ib.lgamma(x) + ib.digamma(x) + ib.i0(x))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_square_is_one_product_however_it_is_written(dtype):
    x = ib.asarray(functions.operand(0, dtype))
    assert_all_same_bits({"number": (x**2, x * x), "array": (x ** ib.full_like(x, 2), x * x)})


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_16_bit_function_is_the_float32_one_rounded(dtype):
    narrow = [ib.asarray(functions.operand(number, dtype), device="interp") for number in range(2)]
    wide = [ib.astype(x, ib.float32) for x in narrow]
    for name in [*exact.REAL, "silu", "gelu", "gelu_tanh"]:
        function, count = functions.FUNCTIONS[name], functions.arity(name)
        assert_same_bits(function(*narrow[:count]), reference.astype(function(*wide[:count]), dtype), name)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_activations_are_their_formulas(dtype):
    x = ib.asarray(functions.operand(0, dtype))
    by_tanh = ib.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * ((x * x) * x)))
    assert_all_same_bits(
        {
            "silu": (ib.nn.silu(x), x * ib.sigmoid(x)),
            "gelu": (ib.nn.gelu(x), (0.5 * x) * (1 + ib.erf(x * math.sqrt(0.5)))),
            "gelu by tanh": (ib.nn.gelu(x, approximate="tanh"), (0.5 * x) * (1 + by_tanh)),
        }
    )


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_a_rare_neighbour_changes_nothing(device, dtype):
    """One lane takes its whole vector into the rare branch."""
    data = np.linspace(0.1, 50, 70_001).astype(dtype)
    mixed = data.copy()
    mixed[::5] = np.resize([1e30, np.nan, 1e-42, -np.inf], len(mixed[::5]))
    kept = mixed == data
    results = [
        [ib.sin(x), ib.tan(x), ib.exp(x), ib.log(x), ib.erfinv(x / 64), ib.lgamma(x), ib.digamma(x), ib.i0(x / 8)]
        for x in (ib.asarray(each, device=device) for each in (data, mixed))
    ]
    for each in results:
        ib.eval(*each)
    for alone, beside in zip(*results, strict=True):
        assert_same_bits(np.asarray(beside)[kept], np.asarray(alone)[kept])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_a_size_at_which_a_thread_takes_several_vectors(compiled_device, dtype):
    values = functions.operand(0, dtype)
    expected = np.asarray(ib.nn.gelu(ib.sin(ib.asarray(values, device="interp"))))
    x = ib.asarray(np.resize(values, 2**22 + 1237), device=compiled_device)
    assert_same_bits(ib.nn.gelu(ib.sin(x)), np.resize(expected, x.shape))


@pytest.mark.parametrize("dtype", [*WIDE_FLOATS, *COMPLEX], ids=str)
def test_a_functions_nan_is_canonical_when_fused(dtype):
    """These ops show every bit of a NaN, and must see the same ones as when it is stored first."""
    x = ib.asarray(edge_values(dtype), device="interp")
    names = [name for name in (exact.COMPLEX if dtype in COMPLEX else exact.REAL) if name != "abs"]
    results = [getattr(ib, name)(*[x, x[::-1]][: functions.arity(name)]) for name in names]
    expected = {
        name: reference.apply("negative", reference.canonical(y)) for name, y in zip(names, results, strict=True)
    }
    x = x.to_device("cpu")
    assert_all_same_bits(
        {name: (-getattr(ib, name)(*[x, x[::-1]][: functions.arity(name)]), expected[name]) for name in names}
    )


@pytest.mark.exhaustive
def test_coefficients_come_from_the_fitting_script():
    fitted = subprocess.check_output([sys.executable, ROOT / "tools/fit_coefficients.py"], text=True)
    assert fitted == (ROOT / "src/math/real/coefficients.h").read_text()
