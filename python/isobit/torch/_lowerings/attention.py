"""`scaled_dot_product_attention`, as one op of isobit's with a derivative."""

import math
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array, _take_in_range
from .._tensors import wide
from .table import Call, lowers, widened

_LIBRARY = torch.library.Library("isobit", "DEF")
_LIBRARY.define("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float scale) -> Tensor")


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if not (q.dtype == k.dtype == v.dtype and q.is_floating_point()):
        raise RuntimeError(f"attention takes floats of one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    if attn_mask is not None and attn_mask.dtype not in (torch.bool, torch.float32, q.dtype):
        raise RuntimeError(f"attention takes an attn_mask of bool, float32 or {q.dtype}, not {attn_mask.dtype}")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"attention takes a dropout_p from 0 to 1, not {dropout_p}")
    if is_causal and attn_mask is not None:
        raise RuntimeError("attention takes attn_mask or is_causal, and not both")
    if not enable_gqa and _heads(q) != _heads(k) and 1 not in (_heads(q), _heads(k)):
        raise RuntimeError(f"attention has {_heads(q)} query heads and {_heads(k)} key heads; pass enable_gqa=True")
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    if dropout_p > 0:
        weights = torch.native_dropout(_weights(q, k, attn_mask, is_causal, scale), dropout_p, True)[0]
        return weights.to(v.dtype) @ _for_each_head(v, q)
    if _heads(k) != _heads(v):
        k, v = _for_each_head(k, q), _for_each_head(v, q)
        k, v = (x.expand(*x.shape[:-3], max(_heads(k), _heads(v)), *x.shape[-2:]) for x in (k, v))
    if _heads(q) == 1 < _heads(k):
        q = q.expand(*q.shape[:-3], _heads(k), *q.shape[-2:])
    return _Attention.apply(q, k, v, attn_mask, is_causal, scale)


