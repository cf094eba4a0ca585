import numpy as np
import pytest
from oracles import orders
from support.arrays import DTYPES, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib

# Around each size at which some schedule changes.
LENGTHS = [511, 512, 513, 1024, 1028, 4096, 4097, 8192, 8196, 32 * 1024 + 1, 131_072, 131_073, 5 * 65_536 + 4]


def check_sum(device, shape, axis, dtype=np.float32):
    data = mixed_magnitudes(np.random.default_rng(shape), shape, dtype)
    assert_same_bits(ib.cumulative_sum(ib.asarray(data, device=device), axis), orders.cumulative_sum(data, axis), shape)


@pytest.mark.exhaustive_on_opencl
def test_every_length_up_to_300(any_device):
    for length in range(301):
        check_sum(any_device, (5, length), 1)
        check_sum(any_device, (length, 6), 0)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.exhaustive_on_opencl
def test_long_rows(any_device, length):
    check_sum(any_device, (2 if length < 100_000 else 1, length), 1)


@pytest.mark.parametrize(("shape", "axis"), [((3, 20_000), 1), ((600, 12), 0)])
@pytest.mark.slow_on_opencl
def test_rows_and_columns_in_segments(device, shape, axis):
    check_sum(device, shape, axis)


@pytest.mark.parametrize(("shape", "axis"), [((70_001, 3), 0), ((70, 2100), 0), ((3, 700, 10), 1), ((1000, 3), 1)])
@pytest.mark.exhaustive_on_opencl
def test_any_axis(any_device, shape, axis):
    check_sum(any_device, shape, axis)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_every_dtype(device, dtype):
    data = random_values(np.random.default_rng(0), (20, 72), dtype, edge_share=0.005)
    x = ib.asarray(data, device=device)
    for axis in (0, 1):
        assert_same_bits(ib.cumulative_sum(x, axis), orders.cumulative_sum(data, axis), "sum")
        assert_same_bits(ib.cumulative_prod(x, axis), orders.cumulative_prod(data, axis), "prod")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int8])
@pytest.mark.exhaustive_on_opencl
def test_long_products(any_device, dtype):
    rng = np.random.default_rng(0)
    data = (
        (1 + rng.standard_normal(140_000) / 512).astype(dtype)
        if dtype != np.int8
        else rng.choice(np.int8([1, -1, 3]), 140_000)
    )
    assert_same_bits(ib.cumulative_prod(ib.asarray(data, device=any_device)), orders.cumulative_prod(data))


@pytest.mark.exhaustive_on_opencl
def test_a_prefix_is_the_sum_of_its_elements(device):
    rng = np.random.default_rng(0)
    x = ib.asarray(mixed_magnitudes(rng, 20_000), device=device)
    sums, products = np.asarray(ib.cumulative_sum(x)), np.asarray(ib.cumulative_prod(1 + x / 4096))
    for i in [0, 8191, 8192, 19_999, *rng.integers(20_000, size=8)]:
        assert_same_bits(ib.sum(x[: i + 1]), sums[i], i)
        assert_same_bits(ib.prod(1 + x[: i + 1] / 4096), products[i], i)


@pytest.mark.exhaustive_on_opencl
def test_a_row_has_the_same_prefixes_wherever_it_lies(device):
    batch = mixed_magnitudes(np.random.default_rng(0), (40, 1001))
    x, expected = ib.asarray(batch, device=device), orders.cumulative_sum(batch[7])
    assert_same_bits(ib.cumulative_sum(x, 1)[7], expected, "in a batch")
    assert_same_bits(ib.cumulative_sum(x[7]), expected, "alone and misaligned")
    assert_same_bits(ib.cumulative_sum(x.T, 0)[:, 7], expected, "transposed")
    assert_same_bits(ib.cumulative_sum(ib.asarray(batch.T.copy(), device=device), 0)[:, 7], expected, "as a column")
    assert_same_bits(ib.cumulative_sum(ib.asarray(batch[7, ::-1], device=device)[::-1]), expected, "reversed twice")
    assert_same_bits(
        ib.cumulative_sum(ib.asarray(np.pad(batch[7], (0, 9000)), device=device))[:1001], expected, "padded"
    )


