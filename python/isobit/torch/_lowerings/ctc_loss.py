"""The CTC loss as ops of isobit's own. Unlike PyTorch's, their results' shapes do not depend on the lengths."""

from typing import Any

import torch

import isobit as ib

from ..._core import Array
from .table import LIBRARY, Call, lowers

_ARGUMENTS = "Tensor log_probs, Tensor targets, Tensor steps, Tensor labels, int blank, bool zero_infinity"
LIBRARY.define(f"ctc_loss({_ARGUMENTS}) -> Tensor")
LIBRARY.define(f"ctc_loss_backward(Tensor gradient, {_ARGUMENTS}) -> Tensor")
torch.library.register_fake("isobit::ctc_loss", lambda x, *_: x.new_empty(x.shape[1]), lib=LIBRARY)
torch.library.register_fake("isobit::ctc_loss_backward", lambda gradient, x, *_: x.new_empty(x.shape), lib=LIBRARY)


def _options(steps: Array, labels: Array, blank: int, zero_infinity: bool) -> dict[str, Any]:
    return {"input_lengths": steps, "target_lengths": labels, "blank": blank, "zero_infinity": zero_infinity}


@lowers("isobit.ctc_loss")
def _loss(call: Call, log_probs: Array, targets: Array, *rest: Any) -> Array:
    return ib.nn.ctc_loss(log_probs, targets, **_options(*rest))


@lowers("isobit.ctc_loss_backward")
def _gradient(call: Call, gradient: Array, log_probs: Array, targets: Array, *rest: Any) -> Array:
    return ib.nn.ctc_loss_backward(gradient, log_probs, targets, **_options(*rest))
