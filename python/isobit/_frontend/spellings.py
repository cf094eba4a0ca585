"""The functions of Python and NumPy that a kernel builds from isobit's own, beyond those with a namesake in `math`."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core, linalg, tile
from .._core import DType, _Language, _Value
from .._host import asarray
from .array_functions import attribute
from .intrinsics import INTRINSICS, Number, Traced, apply, astype
from .loops import grid
from .structures import is_run_time
from .views import as_view

_NUMPY_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "fabs": "abs", "conjugate": "conj", "power": "pow", "rint": "round", "mod": "remainder"},
    **{"invert": "bitwise_invert", "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"},
    **{"amax": "max", "amin": "min", "vecdot": "vecdot"},
}
_OF_ARRAYS = (
    *("zeros_like", "ones_like", "empty_like", "full_like", "arange", "stack", "flip", "expand_dims", "broadcast_to"),
    *("clip", "sum", "prod", "max", "min", "argmax", "argmin", "any", "all", "mean", "matmul", "reshape"),
)
# Python may compute these, since they give the same on every machine.
_EXACT = (
    math.comb,
    math.factorial,
    math.gcd,
    math.isqrt,
    math.lcm,
    sorted,
    np.finfo,
    np.iinfo,
    _core.finfo,
    _core.iinfo,
)
# The greatest power of ten that each float holds exactly.
_MOST_DIGITS = {DType.float32: 10, DType.float64: 22}


def _round_float(x: _Value, digits: int) -> _Value:
    """Rounds the exact value to a decimal, as Python does. The error of scaling breaks a false tie."""
    wide = x if x.dtype == DType.float64 else astype(x, DType.float32)
    if abs(digits) > (most := _MOST_DIGITS[wide.dtype]):
        raise ValueError(f"round: in a kernel, {x.dtype} takes -{most} to {most} digits, not {digits}; use fewer")
    scale, there, back = float(10 ** abs(digits)), *(("multiply", "divide") if digits >= 0 else ("divide", "multiply"))
    scaled = apply(there, [wide, scale])
    negated = apply("negative", [scaled])
    error = apply("fma", [wide, scale, negated] if digits >= 0 else [negated, scale, wide])
    nearest = apply("round", [scaled])
    is_tie = apply("equal", [apply("abs", [apply("subtract", [scaled, nearest])]), 0.5])
    towards = _Language.choose(apply("less", [error, 0]), apply("floor", [scaled]), apply("ceil", [scaled]))
    whole = _Language.choose(apply("logical_and", [is_tie, apply("not_equal", [error, 0])]), towards, nearest)
    has_more = apply("less", [apply("abs", [scaled]), 2.0 ** (53 if wide.dtype == DType.float64 else 24)])
    rounded = _Language.choose(has_more, apply(back, [whole, scale]), wide)
    return rounded if rounded.dtype == x.dtype else astype(rounded, x.dtype)


def _round_integer(x: _Value, digits: int) -> _Value:
    if digits >= 0:
        return x
    quotient, rest = _divmod(x, scale := 10**-digits)
    # A tie goes up from an odd quotient.
    goes_up = apply("greater", [apply("add", [rest, apply("bitwise_and", [quotient, 1])]), scale // 2])
    return apply("multiply", [apply("add", [quotient, goes_up]), scale])


def _round(number: Any, ndigits: Any = None) -> Any:
    if isinstance(ndigits, Traced):
        raise TypeError("round: the digits must be known when the kernel is compiled; annotate them with isobit.Static")
    if isinstance(number, Number):
        return round(number, ndigits)  # type: ignore[arg-type]
    x = _Value(number)
    if _core.isdtype(x.dtype, "complex floating"):
        raise TypeError("round: takes a real number; use isobit.round for a complex one")
    if _core.isdtype(x.dtype, "real floating"):
        return astype(apply("round", [x]), DType.int64) if ndigits is None else _round_float(x, operator.index(ndigits))
    return _round_integer(astype(x, DType.int64) if x.dtype == DType.bool else x, operator.index(ndigits or 0))


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    if not is_run_time((a, b)):
        return a // b, a % b
    return apply("floor_divide", [a, b]), apply("remainder", [a, b])


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    if isinstance(real, Number) and isinstance(imag, Number):
        return complex(real, imag)
    raise TypeError("complex: in a kernel, it takes constants; write a + b * 1j")


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> _Value:
    gap, size = apply("abs", [apply("subtract", [a, b])]), apply("maximum", [apply("abs", [a]), apply("abs", [b])])
    is_near = apply("less_equal", [gap, apply("maximum", [apply("multiply", [size, rel_tol]), abs_tol])])
    return apply("logical_or", [apply("equal", [a, b]), apply("logical_and", [is_near, apply("isfinite", [size])])])


def constants(function: Any, given: Sequence[Any]) -> Sequence[Any]:
    if is_run_time(tuple(given)):
        raise TypeError(
            f"{function.__name__}: in a kernel, it takes only constants; write it as a function of your own"
        )
    return given


def _of_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given: function(*constants(function, given))


def _fmod(x: Any, y: Any) -> _Value:
    return apply("copysign", [apply("remainder", [apply("abs", [x]), apply("abs", [y])]), x])


def _hypot(first: Any, second: Any = 0.0, *more: Any) -> _Value:
    return functools.reduce(lambda a, b: apply("hypot", [a, b]), more, apply("hypot", [first, second]))


def _log(x: Any, base: Any = None) -> _Value:
    return apply("log", [x]) if base is None else apply("divide", [apply("log", [x]), apply("log", [base])])


def _numpy_round(x: Any, decimals: int = 0) -> Any:
    if decimals != 0:
        raise TypeError("numpy.round: in a kernel, it takes no decimals; use Python's round(x, digits)")
    return INTRINSICS[_core.round](x)


def _numpy_float(dtype: Any) -> Any:
    """NumPy's arrays are float64, which beside float64 data must not quietly become float32."""
    return dtype or (DType.float64 if _core._has_float64() else None)


