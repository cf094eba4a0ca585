"""Whether two logged tensors hold the same bits, even if one is a batch and the other is a row of it."""

import enum

import numpy as np
from numpy.typing import NDArray

from .fingerprints import folded
from .log import Value

# A tensor with so many equal slices says little about where the row is.
_MOST_CORNERS = 1024


class Match(enum.Enum):
    SAME = enum.auto()
    # The shapes differ, and each slice of the smaller tensor is a slice of the larger.
    CONTAINED = enum.auto()
    DIFFERENT = enum.auto()
    # The shapes differ, and the logs have no slices of one shape.
    UNKNOWN = enum.auto()

    @property
    def agrees(self) -> bool:
        return self in (Match.SAME, Match.CONTAINED)


def match(a: Value | None, b: Value | None) -> Match:
    if a is None or b is None or a.dtype != b.dtype:
        return Match.DIFFERENT
    if a.shape == b.shape:
        return Match.SAME if a.fingerprint == b.fingerprint else Match.DIFFERENT
    depth = max(_depth(a), _depth(b), _shared_depth(a.shape, b.shape))
    if _slice_shape(a, depth) != _slice_shape(b, depth) or 0 in a.shape + b.shape:
        return Match.UNKNOWN
    fewer, more = sorted((_slices(a, depth), _slices(b, depth)), key=len)
    # A batch's axis may be merged with others, or padded, so a row's slices may lie anywhere in it.
    agrees = np.array_equal(fewer, more) if len(fewer) == len(more) else np.isin(fewer, more).all()
    return Match.CONTAINED if agrees else Match.DIFFERENT


def match_all(a: dict[str, Value], b: dict[str, Value]) -> dict[str, Match]:
    return {name: match(a.get(name), b.get(name)) for name in a | b}


def offsets(a: Value, b: Value) -> list[tuple[int, ...]]:
    """Where, along the leading axes, the smaller tensor lies in the larger as one block. It is empty if unknown."""
    if a.slices is None or b.slices is None or len(a.shape) != len(b.shape) or a.slices.ndim != b.slices.ndim:
        return []
    small, large = sorted((a.slices, b.slices), key=np.size)
    corners = np.argwhere(large == small.flat[0]).tolist() if small.size else []
    if len(corners) > _MOST_CORNERS:
        return []
    return [
        tuple(corner)
        for corner in corners
        if np.array_equal(large[tuple(map(slice, corner, np.add(corner, small.shape)))], small)
    ]


def _depth(value: Value) -> int:
    """How many axes its smallest logged slices have."""
    if value.slices is not None:
        return len(value.shape) - value.slices.ndim
    return next((len(value.shape) - axis for axis, size in enumerate(value.shape) if size != 1), 0)


def _shared_depth(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    """How many last axes two different shapes share. Larger slices are less likely to be equal by chance."""
    return next(depth for depth in range(len(a)) if a[~depth] != b[~depth]) if len(a) == len(b) else 0


def _slice_shape(value: Value, depth: int) -> tuple[int, ...]:
    return ((1,) * depth + value.shape)[len(value.shape) :]


def _slices(value: Value, depth: int) -> NDArray[np.int64]:
    if value.slices is None:
        return np.frombuffer(bytes.fromhex(value.fingerprint), ">i8").astype(np.int64)
    return folded(value.slices, _depth(value), min(depth, len(value.shape))).ravel()
