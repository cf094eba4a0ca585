import itertools

import numpy as np
import pytest
from oracles.reference import tree_max, tree_sum
from support.arrays import COMPLEX, DTYPES, assert_all_same_bits, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib

# Around each size at which some schedule changes.
LENGTHS = [1, 2, 3, 4, 5, 17, 32, 100, 127, 128, 129, 256, 257, 1000, 1025, 4096, 4097, 8192, 32_769, 65_536, 65_537]


@pytest.mark.slow_on_opencl
def test_row_sums_follow_the_tree(device):
    for length in LENGTHS:
        data = mixed_magnitudes(np.random.default_rng(length), (37 if length < 5000 else 3, length))
        assert_same_bits(ib.sum(ib.asarray(data, device=device), axis=-1), tree_sum(data, -1), length)


@pytest.mark.exhaustive_on_opencl
def test_every_length_up_to_300(any_device):
    for length in range(301):
        data = mixed_magnitudes(np.random.default_rng(length), (19, length))
        assert_same_bits(ib.sum(ib.asarray(data, device=any_device), axis=1), tree_sum(data, 1), length)
        assert_same_bits(ib.sum(ib.asarray(data.T, device=any_device), axis=0), tree_sum(data, 1), length)


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_many_rows_that_end_inside_a_vector(device, dtype):
    for length in range(4, 26):
        data = np.random.default_rng(length).standard_normal((211, length)).astype(dtype)
        total = ib.sum(ib.astype(ib.asarray(data, device=device), ib.float32), axis=1)
        assert_same_bits(total, tree_sum(data.astype(np.float32), 1), length)


@pytest.mark.parametrize("shape", [(2, 5), (9, 64), (129, 132), (1025, 33), (70_001, 3), (70, 4100), (1, 524_281)])
def test_column_sums_follow_the_tree(device, shape):
    data = mixed_magnitudes(np.random.default_rng(0), shape)
    assert_same_bits(ib.sum(ib.asarray(data, device=device), axis=0), tree_sum(data, 0))


@pytest.mark.slow_on_opencl
def test_a_sum_that_takes_several_launches(device):
    data = mixed_magnitudes(np.random.default_rng(0), 1_234_567)
    x = ib.asarray(data, device=device)
    assert_all_same_bits(
        {
            "mean": (ib.sum(x) / 7, tree_sum(data) / np.float32(7)),
            "max": (ib.max(x), data.max()),
            "doubled": (x * 2, data * 2),
        }
    )


@pytest.mark.slow_on_opencl
def test_any_axes_of_a_permuted_view(device):
    data = mixed_magnitudes(np.random.default_rng(0), (6, 20, 8))
    x, view = ib.permute_dims(ib.asarray(data, device=device), (2, 0, 1)), data.transpose(2, 0, 1)
    for axes in itertools.chain.from_iterable(itertools.permutations(range(3), count) for count in range(4)):
        assert_all_same_bits(
            {
                f"sum {axes}": (ib.sum(x, axis=axes, keepdims=True), tree_sum(view, axes, True)),
                f"max {axes}": (ib.max(x, axis=axes), tree_max(view, axes)),
            }
        )


@pytest.mark.parametrize(("shape", "axes"), [((70, 5, 81), (0, 2)), ((9, 11, 703), None), ((3, 40, 30, 5), (1, 2, 3))])
def test_several_axes_that_end_in_odd_runs(device, shape, axes):
    data = mixed_magnitudes(np.random.default_rng(0), tuple(size + 2 for size in shape))
    inner = (slice(1, -1),) * len(shape)
    x = ib.asarray(data, device=device)[inner]
    assert_same_bits(ib.sum(x, axis=axes), tree_sum(data[inner], axes))
    if axes is None:
        assert int(ib.argmax(x)) == data[inner].argmax()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_every_dtype(device, dtype):
    data = random_values(np.random.default_rng(0), (48, 320), dtype, edge_share=0.002)
    x = ib.asarray(data, device=device)
    for axis in (0, 1):
        cases = {"sum": (ib.sum(x, axis=axis), tree_sum(data, axis))}
        if dtype not in COMPLEX:
            cases["max"] = (ib.max(x, axis=axis), tree_max(data, axis))
        assert_all_same_bits(cases)


