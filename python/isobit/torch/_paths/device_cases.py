"""The places outside the optimizers where PyTorch's Python code treats a GPU otherwise than the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import swa_utils

from .._mode import is_active
from .._patching import patches
from .._settings import UnsupportedOpError


@patches(swa_utils, "_get_foreach_kernels_supported_devices")
def _devices_that_average_with_foreach(own: Callable[[], list[str]]) -> list[str]:
    return [] if is_active() else own()


@patches(torch.backends.mha, "get_fastpath_enabled")
def _takes_the_fast_path(own: Callable[[], bool]) -> bool:
    """The fused transformer layers are other kernels on each device, and serve inference alone."""
    return not is_active() and own()


@patches(torch.autocast, "__init__")
def _make_autocast(
    make: Callable[..., None], made: Any, device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any
) -> None:
    """CUDA casts to any dtype. The CPU would turn autocast off for all but the 16-bit floats."""
    takes_any = device_type == "cpu" and dtype is not None and is_active()
    make(made, device_type, torch.bfloat16 if takes_any else dtype, *args, **kwargs)
    if takes_any:
        made.fast_dtype = dtype


@patches(torch.nn.DataParallel, "replicate")
def _replicate(replicate: Callable[..., Any], *args: Any) -> Any:
    if is_active():
        raise UnsupportedOpError(
            "DataParallel is outside isobit's guarantee, because it sums the GPUs' gradients where isobit cannot see "
            "it; use one GPU, as with CUDA_VISIBLE_DEVICES=0"
        )
    return replicate(*args)
