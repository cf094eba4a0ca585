"""Catches ops before autocast, `torch.func` and autograd, which all act before a dispatch mode sees anything.

The kernels here belong to a dispatch key that no tensor has. Only a thread in the mode turns it on, so plain PyTorch
never calls them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .._patching import untraced
from . import autocast
from .composites import COMPOSITE_DEFINITIONS
from .shortcut import run_whole

# PyTorch leaves this key unused, and it ranks above all three.
_KEY_NAME = "TESTING_ONLY_GenericMode"
KEY = torch._C._dispatch_key_parse(_KEY_NAME)


_ANY_OP, _ATEN = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_ONLY_KEY = torch.DispatchKeySet(KEY)


def _kernel(op: Any) -> Callable[..., Any]:
    policy, definition = autocast.POLICIES.get(op), COMPOSITE_DEFINITIONS.get(op)
    redispatch = op._handle.redispatch_boxed
    # PyTorch makes it of four ops, and a model has many.
    is_linear = op is torch.ops.aten.linear.default

    @untraced
    def kernel(keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        if policy is not None and (cast := autocast.cast_arguments(policy, args, kwargs)) is not None:
            with torch._C._DisableAutocast():
                return op(*cast[0], **cast[1])
        if definition is not None and torch._C._is_tracing():
            # `torch.jit.trace` must note the op itself. The definition applies when the trace is run.
            with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(_ONLY_KEY):
                return op(*args, **kwargs)
        if is_linear and not kwargs and (result := run_whole(op, *args)) is not NotImplemented:
            return result
        if definition is not None and (result := definition(*args, **kwargs)) is not NotImplemented:
            return result
        return redispatch(keys - _ONLY_KEY, *args, **kwargs)

    return kernel


_ANY_OP.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
# Higher-order ops are dispatched in Python, by lists of their own.
torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
for _op in torch._ops._higher_order_ops.values():
    _op.fallthrough(KEY)
for _op in {*autocast.POLICIES, *COMPOSITE_DEFINITIONS}:
    _ATEN.impl(_op, _kernel(_op), _KEY_NAME, with_keyset=True)
