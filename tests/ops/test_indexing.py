"""Index expressions against NumPy's, for reads and stores."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.arrays import (
    DTYPES,
    INTEGERS,
    assert_all_same_bits,
    assert_same_bits,
    ib_dtype,
    mixed_magnitudes,
    random_values,
)

import isobit as ib

VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x[..., ::2], lambda x: x[1:]]
UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


@st.composite
def expressions(draw, shape):
    """A list of (part, where an array of it lives). Now and then, something in it is wrong."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rarely = st.sampled_from([False] * 15 + [True])
    common = draw(st.lists(st.sampled_from([2, 3, 1, 4, 0]), max_size=2))
    kinds = ["array", "array", "slice", "slice", "integer", "mask", "new", "ellipsis"]
    parts, axis = [], 0
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=len(shape) + 2)):
        if axis >= len(shape) and kind in ("array", "slice", "integer") and not draw(rarely):
            continue
        size = shape[axis] if axis < len(shape) else 1
        reach = size + (2 if draw(rarely) or size == 0 else 0)
        if kind == "slice":
            part = draw(st.slices(size + 1))
        elif kind == "integer":
            part = draw(st.integers(-reach, reach - 1))
        elif kind == "array":
            own = [draw(st.sampled_from([each, each, 1])) + draw(rarely) for each in common]
            dtype = draw(st.sampled_from(INTEGERS))
            part = np.asarray(
                rng.integers(-reach if dtype.kind == "i" else 0, reach, own[draw(st.integers(0, 1)) :]), dtype
            )
        elif kind == "mask":
            own = [each + draw(rarely) for each in shape[axis : axis + draw(st.integers(0, 3))]]
            part = np.asarray(rng.random(own) < 0.6)
            axis += len(own)
        elif kind == "ellipsis":
            part = Ellipsis
            axis += draw(st.integers(0, max(len(shape) - axis, 0)))
        else:
            part = None
        axis += kind in ("array", "slice", "integer")
        parts.append((part, draw(st.sampled_from(["device", "device", "numpy", "list"]))))
    return parts


def key_on(device, parts):
    def placed(part, home):
        if not isinstance(part, np.ndarray) or home == "numpy":
            return part
        return part.tolist() if home == "list" and part.size else ib.asarray(part, device=device)

    return tuple(placed(*each) for each in parts)


def outcome(compute):
    try:
        return np.asarray(compute())
    except (IndexError, ValueError) as error:
        return IndexError if isinstance(error, IndexError) else ValueError


def assert_same_outcome(actual, expected):
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected
    else:
        assert_same_bits(actual, expected)


