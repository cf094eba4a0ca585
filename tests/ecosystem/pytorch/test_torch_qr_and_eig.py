"""QR factors and general eigenvalues, beyond the samples of PyTorch's table, which compares their order."""

import pytest
import torch
from support.arrays import assert_same_bits
from tensors import as_array, assert_same

import isobit as ib
from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")


def of_factors(x):
    q, r = torch.linalg.qr(x)
    return (q * x).real.sum() + r.abs().square().cumsum(-1).sum()


def of_reflectors(x):
    packed, taus = torch.geqrf(x.detach())
    product = torch.ormqr(packed, taus, x.mH, left=False, transpose=True)
    return (product * torch.linalg.householder_product(x, taus).mT).real.sum()


def of_eigenpairs(x):
    """It depends neither on their order nor on their phases."""
    square = x[..., :3, :]
    values, vectors = torch.linalg.eig(square)
    return (vectors[..., 0, :].abs() * values.real).sum() + (torch.linalg.eigvals(square) ** 3).real.sum()


def with_gradient(function, x):
    loss = function(x := x.detach().requires_grad_())
    return loss, torch.autograd.grad(loss, x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("function", [of_factors, of_reflectors, of_eigenpairs])
def test_gradients_are_pytorchs_and_have_the_same_bits_compiled(torch_device, function, dtype):
    x = torch.randn(2, 4, 3, dtype=dtype)
    expected = with_gradient(function, x)
    with mode():
        actual = with_gradient(function, x.to(torch_device))
        assert_same(with_gradient(torch.compile(function, fullgraph=True), x.to(torch_device)), actual)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_the_bits_are_those_of_isobits_own_functions(torch_device):
    x = torch.randn(2, 5, 5)
    with mode():
        given = x.to(torch_device)
        results = [*torch.linalg.qr(given), torch.linalg.qr(given, "r").R, *torch.linalg.eig(given)]
        results.append(torch.linalg.eigvals(given))
    (q, r), (values, vectors) = ib.linalg.qr(as_array(x)), ib.linalg.eig(as_array(x))
    for actual, expected in zip(results, [q, r, r, values, vectors, values], strict=True):
        assert_same_bits(as_array(actual), expected)


@pytest.mark.parametrize("function", [torch.linalg.qr, torch.geqrf, torch.linalg.eig, torch.linalg.eigvals])
def test_sixteen_bit_floats_are_refused(function):
    with mode(), pytest.raises(RuntimeError):
        function(torch.ones(2, 2, dtype=torch.bfloat16))
