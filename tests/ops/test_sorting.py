import numpy as np
import pytest
from support.arrays import COMPLEX, DTYPES, HALVES, REAL_DTYPES, assert_same_bits, random_values

import isobit as ib

FLOAT32 = np.dtype("float32")


def comparable(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float32) if x.dtype in HALVES else x


def stable_order(x, axis=-1, descending=False):
    keys = comparable(x)
    if descending:
        keys = -keys if keys.dtype.kind == "f" else ~keys
    return np.argsort(keys, axis, kind="stable")


def check_sort(device, x, axis=-1, descending=False):
    own, order = ib.asarray(x, device=device), stable_order(x, axis, descending)
    assert_same_bits(ib.argsort(own, axis=axis, descending=descending), order)
    assert_same_bits(ib.sort(own, axis=axis, descending=descending), np.take_along_axis(x, order, axis))


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_every_dtype_sorts_stably_and_keeps_its_bits(device, dtype):
    rng = np.random.default_rng(0)
    check_sort(device, random_values(rng, (5, 20), dtype, 0.5), descending=True)
    check_sort(device, random_values(rng, 4500, dtype, 0.3), descending=dtype.itemsize == 2)


@pytest.mark.parametrize("shape", [(0,), (2, 0), (1,), (17, 33), (2048,), (2816,), (3, 5633), (66_000,)], ids=str)
@pytest.mark.exhaustive_on_opencl
def test_sizes(any_device, shape):
    check_sort(any_device, random_values(np.random.default_rng(1), shape, FLOAT32))


def uneven_keys(rng, size):
    """Rows that a sample, or a digit of their range, divides badly."""
    normal = rng.standard_normal(size)
    yield from (normal, np.sort(normal), np.where(rng.random(size) < 0.9, 0 * normal, normal), np.full(size, np.nan))
    yield 2.0 ** rng.integers(-1074, 1023, size)
    yield (1 << rng.integers(0, 62, size)).view(np.float64)
    yield np.where(np.arange(size) == 5, -1e300, 1 + rng.integers(0, 40, size) * 2.0**-52)


@pytest.mark.parametrize("size", [33, 700, 32_769, 150_001])
def test_the_cpu_sorts_keys_of_any_distribution(size):
    rows = np.stack(list(uneven_keys(np.random.default_rng(8), size)))
    check_sort("cpu", rows, descending=size == 700)
    check_sort("cpu", rows.view(np.int32)[:2, :size])


def test_axes_and_views():
    x = np.random.default_rng(2).integers(0, 9, (40, 3, 5))
    for axis in range(3):
        check_sort("cpu", x, axis, descending=axis == 1)
    assert_same_bits(ib.sort(ib.asarray(x)[::-2, 1]), np.sort(x[::-2, 1]))
    assert ib.explain(ib.sort(ib.asarray(x) + 1) * 2).routines == ["sort"]


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_a_large_sort(compiled_device):
    check_sort(compiled_device, np.random.default_rng(3).standard_normal(4_200_001, np.float32).round(3))


def test_topk(device):
    x = ib.asarray([[1, np.nan, 3, 3, -0.0, 0.0], [5, 4, 3, 2, 1, 0]], device=device)
    values, indices = ib.topk(x, 5)
    assert indices.tolist() == [[2, 3, 0, 4, 5], [0, 1, 2, 3, 4]]
    assert_same_bits(values[0], np.float32([3, 3, 1, -0.0, 0.0]))
    assert ib.topk(x, 1, axis=0, largest=False).indices.tolist() == [[0, 1, 0, 1, 0, 0]]
    assert ib.topk(x, 0).values.shape == (2, 0)


def check_topk(device, x, k, axis=-1, largest=True):
    order = np.take(stable_order(x, axis, largest), range(k), axis)
    values, indices = ib.topk(ib.asarray(x, device=device), k, axis=axis, largest=largest)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_topk_of_long_rows_is_the_start_of_the_sort(device, dtype):
    x = random_values(np.random.default_rng(5), (2, 2307), dtype, 0.02)
    check_topk(device, x, 20)
    check_topk(device, x.T, 7, axis=0, largest=False)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("size", "k"), [(513, 1), (2049, 512), (8192, 256), (17_001, 530), (40_003, 50)])
def test_topk_breaks_ties_across_blocks(device, size, k):
    rng = np.random.default_rng(6)
    zeros = rng.choice(np.float32([0.0, -0.0, -1, np.nan]), size)
    nearly_all_nan = np.where(rng.random(size) < k / size / 2, zeros, np.float32(np.nan))
    rising = np.arange(size, dtype=np.float32) // 3
    check_topk(device, np.stack([zeros, nearly_all_nan, rising]), k)


