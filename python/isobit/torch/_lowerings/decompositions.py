"""isobit's own decompositions of ops into others, for where PyTorch has none, or one that would round twice.

A decomposition that calls its own op gets PyTorch's.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._execution.contents import contents_of
from .._tensors import Geometry, is_half, wide
from .table import decomposes

aten = torch.ops.aten
_MEAN = 1


def _wide_or_none(x: Tensor | None) -> Tensor | None:
    return None if x is None else wide(x)


def _classes(target: Tensor) -> Tensor:
    """PyTorch's kernels take bytes too, and its decompositions do not."""
    return target.long() if target.dtype == torch.uint8 else target


@decomposes("nll_loss_forward")
def _nll_loss(x: Tensor, target: Tensor, *settings: Any) -> Any:
    return aten.nll_loss_forward.default(x, _classes(target), *settings)


def _nll_loss_backward(
    forward: Any,
    backward: Any,
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    # The forward pass had to round the sum of the weights, and 65,520 targets overflow float16.
    if is_half(x) and reduction == _MEAN:
        total = forward(wide(x), target, _wide_or_none(weight), reduction, ignored)[1]
    return backward(gradient, x, _classes(target), weight, reduction, ignored, total)


for _name in ("nll_loss", "nll_loss2d"):
    _ops = (getattr(aten, f"{_name}_{way}").default for way in ("forward", "backward"))
    decomposes(f"{_name}_backward")(functools.partial(_nll_loss_backward, *_ops))


@decomposes("smooth_l1_loss_backward")
def _smooth_l1_loss_backward(gradient: Tensor, x: Tensor, target: Tensor, *settings: float) -> Tensor:
    """PyTorch's decomposition takes a sign, which would hide a NaN."""
    result = aten.smooth_l1_loss_backward.default(gradient, x, target, *settings)
    return result.masked_fill((x - target).isnan(), math.nan)


def _all_but(x: Tensor, dim: int) -> list[int]:
    return [axis + 1 for axis in range(-1, x.ndim) if axis != dim % x.ndim]


def _sum_of_slices(x: Tensor, dim: int) -> Tensor:
    # The added axis keeps the list from being empty, which would mean every axis.
    return x[None].sum(_all_but(x, dim), keepdim=True)[0]


@decomposes("_weight_norm_interface")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = _sum_of_slices(wide(v).square(), dim).sqrt()
    return (wide(v) * (wide(g).reshape(norms.shape) / norms)).to(v.dtype), norms.reshape(g.shape)


@decomposes("_weight_norm_interface_backward")
def _weight_norm_backward(gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    along = _sum_of_slices(wide(gradient) * wide(v), dim)
    lengths, norms = wide(g).reshape(along.shape), norms.reshape(along.shape)
    of_v = lengths / norms * (wide(gradient) - wide(v) * (along / (norms * norms)))
    return of_v.to(v.dtype), (along / norms).reshape(g.shape).to(g.dtype)


@decomposes("as_strided_scatter")
def _as_strided_scatter(
    x: Tensor, source: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    """The strides and the offset count in the storage, so the copy lies in its storage as `x` does."""
    if source.shape != tuple(shape):
        raise RuntimeError(f"as_strided_scatter: the source has the shape {list(source.shape)}, and not {list(shape)}")
    storage = x.as_strided([contents_of(x).flat(x.dtype).size], [1], 0).clone()
    place = Geometry(tuple(shape), tuple(strides), x.storage_offset() if offset is None else offset, x.dtype)
    if place.end() > len(storage):
        raise RuntimeError(f"as_strided_scatter: the view needs {place.end()} elements, and there are {len(storage)}")
    storage.as_strided(shape, strides, place.offset).copy_(source)
    return storage.as_strided(x.shape, x.stride(), x.storage_offset())


@decomposes("hardshrink_backward", "softshrink_backward")
def _shrink_backward(gradient: Tensor, x: Tensor, bound: float) -> Tensor:
    return torch.where(wide(x).abs() <= bound, 0, gradient)


@decomposes("rrelu_with_noise_functional")
def _rrelu_and_noise(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} is above the upper bound {upper}; swap them")
    if not training:
        return aten.leaky_relu(x, (lower + upper) / 2), noise.clone()
    slopes = torch.where(x <= 0, aten.uniform(x, lower, upper, generator=generator), 1)
    return x * slopes, slopes


@decomposes("rrelu_with_noise")
def _rrelu(x: Tensor, noise: Tensor, *settings: Any) -> Tensor:
    y, slopes = _rrelu_and_noise(x, noise, *settings)
    noise.copy_(slopes)
    return y


@decomposes("embedding_renorm")
def _embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    if weight.ndim != 2:
        raise RuntimeError(f"embedding_renorm_: the weight must have 2 axes, and its shape is {list(weight.shape)}")
    rows = wide(weight[indices])
    norms = torch.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
    shortened = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight.index_put((indices,), shortened.to(weight.dtype))
