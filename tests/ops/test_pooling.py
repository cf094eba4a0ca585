"""Pooling, `unfold` and `fold` have the bits of their models, in every layout and on every schedule."""

import numpy as np
import pytest
from oracles import pooling
from support.arrays import BFLOAT16, assert_same_bits, random_values
from support.images import LAYOUTS, laid_out

import isobit as ib
from isobit import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
slow = pytest.mark.slow

# Together they reach unrolled and looping taps, each kind of lanes, and each way of loading and storing a row.
SLIDING = [
    ((2, 16, 7, 6), "channels last", BFLOAT16, (3, 2, 1), False),
    ((2, 2, 5, 21), "row-major", FLOAT32, (3, 2, 1), True),
    ((1, 3, 29), "row-major", FLOAT16, (4, 3, 2), True),
    ((1, 11, 8, 9), "with gaps", FLOAT32, ((6, 7), (2, 1), (3, 0)), False),
    pytest.param((2, 11, 4, 5, 4), "channels last", FLOAT64, (2, (1, 2, 3), 1), True, marks=slow),
    pytest.param((1, 2, 3, 19), "row-major", FLOAT64, (3, 1, 1), False, marks=slow),
    pytest.param((2, 4, 9, 10), "reversed", FLOAT32, (2, 5, 0), True, marks=slow),
]


