"""Attention and its backward pass. docs/attention.md has the rules."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

from . import _core
from ._core import Array
from ._host import asarray, require_array

_Positions = int | Sequence[Any] | Array | None
_Values = Sequence[Any] | Array | None
_Ordering = Literal["tree", "hopper", "ampere"]


class AttentionGradients(NamedTuple):
    """Each has the shape and the dtype of its operand. That of an operand that is absent, or not asked for, is None."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    sinks: Array | None


def _whole(window: int | None) -> int | None:
    if window is not None and not hasattr(window, "__index__"):
        raise TypeError(f"attention: the window is {window!r}; give a whole number of keys")
    return window


def _as_arrays(q: Array, given: tuple[_Positions, ...]) -> list[Any]:
    """The first four are positions, which may stay integers."""
    return [
        x if x is None or isinstance(x, Array) or (i < 4 and isinstance(x, int)) else asarray(x, device=q.device)
        for i, x in enumerate(given)
    ]


@overload
def attention(q: Array, k: Array, v: Array, /, *, return_lse: Literal[False] = False, **options: Any) -> Array: ...
@overload
def attention(q: Array, k: Array, v: Array, /, *, return_lse: Literal[True], **options: Any) -> tuple[Array, Array]: ...
def attention(  # type: ignore[misc]
    q: Array,
    k: Array,
    v: Array,
    /,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_start: _Positions = None,
    key_stop: _Positions = None,
    query_start: _Positions = None,
    window: int | None = None,
    evicted: _Positions = None,
    offsets: _Values = None,
    key_offsets: _Values = None,
    block_table: _Values = None,
    mask: _Values = None,
    softcap: float | None = None,
    sinks: _Values = None,
    dropout: float = 0,
    dropout_key: Array | None = None,
    ordering: _Ordering = "tree",
    return_lse: bool = False,
) -> Array | tuple[Array, Array]:
    """softmax((q @ k.mT) * scale) @ v. Each operand is (..., heads, positions, size).

    Consecutive query heads may share a head of keys and values. A position is one integer, or one for each sequence.

    key_start, key_stop: A sequence's real keys are [key_start, key_stop). The other slots may hold anything.
    causal, query_start: Query i stands at key query_start + i, and if `causal` it sees none after that. By default the
        last query stands at the last key.
    window, evicted: A query sees only the keys fewer than `window` positions away. `evicted` counts the keys that came
        before key_start, and that the cache no longer holds.
    offsets, key_offsets: Where each of several packed sequences ends, among the queries and among the keys.
    block_table: Each sequence's pages. Then k and v are (pages, heads, slots of a page, size).
    mask: It broadcasts to (..., heads, queries, keys). A bool is true where a key is seen. A float is added to the
        score, and hides the key if it is -inf or its dtype's least finite value.
    softcap: A score x becomes softcap * tanh(x / softcap), before the mask is added.
    sinks: For each query head, the score of one more key, whose value is zero.
    dropout, dropout_key: The probability that a weight is dropped, and a random key.
    return_lse: Also give the log-sum-exp of each query's scores, which `attention_backward` needs.
    """
    for operand in (q, k, v):
        require_array("attention", operand)
    given = (key_start, key_stop, query_start, evicted, offsets, key_offsets, block_table, mask, sinks, dropout_key)
    options = _core._AttentionOptions(causal, scale, _whole(window), softcap, dropout, ordering, *_as_arrays(q, given))
    return _core._attention_with_lse(q, k, v, options) if return_lse else _core._attention(q, k, v, options)


def attention_backward(
    gradient: Array,
    q: Array,
    k: Array,
    v: Array,
    result: Array,
    lse: Array,
    /,
    *,
    causal: bool = False,
    scale: float | None = None,
    key_start: _Positions = None,
    key_stop: _Positions = None,
    query_start: _Positions = None,
    window: int | None = None,
    evicted: _Positions = None,
    offsets: _Values = None,
    key_offsets: _Values = None,
    block_table: _Values = None,
    mask: _Values = None,
    softcap: float | None = None,
    sinks: _Values = None,
    dropout: float = 0,
    dropout_key: Array | None = None,
    ordering: _Ordering = "tree",
    mask_gradient: bool = False,
) -> AttentionGradients:
    """The gradients of `attention`'s operands, from the gradient of its result. Give it the forward pass's options.

    `result` and `lse` are what `attention(..., return_lse=True)` gave. The gradient of a mask of floats needs memory
    for every score, so it is computed only with `mask_gradient`.
    """
    for operand in (gradient, q, k, v, result, lse):
        require_array("attention_backward", operand)
    given = (key_start, key_stop, query_start, evicted, offsets, key_offsets, block_table, mask, sinks, dropout_key)
    options = _core._AttentionOptions(causal, scale, _whole(window), softcap, dropout, ordering, *_as_arrays(q, given))
    return AttentionGradients(*_core._attention_backward(gradient, q, k, v, result, lse, options, mask_gradient))
