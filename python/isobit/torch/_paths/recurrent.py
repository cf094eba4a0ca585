"""RNNs, GRUs and LSTMs, and their cells. PyTorch has other formulas for them in cuDNN, oneDNN and its CUDA kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

aten = torch.ops.aten
# The hidden values of a batch, and for an LSTM also its cell values.
_State = tuple[Tensor, ...]


class _Weights(NamedTuple):
    of_input: Tensor
    of_hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


# From the linear maps of the input and of the hidden values, and the state, to the next state.
_Step = Callable[[Tensor, Tensor, _State], _State]


def _tanh_step(of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
    return ((of_hidden + of_input).tanh(),)


def _relu_step(of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
    return ((of_hidden + of_input).relu(),)


def _gru_step(of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
    inputs, hiddens = of_input.chunk(3, 1), of_hidden.chunk(3, 1)
    reset, update = ((hiddens[gate] + inputs[gate]).sigmoid() for gate in (0, 1))
    new = (inputs[2] + hiddens[2] * reset).tanh()
    return ((state[0] - new) * update + new,)


def _lstm_step(of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
    entering, staying, new, leaving = (of_hidden + of_input).chunk(4, 1)
    cell = staying.sigmoid() * state[1] + entering.sigmoid() * new.tanh()
    return leaving.sigmoid() * cell.tanh(), cell


def _advance(step: _Step, of_input: Tensor, hidden: Tensor, state: _State, weights: _Weights) -> _State:
    hidden, *rest = step(of_input, linear(hidden, weights.of_hidden, weights.hidden_bias), state)
    return hidden if weights.projection is None else linear(hidden, weights.projection), *rest


def _as_state(given: Tensor | Sequence[Tensor]) -> _State:
    return (given,) if isinstance(given, Tensor) else tuple(given)


def _cell(step: _Step, x: Tensor, given: Tensor | Sequence[Tensor], *parameters: Any) -> Tensor | _State:
    state, weights = _as_state(given), _Weights(*parameters)
    wanted = (x.shape[0], weights.of_hidden.shape[1])
    if any(each.shape != wanted for each in state):
        raise RuntimeError(f"a recurrent cell needs a state of the shape {wanted}, not {[x.shape for x in state]}")
    state = _advance(step, linear(x, weights.of_input, weights.input_bias), state[0], state, weights)
    return state[0] if isinstance(given, Tensor) else state


def _resized(rows: Tensor, first: Tensor, size: int) -> Tensor:
    """Leaves out the sequences that have ended, or brings in those that start."""
    held = rows.shape[0]
    return rows if size == held else rows[:size] if size < held else torch.cat([rows, first[held:size]])


def _pass(
    step: _Step, x: Tensor, sizes: Sequence[int], first: _State, weights: _Weights, is_reversed: bool
) -> tuple[Tensor, _State]:
    """One layer in one direction. `x` holds the rows of each time step in turn, and `sizes` counts them.

    The sequences are sorted by length, so those that have a given step are the first rows of the state.
    """
    steps = linear(x, weights.of_input, weights.input_bias).split(list(sizes))
    state, outputs = first, []
    ended: list[_State] = []
    for of_input in reversed(steps) if is_reversed else steps:
        size = of_input.shape[0]
        # Each use of the hidden values resizes them anew, so that their gradients add up as for a sequence alone.
        hidden = _resized(state[0], first[0], size)
        if size < state[0].shape[0] and not is_reversed:
            ended.append(tuple(each[size:] for each in state))
        state = tuple(_resized(each, start, size) for each, start in zip(state, first, strict=True))
        state = _advance(step, of_input, hidden, state, weights)
        outputs.append(state[0])
    last = tuple(map(torch.cat, zip(state, *reversed(ended), strict=True))) if ended else state
    return torch.cat(outputs[::-1] if is_reversed else outputs), last


def _layers(
    step: _Step,
    x: Tensor,
    sizes: Sequence[int],
    given: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layer_count: int,
    dropout: float,
    train: bool,
    is_bidirectional: bool,
) -> _State:
    if not sizes:
        raise RuntimeError("a recurrent layer needs a sequence length larger than 0")
    directions = (False, True) if is_bidirectional else (False,)
    count = len(parameters) // (layer_count * len(directions))
    firsts = list(zip(*(each.unbind() for each in _as_state(given)), strict=True))
    lasts: list[_State] = []
    for layer in range(layer_count):
        x = torch.dropout(x, dropout, train) if layer > 0 else x
        outputs = []
        for is_reversed in directions:
            own = parameters[len(lasts) * count :][:count]
            weights = _Weights(*own) if has_biases else _Weights(own[0], own[1], None, None, *own[2:])
            output, last = _pass(step, x, sizes, firsts[len(lasts)], weights, is_reversed)
            outputs.append(output)
            lasts.append(last)
        x = torch.cat(outputs, 1) if is_bidirectional else outputs[0]
    return x, *map(torch.stack, zip(*lasts, strict=True))


def _of_packed(step: _Step, x: Tensor, sizes: Tensor, *rest: Any) -> _State:
    return _layers(step, x, sizes.tolist(), *rest)


def _of_padded(step: _Step, x: Tensor, *rest: Any) -> _State:
    *how, batch_first = rest
    x = x.transpose(0, 1) if batch_first else x
    output, *state = _layers(step, x.flatten(0, 1), [x.shape[1]] * x.shape[0], *how)
    output = output.view(*x.shape[:2], output.shape[1])
    return output.transpose(0, 1) if batch_first else output, *state


COMPOSITE_DEFINITIONS: dict[Any, Callable[..., Any]] = {
    op: functools.partial(definition, step)
    for name, step in {"rnn_tanh": _tanh_step, "rnn_relu": _relu_step, "gru": _gru_step, "lstm": _lstm_step}.items()
    for op, definition in [
        (getattr(aten, name).input, _of_padded),
        (getattr(aten, name).data, _of_packed),
        (getattr(aten, f"{name}_cell").default, _cell),
    ]
}