def check_expression(device, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    shape = data.draw(st.lists(st.sampled_from([3, 4, 2, 5, 1, 3, 4, 0]), min_size=1, max_size=4))
    dtype = data.draw(st.sampled_from(DTYPES))
    view = data.draw(st.sampled_from(VIEWS))
    whole = random_values(rng, shape, dtype)
    expected, x = view(whole), view(ib.asarray(whole, device=device))
    parts = data.draw(expressions(expected.shape))
    key, own_key = tuple(part for part, _ in parts), key_on(device, parts)
    picked = outcome(lambda: expected[key])
    # NumPy lets a mask of no elements pass whatever its shape, and takes an array of no axes for a plain integer.
    is_lenient = any(isinstance(part, np.ndarray) and (part.ndim == 0 or part.size == 0) for part in key)
    actual = outcome(lambda: x[own_key])
    if is_lenient and isinstance(picked, type) != isinstance(actual, type):
        assert (actual if isinstance(picked, type) else picked).size == 0
        return
    assert_same_outcome(actual, picked)

    value_shape = () if isinstance(picked, type) else picked.shape[data.draw(st.integers(0, picked.ndim)) :]
    value_shape = [data.draw(st.sampled_from([size] * 6 + [1, 1, size + 2])) for size in value_shape]
    values = random_values(rng, value_shape[::-1], dtype).T
    own_values = ib.asarray(values.T, device=device).T

    def numpy_store():
        stored = expected.copy()
        if isinstance(picked, type):
            stored[key] = values
        # One at a time, since NumPy does not promise which of two values for one element stays.
        places = np.arange(stored.size).reshape(stored.shape)[key]
        for place, value in zip(np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel(), strict=True):
            stored.flat[place] = value
        return stored

    def own_store():
        stored = x[...]
        stored[own_key] = own_values
        return stored

    assert_same_outcome(outcome(own_store), outcome(numpy_store))
    assert_same_bits(x, expected)
    if isinstance(picked, type):
        return

    method = data.draw(st.sampled_from(list(UFUNCS)))
    start, updates = mixed_magnitudes(rng, expected.shape), mixed_magnitudes(rng, picked.shape)
    actual = getattr(ib.asarray(start, device=device).at[own_key], method)(updates)
    places = np.arange(start.size).reshape(start.shape)[key]
    with np.errstate(all="ignore"):
        UFUNCS[method].at(start.reshape(-1), np.ravel(places), updates.ravel())
    assert_same_bits(actual, start)


def check_expressions(device, count):
    @settings(
        max_examples=count, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data())
    def check(data):
        check_expression(device, data)

    check()


def test_random_expressions(device):
    check_expressions(device, 600 if device.name.startswith("interp") else 12 if device.name == "opencl" else 40)


@pytest.mark.slow
def test_more_random_expressions(compiled_device):
    check_expressions(compiled_device, 30 if compiled_device.name == "opencl" else 200)


def test_an_integer_beside_an_array_counts_as_one():
    x = np.arange(120).reshape(2, 3, 4, 5)
    for key in [np.s_[0, :, [0, 1]], np.s_[:, 0, [0, 1]], np.s_[:, [0], ..., [1, 2], :], np.s_[:, [0], None, [1, 2]]]:
        assert_same_bits(ib.asarray(x)[key], x[key], str(key))
    assert ib.asarray(x)[0, :, [0, 1]].shape == (2, 3, 5)


@pytest.mark.parametrize("width", [1, 3, 128])
@pytest.mark.exhaustive_on_opencl
def test_large_gathers_keep_bits(device, width):
    rng = np.random.default_rng(width)
    table, rows = random_values(rng, (999, width), np.dtype("float32"), 0.3), rng.integers(-999, 999, 70_001 // width)
    columns = rng.integers(0, width, rows.shape).astype(np.uint8)
    t, i, j = (ib.asarray(each, device=device) for each in (table, rows, columns))
    assert_same_bits(t[i], table[rows])
    assert_same_bits(t[::-1][i, j], table[::-1][rows, columns])


def test_one_kernel_serves_an_element_size(compiled_device):
    rows = np.random.default_rng(0).integers(0, 50, (7, 11, 3))
    counts = []
    for dtype in (np.float32, np.int32, np.uint32):
        table = np.arange(50 * 6).reshape(50, 2, 3).astype(dtype)
        before = ib.stats()
        assert_same_bits(ib.asarray(table, device=compiled_device)[:, ::-1][rows], table[:, ::-1][rows])
        counts.append(ib.stats().compiles + ib.stats().cache_hits - before.compiles - before.cache_hits)
    assert counts == [1, 0, 0]


@pytest.mark.exhaustive_on_opencl
def test_gathers_fuse_into_what_consumes_them(any_device):
    rng = np.random.default_rng(1)
    table, rows = mixed_magnitudes(rng, (40, 300)), rng.integers(0, 40, 17)
    t, stored = ib.asarray(table, device=any_device), ib.asarray(table[rows], device=any_device)
    consumers = [
        lambda x: ib.exp(x) + 1,
        lambda x: ib.sum(x, 1),
        lambda x: ib.sum(x, 0),
        lambda x: ib.cumulative_sum(x, 1),
        lambda x: ib.nn.softmax(x),
        lambda x: x.T * 2,
    ]
    for consume in consumers:
        result = consume(t[rows])
        assert len(ib.explain(result).kernels) == 1
        assert_same_bits(result, consume(stored))


def test_a_gather_waits_for_all_of_its_source(device):
    x = np.arange(70_000, dtype=np.int32)
    doubled = ib.asarray(x, device=device) * 2
    assert_all_same_bits(
        {"source": (doubled, x * 2), "gathered": (doubled[x[::-1].copy()] + doubled, x * 0 + x[-1] * 2)}
    )
    # Nothing else holds the source, but its buffer cannot be donated.
    assert_same_bits(ib.asarray(x, device=device)[x[::-1].copy()], x[::-1])


def test_take():
    rng = np.random.default_rng(2)
    x, indices = rng.standard_normal((4, 5, 6)), rng.integers(-4, 4, (4, 1, 3))
    own = ib.asarray(x)
    for axis in (0, 1, -1):
        assert_same_bits(ib.take(own, ib.asarray(indices), axis=axis), np.take(x, indices, axis))
    assert_same_bits(ib.take(own[0, 0], [5, -1, 0]), x[0, 0, [5, -1, 0]])
    assert_same_bits(ib.take_along_axis(own, ib.asarray(indices)), np.take_along_axis(x, indices, -1))
    assert_same_bits(ib.take_along_axis(own[..., :1], indices, axis=1), np.take_along_axis(x[..., :1], indices, 1))
    with pytest.raises(ValueError, match=r"take: an array of shape \(4, 5, 6\) needs an axis"):
        ib.take(own, [0])
    with pytest.raises(ValueError, match=r"take_along_axis: indices of shape \(4, 3\) do not fit"):
        ib.take_along_axis(own, indices[:, 0])
    with pytest.raises(IndexError, match="take: 6 is out of range for axis 2 of size 6"):
        np.asarray(ib.take(own, ib.asarray([6]), axis=2))


@pytest.mark.parametrize("dtype", [DTYPES[0], *map(np.dtype, ["float16", "float32", "int64", "complex128"])], ids=str)
@pytest.mark.exhaustive_on_opencl
def test_masks_of_every_density(any_device, dtype):
    rng = np.random.default_rng(3)
    for size, density in [(1, 1), (4096, 1), (4097, 0.5), (70_003, 0.5), (70_003, 0.0001), (9000, 0)]:
        x, mask = random_values(rng, size + 1, dtype), rng.random(size + 1) < density
        own, own_mask = ib.asarray(x, device=any_device), ib.asarray(mask, device=any_device)
        assert_same_bits(own[1:][own_mask[:-1]], x[1:][mask[:-1]])


def test_nonzero(device):
    x = np.random.default_rng(4).choice([0.0, -0.0, np.nan, 1.0], (30, 1, 170))
    for view in VIEWS[:3]:
        for actual, expected in zip(ib.nonzero(view(ib.asarray(x, device=device))), np.nonzero(view(x)), strict=True):
            assert_same_bits(actual, expected)
    with pytest.raises(ValueError, match="nonzero: an array of shape"):
        ib.nonzero(ib.ones(()))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (1.0, "not float"),
        ([0.5], "not list of float64"),
        ("a", "not str"),
        (lambda: ib.zeros(2), "an array of float32 cannot be an index"),
        ([True, False], r"a mask of shape \(2,\) does not match axis 0 of the shape \(3, 4\)"),
        (([0, 1], [0, 1, 2]), r"index arrays of the shapes \(2,\), \(3,\) do not broadcast"),
        (np.ones((3, 4, 1), bool), "3 indices are too many"),
        ([2**64 - 1], "18446744073709551615 is out of range"),
    ],
)
def test_bad_indices(key, message):
    x, key = ib.zeros((3, 4)), key() if callable(key) else key
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1


