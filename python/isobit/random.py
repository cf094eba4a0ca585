"""Random numbers with no state: the value at row-major index i of a draw depends on the key and offset + i alone.

A key is a uint64 array. An array of keys gives one draw for each, along the leading axes of the result.
"""

from collections.abc import Sequence

from . import _core
from ._core import Array, Device, DType, _Draw

__all__ = ["bits", "integers", "key", "normal", "split", "uniform"]

_Shape = int | Sequence[int]
_Device = Device | str | None


def _checked(op: str, key: object) -> Array:
    if not isinstance(key, Array):
        raise TypeError(f"{op}: the first argument is a key, not {type(key).__name__}; make one with random.key(seed)")
    return key


def key(seed: int, *, device: _Device = None) -> Array:
    """The key with the bits of an integer from -2**63 to 2**64 - 1."""
    return _core._key(seed, device)


def split(key: Array, num: int = 2, *, offset: int = 0) -> Array:
    """`num` new keys, along a last axis. They are independent of each other, and of what `key` itself draws."""
    return _core._split(_checked("split", key), num, offset)


def bits(
    key: Array, shape: _Shape = (), *, dtype: DType | None = None, device: _Device = None, offset: int = 0
) -> Array:
    """Unsigned integers with every bit random; uint32 by default."""
    return _core._bits(_checked("bits", key), shape, _Draw(dtype, device, offset))


def uniform(
    key: Array,
    shape: _Shape = (),
    *,
    low: float = 0.0,
    high: float = 1.0,
    dtype: DType | None = None,
    device: _Device = None,
    offset: int = 0,
) -> Array:
    """Floats in [low, high); float32 by default."""
    return _core._uniform(_checked("uniform", key), shape, low, high, _Draw(dtype, device, offset))


def normal(
    key: Array, shape: _Shape = (), *, dtype: DType | None = None, device: _Device = None, offset: int = 0
) -> Array:
    """Floats with mean 0 and variance 1; float32 by default."""
    return _core._normal(_checked("normal", key), shape, _Draw(dtype, device, offset))


def integers(
    key: Array,
    low: int,
    high: int,
    shape: _Shape = (),
    *,
    dtype: DType | None = None,
    device: _Device = None,
    offset: int = 0,
) -> Array:
    """Integers in [low, high); int64 by default. The dtype has no say in their values."""
    return _core._integers(_checked("integers", key), low, high, shape, _Draw(dtype, device, offset))
