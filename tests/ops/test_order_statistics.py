"""Running extremes, `logcumsumexp` and medians."""

import numpy as np
import pytest
from oracles import sequences
from support.arrays import BFLOAT16, BOOL, assert_same_bits, random_values

import isobit as ib

SOME_DTYPES = [BOOL, np.dtype("int16"), BFLOAT16, np.dtype("float32")]


@pytest.mark.parametrize("dtype", SOME_DTYPES, ids=str)
@pytest.mark.slow_on_opencl
def test_running_extremes(device, dtype):
    data = random_values(np.random.default_rng(0), (20, 72), dtype, edge_share=0.03)
    x = ib.asarray(data, device=device)
    assert_same_bits(ib.cumulative_max(x, 1), sequences.cumulative_extreme(data, 1, True))
    assert_same_bits(ib.cumulative_min(x, 0), sequences.cumulative_extreme(data, 0, False))


@pytest.mark.parametrize(("shape", "axis", "dtype"), [((9, 70), 1, BFLOAT16), ((70, 9), 0, "f8"), ((9001,), 0, "f4")])
@pytest.mark.slow_on_opencl
def test_logcumsumexp(device, shape, axis, dtype):
    data = random_values(np.random.default_rng(0), shape, np.dtype(dtype), edge_share=0.02 * (len(shape) - 1))
    data[..., :3] = -np.inf
    assert_same_bits(ib.nn.logcumsumexp(ib.asarray(data, device=device), axis), sequences.logcumsumexp(data, axis))


def test_logcumsumexp_is_accurate_at_any_scale():
    data = np.random.default_rng(0).standard_normal((3, 5000)).astype("f4") * np.array([[1], [300], [1e30]], "f4")
    exact = np.logaddexp.accumulate(data.astype("f8"), 1)
    np.testing.assert_allclose(sequences.logcumsumexp(data), exact, rtol=3e-7, atol=3e-7)


@pytest.mark.parametrize("dtype", SOME_DTYPES, ids=str)
@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_medians(device, dtype):
    data = random_values(np.random.default_rng(0), (30, 6), dtype, edge_share=0.4)
    x = ib.asarray(data, device=device)
    for lower in (False, True):
        assert_same_bits(ib.median(x, 1, lower=lower), sequences.median(data, lower))
        assert_same_bits(ib.nanmedian(x, 1, lower=lower), sequences.median(data, lower, skips_nan=True))


@pytest.mark.parametrize("axis", [None, 1, (2, 0), ()])
def test_the_median_is_numpys(axis):
    data = np.random.default_rng(0).standard_normal((3, 4, 5))
    x = ib.asarray(data, device="interp")
    assert_same_bits(ib.median(x, axis, keepdims=True), np.median(data, axis, keepdims=True))
    assert_same_bits(ib.nanmedian(x, axis), np.median(data, axis))


def test_the_median_of_nothing():
    assert np.isnan(ib.median(ib.zeros((2, 0)), 1)).tolist() == [True, True]
    with pytest.raises(ValueError, match=r"median: an array of shape \(0,\) is empty"):
        ib.median(ib.zeros(0, dtype=ib.int8), lower=True)