@pytest.mark.exhaustive_on_opencl
def test_topk_where_a_few_threads_hold_all_the_best(any_device):
    columns = np.arange(8200)
    check_topk(any_device, np.stack([-(columns % 256), columns % 64]).astype(np.float32), 64)
    check_topk(any_device, -(columns[:2500] % 256).astype(np.int16), 300)


def test_topk_of_a_vocabulary_takes_few_launches_and_no_wait():
    x = np.random.default_rng(7).standard_normal((1, 151_936), np.float32)
    own = ib.asarray(x, device="interp-warp32")
    best = ib.compile(lambda scores: tuple(ib.topk(ib.abs(scores), 50)))
    best(own)
    before = ib.stats().launches
    _, indices = best(own)
    assert ib.stats().launches - before <= 3
    assert_same_bits(indices, stable_order(abs(x), descending=True)[:, :50])


@pytest.mark.parametrize("dtype", [FLOAT32, np.dtype("int8")], ids=str)
@pytest.mark.exhaustive_on_opencl
def test_searchsorted(device, dtype):
    rng = np.random.default_rng(4)
    x, sought = random_values(rng, 200, dtype, 0.3), random_values(rng, (30, 100), dtype, 0.3)
    own, own_sought = ib.asarray(x, device=device), ib.asarray(sought, device=device)
    assert_same_bits(ib.searchsorted(ib.sort(own), own_sought.T), np.searchsorted(np.sort(x), sought.T))
    assert_same_bits(
        ib.searchsorted(own, own_sought, side="right", sorter=ib.argsort(own)),
        np.searchsorted(np.sort(x), sought, "right"),
    )


def test_searchsorted_promotes():
    assert ib.searchsorted(ib.arange(5), 2.5).item() == 3
    assert ib.searchsorted(ib.zeros(0), ib.ones(2)).tolist() == [0, 0]


def check_unique(device, x):
    own = ib.asarray(x, device=device)
    _, indices, inverse, counts = np.unique(comparable(x), True, True, True, equal_nan=False)
    found = ib.unique_all(own)
    for actual, expected in zip(found, (x.ravel()[indices], indices, inverse, counts), strict=True):
        assert_same_bits(actual, expected)
    assert_same_bits(ib.unique_values(own), found.values)
    assert_same_bits(ib.unique_counts(own).counts, counts)
    assert_same_bits(ib.unique_inverse(own).inverse_indices, inverse)


@pytest.mark.exhaustive_on_opencl
def test_unique(device):
    check_unique(device, random_values(np.random.default_rng(5), (30, 50), FLOAT32, 0.6))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unique_of_every_dtype(dtype):
    rng = np.random.default_rng(6)
    x = rng.choice(random_values(rng, 20, dtype, 0 if dtype in COMPLEX else 0.3), 90)
    for part in (x, x[:0], x[:1].reshape(())):
        check_unique("interp", part)


@pytest.mark.parametrize("count", [0, 5, 300])
def test_isin(device, count):
    rng = np.random.default_rng(count)
    x, among = random_values(rng, (20, 9), FLOAT32, 0.5), random_values(rng, count, FLOAT32, 0.5)
    own = ib.asarray(x, device=device), ib.asarray(among, device=device)
    assert_same_bits(ib.isin(*own), (x[..., None] == among).any(-1))
    assert_same_bits(ib.isin(*own, invert=True), (x[..., None] != among).all(-1))


def test_isin_takes_numbers():
    assert ib.isin(ib.arange(3), 1).tolist() == [False, True, False]
    assert ib.isin(1j, ib.arange(50) * 1j).item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ib.sort(ib.ones(2, dtype=ib.complex64)), TypeError, "sort: complex64 numbers have no order"),
        (lambda: ib.argsort(ib.ones(())), ValueError, "argsort: axis -1 is out of range"),
        (lambda: ib.topk(ib.ones(2), 3), ValueError, "topk: k is 3, but must lie between 0 and 2"),
        (lambda: ib.searchsorted(ib.ones((2, 2)), 1), ValueError, "searchsorted: searches an array of one axis"),
        (lambda: ib.searchsorted(ib.ones(2), 1, side="up"), ValueError, "side is 'left' or 'right'"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_in_looks_at_every_element():
    x = ib.reshape(ib.arange(6), (2, 3))
    assert (5 in x, 6 in x, ib.asarray(2) in x, 0 in x[:0]) == (True, False, True, False)
