"""A few of PyTorch's derivatives take another formula under any dispatch mode, so `record` steps aside for them."""

from typing import Any

import torch
from torch.utils._python_dispatch import _len_torch_dispatch_stack, _pop_mode, _push_mode

from .operands import Operands

aten = torch.ops.aten
_AFFECTED = {
    aten.cumprod.default,
    aten.cumprod_.default,
    aten.masked_fill.Tensor,
    aten.masked_fill_.Tensor,
    aten.prod.default,
    aten.prod.dim_int,
}


class UnobservedDerivatives:
    def __init__(self) -> None:
        # Autograd gives a result its node only after the mode has returned it.
        self._awaiting_node: list[torch.Tensor] = []

    def note(self, operands: Operands, result: Any) -> None:
        if (
            operands.op in _AFFECTED
            and torch.is_grad_enabled()
            and any(x.requires_grad for x in operands.read.values())
        ):
            self._awaiting_node.append(result)

    def hook_nodes(self) -> None:
        while self._awaiting_node:
            if node := self._awaiting_node.pop().grad_fn:
                node.register_prehook(_step_aside)


def _step_aside(gradients: Any) -> None:
    """Autograd restores the stack of modes after each node."""
    for mode in [_pop_mode() for _ in range(_len_torch_dispatch_stack())][::-1]:
        if not getattr(mode, "isobit_observes_ops", False):
            _push_mode(mode)
