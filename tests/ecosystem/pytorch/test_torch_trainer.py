"""transformers' Trainer with its defaults, under bfloat16 autocast, with dropout, checkpointing and clipping."""

import random

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState

import isobit.torch

pytestmark = pytest.mark.usefixtures("afresh")
SIZES = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16, "vocab_size": 61}


def examples():
    """Each counts up in steps of its own, so there is something to learn."""
    draw = random.Random(0).randrange
    rows = [[(start + step * i) % 61 for i in range(12)] for start, step in ((draw(61), draw(1, 3)) for _ in range(50))]
    return [{"input_ids": row, "labels": row} for row in rows]


def trained(folder, device, steps, resume=False):
    # It remembers the device of the last run.
    AcceleratorState._reset_state(reset_partial_state=True)
    with isobit.torch.mode():
        torch.manual_seed(0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **SIZES))
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=steps,
            save_steps=steps // 2,
            logging_steps=steps // 4,
            learning_rate=1e-2,
            max_grad_norm=0.5,
            bf16=True,
            gradient_checkpointing=True,
            use_cpu=device == "cpu",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=examples())
        trainer.train(resume and str(folder / f"checkpoint-{steps // 2}"))
    assert model.device.type == device and trainer.optimizer.defaults["fused"]
    losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    assert losses[-1] < losses[0]
    return isobit.torch.digest(model)


@pytest.mark.parametrize("steps", [4, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_one_digest_on_every_device_and_after_a_resume(tmp_path, torch_device, steps):
    whole = trained(tmp_path, torch_device, steps)
    assert trained(tmp_path, torch_device, steps, resume=True) == whole
    if torch_device != "cpu":
        assert trained(tmp_path, "cpu", steps, resume=True) == whole
        assert trained(tmp_path / "cpu", "cpu", steps) == whole
