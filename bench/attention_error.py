"""Compares attention's error against float64 with FlashAttention's, forward and backward. Needs an NVIDIA GPU.

    python bench/attention_error.py [--activations FILE]

The operands are random. A file from `torch.save([q, k, v])` adds a model's own, each (batch, heads, positions, size).
"""

import argparse
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import isobit as ib

KEYS = 32768
ROWS_AT_ONCE = 1024


def exact(q: Tensor, k: Tensor, v: Tensor, gradient: Tensor) -> list[Tensor]:
    """The causal result and the three gradients, in float64."""
    q, k, v = (x.double().requires_grad_() for x in (q, k, v))
    parts = []
    for first in range(0, q.shape[-2], ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        seen = torch.ones(ROWS_AT_ONCE, k.shape[-2], dtype=torch.bool, device=q.device).tril(first)
        parts.append(scaled_dot_product_attention(q[..., rows, :], k, v, seen, enable_gqa=True))
        parts[-1].backward(gradient[..., rows, :].double())
    return [torch.cat(parts, -2).detach(), *(x.grad for x in (q, k, v))]


def flash(q: Tensor, k: Tensor, v: Tensor, gradient: Tensor) -> list[Tensor]:
    q, k, v = (x.clone().requires_grad_() for x in (q, k, v))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        result = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return [result.detach(), *torch.autograd.grad(result, (q, k, v), gradient)]


def ours(operands: Sequence[Tensor], ordering: str) -> list[Tensor]:
    q, k, v, gradient = map(ib.from_dlpack, operands)
    result, lse = ib.nn.attention(q, k, v, causal=True, ordering=ordering, return_lse=True)
    gradients = ib.nn.attention_backward(gradient, q, k, v, result, lse, causal=True, ordering=ordering)  # type: ignore[arg-type]
    return [torch.from_dlpack(x) for x in (result, *gradients[:3])]


def cases(activations: str | None) -> Iterator[tuple[str, Sequence[Tensor]]]:
    for size, spread in ((128, 1), (64, 3), (64, 10)):
        q, k, v = torch.randn(3, 1, 2, KEYS, size, device="cuda")
        yield f"random, heads of {size}, scores of ±{spread}", (q * spread, k, v)
    if activations:
        yield "a model's", torch.load(activations, map_location="cuda")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--activations")
    parser.add_argument("--ordering", default="hopper")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}. The relative error in the 2-norm, and its ratio to FlashAttention's.\n")
    print("| Operands | dtype | result | q's gradient | k's gradient | v's gradient |\n|---|---|---|---|---|---|")
    for name, qkv in cases(arguments.activations):
        for dtype in (torch.bfloat16, torch.float16):
            operands = [x.to(dtype) for x in (*qkv, torch.randn_like(qkv[0]))]
            cells = []
            for right, own, peers in zip(
                exact(*operands), ours(operands, arguments.ordering), flash(*operands), strict=True
            ):
                error, peers_error = (float((x - right).norm() / right.norm()) for x in (own, peers))
                cells.append(f"{error:.1e} ({error / peers_error:.2f})")
            print(f"| {name} | {str(dtype).removeprefix('torch.')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
