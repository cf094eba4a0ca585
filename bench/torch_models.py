"""Times unchanged transformers models in float32: on eager PyTorch, in isobit's mode, and compiled by isobit.

The weights are random. A training step is the loss and its gradients.
"""

import argparse
import contextlib
import functools
from typing import Any

import torch
import transformers
from libraries import torch_libraries
from timing import median_seconds

import isobit.torch

CONFIGS = {
    "GPT-2": transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0),
    "Llama": transformers.LlamaConfig(
        hidden_size=768, intermediate_size=2048, num_hidden_layers=8, num_attention_heads=12, num_key_value_heads=4
    ),
}
# Batch, tokens, and whether it trains.
JOBS = [(1, 16, False), (1, 128, False), (1, 1024, False), (4, 128, True)]
GPU_JOBS = [(4, 256, True), (8, 512, True)]


def step(model: Any, tokens: torch.Tensor, trains: bool, in_mode: bool) -> None:
    with isobit.torch.mode() if in_mode else contextlib.nullcontext(), torch.set_grad_enabled(trains):
        output = model(tokens, labels=tokens if trains else None, use_cache=False)
        if trains:
            output.loss.backward()
            model.zero_grad()


def main(device: str) -> None:
    library = torch_libraries(device)[0]
    print("| model | batch × tokens | PyTorch ms | mode | compiled | compiled / PyTorch |\n" + "|---" * 6 + "|")
    for name, config in CONFIGS.items():
        model = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
        model.loss_type = "ForCausalLM"  # Left unset, it logs a warning, which breaks the graph.
        for batch, length, trains in JOBS if device == "cpu" else JOBS + GPU_JOBS:
            torch.compiler.reset()
            tokens = torch.randint(config.vocab_size, (batch, length), device=device)
            compiled = torch.compile(model, backend="isobit", fullgraph=True)
            ways = [(model, False), (model, True), (compiled, False)]
            calls = [functools.partial(step, way, tokens, trains, in_mode) for way, in_mode in ways]
            for call in calls:
                call()
            seconds = median_seconds([(call, library) for call in calls], 2 if device == "cpu" else 10, 3)
            times = " | ".join(f"{each * 1e3:.1f}" for each in seconds)
            job = f"{batch} × {length}" + ", training" * trains
            print(f"| {name} | {job} | {times} | {seconds[2] / seconds[0]:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    main(parser.parse_args().device)
