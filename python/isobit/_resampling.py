"""Padding, interpolation and sampling at a grid, with their backward functions. docs/pooling.md has the rules."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from . import _core
from ._core import Array
from ._host import require_array
from ._pooling import Sizes, whole_numbers

_Choice = TypeVar("_Choice")
_Widths = Sequence[Sequence[int]]
_Scales = float | Sequence[float] | None
_PadMode = Literal["constant", "reflect", "replicate", "circular"]
_Mode = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "cubic", "bicubic", "area"]
_GridMode = Literal["nearest", "linear", "bilinear", "cubic", "bicubic"]
_GridPadding = Literal["zeros", "border", "reflection"]
_GRID_MODES = {
    "nearest": _core._Interpolation.nearest,
    **dict.fromkeys(["linear", "bilinear"], _core._Interpolation.linear),
    **dict.fromkeys(["cubic", "bicubic"], _core._Interpolation.cubic),
}
_MODES = _GRID_MODES | {
    "trilinear": _core._Interpolation.linear,
    "nearest-exact": _core._Interpolation.nearest_exact,
    "area": _core._Interpolation.area,
}


def _named(op: str, name: str, given: str, choices: Mapping[str, _Choice]) -> _Choice:
    if given not in choices:
        raise ValueError(f"{op}: the {name} is {given!r}; choose one of {', '.join(map(repr, choices))}")
    return choices[given]


def _padding(op: str, widths: _Widths, mode: str) -> tuple[list[tuple[int, int]], _core._PadMode]:
    if not isinstance(widths, Sequence) or any(not isinstance(pair, Sequence) or len(pair) != 2 for pair in widths):
        raise TypeError(f"{op}: the widths are {widths!r}; give a pair (before, after) for each of the last axes")
    pairs = [(before, after) for before, after in (whole_numbers(op, "pair of widths", pair) for pair in widths)]
    return pairs, _named(op, "mode", mode, _core._PadMode.__members__)


def pad(x: Array, /, widths: _Widths, mode: _PadMode = "constant", value: bool | int | float | complex = 0) -> Array:
    """Adds (before, after) elements along each of the last axes, in their order. A negative width removes some."""
    return _core._pad(require_array("pad", x), *_padding("pad", widths, mode), value)


def pad_backward(gradient: Array, /, widths: _Widths, mode: _PadMode = "constant") -> Array:
    """The gradient of `pad`'s input, from that of its result."""
    return _core._pad_backward(require_array("pad_backward", gradient), *_padding("pad_backward", widths, mode))


def _scales(scale_factor: _Scales, x: Array) -> list[float]:
    if scale_factor is None:
        return []
    return [*map(float, scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * (x.ndim - 2))]


def interpolate(
    x: Array,
    /,
    size: Sizes | None = None,
    scale_factor: _Scales = None,
    mode: _Mode = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    """Resamples the spatial axes of (batch, channels, spatial...) to `size`, or else by `scale_factor`."""
    op = "interpolate"
    scales = _scales(scale_factor, require_array(op, x))
    if size is None:
        if scale_factor is None or not all(0 < scale < math.inf for scale in scales):
            raise ValueError(f"{op}: the scale_factor is {scale_factor}; give a size, or finite factors above 0")
        size = [math.floor(old * scale) for old, scale in zip(x.shape[2:], scales, strict=False)]
    options = _core._InterpolateOptions(_named(op, "mode", mode, _MODES), bool(align_corners), bool(antialias), scales)
    return _core._interpolate(x, whole_numbers(op, "size", size), options)


def interpolate_backward(
    gradient: Array,
    /,
    input_shape: Sequence[int],
    scale_factor: _Scales = None,
    mode: _Mode = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
) -> Array:
    """The gradient of `interpolate`'s input, from that of its result."""
    op = "interpolate_backward"
    scales = _scales(scale_factor, require_array(op, gradient))
    options = _core._InterpolateOptions(_named(op, "mode", mode, _MODES), bool(align_corners), bool(antialias), scales)
    return _core._interpolate_backward(gradient, whole_numbers(op, "input_shape", input_shape), options)


def _sampling(op: str, mode: str, padding_mode: str, align_corners: bool) -> _core._GridSampleOptions:
    padding = _named(op, "padding_mode", padding_mode, _core._GridPadding.__members__)
    return _core._GridSampleOptions(_named(op, "mode", mode, _GRID_MODES), padding, bool(align_corners))


def grid_sample(
    x: Array,
    grid: Array,
    /,
    mode: _GridMode = "linear",
    padding_mode: _GridPadding = "zeros",
    *,
    align_corners: bool = False,
) -> Array:
    """Samples `x` at the points of `grid`, whose coordinates run from -1 to 1 over it, the last axis first."""
    op = "grid_sample"
    options = _sampling(op, mode, padding_mode, align_corners)
    return _core._grid_sample(require_array(op, x), require_array(op, grid), options)


def grid_sample_backward(
    gradient: Array,
    x: Array,
    grid: Array,
    /,
    mode: _GridMode = "linear",
    padding_mode: _GridPadding = "zeros",
    *,
    align_corners: bool = False,
) -> tuple[Array, Array]:
    """The gradients of `x` and of `grid`, from that of `grid_sample`'s result."""
    op = "grid_sample_backward"
    gradient, x, grid = (require_array(op, each) for each in (gradient, x, grid))
    return _core._grid_sample_backward(gradient, x, grid, _sampling(op, mode, padding_mode, align_corners))


def affine_grid(theta: Array, /, size: Sequence[int], *, align_corners: bool = False) -> Array:
    """The grid that the matrices `theta`, (batch, n, n + 1), map a regular grid of n sizes to."""
    op = "affine_grid"
    return _core._affine_grid(require_array(op, theta), whole_numbers(op, "size", size), bool(align_corners))


def affine_grid_backward(gradient: Array, /, *, align_corners: bool = False) -> Array:
    """The gradient of `affine_grid`'s matrices, from that of its result."""
    return _core._affine_grid_backward(require_array("affine_grid_backward", gradient), bool(align_corners))
