"""Padding, `interpolate` and `grid_sample` have the bits of their models."""

import numpy as np
import pytest
from oracles import pooling, resampling
from support.arrays import BFLOAT16, assert_same_bits, random_values
from support.images import laid_out

import isobit as ib
from isobit import nn

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.slow_on_opencl]
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
slow = pytest.mark.slow


def values(shape, dtype=FLOAT32, seed=0):
    return random_values(np.random.default_rng(seed), shape, dtype, 0.01)


@pytest.fixture(autouse=True)
def interpreting_small_kernels(compile_even_small_cases):
    """These are ordinary fused kernels, and many."""
    with ib.options(jit="auto"):
        yield


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@pytest.mark.parametrize(
    ("widths", "layout", "dtype"),
    [([(3, 4), (2, 0)], "channels last", BFLOAT16), ([(1, -1), (0, 0), (-2, 3)], "row-major", FLOAT32)],
    ids=str,
)
def test_pad(device, mode, widths, layout, dtype):
    x = values((2, 3, 5, 6), dtype)
    result = nn.pad(laid_out(x, layout, device), widths, mode, 1.5)
    assert_same_bits(result, pooling.pad(x, widths, mode, 1.5))
    gradient = values(result.shape, dtype, 1)
    actual = nn.pad_backward(laid_out(gradient, layout, device), widths, mode)
    assert_same_bits(actual, pooling.pad_backward(gradient, widths, mode))


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        {"mode": "linear"},
        {"mode": "linear", "align_corners": True},
        {"mode": "cubic"},
        {"mode": "linear", "antialias": True},
        {"mode": "cubic", "antialias": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("shape", "scales", "layout", "dtype"),
    [
        ((2, 4, 11, 3), (0.4, 2.5), "channels last", BFLOAT16),
        ((1, 2, 2, 4, 9), (3, 1.2, 0.15), "row-major", FLOAT32),
        pytest.param((2, 9, 1), (7.0,), "reversed", FLOAT64, marks=slow),
    ],
    ids=str,
)
def test_interpolate(device, options, shape, scales, layout, dtype):
    x = values(shape, dtype)
    result = nn.interpolate(laid_out(x, layout, device), scale_factor=scales, **options)
    assert_same_bits(result, resampling.interpolate(x, result.shape[2:], scales, **options))
    gradient = values(result.shape, dtype, 1)
    actual = nn.interpolate_backward(laid_out(gradient, layout, device), shape, scales, **options)
    assert_same_bits(actual, resampling.interpolate_backward(gradient, shape, scales, **options))


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "mode", "padding_mode", "align_corners"),
    [
        ((2, 3, 5, 4), "row-major", FLOAT32, "linear", "zeros", False),
        ((2, 4, 5, 4), "channels last", BFLOAT16, "nearest", "border", True),
        ((2, 3, 5), "row-major", FLOAT32, "cubic", "reflection", False),
        pytest.param((1, 2, 3, 1, 4), "channels last", FLOAT64, "linear", "reflection", True, marks=slow),
        pytest.param((2, 3, 5, 4), "with gaps", FLOAT32, "cubic", "border", True, marks=slow),
    ],
    ids=str,
)
def test_grid_sample(device, shape, layout, dtype, mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    x, axes = values(shape, dtype), len(shape) - 2
    grid = values((shape[0], *(7, 3, 2)[:axes], axes), dtype, 1)
    grid.flat[:3] = np.nan, np.inf, -1e30
    given = laid_out(x, layout, device), ib.asarray(grid, device=device)
    result = nn.grid_sample(*given, **options)
    assert_same_bits(result, resampling.grid_sample(x, grid, **options))
    gradient = values(result.shape, dtype, 2)
    actual = nn.grid_sample_backward(laid_out(gradient, layout, device), *given, **options)
    for each, expected in zip(actual, resampling.grid_sample_backward(gradient, x, grid, **options), strict=True):
        assert_same_bits(each, expected)


@pytest.mark.parametrize(("size", "align_corners"), [((5, 6), False), ((1, 4, 3), True)])
def test_affine_grid(device, size, align_corners):
    theta = values((2, len(size), len(size) + 1))
    grid = nn.affine_grid(ib.asarray(theta, device=device), size, align_corners=align_corners)
    assert_same_bits(grid, resampling.affine_grid(theta, size, align_corners))
    actual = nn.affine_grid_backward(grid, align_corners=align_corners)
    assert_same_bits(actual, resampling.affine_grid_backward(np.asarray(grid), align_corners))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.pad(x, [1, 1]), TypeError, "give a pair"),
        (lambda x: nn.pad(x, [(5, 0)], "reflect"), ValueError, "cannot reflect 5 elements of an axis of 5"),
        (lambda x: nn.pad(x, [(-2, 4)], "circular"), ValueError, "cannot wrap 4 elements of an axis that keeps 3"),
        (lambda x: nn.pad(x, [(-3, -3)]), ValueError, r"widths \(-3, -3\) do not fit an axis of 5"),
        (lambda x: nn.pad(x, [(1, 1)], "edge"), ValueError, "the mode is 'edge'; choose one of 'constant'"),
        (lambda x: nn.interpolate(x), ValueError, "give a size"),
        (lambda x: nn.interpolate(x, scale_factor=0.1), ValueError, r"the size is \(0, 0\)"),
        (lambda x: nn.interpolate(x, 3, antialias=True), ValueError, "for the modes linear and cubic"),
        (lambda x: nn.interpolate_backward(x, (2, 4, 3, 3)), ValueError, r"forward result, \(2, 4, 4, 5\)"),
        (lambda x: nn.grid_sample(x, x), ValueError, r"grid of the shape \(2, 3, 4, 5\) does not fit"),
        (lambda x: nn.affine_grid(x[0], (4, 4)), ValueError, r"\(3, 4, 5\) do not fit the size \(4, 4\)"),
    ],
)
def test_errors_name_the_sizes(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.zeros((2, 3, 4, 5)))
