"""Where integers meet floats, nothing is lost: comparisons, searches, variances and whole powers."""

import bisect
import math
import operator

import numpy as np
import pytest
from oracles import orders, reference
from support.arrays import (
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    assert_all_same_bits,
    assert_same_bits,
    edge_values,
    ib_dtype,
)

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
# Around the places where a float stops holding every integer, and where an integer dtype ends.
WHOLES = [
    sign * (2**power + step)
    for power in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
REALS = [
    *map(float, WHOLES),
    0.5,
    -0.5,
    -0.0,
    1 + 1e-12,
    127.5,
    2**24 + 0.5,
    1e-320,
    1e300,
    math.inf,
    -math.inf,
    math.nan,
]


@pytest.fixture(autouse=True)
def compile_only_for_the_device_tests(request):
    with ib.options(jit="always" if "device" in request.fixturenames else "never"):
        yield


def integers(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    return np.array(sorted({n for n in WHOLES if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max}), dtype)


def floats(dtype):
    return reference.astype(np.array(REALS), dtype)


def as_python(x):
    """Python compares its own integers and floats exactly."""
    return reference.as_python(x) if isinstance(x, np.ndarray) else x


@reference.quiet
def all_six(a, b):
    return np.stack([np.asarray(compare(as_python(a), as_python(b)), bool) for compare in COMPARISONS])


def test_seconds_since_1970_keep_their_last_digit():
    seconds = ib.arange(3) + 1_700_000_000
    assert (seconds > 1_700_000_000.5).tolist() == [False, True, True]
    assert (seconds - np.float64(1_700_000_000)).tolist() == [0, 1, 2]
    assert ib.std(seconds[::2]).item() == 1
    assert 1_700_000_001.0 in seconds
    assert 1_700_000_003.0 not in seconds


@pytest.mark.parametrize("integer", [BOOL, *INTEGERS], ids=str)
def test_arrays_compare_exactly(integer):
    for real in FLOATS:
        a, b = integers(integer)[:, None], floats(real)
        for left, right in ((a, b), (b, a)):
            results = [compare(ib.asarray(left), ib.asarray(right)) for compare in COMPARISONS]
            assert_same_bits(ib.stack(results), all_six(left, right), real)


@pytest.mark.exhaustive_on_opencl
@reference.quiet
def test_arrays_compare_exactly_on_every_device(device):
    pairs = {}
    for integer, real in [("int64", "float32"), ("uint64", "float64"), ("int32", "float16")]:
        a, b = integers(np.dtype(integer))[:, None], floats(np.dtype(real))
        x, y = ib.asarray(a, device=device), ib.asarray(b, device=device)
        pairs |= {f"{integer} {op}": (op(x, y), op(as_python(a), as_python(b))) for op in (operator.lt, operator.eq)}
    assert_all_same_bits(pairs)


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, *FLOATS], ids=str)
def test_python_numbers_compare_exactly(dtype):
    data, numbers = (floats(dtype), [*WHOLES, 10**400]) if dtype in FLOATS else (integers(dtype), REALS)
    x = ib.asarray(data)
    for number in numbers:
        assert_same_bits(ib.stack([compare(x, number) for compare in COMPARISONS]), all_six(data, number), number)
    mirrored = [ib.less, ib.less_equal, ib.equal, ib.not_equal, ib.greater, ib.greater_equal]
    for number in numbers[::5]:
        assert_same_bits(ib.stack([compare(number, x) for compare in mirrored]), all_six(number, data), number)


def test_complex_numbers_equal_integers_exactly():
    counts, z = ib.asarray([2**24, 2**24 + 1]), ib.asarray([[2**24 + 0j], [2**24 + 1j]])
    assert (counts == z).tolist() == [[True, False], [False, False]]
    assert (z != counts).tolist() == [[False, True], [True, True]]
    assert (counts == complex(2**24 + 1)).tolist() == [False, True]
    assert (counts != 2**24 + 1j).tolist() == [True, True]
    assert (z == 2**24 + 1).tolist() == [[False], [False]]
    assert ib.isin(counts, z).tolist() == [True, False]
    assert ib.isin(z, counts).tolist() == [[True], [False]]
    with pytest.raises(TypeError, match="less: does not take complex64"):
        ib.less(counts, z)


