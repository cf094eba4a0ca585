"""Whole runs have one digest on any number of ranks: examples/train_ddp.py, and transformers' Trainer."""

import functools
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import train_ddp
import transformers
from accelerate.state import AcceleratorState
from support.devices import HAS_CUDA

import isobit.torch

# The numbers of steps and layers.
LENGTHS = pytest.mark.parametrize("length", [(2, 1), pytest.param((100, 2), marks=pytest.mark.exhaustive)], ids=str)


def train_in_small_buckets(options):
    """A compiled graph is then cut in several places."""
    wrapper = torch.nn.parallel.DistributedDataParallel
    with (
        mock.patch.object(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 2**14),
        mock.patch.object(wrapper, "__init__", functools.partialmethod(wrapper.__init__, bucket_cap_mb=0.02)),
    ):
        return train_ddp.train(options)


@functools.cache
def on_one_rank(cpu_pool, length):
    return digest_of(cpu_pool, 1, length)


def digest_of(pool, ranks, length, *flags, backend="gloo"):
    options = train_ddp.parsed([f"--steps={length[0]}", f"--layers={length[1]}", f"--device={pool.device}", *flags])
    train = train_in_small_buckets if options.compile else train_ddp.train
    (digest,) = set(pool.run(ranks, train, options, backend=backend))
    return digest[:16]


@LENGTHS
@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        pytest.param(1, "", marks=pytest.mark.exhaustive),
        (2, "--dealt=round_robin"),
        (3, ""),
        (6, ""),
        (2, "--fsdp"),
        (3, "--fsdp --dealt=round_robin"),
        (2, "--compile"),
        pytest.param(2, "--fsdp --compile", marks=pytest.mark.exhaustive),
        pytest.param(4, "", marks=pytest.mark.exhaustive),
        pytest.param(5, "", marks=pytest.mark.exhaustive),
    ],
)
def test_one_digest_on_any_ranks(pool, cpu_pool, length, ranks, flags):
    assert digest_of(pool, ranks, length, *flags.split()) == on_one_rank(cpu_pool, length)


@LENGTHS
@pytest.mark.skipif(not HAS_CUDA, reason="it needs NCCL")
@pytest.mark.parametrize("flags", ["", "--fsdp"])
def test_one_digest_through_nccl(rank_pools, cpu_pool, length, flags):
    assert digest_of(rank_pools["cuda"], 1, length, *flags.split(), backend="nccl") == on_one_rank(cpu_pool, length)


@LENGTHS
def test_a_checkpoint_resumes_on_other_ranks_and_on_the_cpu(pool, cpu_pool, length, tmp_path):
    digest_of(pool, 4, (length[0] - 1, length[1]), f"--save={tmp_path}")
    assert digest_of(cpu_pool, 1, length, f"--resume={tmp_path}") == on_one_rank(cpu_pool, length)
    assert digest_of(cpu_pool, 3, length, f"--resume={tmp_path}", "--fsdp") == on_one_rank(cpu_pool, length)


def trained(folder, counts_tokens, resume=None):
    """Six micro-batches a step, with different numbers of tokens. It gives the digest and the logged losses."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    rows = [[(7 * row + (1 + row % 3) * i) % 61 for i in range(8)] for row in range(24)]
    examples = [{"input_ids": x, "labels": x[: 3 + i % 5] + [-100] * (5 - i % 5)} for i, x in enumerate(rows)]
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "OMP_NUM_THREADS": 1}
    with mock.patch.dict(os.environ, {name: str(value) for name, value in launcher.items()}):
        AcceleratorState._reset_state(reset_partial_state=True)
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=61, attention_dropout=0.1, **sizes))
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=3,
            save_steps=1,
            logging_steps=1,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=6 // ranks,
            learning_rate=1e-2,
            use_cpu=True,
            disable_tqdm=True,
        )
        callbacks = [isobit.torch.AccumulateCallback()]
        trainer = transformers.Trainer(model, arguments, train_dataset=examples, callbacks=callbacks)
        trainer.model_accepts_loss_kwargs = counts_tokens
        trainer.train(resume)
    assert arguments.world_size == ranks
    return isobit.torch.digest(model), [each["loss"] for each in trainer.state.log_history if "loss" in each]


@pytest.mark.parametrize("counts_tokens", [True, False])
def test_trainer_has_one_digest_on_any_ranks_and_after_a_resume(cpu_pool, tmp_path, counts_tokens):
    ((digest, losses),) = cpu_pool.run(1, trained, tmp_path / "1", counts_tokens)
    for other, logged in cpu_pool.run(3, trained, tmp_path / "3", counts_tokens):
        assert other == digest
        # Trainer adds up what it logs by rank.
        torch.testing.assert_close(logged, losses, rtol=1e-5, atol=0)
    ((resumed, _),) = cpu_pool.run(1, trained, tmp_path / "1", counts_tokens, str(tmp_path / "3" / "checkpoint-1"))
    assert resumed == digest
