"""PyTorch splits some functions into ops that depend on the device or the layout. Here each has one definition.

A definition gives `NotImplemented` for arguments that it leaves to PyTorch's own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad

from .._tensors import is_half
from . import recurrent, spectral, triangular
from .attention import scaled_dot_product_attention
from .ctc_loss import ctc_loss
from .group_norm import group_norm

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout takes a probability from 0 to 1, not {p}")
    return torch.native_dropout(x, p, True)[0] if train and p > 0 else x


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    if not shape or tuple(x.shape[x.ndim - len(shape) :]) != tuple(shape):
        raise RuntimeError(f"rms_norm: the shape {tuple(x.shape)} does not end in {tuple(shape)}")
    if weight is not None and tuple(weight.shape) != tuple(shape):
        raise RuntimeError(f"rms_norm: the weight has the shape {tuple(weight.shape)}, and not {tuple(shape)}")
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = (wide * wide).mean(list(range(-len(shape), 0)), keepdim=True)
    y = wide * (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (y if weight is None else y * weight).to(x.dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """For most layouts PyTorch rounds the product before it adds the bias. `addmm` rounds once."""
    is_dense = all(each.layout == torch.strided and not each.is_nested for each in (x, weight))
    if bias is None or not is_dense or x.ndim == 0 or weight.ndim not in (1, 2):
        return NotImplemented
    if x.ndim == weight.ndim == 2:
        return torch.addmm(bias, x, weight.t())
    shape = (*x.shape[:-1], *weight.shape[:-1])
    rows, columns = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1])
    if bias.ndim > weight.ndim - 1:
        bias = bias.expand(torch.broadcast_shapes(bias.shape, shape)).reshape(rows, columns)
    matrix = weight.t() if weight.ndim == 2 else weight[:, None]
    return torch.addmm(bias, x.reshape(rows, x.shape[-1]), matrix).view(shape)


def _einsum(equation: str, operands: Sequence[Tensor], *, path: Sequence[int] | None = None) -> Any:
    """Left to right. PyTorch picks a path by the operands' sizes, and only if opt_einsum is installed."""
    return NotImplemented if path is None else aten.einsum.default(equation, operands)


def _multi_dot(op: Any, matrices: Sequence[Tensor], **out: Tensor) -> Any:
    """PyTorch picks the order by the sizes, so a row's result would depend on the number of rows."""
    if len(matrices) < 3 or any(x.ndim != 2 for x in matrices[1:-1]) or {matrices[0].ndim, matrices[-1].ndim} - {1, 2}:
        return NotImplemented
    if matrices[-1].ndim == 1:
        return op([matrices[0], functools.reduce(lambda vector, x: x @ vector, reversed(matrices[1:]))], **out)
    return op([functools.reduce(torch.matmul, matrices[:-1]), matrices[-1]], **out)


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if x.numel() == 0 or not (training or (mean is not None and variance is not None)):
        return NotImplemented
    for name, each in {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}.items():
        if each is not None and each.numel() != x.shape[1]:
            raise RuntimeError(f"batch_norm: {name} should contain {x.shape[1]} elements, not {each.numel()}")
    y = torch.native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps)[0]
    return y.float().to(x.dtype) if _gets_a_wide_tangent(x) else y


def _norm(op: Any, x: Tensor, size: Any, weight: Tensor | None = None, bias: Tensor | None = None, *rest: Any) -> Any:
    if not _gets_a_wide_tangent(x):
        return NotImplemented
    return op(x.float(), size, *(None if y is None else y.float() for y in (weight, bias)), *rest).to(x.dtype)


def _group_norm(x: Tensor, *args: Any) -> Any:
    return _norm(aten.group_norm.default, x, *args) if _gets_a_wide_tangent(x) else group_norm(x, *args)


def _gets_a_wide_tangent(x: Tensor) -> bool:
    """The norms keep their statistics in float32, so forward-mode autograd needs a cast to round its result."""
    return bool(forward_ad._current_level >= 0 and is_half(x))


def _grid_sampler(x: Tensor, grid: Tensor, *how: int) -> Tensor:
    return (torch.grid_sampler_2d if x.ndim == 4 else torch.grid_sampler_3d)(x, grid, *how)


def _adaptive_avg_pool(axes: int, x: Tensor, sizes: Sequence[int]) -> Any:
    """PyTorch restrides the means of a channels-last tensor in place, which would keep a graph from being fused."""
    is_global = x.ndim == axes + 2 and len(sizes) == axes and all(size == 1 for size in sizes)
    if not is_global or x.numel() == 0 or suggest_memory_format(x) == torch.contiguous_format:
        return NotImplemented
    return x.movedim(1, -1).mean(list(range(1, axes + 1)), keepdim=True).movedim(-1, 1)