def compare_into(out, i, a, b):
    out[0, i], out[1, i], out[2, i], out[3, i], out[4, i], out[5, i] = a < b, a <= b, a == b, a != b, a > b, a >= b


@ib.kernel
def compare_elements(a, b, out):
    for i in range(len(a)):
        compare_into(out, i, a[i], b[i])


@ib.kernel
def compare_with_argument(a, number, out):
    for i in range(len(a)):
        compare_into(out, i, a[i], number)


@ib.kernel
def compare_with_literal(a, number: ib.Static, out):
    for i in range(len(a)):
        compare_into(out, i, number, a[i])


@ib.kernel
def compare_arguments(a, b, out):
    compare_into(out, 0, a, b)


def six_from(kernel, a, b, device="cpu"):
    out = ib.zeros((6, np.size(a)), dtype=ib.bool, device=device)
    kernel(*(ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in (a, b)), out)
    return out


@pytest.mark.exhaustive_on_opencl
def test_kernels_compare_exactly(device):
    a, b = (x.ravel() for x in np.meshgrid(integers(np.dtype("int64")), floats(np.dtype("float32"))))
    assert_same_bits(six_from(compare_elements, b, a, device), all_six(b, a))
    data = integers(np.dtype("uint64"))
    for number in REALS:
        assert_same_bits(six_from(compare_with_argument, data, number, device), all_six(data, number), number)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["bool", "int8", "int64", "float16", "float32", "float64"])], ids=str)
def test_kernels_compare_numbers_exactly(dtype):
    data, numbers = (floats(dtype), WHOLES) if dtype in FLOATS else (integers(dtype), REALS)
    for number in (n for n in numbers if isinstance(n, float) or -(2**63) <= n < 2**64):
        assert_same_bits(six_from(compare_with_argument, data, number), all_six(data, number), number)
    for number in [*numbers[::7], 2**64 + 1]:
        assert_same_bits(six_from(compare_with_literal, data, number), all_six(number, data), number)


def test_kernels_compare_two_arguments_exactly():
    for a, b in [(2**53 + 1, 2.0**53), (2.0**63, 2**63 - 1), (2**64 - 1, 2.0**64), (3, 3.0), (math.nan, 0)]:
        assert_same_bits(six_from(compare_arguments, a, b)[:, 0], all_six(a, b))


def test_exact_comparisons_in_a_kernel_need_no_float64():
    @ib.kernel
    def count(x, limit, out):
        for i in range(len(x)):
            out[i] = int(x[i] > limit) + int(x[i] > 16777216.5) + int(x[i] > (16777216.5 if i % 2 else 0.5))

    x, out = ib.asarray([2**24, 2**24, 2**24 + 1, 2**24 + 1]), ib.zeros(4, dtype=ib.int32)
    assert "f64" not in count.source("ir", x, 16777216.25, out)
    count(x, 16777216.25, out)
    assert out.tolist() == [1, 0, 3, 3]


@pytest.mark.parametrize("integer", [*map(np.dtype, ["bool", "int8", "uint32", "int64", "uint64"])], ids=str)
@pytest.mark.parametrize("real", FLOATS, ids=str)
def test_searches_are_exact(integer, real):
    def place(keys, value, side):
        numbers = [key for key in keys if key == key]
        if value != value:
            return len(numbers if side == "left" else keys)
        return getattr(bisect, f"bisect_{side}")(numbers, value)

    wholes, reals = integers(integer), reference.astype(np.sort(floats(real).astype(np.float64)), real)
    for keys, values, numbers in ((wholes, reals, REALS[-16:]), (reals, wholes, WHOLES[::7])):
        x, known, sought = ib.asarray(keys), as_python(keys).tolist(), as_python(values).tolist()
        for side in ("left", "right"):
            found = ib.searchsorted(x, ib.asarray(values), side=side).tolist()
            assert found == [place(known, value, side) for value in sought]
            for number in numbers:
                assert ib.searchsorted(x, number, side=side).item() == place(known, number, side), number
        assert ib.isin(ib.asarray(values), x).tolist() == [value in known for value in sought]
        assert [ib.isin(n, x, invert=True).item() for n in numbers] == [n not in known for n in numbers]
        assert ib.isin(x, numbers[1]).tolist() == [key == numbers[1] for key in known]


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS], ids=str)
def test_integer_variances_are_rounded_once(dtype):
    rng = np.random.default_rng(5)
    edges = edge_values(dtype)
    near = edges.max() - rng.integers(0, 2 if dtype == BOOL else 9, (20, 4)).astype(object)
    data = np.concatenate([rng.choice(edges, (20, 4)), near.astype(dtype), np.full((1, 4), edges.min())])
    for result in FLOATS:
        for correction in (0, 1, 3.7):
            for name in ("var", "std"):
                actual = getattr(ib, name)(ib.asarray(data), 1, correction=correction, dtype=ib_dtype(result))
                expected = orders.integer_variance(data, 1, correction, result, name == "std")
                assert_same_bits(actual, expected, (name, result, correction))


