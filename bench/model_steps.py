"""Checks two promises on the Llama of bfloat16_models.py at 2 layers, which take too long for a test.

A step has one digest of its gradients on each device, in the mode and compiled. And over many steps with lengths that
vary, memory does not grow.
"""

import argparse
import copy
import random
import resource
from typing import Any

import torch
import transformers
from bfloat16_models import MODELS, ORDERING, SMALL

import isobit as ib
import isobit.torch


def llama(is_small: bool) -> Any:
    sizes = MODELS["llama"] | (SMALL if is_small else {}) | {"num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model("llama", tie_word_embeddings=True, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.loss_type = "ForCausalLM"  # Left unset, it logs a warning, which breaks the graph.
    return model


def step(model: Any, tokens: torch.Tensor) -> None:
    model.zero_grad()
    model(tokens, labels=tokens, use_cache=False).loss.backward()


def print_digests(model: Any, device: str, length: int) -> None:
    tokens = torch.randint(model.config.vocab_size, (2, length))
    for place in sorted({"cpu", device}):
        own = copy.deepcopy(model).to(place)
        for way, call in {"in the mode": own, "compiled": torch.compile(own)}.items():
            step(call, tokens.to(place))
            print(f"{place}, {way}: {isobit.torch.digest([each.grad for each in own.parameters()])}", flush=True)


def print_memory(model: Any, device: str, steps: int, longest: int) -> None:
    """Each step is taken in the mode and compiled."""
    compiled, optimizer = torch.compile(model.to(device)), torch.optim.AdamW(model.parameters(), lr=1e-5)
    for number in range(1, steps + 1):
        length = longest if number == 1 else random.randint(longest // 4, longest)
        tokens = torch.randint(model.config.vocab_size, (2, length), device=device)
        torch._dynamo.maybe_mark_dynamic(tokens, 1)
        for call in (model, compiled):
            step(call, tokens)
            optimizer.step()
        if number % (steps // 5) == 0:
            sizes = {"isobit's own": ib.stats().live_bytes}
            sizes["the host's peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            if device == "cuda":
                free, total = torch.cuda.mem_get_info()
                sizes |= {"in tensors": torch.cuda.memory_allocated(), "used on the GPU": total - free}
            print(f"step {number}:", ", ".join(f"{key} {size >> 20} MiB" for key, size in sizes.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["digests", "memory"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--length", type=int, default=256, help="the most tokens in each of a step's two rows")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--small", action="store_true", help="a tiny model")
    options = parser.parse_args()
    isobit.torch.enable(ordering=ORDERING)
    random.seed(0)
    torch.manual_seed(0)
    if options.check == "digests":
        print_digests(llama(options.small), options.device, options.length)
    else:
        print_memory(llama(options.small), options.device, options.steps, options.length)