@pytest.mark.exhaustive_on_opencl
def test_elementwise_ops_fuse_on_both_sides(any_device):
    data = mixed_magnitudes(np.random.default_rng(0), (2, 140_000))
    x = ib.asarray(data, device=any_device)
    doubled = x * 2
    exclusive = ib.cumulative_sum(doubled, 1) - doubled
    assert len(ib.explain(doubled, exclusive).kernels) == 1
    ib.eval(doubled, exclusive)
    assert_same_bits(doubled, data * 2)
    assert_same_bits(exclusive, orders.cumulative_sum(data * 2) - data * 2)


def test_scans_of_scans_reductions_and_reshapes():
    data = mixed_magnitudes(np.random.default_rng(0), (6, 10))
    x, sums = ib.asarray(data), orders.cumulative_sum(data)
    assert_same_bits(ib.cumulative_sum(ib.cumulative_sum(x, 1), 1), orders.cumulative_sum(sums))
    assert_same_bits(ib.max(ib.cumulative_sum(x, 1), 1), sums.max(1))
    assert_same_bits(ib.cumulative_sum(ib.max(x, 1)), orders.cumulative_sum(data.max(1)))
    assert_same_bits(ib.cumulative_sum(x, 1)[:, ::-1] + x, sums[:, ::-1] + data)
    assert_same_bits(ib.cumulative_sum(ib.reshape(x + x[0], -1)), orders.cumulative_sum((data + data[0]).ravel()))
    assert_same_bits(
        ib.cumulative_sum(ib.reshape(x, -1)) + ib.reshape(x + x[0], -1),
        orders.cumulative_sum(data.ravel()) + (data + data[0]).ravel(),
    )
    assert ib.cumulative_sum(ib.ones((2, 1)), 1).tolist() == [[1], [1]]


def test_a_zero_outlasts_an_overflow():
    assert not np.asarray(ib.cumulative_prod(ib.arange(0, 50, 0.5))).any()


def test_include_initial(device):
    x = ib.reshape(ib.arange(1, 7, device=device), (2, 3))
    assert ib.cumulative_sum(x, 1, include_initial=True).tolist() == [[0, 1, 3, 6], [0, 4, 9, 15]]
    assert ib.cumulative_prod(x, 0, include_initial=True).tolist() == [[1, 1, 1], [1, 2, 3], [4, 10, 18]]
    assert ib.cumulative_prod(x[:, :0], -1, include_initial=True).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ib.cumulative_sum(x), ValueError, r"cumulative_sum: an array of shape \(2, 3\) needs an axis"),
        (lambda x: ib.cumulative_sum(x[0, 0]), ValueError, r"cumulative_sum: an array of shape \(\) has no axis"),
        (lambda x: ib.cumulative_prod(x, 2), IndexError, "cumulative_prod: axis 2"),
        (lambda x: ib.cumulative_sum(x, 1, ordering="inner_tree"), ValueError, "a scan has only the ordering 'tree'"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.ones((2, 3)))


@pytest.mark.parametrize("shape", [(1, 9_000_004), (300, 40_001)])
@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_scans_that_fill_a_gpu(compiled_device, shape):
    check_sum(compiled_device, shape, 1)


@pytest.mark.exhaustive
@pytest.mark.exhaustive_on_opencl
def test_more_than_2_to_the_31_elements(compiled_device):
    size = 2**31 + 4099
    position = ib.arange(size, device=compiled_device)
    is_last = position == size - 1
    results = [ib.count_nonzero(position), ib.argmax(is_last), ib.sum(ib.astype(position >= 2**31, ib.float32))]
    assert [result.item() for result in results] == [size - 1, size - 1, 4099]
    counts = ib.cumulative_sum(ib.astype(position % 4096 == 0, ib.uint8), dtype=ib.uint8)
    ib.eval(counts)
    assert ib.all(counts == ib.astype(position // 4096 + 1, ib.uint8)).item()
    assert counts[-4:].tolist() == [1, 2, 2, 2]