def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignored: int = -100,
    smoothing: float = 0,
) -> Any:
    """In these forms PyTorch sums in 16 bits before it divides, and so overflows."""
    if not is_half(x) or not (smoothing or target.is_floating_point()):
        return NotImplemented
    target, weight = (y.float() if y is not None and y.dtype == x.dtype else y for y in (target, weight))
    return aten.cross_entropy_loss.default(x.float(), target, weight, reduction, ignored, smoothing).to(x.dtype)


def _cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    """Unless it is told, PyTorch turns to a matrix product past 25 rows, so a distance would depend on the batch."""
    from_differences = 2
    return NotImplemented if compute_mode else aten.cdist.default(a, b, p, from_differences)


def _row_op(op: Any, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """CUDA has another op, with another derivative, for a softmax that widens float16."""
    return NotImplemented if dtype in (None, x.dtype) else op(x.to(dtype), dim)


def _renorm(x: Tensor, p: float, dim: int, max_norm: float) -> Tensor:
    """PyTorch's own derivative is in float64 on the CPU, and in float32 on CUDA."""
    return torch._refs.renorm(x.to(torch.promote_types(x.dtype, torch.float32)), p, dim, max_norm).to(x.dtype)


def _quantile(x: Tensor, q: Tensor, *_: Any, **__: Any) -> Any:
    """PyTorch checks this on the CPU alone."""
    if not q.is_cpu and not is_fake(q) and not ((q >= 0) & (q <= 1)).all():
        raise RuntimeError(f"quantile: q must be from 0 to 1, and it is {q.tolist()}")
    return NotImplemented


def _interpolate(op: Any, x: Tensor, sizes: Sequence[int] | None, *rest: Any) -> Tensor:
    """`torch.compile` would put PyTorch's definition in the place of `op`."""
    *how, scales = rest
    sizes = upsample_compute_output_size(x.shape, sizes, scales)
    return op(x, sizes, *how, *scales or [None] * len(sizes))


_CHAINS = [op for each in (aten.chain_matmul, aten.linalg_multi_dot) for op in (each.default, each.out)]
INTERPOLATIONS = [
    *(
        getattr(aten, f"{name}{axes}d")
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for axes in (1, 2, 3)
    ),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d, aten.upsample_bicubic2d),
    *(aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
]
COMPOSITE_DEFINITIONS: dict[Any, Callable[..., Any]] = {
    aten.adaptive_avg_pool2d.default: functools.partial(_adaptive_avg_pool, 2),
    aten.adaptive_avg_pool3d.default: functools.partial(_adaptive_avg_pool, 3),
    aten.batch_norm.default: _batch_norm,
    aten.cdist.default: _cdist,
    aten.cross_entropy_loss.default: _cross_entropy,
    aten.ctc_loss.IntList: ctc_loss,
    aten.ctc_loss.Tensor: ctc_loss,
    aten.dropout.default: _dropout,
    aten.einsum.default: _einsum,
    aten.grid_sampler.default: _grid_sampler,
    aten.group_norm.default: _group_norm,
    aten.layer_norm.default: functools.partial(_norm, aten.layer_norm.default),
    aten.linear.default: _linear,
    aten.log_softmax.int: functools.partial(_row_op, aten.log_softmax.int),
    # The CPU has a kernel of its own for this.
    aten.max_pool1d.default: lambda *args, **kwargs: aten.max_pool1d_with_indices.default(*args, **kwargs)[0],
    aten.nanquantile.default: _quantile,
    aten.quantile.default: _quantile,
    aten.renorm.default: _renorm,
    aten.renorm_.default: lambda x, *how: x.copy_(_renorm(x.clone(), *how)),
    aten.rms_norm.default: _rms_norm,
    aten.scaled_dot_product_attention.default: scaled_dot_product_attention,
    aten.softmax.int: functools.partial(_row_op, aten.softmax.int),
    **{op: functools.partial(_multi_dot, op) for op in _CHAINS},
    **{each.vec: functools.partial(_interpolate, each.default) for each in INTERPOLATIONS},
    **recurrent.COMPOSITE_DEFINITIONS,
    **spectral.COMPOSITE_DEFINITIONS,
    **triangular.COMPOSITE_DEFINITIONS,
}


def is_composite(op: Any) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE))


def expand(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the ops that a composite one is made of."""
    result = COMPOSITE_DEFINITIONS[op](*args, **kwargs) if op in COMPOSITE_DEFINITIONS else NotImplemented
    return op._op_dk(_COMPOSITE, *args, **kwargs) if result is NotImplemented else result
