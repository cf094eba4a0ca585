"""Transforms have the model's bits, however they lie in memory and however many launches they take."""

import threading

import numpy as np
import pytest
from oracles import fft as model
from support.arrays import assert_same_bits, random_values

import isobit as ib

NAMES = ["fft", "ifft", "rfft", "irfft"]


def signal(name, shape, part=np.float32, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape)).astype(part)
    return real if name.startswith(("rfft", "ihfft")) else real + 1j * imag


def check(device, name, x, view=lambda x: x, **keywords):
    actual = getattr(ib.fft, name)(view(ib.asarray(x, device=device)), **keywords)
    assert_same_bits(actual.to_device("cpu"), model.transform(name, view(x), **keywords), f"{name} {keywords}")


def launches(result):
    (op,) = ib.explain(result).ops
    return len(op.launches)


@pytest.fixture
def interpreted():
    """Each length has kernels of its own, which take longer to compile than to interpret."""
    with ib.options(jit="never"):
        yield


# The lengths have one pile, several, a prime that is a loop, and one that needs a convolution.
@pytest.mark.usefixtures("interpreted")
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("n", [1, 2, 15, 16, 60, 2 * 11 * 37, 257])
def test_each_kind_of_length(device, n):
    for name in NAMES:
        check(device, name, signal(name, (2, n)), n=n)


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("name", "n", "part"), [("fft", 200, np.float32), ("rfft", 46, np.float64)])
def test_compiled_rows_and_columns(compiled_device, name, n, part):
    check(compiled_device, name, signal(name, (21, n), part))
    check(compiled_device, name, signal(name, (n, 21), part), axis=0, norm="ortho")


@pytest.mark.usefixtures("interpreted")
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("name", NAMES)
def test_views_cuts_and_padding(device, name):
    x = signal(name, (3, 26, 5))
    check(device, name, x, lambda x: x[:, ::-2, 1:], axis=1, norm="forward")
    check(device, name, x, lambda x: x.mT[..., 1:], n=12)
    check(device, name, x, lambda x: x[:, 3], n=18)
    check(device, name, x, n=9, axis=0)
    check(device, name, x.real.copy())


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("name", "shape", "n", "part"),
    [
        ("ifft", (2400,), 2400, np.float64),
        ("fft", (1100, 3), 1122, np.float64),
        ("rfft", (4100,), 4200, np.float64),
        ("irfft", (1100,), 4125, np.float32),
        ("irfft", (770,), 2 * 769, np.float64),
    ],
)
def test_transforms_of_several_launches(name, shape, n, part):
    """The CPU cuts a lone line so that it fills its vectors, and this GPU has little shared memory."""
    x = signal(name, shape, part)
    x = x.real.copy() if n == 2 * 769 else x
    expected = model.transform(name, x, n, 0)
    for device in ("cpu", "interp-warp64"):
        result = getattr(ib.fft, name)(ib.asarray(x, device=device), n, 0)
        assert device == "cpu" or launches(result) > 1
        assert_same_bits(result, expected)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [("fft", (9, 4096), 1), ("ifft", (2**19,), 0), ("rfft", (8192, 20), 0), ("irfft", (2, 10008), 1)],
)
def test_long_lines_have_the_bits_of_the_cpu_alone(compiled_device, name, shape, axis):
    x, transform = signal(name, shape), getattr(ib.fft, name)
    whole = np.moveaxis(
        np.asarray(transform(ib.asarray(x, device=compiled_device), axis=axis).to_device("cpu")), axis, -1
    )
    line = np.moveaxis(x, axis, -1).reshape(-1, shape[axis])[-1]
    assert_same_bits(whole.reshape(-1, whole.shape[-1])[-1], transform(ib.asarray(line)))
    exact = getattr(np.fft, name)(np.moveaxis(x, axis, -1).astype(np.result_type(x, np.float64)))
    assert np.linalg.norm(whole - exact) < 4e-7 * np.linalg.norm(exact)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("name", NAMES)
def test_special_values_stay_in_their_rows(device, name):
    dtype = np.dtype(np.float32 if name == "rfft" else np.complex64)
    for n in (8, 19):
        x = random_values(np.random.default_rng(n), (12, n), dtype, edge_share=0.04)
        x[0], x[1] = 0, -0.0
        check(device, name, x, n=n)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_the_definitions_are_numpys(norm):
    for name in [*NAMES, "hfft", "ihfft"]:
        x = signal(name, (4, 6, 5), np.float64)
        calls = [(name, {}), (name, {"n": 7, "axis": 1})]
        if name in NAMES:
            calls += [(name + "n", {}), (name + "n", {"s": (3, -1), "axes": (2, 0)}), (name + "2", {"s": (8, 4)})]
        for function, keywords in calls:
            expected = getattr(np.fft, function)(x, **keywords, norm=norm)
            actual = np.asarray(getattr(ib.fft, function)(ib.asarray(x), **keywords, norm=norm))
            np.testing.assert_allclose(actual, expected, atol=1e-13, strict=True, err_msg=function)
    x = ib.asarray(signal("rfft", (4, 6), np.float64))
    np.testing.assert_allclose(ib.fft.hfftn(ib.fft.ihfftn(x, norm=norm), norm=norm), x, atol=1e-14)


