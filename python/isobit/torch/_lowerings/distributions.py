"""Lowerings of the gamma, Dirichlet, Poisson and binomial draws, and of the gradients that `rsample` takes."""

import torch

import isobit as ib

from ..._core import Array, _special
from .special import in_float64
from .table import Call, is_float, lowers


def _like_the_operands(*arguments: object, generator: torch.Generator | None = None) -> torch.Tensor:
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    return tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)))


# PyTorch lacks some of the meta kernels that tell the recorder a result's shape.
_META_KERNELS = torch.library.Library("aten", "IMPL", "Meta")
for _name in ("_standard_gamma", "_standard_gamma_grad", "_sample_dirichlet", "_dirichlet_grad", "binomial"):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{_name}", "Meta"):
        _META_KERNELS.impl(_name, _like_the_operands)


def _require_floats(call: Call, *operands: Array) -> None:
    names = [x.dtype.name for x in operands]
    is_right = len(set(names)) == 1 and is_float(operands[0].dtype)
    call.require(is_right, f"it takes floats of one dtype, and has {names}; cast them")


@lowers("_standard_gamma")
def _gamma(call: Call, concentration: Array, generator: torch.Generator | None = None) -> Array:
    _require_floats(call, concentration)
    return ib.random.gamma(call.draw_key(generator), concentration)


@lowers("_sample_dirichlet")
def _dirichlet(call: Call, concentration: Array, generator: torch.Generator | None = None) -> Array:
    _require_floats(call, concentration)
    key = call.draw_key(generator)
    if concentration.size == 0:
        return concentration
    return ib.random.dirichlet(key, concentration if concentration.ndim else concentration[None])


@lowers("poisson")
def _poisson(call: Call, rate: Array, generator: torch.Generator | None = None) -> Array:
    _require_floats(call, rate)
    call.require_all(rate >= 0, rate, "a rate is {}; each must be 0 or more")
    return ib.random.poisson(call.draw_key(generator), rate, dtype=call.dtype)


@lowers("binomial")
def _binomial(call: Call, count: Array, probability: Array, generator: torch.Generator | None = None) -> Array:
    _require_floats(call, count, probability)
    seeds = ib.random.uniform(call.draw_key(generator), call.shape, dtype=ib.float64) * 2.0**53
    count, probability = (ib.astype(x, ib.float64) for x in (count, probability))
    # PyTorch takes a parameter that is out of range as the nearest that is in it.
    return _special("binomial", seeds, ib.maximum(count, 0), ib.clip(probability, 0, 1))


@lowers("_standard_gamma_grad")
def _gamma_gradient(call: Call, concentration: Array, drawn: Array) -> Array:
    _require_floats(call, concentration, drawn)
    return in_float64(call, "gamma_quantile_slope", concentration, drawn)


@lowers("_dirichlet_grad")
def _dirichlet_gradient(call: Call, drawn: Array, concentration: Array, total: Array) -> Array:
    _require_floats(call, drawn, concentration, total)
    return in_float64(call, "beta_quantile_slope", drawn, concentration, total)
