"""Convolution in the mode and compiled. OpInfo's samples compare its values with PyTorch's."""

import pytest
import torch
import torch.nn.functional as F
from tensors import assert_same, normal

from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")


def layers(x, weight, bias):
    y = F.conv2d(x, weight, bias, stride=2, padding=1).relu()
    return F.conv_transpose2d(y, weight, stride=2, output_padding=1)


def test_the_memory_format_changes_only_the_strides(torch_device):
    results = []
    for memory_format, call in [
        (torch.contiguous_format, layers),
        (torch.channels_last, layers),
        (torch.channels_last, torch.compile(layers, backend="isobit", fullgraph=True)),
    ]:
        x, weight = (
            normal(*shape).to(torch_device, memory_format=memory_format) for shape in [(2, 3, 7, 6), (4, 3, 3, 2)]
        )
        inputs = [each.requires_grad_() for each in (x, weight, normal(4).to(torch_device))]
        with mode():
            y = call(*inputs)
            results.append((y, torch.autograd.grad(y, inputs, y.detach())))
        assert y.is_contiguous(memory_format=memory_format)
    assert_same(results[:2], results[1:])


@pytest.mark.parametrize(
    ("x", "bias", "message"),
    [
        ((1, 4, 8, 8), 8, r"the input \[1, 4, 8, 8\] has 4 channels, but the weight \[8, 3, 3, 3\]"),
        ((1, 3, 8, 8), 5, r"the bias is \(5,\); give a number for each of the 8"),
        ((1, 3, 2, 8), 8, r"an input of \(1, 3, 2, 8\) with the weight"),
    ],
)
def test_sizes_that_do_not_fit_are_named(x, bias, message):
    with mode(), pytest.raises(RuntimeError, match=message):
        F.conv2d(torch.ones(x), torch.ones(8, 3, 3, 3), torch.ones(bias))
