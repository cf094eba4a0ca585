"""Interpolation, sampling at a grid, and padding that repeats elements."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table

import isobit as ib

from ..._core import Array
from .table import Call, decomposes, is_float, lowers

aten = torch.ops.aten
_INTERPOLATIONS: dict[str, dict[str, Any]] = {
    **{f"upsample_nearest{axes}d": {"mode": "nearest"} for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": {"mode": "nearest-exact"} for axes in (1, 2, 3)},
    **{f"upsample_{name}": {"mode": "linear"} for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", "antialias": True},
    "_upsample_bicubic2d_aa": {"mode": "cubic", "antialias": True},
}
_GRID_MODES: tuple[Any, ...] = ("linear", "nearest", "cubic")
_GRID_PADDINGS: tuple[Any, ...] = ("zeros", "border", "reflection")


def _interpolating(name: str, old: Sequence[int], new: Sequence[int], rest: Sequence[Any]) -> dict[str, Any]:
    """`rest` is `align_corners`, if the op has it, and the scales."""
    options = dict(_INTERPOLATIONS[name])
    if "nearest" not in name:
        options["align_corners"], *rest = rest
    scales = [max(scale or 0, 0) for scale in (*rest, None, None, None)][: len(new)]
    if name == "upsample_nearest2d":
        # As in PyTorch's kernel, an axis that keeps or doubles its size does not look at its scale.
        scales = [0 if b in (a, 2 * a) else scale for a, b, scale in zip(old, new, scales, strict=True)]
    return options | {"scale_factor": scales}


def _interpolate(name: str, call: Call, x: Array, sizes: Sequence[int], *rest: Any) -> Array:
    call.require(min(*x.shape[1:], *sizes) > 0, f"it cannot resample the shape {list(x.shape)} to {list(sizes)}")
    options = _interpolating(name, x.shape[2:], sizes, rest)
    if is_float(x.dtype) or "nearest" in name:
        return ib.nn.interpolate(x, sizes, **options)
    y = ib.astype(x, ib.float32)
    if x.dtype == ib.uint8 and options.get("antialias"):
        # As in PyTorch and Pillow, the rows are resized first, and are bytes again before the columns are.
        down, across = options.pop("scale_factor")
        rows = ib.nn.interpolate(y, (x.shape[2], sizes[1]), scale_factor=[0, across], **options)
        y, options["scale_factor"] = ib.clip(ib.round(rows), 0, 255), [down, 0]
    return ib.round(ib.nn.interpolate(y, sizes, **options))


def _interpolate_backward(
    name: str, call: Call, gradient: Array, sizes: Sequence[int], shape: Sequence[int], *rest: Any
) -> Array:
    return ib.nn.interpolate_backward(gradient, shape, **_interpolating(name, shape[2:], sizes, rest))


for _name in _INTERPOLATIONS:
    lowers(f"{_name}.default")(functools.partial(_interpolate, _name))
    lowers(f"{_name}_backward.default")(functools.partial(_interpolate_backward, _name))


@decomposes("upsample_bicubic2d.default")
def _bicubic(x: torch.Tensor, *settings: Any) -> Any:
    """PyTorch defines that of bytes in fixed point."""
    op = aten.upsample_bicubic2d.default
    return (decomposition_table[op] if x.dtype == torch.uint8 else op)(x, *settings)


def _sampling(call: Call, x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> dict[str, Any]:
    call.require(
        x.dtype == grid.dtype and is_float(x.dtype), f"it takes one float dtype, not {x.dtype} and {grid.dtype}"
    )
    call.require(mode in range(3) and padding in range(3), f"there is no mode {mode} with the padding {padding}")
    return {"mode": _GRID_MODES[mode], "padding_mode": _GRID_PADDINGS[padding], "align_corners": align_corners}


@lowers("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(call: Call, x: Array, grid: Array, *settings: Any) -> Array:
    return ib.nn.grid_sample(x, grid, **_sampling(call, x, grid, *settings))


@lowers("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _grid_sample_backward(call: Call, gradient: Array, x: Array, grid: Array, *settings: Any) -> tuple[Array, Array]:
    return ib.nn.grid_sample_backward(gradient, x, grid, **_sampling(call, x, grid, *settings[:3]))


@lowers("affine_grid_generator")
def _affine_grid(call: Call, theta: Array, shape: Sequence[int], align_corners: bool) -> Array:
    return ib.nn.affine_grid(theta, shape[2:], align_corners=align_corners)


def _widths(padding: Sequence[int]) -> list[tuple[int, int]]:
    """PyTorch lists the last axis first."""
    return list(zip(padding[-2::-2], padding[::-2], strict=True))


def _pad(mode: Any, call: Call, x: Array, padding: Sequence[int]) -> Array:
    return ib.nn.pad(x, _widths(padding), mode)


def _pad_backward(mode: Any, call: Call, gradient: Array, x: Array, padding: Sequence[int]) -> Array:
    return ib.nn.pad_backward(gradient, _widths(padding), mode)


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    lowers(*(f"{_name}_pad{axes}d" for axes in (1, 2, 3)))(functools.partial(_pad, _mode))
    lowers(*(f"{_name}_pad{axes}d_backward" for axes in (1, 2, 3)))(functools.partial(_pad_backward, _mode))
