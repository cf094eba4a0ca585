"""Batch and group normalisation, each as an op for the statistics, a pointwise op, and an op for the gradients.

A backward graph can then compute the result again, as an activation's derivative needs it. The formulas are those of
PyTorch's definitions. Here they follow the input's memory format, and keep no float32 copy of it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array, _group_statistics, _stored_apart
from .._execution.contents import cast
from .._tensors import is_half, wide
from .table import LIBRARY, Call, decomposes, lowers, widened

aten, own = torch.ops.aten, torch.ops.isobit

# A scale is rsqrt(variance + eps). Statistics are (channels), or (batch, groups).
LIBRARY.define("batch_statistics(Tensor x, float eps) -> (Tensor mean, Tensor scale, Tensor unbiased_variance)")
LIBRARY.define("group_statistics(Tensor x, int groups, float eps) -> (Tensor mean, Tensor scale)")
LIBRARY.define(
    "normalized(Tensor x, Tensor mean, Tensor scale, Tensor? weight, Tensor? bias) -> Tensor",
    tags=(torch.Tag.pointwise,),
)
_BACKWARD = "Tensor gradient, Tensor x, Tensor mean, Tensor scale, Tensor? weight"
LIBRARY.define(f"batch_norm_backward({_BACKWARD}, bool training) -> (Tensor, Tensor, Tensor)")
LIBRARY.define(f"group_norm_backward({_BACKWARD}) -> (Tensor, Tensor, Tensor)")


def _statistics(count: int, x: Tensor, *shape: int) -> tuple[Tensor, ...]:
    return tuple(wide(x.new_empty(shape)) for _ in range(count))


def _gradients(gradient: Tensor, x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(x), *_statistics(2, x, x.shape[1])


for _name, _fake in {
    "batch_statistics": lambda x, eps: _statistics(3, x, x.shape[1]),
    "group_statistics": lambda x, groups, eps: _statistics(2, x, x.shape[0], groups),
    "normalized": lambda x, *_: torch.empty_like(x),
    "batch_norm_backward": _gradients,
    "group_norm_backward": _gradients,
}.items():
    torch.library.register_fake(f"isobit::{_name}", _fake, lib=LIBRARY)


# PyTorch's ops, in those above


def _check(op: str, x: Tensor, *parameters: Tensor | None) -> None:
    if x.ndim < 2 or not x.is_floating_point():
        raise RuntimeError(f"{op}: takes floats of (batch, channels, ...), not {x.dtype} of the shape {list(x.shape)}")
    for each in parameters:
        if each is not None and each.dtype != x.dtype and not (is_half(x) and each.dtype == torch.float32):
            raise RuntimeError(f"{op}: the input is {x.dtype} and a parameter is {each.dtype}; cast them to one dtype")
        if each is not None and each.numel() != x.shape[1]:
            raise RuntimeError(
                f"{op}: a weight, bias or running statistic has the shape {list(each.shape)}, and the input has "
                f"{x.shape[1]} channels"
            )


def _running(mean: Tensor | None, variance: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    if mean is None or variance is None:
        raise RuntimeError("batch_norm: running_mean and running_var must be given, unless it is training")
    return wide(mean).flatten().clone(), (wide(variance).flatten() + eps).rsqrt()


def _batch_norm_functional(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """It also gives the new running statistics."""

    def moved(running: Tensor | None, target: Tensor) -> Tensor | None:
        if running is None:
            return None
        return (momentum * target.view(running.shape) + (1 - momentum) * wide(running)).to(running.dtype)

    _check("batch_norm", x, weight, bias, running_mean, running_variance)
    if training:
        mean, scale, variance = own.batch_statistics(x, eps)
        running = [moved(running_mean, mean), moved(running_variance, variance)]
    else:
        mean, scale = _running(running_mean, running_variance, eps)
        running = [each.clone() for each in (running_mean, running_variance) if each is not None]
    return own.normalized(x, mean, scale, weight, bias), mean, scale, *running


@decomposes("native_batch_norm.default", "_native_batch_norm_legit.default")
def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *settings: float) -> Any:
    results = _batch_norm_functional(x, weight, bias, mean, variance, training, *settings)
    for running, new in zip((mean, variance), results[3:], strict=True):
        if training and running is not None:
            running.copy_(new)
    return results[:3]


def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    mean: Tensor | None,
    scale: Tensor | None,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if not training:
        mean, scale = _running(running_mean, running_variance, eps)
    if mean is None or scale is None:
        raise RuntimeError("batch_norm_backward: save_mean and save_invstd must be given, since it is training")
    _check_gradient("batch_norm_backward", gradient, x, weight, mean, scale)
    return _chosen(own.batch_norm_backward(gradient, x, mean, scale, weight, training), weight, wanted)


def _check_gradient(op: str, gradient: Tensor, x: Tensor, *parameters: Tensor | None) -> None:
    _check(op, x, *parameters)
    if gradient.shape != x.shape:
        raise RuntimeError(f"{op}: the gradient has the shape {list(gradient.shape)}, and the input {list(x.shape)}")


def _chosen(gradients: Sequence[Tensor], weight: Tensor | None, wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    """Without a weight, the dtype of the bias is not known here, and autograd rounds its gradient."""
    of_x, *others = gradients
    rounded = [of_x, *(each if weight is None else each.to(weight.dtype) for each in others)]
    return tuple(each if is_wanted else None for each, is_wanted in zip(rounded, wanted, strict=True))


def _check_groups(op: str, x: Tensor, batch: int, channels: int, positions: int, groups: int) -> None:
    if (batch, channels, positions) != (x.shape[0], x.shape[1], math.prod(x.shape[2:])):
        raise RuntimeError(f"{op}: the shape {list(x.shape)} is not {batch} samples of {channels} × {positions}")
    if groups <= 0 or channels % groups:
        raise RuntimeError(f"{op}: the {channels} channels do not make {groups} equal groups")


def _group_norm(
    x: Tensor, weight: Any, bias: Any, batch: int, channels: int, positions: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    _check("group_norm", x, weight, bias)
    _check_groups("group_norm", x, batch, channels, positions, groups)
    mean, scale = own.group_statistics(x, groups, eps)
    return own.normalized(x, mean, scale, weight, bias), mean, scale


def _group_norm_backward(gradient: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *rest: Any) -> Any:
    op, (batch, channels, positions, groups, wanted) = "group_norm_backward", rest
    _check_gradient(op, gradient, x, weight)
    _check_groups(op, x, batch, channels, positions, groups)
    if not mean.shape == scale.shape == (batch, groups):
        raise RuntimeError(f"{op}: the statistics must have the shape {[batch, groups]}, not {list(mean.shape)}")
    return _chosen(own.group_norm_backward(gradient, x, mean, scale, weight), weight, wanted)


# These write nothing, so AOTAutograd takes them too.
SPLIT_NORMS: dict[Any, Any] = {
    aten._native_batch_norm_legit_functional.default: _batch_norm_functional,
    aten._native_batch_norm_legit.no_stats: lambda x, w, b, *rest: _batch_norm(x, w, b, None, None, *rest),
    aten._native_batch_norm_legit_no_training.default: lambda *given: _batch_norm(*given[:5], False, *given[5:]),
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.native_group_norm.default: _group_norm,
    aten.native_group_norm_backward.default: _group_norm_backward,
}
for _op, _decomposition in SPLIT_NORMS.items():
    decomposes(str(_op).removeprefix("aten."))(_decomposition)


# Lowerings


class _Planes:
    """Sees arrays of the shape of x as (batch, channels, positions), or with the channels last if those of x lie so.

    Results of elementwise ops are row-major, so they then lie as x does.
    """

    def __init__(self, x: Array) -> None:
        self.batch, self.channels, *self._sizes = x.shape
        self.positions = math.prod(self._sizes)
        steps = [step for size, step in zip(self._sizes, x.strides[2:], strict=True) if size > 1]
        self._are_last = bool(steps and self.channels > 1 and x.strides[1] < steps[-1])
        self.axis_of_positions = 1 if self._are_last else 2
        self.dtype = widened(x.dtype)

    def of(self, x: Array) -> Array:
        moved = ib.moveaxis(x, 1, -1) if self._are_last else x
        return cast(ib.reshape(moved, self._arranged(self.batch, self.positions)), self.dtype)

    def restored(self, planes: Array) -> Array:
        if self._are_last:
            return ib.moveaxis(ib.reshape(planes, (self.batch, *self._sizes, self.channels)), -1, 1)
        return ib.reshape(planes, (self.batch, self.channels, *self._sizes))

    def by_channel(self, values: Array) -> Array:
        return cast(ib.reshape(values, self._arranged(1, 1)), self.dtype)

    def by_group(self, values: Array) -> Array:
        """Takes (batch, groups, 1 or the channels of a group). The edges of groups must not cut vectors short."""
        groups = values.shape[1]
        each = ib.broadcast_to(values, (self.batch, groups, self.channels // groups))
        repeated = ib.reshape(each, self._arranged(self.batch, 1))
        return _stored_apart(repeated) if self._are_last else repeated

    def _arranged(self, batch: int, positions: int) -> tuple[int, int, int]:
        return (batch, positions, self.channels) if self._are_last else (batch, self.channels, positions)


def _in_inner_tree(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    x = cast(x, widened(x.dtype))
    return ib.mean(x, axes, ordering="inner_tree"), ib.var(x, axes, ordering="inner_tree")


@lowers("isobit.batch_statistics")
def _batch_statistics(call: Call, x: Array, eps: float) -> tuple[Array, Array, Array]:
    axes = (0, *range(2, x.ndim))
    mean, variance = _in_inner_tree(x, axes) if call.ordering == "inner_tree" else ib.nn.batch_statistics(x)
    count = math.prod(x.shape[axis] for axis in axes)
    return mean, ib.rsqrt(variance + eps), variance * (count / (count - 1) if count > 1 else math.nan)


@lowers("isobit.group_statistics")
def _of_groups(call: Call, x: Array, groups: int, eps: float) -> tuple[Array, Array]:
    if call.ordering == "inner_tree":
        shape = x.shape[0], groups, math.prod(x.shape[1:]) // groups
        mean, variance = _in_inner_tree(ib.reshape(x, shape), (2,))
    else:
        mean, variance = _group_statistics(x, groups)
    return mean, ib.rsqrt(variance + eps)


@lowers("isobit.normalized")
def _normalized(call: Call, x: Array, mean: Array, scale: Array, weight: Array | None, bias: Array | None) -> Array:
    planes = _Planes(x)
    if mean.ndim == 1:
        y = (planes.of(x) - planes.by_channel(mean)) * planes.by_channel(_stored_apart(scale))
    else:
        y = (planes.of(x) - planes.by_group(mean[..., None])) * planes.by_group(scale[..., None])
    y = y if weight is None else y * planes.by_channel(weight)
    return planes.restored(y if bias is None else y + planes.by_channel(bias))


@lowers("isobit.batch_norm_backward")
def _batch_gradients(
    call: Call, gradient: Array, x: Array, mean: Array, scale: Array, weight: Array | None, training: bool
) -> tuple[Array, Array, Array]:
    planes = _Planes(x)
    axes, ordering = (0, planes.axis_of_positions), call.sum_ordering(planes.dtype)
    g, centred, scale = planes.of(gradient), planes.of(x) - planes.by_channel(mean), planes.by_channel(scale)
    total, along = (ib.sum(each, axes, keepdims=True, ordering=ordering) for each in (g, g * centred))
    if training:
        share = 1 / max(planes.batch * planes.positions, 1)
        g = (g - centred * ((along * share) * (scale * scale))) - total * share
    factor = scale if weight is None else scale * planes.by_channel(weight)
    return planes.restored(g * factor), along * scale, total


@lowers("isobit.group_norm_backward")
def _group_gradients(
    call: Call, gradient: Array, x: Array, mean: Array, scale: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    def summed(values: Array, axis: int) -> Array:
        return ib.sum(values, axis, keepdims=True, ordering=call.sum_ordering(planes.dtype))

    def weighted(values: Array) -> Array:
        return values if weight is None else values * cast(ib.reshape(weight, grouped[1:]), planes.dtype)

    planes = _Planes(x)
    grouped = *mean.shape, planes.channels // mean.shape[1]
    g, x = planes.of(gradient), planes.of(x)
    mean, scale = (cast(each, planes.dtype)[..., None] for each in (mean, scale))
    along, total = (ib.reshape(summed(each, planes.axis_of_positions), grouped) for each in (g * x, g))
    group_along, group_total = (summed(weighted(each), 2) for each in (along, total))
    share = 1 / max(planes.positions * grouped[2], 1)
    slope = (group_total * mean - group_along) * scale * scale * scale * share
    shift = -slope * mean - group_total * scale * share
    of_x = g * planes.by_group(weighted(scale)) + x * planes.by_group(slope) + planes.by_group(shift)
    return planes.restored(of_x), summed((along - total * mean) * scale, 0), summed(total, 0)
