"""Stands in for transformers' "grouped_mm" and "batched_mm" experts, between which it switches by the device."""

import dis
import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._mode import is_active
from .._patching import patches
from .._paths.experts import join, project, spread

# A release whose function reads anything else from its module may do more than the layer below does.
_USUAL_ATTRIBUTES = """
    _apply_gate _apply_post_expert_norm _is_expert_parallel act_fn down_proj down_proj_bias gate_up_proj
    gate_up_proj_bias has_bias has_gate has_post_expert_norm is_transposed num_experts up_proj up_proj_bias
"""


def is_usual(forward: Callable[..., Any]) -> bool:
    steps = itertools.pairwise(dis.get_instructions(forward))
    read = {then.argval for first, then in steps if first.argrepr.endswith("self") and then.opcode in dis.hasname}
    return bool(read) and read <= set(_USUAL_ATTRIBUTES.split())


def _layer(
    theirs: Callable[..., Tensor], module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    def projected(rows: Tensor, name: str) -> Tensor:
        matrices, bias = getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
        return project(rows, matrices if module.is_transposed else matrices.transpose(1, 2), bias, experts, offsets)

    # Sharded and quantized weights bring their own ops.
    if type(module.down_proj) not in (Tensor, torch.nn.Parameter):
        return theirs(module, hidden_states, top_k_index, top_k_weights)
    count, shape = module.down_proj.shape[0], (hidden_states.shape[0], top_k_index.shape[-1])
    order, places, experts, offsets = torch.ops.isobit.route.default(top_k_index.reshape(shape), count)
    rows = spread(hidden_states, order, places)
    if module.has_gate:
        rows = projected(module._apply_gate(projected(rows, "gate_up_proj")), "down_proj")
    else:
        rows = projected(module.act_fn(projected(rows, "up_proj")), "down_proj")
    if getattr(module, "has_post_expert_norm", False):
        rows = module._apply_post_expert_norm(rows, experts.clamp(max=count - 1))
        rows = rows.masked_fill(experts[:, None] == count, 0)
    return join(rows, top_k_weights.reshape(shape), order, places, hidden_states.dtype)


def patch(moe: ModuleType) -> None:
    grouped, batched = moe.grouped_mm_experts_forward, moe.batched_mm_experts_forward
    automatic = getattr(moe, "auto_experts_forward", grouped)
    if not is_usual(grouped):
        return

    @patches(moe.ExpertsInterface, "get_interface")
    def get_interface(get: Callable[..., Any], interface: Any, experts_implementation: str, default: Any) -> Any:
        chosen = get(interface, experts_implementation, default)
        if not is_active() or torch.jit.is_tracing() or chosen not in (grouped, batched, automatic):
            return chosen
        # That one alone has a forward-mode derivative.
        return batched if forward_ad._current_level >= 0 else functools.partial(_layer, chosen)
