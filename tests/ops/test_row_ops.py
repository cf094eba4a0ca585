"""Reduce, broadcast, reduce: the functions of isobit.nn, and the same spelled out."""

import numpy as np
import pytest
from oracles import orders
from oracles.reference import tree_sum
from support.arrays import FLOATS, assert_all_same_bits, assert_same_bits, mixed_magnitudes

import isobit as ib
from isobit import nn

# Around each size at which some schedule changes.
LENGTHS = [1023, 1024, 1028, 4096, 4097, 5120, 16_384, 16_388, 32_768, 50_257, 65_540, 262_144]


def logits(shape, dtype=np.float32):
    return (4 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def cases(device, data, axis=-1):
    shape = [size if at == axis % data.ndim else 1 for at, size in enumerate(data.shape)]
    weight, bias = logits([2, *shape], data.dtype)
    x, w, b = (ib.asarray(each, device=device) for each in (data, weight, bias))
    return {
        "softmax": (nn.softmax(x, axis), orders.softmax(data, axis)),
        "log_softmax": (nn.log_softmax(x, axis), orders.log_softmax(data, axis)),
        "logsumexp": (nn.logsumexp(x, axis), orders.logsumexp(data, axis)),
        "rms_norm": (nn.rms_norm(x, w, axis=axis), orders.rms_norm(data, axis, weight)),
        "layer_norm": (nn.layer_norm(x, w, b, axis=axis), orders.layer_norm(data, axis, weight, bias)),
    }


def check_softmax(device, shape):
    data = logits(shape)
    assert_same_bits(nn.softmax(ib.asarray(data, device=device)), orders.softmax(data), shape)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_each_is_its_formula_and_one_launch(device, dtype):
    for name, (result, expected) in cases(device, logits((19, 328), dtype)).items():
        (kernel,) = ib.explain(result).kernels
        assert len(kernel.launches) == 1
        assert_same_bits(result, expected, name)


@pytest.mark.exhaustive_on_opencl
def test_every_length_up_to_300(any_device):
    for length in range(1, 301):
        check_softmax(any_device, (17, length))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.exhaustive_on_opencl
def test_long_rows(any_device, length):
    check_softmax(any_device, (3 if length < 60_000 else 1, length))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 20_001), 1), ((300, 12), 0), ((3, 70, 10), 1), ((40, 3), 1), ((5, 1), 1)]
)
@pytest.mark.exhaustive_on_opencl
def test_evaluated_together_on_any_axis(any_device, shape, axis):
    assert_all_same_bits(cases(any_device, logits(shape), axis))


@pytest.mark.exhaustive_on_opencl
def test_several_axes_of_a_view(device):
    data = logits((6, 5, 8))
    x, view = ib.permute_dims(ib.asarray(data, device=device), (1, 0, 2))[::-1], data.transpose(1, 0, 2)[::-1]
    for axis in ((0, 2), None):
        assert_same_bits(nn.softmax(x, axis), orders.softmax(view, axis), axis)
    assert nn.logsumexp(x, (2, 0), keepdims=True).shape == (1, 6, 1)


def test_spelled_out_it_reads_the_row_once(device):
    data = mixed_magnitudes(np.random.default_rng(0), (9, 1000))
    x = ib.asarray(data, device=device)
    top = ib.max(x, 1, keepdims=True)
    total = ib.sum(abs(x - top), 1)
    shares = (x - top) / total[:, None]
    (kernel,) = ib.explain(shares, total).kernels
    assert (kernel.inputs, kernel.outputs, len(kernel.launches)) == (1, 3, 1)
    shifted = data - data.max(1, keepdims=True)
    assert_all_same_bits(
        {
            "shares": (shares, shifted / tree_sum(abs(shifted), 1, True)),
            "total": (total, tree_sum(abs(shifted), 1)),
            "top": (top, data.max(1, keepdims=True)),
        }
    )


def test_another_rows_result_is_not_in_hand():
    data = logits((16, 16))
    x, top = ib.asarray(data), data.max(1)
    assert_same_bits(x - ib.max(x, 1), data - top)
    assert_same_bits(x - ib.max(x, 1)[::-1, None], data - top[::-1, None])
    assert_same_bits(x.T - ib.max(x, 1)[:, None], data.T - top[:, None])


@pytest.mark.exhaustive_on_opencl
def test_a_row_has_the_same_softmax_wherever_it_lies(device):
    batch = logits((40, 1001))
    x, expected = ib.asarray(batch, device=device), orders.softmax(batch[7])
    assert_same_bits(nn.softmax(x)[7], expected, "in a batch")
    assert_same_bits(nn.softmax(x[7]), expected, "alone and misaligned")
    assert_same_bits(nn.softmax(ib.asarray(batch.T.copy(), device=device), 0)[:, 7], expected, "as a column")
    masked = np.pad(batch[7], (0, 3000), constant_values=-np.inf)
    assert_same_bits(nn.softmax(ib.asarray(masked, device=device))[:1001], expected, "masked")


def test_infinities_and_nothing(device):
    inf, nan = np.inf, np.nan
    x = ib.asarray(np.float32([[-inf, -inf], [inf, 0], [nan, 0], [-inf, 0]]), device=device)
    assert_all_same_bits(
        {
            "logsumexp": (nn.logsumexp(x, 1), np.float32([-inf, inf, nan, 0])),
            "softmax": (nn.softmax(x), np.float32([[nan, nan]] * 3 + [[0, 1]])),
        }
    )
    assert nn.logsumexp(x[:, :0], 1).tolist() == [-inf] * 4
    assert nn.softmax(x[:, :0]).shape == nn.layer_norm(x[:, :0]).shape == (4, 0)


def test_dtypes():
    assert nn.softmax(ib.arange(3)).dtype == ib.float32
    assert nn.rms_norm(ib.ones(3, dtype=ib.bfloat16), ib.ones(3)).dtype == ib.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.softmax(x, 2), IndexError, "softmax: axis 2"),
        (lambda x: nn.log_softmax(x * 1j), TypeError, "log_softmax: does not take complex64"),
        (lambda x: nn.rms_norm(x, ib.ones((4, 1, 3))), ValueError, r"rms_norm: a weight or bias of shape \(4, 1, 3\)"),
        (lambda x: nn.layer_norm(x, None, np.ones(3)), TypeError, "layer_norm"),
        (lambda x: nn.layer_norm(x, eps=-1), ValueError, "layer_norm: eps is -1"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.ones((2, 3)))


@pytest.mark.parametrize("shape", [(300, 50_257), (17, 300_000), (9, 524_287), (2, 2_100_000)])
@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_rows_that_fill_a_gpu(compiled_device, shape):
    check_softmax(compiled_device, shape)
