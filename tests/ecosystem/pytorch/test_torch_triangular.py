"""What PyTorch's table of ops leaves untried in Cholesky and LU factors: failures, layouts and compiled gradients."""

import pytest
import torch
from torch import linalg

import isobit as ib

CHECKED = {
    "cholesky": linalg.cholesky,
    "inv": linalg.inv,
    "lu_factor": lambda a: linalg.lu_factor(a)[0],
    "solve": lambda a: linalg.solve(a, a),
    "solve_ex": lambda a: linalg.solve_ex(a, a, check_errors=True)[0],
}


def definite(*shape, dtype=torch.float32):
    x = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return x @ x.mH + torch.eye(shape[-1])


def with_two_singular():
    a = definite(4, 3, 3)
    a[2:, 1] = a[2:, :, 1] = 0
    return a


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", CHECKED)
def test_a_failure_raises_pytorchs_error(name, is_compiled, torch_device):
    function = CHECKED[name]
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(lambda a: CHECKED[name](a) * 2, backend="isobit", fullgraph=True)
    good, bad = definite(4, 3, 3).to(torch_device), with_two_singular().to(torch_device)
    with ib.options(jit="auto"), ib.torch.mode():
        assert function(good).isfinite().all()
        with pytest.raises(RuntimeError if name == "lu_factor" else linalg.LinAlgError, match=r"Batch element 2|zero"):
            function(bad).tolist()


@pytest.mark.parametrize("function", [linalg.cholesky_ex, linalg.inv_ex, linalg.lu_factor_ex])
def test_info_is_pytorchs(function, torch_device):
    a = with_two_singular()
    with ib.options(jit="auto"), ib.torch.mode():
        info = function(a.to(torch_device)).info.tolist()
    assert info == function(a).info.tolist()
    assert info[:2] == [0, 0] != info[2:]


def likelihood(a, y):
    factor = linalg.cholesky(a)
    fit = (y * torch.cholesky_solve(y, factor)).sum() + linalg.solve_triangular(factor, y, upper=False).sum()
    return (fit + linalg.solve(a, y).sum() + linalg.inv(a).trace() + linalg.slogdet(a)[1] + linalg.det(a / 9)).real


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_gradients_have_the_same_bits_in_any_layout_and_compiled(dtype, torch_device):
    a, y = definite(10, 10, dtype=dtype), definite(10, 10, dtype=dtype)[:, :2].contiguous()

    def outcome(function, matrix):
        leaves = [x.detach().requires_grad_() for x in (matrix, y.to(matrix.device))]
        value = function(*leaves)
        return [x.cpu() for x in (value, *torch.autograd.grad(value, leaves))]

    with ib.options(jit="auto"), ib.torch.mode():
        ours = outcome(likelihood, a)
        by_columns = outcome(likelihood, a.mT.contiguous().mT.to(torch_device))
        compiled = outcome(torch.compile(likelihood, backend="isobit", fullgraph=True), a.to(torch_device))
    torch.testing.assert_close([by_columns, compiled], [ours, ours], rtol=0, atol=0)
    torch.testing.assert_close(ours, outcome(likelihood, a), rtol=1e-3, atol=1e-3)
