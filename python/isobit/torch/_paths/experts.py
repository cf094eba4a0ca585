"""The steps of a layer of experts, with their derivatives. Each derivative is another such step, and none scatters."""

from typing import Any

import torch
from torch import Tensor

from . import autocast
from .shortcut import is_unobserved

own = torch.ops.isobit


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def spread(tokens: Tensor, order: Tensor, places: Tensor) -> Tensor:
    return _Spread.call(tokens, None, order, places, tokens.dtype)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def join(rows: Tensor, weights: Tensor, order: Tensor, places: Tensor, dtype: torch.dtype) -> Tensor:
    return _Join.call(rows, weights, order, places, dtype)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def project(rows: Tensor, matrices: Tensor, bias: Tensor | None, experts: Tensor, offsets: Tensor) -> Tensor:
    """Each row times its expert's matrix, of (experts, in, out). Autocast treats it as it does `linear`."""
    if cast := autocast.cast_arguments(autocast.Policy.AUTOCAST_DTYPE, (matrices, bias), {}):
        matrices, bias = cast[0]
    y = _Product.call(rows.to(matrices.dtype), matrices, offsets)
    return y if bias is None else (y + _Bias.call(bias, experts, offsets)).to(y.dtype)


class _Step(torch.autograd.Function):  # type: ignore[misc]
    """It is linear in each of its first two inputs. The derivatives of `torch.library` fail under `torch.func`."""

    generate_vmap_rule = True

    @classmethod
    def call(cls, *inputs: Any) -> Tensor:
        is_plain = is_unobserved([each for each in inputs if isinstance(each, Tensor)])
        return cls.forward(*inputs) if is_plain else cls.apply(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, *rest = inputs
        needs_a, needs_b = ctx.needs_input_grad[:2]
        indices = [each for each in rest if isinstance(each, Tensor)]
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None, *indices)
        ctx.dtypes = a.dtype, None if b is None else b.dtype
        ctx.is_turned = b is not None and b.ndim == 3 and bool(b.stride(1) < b.stride(2))


class _Spread(_Step):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return own.spread_tokens.default(*inputs)

    @staticmethod
    def backward(ctx: Any, rows: Tensor) -> tuple[Tensor | None, ...]:
        tokens, weights, *routing = ctx.saved_tensors
        of_tokens = _Join.call(rows, weights, *routing, ctx.dtypes[0]) if ctx.needs_input_grad[0] else None
        of_weights = _Weigh.call(tokens, rows, *routing, ctx.dtypes[1]) if ctx.needs_input_grad[1] else None
        return of_tokens, of_weights, None, None, None


class _Join(_Step):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return own.join_rows.default(*inputs)

    @staticmethod
    def backward(ctx: Any, tokens: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, *routing = ctx.saved_tensors
        of_rows = _Spread.call(tokens, weights, *routing, ctx.dtypes[0]) if ctx.needs_input_grad[0] else None
        of_weights = _Weigh.call(tokens, rows, *routing, ctx.dtypes[1]) if ctx.needs_input_grad[1] else None
        return of_rows, of_weights, None, None, None


class _Weigh(_Step):
    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return own.weigh_choices.default(*inputs)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        tokens, rows, *routing = ctx.saved_tensors
        of_tokens = _Join.call(rows, weights, *routing, ctx.dtypes[0]) if ctx.needs_input_grad[0] else None
        of_rows = _Spread.call(tokens, weights, *routing, ctx.dtypes[1]) if ctx.needs_input_grad[1] else None
        return of_tokens, of_rows, None, None, None


class _Product(_Step):
    """Both forms of `grouped_matmul`."""

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        return own.experts_mm.default(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b, offsets = ctx.saved_tensors
        of_a = of_b = None
        if ctx.needs_input_grad[0]:
            of_a = _Product.call(gradient, b.mT, offsets) if b.ndim == 3 else _Product.call(b, gradient.mT, offsets).mT
        if ctx.needs_input_grad[1]:
            # A weight's gradient lies as the weight does, or autograd would copy it.
            of_b = (
                _Product.call(gradient.mT, a, offsets).mT if ctx.is_turned else _Product.call(a.mT, gradient, offsets)
            )
        return of_a, of_b, None


class _Bias(_Step):
    @staticmethod
    def forward(bias: Tensor, experts: Tensor, offsets: Tensor) -> Tensor:
        return own.rows_of_experts.default(bias, experts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ones = gradient.new_ones(gradient.shape[0], 1)
        return _Product.call(ones.mT, gradient, ctx.saved_tensors[2]).squeeze(1), None, None
