"""What is particular to complex numbers. The tests of ops, casts, sums and files take them with the other dtypes."""

import numpy as np
import pytest
from oracles import reference
from support.arrays import (
    COMPLEX,
    assert_all_same_bits,
    assert_same_bits,
    from_parts,
    ib_dtype,
    part_dtype,
    random_values,
    words,
)

import isobit as ib

inf, nan = np.inf, np.nan
TRIGONOMETRIC = ["sin", "cos", "tan", "asin", "acos", "atan"]
# In long double, NumPy calls the C library, which follows Annex G.
IN_C = ["abs", "sqrt", "exp", "log", "log2", "log10", "log1p", *TRIGONOMETRIC, *(name + "h" for name in TRIGONOMETRIC)]


def special_values(dtype):
    """The axes on both sides of each cut, the poles, infinities and NaN."""
    parts = np.array([0, -0.0, 0.5, -0.5, 1, -1, 2, -2, inf, -inf, nan], part_dtype(dtype))
    return from_parts(parts, parts[:, None]).ravel()


def assert_like(actual, expected, what):
    """Zeros, infinities and NaN to the bit. Beside a NaN, Annex G leaves the sign of the other part open."""
    actual, expected = np.asarray(actual), reference.canonical(expected)
    for ours, theirs in [(actual.real, expected.real), (actual.imag, expected.imag)]:
        ours, theirs = (np.where(np.isnan(expected), abs(part), part) for part in (ours, theirs))
        is_close = abs(ours - theirs) <= 4 * np.spacing(abs(theirs))
        wrong = np.flatnonzero(~np.where(np.isfinite(theirs) & (theirs != 0), is_close, words(ours) == words(theirs)))
        assert not len(wrong), f"{what}: {actual[wrong[0]]} is not {expected[wrong[0]]}, at {wrong[0]}"


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@np.errstate(all="ignore")
@pytest.mark.slow_on_opencl
def test_special_values_follow_annex_g(device, dtype):
    data = special_values(dtype)
    z = ib.asarray(data, device=device)
    results = {name: getattr(ib, name)(z) for name in IN_C}
    ib.eval(*results.values())
    for name, result in results.items():
        assert_like(result, getattr(np, name)(data.astype(np.clongdouble)).astype(np.asarray(result).dtype), name)


# What C does not define, or defines for an operator that NumPy does not use.
OTHER_SPECIAL_VALUES = {
    "expm1": [
        ([(-0.0, 0)], (0, 0)),
        ([(0, -0.0)], (0, -0.0)),
        ([(1, inf)], (nan, nan)),
        ([(inf, 0)], (inf, 0)),
        ([(inf, 2)], (-inf, inf)),
        ([(-inf, 2)], (-1, 0)),
        ([(-inf, inf)], (-1, 0)),
        ([(inf, nan)], (inf, nan)),
        ([(nan, 0)], (nan, 0)),
        ([(nan, 1)], (nan, nan)),
    ],
    "sign": [([(-0.0, 0)], (0, 0)), ([(0, -3)], (0, -1)), ([(nan, 0)], (nan, nan)), ([(inf, 1)], (nan, nan))],
    "divide": [
        ([(1, -2), (0, 0)], (inf, -inf)),
        ([(0, 0), (0, 0)], (nan, nan)),
        ([(inf, 1), (1, 1)], (inf, -inf)),
        ([(inf, nan), (1, 1)], (inf, -inf)),
        ([(1, 2), (-inf, 1)], (-0.0, -0.0)),
        ([(inf, 1), (1, inf)], (nan, nan)),
        ([(1, nan), (1, 1)], (nan, nan)),
        ([(6, -0.0), (3, 0)], (2, -0.0)),
        ([(3e38, 3e38), (3e38, 3e38)], (1, 0)),
        ([(1e-45, 1e-45), (1e-45, -1e-45)], (0, 1)),
    ],
    "pow": [([(0, 0), (0, 0)], (1, 0)), ([(nan, 1), (0, 0)], (1, 0)), ([(0, 0), (2, 0)], (0, 0))],
}


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.parametrize("name", OTHER_SPECIAL_VALUES)
def test_other_special_values(device, dtype, name):
    rows = np.array(
        [[complex(*z) for z in [*operands, result]] for operands, result in OTHER_SPECIAL_VALUES[name]], dtype
    )
    assert_same_bits(getattr(ib, name)(*ib.asarray(rows.T[:-1], device=device)), rows.T[-1])


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_composites_are_their_formulas(dtype):
    z, w = ib.asarray(random_values(np.random.default_rng(0), (2, 1000), dtype, edge_share=0))
    with ib.options(jit="never"):
        assert_same_bits(z**w, ib.exp(w * ib.log(z)))
        assert_same_bits(ib.rsqrt(z), 1 / ib.sqrt(z))
        assert_same_bits(ib.reciprocal(z), 1 / z)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_large_views(device, dtype):
    data = random_values(np.random.default_rng(1), (260, 261), dtype)
    z, part = ib.asarray(data, device=device), ib_dtype(part_dtype(dtype))
    for name, view in {
        "misaligned": lambda x: x.reshape(-1)[1:] if isinstance(x, np.ndarray) else ib.reshape(x, -1)[1:],
        "reversed": lambda x: x[::-1, ::-1],
        "transposed": lambda x: x[:, :260].T,
    }.items():
        other = ib.asarray(view(data).copy(), device=device)
        assert_same_bits(view(z) * ib.conj(other), reference.apply("multiply", view(data), view(data).conj()), name)
    assert_all_same_bits(
        {"parts": (z.view(part), data.view(data.real.dtype)), "back": ((-z.view(part)).view(z.dtype), -data)}
    )


def test_python_numbers_in_and_out():
    z = ib.asarray([1, 2.5, 3j])
    assert (z.dtype, z.tolist(), z[2].item(), complex(z[1])) == (ib.complex64, [1, 2.5, 3j], 3j, 2.5)
    assert ib.full(1, 0.1 + 0.2j, dtype=ib.complex128).item() == 0.1 + 0.2j
    assert ib.eye(2, dtype=ib.complex64).tolist() == [[1, 0], [0, 1]]
    assert (ib.arange(2, dtype=ib.complex128) + 1j).tolist() == [1j, 1 + 1j]
    assert [bool(each) for each in z - 1] == [False, True, True]
    assert "+3.j" in repr(z)


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_a_real_divisor_gives_the_bits_of_a_complex_one(device, dtype):
    rng, part = np.random.default_rng(2), part_dtype(dtype)
    bits = np.finfo(part).nmant + 1
    # Each of these quotients is as near to halfway between two floats as any can be.
    odd = [int(each) | 1 for each in rng.integers(2 ** (bits - 1), 2**bits, 400)]
    ties = [
        (each * (-side * pow(each, -1, 2**bits) % 2**bits + 2**bits) + side) >> bits for each in odd for side in (1, -1)
    ]
    any_bits = rng.integers(0, 256, (3, 1000 * part.itemsize), np.uint8).view(part)
    hard = np.array([ties, ties[::-1], np.repeat(odd, 2)], part)
    x, y, divisor = np.concatenate([random_values(rng, (3, 2000), part, 0.2), hard, any_bits], axis=1)
    z = ib.asarray(from_parts(x, y), device=device)
    as_complex = ib.asarray(from_parts(divisor, np.zeros_like(divisor)), device=device)
    assert_same_bits(z / ib.asarray(divisor, device=device), z / as_complex)
    for number in (3, -0.1, -0.0, 1e-30, inf):
        assert_same_bits(z / number, z / complex(number))
