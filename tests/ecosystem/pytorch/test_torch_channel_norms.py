"""Batch and group normalisation: their bits, their memory formats, and their passes over memory."""

import pytest
import torch
import torch.nn.functional as F
from tensors import as_array, assert_same, normal
from torch._decomp import decomposition_table

import isobit as ib
from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")
aten = torch.ops.aten
FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("ordering", ["tree", "inner_tree"])
def test_the_bits_are_those_of_pytorchs_definitions(any_torch_device, layout, ordering):
    x, gradient = (each.to(any_torch_device, memory_format=layout) for each in normal(2, 3, 12, 4, 6))
    weight, bias, mean, variance = normal(4, 12).abs().to(any_torch_device)

    def check(op, *args):
        results = op(*args)
        assert_same(results, decomposition_table[op](*args))
        return results

    with mode(ordering=ordering):
        batch_norm = aten._native_batch_norm_legit_functional.default
        y, *saved = check(batch_norm, x, weight, bias, mean, variance, True, 0.1, 1e-5)[:3]
        for trains in (True, False):
            rest = *saved, trains, 1e-5, [True] * 3
            check(aten.native_batch_norm_backward.default, gradient, x, weight, mean, variance, *rest)
        # With a weight, PyTorch's definition has another formula on the CPU.
        _, *saved = check(aten.native_group_norm.default, x, None, bias, 3, 12, 24, 4, 1e-5)
        check(aten.native_group_norm_backward.default, gradient, x, *saved, weight, 3, 12, 24, 4, [True] * 3)
        results = y, F.batch_norm(x, mean, variance, weight, bias), F.group_norm(x, 4, weight, bias)
    if ordering == "tree":
        x, weight, bias, *running = map(as_array, (x, weight, bias, mean, variance))
        given = ib.nn.batch_norm(x, weight, bias, statistics=running)
        expected = ib.nn.batch_norm(x, weight, bias), given, ib.nn.group_norm(x, 4, weight, bias)
        assert [ib.digest(as_array(each)) for each in results] == list(map(ib.digest, expected))


def test_a_second_derivative_of_group_norm_in_either_format():
    values, weight = normal(2, 4, 3, 3), normal(4).requires_grad_()

    def derivatives(layout):
        x = values.clone(memory_format=layout).requires_grad_()
        first = torch.autograd.grad(F.group_norm(x, 2, weight).sin().sum(), [x, weight], create_graph=True)
        return first, torch.autograd.grad(first[0].square().sum(), [x, weight])

    with mode():
        own = list(map(derivatives, FORMATS))
    assert_same(*own)
    torch.testing.assert_close(own[0], derivatives(torch.contiguous_format), atol=1e-4, rtol=1e-4)


NORMS = {
    "batch norm, ReLU": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True).relu(), 11),
    "batch norm, residual, ReLU": (lambda x, w, b: (F.batch_norm(x, None, None, w, b, True) + x.detach()).relu(), 11),
    "group norm, SiLU": (lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)), 10),
}


@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("name", NORMS)
def test_a_compiled_step_takes_few_passes_and_saves_no_float32(name, layout):
    function, most_passes = NORMS[name]
    x = normal(4, 16, 32, 32).to(torch.bfloat16, memory_format=layout).requires_grad_()
    inputs, saved = (x, *normal(2, 16).requires_grad_()), []

    def step(forward):
        with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            y = forward(*inputs)
        return y, torch.autograd.grad(y, inputs, x.detach().as_strided(x.shape, x.stride()))

    with mode():
        expected = step(function)
    compiled = torch.compile(function, backend="isobit", fullgraph=True)
    with ib.profile() as launched:
        y, gradients = step(compiled)
    assert_same((y, gradients), expected)
    assert y.stride() == gradients[0].stride() == expected[0].stride() == expected[1][0].stride() == x.stride()
    assert max(each.nbytes for each in saved) == x.nbytes
    assert sum(row.gigabytes_per_second * 1e9 * row.total for row in launched.kernels) < (most_passes + 0.9) * x.nbytes


def test_a_compiled_model_saves_its_activations_as_convolutions_leave_them():
    layers = torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 1)
    model, saved = torch.nn.Sequential(*layers, torch.nn.GroupNorm(2, 8), torch.nn.Flatten(), torch.nn.Tanh()), []

    def step(forward, x):
        with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            y = forward(x)
        return y, torch.autograd.grad(y, list(model.parameters()), y.detach())

    compiled = torch.compile(model, backend="isobit", fullgraph=True, dynamic=True)
    for x in normal(2, 4, 7, 7), normal(3, 4, 9, 9):
        with mode(), ib.options(jit="never"):
            expected = step(model, x)
            saved.clear()
            assert_same(step(compiled, x), expected)
        assert {each.stride(1) for each in saved if each.shape[:2] == (len(x), 8) and each.ndim == 4} == {1}
