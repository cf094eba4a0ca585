"""The attention of unchanged models of the transformers library: windows, padding, packing and caches."""

import copy
import importlib
import inspect
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers

import isobit as ib
import isobit.torch
from isobit.torch._transformers.attention import extras_of

pytestmark = pytest.mark.usefixtures("afresh")

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
MIXED = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 6},
    "gemma2": {**MIXED, "attn_logit_softcapping": 0.1, "attn_implementation": "eager"},
    "gemma3_text": MIXED,
    "gpt_oss": {**MIXED, "num_local_experts": 4, "num_experts_per_tok": 2},
}
ORDERS = [(torch.float32, "tree"), (torch.bfloat16, "hopper")]
TOKENS = torch.arange(21)[None] * 37 % 97 + 1


def seeded(family, device="cpu", dtype=torch.float32, **settings):
    settings = {**SIZES, "initializer_range": 0.2, **FAMILIES.get(family, {}), **settings}
    config = transformers.AutoConfig.for_model(family, vocab_size=99, num_hidden_layers=2, pad_token_id=0, **settings)
    with ib.torch.mode():
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config).to(device, dtype).eval()


def through_a_cache(model, tokens, cache, pads=0):
    """A prefill, a chunk and then single tokens, after some padding."""
    ids = torch.nn.functional.pad(tokens, (pads, 0))
    positions, logits = ((ids != 0).cumsum(1) - 1).clamp(min=0), []
    ends = [pads + end for end in (-pads, 4, 18, 19, 20, 21)]
    for part in map(slice, ends, ends[1:]):
        mask = (ids != 0)[:, : part.stop] if pads else None
        logits.append(model(ids[:, part], mask, positions[:, part], cache).logits)
    return torch.cat(logits, 1)[:, pads:]