# The first blocks fit on the chip together, and the others do only in part.
@pytest.mark.usefixtures("interpreted")
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("shape", "axes", "lengths"),
    [
        ((2, 8, 16), (1, 2), None),
        ((6, 5, 4), (0, 1, 2), None),
        ((19, 3, 5), (0, 1), None),
        ((2, 257, 2), (1, 2), None),
        ((5, 6, 3), (1, 0), None),
        ((4, 3, 6), (0, 2), None),
        ((3, 5, 6), (0, 1, 2), (4, 4, 6)),
    ],
)
def test_several_axes_are_transformed_one_by_one(device, shape, axes, lengths):
    x = ib.asarray(signal("rfft", shape), device=device)
    *others, (last, n) = zip(axes, lengths or [shape[axis] for axis in axes], strict=True)
    half, whole = ib.fft.rfft(x, n, last), ib.fft.fft(x, n, last)
    for axis, size in reversed(others):
        half, whole = ib.fft.fft(half, size, axis), ib.fft.fft(whole, size, axis)
    back = half
    for axis, _ in others:
        back = ib.fft.ifft(back, axis=axis)
    assert (
        ib.digest(ib.fft.fftn(ib.astype(x, ib.complex64), lengths, axes))
        == ib.digest(ib.fft.fftn(x, lengths, axes))
        == ib.digest(whole)
    )
    assert ib.digest(ib.fft.rfftn(x, lengths, axes)) == ib.digest(half)
    assert ib.digest(ib.fft.irfftn(half, [*[-1] * len(others), n], axes)) == ib.digest(ib.fft.irfft(back, n, last))


def test_frequencies_and_shifts(device):
    for n in (1, 6, 7):
        for name in ("fftfreq", "rfftfreq"):
            actual = getattr(ib.fft, name)(n, d=0.3, dtype=ib.float64, device=device)
            assert_same_bits(actual.to_device("cpu"), getattr(np.fft, name)(n, 0.3))
    x = np.arange(30).reshape(5, 6)
    for name, axes in [("fftshift", None), ("ifftshift", 0)]:
        actual = getattr(ib.fft, name)(ib.asarray(x, device=device), axes=axes)
        assert_same_bits(actual.to_device("cpu"), getattr(np.fft, name)(x, axes))


@pytest.mark.usefixtures("interpreted")
def test_dtypes_constants_and_empty_batches():
    assert_same_bits(ib.fft.fft(ib.ones(4, dtype=ib.int8)), np.array([4, 0, 0, 0], np.complex64))
    assert_same_bits(ib.fft.ifft(ib.full((2, 2), 3j, dtype=ib.complex128)), np.array([[3j, 0]] * 2))
    assert_same_bits(ib.fft.rfft(ib.zeros((0, 6))), np.zeros((0, 4), np.complex64))
    assert_same_bits(ib.fft.irfft(ib.zeros((2, 0)), n=3), np.zeros((2, 3), np.float32))


def test_a_transform_that_fits_on_chip_is_one_launch():
    rows = [("fft", 1, 4096), ("ifft", 1, 1000), ("fft", 1, 1009), ("rfft", 1, 8192), ("irfft", 1, 4097)]
    for name, *shape in [*rows, ("fft2", 64, 64), ("rfft2", 100, 60), ("irfft2", 32, 17), ("fftn", 16, 16, 16)]:
        x = ib.random.normal(ib.random.key(0, device="interp-sm90"), shape)
        x = ib.astype(x, ib.float32 if name.startswith("r") else ib.complex64)
        ib.eval(x)
        assert launches(getattr(ib.fft, name)(x)) == 1


@pytest.mark.usefixtures("interpreted")
def test_an_input_that_is_still_held_keeps_its_values(device):
    host = signal("fft", (6, 10))
    x = ib.asarray(host, device=device) * 1
    ib.eval(ib.fft.fftn(x))
    assert_same_bits(x.to_device("cpu"), host * 1)


def test_tables_outlive_traces_threads_and_the_release_of_memory():
    x = ib.asarray(signal("fft", (2, 263)))
    compiled = ib.compile(ib.fft.fft)
    results = [compiled(x)]
    ib.release_memory()
    other = threading.Thread(target=lambda: results.append(ib.fft.fft(x)))
    other.start()
    other.join()
    for result in [*results, compiled(x), ib.fft.fft(x)]:
        assert_same_bits(result, model.transform("fft", np.asarray(x)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ib.fft.fft(x, n=0), ValueError, "fft: n must be at least 1, not 0"),
        (lambda x: ib.fft.irfft(x[:, :1]), ValueError, r"irfft: the length along axis 1 of shape \(2, 1\) would be 0"),
        (lambda x: ib.fft.fft(x, axis=2), ib.AxisError, "fft"),
        (lambda x: ib.fft.fftn(x, axes=(0, -2)), ib.AxisError, "fftn"),
        (lambda x: ib.fft.fftn(x, s=(2, 3), axes=(0,)), ValueError, "not one for each of the axes"),
        (lambda x: ib.fft.rfft(x * 1j), TypeError, "rfft: takes a real array, not complex64"),
        (lambda x: ib.fft.fft(ib.astype(x, ib.bfloat16)), TypeError, "convert the array to float32"),
        (lambda x: ib.fft.fft(x, norm="unit"), ValueError, "'backward', 'ortho' or 'forward', not 'unit'"),
        (lambda x: ib.fft.fft(x, n=2**50 + 1), MemoryError, "does not fit"),
        (lambda x: ib.fft.fftfreq(4, 0), ValueError, "fftfreq: the spacing"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.ones((2, 3)))
