"""Special functions at the edges that PyTorch's table of ops leaves out, and the distributions that need them."""

import math

import pytest
import torch
from scipy import stats
from torch import distributions, special

import isobit as ib
from isobit.torch import mode

EDGES = [0, -0.0, 1e-30, 0.25, 1, -1, 2.5, -2.5, 7, 90, -90.5, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with ib.options(jit="auto"):
        yield


def assert_as_pytorch(function, *operands, rtol=1e-6):
    """Where PyTorch gives NaN for an infinite operand, isobit may give the limit."""
    expected = function(*operands)
    with mode():
        actual = function(*operands)
    is_open = expected.isnan() & torch.stack(torch.broadcast_tensors(*operands)).isinf().any(0)
    torch.testing.assert_close(actual[~is_open], expected[~is_open], rtol=rtol, atol=1e-12, equal_nan=True)


UNARY = """erfc erfcx gammaln digamma i0 i0e i1 i1e log_ndtr ndtri airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1
modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
scaled_modified_bessel_k1 spherical_bessel_j0"""


@pytest.mark.parametrize("name", UNARY.split())
def test_edges(name):
    # PyTorch's own J, Y and Ai are good to about 5 digits.
    rtol = 1e-4 if name.startswith(("bessel", "airy")) else 1e-9
    assert_as_pytorch(getattr(special, name), torch.tensor(EDGES, dtype=torch.float64), rtol=rtol)


@pytest.mark.parametrize("name", ["zeta", "gammainc", "gammaincc"])
def test_pairs_of_edges(name):
    # PyTorch gives a number for some pairs with a NaN, and isobit never does.
    x = torch.tensor(EDGES[: -3 if name == "zeta" else -1], dtype=torch.float64)
    assert_as_pytorch(getattr(special, name), x[:, None], x)


@pytest.mark.parametrize("name", [name for name in special.__all__ if "polynomial" in name])
def test_polynomials_of_every_kind_of_degree(name):
    x = torch.tensor([-1.5, -1, 0, 0.3, 1, 2], dtype=torch.float64)
    assert_as_pytorch(getattr(special, name), x[:, None], x.new_tensor([-3, -0.5, 0, 1, 1.9, 2, 7, 40]))


@pytest.mark.parametrize("length", [0, 1, 2, 9, 12])
@pytest.mark.parametrize("periodic", [False, True])
def test_kaiser_window(length, periodic):
    with mode():
        windows = torch.kaiser_window(length), torch.kaiser_window(length, periodic, 5.5)
    torch.testing.assert_close(windows, (torch.kaiser_window(length), torch.kaiser_window(length, periodic, 5.5)))


FAMILIES = {
    "gamma": (lambda a, b: distributions.Gamma(a, b), lambda a, b: stats.gamma(a, scale=1 / b)),
    "beta": (distributions.Beta, stats.beta),
    "chi2": (lambda a, _: distributions.Chi2(a), lambda a, _: stats.chi2(a)),
    "student": (lambda a, _: distributions.StudentT(a), lambda a, _: stats.t(a)),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("a", "b"), [(0.5, 2.0), (30.0, 7.0)])
def test_rsample_and_its_gradients_follow_the_quantiles(name, a, b):
    ours, model = FAMILIES[name]
    first = torch.full((4000,), a, dtype=torch.float64, requires_grad=True)
    with mode():
        x = ours(first, torch.full_like(first, b)).rsample()
        x.sum().backward()
    shares = model(a, b).cdf(x.detach())
    assert stats.kstest(shares, "uniform").pvalue > 1e-4
    # Student's value is made of two draws, so it follows no quantile.
    if name != "student":
        slopes = (model(a + 1e-5, b).ppf(shares) - model(a - 1e-5, b).ppf(shares)) / 2e-5
        torch.testing.assert_close(first.grad, torch.from_numpy(slopes), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("count", "p"), [(1, 0.5), (12, 0.9), (20, 0.5), (1000, 0.3), (1e12, 2e-12), (1e12, 0.6)])
def test_binomial(count, p):
    with mode():
        x = distributions.Binomial(count, torch.full((50_000,), p, dtype=torch.float64)).sample().numpy()
    model = stats.binom(int(count), p)
    assert 0 <= x.min() <= x.max() <= count
    for place in model.ppf([0.001, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999]):
        assert stats.binomtest(int((x <= place).sum()), x.size, model.cdf(place)).pvalue > 1e-5, place


def variational_step(a):
    gamma, beta, dirichlet = distributions.Gamma(a, 2.0), distributions.Beta(a, a.flip(0)), distributions.Dirichlet(a)
    drawn = [each.rsample() for each in (gamma, beta, dirichlet)]
    counts = distributions.Poisson(a * 9).sample(), distributions.Binomial(50, drawn[1].detach()).sample()
    loss = sum(x.square().sum() for x in drawn) + dirichlet.entropy().sum()
    return loss - distributions.Poisson(drawn[0]).log_prob(counts[0]).sum(), *drawn, *counts


def test_a_compiled_step_has_the_modes_bits(torch_device, monkeypatch):
    monkeypatch.setattr(distributions.Distribution, "_validate_args", False)

    def outcome(step, device):
        a = torch.tensor([[0.05, 1, 3], [0.7, 20, 400]], device=device, requires_grad=True)
        torch.manual_seed(1)
        with mode():
            results = step(a)
            results[0].backward()
        return [x.tolist() for x in (*results, a.grad)]

    expected = outcome(variational_step, "cpu")
    assert all(math.isfinite(each) for row in expected[-1] for each in row)
    assert outcome(torch.compile(variational_step, backend="isobit", fullgraph=True), torch_device) == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_draws_keep_the_dtype_and_ignore_the_strides(dtype):
    a = torch.linspace(0.01, 30, 12).reshape(3, 4).to(dtype)
    for draw in (torch._standard_gamma, torch._sample_dirichlet, torch.poisson, lambda x: torch.binomial(x, x / 30)):
        with mode():
            results = [(torch.manual_seed(0), draw(x))[1] for x in (a, a.T.contiguous().T)]
            assert draw(a[:0]).shape == (0, 4)
        assert results[0].dtype == dtype
        assert torch.equal(*results)


def test_bad_parameters_are_named():
    with mode():
        with pytest.raises(RuntimeError, match=r"poisson: a rate is -2"):
            torch.poisson(torch.tensor([1.0, -2.0]))
        with pytest.raises(RuntimeError, match=r"it takes floats of one dtype, and has \['int64'\]"):
            torch._standard_gamma(torch.tensor([1]))
