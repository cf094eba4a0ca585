"""Interpolation. A scale such as 1.2 may leave a short axis at its size, and such an axis is not resampled."""

from collections.abc import Sequence

import torch

import isobit as ib

from .._core import Array, _take_in_range
from ._lowering import Call, defines, is_float, lowers


@defines("upsample_nearest2d.default")
def _nearest(x: torch.Tensor, sizes: Sequence[int], *scales: float | None) -> torch.Tensor:
    """As in PyTorch's kernel, an axis that keeps or doubles its size does not look at its scale."""
    kept = [
        None if new in (old, 2 * old) else scale for old, new, scale in zip(x.shape[2:], sizes, scales, strict=False)
    ]
    return torch.ops.aten.upsample_nearest2d.default(x, sizes, *kept)


def _linear_along(x: Array, axis: int, size: int, align_corners: bool, scale: float | None) -> Array:
    old = x.shape[axis]
    steps = ib.astype(ib.arange(size, device=x.device), x.dtype)
    steps = ib.reshape(steps, [size if each == axis else 1 for each in range(x.ndim)])
    if align_corners:
        places = steps * ((old - 1) / (size - 1) if size > 1 else 0)
    else:
        places = ib.maximum((steps + 0.5) * (1 / scale if scale and scale > 0 else old / size) - 0.5, 0)
    below = ib.minimum(ib.astype(places, ib.int64), old - 1)
    first, second = (_take_in_range(x, index, axis) for index in (below, ib.minimum(below + 1, old - 1)))
    share, step = ib.minimum(places - ib.astype(below, x.dtype), 1), second - first
    # The step from an infinity would turn it into NaN.
    return ib.where(ib.isfinite(step), first + step * share, first * (1 - share) + second * share)


@lowers("upsample_linear1d.default", "upsample_bilinear2d.default", "upsample_trilinear3d.default")
def _linear(call: Call, x: Array, sizes: Sequence[int], align_corners: bool, *scales: float | None) -> Array:
    call.require(min(*x.shape[1:], *sizes) > 0, f"it cannot resample the shape {list(x.shape)} to {list(sizes)}")
    y = call.wide(x) if is_float(x.dtype) else ib.astype(x, ib.float32)
    for i, size in reversed(list(enumerate(sizes))):
        if size != y.shape[2 + i]:
            y = _linear_along(y, 2 + i, size, align_corners, scales[i] if i < len(scales) else None)
    return y if is_float(x.dtype) else ib.round(y)
