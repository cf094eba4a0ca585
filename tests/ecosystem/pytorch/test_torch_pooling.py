"""Pooling and resampling in PyTorch's programs. test_torch_opinfo.py compares each op's values with PyTorch's."""

import functools

import pytest
import torch
import torch.nn.functional as F
from tensors import normal

import isobit as ib
import isobit.torch
from isobit.torch._execution import programs

pytestmark = pytest.mark.usefixtures("afresh")

LAYERS = {
    "max": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "max along a row": lambda x: F.max_pool1d(x.flatten(2), 3, dilation=2),
    "average": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "global": lambda x: F.adaptive_avg_pool2d(x, 1),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (4, 5)) + F.adaptive_max_pool2d(x, (4, 5)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bicubic": lambda x: F.interpolate(x, (4, 11), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, scale_factor=(0.4, 1.3), mode="bicubic", antialias=True),
    "padded": lambda x: F.pad(F.pad(x, (2, 1, -1, 3), "replicate"), (1, 1, 0, 2), "reflect"),
    "folded": lambda x: F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1),
    "warped": lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], (2, 4, 5, 6), True), align_corners=True),
}


@pytest.fixture(autouse=True)
def with_programs_alone(monkeypatch):
    def bind(*args, own=programs.Recording.bind, **kwargs):
        recorded = own(*args, **kwargs)
        assert recorded[0] is not None, "it has no program"
        return recorded

    monkeypatch.setattr(programs.Recording, "bind", bind)


def result_and_gradient(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    y.backward(y.detach())
    return y.detach(), x.grad


@pytest.mark.parametrize("name", LAYERS)
def test_each_layout_has_the_same_bits_and_pytorchs_values(name, any_torch_device):
    x = torch.randn(2, 4, 9, 7)
    expected = result_and_gradient(LAYERS[name], x)
    given = [x.to(any_torch_device, memory_format=each) for each in (torch.contiguous_format, torch.channels_last)]
    with ib.torch.mode():
        first, second = (result_and_gradient(LAYERS[name], each) for each in given)
    torch.testing.assert_close([each.cpu() for each in first], list(expected), rtol=1e-4, atol=1e-4)
    assert [each.tolist() for each in first] == [each.tolist() for each in second]


def test_channels_stay_last(torch_device):
    x = torch.randn(2, 4, 9, 7).to(torch_device, memory_format=torch.channels_last)
    for name in ("max", "average", "global", "adaptive", "nearest", "bicubic"):
        with ib.torch.mode():
            y = LAYERS[name](x)
        assert y.stride() == LAYERS[name](x).stride(), name


def test_a_compiled_graph_is_one_program_with_the_modes_bits(torch_device):
    def model(x, steps):
        steps += 1
        return torch.cat([layer(x).flatten() for layer in LAYERS.values()])

    x = torch.randn(2, 4, 9, 7).to(torch_device, torch.bfloat16, memory_format=torch.channels_last)
    compiled, steps = torch.compile(model, backend="isobit", fullgraph=True), torch.zeros(1, device=torch_device)
    with ib.torch.mode():
        plain, fused = (result_and_gradient(lambda x, f=f: f(x, steps), x) for f in (model, compiled))
    assert [each.tolist() for each in plain] == [each.tolist() for each in fused]


@pytest.mark.parametrize("size", [(13, 11), (5, 6), (8, 3)])
def test_bytes_are_clipped_between_the_axes_of_an_antialiased_resize(torch_device, size):
    image = (normal(1, 3, 8, 8) > 0).byte() * 255
    resize = functools.partial(F.interpolate, size=size, mode="bicubic", antialias=True)
    with ib.torch.mode():
        ours = resize(image.to(torch_device)).cpu()
    torch.testing.assert_close(ours, resize(image), rtol=0, atol=1)
