"""Unchanged models of the transformers library."""

import contextlib
import hashlib
import itertools

import pytest
import torch
import transformers
from support.devices import TORCH_DEVICES

import isobit as ib
import isobit.torch

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]
SIZES = {"vocab_size": 101, "bos_token_id": 0, "eos_token_id": 0, "num_hidden_layers": 2, "hidden_size": 48}
CONFIGS = {
    "gpt2": transformers.GPT2Config(num_attention_heads=3, **SIZES),
    "llama": transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, intermediate_size=80, **SIZES),
}
LOGITS = {"gpt2": "b4084eabdad43862", "llama": "609963d92fff7d79"}
TRAINED = {"gpt2": "2ecf02b09d3115b3", "llama": "79baa322286c4286"}


@pytest.fixture(params=CONFIGS)
def name(request):
    torch.compiler.reset()
    with ib.options(jit="auto"):
        yield request.param


def seeded(name, device):
    with ib.torch.mode():
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(CONFIGS[name]).to(device).eval()


def digest(*tensors):
    return hashlib.sha256(
        b"".join(x.detach().cpu().contiguous().view(torch.uint8).numpy().tobytes() for x in tensors)
    ).hexdigest()[:16]


def batch(rows, side, device):
    def padded(row):
        padding = [0] * (max(map(len, rows)) - len(row))
        return padding + row if side == "left" else row + padding

    return {
        "input_ids": torch.tensor([padded(row) for row in rows], device=device),
        "attention_mask": torch.tensor([padded([1] * len(row)) for row in rows], device=device),
        "position_ids": torch.tensor([padded(list(range(len(row)))) for row in rows], device=device),
    }


def logits_in_a_batch(model, side, device):
    inputs = batch([list(range(1, 38)), PROMPT, [7, 7]], side, device)
    logits = model(**inputs).logits[1]
    return logits[-len(PROMPT) :] if side == "left" else logits[: len(PROMPT)]


def test_a_prompt_has_one_digest(name, any_torch_device):
    model, ids = seeded(name, any_torch_device), torch.tensor([PROMPT], device=any_torch_device)
    with torch.no_grad(), ib.torch.mode():
        first = model(ids[:, :7])
        ways = {
            "alone": model(ids).logits,
            "left": logits_in_a_batch(model, "left", any_torch_device),
            "right": logits_in_a_batch(model, "right", any_torch_device),
            "cached": torch.cat([first.logits, model(ids[:, 7:], past_key_values=first.past_key_values).logits], 1),
        }
    assert {way: digest(logits) for way, logits in ways.items()} == dict.fromkeys(ways, LOGITS[name])
    torch.testing.assert_close(ways["alone"], model(ids).logits)


def test_compiling_fuses_and_changes_no_bit(name, torch_device):
    model, ids = seeded(name, torch_device), torch.tensor([PROMPT], device=torch_device)
    compiled = torch.compile(model, backend="isobit", fullgraph=True)

    def launches(call):
        call(ids)
        before = ib.stats().launches
        assert digest(call(ids).logits) == LOGITS[name]
        return ib.stats().launches - before

    with torch.no_grad():
        fused = launches(compiled)
        assert digest(logits_in_a_batch(compiled, "left", torch_device)) == LOGITS[name]
        with ib.torch.mode():
            assert fused < 0.7 * launches(model)


@pytest.mark.parametrize("wrong", ["input_ids", "labels"])
def test_a_replay_checks_its_indices_before_any_product(name, torch_device, wrong):
    model, ids = seeded(name, torch_device), torch.tensor([PROMPT], device=torch_device)
    model.loss_type = "ForCausalLM"
    compiled = torch.compile(model, backend="isobit", fullgraph=True)
    inputs = {"input_ids": ids, "labels": ids.clone(), "use_cache": False}
    loss = compiled(**inputs).loss
    with ib.profile() as launched, pytest.raises(IndexError, match=r"10\d is out of range"):
        compiled(**inputs | {wrong: ids + 100})
    # A GPU is given the rest of the graph without waiting for the checks.
    assert torch_device == "cuda" or not [row.name for row in launched.kernels if "matmul" in row.name]
    assert torch.equal(compiled(**inputs).loss, loss)


def trained(model, device, steps=10, forward=None):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    inputs = batch([PROMPT, PROMPT[::-2]], "right", device)
    torch.manual_seed(1)
    losses = []
    for _ in range(steps):
        loss = (model if forward is None else forward)(**inputs, labels=inputs["input_ids"], use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    ("name", "any_torch_device"),
    [
        *itertools.product(CONFIGS, TORCH_DEVICES),
        ("gpt2", "interp-warp32"),
        pytest.param("llama", "interp-warp32", marks=pytest.mark.exhaustive),
    ],
    indirect=True,
)
def test_ten_steps_of_adamw(name, any_torch_device):
    model = seeded(name, any_torch_device).train()
    with ib.torch.mode():
        losses = trained(model, any_torch_device)
    assert digest(*model.parameters()) == TRAINED[name]
    assert losses[-1] < losses[0] / 2


def test_compiled_training_gives_the_same_weights(name, torch_device):
    model = seeded(name, torch_device).train()
    with ib.torch.mode():
        trained(model, torch_device, forward=torch.compile(model, backend="isobit"))
    assert digest(*model.parameters()) == TRAINED[name]


def test_training_follows_pytorchs(name):
    def losses(context):
        model = seeded(name, "cpu")
        with context:
            return trained(model, "cpu", 4)

    assert losses(ib.torch.mode()) == pytest.approx(losses(contextlib.nullcontext()), rel=1e-4)


def test_generation(name, torch_device):
    model, inputs = seeded(name, torch_device), batch([PROMPT, [7, 7]], "left", torch_device)
    del inputs["position_ids"]
    with ib.torch.mode():
        tokens = model.generate(**inputs, max_new_tokens=4, pad_token_id=0)
    assert tokens.tolist() == model.generate(**inputs, max_new_tokens=4, pad_token_id=0).tolist()


def test_autocast_and_a_static_cache(name, torch_device):
    """On a GPU, transformers compiles the steps of `generate` by itself."""

    def results(device, **how):
        model, ids = seeded(name, device), torch.tensor([PROMPT], device=device)
        with ib.torch.mode():
            with torch.autocast(device, torch.bfloat16):
                logits = model(ids).logits
            steps = model.generate(ids, max_new_tokens=3, output_logits=True, return_dict_in_generate=True, **how)
        return digest(logits), digest(*steps.logits)

    compile_config = transformers.CompileConfig()
    compile_config._compile_all_devices = True
    assert results(torch_device, cache_implementation="static", compile_config=compile_config) == results("cpu")
