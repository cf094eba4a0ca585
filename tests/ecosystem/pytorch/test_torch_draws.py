"""Random ops: their distributions, and the draws at the ends of the range."""

import math

import pytest
import torch
import torch.nn.functional as F

import isobit as ib
import isobit.torch

HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def in_the_mode():
    torch.compiler.reset()
    torch.manual_seed(0)
    with ib.options(jit="auto"), ib.torch.mode():
        yield


def every_word_is(word, monkeypatch):
    """The extremes of a draw come once in 2^32."""

    def bits(key, shape, dtype=ib.uint32):
        return ib.full(shape, word * (2**32 + 1) if dtype == ib.uint64 else word, dtype=dtype, device=key.device)

    monkeypatch.setattr(ib.random, "bits", bits)


def test_sampling_skips_impossible_tokens(torch_device):
    weights = torch.full((32, 2**17), 1e-30, device=torch_device)
    weights[:, 7] = 1
    assert all((torch.multinomial(weights, 1) == 7).all() for _ in range(16))
    weights[:, 9] = 1
    assert all((torch.multinomial(weights, 2).sum(1) == 16).all() for _ in range(8))


def test_the_least_weight_comes_before_a_weight_of_zero(torch_device):
    weights = torch.tensor([0, 0, 1e-45, 3e38, 3e38], device=torch_device).expand(200, 5)
    assert torch.multinomial(weights, 3)[:, 2].unique().tolist() == [2]


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
@pytest.mark.parametrize("word", [0, 2**31 - 1, 2**31, 2**32 - 1])
def test_the_extremes_of_a_draw(dtype, word, monkeypatch, torch_device):
    every_word_is(word, monkeypatch)
    x = torch.empty(3, dtype=dtype, device=torch_device)
    assert 0 < x.exponential_()[0].item() < 17
    assert x.exponential_(1e38)[0].item() > 0
    assert 1 <= x.geometric_(0.5)[0].item() <= 25
    assert math.isfinite(x.float().cauchy_()[0].item())
    assert F.gumbel_softmax(x.new_tensor([0, -100, 0])).tolist() == pytest.approx([0.5, 0, 0.5])
    assert x.bernoulli_(1e-12).tolist() == torch.bernoulli(x.float() + 1e-12).tolist() == [0, 0, 0]
    assert x.bernoulli_(1).tolist() == F.dropout(x, 1e-12).tolist() == [1, 1, 1]
    assert set(torch.multinomial(x.new_tensor([0, 0, 1, 0, 2, 0]), 4, True).tolist()) <= {2, 4}


def test_a_log_normal_draw_does_not_round_to_zero():
    assert torch.empty(100, dtype=torch.float16).log_normal_(-18, 1).min().item() == 2**-24


def test_a_small_probability_has_32_bits(monkeypatch):
    every_word_is(5, monkeypatch)
    p = torch.tensor([5.25, 5.75]) * 2**-32
    assert torch.bernoulli(p).tolist() == [torch.empty(()).bernoulli_(each).item() for each in p.tolist()] == [0, 1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_exponential_draw_is_made_of_32_bits(dtype, monkeypatch):
    every_word_is(5, monkeypatch)
    assert torch.empty((), dtype=dtype).exponential_(2).item() == 2.75 * 2**-32


DISTRIBUTIONS = {
    "exponential": (lambda x, **by: x.exponential_(2, **by), lambda v: 1 - math.exp(-2 * v), [0.01, 0.3, 2]),
    "geometric": (lambda x, **by: x.geometric_(0.2, **by), lambda v: 1 - 0.8**v, [1, 2, 9]),
    "cauchy": (lambda x, **by: x.cauchy_(1, 2, **by), lambda v: 0.5 + math.atan((v - 1) / 2) / math.pi, [-30, 0, 1, 9]),
    "log_normal": (
        lambda x, **by: x.log_normal_(1, 0.5, **by),
        lambda v: (1 + math.erf((math.log(v) - 1) * math.sqrt(2))) / 2,
        [1, 3, 6],
    ),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_draw_has_its_distribution_on_every_device(name, dtype, any_torch_device):
    draw, cdf, places = DISTRIBUTIONS[name]
    x = draw(torch.empty(8000, dtype=dtype, device=any_torch_device), generator=torch.Generator().manual_seed(1))
    assert [(x <= v).float().mean().item() for v in places] == pytest.approx(list(map(cdf, places)), abs=0.02)
    torch.manual_seed(1)
    assert x.tolist() == draw(torch.empty(8000, dtype=dtype)).tolist()


def test_draws_with_replacement_follow_the_weights(any_torch_device):
    weights = torch.tensor(
        [[0, 1, 0, 3, 4, 0], [3e38, 0, 3e38, 0, 0, 0], [0, 0, 0, 0, 0, 1e-45]], device=any_torch_device
    )
    drawn = torch.multinomial(weights, 20_000, True)
    shares = F.one_hot(drawn, 6).float().mean(1)
    assert shares.flatten().tolist() == pytest.approx(
        F.normalize(weights.double(), 1, eps=0).flatten().tolist(), abs=0.01
    )
    assert not shares[weights == 0].any()
    torch.manual_seed(0)
    assert torch.multinomial(weights.cpu(), 20_000, True).tolist() == drawn.tolist()
    torch.manual_seed(0)
    assert torch.multinomial(weights[0], 20_000, True).tolist() == drawn[0].tolist()
    assert torch.multinomial(weights[0, 1:2], 3, True).tolist() == [0, 0, 0]


def test_small_weights_after_a_large_one_are_drawn(torch_device):
    """A running sum in float32 would give most of them no share. Draws times classes would be 2^39."""
    weights = torch.full((2**21 + 1,), 2.0**-26, device=torch_device)
    weights[0] = 1
    drawn = torch.multinomial(weights, 2**18, True)
    small = drawn[drawn > 0]
    assert small.numel() / 2**18 == pytest.approx(1 / 33, rel=0.05)
    assert torch.bincount(small % 8).min().item() > small.numel() / 10


def test_compiled_draws_are_the_modes(torch_device):
    def draws(weights):
        x = torch.empty_like(weights)
        return (
            *(torch.multinomial(weights, count, again) for count, again in [(1, False), (3, False), (9, True)]),
            *(draw(x.clone()) for draw, _, _ in DISTRIBUTIONS.values()),
            torch.bernoulli(weights),
            torch.normal(x, weights),
        )

    weights, results = torch.rand(4, 30, device=torch_device), []
    for function in (draws, torch.compile(draws, backend="isobit", fullgraph=True)):
        torch.manual_seed(1)
        results.append([x.tolist() for x in function(weights)])
    assert results[0] == results[1]
