"""The two ops of `torch.amp.GradScaler`. Their forms in place come from these."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .table import decomposes


def _require_one_number(op: str, dtype: torch.dtype, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.numel() != 1 or x.dtype != dtype:
            raise RuntimeError(f"{op}: {name} must be one element of {dtype}, and it is {x.dtype} {list(x.shape)}")


@decomposes("_amp_foreach_non_finite_check_and_unscale")
def _unscale(gradients: Sequence[Tensor], found_inf: Tensor, inverse: Tensor) -> tuple[list[Tensor], Tensor]:
    _require_one_number("GradScaler", torch.float32, found_inf=found_inf, inv_scale=inverse)
    found_inf = found_inf.clone()
    for x in gradients:
        found_inf = torch.where((x.isnan() | x.isinf()).any(), 1, found_inf)
    # An op on 16-bit floats computes in float32, so the factor is not rounded.
    return [(x * inverse.reshape(())).to(x.dtype) for x in gradients], found_inf


@decomposes("_amp_update_scale")
def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> tuple[Tensor, Tensor]:
    """The scale shrinks after an overflow, and grows after `interval` steps with none, unless it would overflow."""
    _require_one_number("GradScaler", torch.float32, scale=scale, found_inf=found_inf)
    _require_one_number("GradScaler", torch.int32, growth_tracker=streak)
    has_failed, is_due = found_inf.reshape(()) != 0, streak.reshape(()) + 1 == interval
    grown, shrunk = ((scale.double() * factor).float() for factor in (growth, backoff))
    scale = torch.where(has_failed, shrunk, torch.where(is_due & ~grown.isinf(), grown, scale))
    return scale, torch.where(has_failed | is_due, 0, streak + 1)