def test_bad_values():
    x = ib.zeros((3, 4), dtype=ib.int8)
    with pytest.raises(ValueError, match=r"store: values of shape \(3,\) do not broadcast to \(2, 4\)"):
        x[[0, 1]] = [1, 2, 3]
    with pytest.raises(OverflowError, match="store: the integer 300 does not fit int8"):
        x[0] = 300
    with pytest.raises(TypeError, match=r"at\.add: .*complex64"):
        x.at[0].add(ib.ones(4, dtype=ib.complex64))
    with pytest.raises(TypeError, match=r"at\.min: complex64 numbers have no order"):
        ib.zeros(3, dtype=ib.complex64).at[0].min(1)
    assert not ib.any(x)


@pytest.mark.exhaustive_on_opencl
def test_host_indices_and_values_serve_any_device(device):
    x = ib.arange(6, dtype=ib_dtype("float64"), device=device)
    x[ib.asarray([0, -1])] = ib.asarray([7.5, 8.5])
    x[ib.asarray([False, True] * 3)] += 0.5
    x[2:3] = [0.1]
    assert x.tolist() == [7.5, 1.5, 0.1, 3.5, 4, 9]


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_more_than_2_to_the_31_elements(compiled_device):
    rows, width = 2**21 + 3, 1024
    size = rows * width
    half = ib.astype(ib.arange(size // 2, device=compiled_device) % 251, ib.uint8)
    x = ib.concat([half, half])
    places = np.array([0, 2**31 - 1, 2**31, size - 1])
    assert x[ib.asarray(places, device=compiled_device)].tolist() == (places % (size // 2) % 251).tolist()
    order = ib.arange(rows - 1, -1, -1, device=compiled_device)
    flipped = ib.reshape(x, (rows, width))[order]
    ib.eval(flipped)
    assert ib.all(flipped == ib.reshape(x, (rows, width))[::-1]).item()
    del flipped
    x[places[1:]] = 252
    x = x.at[np.tile(places[2:], 301)].max(253)
    x[-3:-1] = 254
    assert ib.nonzero(x > 251)[0].tolist() == [2**31 - 1, 2**31, size - 3, size - 2, size - 1]
    assert x[x > 251].tolist() == [252, 253, 254, 254, 253]
