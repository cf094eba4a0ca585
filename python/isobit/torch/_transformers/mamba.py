"""Gives transformers' Mamba layers one formula, whether they are compiled or not, and in a step through a cache."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from .._mode import is_active
from .._patching import patches

FAMILIES = "falcon_mamba", "jamba", "mamba", "zamba"


def patch(modeling: ModuleType) -> None:
    if not hasattr(modeling, "mamba_selective_scan") or not hasattr(modeling, "mamba_selective_state_update"):
        return

    @patches(modeling, "mamba_selective_scan")
    def scan(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The parallel scans add in other orders than the steps do, and one is taken only when it is compiled."""
        if is_active():
            kwargs = {**kwargs, "use_associative_scan": False, "use_mambapy": False}
        return own(*args, **kwargs)

    @patches(modeling, "mamba_selective_state_update")
    def step(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The scan is given D, the weight of the skip connection, in float32."""
        if is_active() and len(args) == 7 and isinstance(args[6], Tensor):
            args = (*args[:6], args[6].float())
        return own(*args, **kwargs)
