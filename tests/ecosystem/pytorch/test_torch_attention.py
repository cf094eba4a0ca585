"""`scaled_dot_product_attention`: the same bits however a sequence is described, and every kind of derivative."""

import pytest
import torch
from tensors import as_array
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import isobit as ib
import isobit.torch

pytestmark = pytest.mark.usefixtures("afresh")
ORDERS = [(torch.float32, "tree"), (torch.bfloat16, "hopper")]


def with_gradients(q, k, v, incoming, *args, **options):
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    result = sdpa(*leaves, *args, **options)
    return torch.stack([result, *torch.autograd.grad(result, leaves, incoming)])


@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize("is_bias", [False, True])
def test_a_mask_gives_each_sequence_the_bits_that_it_has_alone(torch_device, dtype, ordering, is_bias):
    operands = torch.randn(4, 1, 2, 45, 8).to(torch_device, dtype)
    mask = torch.block_diag(torch.zeros(3, 3), torch.ones(5, 5), torch.ones(35, 35), torch.zeros(2, 2)).tril().bool()
    mask = torch.where(mask, 0, torch.finfo(dtype).min).to(dtype) if is_bias else mask
    operands[:3, ..., [0, 1, 2, 4, 43, 44], :] = torch.nan
    with ib.torch.mode(ordering=ordering):
        packed = with_gradients(*operands, mask.to(torch_device))
        alone = with_gradients(*operands[..., 8:43, :], is_causal=True)
    assert torch.equal(packed[..., 8:43, :], alone)
    assert not packed[..., [0, 1, 2, 43, 44], :].any()


def test_the_gradients_are_the_librarys_and_store_no_scores(torch_device):
    operands = torch.randn(4, 1, 1, 1500, 4, device=torch_device)
    q, k, v, incoming = map(as_array, operands)
    forward = ib.nn.attention(q, k, v, causal=True, return_lse=True)
    expected = ib.stack([forward[0], *ib.nn.attention_backward(incoming, q, k, v, *forward, causal=True)[:3]])
    before = ib.stats().allocated_bytes
    with ib.torch.mode():
        assert ib.digest(as_array(with_gradients(*operands, is_causal=True))) == ib.digest(expected)
    assert ib.stats().allocated_bytes - before < 1500**2


def grouped(q, k, v, bias, dropout=0.0):
    torch.manual_seed(1)
    return sdpa(q, k, v, bias, dropout, enable_gqa=True)


def small():
    q, k, v, bias = (
        torch.randn(shape, dtype=torch.float64) for shape in [(2, 2, 2, 2), (1, 3, 2), (2, 1, 3, 1), (2, 3)]
    )
    bias[0, 0] = -torch.inf
    return [x.requires_grad_() for x in (q, k, v, bias)]


@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_derivatives_agree_with_differences(dropout):
    def function(*inputs):
        return grouped(*inputs, dropout)

    options = {"fast_mode": True, "check_batched_grad": False}
    with ib.torch.mode():
        assert torch.autograd.gradcheck(function, small(), check_forward_ad=True, **options)
        assert torch.autograd.gradgradcheck(function, small(), check_fwd_over_rev=True, **options)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.jacrev(f, (0, 1, 2, 3)),
        lambda f: torch.func.jacfwd(f, (0, 3)),
        lambda f: torch.func.hessian(lambda *x: f(*x).square().sum(), 1),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f, 1), 1),
        lambda f: lambda *x: torch.func.jvp(torch.func.vjp(f, *x)[1], (f(*x),), (f(*x),))[1],
        lambda f: torch.func.vmap(torch.func.grad(lambda *x: f(*x).square().sum(), (0, 1, 3)), (0, None, 0, None)),
    ],
    ids=["jacrev", "jacfwd", "hessian", "jacfwd twice", "jvp of a pull-back", "gradients of each sample"],
)
def test_transforms(transform):
    inputs = [x.detach() for x in small()]
    with sdpa_kernel(SDPBackend.MATH):
        expected = transform(grouped)(*inputs)
    with ib.torch.mode():
        torch.testing.assert_close(transform(grouped)(*inputs), expected)


def test_dropout_is_the_same_compiled(torch_device):
    operands = torch.randn(4, 2, 2, 9, 8, device=torch_device)

    def run(function):
        torch.manual_seed(2)
        leaves = [x.clone().requires_grad_() for x in operands[:3]]
        result = function(*leaves, dropout_p=0.3, is_causal=True)
        return torch.stack([result, *torch.autograd.grad(result, leaves, operands[3])])

    with ib.torch.mode():
        assert torch.equal(run(sdpa), run(torch.compile(lambda *x, **how: sdpa(*x, **how), fullgraph=True)))
        assert not torch.equal(run(sdpa), with_gradients(*operands, is_causal=True))
