"""The parts of a usual training script: loss scaling, anomaly detection, initialisers and distributions."""

import contextlib
import inspect
import math

import pytest
import torch
from torch import distributions as D
from torch.nn import init

import isobit as ib
import isobit.torch


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    with ib.options(jit="auto"):
        yield


def test_a_grad_scaler_skips_shrinks_and_grows_as_pytorchs_does(torch_device):
    def history(device, context):
        w = torch.nn.Parameter(torch.tensor([1.0, 2.0], device=device))
        optimizer = torch.optim.SGD([w], 0.5)
        scaler = torch.amp.GradScaler(device, 2.0**125, growth_interval=2)
        steps = []
        for factor in (1, math.inf, 1, 1, math.nan, *[2**-8] * 10):
            with context():
                optimizer.zero_grad()
                scaler.scale((w * factor).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
            steps.append((w.tolist(), scaler.state_dict()))
        return steps

    ours = history(torch_device, ib.torch.mode)
    assert ours == history("cpu", contextlib.nullcontext)
    assert ours[-1][1]["scale"] == 2.0**127


def test_unscaling_rounds_once_and_looks_at_every_gradient(torch_device):
    gradients = [torch.tensor(v, dtype=torch.float16, device=torch_device) for v in ([], [60_000], [1, -math.inf])]
    found, inverse = torch.tensor([0, 1e-8], device=torch_device)
    with ib.torch.mode():
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse)
    assert (gradients[1].item(), found.item()) == (torch.tensor(6e-4).half().item(), 1)


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Error detected")
def test_anomaly_detection_names_the_op(torch_device):
    x = torch.tensor([0.0, 4], device=torch_device, requires_grad=True)
    with ib.torch.mode(), torch.autograd.detect_anomaly():
        (x + 1).sqrt().sum().backward()
        with pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan"):
            (x.sqrt() * 0).sum().backward()


