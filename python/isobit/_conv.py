"""Convolution and its gradients. docs/convolution.md defines every result."""

from collections.abc import Sequence
from typing import Any, Literal

from . import _core
from ._core import Array
from ._host import optional_array, require_array
from ._pooling import Sizes, whole_numbers

_Padding = int | Sequence[int | tuple[int, int]] | Literal["same"]
_Ordering = Literal["tree", "hopper", "ampere"]


def _integers(op: str, name: str, given: Any) -> list[int]:
    numbers = whole_numbers(op, name, given)
    if any(abs(each) >= 2**63 for each in numbers):
        raise ValueError(f"{op}: {name} is {given!r}, which is too large")
    return numbers


def _options(
    op: str,
    weight_shape: Sequence[int],
    stride: Sizes,
    padding: _Padding,
    dilation: Sizes,
    groups: int,
    transposed: bool,
    output_padding: Sizes,
    ordering: str,
) -> _core._ConvOptions:
    strides, dilations = _integers(op, "stride", stride), _integers(op, "dilation", dilation)
    if isinstance(padding, str):
        if padding != "same" or set(strides) != {1}:
            raise ValueError(f"{op}: padding is {padding!r} and stride {stride}; give numbers, or 'same' at stride 1")
        steps = dilations * len(weight_shape) if len(dilations) == 1 else dilations
        totals = [max((taps - 1) * step, 0) for taps, step in zip(weight_shape[2:], steps, strict=False)]
        padding = [(total // 2, total - total // 2) for total in totals]
    ends = padding if isinstance(padding, Sequence) else [padding]
    pairs = [each if isinstance(each, Sequence) and len(each) == 2 else (each, each) for each in ends]
    before, after = (_integers(op, "padding", [pair[end] for pair in pairs]) for end in (0, 1))
    extra = _integers(op, "output_padding", output_padding)
    (count,) = _integers(op, "groups", [groups])
    return _core._ConvOptions(op, strides, before, after, dilations, count, bool(transposed), extra, ordering)


def conv(
    x: Array,
    weight: Array,
    /,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: _Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
    ordering: _Ordering = "tree",
) -> Array:
    """Slides filters over `x`, which is (batch, channels, spatial...) with 1 to 3 spatial axes.

    The weight is (out channels, in channels / groups, taps...), or if `transposed`, (in channels, out channels /
    groups, taps...). `padding` may have a pair (before, after) for an axis.
    """
    x, weight = require_array("conv", x), require_array("conv", weight)
    options = _options("conv", weight.shape, stride, padding, dilation, groups, transposed, output_padding, ordering)
    return _core._conv(x, weight, optional_array("conv", bias), options)


def conv_input_gradient(
    gradient: Array,
    weight: Array,
    /,
    input_shape: Sequence[int],
    *,
    stride: Sizes = 1,
    padding: _Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
    ordering: _Ordering = "tree",
) -> Array:
    """The gradient of a convolution's input, from that of its result. The options are those of the forward pass."""
    op = "conv_input_gradient"
    gradient, weight = require_array(op, gradient), require_array(op, weight)
    options = _options(op, weight.shape, stride, padding, dilation, groups, transposed, output_padding, ordering)
    return _core._conv_input_gradient(gradient, weight, _integers(op, "input_shape", input_shape), options)


def conv_weight_gradient(
    gradient: Array,
    x: Array,
    /,
    weight_shape: Sequence[int],
    *,
    stride: Sizes = 1,
    padding: _Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Sizes = 0,
    ordering: _Ordering = "tree",
) -> Array:
    """The gradient of a convolution's weight, from that of its result. The options are those of the forward pass."""
    op = "conv_weight_gradient"
    gradient, x, shape = require_array(op, gradient), require_array(op, x), _integers(op, "weight_shape", weight_shape)
    options = _options(op, shape, stride, padding, dilation, groups, transposed, output_padding, ordering)
    return _core._conv_weight_gradient(gradient, x, shape, options)
