"""float64 stays float64: in kernels, as NumPy's scalars, and as the default dtype."""

import math

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.exhaustive_on_opencl


@pytest.fixture
def default_float64():
    ib.set_default_dtype(ib.float64)
    yield
    ib.set_default_dtype(ib.float32)


def tenth(n):
    return n * 0.1


def from_integers(counts, dx, out):
    for i in range(len(counts)):
        harmonic, position = 0.0, i * dx
        for k in range(1, 50):
            harmonic += 1 / k
            position += k * dx
        if i % 2:  # noqa: SIM108
            chosen = i / 3
        else:
            chosen = 0.1
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = 1.0 + i * dx, harmonic, position, chosen
        out[i, 4], out[i, 5], out[i, 6] = math.sqrt(i), float(counts[i]), (counts[i] > 2) * 0.1
        out[i, 7], out[i, 8], out[i, 9] = tenth(counts[i]), counts[i] / len(counts), max(i, 1.1)


@pytest.mark.exhaustive_on_opencl
def test_a_float64_kernel_gives_what_python_does(device):
    counts, expected = np.array([1, 2, 3, 2**24 + 1, 2**53 - 1]), np.zeros((5, 10))
    out = ib.asarray(expected, device=device)
    ib.kernel(from_integers)(ib.asarray(counts, device=device), 1e-9, out)
    from_integers(counts, 1e-9, expected)
    assert_same_bits(out, expected)


def test_a_float32_kernel_has_no_float64():
    @ib.kernel
    def fill(dx, out):
        for i in range(len(out)):
            out[i] = 1.0 + i * dx + 1 / (i + 1)
        return dx

    out, i = ib.zeros(50), np.arange(50, dtype=np.float32)
    assert "f64" not in fill.source("ir", 0.1, out)
    assert_same_bits(fill(0.1, out), np.float32(0.1))
    assert_same_bits(out, 1 + i * np.float32(0.1) + 1 / (i + 1))


def test_results_of_a_float64_kernel():
    @ib.kernel
    def results(x, dx):
        steps, total = 0.0, 0.0
        for i in range(len(x)):
            steps += dx
            total += 1 / (i + 1)
        return 0.1, dx, steps, total, ib.where(x[0].real > 0, 0.1, 0.2), len(x) * 0.1j, int(x[0].real) * 0.1j

    for dtype in (ib.float64, ib.complex128):
        actual = results(ib.ones(4, dtype=dtype), 0.1)
        for each, value in zip(actual, [0.1, 0.1, 0.4, (1 + 1 / 2) + (1 / 3 + 1 / 4), 0.1, 0.4j, 0.1j], strict=True):
            assert_same_bits(each, value)


def test_an_array_that_the_kernel_makes_counts_from_its_first_line():
    @ib.kernel
    def late(n):
        total = 0.0
        for k in range(n):
            total += 1 / (k + 3)
        out = ib.zeros(1, dtype=ib.float64)
        out[0] = total
        return out, ib.zeros(1), ib.full(1, 0.1)

    out, zeros, tenths = late(2)
    assert (out.item(), zeros.dtype, tenths.dtype) == (1 / 3 + 1 / 4, ib.float32, ib.float32)


def test_beside_float32_such_a_value_is_float32():
    def mixed(x, out):
        for i in range(len(x)):
            scaled, learnt, late, either = x[i], 0.0, i * 0.1, i / 7
            for k in range(1, 4):
                scaled = scaled * (k * 0.1)
                learnt += x[i] * (1 / k)
                late += x[i]
            if i % 2:
                either = x[i]
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = scaled, learnt, late, either * x[i]

    x, expected = np.linspace(1, 2, 9, dtype=np.float32), np.zeros((9, 4))
    out = ib.asarray(expected)
    ib.kernel(mixed)(ib.asarray(x), out)
    mixed(x, expected)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_float_widens_an_element_as_python_does(device, dtype):
    def widened(x, y, out):
        for i in range(len(x)):
            squares, narrow = 0.0, y[i]
            for k in range(len(x)):
                squares += float(x[k]) * float(x[k])
                narrow += float(x[k])
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = float(x[i]) * 0.1, squares, float(x[i]) * y[i], narrow

    y, expected = np.linspace(1, 2, 8, dtype=np.float32), np.zeros((8, 4))
    x, out = y.astype(dtype), ib.asarray(expected, device=device)
    ib.kernel(widened)(ib.asarray(x, device=device), ib.asarray(y, device=device), out)
    widened(x, y, expected)
    assert_same_bits(out, expected)
    assert "f64" not in ib.kernel(widened).source("ir", ib.asarray(x), ib.asarray(y), ib.zeros((8, 4)))