def test_a_row_has_the_same_sum_wherever_it_lies(device):
    batch = mixed_magnitudes(np.random.default_rng(0), (40, 1001))
    x, expected = ib.asarray(batch, device=device), tree_sum(batch[7])
    assert_same_bits(ib.sum(x, axis=1)[7], expected, "in a batch")
    assert_same_bits(ib.sum(x[7]), expected, "alone and misaligned")
    assert_same_bits(ib.sum(ib.asarray(batch[7, ::-1], device=device)[::-1]), expected, "reversed twice")
    assert_same_bits(ib.sum(ib.asarray(np.pad(batch[7], (0, 5000)), device=device)), expected, "padded with zeros")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_extreme_sees_one_zero_or_nan_in_any_lane(device, dtype):
    def rows(special, others):
        return ib.asarray(np.where(np.eye(70, dtype=bool), special, others).astype(dtype), device=device)

    for extreme, zero in ((ib.max, 0.0), (ib.min, -0.0)):
        assert_same_bits(extreme(rows(zero, -zero), axis=1), np.full(70, zero, dtype))
        assert_same_bits(extreme(rows(-zero, -zero), axis=1), np.full(70, -zero, dtype))
        for others in (np.inf, -np.inf, 1.5, zero):
            assert_same_bits(extreme(rows(-np.nan, others), axis=1), np.full(70, np.nan, dtype))


def test_zeros_and_nan(device):
    data = np.float32([[-0.0, -0.0], [-0.0, 0.0], [0.0, -0.0], [-np.nan, 1], [1, -np.nan], [np.inf, -np.inf]])
    x, nan = ib.asarray(data, device=device), np.nan
    assert_same_bits(ib.sum(x, axis=1), np.float32([0, 0, 0, nan, nan, nan]))
    assert_same_bits(ib.max(x, axis=1), np.float32([-0.0, 0, 0, nan, nan, np.inf]))
    assert_same_bits(ib.sum(x[:, :1], axis=1), np.float32([0, 0, 0, nan, 1, np.inf]))
    assert_same_bits(ib.max(x[:, :1], axis=1), np.float32([-0.0, -0.0, 0, nan, 1, np.inf]))


def test_16_bit_floats_accumulate_in_float32():
    assert ib.sum(ib.asarray([2048, 1, 1, 0], dtype=ib.float16)).item() == 2050
    assert ib.sum(ib.asarray([100, 100], dtype=ib.int8), dtype=ib.int8).item() == -56


def test_empty_reductions(device):
    x = ib.zeros((0, 2), device=device)
    assert ib.sum(x, axis=0).tolist() == [0, 0]
    assert ib.sum(x, axis=1).shape == ib.max(x, axis=1).shape == (0,)
    with pytest.raises(ValueError, match=r"max: an array of shape \(0, 2\) is empty"):
        ib.max(x, axis=0)


@pytest.mark.parametrize("shape", [(8200, 2049), pytest.param((16_390, 4096), marks=pytest.mark.slow)])
def test_matrices_that_fill_a_gpu(compiled_device, shape):
    data = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = ib.asarray(data, device=compiled_device)
    for axis in (0, 1, None):
        assert_same_bits(ib.sum(x, axis=axis), tree_sum(data, axis), axis)


def test_conditions_from_before_a_barrier_hold_after_it(device):
    mask = ib.asarray(np.zeros((20, 65, 12), bool), device=device)[4:, 1:]
    left, right = (ib.asarray(np.ones((16, 64, width), np.float32), device=device) for width in (12, 2))
    assert ib.sum(ib.where(mask, left[..., ::-1], right[..., 1:]), axis=1, keepdims=True).tolist() == [[[64] * 12]] * 16
