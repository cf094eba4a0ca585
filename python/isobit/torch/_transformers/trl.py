"""Gives TRL one path on every device. On a GPU it would launch Triton kernels of its own, and pad its batches."""

from collections.abc import Callable, Container, Iterable
from types import ModuleType
from typing import Any

from .._mode import is_active
from .._patching import patches

# Each has its own name for what it has imported from the others.
MODULES = "kernels.chunked_logprob", "kernels.chunked_divergence", "trainer.utils", "trainer.distillation_trainer"
METHODS = "Distillation", "DPO", "GRPO", "KTO", "Reward", "RLOO", "SFT"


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


def patch_trainer(method: str, module: ModuleType) -> None:
    """On cards with cuDNN's attention, "auto" pads to 128 tokens. That would move positions, and terms in sums."""

    def pad_as_on_a_cpu(candidates: Iterable[Any]) -> None:
        for config in candidates:
            if is_active() and isinstance(config, config_type) and vars(config).get("pad_to_multiple_of") == "auto":
                config.pad_to_multiple_of = None

    config_type: Any = getattr(module, f"{method}Config", None)
    if config_type is None:
        return

    # The first is for the trainer's default config, and the second for one that was made outside the mode.
    @patches(config_type, "__post_init__")
    def finish_config(finish: Callable[[Any], None], config: Any) -> None:
        pad_as_on_a_cpu([config])
        finish(config)

    @patches(getattr(module, f"{method}Trainer"), "__init__")
    def make_trainer(make: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        pad_as_on_a_cpu([*args, *kwargs.values()])
        make(*args, **kwargs)