@pytest.mark.parametrize(("dtype", "ordering"), ORDERS, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_has_one_digest(family, torch_device, dtype, ordering):
    model, tokens = seeded(family, torch_device, dtype), TOKENS.to(torch_device)
    with torch.no_grad(), ib.torch.mode(ordering=ordering):
        expected = seeded(family, "cpu", dtype)(TOKENS).logits
        positions = torch.tensor([[*range(5), *range(21)]], device=torch_device)
        ways = {
            "prefill": model(tokens).logits,
            "packed": model(torch.cat([tokens[:, 9:14], tokens], 1), position_ids=positions, use_cache=False).logits[
                :, 5:
            ],
            "dynamic cache": through_a_cache(model, tokens, transformers.DynamicCache(config=model.config)),
            "static cache, padded": through_a_cache(model, tokens, transformers.StaticCache(model.config, 30), pads=3),
        }
    # Some releases' GPT-OSS does not look for packed sequences, on PyTorch either.
    if '"position_ids": position_ids' not in inspect.getsource(type(model.model)) and family == "gpt_oss":
        del ways["packed"]
    assert [way for way, logits in ways.items() if not torch.equal(logits.cpu(), expected)] == []
    if dtype == torch.float32:
        torch.testing.assert_close(expected, seeded(family)(TOKENS).logits, atol=1e-4, rtol=1e-4)


def gradients(model, ids, **inputs):
    logits = model(ids, use_cache=False, **inputs).logits[:, :21]
    return torch.autograd.grad(logits.float().square().sum(), list(model.parameters()))


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_gradients_are_pytorchs_and_the_same_compiled(family):
    model = seeded(family, experts_implementation="batched_mm" if family == "gpt_oss" else None)
    with ib.torch.mode():
        own = gradients(model, TOKENS)
        compiled = gradients(torch.compile(model, fullgraph=True), TOKENS)
    torch.testing.assert_close(own, gradients(model, TOKENS), atol=1e-2, rtol=1e-3)
    assert all(map(torch.equal, own, compiled))


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_padding_changes_no_gradient_of_grouped_heads(family, torch_device):
    model, ids = seeded(family, torch_device, torch.bfloat16), torch.nn.functional.pad(TOKENS, (0, 2)).to(torch_device)
    with ib.torch.mode():
        assert all(map(torch.equal, gradients(model, ids, attention_mask=ids != 0), gradients(model, ids[:, :21])))


def test_a_long_window_makes_no_mask():
    model, tokens = seeded("mistral"), torch.ones(1, 6000, dtype=torch.long)
    with torch.no_grad(), ib.torch.mode(), ib.profile() as launched:
        model.model(tokens, attention_mask=tokens)
    most_bytes = max(row.gigabytes_per_second * 1e9 * row.mean for row in launched.kernels)
    assert most_bytes < 6000**2 / 4


def test_a_compiled_model_takes_masks_from_outside_its_graph():
    model = seeded("gemma3_text")
    options = {"max_new_tokens": 3, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with ib.torch.mode():
        expected = model.generate(TOKENS, **options).logits
        model.forward = torch.compile(model.forward, fullgraph=True)
        assert all(map(torch.equal, model.generate(TOKENS, cache_implementation="static", **options).logits, expected))


def test_a_graph_makes_no_mask():
    model, tokens = seeded("mistral"), torch.ones(1, 3000, dtype=torch.long)
    with torch.no_grad(), ib.torch.mode(), ib.profile() as launched:
        torch.compile(model.model, fullgraph=True)(tokens, use_cache=False)
    assert max(row.gigabytes_per_second * 1e9 * row.mean for row in launched.kernels) < 3000**2 / 4


def test_a_model_that_reads_its_mask_with_a_static_cache():
    model = seeded("gemma2")

    def second_call():
        cache = transformers.StaticCache(model.config, 10)
        model(TOKENS[:, :3], past_key_values=cache)
        return model(TOKENS[:, 3:5], past_key_values=cache, output_attentions=True).logits

    with torch.no_grad():
        expected = second_call()
        with ib.torch.mode():
            torch.testing.assert_close(second_call(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("way", ["plain", "compiled", "graph break"])
def test_a_change_to_a_mask_counts(way):
    model = seeded("llama", attn_implementation="eager")

    def with_a_prefix():
        mask = transformers.masking_utils.create_causal_mask(model.config, torch.zeros(1, 21, 1), None, None)
        mask[..., :4, :4] = 0
        if way == "graph break":
            torch._dynamo.graph_break()
        return model(TOKENS, mask, use_cache=False).logits

    with torch.no_grad():
        expected = with_a_prefix()
        with ib.torch.mode():
            own = (with_a_prefix if way == "plain" else torch.compile(with_a_prefix))()
    torch.testing.assert_close(own, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_compiled_step_past_the_window(breaks):
    model = seeded("mistral")
    with torch.no_grad(), ib.torch.mode():
        expected, cache = model(TOKENS).logits[:, -4:], model(TOKENS[:, :-4]).past_key_values
        if breaks:
            model.model.rotary_emb.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
        step = torch.compile(model, fullgraph=not breaks)
        logits = [step(TOKENS[:, i : i + 1], past_key_values=cache).logits for i in range(17, 21)]
    assert torch.equal(torch.cat(logits, 1), expected)


def test_reading_the_masks_changes_no_bit():
    model, read = seeded("mistral"), []
    with torch.no_grad(), ib.torch.mode():
        expected = model(TOKENS).logits
        model.model.layers[0].register_forward_pre_hook(
            lambda _, args, kwargs: read.append(copy.deepcopy(kwargs["attention_mask"].detach()).tolist()),
            with_kwargs=True,
        )
        assert torch.equal(through_a_cache(model, TOKENS, transformers.DynamicCache(config=model.config), 3), expected)
    assert read[0][0][0][4] == [False] * 3 + [True] * 2 + [False] * 2


def test_holes_in_the_padding_and_the_weights_themselves():
    model, mask = seeded("gemma2"), (TOKENS % 4 != 0) | (torch.arange(21) == 0)
    expected = model(TOKENS, mask, output_attentions=True)
    with ib.torch.mode():
        torch.testing.assert_close(model(TOKENS, mask).logits, expected.logits, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(model(TOKENS, mask, output_attentions=True).attentions, expected.attentions)


def test_an_encoder_and_a_decoder_with_biases():
    config = transformers.T5Config(vocab_size=99, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model, padded = transformers.T5Model(config).eval(), torch.nn.functional.pad(TOKENS, (3, 0))
    with ib.torch.mode():
        alone = model(TOKENS, decoder_input_ids=TOKENS[:, :5]).last_hidden_state
        torch.testing.assert_close(model(padded, padded != 0, TOKENS[:, :5]).last_hidden_state, alone)
    torch.testing.assert_close(alone, model(TOKENS, decoder_input_ids=TOKENS[:, :5]).last_hidden_state)


@pytest.mark.parametrize("family", ["bert", "gpt2", "vit", "llama4", "gemma2", "gpt_oss"])
def test_an_eager_function_that_is_replaced_is_the_usual_formula(family):
    eager = importlib.import_module(f"transformers.models.{family}.modeling_{family}").eager_attention_forward
    module = SimpleNamespace(num_key_value_groups=1, head_dim=4, training=False, sinks=torch.randn(2))
    arguments = (module, *torch.randn(3, 1, 2, 5, 4), torch.randn(1, 1, 5, 5))
    options = {"scaling": 0.7, "dropout": 0.5, "softcap": 1.5}
    assert extras_of(eager) is not None
    with ib.torch.mode():
        own = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS.get_interface("eager", eager)(*arguments, **options)
    assert own[1] is None
    torch.testing.assert_close(own[0], eager(*arguments, **options)[0])


def test_transformers_may_be_imported_later():
    program = """
import sys, isobit.torch
assert "transformers" not in sys.modules
isobit.torch.enable()
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as functions
assert functions.get_interface("sdpa", None) is not functions["sdpa"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
