"""Reinforcement learning: the example's gap between sampler and trainer, and TRL's GRPOTrainer."""

import importlib
import re
import string
from types import SimpleNamespace

import grpo
import pytest
import tokenizers
import torch
import transformers
from accelerate.state import AcceleratorState
from support.arrays import assert_same_bits
from support.sources import examples_in
from tensors import as_array, normal

import isobit as ib
import isobit.torch

pytestmark = pytest.mark.usefixtures("afresh")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny random Llama, whose tokens are words and letters."""
    path = tmp_path_factory.mktemp("llama")
    words = ["<pad>", "<end>", *sorted({*" ".join(grpo.QUESTIONS).split(), *string.ascii_lowercase[:8]})]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<pad>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, pad_token="<pad>", eos_token="<end>", chat_template="{{ messages[0].content }}"
    ).save_pretrained(path)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(words), num_hidden_layers=1, pad_token_id=0, eos_token_id=1, initializer_range=0.2, **sizes
    )
    with isobit.torch.mode():
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(path)
    return str(path)


@pytest.mark.parametrize("steps", [3, pytest.param(20, marks=pytest.mark.exhaustive)])
def test_the_gap_is_zero_at_each_step(folder, torch_device, steps, capsys):
    def printed(device, library, steps=steps):
        sizes = f"--steps {steps} --tokens 3 --prompts 2 --learning-rate 3e-3"
        grpo.main([folder, "--device", device, "--only", library, *sizes.split()])
        return capsys.readouterr().out

    own = printed(torch_device, "isobit")
    assert re.findall(r"gap (\S+)", own) == ["0"] * steps
    assert own.split()[-1] != printed(torch_device, "isobit", 0).split()[-1], "the weights have not changed"
    assert "gap" in printed(torch_device, "pytorch", 1)
    if steps == 20:
        rewards = [float(each) for each in re.findall(r"reward (\S+)", own)]
        assert sum(rewards[-2:]) > sum(rewards[:2])
    if torch_device != "cpu":
        assert printed("cpu", "isobit") == own


def trained_by_trl(folder, output, device, padding):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    # It remembers the device of the last run.
    AcceleratorState._reset_state(reset_partial_state=True)
    arguments = trl.GRPOConfig(
        output,
        max_steps=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        num_generations=4,
        max_completion_length=4,
        learning_rate=1e-2,
        beta=0.04,
        use_cpu=device == "cpu",
        disable_tqdm=True,
        report_to="none",
    )
    arguments.pad_to_multiple_of = padding
    with isobit.torch.mode(ordering="hopper"):
        trainer = trl.GRPOTrainer(
            folder,
            reward_funcs=lambda completions, **_: [grpo.reward(text) for text in completions],
            args=arguments,
            train_dataset=datasets.Dataset.from_dict({"prompt": grpo.QUESTIONS}),
        )
        before = isobit.torch.digest(trainer.model)
        trainer.train()
    assert isobit.torch.digest(trainer.model) != before
    return isobit.torch.digest(trainer.model)


def test_trl_gives_the_same_weights_twice(folder, tmp_path, torch_device):
    """TRL's default for the padding is "auto" on an H100, and None on a CPU."""
    assert trained_by_trl(folder, tmp_path, torch_device, "auto") == trained_by_trl(folder, tmp_path, "cpu", None)


def test_trl_takes_no_path_of_a_gpu_in_the_mode():
    utils, chunked = (pytest.importorskip(f"trl.{name}") for name in ("trainer.utils", "kernels.chunked_logprob"))
    logits = SimpleNamespace(device=torch.device("cuda"), dtype=torch.float32, ndim=1, shape=[5], stride=lambda _: 1)
    assert utils._supports_trl_loss_kernel(logits) and "cpu" not in chunked._MM_OUT_DTYPE_DEVICES
    with isobit.torch.mode():
        assert not utils._supports_trl_loss_kernel(logits) and "cpu" in chunked._MM_OUT_DTYPE_DEVICES
        for module in (utils, chunked, importlib.import_module("trl.trainer.distillation_trainer")):
            assert not module._use_triton(logits.device)


@pytest.mark.parametrize(("function", "batch"), [(torch.addmm, ()), (torch.baddbmm, (2,))])
def test_a_product_of_16_bits_is_added_to_float32(function, batch, torch_device):
    """That is how TRL sums the gradient of a large vocabulary."""

    def added(total, a, b, **out):
        return function(total, a, b, out_dtype=torch.float32, alpha=2, **out)

    total, a = normal(*batch, 3, 3).to(torch_device), normal(*batch, 3, 40).to(torch_device, torch.bfloat16)
    sums = ib.matmul(as_array(a), as_array(a).mT, dtype=ib.float32, ordering="hopper")
    expected = sums * 2 + as_array(total)
    with isobit.torch.mode(ordering="hopper"):
        results = added(total, a, a.mT), torch.compile(added, fullgraph=True)(total, a, a.mT)
        added(total, a, a.mT, out=total)
    for result in (*results, total):
        assert_same_bits(as_array(result), expected)


def test_the_examples_of_the_manual(capsys):
    for example in examples_in("docs/rl.md"):
        if "print(" in example:
            exec(example, {})
            assert capsys.readouterr().out == example.rpartition("  # ")[2]


@pytest.mark.exhaustive
@pytest.mark.parametrize("autocasts", [False, True])
def test_a_compiled_trainer_has_no_gap_to_a_sampler_on_another_device(folder, torch_device, autocasts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    prompts = tokenizer(grpo.QUESTIONS, padding=True, return_tensors="pt")
    with isobit.torch.mode(ordering="hopper"):
        dtype = torch.float32 if autocasts else torch.bfloat16
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        with torch.autocast("cpu", enabled=autocasts):
            rollouts = [grpo.Rollout(*(x.to(torch_device) for x in each)) for each in grpo.sample(model, prompts, 2, 4)]
        with torch.autocast(torch_device, enabled=autocasts):
            trained = grpo.score(torch.compile(model.to(torch_device)), rollouts)
    assert torch.equal(trained, torch.cat([each.log_probabilities for each in rollouts]))
