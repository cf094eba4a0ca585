"""Trains a small Llama, with dropout, clipping and AdamW. The weights have one digest on any number of ranks.

    torchrun --nproc-per-node 3 examples/train_ddp.py

Neither --fsdp, --compile, --dealt nor --device changes the digest. A run that --save has written goes on with --resume,
on other ranks or another device. With more ranks than GPUs, pass --backend gloo.
"""

import argparse
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import transformers
from torch.distributed.checkpoint.state_dict import get_model_state_dict, get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import isobit.torch

MICRO_BATCHES, ROWS, LENGTH, WORDS = 12, 2, 16, 101


def parsed(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100, help="the step to stop at")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", help="by default, gloo on the CPU and nccl on CUDA")
    parser.add_argument("--dealt", choices=["blocks", "round_robin"], default="blocks")
    parser.add_argument("--fsdp", action="store_true", help="shard with FSDP2, and not DDP")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--save", metavar="FOLDER")
    parser.add_argument("--resume", metavar="FOLDER")
    return parser.parse_args(arguments)


def micro_batch(step: int, number: int) -> torch.Tensor:
    """Each row counts up in strides of its own, so there is something to learn."""
    rows = torch.arange(ROWS)[:, None] + ROWS * (MICRO_BATCHES * step + number)
    return (37 * rows + (1 + rows % 3) * torch.arange(LENGTH)) % WORDS


def own_numbers(dealt: str) -> range:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if dealt == "round_robin":
        return range(rank, MICRO_BATCHES, ranks)
    return range(MICRO_BATCHES * rank // ranks, MICRO_BATCHES * (rank + 1) // ranks)


def new_model(options: argparse.Namespace) -> torch.nn.Module:
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        num_hidden_layers=options.layers,
        attention_dropout=0.1,
        tie_word_embeddings=True,
        use_cache=False,
        **sizes,
    )
    model = transformers.LlamaForCausalLM(config).to(options.device)
    if options.fsdp:
        mesh = dist.DeviceMesh.from_group(dist.group.WORLD, options.device)
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    if options.compile:
        for module in model.model.layers if options.fsdp else [model]:
            module.compile()
    return model if options.fsdp else torch.nn.parallel.DistributedDataParallel(model)


def train(options: argparse.Namespace) -> str:
    """It gives the digest of the weights."""
    model = new_model(options)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    first_step = 0
    if options.resume:
        weights, moments = get_state_dict(model, optimizer)
        state = {"weights": weights, "moments": moments, "step": 0}
        checkpoint.load(state, checkpoint_id=options.resume)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        first_step = state["step"]

    for step in range(first_step, options.steps):
        losses = torch.zeros(MICRO_BATCHES, device=options.device)
        for number in isobit.torch.accumulate(model, own_numbers(options.dealt), dealt=options.dealt, seed=step):
            tokens = micro_batch(step, number).to(options.device)
            loss = model(input_ids=tokens, labels=tokens).loss / MICRO_BATCHES
            loss.backward()
            losses[number] = loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            # Each loss has a place of its own, so their sum does not depend on the ranks either.
            dist.all_reduce(losses)
            say(f"step {step:3}  loss {losses.sum().item():.8f}")

    if options.save:
        weights, moments = get_state_dict(model, optimizer)
        checkpoint.save({"weights": weights, "moments": moments, "step": options.steps}, checkpoint_id=options.save)
    return isobit.torch.digest({name: whole(x) for name, x in get_model_state_dict(model).items()})


def whole(x: torch.Tensor) -> torch.Tensor:
    """As `full_tensor`, but through the host's memory, which gloo also takes for CUDA."""
    if not isinstance(x, DTensor):
        return x
    shards = [None] * x.device_mesh.size(-1)
    dist.all_gather_object(shards, x.to_local().cpu(), x.device_mesh.get_group(x.device_mesh.ndim - 1))
    return torch.cat(shards, x.placements[-1].dim)


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


if __name__ == "__main__":
    options = parsed()
    if "RANK" not in os.environ:
        raise SystemExit("train_ddp: start it with torchrun, as in: torchrun --nproc-per-node 2 examples/train_ddp.py")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    isobit.torch.enable()
    dist.init_process_group(options.backend or ("nccl" if options.device == "cuda" else "gloo"))
    say(f"digest {train(options)[:16]}")
    dist.destroy_process_group()
