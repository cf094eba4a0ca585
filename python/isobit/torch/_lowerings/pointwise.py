"""Lowerings of elementwise ops."""

import math
from collections.abc import Callable

import isobit as ib

from ..._core import Array
from .table import Call, Number, Operand, is_float, lowers, widened

_SAME_NAMES = (
    "acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor "
    "ceil copysign cos cosh erf erfinv exp exp2 expm1 floor floor_divide hypot log log10 log1p log2 logaddexp "
    "maximum minimum reciprocal remainder rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    **{name: getattr(ib, name) for name in _SAME_NAMES.split()},
    "__lshift__": ib.bitwise_left_shift,
    "__rshift__": ib.bitwise_right_shift,
    "_conj_physical": ib.conj,
    "bitwise_not": ib.bitwise_invert,
    "clamp_max": ib.minimum,
    "clamp_min": ib.maximum,
    "fmax": lambda x, y: ib.where(ib.isnan(y) | (x >= y), x, y),
    "fmin": lambda x, y: ib.where(ib.isnan(y) | (x <= y), x, y),
    "mul": ib.multiply,
    "neg": ib.negative,
    "relu": lambda x: ib.maximum(x, 0),
    "round.default": ib.round,
    "silu": lambda x: ib.nn.silu(x) if is_float(x.dtype) else x * (1 / (1 + ib.exp(-x))),
}
# These keep their operands' own dtypes.
_UNWIDENED = "abs isinf isnan logical_and logical_not logical_or logical_xor nextafter signbit"
_COMPARISONS = {
    "eq": ib.equal,
    "ne": ib.not_equal,
    "lt": ib.less,
    "le": ib.less_equal,
    "gt": ib.greater,
    "ge": ib.greater_equal,
}


def _arithmetic(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda call, *operands: function(*map(call.wide, operands))


def _unwidened(name: str) -> Callable[..., Array]:
    function = getattr(ib, name)
    if name.startswith("logical"):
        return lambda call, *operands: function(*(call.as_array(x, ib.bool) for x in operands))
    return lambda call, *operands: function(*operands)


def _comparison(function: Callable[..., Array]) -> Callable[..., Array]:
    def compare(call: Call, a: Array, b: Operand) -> Array:
        common = call.common_dtype()
        return function(call.as_array(a, common), call.as_array(b, common))

    return compare


for _name, _function in _ARITHMETIC.items():
    lowers(_name)(_arithmetic(_function))
for _name in _UNWIDENED.split():
    lowers(_name)(_unwidened(_name))
for _name, _function in _COMPARISONS.items():
    lowers(_name)(_comparison(_function))


def scaled(call: Call, x: Operand, factor: Number) -> Array:
    return call.wide(x) if factor == 1 else call.wide(factor) * call.wide(x)


@lowers("add")
def _add(call: Call, a: Operand, b: Operand, alpha: Number = 1) -> Array:
    return call.wide(a) + scaled(call, b, alpha)


@lowers("sub")
def _sub(call: Call, a: Operand, b: Operand, alpha: Number = 1) -> Array:
    return call.wide(a) - scaled(call, b, alpha)


@lowers("rsub")
def _rsub(call: Call, a: Operand, b: Operand, alpha: Number = 1) -> Array:
    return _sub(call, b, a, alpha)


@lowers("fmod")
def _fmod(call: Call, a: Operand, b: Operand) -> Array:
    x, y = call.wide(a), call.wide(b)
    if is_float(x.dtype):
        return ib.copysign(abs(x) % abs(y), x)
    rest = x % y
    return ib.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


@lowers("div")
def _div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Array:
    x, y = call.wide(a), call.wide(b)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return x // y
    return ib.trunc(x / y) if is_float(x.dtype) else (x - _fmod(call, x, y)) // y


_POWERS: dict[Number, Callable[[Array], Array]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: ib.sqrt,
    -0.5: ib.rsqrt,
}


@lowers("pow")
def _pow(call: Call, base: Operand, exponent: Operand) -> Array:
    if not isinstance(exponent, Array) and exponent in _POWERS:
        return _POWERS[exponent](call.wide(base))
    # The derivative of a square has it. `pow` gives just these bits for every float32, at far more cost.
    if not isinstance(exponent, Array) and exponent == 1 and widened(call.dtype) == ib.float32:
        return call.wide(base) * call.wide(1)
    return call.wide(base) ** call.wide(exponent)


@lowers("ldexp")
def _ldexp(call: Call, x: Array, exponent: Array) -> Array:
    """A whole power of 2 that is out of range is applied in three parts."""
    x, power = call.wide(x), call.wide(exponent)
    if not is_float(x.dtype) or not ib.isdtype(exponent.dtype, "integral"):
        return x * call.wide(2) ** power
    most = math.frexp(ib.finfo(x.dtype).max)[1] - 2
    first = ib.clip(power, -most, most)
    second = ib.clip(power - first, -most, most)
    return x * ib.exp2(ib.clip(power - first - second, -most, most)) * ib.exp2(second) * ib.exp2(first)


@lowers("sign")
def _sign(call: Call, x: Array) -> Array:
    return x if x.dtype == ib.bool else call.wide(x > 0) - call.wide(x < 0)


@lowers("clamp")
def _clamp(call: Call, x: Array, low: Operand | None = None, high: Operand | None = None) -> Array:
    x = call.wide(x) if low is None else ib.maximum(call.wide(x), call.wide(low))
    return x if high is None else ib.minimum(x, call.wide(high))


@lowers("where")
def _where(call: Call, condition: Array, a: Operand, b: Operand) -> Array:
    return ib.where(call.as_array(condition, ib.bool), call.as_array(a, call.dtype), call.as_array(b, call.dtype))


@lowers("masked_fill")
def _masked_fill(call: Call, x: Array, mask: Array, value: Operand) -> Array:
    return _where(call, mask, value, x)


@lowers("lerp")
def _lerp(call: Call, start: Array, end: Array, weight: Operand) -> Array:
    a, b, w = map(call.wide, (start, end, weight))
    # Each end is met exactly.
    return ib.where(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))


@lowers("addcmul")
def _addcmul(call: Call, x: Array, a: Array, b: Array, value: Number = 1) -> Array:
    return call.wide(x) + scaled(call, a, value) * call.wide(b)


@lowers("addcdiv")
def _addcdiv(call: Call, x: Array, a: Array, b: Array, value: Number = 1) -> Array:
    return call.wide(x) + scaled(call, a, value) / call.wide(b)


@lowers("gelu")
def _gelu(call: Call, x: Array, approximate: str = "none") -> Array:
    return ib.nn.gelu(x, approximate="tanh" if approximate == "tanh" else "none")


@lowers("complex")
def _complex(call: Call, real: Array, imaginary: Array) -> Array:
    return ib.stack(ib.broadcast_arrays(real, imaginary), axis=-1).view(call.dtype)