def _heads(x: Any) -> Any:
    return x.shape[-3] if x.ndim > 2 else 1


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x.repeat_interleave(_heads(q) // _heads(x), -3) if 1 < _heads(x) < _heads(q) else x


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = (wide(q) @ _for_each_head(wide(k), q).mT) * scale
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    if mask is None:
        return scores.softmax(-1)
    if mask.dtype != torch.bool:
        scores, mask = scores + mask, ~(mask <= torch.finfo(mask.dtype).min)
    return torch.where(mask, torch.where(mask, scores, -math.inf).softmax(-1), 0)


def _result(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    if max(q.ndim, k.ndim, v.ndim) == 2:
        return q.new_empty(q.shape[-2], v.shape[-1])
    if q.ndim == 4 and not q.is_contiguous():
        # The heads of a position stay together, as PyTorch's own kernels leave them.
        return q.new_empty(*batch, q.shape[-2], _heads(q), v.shape[-1]).transpose(-3, -2)
    return q.new_empty(*batch, _heads(q), q.shape[-2], v.shape[-1])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    q, k, v, mask = ctx.saved_tensors

    def like(x: Tensor, full: Tensor, is_grouped: bool = False) -> Tensor:
        if is_grouped and 1 < _heads(x) < _heads(q):
            full = full.unflatten(-3, (_heads(x), -1)).sum(-3)
        return full.sum_to_size(x.shape).to(x.dtype)

    weights, gradient = _weights(q, k, mask, ctx.causal, ctx.scale), wide(gradient)
    of_weights = gradient @ _for_each_head(wide(v), q).mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    of_products = of_scores * ctx.scale
    return (
        like(q, of_products @ _for_each_head(wide(k), q)),
        like(k, of_products.mT @ wide(q), is_grouped=True),
        like(v, weights.mT @ gradient, is_grouped=True),
        like(mask, of_scores) if mask is not None and ctx.needs_input_grad[3] else None,
        None,
        None,
    )


def _forward_derivative(ctx: Any, *tangents: Tensor) -> Tensor:
    q, k, v, mask = ctx.saved_tensors
    of_q, of_k, of_v = map(wide, tangents[:3])
    weights = _weights(q, k, mask, ctx.causal, ctx.scale)
    of_scores = (of_q @ _for_each_head(wide(k), q).mT + wide(q) @ _for_each_head(of_k, q).mT) * ctx.scale
    if mask is not None and mask.dtype != torch.bool:
        of_scores = of_scores + tangents[3]
    of_weights = weights * (of_scores - (of_scores * weights).sum(-1, keepdim=True))
    return (of_weights @ _for_each_head(wide(v), q) + weights @ _for_each_head(of_v, q)).to(q.dtype)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    """The op's derivatives. Those of `torch.library` have no forward mode, and fail under `torch.func`."""

    backward = staticmethod(_backward)
    jvp = staticmethod(_forward_derivative)

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return torch.ops.isobit.attention(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4])
        ctx.save_for_forward(*inputs[:4])
        ctx.causal, ctx.scale = inputs[4:]

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        """The mapped axis becomes the first batch axis, ahead of one for the heads."""
        ndim = max(x.ndim - (axis is not None) for x, axis in zip(inputs[:3], axes, strict=False))

        def batched(x: Tensor | None, axis: int | None) -> Tensor | None:
            if x is None:
                return None
            x = x[None] if axis is None else x.movedim(axis, 0)
            return x[(slice(None), *[None] * (max(ndim, 3) + 1 - x.ndim))]

        q, k, v, mask = map(batched, inputs[:4], axes)
        assert q is not None
        result = _Attention.apply(q.expand(info.batch_size, *q.shape[1:]), k, v, mask, *inputs[4:])
        return result.squeeze(1) if ndim == 2 else result, 0


torch.library.register_fake("isobit::attention", _result, lib=_LIBRARY)


@lowers("isobit.attention")
def _attention(call: Call, q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float) -> Array:
    ordering = call.product_ordering(q.dtype)
    if mask is None or k.shape[-2] == 0:
        return ib.nn.attention(
            q, k, v, causal=causal, scale=scale, query_start=0 if causal else None, ordering=ordering
        )
    batch = call.shape[:-3]
    groups = (*batch, _heads(k), _heads(q) // _heads(k))

    def grouped(x: Array) -> Array:
        """As (..., key heads, query heads for each, rows, columns), where any size may be 1."""
        x = ib.reshape(x, (*[1] * (len(batch) + 3 - x.ndim), *x.shape))
        return ib.reshape(
            x, (*x.shape[:-3], *(groups[-2:] if _heads(x) == _heads(q) else (_heads(x), 1)), *x.shape[-2:])
        )

    mask = ib.broadcast_to(mask, (*mask.shape[:-1], k.shape[-2]))
    return _masked(grouped(q), grouped(k), grouped(v), grouped(mask), scale, ordering)


def _is_seen(mask: Array) -> Array:
    """A NaN hides nothing, so that it shows in the result."""
    return mask if mask.dtype == ib.bool else ~(mask <= ib.finfo(mask.dtype).min)


def _masked(q: Array, k: Array, v: Array, mask: Array, scale: float, ordering: str) -> Array:
    """The formula of `nn.attention`. As there, keys count from the first real one, so that padding changes no bit."""
    is_real = ib.any(_is_seen(mask), -2, keepdims=True)
    count = k.shape[-2]
    places = (ib.argmax(is_real, -1, keepdims=True) + ib.arange(count, device=k.device)) % count
    mask, is_real = (_take_in_range(x, places, -1) for x in (mask, is_real))
    is_seen = _is_seen(mask)
    k, v = (_take_in_range(x, places.mT, -2) for x in (k, v))

    sums = widened(q.dtype)
    scores = ib.matmul(q, k.mT, dtype=sums, ordering=ordering) * scale
    if mask.dtype != ib.bool:
        scores = scores + ib.astype(mask, sums)
    scores = ib.where(is_seen, scores, -ib.inf)
    e = ib.where(is_seen, ib.exp(scores - ib.max(scores, -1, keepdims=True)), 0)
    factors = ib.astype(e, v.dtype) if ordering != "tree" else e
    mixed = ib.matmul(factors, ib.where(is_real.mT, v, 0), dtype=sums, ordering=ordering)
    total = ib.sum(e, -1, keepdims=True)
    return ib.where(total == 0, 0, mixed / total)
