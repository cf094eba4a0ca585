"""Stands in for transformers' "sdpa" attention, and for a model's own "eager" one if that is the usual formula."""

import dis
import functools
import inspect
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._lowerings.attention import Details
from .._mode import is_active
from .._patching import patches
from .._paths import autocast
from .._paths.attention import attend
from .positions import positions_of

# An eager function that has any other parameter, or names anything else, may do more than isobit's attention does.
_USUAL_PARAMETERS = "module query key value attention_mask scaling dropout softcap position_bias kwargs"
_USUAL_NAMES = """
    F cat contiguous device dropout dtype expand float float32 functional getattr hasattr head_dim matmul max
    maybe_autocast nn num_key_value_groups repeat_kv reshape shape sinks size softmax tanh to torch training transpose
    type values
"""


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def extras_of(eager: Callable[..., Any]) -> tuple[str, ...] | None:
    """Which of soft-capping, a bias and sinks a model's eager function has. None if it is not the usual formula."""
    if not inspect.isfunction(eager) or not eager.__module__.startswith("transformers."):
        return None
    parameters, names = set(inspect.signature(eager).parameters), set(eager.__code__.co_names)
    if parameters - set(_USUAL_PARAMETERS.split()) or names - set(_USUAL_NAMES.split()):
        return None
    # A few ignore their mask or their scale.
    read = " ".join(each.argrepr for each in dis.get_instructions(eager) if "LOAD_FAST" in each.opname)
    if "attention_mask" not in read or "scaling" not in read:
        return None
    return tuple(name for name in ("softcap", "position_bias", "sinks") if name in parameters | names)


def _attention(
    is_eager: bool,
    extras: tuple[str, ...],
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    details, mask = positions_of(attention_mask, query.shape[2], key.shape[2])
    if attention_mask is None and not is_eager:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        details = Details(causal=bool(is_causal and query.shape[2] > 1))
    if "position_bias" in extras and (bias := kwargs.get("position_bias")) is not None:
        mask = bias if mask is None else _biased(mask, bias)
    details = details._replace(
        scale=scaling,
        softcap=kwargs.get("softcap") if "softcap" in extras else None,
        dropout=dropout if module.training or not is_eager else 0,
    )
    result = _attend(query, key, value, mask, module.sinks if "sinks" in extras else None, *details)
    return result.transpose(1, 2).contiguous(), None


def _biased(mask: Tensor, bias: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.where(mask, bias, -math.inf)
    return torch.where(mask <= torch.finfo(mask.dtype).min, -math.inf, mask + bias)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _attend(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    if cast := autocast.cast_arguments(autocast.Policy.AUTOCAST_DTYPE, (q, k, v), {}):
        q, k, v = cast[0]
    return attend(q, k, v, *rest)


def _wants_weights(kwargs: dict[str, Any]) -> bool:
    collected = sys.modules["transformers.utils.output_capturing"]._active_collector.get()
    return bool(kwargs.get("output_attentions")) or any("attentions" in name for name in collected or ())


def patch(modeling: ModuleType) -> None:
    sdpa = modeling.sdpa_attention_forward

    @patches(modeling.AttentionInterface, "get_interface")
    def get_interface(get: Callable[..., Any], interface: Any, attn_implementation: str, default: Any) -> Any:
        chosen = get(interface, attn_implementation, default)
        if not is_active() or torch.jit.is_tracing():
            return chosen
        if chosen is sdpa:
            return functools.partial(_attention, False, ("position_bias",))
        if chosen is not default or (extras := extras_of(default)) is None:
            return chosen

        def eager(*args: Any, **kwargs: Any) -> Any:
            return default(*args, **kwargs) if _wants_weights(kwargs) else _attention(True, extras, *args, **kwargs)

        return eager
