"""A seed for each sequence: a row's samples are the same in any row of any batch, on every device, and compiled."""

import threading

import numpy as np
import pytest
import torch
import transformers
from tensors import normal
from torch.utils.checkpoint import checkpoint

import isobit as ib
import isobit.torch
from isobit.torch import sequence_seeds

pytestmark = pytest.mark.usefixtures("afresh")
WEIGHTS = normal(6, 300).exp()
SEEDS = [5, 6, -1, 2**64 - 2, 0, 77]
DRAWS = {
    "one": lambda weights: torch.multinomial(weights, 1),
    "without replacement": lambda weights: weights.multinomial(4),
    "with replacement": lambda weights: torch.multinomial(weights, 4, replacement=True),
    "Categorical": lambda weights: torch.distributions.Categorical(logits=weights.log()).sample(),
    "out": lambda weights: torch.multinomial(weights, 1, out=weights.new_empty(0, dtype=torch.long)),
}


def drawn(draw, weights, seeds, steps=3, **options):
    with sequence_seeds(seeds, **options):
        return torch.stack([draw(weights) for _ in range(steps)], 1).cpu()


@pytest.mark.parametrize("name", DRAWS)
def test_a_row_is_the_same_in_any_batch(name, any_torch_device):
    draw, weights = DRAWS[name], WEIGHTS.to(any_torch_device)
    whole, rows = drawn(draw, WEIGHTS, SEEDS), [4, 2, 3]
    assert torch.equal(drawn(draw, weights[rows], [SEEDS[i] for i in rows]), whole[rows])
    with sequence_seeds(SEEDS[1:2]):
        assert torch.equal(draw(weights[1]).cpu(), whole[1, 0])
    assert not torch.equal(whole[:, 0], whole[:, 1])