def test_only_a_cast_or_a_float64_element_fixes_float64():
    @ib.kernel
    def dtypes(half, single, double):
        i, total, grows = int(single[0]), 0.0, 0.0
        for k in range(3):
            total += k * 0.1
            grows += k * 0.1
            grows += double[0]
        narrow = half[0] * (i * 0.1), single[0] * total, ib.clip(i * 0.1, 0, single[0]), (i * 0.5).view(ib.float32)
        return *narrow, single[0] * ib.astype(i * 0.1, ib.float64), single[0] * grows, double[0] * (i * 0.1)

    results = dtypes(*(ib.ones(1, dtype=dtype) for dtype in (ib.float16, ib.float32, ib.float64)))
    assert [each.dtype for each in results] == [ib.float32] * 4 + [ib.float64] * 3


@pytest.mark.exhaustive_on_opencl
def test_tiles_of_a_float64_kernel(device):
    @ib.kernel
    def ramps(x, out):
        for _ in tile.programs(1):
            ramp, single = tile.arange(16) * 0.1, tile.load(x, (0, 0), (16, 16))
            wide, narrow, sums = tile.full((16, 16), 0.1), tile.zeros((16, 16), ib.float32), tile.zeros((16, 16))
            for k in range(2):
                wide += ramp[:, None] + k / 3
                narrow += single * ramp[None, :].T * tile.max(ramp)
                sums = tile.dot(single, single, sums)
            tile.store(out, (0, 0, 0), wide)
            tile.store(out, (1, 0, 0), narrow)
            tile.store(out, (2, 0, 0), sums * 0.1)

    out, ramp = ib.zeros((3, 16, 16), dtype=ib.float64, device=device), np.arange(16)[:, None] * 0.1 + np.zeros(16)
    ramps(ib.ones((16, 16), device=device), out)
    narrow = 2 * (ramp.astype(np.float32) * np.float32(1.5))
    assert_same_bits(out, [0.1 + ramp + (ramp + 1 / 3), narrow, np.full((16, 16), 32 * np.float32(0.1))])


def test_a_numpy_float64_is_float64_beside_integers():
    tenth, counts = np.float64(0.1), ib.arange(1, 4)
    assert_same_bits(counts * tenth, np.arange(1, 4) * 0.1)
    assert_same_bits(tenth / counts, 0.1 / np.arange(1, 4))
    assert_same_bits((counts > 1) * np.complex128(0.1j), [0, 0.1j, 0.1j])
    assert_same_bits(ib.where(counts > 1, 0.3, tenth), [0.1, 0.3, 0.3])
    assert_same_bits(ib.clip(counts, tenth, 2), [1.0, 2.0, 2.0])
    assert_same_bits(ib.full(1, tenth), [0.1])
    assert_same_bits(ib.linspace(0, tenth, 2), [0, 0.1])
    assert_same_bits(ib.arange(0, 0.15, tenth), [0, 0.1])
    assert ib.result_type(ib.int8, tenth, 1j) == ib.complex128


def test_a_numpy_float64_takes_the_dtype_of_a_float_array():
    for dtype in (ib.float16, ib.float32, ib.complex64):
        x = ib.arange(9, dtype=dtype)
        assert_same_bits(x * np.float64(0.1), x * 0.1)
        assert_same_bits(x * np.complex128(0.1j), x * 0.1j)
    assert (ib.arange(2) * np.float32(0.5)).dtype == ib.float32


