"""`scaled_dot_product_attention`, and the derivatives of isobit's two ops for attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._lowerings.attention import Details
from .._tensors import wide
from .shortcut import is_unobserved

# For q, k, v, the mask and the sinks, and for the tensors of `Details`: how many axes follow the batch's.
_OPERAND_RANKS, _DETAIL_RANKS = (3, 3, 3, 3, 1), (0, 0, 0, 1, 0)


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
    if max(q.ndim, k.ndim, v.ndim) == 2:
        return attend(
            q[None], k[None], v[None], attn_mask, None, *Details(causal=is_causal, scale=scale, dropout=dropout_p)
        )[0]
    q, k, v = (x[None] if x.ndim == 2 else x for x in (q, k, v))
    if not enable_gqa and q.shape[-3] != k.shape[-3] and 1 not in (q.shape[-3], k.shape[-3]):
        raise RuntimeError(f"attention has {q.shape[-3]} query heads and {k.shape[-3]} key heads; pass enable_gqa=True")
    if k.shape[-3] != v.shape[-3]:
        k, v = (_with_heads(x, math.lcm(k.shape[-3], v.shape[-3])) for x in (k, v))
    if q.shape[-3] == 1:
        q = _with_heads(q, k.shape[-3])
    return attend(q, k, v, attn_mask, None, *Details(causal=is_causal, scale=scale, dropout=dropout_p))


def _with_heads(x: Tensor, heads: int) -> Tensor:
    if x.shape[-3] == heads:
        return x
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], *x.shape[-2:]).flatten(-4, -3)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, sinks: Tensor | None, *given: Any) -> Tensor:
    """Takes the fields of `Details` last. q, k and v have an axis of heads."""
    details = Details(*given)
    if details.dropout > 0:
        batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
        details = details._replace(dropout_key=torch.randint(2**63 - 1, batch, device=q.device))
    operands = (q, k, v, mask, sinks)
    if is_unobserved(operands):
        return torch.ops.isobit.attention.default(*operands, False, *details)[0]
    if forward_ad._current_level < 0:
        return _Attention.apply(*operands, torch.is_grad_enabled(), *details)[0]
    # A Function's own forward derivative would count as a constant in a second one.
    result = _Attention.apply(*(None if x is None else x.detach() for x in operands), False, *details)[0]
    (definition,) = _spelled_out(operands, details)(*operands)
    return result + torch.where(definition.isfinite(), definition - definition.detach(), 0)


def _mapped(function: Any, size: int, axes: Sequence[int | None], inputs: Sequence[Any], ranks: Sequence[int]) -> Any:
    """Applies `function` with the mapped axis first in the batch. `ranks` are for the inputs before a flag."""
    batch_rank = max(x.ndim - (axis is not None) for x, axis in zip(inputs[:3], axes, strict=False)) - 3

    def batched(x: Any, axis: int | None, rank: int) -> Any:
        if not isinstance(x, Tensor):
            return x
        x = x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)
        return x[(slice(None), *[None] * (1 + batch_rank + rank - x.ndim))]

    return function.apply(*map(batched, inputs, axes, (*ranks, 0, *_DETAIL_RANKS, *[0] * len(inputs))))


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    """The derivatives of `torch.library` fail under `torch.func`."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return torch.ops.isobit.attention(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        _save(ctx, (*inputs[:5], *outputs), inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        (*operands, result, lse), details = _saved(ctx)
        if forward_ad._current_level < 0:
            gradients = _Gradients.apply(*operands, gradient, result.detach(), lse, ctx.needs_input_grad[3], *details)
        else:
            gradients = _pull_back(_spelled_out(operands, details), operands, [gradient])
        return (
            *(x if is_needed else None for x, is_needed in zip(gradients, ctx.needs_input_grad, strict=False)),
            None,
            *[None] * len(details),
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> Any:
        return _mapped(_Attention, info.batch_size, axes, inputs, _OPERAND_RANKS), (0, 0 if inputs[5] else None)


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*inputs: Any) -> Any:
        return torch.ops.isobit.attention_backward(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], _: Any) -> None:
        ctx.wants_mask = inputs[8]
        _save(ctx, inputs[:6], inputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved, details = _saved(ctx)
        forward = _spelled_out(saved, details)

        def gradients(*inputs: Any) -> tuple[Tensor, ...]:
            found = _pull_back(forward, inputs[:5], inputs[5:])
            return tuple(
                inputs[0].new_empty(0) if x is None or (i == 3 and not ctx.wants_mask) else x
                for i, x in enumerate(found)
            )

        return *_pull_back(gradients, saved, incoming), *[None] * (3 + len(details))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> Any:
        gradients = list(_mapped(_Gradients, info.batch_size, axes, inputs, (*_OPERAND_RANKS, 3, 3, 2)))
        has_one = (True, True, True, inputs[8], inputs[4] is not None)
        for i in filter(has_one.__getitem__, range(5)):
            shape = [size for axis, size in enumerate(inputs[i].shape) if axis != axes[i]]
            gradients[i] = gradients[i].reshape(info.batch_size, *shape)
        return tuple(gradients), tuple(0 if each else None for each in has_one)


def _save(ctx: Any, tensors: Sequence[Any], inputs: Sequence[Any]) -> None:
    details = inputs[-len(Details._fields) :]
    ctx.save_for_backward(*tensors, *details[: len(_DETAIL_RANKS)])
    ctx.numbers = details[len(_DETAIL_RANKS) :]


def _saved(ctx: Any) -> tuple[Sequence[Any], Details]:
    saved = ctx.saved_tensors
    return saved[: -len(_DETAIL_RANKS)], Details(*saved[-len(_DETAIL_RANKS) :], *ctx.numbers)


# isobit has no kernel for the forward-mode and the second derivative. PyTorch takes those of attention's definition,
# and so stores every score.


def _spelled_out(operands: Sequence[Any], details: Details) -> Callable[..., tuple[Tensor]]:
    q, k, v, mask = operands[:4]
    pairs = (*torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3]), *q.shape[-3:-1], k.shape[-2])
    factors = _dropout_factors(q, mask, pairs, details)
    is_seen = (_dropout_factors(q, mask, pairs, details._replace(dropout=0)) if details.dropout else factors) != 0

    def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, sinks: Tensor | None) -> tuple[Tensor]:
        k, v = (_with_heads(wide(x), q.shape[-3]) for x in (k, v))
        scores = wide(q) @ k.mT * (q.shape[-1] ** -0.5 if details.scale is None else details.scale)
        if details.softcap is not None:
            scores = torch.tanh(scores / details.softcap) * details.softcap
        if mask is not None and mask.is_floating_point():
            scores = scores + mask
        # One more score gives a query with no key a finite derivative.
        extra = scores.new_full((), torch.finfo(scores.dtype).min) if sinks is None else sinks[..., None, None]
        scores = torch.cat([torch.where(is_seen, scores, -math.inf), extra.expand(*pairs[:-1], 1)], -1)
        return (((scores.softmax(-1)[..., :-1] * factors) @ v).to(q.dtype),)

    return attention


