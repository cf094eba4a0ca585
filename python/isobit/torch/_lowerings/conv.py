"""Lowerings of convolution. PyTorch gives its results strides that depend on the device, so they are chosen here."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._meta_registrations import calc_conv_nd_return_shape
from torch._prims_common import suggest_memory_format

import isobit as ib

from ..._core import Array
from .._execution.geometries import OWN_META_KERNELS
from .table import Call, decomposes, lowers, widened

aten = torch.ops.aten
_OPTIONS = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


def _allocate(shape: Sequence[int], x: Tensor, weight: Tensor) -> Tensor:
    """It has its channels last if either operand does."""
    formats = {suggest_memory_format(x), suggest_memory_format(weight)} - {torch.contiguous_format}
    memory_format = formats.pop() if formats and len(shape) == x.ndim == weight.ndim else torch.contiguous_format
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=memory_format)


def _result(x: Tensor, weight: Tensor, _: Any, *how: Any) -> Tensor:
    stride, padding, dilation, transposed, extra, groups = how
    if x.ndim != weight.ndim or x.ndim < 3 or min([groups, *stride]) < 1:
        raise RuntimeError(
            f"convolution: the input is {list(x.shape)}, the weight {list(weight.shape)}, the stride {stride} and "
            f"groups {groups}; give two shapes of 3 to 5 axes, and positive numbers"
        )
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    if x.shape[1] != channels:
        raise RuntimeError(
            f"convolution: the input {list(x.shape)} has {x.shape[1]} channels, but the weight {list(weight.shape)} in "
            f"{groups} groups takes {channels}"
        )
    extra = extra if transposed else None
    return _allocate(
        calc_conv_nd_return_shape(x, weight, stride, padding, dilation, transposed, groups, extra), x, weight
    )


def _gradients(gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
    each = _allocate(x.shape, x, weight), _allocate(weight.shape, x, weight), x.new_empty(gradient.shape[1])
    return tuple(tensor if is_wanted else None for tensor, is_wanted in zip(each, rest[-1], strict=True))


OWN_META_KERNELS.update({aten.convolution.default: _result, aten.convolution_backward.default: _gradients})


@contextlib.contextmanager
def _options(call: Call, operands: Sequence[Array | None], how: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Inside it, errors are of the kind that PyTorch raises."""
    dtypes = [each.dtype for each in operands if each is not None]
    call.require(len(set(dtypes)) == 1, f"its operands must have one dtype, and they have {dtypes}")
    options = dict(zip(_OPTIONS, how, strict=True))
    if not options["transposed"]:
        del options["output_padding"]
    try:
        yield options | {"ordering": call.product_ordering(dtypes[0])}
    except ValueError as error:
        raise RuntimeError(str(error)) from None


@lowers("convolution")
def _convolution(call: Call, x: Array, weight: Array, bias: Array | None, *how: Any) -> Array:
    with _options(call, (x, weight, bias), how) as options:
        return ib.nn.conv(x, weight, bias, **options)


@lowers("convolution_backward")
def _convolution_backward(call: Call, gradient: Array, x: Array, weight: Array, _: Any, *how: Any) -> Any:
    wants_input, wants_weight, wants_bias = how[-1]
    summed, wide = (0, *range(2, gradient.ndim)), widened(gradient.dtype)
    with _options(call, (gradient, x, weight), how[:-1]) as options:
        return (
            ib.nn.conv_input_gradient(gradient, weight, x.shape, **options) if wants_input else None,
            ib.nn.conv_weight_gradient(gradient, x, weight.shape, **options) if wants_weight else None,
            ib.sum(gradient, axis=summed, dtype=wide, ordering=call.sum_ordering(wide)) if wants_bias else None,
        )


@decomposes("_convolution")
def _with_library_flags(*arguments: Any) -> Any:
    return torch.convolution(*arguments[:9])


@decomposes("conv_tbc")
def _by_time_batch_channel(x: Tensor, weight: Tensor, bias: Tensor, padding: int = 0) -> Tensor:
    return torch.conv1d(x.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, padding).permute(2, 0, 1).contiguous()