def test_a_numpy_float64_as_an_argument():
    @ib.kernel
    def scaled(counts, x, dx):
        return counts[0] * (dx / 2), dx, counts[0] * 0.1, x[0] * dx, x[0] * (counts[0] * dx)

    @ib.kernel
    def filled(dx):
        return ib.full(1, dx)

    @ib.kernel
    def captured(counts):
        return counts[0] * 0.1, counts[0] * step

    counts, x, step = ib.asarray([3]), ib.ones(1), np.float64(0.1)
    assert {each.dtype for each in scaled(counts, x, 0.1)} == {ib.float32}
    results = scaled(counts, x, step)
    assert [each.dtype for each in results] == [ib.float64] * 2 + [ib.float32] * 3
    assert [each.item() for each in results[:2]] == [3 * 0.05, 0.1]
    assert [filled(dx).dtype for dx in (0.1, step)] == [ib.float32, ib.float64]
    assert [each.dtype for each in captured(counts)] == [ib.float32, ib.float64]
    product = ib.compile(lambda counts, dx: counts * dx)
    assert [product(counts, dx).dtype for dx in (0.1, step, 0.1)] == [ib.float32, ib.float64, ib.float32]


@ib.kernel
def times(counts, factor):
    return counts[0] * factor


@ib.kernel
def huge():
    return 1e300


@pytest.mark.parametrize(
    "call",
    [
        lambda: ib.asarray([1e300]),
        lambda: ib.asarray(-1e39),
        lambda: ib.asarray([[1, 1e300j]]),
        lambda: ib.asarray([0.5, 10**40]),
        lambda: ib.full(2, 1e300),
        lambda: ib.linspace(0, 1e300, 3),
        lambda: ib.arange(0, 1e300, 3e299),
        lambda: ib.arange(3) * 1e300,
        lambda: ib.where(ib.arange(3) > 0, 1e300, 0),
        lambda: times(ib.arange(1, 3), 1e300),
        huge,
    ],
)
def test_the_default_dtype_makes_no_infinity(call):
    with pytest.raises(OverflowError, match=r"does not fit the default dtype.*set_default_dtype"):
        call()
    ib.set_default_dtype(ib.float64)
    try:
        assert ib.all(ib.isfinite(call()))
    finally:
        ib.set_default_dtype(ib.float32)


def test_infinities_that_are_asked_for():
    largest = float(np.finfo(np.float32).max)
    assert ib.asarray([math.inf, -math.inf, largest + 1e30]).tolist() == [math.inf, -math.inf, largest]
    assert ib.asarray(1e300, dtype=ib.float32).item() == (ib.ones(1) * 1e300).item() == math.inf


@pytest.mark.usefixtures("default_float64")
def test_the_default_dtype_reaches_every_function():
    counts, key = ib.arange(1, 4), ib.random.key(0)
    made = [ib.asarray([0.1]), ib.asarray([]), ib.zeros(1), ib.ones(1), ib.empty(1), ib.full(1, 0.1), ib.eye(2)]
    made += [ib.arange(0.5), ib.linspace(0, 1, 3), ib.random.normal(key, 2), ib.random.uniform(key, 2)]
    made += [counts / 3, counts * 0.1, ib.sqrt(counts), ib.where(counts > 1, 0.1, 0.2), ib.nn.softmax(counts)]
    made += [reduce(counts) for reduce in (ib.mean, ib.var, ib.std, ib.vector_norm, ib.nn.gelu)]
    assert {each.dtype for each in made} == {ib.default_dtype()} == {ib.float64}
    assert (counts / 3).tolist() == [1 / 3, 2 / 3, 1]
    assert ib.asarray(1j).dtype == (counts * 1j).dtype == ib.complex128
    single = ib.ones(1, dtype=ib.float32)
    assert ((single * 0.1).dtype, (single * 1j).dtype) == (ib.float32, ib.complex64)
    defaults = ib.__array_namespace_info__().default_dtypes()
    assert (defaults["real floating"], defaults["complex floating"]) == (ib.float64, ib.complex128)
    with pytest.raises(TypeError, match="set_default_dtype: takes float32 or float64, not float16"):
        ib.set_default_dtype(ib.float16)


def test_nothing_is_reused_from_another_default_dtype(request):
    @ib.kernel
    def third(counts, key):
        return counts[0] / 3, ib.zeros(1), ib.random.uniform(key, offset=0)

    compiled, counts, key = ib.compile(lambda counts: counts / 3), ib.arange(1, 3), ib.random.key(0)
    assert {each.dtype for each in (*third(counts, key), compiled(counts))} == {ib.float32}
    request.getfixturevalue("default_float64")
    assert {each.dtype for each in (*third(counts, key), compiled(counts))} == {ib.float64}
