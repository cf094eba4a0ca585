"""Makes arrays from Python, NumPy and DLPack objects and from pickles, and computes an array's digest."""

import hashlib
import sys
from collections import deque
from typing import Any

import numpy as np

from . import _core
from ._core import Array, Device, DType
from ._dtypes import DTypeLike, dtype_of

_DLPACK_VERSION = (1, 0)
_DLPACK_HOST = (1, 0)
_NESTED = (list, tuple, deque, np.ndarray)


def asarray(
    obj: object, /, dtype: DTypeLike | None = None, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """A snapshot of a number, nested lists, or another library's array. Later changes to `obj` do not show.

    Python numbers become bool, int64, or the default float or complex dtype; other data keeps its dtype. With
    `copy=False`, the result shares the memory of `obj` instead, on its device.
    """
    if isinstance(obj, Array):
        given = obj
    elif hasattr(obj, "__dlpack__") and not isinstance(obj, np.ndarray):
        given = from_dlpack(obj, copy=False if copy is False else None)
        if device is None and copy is not False and given.device == "cpu":
            device = _core.default_device()
        copy = copy is not False
    elif copy is False:
        given = _over_host_memory(obj)
    else:
        nested = _core._from_nested(obj, dtype, device)
        return _from_numpy(as_numpy("asarray", obj), dtype, device) if nested is None else nested
    if copy is False and (
        dtype not in (None, given.dtype) or (device is not None and Device(str(device)) != given.device)
    ):
        raise ValueError(
            f"asarray: {given.dtype} on {given.device} cannot change its dtype or device without a copy; "
            "leave copy=False out"
        )
    return _core.astype(given, given.dtype if dtype is None else dtype, device=device, copy=bool(copy))


def as_numpy(op: str, obj: object, copy: bool | None = None) -> np.ndarray:
    """Like `numpy.asarray`, but refuses a masked array, whose mask that would drop."""
    if type(obj) is np.ndarray:
        return obj
    _refuse_masked(op, obj)
    data = np.array(obj, copy=copy, subok=True)
    _refuse_masked(op, data)
    return np.asarray(data)


def _refuse_masked(op: str, obj: object, depth: int = 0) -> None:
    # NumPy imports this module only when it is first used.
    if "numpy.ma" not in sys.modules or depth > _core._max_rank:
        return
    if isinstance(obj, np.ma.MaskedArray):
        raise TypeError(
            f"{op}: a masked array would lose its mask; pass x.filled(value), or x.data and numpy.ma.getmaskarray(x)"
        )
    if isinstance(obj, list | tuple | deque) and any(issubclass(kind, _NESTED) for kind in set(map(type, obj))):
        for part in obj:
            _refuse_masked(op, part, depth + 1)


def _own_dtype(data: np.ndarray) -> DType:
    own = dtype_of(data.dtype if data.dtype.isnative else data.dtype.newbyteorder())
    if own is None:
        raise TypeError(
            f"asarray: the dtype {data.dtype} is not supported; use bool, integers, or real or complex floats"
        )
    return own


def _from_numpy(data: np.ndarray, dtype: DTypeLike | None, device: Device | str | None) -> Array:
    own = _own_dtype(data)
    flat = np.ascontiguousarray(data, data.dtype.newbyteorder("=")).reshape(-1)
    return _core._from_bytes(flat.view(np.uint8), data.shape, own, dtype, device)


def _over_host_memory(obj: object) -> Array:
    refusal = f"asarray: this {type(obj).__name__} cannot be used without a copy; leave copy=False out"
    try:
        data = as_numpy("asarray", obj, copy=False)
    except ValueError:
        raise ValueError(refusal) from None
    dtype = _own_dtype(data)
    if not data.dtype.isnative or any(stride % data.itemsize for stride in data.strides):
        raise ValueError(refusal)
    strides = [stride // data.itemsize for stride in data.strides]
    return _core._wrap(data.ctypes.data, data.shape, strides, dtype, "cpu", not data.flags.writeable, data)


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Array:
    """An array that shares the memory of another library's, on the CPU, CUDA or HIP. An op on it runs at the call.

    On a GPU, the current stream waits for the other library's work. `copy=True`, or another device, gives a snapshot.
    """
    shared = x if isinstance(x, Array) else _import(x, copy)
    if copy is False and device is not None and Device(str(device)) != shared.device:
        raise BufferError(f"from_dlpack: {device} needs a copy of an array on {shared.device}; leave copy=False out")
    # An isobit array is a value, so the result is another object.
    return _core.astype(shared[...], shared.dtype, device=device, copy=bool(copy))


def _import(x: Any, copy: bool | None) -> Array:
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray")
    _refuse_masked("from_dlpack", x)
    kind, index = x.__dlpack_device__()
    home = _core._dlpack_device((int(kind), index or 0))
    if home is None:
        return _core._from_capsule(x.__dlpack__(max_version=_DLPACK_VERSION, dl_device=_DLPACK_HOST, copy=copy))
    stream = _core._dlpack_stream(home)
    try:
        capsule = x.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = x.__dlpack__(stream=stream)
    try:
        return _core._from_capsule(capsule)
    except ValueError as misaligned:
        if copy is False or home != "cpu":
            raise BufferError(str(misaligned)) from None
        return _from_numpy(np.from_dlpack(x), None, home)


def unpickle(elements: bytes, shape: tuple[int, ...], dtype: str, device: str) -> Array:
    """Stored pickles name this function, so its module, name and arguments stay as they are."""
    try:
        place = Device(device)
    except _core.DeviceError:
        place = _core.default_device()
    return _core._from_bytes(np.frombuffer(elements, np.uint8), shape, DType[dtype], None, place)


def require_array(op: str, x: object) -> Array:
    if not isinstance(x, Array):
        raise TypeError(f"{op}: takes an isobit array, not {type(x).__name__}; convert it with asarray")
    return x


def optional_array(op: str, x: object) -> Array | None:
    return None if x is None else require_array(op, x)


def digest(x: Array, /) -> str:
    """The SHA-256, in hex, of the row-major bytes. It is the same on every device."""
    return hashlib.sha256(require_array("digest", x)._row_major_words()).hexdigest()
