"""Lowerings of special functions. Those that are no public op of isobit's compute in float64, and round once."""

import math
from collections.abc import Callable

import isobit as ib

from ..._core import Array, _special
from .table import Call, Operand, lowers


def _double(call: Call, x: Operand) -> Array:
    # A number is first rounded as it is for any other op.
    return ib.astype(call.wide(x), ib.float64)


def in_float64(call: Call, name: str, *operands: Operand) -> Array:
    """One of the ops in src/math/special/special_ops.cpp."""
    return _special(name, *(_double(call, x) for x in operands))


def _direct(name: str) -> Callable[..., Array]:
    return lambda call, *operands: in_float64(call, name, *operands)


@lowers("erfc", "lgamma", "digamma")
def _namesake(call: Call, x: Array) -> Array:
    function: Callable[[Array], Array] = getattr(ib, call.name)
    return function(call.wide(x))


_OWN_NAMES = {
    "igamma": "igamma",
    "igammac": "igammac",
    **{f"special_{name}": name for name in ("airy_ai", "erfcx", "i0e", "i1e", "log_ndtr", "ndtri", "zeta")},
    **{f"special_bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"special_scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
    **{f"special_chebyshev_polynomial_{kind}": f"chebyshev_{kind}" for kind in "tuvw"},
    "special_hermite_polynomial_h": "hermite_h",
    "special_hermite_polynomial_he": "hermite_he",
    "special_laguerre_polynomial_l": "laguerre",
    "special_legendre_polynomial_p": "legendre",
}
for _name, _own in _OWN_NAMES.items():
    lowers(_name)(_direct(_own))


@lowers(*(f"special_shifted_chebyshev_polynomial_{kind}" for kind in "tuvw"))
def _shifted_chebyshev(call: Call, x: Operand, degree: Operand) -> Array:
    return _special(f"chebyshev_{call.name[-1]}", 2 * _double(call, x) - 1, _double(call, degree))


@lowers("i0", "special_modified_bessel_i0")
def _i0(call: Call, x: Array) -> Array:
    return ib.i0(call.wide(x))


@lowers("special_i1", "special_modified_bessel_i1")
def _i1(call: Call, x: Array) -> Array:
    # The whole exponential overflows before the result does.
    root = ib.exp(abs(_double(call, x)) / 2)
    return ib.where(ib.isinf(x), _double(call, x), in_float64(call, "i1e", x) * root * root)


@lowers("special_modified_bessel_k0", "special_modified_bessel_k1")
def _modified_bessel_k(call: Call, x: Array) -> Array:
    return in_float64(call, f"k{call.name[-1]}e", x) * ib.exp(-_double(call, x))


@lowers("special_spherical_bessel_j0")
def _spherical_bessel_j0(call: Call, x: Array) -> Array:
    x = call.wide(x)
    return ib.where(x == 0, 1, ib.where(ib.isinf(x), 0, ib.sin(x) / x))


@lowers("polygamma")
def _polygamma(call: Call, order: int, x: Array) -> Array:
    call.require(order >= 0, f"the order is {order}; it must be 0 or more")
    if order == 0:
        return ib.digamma(call.wide(x))
    if order == 1:
        return in_float64(call, "trigamma", x)
    factorial = float(math.factorial(order)) if order <= 170 else math.inf
    return in_float64(call, "zeta", order + 1, x) * (factorial if order % 2 else -factorial)


@lowers("kaiser_window")
def _kaiser_window(call: Call, length: int, periodic: bool = True, beta: float = 12, **placement: object) -> Array:
    if length <= 1:
        return ib.ones(length, dtype=call.dtype, device=call.device)
    half = (length - (not periodic)) / 2
    places = (ib.arange(length, dtype=ib.float64, device=call.device) - half) / half
    peak = abs(call.as_array(beta, ib.float64))
    x = peak * ib.sqrt((1 - places) * (1 + places))
    return _special("i0e", x) / _special("i0e", peak) * ib.exp(x - peak)
