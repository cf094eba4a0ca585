"""Tiles: small arrays that one program of a kernel's grid works on as a whole, and the layouts that spread them.

A tile's sizes are powers of two, known when the kernel is compiled. The elementwise functions and operators take tiles,
and broadcast. Layouts and `TileMap` work anywhere; the rest only inside `@isobit.kernel`.

Called, as `isobit.tile(x, repetitions)`, this module is NumPy's function of that name.
"""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

from ._core import (
    Array,
    DType,
    _Buffer,
    _is_provisional,
    _Layout,
    _Layouts,
    _provisional,
    _tile,
    _TileMap,
    _Tiles,
    _Value,
)
from ._dtypes import DTypeLike
from ._frontend.loops import Grid

__all__ = [
    "Layout", "TileMap", "arange", "argmax", "argmin", "blocked", "broadcast_to", "compose", "concat",
    "convert_layout", "cumulative_max", "cumulative_min", "cumulative_prod", "cumulative_sum", "dot", "extract_slice",
    "full", "gather", "invert", "load", "max", "mfma", "min", "mma", "programs", "reshape", "scatter", "scatter_add",
    "store", "sum", "take_along_axis", "zeros",
]  # fmt: skip

Layout: TypeAlias = _Layout
TileMap: TypeAlias = _TileMap
blocked = _Layouts.blocked
mma = _Layouts.mma
mfma = _Layouts.mfma
compose = _Layouts.compose
invert = _Layouts.invert

_Tile: TypeAlias = Any
_Sizes: TypeAlias = int | Sequence[int]


class _CallableModule(ModuleType):
    def __call__(self, x: Array, repetitions: _Sizes, /) -> Array:
        """Repeats the whole array along each of its last axes."""
        return _tile(x, repetitions)


sys.modules[__name__].__class__ = _CallableModule


