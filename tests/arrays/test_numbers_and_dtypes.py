"""Python's and NumPy's dtypes where a dtype is taken, and their numbers where an array is."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import DTYPES, assert_same_bits, ib_dtype

import isobit as ib

SPELLINGS = [(float, ib.float64), (int, ib.int64), (bool, ib.bool), (complex, ib.complex128), ("f4", ib.float32)]
SPELLINGS += [(spelling, ib_dtype(each)) for each in DTYPES for spelling in (each, each.type, each.name)]


@pytest.fixture(autouse=True)
def interpret(compile_even_small_cases):
    with ib.options(jit="never"):
        yield


def test_each_spelling_is_its_dtype():
    x = ib.ones(16, ib.uint8)
    for spelling, dtype in SPELLINGS:
        made = [ib.zeros(2, spelling), ib.asarray([1], dtype=spelling), x.astype(spelling), x.view(spelling)]
        made += [ib.asarray(np.ones(2), spelling), ib.full_like(x, 1, dtype=spelling)]
        assert all(each.dtype is dtype for each in made), spelling
        assert ib.result_type(spelling, ib.bool) is dtype
        assert ib.isdtype(dtype, spelling) and ib.can_cast(spelling, spelling)
        assert dtype == spelling and spelling == dtype and not dtype != spelling  # noqa: SIM202
        assert [other for other in ib.DType if other == spelling] == [dtype]


def test_dtypes_in_other_functions():
    x = ib.ones((2, 2))
    results = [ib.sum(x, dtype=float), ib.matmul(x, x, dtype="float64"), ib.linalg.trace(x, dtype=np.float64)]
    results += [ib.fft.fftfreq(2, dtype=float), ib.random.normal(ib.random.key(0), 2, dtype=float)]
    assert {each.dtype for each in results} == {ib.float64}
    assert (ib.finfo(float).tiny, ib.iinfo(np.int8).max) == (2.0**-1022, 127)
    assert {"float32": 1}[ib.float32] == 1


def test_dtypes_in_a_kernel():
    @ib.kernel
    def thirds(x, dtype: ib.Static):
        out = ib.zeros(len(x), dtype)
        for i in range(len(x)):
            out[i] = ib.astype(x[i], np.float64) / (3 if x.dtype == np.int64 else 1)
        return out

    for dtype in (float, np.float32):
        assert_same_bits(thirds(ib.arange(3), dtype), (np.arange(3) / 3).astype(dtype))


@pytest.mark.parametrize(
    "other", [None, 1, "real", "f4,f4", ">f4", str, object, np.floating, np.dtype("M8[s]"), [], ml_dtypes.int4]
)
def test_what_is_no_dtype_equals_none(other):
    assert all(dtype != other for dtype in ib.DType)
    with pytest.raises(TypeError, match="astype: takes a dtype for dtype"):
        ib.astype(ib.ones(1), other)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("sqrt", [2.0]),
        ("sqrt", [2]),
        ("sqrt", [2**63]),
        ("uint64", [0x9E3779B97F4A7C15]),
        ("sqrt", [np.int32(2)]),
        ("sqrt", [np.float32(2)]),
        ("sqrt", [-4 + 0j]),
        ("maximum", [1, 2]),
        ("maximum", [1, 2.1]),
        ("divide", [1, 3]),
        ("multiply", [2, 1e300]),
        ("add", [np.float32(1), 0.1]),
        ("add", [np.int8(1), 2]),
        ("add", [np.int8(1), 0.1]),
        ("isnan", [1.0]),
        ("where", [True, 0.1, 0.2]),
        ("where", [np.True_, 1, 2]),
        ("clip", [5, 0, 2.1]),
        ("sum", [3.1]),
        ("mean", [3]),
    ],
)
def test_numbers_alone_give_numpys_scalar(name, numbers):
    actual = getattr(ib, name)(*numbers)
    assert isinstance(actual, np.generic)
    assert_same_bits(actual, getattr(np, name)(*numbers))


def test_a_number_that_does_not_fit_is_the_calls_own_error():
    with pytest.raises(OverflowError, match=r"^log: the integer 1e\+30 does not fit"):
        ib.log(10**30)
    with pytest.raises(OverflowError, match=r"^diff: the integer -1 does not fit uint8"):
        ib.diff(ib.ones(2, "uint8"), prepend=-1)


def test_such_a_scalar_has_isobits_bits_and_meets_any_array(device):
    assert_same_bits(ib.erf(0.7), ib.erf(ib.asarray(0.7, float)))
    assert_same_bits(ib.nn.gelu(0.7), ib.nn.gelu(ib.asarray(0.7, float)))
    assert_same_bits(
        [ib.astype(0.1, ib.float32), ib.float32(ib.asarray(0.1, float))], [ib.float32(0.1), np.float32(0.1)]
    )
    for dtype in (np.float32, np.float64):
        x = ib.ones(2, dtype, device=device)
        x *= ib.sqrt(2.0) * x
        assert_same_bits(x, np.full(2, np.sqrt(2.0), dtype))


def test_a_number_beside_arrays_takes_their_dtype_and_device(device):
    x = ib.asarray([0.0, 1.0], float, device=device)
    results = [ib.clip(0.1, x, 2), ib.stack([x[0], 0.1]), ib.broadcast_arrays(x, 0.1)[1], ib.diff(x, prepend=0.1)]
    assert all(each.device == device for each in results)
    assert_same_bits(results, np.array([[0.1, 1], [0, 0.1], [0.1, 0.1], [-0.1, 1]]))


def test_a_result_with_axes_is_an_array_as_asarray_makes_it():
    results = [ib.broadcast_to(0.5, (2,)), ib.repeat(0.5, 2), ib.stack([0.5, 0.5]), ib.tile(0.5, 2)]
    assert all(type(each) is ib.Array for each in results)
    assert_same_bits(results, [np.float32([0.5, 0.5])] * 4)


def test_an_array_of_no_axes_serves_as_a_number(device):
    x = ib.asarray([0.1, 0.7], float, device=device)
    results = [ib.linspace(x.min(), x.max(), 3), ib.arange(0, x[1], x[0])]
    assert all(each.device == device for each in results)
    assert_same_bits(results, [np.linspace(0.1, 0.7, 3), np.arange(0, 0.7, 0.1)])
    assert ib.histogram(x, (x > 0).sum()).counts.tolist() == [1, 1]


def test_numbers_in_a_compiled_function():
    def step(x, dt):
        return x * ib.sqrt(dt) + ib.maximum(1, 2) + ib.clip(dt, x, 0.25)

    compiled, x = ib.compile(step), ib.arange(3.0)
    for dt in (0.1, 0.2, 0.3, 0.1):
        assert_same_bits(compiled(x, dt), step(x, dt))


def test_calling_a_dtype_refuses_an_integer_that_does_not_fit():
    assert ib.uint8(255) == 255
    with pytest.raises(OverflowError, match="300"):
        ib.uint8(300)
