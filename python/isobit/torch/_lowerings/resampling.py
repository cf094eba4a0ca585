"""Interpolation. A scale such as 1.2 may leave a short axis at its size, and such an axis is not resampled."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import isobit as ib

from ..._core import Array, _take_in_range
from .table import Call, along, decomposes, is_float, lowers

# For each new element, the old ones that it is made of, with their weights.
_Taps = list[tuple[Array, Array]]


@decomposes("upsample_nearest2d.default")
def _nearest(x: torch.Tensor, sizes: Sequence[int], *scales: float | None) -> torch.Tensor:
    """As in PyTorch's kernel, an axis that keeps or doubles its size does not look at its scale."""
    kept = [
        None if new in (old, 2 * old) else scale for old, new, scale in zip(x.shape[2:], sizes, scales, strict=False)
    ]
    return torch.ops.aten.upsample_nearest2d.default(x, sizes, *kept)


def _places(x: Array, axis: int, old: int, new: int, align_corners: bool, scale: float | None) -> Array:
    """Where along the old axis each new element lies."""
    steps = ib.astype(ib.arange(new, device=x.device), x.dtype)
    steps = ib.reshape(steps, [new if each == axis else 1 for each in range(x.ndim)])
    if align_corners:
        return steps * ((old - 1) / (new - 1) if new > 1 else 0)
    return (steps + 0.5) * (1 / scale if scale and scale > 0 else old / new) - 0.5


def _neighbours(places: Array, old: int) -> tuple[Array, Array, Array]:
    """The old elements on both sides, and the share of the second."""
    places = ib.maximum(places, 0)
    below = ib.minimum(ib.astype(places, ib.int64), old - 1)
    return below, ib.minimum(below + 1, old - 1), ib.minimum(places - ib.astype(below, places.dtype), 1)


def _linear_along(x: Array, axis: int, size: int, align_corners: bool, scale: float | None) -> Array:
    *indices, share = _neighbours(_places(x, axis, x.shape[axis], size, align_corners, scale), x.shape[axis])
    first, second = (_take_in_range(x, index, axis) for index in indices)
    step = second - first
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


def _linear_taps(places: Array, old: int) -> _Taps:
    below, above, share = _neighbours(places, old)
    return [(below, 1 - share), (above, share)]


def _cubic_taps(places: Array, old: int) -> _Taps:
    """Keys's cubic, with PyTorch's a = -0.75."""
    below, taps = ib.floor(places), []
    for step in (-1, 0, 1, 2):
        t = abs(places - below - step)
        weight = (1.25 * t - 2.25) * t * t + 1 if step in (0, 1) else ((-0.75 * t + 3.75) * t - 6) * t + 3
        taps.append((ib.clip(ib.astype(below, ib.int64) + step, 0, old - 1), weight))
    return taps


def _backward(taps_of: Callable[[Array, int], _Taps], skips_unchanged_axes: bool) -> Callable[..., Array]:
    def lowering(
        call: Call, gradient: Array, sizes: Sequence[int], shape: Sequence[int], align_corners: bool, *scales: Any
    ) -> Array:
        y = call.wide(gradient)
        for axis, (old, new) in enumerate(zip(shape[2:], sizes, strict=True), 2):
            if old == new and skips_unchanged_axes:
                continue
            scale = scales[axis - 2] if axis - 2 < len(scales) else None
            sums = ib.zeros((*y.shape[:axis], old, *y.shape[axis + 1 :]), dtype=y.dtype, device=y.device)
            for index, weight in taps_of(_places(y, axis, old, new, align_corners, scale), old):
                sums = sums.at[along(axis, y.ndim, ib.reshape(index, -1))].add(y * weight)
            y = sums
        return y

    return lowering


for _name in ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"):
    lowers(f"{_name}_backward.default")(_backward(_linear_taps, skips_unchanged_axes=True))
lowers("upsample_bicubic2d_backward.default")(_backward(_cubic_taps, skips_unchanged_axes=False))


def _nearest_backward(
    forward: Any, gradient: torch.Tensor, sizes: Sequence[int], shape: Sequence[int], *scales: float | None
) -> torch.Tensor:
    """Resampling the positions themselves tells where each element came from."""
    count = math.prod(shape[2:])
    sources = forward(torch.arange(count, device=gradient.device).view(1, 1, *shape[2:]), sizes, *scales)
    sums = gradient.new_zeros(*shape[:2], count).index_add(2, sources.flatten(), gradient.flatten(2))
    return sums.view(*shape)


for _name in (f"{kind}{axes}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for axes in (1, 2, 3)):
    decomposes(f"{_name}_backward.default")(
        functools.partial(_nearest_backward, getattr(torch.ops.aten, _name).default)
    )
