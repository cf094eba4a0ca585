"""Gives TRL one formula for log-probabilities on every device. On a GPU it would launch Triton kernels of its own."""

from collections.abc import Callable, Container
from types import ModuleType
from typing import Any

from .._mode import is_active
from .._patching import patches

# Each has its own name for what it has imported from the others.
MODULES = "kernels.chunked_logprob", "kernels.chunked_divergence", "trainer.utils", "trainer.distillation_trainer"


class _AllInTheMode:
    def __init__(self, own: Container[str]) -> None:
        self._own = own

    def __contains__(self, device: str) -> bool:
        return is_active() or device in self._own


def _takes_triton(own: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    return not is_active() and own(*args, **kwargs)


def patch(module: ModuleType) -> None:
    """Older releases lack some of these names, and then the choices that they make."""
    names = vars(module)
    for name in names.keys() & {"_use_triton", "_supports_trl_loss_kernel"}:
        patches(module, name)(_takes_triton)
    # The other devices would widen 16-bit operands, whose product then has the order of float32.
    if "_MM_OUT_DTYPE_DEVICES" in names:
        names["_MM_OUT_DTYPE_DEVICES"] = _AllInTheMode(names["_MM_OUT_DTYPE_DEVICES"])