@pytest.mark.exhaustive_on_opencl
def test_integer_variances_on_every_device(device):
    data = np.random.default_rng(6).integers(-(2**63), 2**63, (300, 7)) >> np.arange(300)[:, None] % 64
    # The variance of the first lies exactly between two float32.
    data[0], data[1] = [4097 * 7, *[0] * 6], 2**62 + np.arange(7)
    x = ib.asarray(data, device=device)
    assert_same_bits(ib.var(x, 1, correction=1), orders.integer_variance(data, 1, 1, np.dtype("float32"), False))
    expected = orders.integer_variance(data, 1, 0, np.dtype("float64"), True)
    assert_same_bits(ib.std(x, 1, dtype=ib.float64, keepdims=True), expected[:, None])


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", ["cpu"])
def test_a_variance_of_more_than_2_to_the_32_integers(device):
    x = ib.broadcast_to(ib.asarray([[2**32 - 1], [2**32 - 5]], dtype=ib.uint32, device=device), (2, 2**31 + 64))
    assert ib.var(x).item() == 4


EXPONENTS = [0, 1, 2, 3, 4, 7, 100, -1, -2, -5, 2**63, -(2**63)]


def test_small_whole_powers_are_exact():
    assert (ib.asarray([1j], dtype=ib.complex128) ** 2).item() == -1
    assert [(ib.asarray(1 + 1j) ** n).item() for n in (0, 3, 8.0, -2, True, 4 + 0j)] == [
        1,
        -2 + 2j,
        16,
        -0.5j,
        1 + 1j,
        -4,
    ]
    assert (1j ** ib.arange(-1, 4)).tolist() == [-1j, 1, 1j, -1, -1j]
    assert (ib.asarray(1e30 + 1e30j) ** -9).item() == 0


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_whole_powers_are_products_in_arrays_and_kernels(device, dtype):
    @ib.kernel
    def by_argument(z, n, out):
        for i in range(len(z)):
            out[i] = z[i] ** n

    data = edge_values(dtype)[::3]
    z, out = ib.asarray(data, device=device), ib.zeros(len(data), dtype=ib_dtype(dtype), device=device)
    for n in EXPONENTS:
        expected = np.asarray(z**n)
        if n >= 0:
            assert_same_bits(expected, reference.natural_power(data, n), n)
        if n != 2**63:
            by_argument(z, n, out)
            assert_same_bits(out, expected, n)


def test_every_form_of_a_whole_exponent_has_the_same_bits():
    @ib.kernel
    def forms(z, real, n: ib.Static, out):
        for i in range(len(z)):
            out[0, i], out[1, i], out[2, i], out[3, i] = z[i] ** n, z[i] ** float(n), z[i] ** real, z[i] ** (n + i - i)

    z = ib.asarray(np.random.default_rng(7).normal(size=(50, 2)).view(complex)[:, 0])
    out = ib.zeros((4, 50), dtype=ib.complex128)
    assert_same_bits(z**-3, 1 / (z * z * z))
    for n in (0, 2, 5, -3):
        forms(z, float(n), n, out)
        for each in (*out, z ** float(n), z ** ib.asarray(n, dtype=ib.int8)):
            assert_same_bits(each, z**n, n)
    forms(z, 2.5, 1, out)
    assert_same_bits(out[2], z**2.5)
