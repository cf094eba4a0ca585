"""Batch and group normalisation, in either memory format."""

import numpy as np
import pytest
from oracles import orders
from support.arrays import FLOATS, assert_all_same_bits, assert_same_bits, mixed_magnitudes

import isobit as ib
from isobit import nn


def channels_last(data, device=None):
    return ib.moveaxis(ib.asarray(np.ascontiguousarray(np.moveaxis(data, 1, -1)), device=device), -1, 1)


FORMATS = {"channels first": ib.asarray, "channels last": channels_last}


def check(device, shape, layout, dtype=np.float32):
    rng = np.random.default_rng(shape)
    data, (weight, bias, mean, variance) = (mixed_magnitudes(rng, each, dtype) for each in (shape, (4, shape[1])))
    given = mean, abs(variance)
    x, (w, b, *running) = layout(data, device=device), (ib.asarray(v, device=device) for v in (weight, bias, *given))
    statistics = zip(nn.batch_statistics(x), orders.batch_statistics(data), strict=True)
    assert_all_same_bits(
        {
            **dict(zip(nn.Statistics._fields, statistics, strict=True)),
            "training": (nn.batch_norm(x, w, b), orders.batch_norm(data, weight, bias)),
            "given": (
                nn.batch_norm(x, w, statistics=running, eps=0.1),
                orders.batch_norm(data, weight, None, given, 0.1),
            ),
            "groups": (nn.group_norm(x, 2, w, b), orders.group_norm(data, 2, weight, bias)),
        }
    )


# The positions of a channel are 1, odd, three blocks of 8, and one block.
@pytest.mark.parametrize("shape", [(9, 6), (3, 6, 5, 7), (2, 12, 2, 3, 4), (3, 10, 64)], ids=str)
@pytest.mark.parametrize("layout", FORMATS.values(), ids=FORMATS)
@pytest.mark.exhaustive_on_opencl
def test_the_formulas(device, shape, layout):
    check(device, shape, layout)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_float(dtype):
    check("interp-warp32", (2, 4, 4, 6), channels_last, dtype)


@pytest.mark.parametrize("norm", [nn.batch_norm, lambda x: nn.group_norm(x, 2)])
def test_the_result_lies_as_the_input_does(norm):
    for layout in FORMATS.values():
        x = layout(np.ones((2, 6, 4, 4), np.float32))
        assert norm(x).strides == x.strides


def test_the_statistics_are_mean_and_var():
    x = channels_last(mixed_magnitudes(np.random.default_rng(0), (5, 3, 7, 2)))
    assert_same_bits(ib.stack(nn.batch_statistics(x)), ib.stack([ib.mean(x, (0, 2, 3)), ib.var(x, (0, 2, 3))]))


def test_what_follows_fuses():
    x = ib.asarray(np.ones((8, 16, 8, 8), np.float32))
    (kernel,) = ib.explain(ib.maximum(nn.batch_norm(x) + x, 0)).kernels
    assert len(kernel.launches) == 1


def test_float32_statistics_do_not_narrow_a_gpus_vectors():
    data = mixed_magnitudes(np.random.default_rng(0), (3, 96, 16, 16), np.float16)
    y = nn.batch_norm(channels_last(data, "interp-warp32"))
    assert str(ib.explain(y)).count("8 lanes") == 3
    assert_same_bits(y, orders.batch_norm(data))


def test_dtypes_and_no_elements():
    halves = ib.ones((2, 4), dtype=ib.bfloat16)
    assert nn.batch_statistics(halves).variance.dtype == nn.group_norm(halves, 2, ib.ones(4)).dtype == ib.float32
    assert nn.batch_norm(halves, statistics=nn.batch_statistics(halves)).dtype == ib.bfloat16
    assert nn.batch_norm(ib.ones((2, 4), dtype=ib.int8)).dtype == ib.float32
    for shape in (0, 4, 3), (2, 0, 3), (2, 4, 0):
        assert nn.batch_norm(ib.ones(shape)).shape == nn.group_norm(ib.ones(shape), 2).shape == shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.batch_norm(x[0, 0]), ValueError, r"batch_norm: takes \(batch, channels, ...\), not .*\(5,\)"),
        (lambda x: nn.batch_norm(x, ib.ones(5)), ValueError, r"bias of shape \(5,\) does not fit .* 6 channels"),
        (lambda x: nn.batch_norm(x, statistics=(x, x)), ValueError, r"a mean or variance of shape \(2, 6, 5\)"),
        (lambda x: nn.batch_norm(x, statistics=x), TypeError, r"give the pair \(mean, variance\)"),
        (lambda x: nn.batch_norm(x, eps=-1), ValueError, "batch_norm: eps is -1"),
        (lambda x: nn.batch_statistics(x * 1j), TypeError, "batch_statistics: does not take complex64"),
        (lambda x: nn.group_norm(x, 4), ValueError, "group_norm: the 6 channels .* do not make 4 equal groups"),
        (lambda x: nn.group_norm(x, 0), ValueError, "do not make 0 equal groups"),
        (lambda x: nn.group_norm(x, 2, np.ones(6)), TypeError, "group_norm: takes an isobit array"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.ones((2, 6, 5)))
