"""Pooling, `unfold` and `fold`. PyTorch's ops also take a sample alone, with no batch axis."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import isobit as ib

from ..._core import Array
from .table import Call, Lowering, is_float, lowers


def _batched(x: Array, axes: int) -> Array:
    return x[None] if x.ndim == axes + 1 else x


def _lowers_each(name: str) -> Callable[[Lowering], Lowering]:
    """The function serves two and three spatial axes, and takes their number first."""

    def enter(function: Lowering) -> Lowering:
        for axes in (2, 3):
            lowers(name.format(axes))(functools.partial(function, axes))
        return function

    return enter


def _require_half_a_window(call: Call, kernel_size: Sequence[int], padding: Any) -> None:
    """isobit counts the dilation too, and PyTorch's kernels do not."""
    pads = [padding] if isinstance(padding, int) else padding
    pairs = zip([*pads] * 3, [*kernel_size] * 3, strict=False)
    call.require(all(pad <= size // 2 for pad, size in pairs), f"the padding {pads} is more than half of {kernel_size}")


@_lowers_each("max_pool{}d_with_indices")
def _max_pool(
    axes: int,
    call: Call,
    x: Array,
    kernel_size: Sequence[int],
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Array, Array]:
    _require_half_a_window(call, kernel_size, padding)
    windows = kernel_size, stride, padding, dilation
    return ib.nn.max_pool(_batched(x, axes), *windows, ceil_mode=ceil_mode, return_indices=True)


@_lowers_each("max_pool{}d_with_indices_backward")
def _max_pool_backward(axes: int, call: Call, gradient: Array, x: Array, *rest: Any) -> Array:
    *windows, ceil_mode, indices = rest
    gradient, x, indices = (_batched(each, axes) for each in (gradient, x, indices))
    return ib.nn.max_pool_backward(gradient, indices, x.shape, *windows, ceil_mode=ceil_mode)


def _averaging(
    kernel_size: Sequence[int],
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> dict[str, Any]:
    windows = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    return windows | {"count_include_pad": count_include_pad, "divisor_override": divisor_override}


@_lowers_each("avg_pool{}d")
def _avg_pool(axes: int, call: Call, x: Array, *settings: Any) -> Array:
    call.require(is_float(x.dtype) or x.dtype == ib.int64, f"it does not take {x.dtype}; cast the tensor to a float")
    return ib.nn.avg_pool(_batched(x if is_float(x.dtype) else ib.astype(x, ib.float64), axes), **_averaging(*settings))


@_lowers_each("avg_pool{}d_backward")
def _avg_pool_backward(axes: int, call: Call, gradient: Array, x: Array, *settings: Any) -> Array:
    return ib.nn.avg_pool_backward(_batched(gradient, axes), _batched(x, axes).shape, **_averaging(*settings))


@_lowers_each("adaptive_max_pool{}d")
def _adaptive_max_pool(axes: int, call: Call, x: Array, sizes: Sequence[int]) -> tuple[Array, Array]:
    return ib.nn.adaptive_max_pool(_batched(x, axes), sizes, return_indices=True)


@_lowers_each("adaptive_max_pool{}d_backward")
def _adaptive_max_pool_backward(axes: int, call: Call, gradient: Array, x: Array, indices: Array) -> Array:
    return ib.nn.adaptive_max_pool_backward(_batched(gradient, axes), _batched(indices, axes), _batched(x, axes).shape)


@_lowers_each("_adaptive_avg_pool{}d")
def _adaptive_avg_pool(axes: int, call: Call, x: Array, sizes: Sequence[int]) -> Array:
    call.require(is_float(x.dtype), f"it does not take {x.dtype}; cast the tensor to a float")
    return ib.nn.adaptive_avg_pool(_batched(x, axes), sizes)


@_lowers_each("_adaptive_avg_pool{}d_backward")
def _adaptive_avg_pool_backward(axes: int, call: Call, gradient: Array, x: Array) -> Array:
    return ib.nn.adaptive_avg_pool_backward(_batched(gradient, axes), _batched(x, axes).shape)


@_lowers_each("fractional_max_pool{}d")
def _fractional_max_pool(
    axes: int, call: Call, x: Array, kernel_size: Sequence[int], sizes: Sequence[int], samples: Array
) -> tuple[Array, Array]:
    x = _batched(x, axes)
    # With two axes, PyTorch has the last one's sample first. It ignores samples past the batch.
    samples = samples[: x.shape[0], :, :: -1 if axes == 2 else 1]
    return ib.nn.fractional_max_pool(x, samples, kernel_size, sizes)


# PyTorch has no meta kernel for it.
_ATEN = torch.library.Library("aten", "IMPL")
_ATEN.impl("fractional_max_pool3d_backward", lambda _, x, *rest: x.new_empty(x.shape), "Meta")


@_lowers_each("fractional_max_pool{}d_backward")
def _fractional_max_pool_backward(axes: int, call: Call, gradient: Array, x: Array, *rest: Any) -> Array:
    indices = _batched(rest[-1], axes)
    return ib.nn.fractional_max_pool_backward(_batched(gradient, axes), indices, _batched(x, axes).shape)


@lowers("im2col")
def _unfold(call: Call, x: Array, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    return ib.nn.unfold(_batched(x, 2), kernel_size, stride=stride, padding=padding, dilation=dilation)


@lowers("col2im")
def _fold(call: Call, x: Array, sizes: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Array:
    return ib.nn.fold(_batched(x, 1), sizes, kernel_size, stride=stride, padding=padding, dilation=dilation)
