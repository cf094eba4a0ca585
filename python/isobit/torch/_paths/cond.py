"""`torch.cond` is Python's `if`: it reads its predicate, and calls one branch under the usual autograd.

PyTorch's own derivative would run the branch again, with other draws, and would sum gradients in another order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._higher_order_ops.cond import CondOp, cond_op
from torch.fx import GraphModule

from .._mode import is_active
from .._patching import patches

_TRACERS = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)


def has_cond(graph: GraphModule) -> bool:
    parts = (each for each in graph.modules() if isinstance(each, GraphModule))
    return any(node.target is cond_op for part in parts for node in part.graph.nodes)


def _has_one_value(predicate: Any) -> bool:
    """Not so in a trace, nor under `vmap`, where PyTorch runs both branches."""
    if any(map(torch._C._get_dispatch_mode, _TRACERS)):
        return False
    while isinstance(predicate, torch.Tensor) and torch._C._functorch.is_gradtrackingtensor(predicate):
        predicate = torch._C._functorch.get_unwrapped(predicate)
    return not (isinstance(predicate, torch.Tensor) and torch._C._functorch.is_batchedtensor(predicate))


@patches(CondOp, "__call__")
def _take_a_branch(
    dispatch: Callable[..., Any],
    op: CondOp,
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any],
) -> Any:
    if is_active() and _has_one_value(pred):
        return (true_fn if pred else false_fn)(*operands)
    return dispatch(op, pred, true_fn, false_fn, operands)
