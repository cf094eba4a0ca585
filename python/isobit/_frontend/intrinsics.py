"""What the functions of isobit, of `math` and of Python stand for inside a kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core, nn, random, tile
from .._core import DType, _Buffer, _Language, _Value
from .array_functions import with_small_arrays
from .loops import Range, grid, unrolled
from .tile_values import TILE_FUNCTIONS
from .views import View

Number = bool | int | float | complex | np.number | np.bool_
Traced = _Value | _Buffer

apply = _Language.apply
astype = _Language.astype


def _length(x: Any) -> Any:
    if not isinstance(x, Traced):
        return len(x)
    if not (shape := x.shape if isinstance(x, _Value) else ()):
        raise TypeError("len: takes an array or a tile with an axis, not one number")
    return shape[0]


def _reversed(items: Any) -> Any:
    if not isinstance(items, Range):
        return reversed(items)
    if not any(isinstance(bound, _Value) for bound in items.bounds):
        backward = range(*items.bounds)[::-1]
        return Range(backward.start, backward.stop, backward.step)
    if items.step != 1:
        raise TypeError("reversed: a range with run-time bounds must have a step of 1; count down with a negative step")
    return Range(apply("subtract", [_to_int(items.stop), 1]), apply("subtract", [_to_int(items.start), 1]), -1)


def _op(name: str) -> Callable[..., _Value]:
    return lambda *operands: apply(name, operands)


def _or_python(own: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    """A function that calls Python's `own` if all its arguments are constants, and `traced` otherwise."""
    return lambda *given: (traced if any(isinstance(x, Traced | View) for x in given) else own)(*given)


def _extreme(own: Callable[..., Any], op: str) -> Callable[..., Any]:
    pair = _or_python(own, _op(op))
    return lambda *given: functools.reduce(pair, given[0] if len(given) == 1 else given)


def _to_float(x: Any) -> _Value:
    value = _Value(x)
    if value.is_weak or _core._is_provisional(value) or _core.isdtype(value.dtype, ("bool", "integral")):
        return apply("multiply", [value, 1.0])
    return astype(value, DType.float64 if value.dtype == DType.float64 else DType.float32)


def _to_python_float(x: Any) -> _Value:
    """`float(x)`, which widens a narrower float where integers would become float64."""
    value = _to_float(x)
    if value.dtype == DType.float32 and _core._has_float64():
        return _core._provisional(astype(value, DType.float64))
    return value


def _to_int(x: Any) -> _Value:
    return astype(x, DType.int64)


def _full_like(x: Any, fill_value: Any, dtype: DType | None = None) -> Any:
    if isinstance(x, _Buffer):
        return _Language.full((), fill_value, dtype or x.dtype)
    filled = tile.full(x.shape, fill_value, dtype or x.dtype, layout=x.layout)
    return _core._provisional(filled) if dtype is None and _core._is_provisional(x) else filled


def _gelu(x: Any, /, *, approximate: str = "none") -> _Value:
    return apply("gelu_tanh" if nn._by_tanh(approximate) else "gelu", [x])


def _drawing(draw: Callable[..., _Value], default: DType | None, **bounds: Any) -> Callable[..., _Value]:
    def at_offset(key: Any, *more: Any, offset: Any = None, dtype: DType | None = None, **named: Any) -> _Value:
        given = bounds | named | (dict(zip(bounds, more, strict=False)) if draw is _Language.integers else {})
        is_shaped = len(more) > (2 if draw is _Language.integers else 0)
        if offset is None or is_shaped or given.keys() != bounds.keys():
            raise TypeError(
                "in a kernel, a draw takes no shape or device, and needs offset=: an integer or a tile of them"
            )
        return draw(key, offset, *given.values(), dtype or default or _core.default_dtype())

    return at_offset


def _split(key: Any, num: int = 2, *, offset: Any = 0) -> tuple[_Value, ...]:
    return tuple(_Language.split(key, apply("add", [offset, each])) for each in unrolled(Range.of(num)))


def _table() -> dict[Any, Callable[..., Any]]:
    ops = _Language.op_names()
    same_in_math = set(ops) & set(dir(math)) - {"floor", "ceil", "trunc", "remainder"}
    table: dict[Any, Callable[..., Any]] = {getattr(_core, name): _op(name) for name in ops}
    table |= {getattr(math, name): _op(name) for name in same_in_math}
    for name in ("floor", "ceil", "trunc"):
        table[getattr(math, name)] = _or_python(getattr(math, name), lambda x, op=name: _to_int(apply(op, [x])))
    for name, value in (("zeros", 0), ("empty", 0), ("ones", 1)):
        table[getattr(_core, f"{name}_like")] = functools.partial(_full_like, fill_value=value)
    table |= {own: own for own in (grid, unrolled, tuple, list, zip, enumerate, _core.default_dtype)}
    table |= {getattr(tile, name): getattr(tile, name) for name in tile.__all__}
    return table | {
        range: Range.of,
        len: _length,
        reversed: _reversed,
        abs: _or_python(abs, _op("abs")),
        min: _extreme(min, "minimum"),
        max: _extreme(max, "maximum"),
        bool: _or_python(bool, lambda x: astype(x, DType.bool)),
        int: _or_python(int, _to_int),
        float: _or_python(float, _to_python_float),
        math.fabs: lambda x: apply("abs", [_to_float(x)]),
        math.pow: lambda x, y: apply("pow", [_to_float(x), y]),
        _core.astype: astype,
        _core.clip: _Language.clip,
        _core.full_like: _full_like,
        **TILE_FUNCTIONS,
        nn.gelu: _gelu,
        nn.silu: _op("silu"),
        random.split: _split,
        random.bits: _drawing(_Language.bits, DType.uint32),
        random.normal: _drawing(_Language.normal, None),
        random.uniform: _drawing(_Language.uniform, None, low=0.0, high=1.0),
        random.integers: _drawing(_Language.integers, DType.int64, low=None, high=None),
    }


INTRINSICS = with_small_arrays(_table())
