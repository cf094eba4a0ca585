"""The gradients of the two margin losses over classes, which PyTorch defines only by its kernels."""

import torch
from torch import Tensor

from .._tensors import wide
from .table import decomposes

_NONE, _MEAN = 0, 1


def _rows(x: Tensor) -> Tensor:
    return wide(torch.atleast_2d(x))


def _scaled(slopes: Tensor, gradient: Tensor, x: Tensor, reduction: int) -> Tensor:
    count = slopes.numel() if reduction == _MEAN else slopes.shape[1]
    gradient = gradient.reshape(-1, 1) if reduction == _NONE else gradient
    return (slopes / count * gradient.to(slopes.dtype)).reshape(x.shape).to(x.dtype)


@decomposes("multi_margin_loss_backward.default")
def _of_one_class(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    rows, target = _rows(x), target.reshape(-1, 1)
    is_target = torch.arange(rows.shape[1], device=x.device) == target
    excess = margin - rows.gather(1, target) + rows
    slopes = torch.where((excess > 0) & ~is_target, torch.ones_like(excess) if p == 1 else 2 * excess, 0)
    slopes = slopes if weight is None else slopes * weight.reshape(-1)[target]
    return _scaled(torch.where(is_target, -slopes.sum(1, keepdim=True), slopes), gradient, x, reduction)


@decomposes("multilabel_margin_loss_backward.default")
def _of_many_classes(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor) -> Tensor:
    rows, target = _rows(x), torch.atleast_2d(target)
    # A row's targets end at the first negative one, and may repeat.
    is_listed = (target < 0).cumsum(1) == 0
    counts = torch.zeros_like(rows).scatter_add(1, target * is_listed, is_listed.to(rows.dtype))
    # By row, target and other class.
    pairs = ((1 - rows[:, :, None] + rows[:, None, :] > 0) & (counts == 0)[:, None, :]) * counts[:, :, None]
    return _scaled(pairs.sum(1) - pairs.sum(2), gradient, x, reduction)
