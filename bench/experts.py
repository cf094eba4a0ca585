"""Times one layer of experts in bfloat16: on eager PyTorch, and on isobit under "hopper", in the mode and compiled.

The layer is transformers' Qwen3-MoE block, router included, with 64 experts of which a token chooses 8. The weights are
random. A training step is the result and the gradients of the tokens and the weights.
"""

import argparse
import functools
from typing import Any

import torch
import transformers
from bfloat16_models import ORDERING, Job, in_mode, measure, print_row, report
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import isobit as ib

EXPERTS, CHOSEN = 64, 8


def layer_of(options: argparse.Namespace) -> Any:
    config = transformers.Qwen3MoeConfig(
        hidden_size=options.width,
        moe_intermediate_size=options.expert_width,
        num_experts=EXPERTS,
        num_experts_per_tok=CHOSEN,
        norm_topk_prob=True,
        experts_implementation="grouped_mm",
    )
    with torch.device(options.device):
        layer = Qwen3MoeSparseMoeBlock(config).bfloat16()
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.02)
    return layer


def step(layer: Any, tokens: torch.Tensor, gradient: torch.Tensor | None) -> None:
    with torch.set_grad_enabled(gradient is not None):
        result = layer(tokens)
    if gradient is not None:
        result.backward(gradient)
        layer.zero_grad()
        tokens.grad = None


def main(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    layer = layer_of(options)
    compiled = torch.compile(layer, backend="isobit", options={"ordering": ORDERING}, fullgraph=True)
    shape = 1, options.tokens, options.width
    tokens, gradient = (torch.randn(shape, dtype=torch.bfloat16, device=options.device) for _ in range(2))
    tokens.requires_grad_()
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{options.tokens:,} tokens of {options.width:,}, and experts of {options.expert_width:,}, on {hardware}")
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}\n")
    print_row("Job", "Eager PyTorch", "Inductor", "isobit", "Ratio")
    print("|---" * 5 + "|")
    for name, given in {"forward": None, "training": gradient}.items():
        plain, fused = (functools.partial(step, each, tokens, given) for each in (layer, compiled))
        eager = measure(plain, options.device)
        jobs: dict[str, Job] = {"in the mode": in_mode(plain), "compiled": fused}
        for way, job in jobs.items():
            report(f"{name}, {way}", eager, measure(job, options.device))
            if options.kernels:
                with ib.profile() as launched:
                    job()
                print(launched)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--expert-width", type=int, default=1024)
    parser.add_argument("--kernels", action="store_true", help="list isobit's kernels after each row")
    parser.add_argument("--small", action="store_true", help="a tiny layer and 64 tokens, to try the script")
    arguments = parser.parse_args()
    if arguments.small:
        arguments.tokens, arguments.width, arguments.expert_width = 64, 64, 32
    main(arguments)
