"""The parts of a language model that should take one kernel each way."""

import pytest
import torch
import torch.nn.functional as F
from tensors import assert_same

import isobit as ib
from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")


def kernels_of_a_step(function, x, *others):
    """The names of the kernels of a compiled forward and backward pass, which must have the mode's bits."""

    def step(forward):
        y = forward(x, *others)
        return y, torch.autograd.grad(y, x, y.detach().contiguous())

    compiled = torch.compile(function, backend="isobit", fullgraph=True)
    with mode():
        expected = step(function)
    step(compiled)
    with ib.profile() as profile:
        results = step(compiled)
    assert_same(results, expected)
    return [kernel.name for kernel in profile.kernels for _ in range(kernel.count)]


def test_a_rotary_embedding_is_one_kernel_each_way():
    def rotated(x, w, cos, sin):
        q = (x @ w).view(2, 8, 4, 16).transpose(1, 2)
        return q * cos + torch.cat((-q[..., 8:], q[..., :8]), -1) * sin

    torch.manual_seed(0)
    x, w, cos, sin = (torch.randn(shape).bfloat16() for shape in ((2, 8, 32), (32, 64), (8, 16), (8, 16)))
    names = kernels_of_a_step(rotated, x.requires_grad_(), w, cos, sin)
    assert len([name for name in names if not name.startswith("matmul")]) == 2


def test_the_gradient_of_a_loss_needs_no_matrix_of_zeros():
    torch.manual_seed(0)
    logits, targets = torch.randn(4, 512).bfloat16().requires_grad_(), torch.tensor([3, -100, 511, 0])
    names = kernels_of_a_step(lambda x, t: F.cross_entropy(x.float(), t), logits, targets)
    assert not [name for name in names if name.startswith(("fill", "scatter"))]


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.int8])
def test_a_scatter_of_one_element_to_each_row_of_a_constant(dim, dtype):
    def scattered(index, values):
        filled = torch.full((3, 4, 5), -0.0).to(dtype)
        return filled.scatter(dim, index, values), filled.scatter(dim, index, 1)

    torch.manual_seed(0)
    shape = [3, 4, 5]
    size, shape[dim] = shape[dim], 1
    index, values = torch.randint(size, shape), (9 * torch.randn(4, 5, 6)).to(dtype)
    compiled = torch.compile(scattered, backend="isobit", fullgraph=True)
    assert_same(compiled(index, values), scattered(index, values))
    index[-1, -1, -1] = 2**32
    with pytest.raises(IndexError, match=f"{2**32} is out of range for axis {dim % 3} of size {size}"):
        compiled(index, values)


@pytest.mark.parametrize(("start", "end"), [(None, 8), (8, 2**63 - 1), (-8, None), (4, 12)])
def test_a_slice_scatter_of_a_half(start, end):
    def scattered(x, values):
        return torch.slice_scatter(x * 2, values, 1, start, end)

    torch.manual_seed(0)
    x, values = torch.randn(3, 16), torch.randn(3, 8)
    assert_same(torch.compile(scattered, backend="isobit")(x, values), scattered(x, values))