def _sequence(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else [given]


def _constants(op: str, what: str, given: Any) -> list[int]:
    numbers = _sequence(given)
    if any(isinstance(number, _Value) for number in numbers):
        raise TypeError(
            f"{op}: {what} must be known when the kernel is compiled, not at run time; "
            "annotate the parameter with isobit.Static, or loop with isobit.unrolled"
        )
    if not all(hasattr(number, "__index__") for number in numbers):
        raise TypeError(f"{op}: {what} must be integers, not {given!r}")
    return numbers


def _array(op: str, x: Any) -> _Buffer:
    if not isinstance(x, _Buffer):
        raise TypeError(f"{op}: takes an array that is an argument of an @isobit.kernel, not {type(x).__name__}")
    return x


def programs(*sizes: Any, warps: int = 4, warp_size: int = 32) -> Any:
    """A grid for a top-level `for`, whose body may use tiles. On a GPU, each program has these warps."""
    warps, warp_size = _constants("programs", "warps and warp_size", (warps, warp_size))
    return Grid.of(sizes, (warps, warp_size))


def arange(size: int, /) -> _Tile:
    """0, 1, ... as int64."""
    return _Tiles.arange(*_constants("tile.arange", "the size", size))


def full(shape: _Sizes, value: Any, dtype: DTypeLike | None = None, *, layout: Layout | None = None) -> _Tile:
    """One number everywhere. With no dtype, it has that of `float(i)` for an integer `i`."""
    sizes = _constants("tile.full", "the sizes", shape)
    if dtype is not None:
        return _Tiles.full(sizes, value, dtype, layout)
    # A tile of a weak float shows whether this kernel computes such a number in 64 bits.
    is_weak_float = _Value(value).is_weak and _Value(value).dtype == DType.float64
    if _is_provisional(value) or _is_provisional(_Tiles.broadcast_to(value if is_weak_float else 0.0, [])):
        return _provisional(_Tiles.full(sizes, value, DType.float64, layout))
    return _Tiles.full(sizes, value, DType.float32, layout)


def zeros(shape: _Sizes, dtype: DTypeLike | None = None, *, layout: Layout | None = None) -> _Tile:
    """0 everywhere."""
    return full(shape, 0, dtype, layout=layout)


def load(
    x: Any,
    offsets: Any,
    shape: _Sizes,
    *,
    mask: _Tile = None,
    clip: bool = False,
    fill: Any = 0,
    layout: Layout | None = None,
) -> _Tile:
    """The block of `x` from `offsets`, which has one for each axis of `x`. The tile spans the last axes.

    Elements where `mask` is false read as `fill`. With `clip`, so do those outside `x`; else they raise IndexError.
    """
    sizes = _constants("tile.load", "the sizes", shape)
    return _Tiles.load(_array("tile.load", x), _sequence(offsets), sizes, mask, clip, fill, layout)


def store(x: Any, offsets: Any, tile: _Tile, *, mask: _Tile = None, clip: bool = False) -> None:
    """Casts the tile and writes it where `load` would read it."""
    _Tiles.store(_array("tile.store", x), _sequence(offsets), tile, mask, clip)


def gather(
    x: Any, indices: Any, *, mask: _Tile = None, clip: bool = False, fill: Any = 0, layout: Layout | None = None
) -> _Tile:
    """`x[indices]`, with an index for each axis of `x`. The indices broadcast, and at least one is a tile.

    Elements where `mask` is false read as `fill`. With `clip`, so do those outside `x`; else they raise IndexError.
    """
    return _Tiles.gather(_array("tile.gather", x), _sequence(indices), mask, clip, fill, layout)


def scatter(x: Any, indices: Any, values: _Tile, *, mask: _Tile = None, clip: bool = False) -> None:
    """`x[indices] = values`. Where indices repeat, the last in row-major order wins."""
    _Tiles.scatter(_array("tile.scatter", x), _sequence(indices), values, mask, clip)


def scatter_add(x: Any, indices: Any, values: _Tile, *, mask: _Tile = None, clip: bool = False) -> None:
    """`x[indices] += values`. Every value counts, in the order of the programs and then in row-major order."""
    _Tiles.scatter_add(_array("tile.scatter_add", x), _sequence(indices), values, mask, clip)


def reshape(tile: _Tile, /, shape: _Sizes) -> _Tile:
    """The same elements in the same row-major order. One size may be -1."""
    return _Tiles.reshape(tile, _constants("reshape", "the sizes", shape))


def take_along_axis(tile: _Tile, indices: _Tile, /, axis: int = -1) -> _Tile:
    """Along `axis`, each place takes the element that `indices` names there. The other axes broadcast."""
    return _Tiles.take_along_axis(tile, indices, axis)


def broadcast_to(tile: _Tile, /, shape: _Sizes) -> _Tile:
    """Repeats a tile along new axes and axes of size 1."""
    return _Tiles.broadcast_to(tile, _constants("broadcast_to", "the sizes", shape))


def sum(tile: _Tile, /, axis: int | None = None, *, keepdims: bool = False) -> _Tile:
    """Adds in the tree order, whatever the layout."""
    return _Tiles.sum(tile, axis, keepdims)


def max(tile: _Tile, /, axis: int | None = None, *, keepdims: bool = False) -> _Tile:
    """The greatest element. NaN wins, and -0 < +0."""
    return _Tiles.max(tile, axis, keepdims)


def min(tile: _Tile, /, axis: int | None = None, *, keepdims: bool = False) -> _Tile:
    """The least element. NaN wins, and -0 < +0."""
    return _Tiles.min(tile, axis, keepdims)


def argmax(tile: _Tile, /, axis: int | None = None, *, keepdims: bool = False) -> _Tile:
    """The position of the first NaN, or else of the first greatest element."""
    return _Tiles.argmax(tile, axis, keepdims)


def argmin(tile: _Tile, /, axis: int | None = None, *, keepdims: bool = False) -> _Tile:
    """The position of the first NaN, or else of the first least element."""
    return _Tiles.argmin(tile, axis, keepdims)


def cumulative_sum(tile: _Tile, /, axis: int | None = None) -> _Tile:
    """Element i is the `sum` of the first i + 1, with the bits of the array function."""
    return _Tiles.cumulative_sum(tile, axis)


def cumulative_prod(tile: _Tile, /, axis: int | None = None) -> _Tile:
    """Element i is the `prod` of the first i + 1, with the bits of the array function."""
    return _Tiles.cumulative_prod(tile, axis)


def cumulative_max(tile: _Tile, /, axis: int | None = None) -> _Tile:
    """Element i is the `max` of the first i + 1, with the bits of the array function."""
    return _Tiles.cumulative_max(tile, axis)


def cumulative_min(tile: _Tile, /, axis: int | None = None) -> _Tile:
    """Element i is the `min` of the first i + 1, with the bits of the array function."""
    return _Tiles.cumulative_min(tile, axis)


def dot(a: _Tile, b: _Tile, sums: _Tile = None, *, ordering: str = "tree") -> _Tile:
    """The matrix product, with the bits of `matmul`.

    With `sums`, it continues one chain over K from those. For 16-bit floats, `ordering` may be "hopper" or "ampere",
    which are those of tensor cores.
    """
    return _Tiles.dot(a, b, sums, ordering)


def convert_layout(tile: _Tile, layout: Layout) -> _Tile:
    """The same values, held by other threads and registers."""
    return _Tiles.convert_layout(tile, layout)


def extract_slice(tile: _Tile, offsets: _Sizes, shape: _Sizes, *, layout: Layout | None = None) -> _Tile:
    """Picks registers and moves no data. Refuses, on every device, a slice for which that cannot be done."""
    starts = _constants("extract_slice", "the offsets", offsets)
    return _Tiles.extract_slice(tile, starts, _constants("extract_slice", "the sizes", shape), layout)


def concat(tiles: Sequence[_Tile], axis: int = 0) -> _Tile:
    """The inverse of `extract_slice`: a power of two of tiles, alike in shape, dtype and layout, side by side."""
    return _Tiles.concat(_sequence(tiles), axis)
