"""The examples' models, small and with seeded weights."""

import math
import subprocess

import numpy as np
import pytest
from gpt2 import GPT2, generate
from support.arrays import assert_same_bits
from support.paths import BUILD
from support.seeded_gpt2 import WAYS, prompt_logits, seeded_weights

import isobit as ib

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5]
DIGESTS = {"tree": "cebf1f03189999b5", "hopper": "e10738678b2e3626"}


def small_gpt2(device, ordering="tree"):
    weights = seeded_weights("cpu", layers=2, width=72, words=101, context=128)
    return GPT2({name: x.to_device(device) for name, x in weights.items()}, 3, ordering)


@pytest.mark.parametrize("ordering", DIGESTS)
@pytest.mark.exhaustive_on_opencl
def test_the_logits_are_the_same_on_every_device(device, ordering):
    assert ib.digest(prompt_logits(small_gpt2(device, ordering), PROMPT))[:16] == DIGESTS[ordering]


@pytest.mark.parametrize("ordering", ["tree", pytest.param("hopper", marks=pytest.mark.slow)])
@pytest.mark.exhaustive_on_opencl
def test_a_prompt_has_one_digest(compiled_device, ordering):
    model = small_gpt2(compiled_device, ordering)
    digests = {name: ib.digest(prompt_logits(model, PROMPT, **way))[:16] for name, way in WAYS.items()}
    assert digests == dict.fromkeys(WAYS, DIGESTS[ordering])


def normalised(x, weights, name, eps):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(centred.var(-1, keepdims=True) + eps) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attended(q, k, v, heads, mask=0):
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (q, k, v))
    e = np.exp(q @ k.mT / np.sqrt(q.shape[-1]) + mask)
    return (e @ v / e.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(q.shape[1], -1)


def test_the_model_is_gpt2():
    model = small_gpt2("cpu")
    w = {name: np.asarray(x, np.float64) for name, x in model.weights.items()}

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][PROMPT] + w["wpe.weight"][: len(PROMPT)]
    for h in ("h.0", "h.1"):
        qkv = np.split(linear(normalised(x, w, f"{h}.ln_1", 1e-5), f"{h}.attn.c_attn"), 3, -1)
        x = x + linear(attended(*qkv, 3, np.triu(np.full((len(x), len(x)), -np.inf), 1)), f"{h}.attn.c_proj")
        y = linear(normalised(x, w, f"{h}.ln_2", 1e-5), f"{h}.mlp.c_fc")
        x = x + linear(y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{h}.mlp.c_proj")
    np.testing.assert_allclose(
        prompt_logits(model, PROMPT), normalised(x, w, "ln_f", 1e-5) @ w["wte.weight"].T, atol=1e-5
    )


@pytest.mark.parametrize("seed", [None, 1])
def test_generating_gives_the_logits_of_a_full_prefill(seed):
    model = small_gpt2("cpu")
    tokens, logits = zip(*generate(model, PROMPT, 4, seed), strict=True)
    assert_same_bits(ib.concat(logits), prompt_logits(model, [*PROMPT, *tokens[:-1]])[-4:])


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_a_new_length_compiles_nothing_once_its_class_is_warm(compiled_device):
    def kernels_made(lengths):
        before = ib.stats()
        for length in lengths:
            ib.eval(prompt_logits(model, [7] * length))
        return ib.stats().compiles + ib.stats().cache_hits - before.compiles - before.cache_hits

    model = small_gpt2(compiled_device)
    kernels_made([33, 64])
    assert kernels_made(range(34, 64)) == 0


def test_the_cpp_example_embeds_a_sentence(tmp_path):
    layer = "encoder.layer.0."
    shapes = {f"embeddings.{name}_embeddings.weight": (20, 64) for name in ("word", "position", "token_type")}
    matrices = dict.fromkeys(["self.query", "self.key", "self.value", "output.dense"], (64, 64))
    matrices = {f"attention.{name}": shape for name, shape in matrices.items()}
    for name, shape in (matrices | {"intermediate.dense": (80, 64), "output.dense": (64, 80)}).items():
        shapes |= {f"{layer}{name}.weight": shape, f"{layer}{name}.bias": shape[:1]}
    for name in ("embeddings.", f"{layer}attention.output.", f"{layer}output."):
        shapes |= {f"{name}LayerNorm.weight": (64,), f"{name}LayerNorm.bias": (64,)}
    rng = np.random.default_rng(0)
    w = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    ib.save(tmp_path / "model.safetensors", {name: ib.asarray(x) for name, x in w.items()})

    def linear(x, name):
        return x @ w[f"{layer}{name}.weight"].T + w[f"{layer}{name}.bias"]

    words, positions, types = (w[name].astype(np.float64) for name in list(w)[:3])
    x = normalised(words[PROMPT] + positions[: len(PROMPT)] + types[0], w, "embeddings.LayerNorm", 1e-12)
    mixed = attended(*(linear(x, f"attention.self.{name}") for name in ("query", "key", "value")), 2)
    x = normalised(x + linear(mixed, "attention.output.dense"), w, f"{layer}attention.output.LayerNorm", 1e-12)
    y = linear(x, "intermediate.dense")
    y = y / 2 * (1 + np.vectorize(math.erf)(y / np.sqrt(2)))
    mean = normalised(x + linear(y, "output.dense"), w, f"{layer}output.LayerNorm", 1e-12).mean(0)

    program = BUILD / "examples/isobit_minilm"
    printed = subprocess.check_output([program, tmp_path / "model.safetensors", *map(str, PROMPT)], text=True)
    np.testing.assert_allclose(np.array(printed.split(), float), mean / np.linalg.norm(mean), atol=1e-5)
