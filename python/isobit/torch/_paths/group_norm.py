"""`group_norm` in the input's memory format. On CUDA, PyTorch would copy channels that lie last, in each pass."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.autograd import forward_ad


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, *_: bool
) -> Any:
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if is_transformed or x.layout != torch.strided or x.is_nested or x.ndim < 2:
        return NotImplemented
    # PyTorch's own definition has the errors.
    if (
        x.numel() == 0
        or groups <= 0
        or x.shape[1] % groups
        or any(y is not None and y.shape != x.shape[1:2] for y in (weight, bias))
    ):
        return NotImplemented
    return _GroupNorm.apply(x.contiguous(memory_format=suggest_memory_format(x)), weight, bias, groups, eps)


def _sizes(x: Tensor, groups: int) -> tuple[int, int, int, int]:
    return x.shape[0], x.shape[1], math.prod(x.shape[2:]), groups


class _GroupNorm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float) -> Tensor:
        y, mean, scale = torch.native_group_norm(x, weight, bias, *_sizes(x, groups), eps)
        ctx.save_for_backward(x, weight, bias, mean, scale)
        ctx.groups, ctx.eps = groups, eps
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mean, scale = ctx.saved_tensors
        sizes, wanted = _sizes(x, ctx.groups), ctx.needs_input_grad[:3]
        if not torch.is_grad_enabled():
            return (
                *torch.ops.aten.native_group_norm_backward(gradient, x, mean, scale, weight, *sizes, wanted),
                None,
                None,
            )
        # For a second derivative, PyTorch has another formula.
        y = torch.native_group_norm(x, weight, bias, *sizes, ctx.eps)[0]
        inputs = [each for each, is_wanted in zip((x, weight, bias), wanted, strict=True) if is_wanted]
        found = iter(torch.autograd.grad(y, inputs, gradient, create_graph=True))
        return tuple(next(found) if is_wanted else None for is_wanted in ctx.needs_input_grad)