INITIALISERS = {
    "constant_": [0.5],
    "dirac_": [],
    "eye_": [],
    "kaiming_normal_": [],
    "kaiming_uniform_": [],
    "normal_": [1, 2],
    "ones_": [],
    "sparse_": [0.3],
    "trunc_normal_": [0, 1, -1, 2],
    "uniform_": [-1, 2],
    "xavier_normal_": [],
    "xavier_uniform_": [],
    "zeros_": [],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", INITIALISERS)
def test_an_initialiser_has_pytorchs_moments_and_one_set_of_bits(name, dtype, torch_device):
    def made(device):
        torch.manual_seed(0)
        shape = (20, 20, 20) if name == "dirac_" else (400, 20)
        return getattr(init, name)(torch.empty(shape, dtype=dtype, device=device), *INITIALISERS[name]).cpu().float()

    with ib.torch.mode():
        ours, on_the_cpu = made(torch_device), made("cpu")
    theirs = made("cpu")
    assert torch.equal(ours, on_the_cpu)
    torch.testing.assert_close(torch.std_mean(ours), torch.std_mean(theirs), rtol=0, atol=0.06 * theirs.std().item())


def normal(p):
    return D.Normal(p, p + 1)


# Of three numbers between 0 and 1.
DISTRIBUTIONS = {
    "Bernoulli": D.Bernoulli,
    "Beta": lambda p: D.Beta(p + 1, p + 2),
    "Binomial": lambda p: D.Binomial(5, p),
    "Categorical": lambda p: D.Categorical(logits=p),
    "Cauchy": lambda p: D.Cauchy(p, p),
    "Chi2": D.Chi2,
    "ContinuousBernoulli": D.ContinuousBernoulli,
    "Dirichlet": D.Dirichlet,
    "Exponential": D.Exponential,
    "FisherSnedecor": lambda p: D.FisherSnedecor(p + 3, p + 5),
    "Gamma": lambda p: D.Gamma(p + 1, p),
    "GeneralizedPareto": lambda p: D.GeneralizedPareto(p, p, p / 4),
    "Geometric": D.Geometric,
    "Gumbel": lambda p: D.Gumbel(p, p),
    "HalfCauchy": D.HalfCauchy,
    "HalfNormal": D.HalfNormal,
    "Independent": lambda p: D.Independent(normal(p), 1),
    "InverseGamma": lambda p: D.InverseGamma(p + 3, p),
    "Kumaraswamy": lambda p: D.Kumaraswamy(p + 1, p + 2),
    "LKJCholesky": lambda p: D.LKJCholesky(3, p + 1),
    "Laplace": lambda p: D.Laplace(p, p),
    "LogNormal": lambda p: D.LogNormal(p, p),
    "LogisticNormal": lambda p: D.LogisticNormal(p, p),
    "LowRankMultivariateNormal": lambda p: D.LowRankMultivariateNormal(p, p[:, None], p),
    "MixtureSameFamily": lambda p: D.MixtureSameFamily(D.Categorical(p), normal(p)),
    "Multinomial": lambda p: D.Multinomial(5, p),
    "MultivariateNormal": lambda p: D.MultivariateNormal(p, scale_tril=p.diag()),
    "NegativeBinomial": lambda p: D.NegativeBinomial(5, p),
    "Normal": normal,
    "OneHotCategorical": D.OneHotCategorical,
    "OneHotCategoricalStraightThrough": D.OneHotCategoricalStraightThrough,
    "Pareto": lambda p: D.Pareto(p, p + 2),
    "Poisson": D.Poisson,
    "RelaxedBernoulli": lambda p: D.RelaxedBernoulli(p[0] + 2, p),
    "RelaxedOneHotCategorical": lambda p: D.RelaxedOneHotCategorical(p[0] + 2, p),
    "StudentT": lambda p: D.StudentT(p + 3, p, p),
    "TransformedDistribution": lambda p: D.TransformedDistribution(D.Normal(p, p), [D.TanhTransform()]),
    "Uniform": lambda p: D.Uniform(-p, p),
    "VonMises": lambda p: D.VonMises(p, p),
    "Weibull": lambda p: D.Weibull(p, p + 1),
    "Wishart": lambda p: D.Wishart(p.detach()[0] + 4, scale_tril=p.detach().diag()),
}
USES = {
    "sample": lambda make, p, value: make(p).sample((4000,)),
    "rsample": lambda make, p, value: make(p).rsample((4000,)),
    "log_prob": lambda make, p, value: make(p).log_prob(value),
    "entropy": lambda make, p, value: make(p).entropy(),
    "kl": lambda make, p, value: D.kl_divergence(make(p), make(p * 1.1)),
}


def test_every_distribution_is_tried():
    classes = {name for name, x in vars(D).items() if inspect.isclass(x) and issubclass(x, D.Distribution)}
    assert classes - DISTRIBUTIONS.keys() == {"Distribution", "ExponentialFamily"}


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_is_pytorchs(name, torch_device):
    make = DISTRIBUTIONS[name]
    value = make(torch.tensor([0.2, 0.4, 0.7])).sample((5,))

    def outcome(use, device):
        torch.manual_seed(0)
        p = torch.tensor([0.2, 0.4, 0.7], device=device, requires_grad=True)
        y = USES[use](make, p, value.to(device))
        gradients = torch.autograd.grad(y.sum(), p, materialize_grads=True) if y.requires_grad else ()
        return [x.detach().cpu() for x in (y, *gradients)]

    for use in USES:
        try:
            theirs = outcome(use, "cpu")
        except NotImplementedError:
            continue
        with ib.torch.mode():
            ours, on_the_cpu = outcome(use, torch_device), outcome(use, "cpu")
        torch.testing.assert_close(ours, on_the_cpu, rtol=0, atol=0)
        if "sample" in use:
            for quartile in theirs[0].float().quantile(torch.tensor([0.25, 0.5, 0.75]), 0):
                shares = ((x[0] <= quartile + 1e-6).float().mean(0) for x in (ours, theirs))
                torch.testing.assert_close(*shares, rtol=0, atol=0.05)
            assert all(x.isfinite().all() for x in ours)
        else:
            torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