def test_the_keys_are_those_of_the_manual():
    samples = drawn(DRAWS["one"], WEIGHTS, SEEDS[:2], start=[3, 2**64 - 1])
    for row, step in np.ndindex(6, 3):
        first = ib.random.bits(ib.random.key(SEEDS[row // 3]), 3, dtype=ib.uint64)[row % 3].item()
        key = ib.random.key((first + [3, -1][row // 3] + step) % 2**64)
        assert samples[row, step].item() == ib.random.categorical(key, ib.log(ib.asarray(WEIGHTS[row]))).item()


def test_neighbouring_seeds_and_steps_are_independent():
    samples = drawn(DRAWS["one"], torch.ones(4000, 4), torch.arange(2000), steps=2).view(2000, 2, 2)
    for a, b in [(samples[1:, 0, 0], samples[:-1, 0, 0]), samples[:, 0].T, samples[:, :, 0].T]:
        counts = torch.bincount(a * 4 + b, minlength=16)
        # Chi-squared with 15 degrees of freedom is above 45 once in 10,000 times.
        assert ((counts - 125.0).square() / 125).sum() < 45


def test_a_sequence_can_go_on_in_another_batch():
    whole = drawn(DRAWS["one"], WEIGHTS, SEEDS)
    later = drawn(DRAWS["one"], WEIGHTS[[5, 0]], np.array([77, 5]), steps=1, start=torch.tensor([2, 1]))
    assert later.flatten().tolist() == [whole[5, 2].item(), whole[0, 1].item()]


def test_compiled_draws_are_the_modes_and_need_no_new_graph(torch_device):
    def step(weights):
        torch.multinomial(weights, 1)
        return torch.cat([torch.multinomial(weights * 2, 1), weights.multinomial(2, True)], 1)

    weights, compiled = WEIGHTS.to(torch_device), torch.compile(step, backend="isobit", fullgraph=True)
    torch.manual_seed(1)
    unseeded = compiled(weights)
    with torch.compiler.set_stance("fail_on_recompile"):
        for seeds in (SEEDS, SEEDS[::-1], SEEDS[:2]):
            assert torch.equal(drawn(compiled, weights, seeds), drawn(step, WEIGHTS, seeds))
    torch.manual_seed(1)
    assert torch.equal(compiled(weights), unseeded)


def test_a_compiled_function_can_open_the_block():
    compiled = torch.compile(lambda weights: drawn(DRAWS["one"], weights * 2, SEEDS), backend="isobit")
    assert torch.equal(compiled(WEIGHTS), drawn(DRAWS["one"], WEIGHTS * 2, SEEDS))


@pytest.mark.parametrize("way", ["reentrant", "plain", "compiled"])
def test_a_checkpoint_draws_again_what_it_drew(way):
    def pick(weights):
        return weights.gather(1, torch.multinomial(weights, 1)).square()

    def checkpointed(weights):
        return checkpoint(pick, weights, use_reentrant=way == "reentrant")

    gradients = []
    for function in (pick, torch.compile(checkpointed) if way == "compiled" else checkpointed):
        weights = WEIGHTS.clone().requires_grad_()
        with sequence_seeds(SEEDS):
            loss = (function(weights) + function(weights)).sum()
        loss.backward()
        gradients.append(weights.grad)
    assert torch.equal(*gradients)


def test_other_generators_and_threads_are_left_alone():
    def with_a_generator():
        return torch.multinomial(WEIGHTS, 1, generator=torch.Generator().manual_seed(3))

    def in_the_mode():
        with isobit.torch.mode():
            results.append(torch.rand(1))

    state, results = torch.get_rng_state(), []
    with sequence_seeds([1]):
        torch.multinomial(WEIGHTS, 1)
        own = with_a_generator()
        assert torch.equal(torch.get_rng_state(), state)
        (thread := threading.Thread(target=in_the_mode)).start()
        thread.join()
    with isobit.torch.mode():
        assert torch.equal(own, with_a_generator()) and results


def test_what_cannot_keep_the_promise_raises():
    with sequence_seeds([1, 2, 3, 4]):
        with pytest.raises(RuntimeError, match=r"multinomial: .* 4 seeds, and the weights have 6 rows"):
            torch.multinomial(WEIGHTS, 1)
        with pytest.raises(RuntimeError, match="multinomial: a weight is -1"):
            torch.multinomial(-torch.ones(4, 2), 1)
        for draw in (torch.rand_like, torch.nn.Dropout(), torch.compile(lambda x: x / x.clone().exponential_())):
            with pytest.raises(RuntimeError, match="only multinomial has a seed for each row"):
                draw(WEIGHTS)
    for seeds in (3, [0.5], [[1]], torch.ones(2)):
        with pytest.raises(TypeError, match="an integer for each sequence"):
            sequence_seeds(seeds)
    for seeds, start, message in [([], 0, "0 seeds"), ([1], [0, 0], "2 starts"), ([2**64], 0, "64 bits")]:
        with pytest.raises(ValueError, match=message):
            sequence_seeds(seeds, start=start)


PROMPTS = {7: [3, 9, 4, 1, 8], 8: [5, 2], 9: [6, 6, 7]}


def answers(device, seeds, copies, **options):
    """By seed. The model ends some of them early."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=24, pad_token_id=0, initializer_range=0.2, **sizes)
    width = max(len(PROMPTS[seed]) for seed in seeds)
    ids = torch.tensor([[0] * (width - len(PROMPTS[seed])) + PROMPTS[seed] for seed in seeds], device=device)
    options |= {"do_sample": True, "max_new_tokens": 5, "top_k": 12, "top_p": 0.9, "temperature": 1.5}
    with isobit.torch.mode(ordering="hopper"):
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config).to(device, torch.bfloat16).eval()
        with sequence_seeds(seeds):
            rows = model.generate(ids, attention_mask=ids != 0, num_return_sequences=copies, **options)[:, width:]
    rows = torch.nn.functional.pad(rows, (0, 5 - rows.shape[1])).view(len(seeds), copies, 5)
    return dict(zip(seeds, rows.tolist(), strict=True))


def test_generate_gives_a_prompt_one_text(torch_device):
    expected = answers("cpu", [7, 8, 9], 2)
    assert all(first != second for first, second in expected.values())
    assert answers(torch_device, [8], 1) == {8: expected[8][:1]}
    # On a GPU, transformers compiles the step for a static cache.
    assert answers(torch_device, [9, 8, 7], 2, cache_implementation="static") == expected
