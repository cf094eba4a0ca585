"""Lowerings of the ops that take numbers apart: into factors, exponents, angles or bits."""

import math
from collections.abc import Sequence

import isobit as ib

from ..._core import Array
from .table import Call, is_float, lowers, widened

_UNSIGNED = {1: ib.uint8, 2: ib.uint16, 4: ib.uint32, 8: ib.uint64}


def _magnitudes(call: Call, *operands: Array) -> list[Array]:
    call.require(ib.isdtype(call.dtype, "integral"), f"it takes integers, and not {call.dtype.name}; cast the tensors")
    return [ib.astype(abs(call.wide(x)), _UNSIGNED[call.dtype.itemsize]) for x in operands]


@lowers("gcd")
def _gcd(call: Call, first: Array, second: Array) -> Array:
    """Euclid's method, with the remainder that is nearest to 0. That halves at each step, so their number is fixed."""
    a, b = _magnitudes(call, first, second)
    for _ in range(8 * a.dtype.itemsize):
        rest = a % b
        a, b = ib.where(b == 0, a, b), ib.minimum(rest, b - rest)
    return a


@lowers("lcm")
def _lcm(call: Call, first: Array, second: Array) -> Array:
    a, b = _magnitudes(call, first, second)
    return abs(ib.astype(a // _gcd(call, first, second) * b, call.dtype))


@lowers("angle")
def _angle(call: Call, x: Array) -> Array:
    if ib.isdtype(x.dtype, "complex floating"):
        return ib.atan2(ib.imag(x), ib.real(x))
    x = call.wide(x)
    return ib.where(ib.isnan(x), math.nan, ib.where(x < 0, call.wide(math.pi), 0))


@lowers("frexp")
def _frexp(call: Call, x: Array) -> tuple[Array, Array]:
    call.require(is_float(x.dtype), f"it takes floats, and not {x.dtype.name}; cast the tensor")
    x, limits = call.wide(x), ib.finfo(widened(x.dtype))
    fraction_bits, bias = 1 - math.frexp(limits.eps)[1], math.frexp(limits.max)[1] - 1
    is_subnormal, is_ordinary = abs(x) < limits.smallest_normal, ib.isfinite(x) & (x != 0)
    words = ib.where(is_subnormal, x / limits.eps, x).view(_UNSIGNED[x.dtype.itemsize])
    field = words & ((2 * bias + 1) << fraction_bits)
    exponent = ib.astype(field >> fraction_bits, ib.int32) - (bias - 1)
    mantissa = (words ^ field ^ ((bias - 1) << fraction_bits)).view(x.dtype)
    exponent = ib.where(is_subnormal, exponent - fraction_bits, exponent)
    return ib.where(is_ordinary, mantissa, x), ib.where(is_ordinary, exponent, 0)


@lowers("hash_tensor")
def _hash(call: Call, x: Array, dim: Sequence[int] = (), keepdim: bool = False, mode: int = 0) -> Array:
    """The exclusive or of the elements, each as a float64 or an int64."""
    call.require(mode == 0, f"the mode is {mode}; the only one is 0")
    call.require(not ib.isdtype(x.dtype, "complex floating"), "it takes no complex numbers; use view_as_real")
    if x.size == 0:
        return call.wide(0)
    words = ib.astype(x, ib.float64 if is_float(x.dtype) else ib.int64).view(ib.uint64)
    axes = tuple(dim or range(x.ndim)) if x.ndim else ()
    words = ib.reshape(ib.moveaxis(words, axes, tuple(range(len(axes)))), (-1, math.prod(call.shape)))
    total = call.wide(0)
    while len(words):
        half = len(words) // 2
        total = total ^ words[-1] if len(words) % 2 else total
        words = words[:half] ^ words[half : 2 * half]
    return total
