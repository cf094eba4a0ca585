"""`ctc_loss`, for which PyTorch would choose between cuDNN and kernels of its own."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

_MEAN, _SUM = 1, 2
_Lengths: TypeAlias = Tensor | Sequence[int]


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return torch.ops.isobit.ctc_loss(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4])
        ctx.settings = inputs[4:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Gradient.apply(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 5


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return torch.ops.isobit.ctc_loss_backward(*inputs)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(*_: Any) -> None:
        raise NotImplementedError("ctc_loss has no second derivative, in PyTorch or here; detach its gradient")


def _as_tensor(role: str, lengths: _Lengths, log_probs: Tensor) -> Tensor:
    made = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths, dtype=torch.int64, device="cpu")
    if made.is_floating_point() or made.numel() != log_probs.shape[1]:
        raise RuntimeError(
            f"ctc_loss: {role} is {made.dtype} {list(made.shape)}; give an integer for each of "
            f"{log_probs.shape[1]} samples"
        )
    return made.reshape(-1).to(log_probs.device)


def _padded(targets: Tensor, counts: Tensor, given: _Lengths) -> Tensor:
    """From the labels of all samples end to end, to a row for each."""
    on_host = given.reshape(-1).tolist() if isinstance(given, Tensor) else given
    if min(on_host) < 0 or sum(on_host) != len(targets):
        raise RuntimeError(
            f"ctc_loss: there are {len(targets)} targets, and target_lengths of {on_host} do not sum to that"
        )
    places = (counts.cumsum(0) - counts)[:, None] + torch.arange(max(on_host), device=targets.device)
    return targets[places.clamp_max(len(targets) - 1)]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: _Lengths,
    target_lengths: _Lengths,
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    if log_probs.ndim not in (2, 3) or log_probs.numel() == 0 or targets.ndim not in (1, 2):
        raise RuntimeError(
            f"ctc_loss: log_probs has the shape {list(log_probs.shape)} and the targets {list(targets.shape)}; give "
            "(steps, batch, classes) with some elements, and (batch, labels) or the labels end to end"
        )
    if not log_probs.is_floating_point() or not 0 <= blank < log_probs.shape[-1]:
        raise RuntimeError(
            f"ctc_loss: log_probs is {log_probs.dtype} {list(log_probs.shape)} and the blank is {blank}; give floats, "
            "and one of their classes"
        )
    batch = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    steps, labels = (
        _as_tensor("input_lengths", input_lengths, batch),
        _as_tensor("target_lengths", target_lengths, batch),
    )
    targets = targets.to(batch.device, torch.int64)
    if targets.ndim == 1:
        targets = _padded(targets, labels, target_lengths)
    if targets.shape[0] != batch.shape[1]:
        raise RuntimeError(
            f"ctc_loss: the targets have {targets.shape[0]} rows; give one for each of {batch.shape[1]} samples"
        )
    losses = _Loss.apply(batch, targets, steps, labels, blank, zero_infinity)
    if reduction == _MEAN:
        return (losses / labels.clamp_min(1)).mean()
    return losses.sum() if reduction == _SUM else losses if log_probs.ndim == 3 else losses[0]