def _numpy_filled(function: Any) -> Callable[..., Any]:
    return lambda shape, dtype=None: INTRINSICS[function](shape, _numpy_float(dtype))


def _numpy_full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    is_python_float = (fill := _Value(fill_value)).is_weak and fill.dtype == DType.float64
    return INTRINSICS[_core.full](shape, fill_value, _numpy_float(dtype) if is_python_float else dtype)


def _numpy_eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    return INTRINSICS[_core.eye](N, M, k=k, dtype=_numpy_float(dtype))


def _numpy_diag(v: Any, /) -> Any:
    view = as_view(v)
    if view.ndim != 1:
        return INTRINSICS[linalg.diagonal](view)
    on_diagonal = INTRINSICS[_core.eye](view.shape[0], dtype=DType.bool)
    return INTRINSICS[_core.where](on_diagonal, view, astype(0, view.dtype))


def _numpy_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (as_view(x).ndim > 1 if axis is None else isinstance(axis, tuple) and len(axis) > 1):
        if axis is not None:
            raise TypeError("numpy.linalg.norm: in a kernel, it takes no ord with two axes; leave ord out")
        return INTRINSICS[linalg.matrix_norm](x, keepdims=keepdims, ord=ord)
    return INTRINSICS[_core.vector_norm](x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)


def _synonyms() -> dict[Any, Any]:
    names = {name: name for name in (*_Language.op_names(), *_OF_ARRAYS)} | _NUMPY_NAMES
    # NumPy's `round` takes digits as well.
    del names["round"]
    table = {getattr(np, theirs): getattr(_core, ours) for theirs, ours in names.items() if hasattr(np, theirs)}
    table |= {getattr(np, name): getattr(linalg, name) for name in ("cross", "outer", "trace")}
    table |= {getattr(np.linalg, name): getattr(linalg, name) for name in ("det", "inv", "solve")}
    return table | {np.asarray: asarray, np.concatenate: _core.concat, np.dot: _core.matmul}


def _casts() -> dict[Any, Callable[..., Any]]:
    casts = {dtype: functools.partial(lambda to, x: INTRINSICS[_core.astype](x, to), dtype) for dtype in DType}
    return casts | {np.dtype(dtype.name).type: cast for dtype, cast in casts.items() if dtype != DType.bfloat16}


#: NumPy's functions, each with isobit's of the same meaning.
SYNONYMS = _synonyms()

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **_casts(),
    round: _round,
    divmod: _divmod,
    complex: _complex,
    np.array: lambda x, dtype=None: INTRINSICS[asarray](x, dtype=dtype, copy=True),
    **{getattr(np, name): _numpy_filled(getattr(_core, name)) for name in ("zeros", "ones", "empty")},
    np.full: _numpy_full,
    np.eye: _numpy_eye,
    np.identity: lambda n, dtype=None: _numpy_eye(n, dtype=dtype),
    np.diag: _numpy_diag,
    np.transpose: lambda a, axes=(): attribute(as_view(a), "transpose")(axes or ()),
    np.copy: lambda a: attribute(a, "copy")(),
    np.linalg.norm: _numpy_norm,
    np.linalg.svd: lambda a, full_matrices=True, compute_uv=True: INTRINSICS[
        linalg.svd if compute_uv else linalg.svdvals
    ](a),
    np.round: _numpy_round,
    np.ndindex: lambda *sizes: grid(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes),
    **{each: _of_constants(each) for each in _EXACT},
    math.dist: lambda p, q: _hypot(*(apply("subtract", pair) for pair in zip(p, q, strict=True))),
    math.fmod: _fmod,
    math.hypot: _hypot,
    math.log: _log,
    math.isclose: _isclose,
    math.radians: lambda x: apply("multiply", [x, math.pi / 180]),
    math.degrees: lambda x: apply("multiply", [x, 180 / math.pi]),
}

#: The methods of numbers and tiles.
METHODS: dict[str, Callable[..., Any]] = {
    "astype": astype,
    "item": lambda x: x,
    "conj": lambda x: apply("conj", [x]),
    "conjugate": lambda x: apply("conj", [x]),
    "clip": _Language.clip,
    "sum": tile.sum,
    "max": tile.max,
    "min": tile.min,
}
