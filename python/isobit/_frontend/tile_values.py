"""The array functions, methods and subscripts that a tile takes."""

import math
from collections.abc import Callable
from typing import Any

from .. import _core, tile
from .._core import DType, _Language, _Tiles, _Value
from .array_functions import Method


def _truth(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, /, axis=None, *, keepdims=False: reduce(_Language.astype(x, DType.bool), axis, keepdims=keepdims)


def _flattening(scan: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's methods scan all the elements if no axis is given."""
    return lambda x, /, axis=None: scan(tile.reshape(x, -1) if axis is None else x, axis)


def _spread(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(tile, name) for name in ("sum", "max", "min", "argmax", "argmin")},
    "any": _truth(tile.max),
    "all": _truth(tile.min),
}
_SCANS = ("cumulative_sum", "cumulative_prod", "cumulative_max", "cumulative_min")

#: What isobit's functions stand for when they are given a tile.
TILE_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(_core, name): function for name, function in _REDUCTIONS.items()},
    **{getattr(_core, name): getattr(tile, name) for name in (*_SCANS, "reshape", "take_along_axis", "broadcast_to")},
    _core.expand_dims: lambda x, axis=0: _Tiles.expand_dims(x, axis),
    _core.permute_dims: lambda x, axes: _Tiles.permute_dims(x, axes),
}

_METHODS: dict[str, Callable[..., Any]] = {
    **_REDUCTIONS,
    "astype": _Language.astype,
    "clip": _Language.clip,
    "cumsum": _flattening(tile.cumulative_sum),
    "cumprod": _flattening(tile.cumulative_prod),
    "reshape": lambda x, *sizes: tile.reshape(x, _spread(sizes)),
    "ravel": lambda x: tile.reshape(x, -1),
    "flatten": lambda x: tile.reshape(x, -1),
    "transpose": lambda x, *axes: _Tiles.permute_dims(x, _spread(axes)) if axes else x.T,
}


def tile_attribute(x: _Value, name: str) -> Any:
    """Gives None if a tile has no such attribute."""
    if name in _METHODS:
        return Method(_METHODS[name], x)
    if name == "size":
        return math.prod(x.shape)
    return getattr(x, name) if name in ("dtype", "ndim", "shape", "layout", "T", "view") else None


def index_tile(x: _Value, key: Any) -> Any:
    """`x[key]`, where the key has `:`, None, `...` and integers, or is a tile of indices into a tile of one axis."""
    if isinstance(key, _Value) and key.shape and x.ndim == 1:
        return tile.take_along_axis(tile.reshape(x, (1,) * (key.ndim - 1) + x.shape), key)
    items = key if isinstance(key, tuple) else (key,)
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"there are too many indices for {f'a tile of {x.shape}' if x.shape else 'a number'}")
    axis = 0
    for item in items:
        if item is None:
            x = _Tiles.expand_dims(x, axis)
        elif isinstance(item, slice) and item != slice(None):
            raise SyntaxError("a kernel cannot contain a slice of a tile, but for `:`; use tile.extract_slice")
        elif isinstance(item, _Value) and item.shape:
            raise SyntaxError(
                "a kernel cannot contain tiles as indices into a tile of several axes; use take_along_axis"
            )
        elif item is not ... and not isinstance(item, slice):
            x = tile.reshape(tile.take_along_axis(x, item, axis), x.shape[:axis] + x.shape[axis + 1 :])
            continue
        axis += spare if item is ... else 1
    return x