def values(shape, dtype, seed=0):
    """They have ties, NaNs and infinities."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < 0.3, np.zeros((), dtype), random_values(rng, shape, dtype, 0.04))


def check_maxima(device, x, layout, axes, forward, backward):
    result, indices = forward(laid_out(x, layout, device))
    for actual, expected in zip((result, indices), pooling.maxima(x, axes), strict=True):
        assert_same_bits(actual, expected)
    gradient = values(result.shape, x.dtype, 1)
    expected = pooling.maxima_backward(gradient, np.asarray(indices), x.shape, axes)
    assert_same_bits(backward(laid_out(gradient, layout, device), indices), expected)


def check_max_pool(device, x, layout, *windows, ceil_mode=False):
    check_maxima(
        device,
        x,
        layout,
        pooling.sliding(x.shape, *windows, ceil_mode=ceil_mode),
        lambda given: nn.max_pool(given, *windows, ceil_mode=ceil_mode, return_indices=True),
        lambda *given: nn.max_pool_backward(*given, x.shape, *windows, ceil_mode=ceil_mode),
    )


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("shape", "layout", "dtype", "windows", "ceil_mode"), SLIDING, ids=str)
def test_max_pool(device, shape, layout, dtype, windows, ceil_mode):
    check_max_pool(device, values(shape, dtype), layout, *windows, ceil_mode=ceil_mode)


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("shape", "layout", "dtype", "windows", "ceil_mode"), SLIDING, ids=str)
def test_avg_pool(device, shape, layout, dtype, windows, ceil_mode):
    x, axes = values(shape, dtype), pooling.sliding(shape, *windows, ceil_mode=ceil_mode)
    counting = {"count_include_pad": dtype != FLOAT32, "divisor_override": -7 if dtype == FLOAT16 else None}
    result = nn.avg_pool(laid_out(x, layout, device), *windows, ceil_mode=ceil_mode, **counting)
    assert_same_bits(result, pooling.averages(x, axes, **counting))
    gradient = values(result.shape, dtype, 1)
    actual = nn.avg_pool_backward(laid_out(gradient, layout, device), shape, *windows, ceil_mode=ceil_mode, **counting)
    assert_same_bits(actual, pooling.averages_backward(gradient, shape, axes, **counting))


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_every_small_window(device):
    rng = np.random.default_rng(0)
    for _ in range(60):
        size, stride, dilation = (int(rng.choice(each)) for each in ([1, 2, 3, 30], [1, 2, 3, 4, 6, 17], range(1, 7)))
        extent = (size - 1) * dilation + 1
        padding = int(rng.integers(extent // 2 + 1))
        x = values((1, 2, max(extent - 2 * padding, 1) + int(rng.integers(30))), FLOAT32)
        check_max_pool(device, x, "row-major", size, stride, padding, dilation, ceil_mode=bool(rng.integers(2)))


def test_the_last_nan_wins_and_else_the_first_maximum(device):
    for length in (4, 300):
        x = np.full((1, 3, length), -np.inf, np.float32)
        x[0, 0, [1, 2]], x[0, 1, [1, 3]] = -np.nan, [-0.0, 0.0]
        result, indices = nn.max_pool(ib.asarray(x, device=device), length, return_indices=True)
        assert_same_bits(result, np.float32([[[np.nan], [-0.0], [-np.inf]]]))
        assert indices.tolist() == [[[2], [1], [0]]]


def test_integers_keep_their_dtype_in_max_pool_and_become_floats_in_avg_pool(device):
    x = values((2, 3, 4, 12), np.dtype("int8"))
    axes = pooling.sliding(x.shape, 2, 1, 1)
    assert_same_bits(nn.max_pool(ib.asarray(x, device=device), 2, 1, 1), pooling.maxima(x, axes)[0])
    assert nn.avg_pool(ib.asarray(x, device=device), 2).dtype == ib.float32


def test_an_index_outside_its_window_is_ignored(device):
    indices = ib.asarray([[[3, 2**32 + 2, -1, 7, 8]]], device=device)
    actual = nn.max_pool_backward(ib.ones((1, 1, 5), device=device), indices, (1, 1, 10), 2)
    assert actual.tolist() == [[[0, 0, 0, 0, 0, 0, 0, 1, 1, 0]]]


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize("sizes", [(4, 9), (3, 3), (2, 7), 1])
def test_adaptive_pooling(device, sizes):
    x = values((2, 8, 10, 7), FLOAT32)
    axes, given = pooling.adaptive(x.shape, sizes), laid_out(x, "channels last", device)
    result = nn.adaptive_avg_pool(given, sizes)
    assert_same_bits(result, pooling.averages(x, axes, is_adaptive=True))
    expected = pooling.averages_backward(np.asarray(result), x.shape, axes)
    assert_same_bits(nn.adaptive_avg_pool_backward(result, x.shape), expected)
    check_maxima(
        device,
        x,
        "channels last",
        axes,
        lambda given: nn.adaptive_max_pool(given, sizes, return_indices=True),
        lambda *given: nn.adaptive_max_pool_backward(*given, x.shape),
    )


def test_a_global_average_is_one_fused_mean():
    x = laid_out(values((2, 8, 7, 7), BFLOAT16), "channels last", "interp")
    for result in (nn.adaptive_avg_pool(ib.exp(x), 1), nn.avg_pool(ib.exp(x), 7)):
        explanation = ib.explain(result)
        assert (len(explanation.kernels), len(explanation.ops)) == (1, 0)
        assert_same_bits(result, ib.mean(ib.exp(x), (2, 3), keepdims=True))


@pytest.mark.slow_on_opencl
def test_fractional_max_pool(device):
    x, samples = values((2, 3, 9, 8), FLOAT32), np.random.default_rng(0).random((2, 3, 2), np.float32)
    result, indices = nn.fractional_max_pool(*(ib.asarray(each, device=device) for each in (x, samples)), (3, 2), (6, 4))
    expected = pooling.fractional_maxima(x, samples, (3, 2), (6, 4))
    assert_same_bits(result, expected[0])
    assert_same_bits(indices, expected[1])
    actual = nn.fractional_max_pool_backward(result, indices, x.shape)
    assert_same_bits(actual, pooling.fractional_maxima_backward(*expected, x.shape))


@pytest.mark.slow_on_opencl
@pytest.mark.parametrize(("shape", "dtype"), [((2, 5, 9, 8), BFLOAT16), ((1, 2, 20), FLOAT32)], ids=str)
def test_unfold_and_fold(device, shape, dtype):
    windows = {"kernel_size": 3, "stride": 2, "padding": 4, "dilation": 3}
    x, axes = values(shape, dtype), pooling.sliding(shape, **windows)
    columns = nn.unfold(laid_out(x, "channels last", device), **windows)
    assert_same_bits(columns, pooling.unfold(x, axes))
    terms = values(columns.shape, dtype, 1)
    assert_same_bits(nn.fold(ib.asarray(terms, device=device), shape[2:], **windows), pooling.fold(terms, shape, axes))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_results_follow_the_memory_format(layout):
    x = laid_out(values((2, 3, 8, 8), FLOAT32), layout, "interp")
    y, indices = nn.max_pool(x, 2, return_indices=True)
    grid = ib.zeros((2, 4, 4, 2), device="interp")
    results = [y, indices, nn.avg_pool(x, 2), nn.max_pool_backward(y, indices, x.shape, 2), nn.grid_sample(x, grid)]
    results += [nn.interpolate(x, 5, mode=mode) for mode in ("nearest", "linear", "cubic")]
    results += [nn.interpolate_backward(y, x.shape), nn.grid_sample_backward(y, x, grid)[0]]
    results += [each(x, [(1, 1)], mode) for each in (nn.pad, nn.pad_backward) for mode in ("constant", "reflect")]
    assert [each.strides[1] < each.strides[3] for each in results] == [layout == "channels last"] * len(results)


def test_an_empty_batch():
    x = ib.zeros((0, 3, 6, 6))
    y, indices = nn.max_pool(x, 2, return_indices=True)
    assert y.shape == nn.avg_pool(x, 2).shape == nn.interpolate(x, 3, mode="cubic", antialias=True).shape == (0, 3, 3, 3)
    assert nn.max_pool_backward(y, indices, x.shape, 2).shape == nn.fold(nn.unfold(x, 2), (6, 6), 2).shape == x.shape
    assert nn.grid_sample_backward(y, x, ib.zeros((0, 3, 3, 2)))[0].shape == x.shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.max_pool(x[0, 0], 2), ValueError, r"max_pool: takes a batch axis.*\(4, 5\)"),
        (lambda x: nn.max_pool(x, (2, 2, 2)), ValueError, r"kernel_size \(2, 2, 2\) does not fit .*\(2, 3, 4, 5\)"),
        (lambda x: nn.max_pool(x, 5), ValueError, r"window of \(5, 5\).*\(2, 3, 4, 5\)"),
        (lambda x: nn.max_pool(x, 2, 0), ValueError, r"the stride is \(0,\)"),
        (lambda x: nn.max_pool(x, 2.5), TypeError, "the kernel_size is 2.5"),
        (lambda x: nn.max_pool(x > 0, 2), TypeError, "does not take bool"),
        (lambda x: nn.avg_pool(x, 3, 1, 2), ValueError, "more than half"),
        (lambda x: nn.avg_pool(x, 2, divisor_override=0), ValueError, "divisor_override is 0"),
        (lambda x: nn.avg_pool_backward(x, x.shape, 2), ValueError, r"forward result, \(2, 3, 2, 2\)"),
        (lambda x: nn.adaptive_max_pool_backward(x, x, x.shape), TypeError, "indices are float32"),
        (lambda x: nn.adaptive_avg_pool(x[:, :, :0], 2), ValueError, "empty spatial axis"),
        (lambda x: nn.fractional_max_pool(x, x[..., 0, :2], 2, 4), ValueError, r"\(4, 4\) windows of \(2, 2\)"),
        (lambda x: nn.fold(x[0], (4, 4), 2), ValueError, "9 windows of 4 elements"),
    ],
)
def test_errors_name_the_sizes(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.zeros((2, 3, 4, 5)))
