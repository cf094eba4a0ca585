"""The two ops that stand for `nn.attention` and `nn.attention_backward` in PyTorch's graphs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array
from .._tensors import wide
from .table import LIBRARY, Call, lowers


class Details(NamedTuple):
    """The arguments that have no gradient; see `nn.attention`. Without `query_start`, query i stands at key i."""

    key_start: Any = None
    query_start: Any = None
    evicted: Any = None
    offsets: Any = None
    # An int64 for each sequence.
    dropout_key: Any = None
    causal: bool = False
    window: int | None = None
    scale: float | None = None
    softcap: float | None = None
    dropout: float = 0


_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks"
_DETAILS = (
    "Tensor? key_start, Tensor? query_start, Tensor? evicted, Tensor? offsets, Tensor? dropout_key, "
    "bool causal, int? window, float? scale, float? softcap, float dropout"
)
# A result that is not wanted has no elements.
LIBRARY.define(f"attention({_OPERANDS}, bool wants_lse, {_DETAILS}) -> (Tensor, Tensor)")
LIBRARY.define(
    f"attention_backward({_OPERANDS}, Tensor gradient, Tensor result, Tensor lse, bool wants_mask, {_DETAILS}) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)


def _laid_out_like(q: Tensor, shape: tuple[int, ...]) -> Tensor:
    """If the heads of a query lie together, so do those of the results, as isobit's kernels leave them."""
    if len(shape) != 4 or q.stride(-3) >= q.stride(-2):
        return q.new_empty(shape)
    return q.new_empty(shape[0], shape[2], shape[1], shape[3]).transpose(1, 2)


def _results(q: Tensor, k: Tensor, v: Tensor, mask: Any, sinks: Any, wants_lse: bool, *_: Any) -> tuple[Tensor, Tensor]:
    rows = (*torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3]), *q.shape[-3:-1])
    return _laid_out_like(q, (*rows, v.shape[-1])), wide(q.new_empty(rows if wants_lse else 0))


def _gradients(q: Tensor, k: Tensor, v: Tensor, mask: Any, sinks: Any, *rest: Any) -> tuple[Tensor, ...]:
    optional = (q.new_empty(0) if x is None else x.new_empty(x.shape) for x in (mask if rest[3] else None, sinks))
    return *(_laid_out_like(q, x.shape) for x in (q, k, v)), *optional


torch.library.register_fake("isobit::attention", _results, lib=LIBRARY)
torch.library.register_fake("isobit::attention_backward", _gradients, lib=LIBRARY)


def _options(call: Call, q: Array, details: Details) -> dict[str, Any]:
    if details.query_start is None and details.offsets is None and (details.causal or details.window):
        details = details._replace(query_start=0)
    if details.dropout_key is not None:
        details = details._replace(dropout_key=ib.astype(details.dropout_key, ib.uint64))
    return {**details._asdict(), "ordering": call.product_ordering(q.dtype)}


@lowers("isobit.attention")
def _attention(call: Call, q: Array, k: Array, v: Array, mask: Any, sinks: Any, wants_lse: bool, *details: Any) -> Any:
    options = {"mask": mask, "sinks": sinks, **_options(call, q, Details(*details))}
    if wants_lse:
        return ib.nn.attention(q, k, v, return_lse=True, **options)
    return ib.nn.attention(q, k, v, **options), ib.zeros(0, device=call.device)


@lowers("isobit.attention_backward")
def _backward(call: Call, q: Array, k: Array, v: Array, mask: Any, sinks: Any, *rest: Any) -> tuple[Array, ...]:
    gradient, result, lse, wants_mask, *details = rest
    options = {"mask": mask, "sinks": sinks, "mask_gradient": wants_mask, **_options(call, q, Details(*details))}
    gradients = ib.nn.attention_backward(gradient, q, k, v, result, lse, **options)
    return tuple(ib.zeros(0, device=call.device) if x is None else x for x in gradients)
