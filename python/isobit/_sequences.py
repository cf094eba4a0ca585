"""Layers and losses over sequences of different lengths. `nn` exports them."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, cast

from . import _core
from ._core import Array
from ._host import require_array

_Ordering = Literal["tree", "hopper", "ampere"]
_Results = TypeVar("_Results", bound=Array | tuple[Array, ...])


class RecurrentWeights(NamedTuple):
    """One layer in one direction. The rows of the first four are the gates, in PyTorch's order."""

    input: Array
    hidden: Array
    input_bias: Array | None = None
    hidden_bias: Array | None = None
    projection: Array | None = None


def _arrays_or_none(op: str, *arrays: Array | None) -> list[Any]:
    return [None if x is None else require_array(op, x) for x in arrays]


def _weight_sets(op: str, weights: Sequence[Sequence[Array | None]]) -> list[Any]:
    if not all(isinstance(each, list | tuple) and 2 <= len(each) <= 5 for each in weights):
        raise TypeError(f"{op}: takes a set of weights for each layer and direction; pass [RecurrentWeights(...), ...]")
    return [RecurrentWeights(*_arrays_or_none(op, *each)) for each in weights]


def lstm(
    x: Array,
    weights: Sequence[Sequence[Array | None]],
    /,
    *,
    hidden: Array | None = None,
    cell: Array | None = None,
    lengths: Array | None = None,
    batch_sizes: Sequence[int] | None = None,
    bidirectional: bool = False,
    dropout: float = 0,
    dropout_key: Array | None = None,
    ordering: _Ordering = "tree",
) -> tuple[Array, Array, Array]:
    """Gives the output at each step, and the hidden and the cell values after each sequence's last step.

    `x` is (steps, batch, features), and may be padded past `lengths`. With `batch_sizes` it is packed, as in PyTorch.
    """
    hidden, cell, lengths, dropout_key = _arrays_or_none("lstm", hidden, cell, lengths, dropout_key)
    settings = lengths, batch_sizes, bidirectional, dropout, dropout_key, ordering
    output, hidden, cell = _core._lstm(require_array("lstm", x), _weight_sets("lstm", weights), hidden, cell, *settings)
    return output, hidden, cell


def gru(
    x: Array,
    weights: Sequence[Sequence[Array | None]],
    /,
    *,
    hidden: Array | None = None,
    lengths: Array | None = None,
    batch_sizes: Sequence[int] | None = None,
    bidirectional: bool = False,
    dropout: float = 0,
    dropout_key: Array | None = None,
    ordering: _Ordering = "tree",
) -> tuple[Array, Array]:
    """Gives the output at each step, and the hidden values after each sequence's last step. `x` is as for `lstm`."""
    hidden, lengths, dropout_key = _arrays_or_none("gru", hidden, lengths, dropout_key)
    settings = lengths, batch_sizes, bidirectional, dropout, dropout_key, ordering
    output, hidden = _core._gru(require_array("gru", x), _weight_sets("gru", weights), hidden, None, *settings)
    return output, hidden


def embedding_bag(
    weight: Array,
    indices: Array,
    /,
    *,
    offsets: Array | None = None,
    mode: Literal["sum", "mean", "max"] = "sum",
    per_sample_weights: Array | None = None,
    padding_index: int | None = None,
) -> Array:
    """Reduces each bag of rows of `weight`. A bag is the last axis of `indices`, unless `offsets` gives their ends."""
    weight, indices = require_array("embedding_bag", weight), require_array("embedding_bag", indices)
    offsets, per_sample_weights = _arrays_or_none("embedding_bag", offsets, per_sample_weights)
    return _core._embedding_bag(weight, indices, offsets, mode, per_sample_weights, padding_index)[0]


def ctc_loss(
    log_probs: Array,
    targets: Array,
    /,
    *,
    input_lengths: Array | None = None,
    target_lengths: Array | None = None,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Array:
    """The CTC loss of each sample. `log_probs` is (steps, batch, classes), and `targets` is (batch, labels)."""
    log_probs, targets = require_array("ctc_loss", log_probs), require_array("ctc_loss", targets)
    steps, labels = _arrays_or_none("ctc_loss", input_lengths, target_lengths)
    return _core._ctc_loss(None, log_probs, targets, steps, labels, blank, zero_infinity)


def ctc_loss_backward(
    gradient: Array,
    log_probs: Array,
    targets: Array,
    /,
    *,
    input_lengths: Array | None = None,
    target_lengths: Array | None = None,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Array:
    """From the gradient of each sample's loss, that of the logits whose `log_softmax` is `log_probs`."""
    gradient, log_probs, targets = (require_array("ctc_loss_backward", x) for x in (gradient, log_probs, targets))
    steps, labels = _arrays_or_none("ctc_loss_backward", input_lengths, target_lengths)
    return _core._ctc_loss(gradient, log_probs, targets, steps, labels, blank, zero_infinity)


def logcumsumexp(x: Array, /, axis: int = -1) -> Array:
    """Element i is log(sum(exp(x[:i + 1]))), with no overflow on the way."""
    return _core._logcumsumexp(require_array("logcumsumexp", x), axis)


def cond(
    condition: Array,
    if_true: Callable[..., _Results],
    if_false: Callable[..., _Results],
    operands: Sequence[Any] = (),
    /,
) -> _Results:
    """The array, or the tuple of arrays, that one branch gives. It computes both, and so waits for nothing."""
    given = if_true(*operands), if_false(*operands)
    a, b = ([require_array("cond", x) for x in (each if isinstance(each, tuple) else [each])] for each in given)
    chosen = _core._cond(require_array("cond", condition), a, b)
    return cast("_Results", tuple(chosen) if isinstance(given[0], tuple) else chosen[0])


def as_strided_scatter(x: Array, values: Array, strides: Sequence[int], /, offset: int = 0) -> Array:
    """Gives `x` with values[i, j, ...] at the row-major position offset + i * strides[0] + j * strides[1] + ..."""
    op = "as_strided_scatter"
    return _core._as_strided_scatter(require_array(op, x), require_array(op, values), strides, offset)
