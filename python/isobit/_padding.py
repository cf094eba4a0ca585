"""`pad`, with the many ways in which NumPy lets widths and values be written."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _core
from ._core import Array
from ._host import require_array

_Value = Array | bool | int | float | complex
_Widths = int | Sequence[int] | Sequence[Sequence[int]] | Mapping[int, int | Sequence[int]]
_Values = _Value | Sequence[_Value] | Sequence[Sequence[_Value]]
_Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def pad(x: Array, /, pad_width: _Widths, mode: _Mode = "constant", *, constant_values: _Values | None = None) -> Array:
    """Adds elements before and after each axis, as NumPy does.

    `pad_width` and `constant_values` are each a number, a pair (before, after), or such a pair for each axis.
    `pad_width` may also be a dict from axes to numbers or pairs. Around `a b c d`, a width of 2 gives:

        constant    0 0 | a b c d | 0 0
        edge        a a | a b c d | d d
        reflect     c b | a b c d | c b
        symmetric   b a | a b c d | d c
        wrap        c d | a b c d | a b
    """
    x = require_array("pad", x)
    modes = _core._Padding.__members__
    if not isinstance(mode, str) or mode not in modes:
        raise ValueError(f"pad: the mode is {mode!r}, but must be one of {', '.join(map(repr, modes))}")
    sides = _pairs("pad_width", _by_axis(pad_width, x.ndim) if isinstance(pad_width, Mapping) else pad_width)
    try:
        widths = [(operator.index(each[0]), operator.index(each[-1])) for each in sides]
    except TypeError:
        raise TypeError(f"pad: the widths must be integers, not {pad_width!r}") from None
    if any(abs(width) >= 2**63 for each in widths for width in each):
        raise ValueError(f"pad: the widths {pad_width!r} are past the limit of 2^56 elements")
    values = [] if constant_values is None else _pairs("constant_values", constant_values)
    if not all(hasattr(side, "__float__") or isinstance(side, complex) for pair in values for side in pair):
        raise TypeError(f"pad: constant_values must be numbers, not {constant_values!r}")
    return _core._widen(x, widths, modes[mode], values)


def _by_axis(widths: Mapping[int, Any], rank: int) -> list[Any]:
    pairs: list[Any] = [(0, 0)] * rank
    for axis, own in widths.items():
        if not -rank <= axis < rank:
            raise ValueError(f"pad: axis {axis} is out of range for an array of {rank} dimensions")
        pairs[axis] = _entries(own) or [own]
    return pairs


def _entries(given: Any) -> list[Any] | None:
    """None for a single value."""
    has_entries = isinstance(given, Sequence) and not isinstance(given, str)
    return list(given) if has_entries or getattr(given, "ndim", 0) > 0 else None


def _pairs(name: str, given: Any) -> list[list[Any]]:
    """A list for all axes or for each, with one value for both sides or one for each."""
    outer = _entries(given)
    if outer is None:
        return [[given]]
    rows = [_entries(each) for each in outer]
    pairs = [outer] if rows and all(row is None for row in rows) else [row or [] for row in rows]
    if any(len(pair) not in (1, 2) or any(_entries(side) is not None for side in pair) for pair in pairs):
        raise ValueError(f"pad: {name} is {given!r}; give a number, a pair (before, after), or a pair for each axis")
    return pairs
