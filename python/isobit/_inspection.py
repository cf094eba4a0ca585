"""The inspection API of the array API standard."""

from typing import Any

from . import _core
from ._core import Device, DType

_Kind = str | tuple[str, ...]
# The array API standard does not have these dtypes.
_BEYOND_THE_STANDARD = (DType.float16, DType.bfloat16)


class Info:
    """What isobit and this machine offer."""

    def capabilities(self) -> dict[str, Any]:
        """The optional parts of the standard that are there, and the limit on dimensions."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _core._max_rank}

    def default_device(self) -> Device:
        """Where new arrays go when no device is named."""
        return _core.default_device()

    def devices(self) -> tuple[Device, ...]:
        """Every device on this machine that gives the right bits."""
        return tuple(_core.devices())

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices take. They are the same on every device."""
        return {
            "real floating": _core.default_dtype(),
            "complex floating": _core.result_type(1j),
            "integral": DType.int64,
            "indexing": DType.int64,
        }

    def dtypes(self, *, device: Device | str | None = None, kind: _Kind | None = None) -> dict[str, DType]:
        """The standard's dtypes that a device has, by name: all of them, or those of a kind."""
        place = self.default_device() if device is None else Device(str(device))
        offered = (dtype for dtype in DType if dtype not in _BEYOND_THE_STANDARD and place._has(dtype))
        return {dtype.name: dtype for dtype in offered if kind is None or _core.isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """An object that tells the capabilities, devices and dtypes."""
    return Info()