def _dropout_factors(q: Tensor, mask: Tensor | None, pairs: tuple[int, ...], details: Details) -> Tensor:
    """What each pair's weight is multiplied by, or 0 if it is hidden. With weights and values of 1, that is the
    gradient of a bias."""
    bias = wide(q.detach().new_zeros(pairs))
    if mask is not None:
        bias = torch.where(
            mask if mask.dtype == torch.bool else ~(mask.detach() <= torch.finfo(mask.dtype).min), bias, -math.inf
        )
    rows, keys = bias.new_zeros(*pairs[:-1], 1), bias.new_zeros(pairs[-1], 1)
    operands = (rows, keys[None], keys[None] + 1, bias, None, rows + 1, rows, rows[..., 0])
    with torch.no_grad():
        return _Gradients.apply(*operands, True, *details._replace(scale=1, softcap=None))[3]


def _pull_back(function: Callable[..., Any], inputs: Sequence[Any], incoming: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients of those inputs that are tensors of floats, and None for the others."""
    floats = [i for i, x in enumerate(inputs) if x is not None and x.is_floating_point()]

    def of_floats(*given: Tensor) -> Any:
        return function(*(given[floats.index(i)] if i in floats else x for i, x in enumerate(inputs)))

    gradients = torch.func.vjp(of_floats, *(inputs[i] for i in floats))[1](tuple(incoming))
    return [gradients[floats.index(i)] if i in floats else None for i in range(len(inputs))]
