"""One SHA-256 for a tensor, a module, or a nest of them. docs/differences.md defines it."""

import dataclasses
import hashlib
import struct
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import torch

from .._core import Array
from ._observing.bits import as_integers, dense_parts, dtype_name, is_dense, unobserved
from ._observing.places import without_compile_wrappers
from ._tensors import has_own_dispatch


def digest(x: Any, /) -> str:
    """The SHA-256, in hex, of a tensor, a module, an optimizer, or a nest of them with numbers, strings and None.

    It covers every bit, each shape and dtype, and the nest's structure. Devices and strides do not count.
    """
    return _digest(x, "x", ()).hex()


def _hash(label: str, contents: Any = b"") -> bytes:
    state = hashlib.sha256(f"{label}\n".encode())
    state.update(contents)
    return state.digest()


def _digest(x: Any, path: str, parents: tuple[int, ...]) -> bytes:
    if isinstance(x, torch.Tensor):
        return _of_tensor(x, path)
    if isinstance(x, Array | np.ndarray):
        return _of_array(np.asarray(x), path)
    if leaf := _of_scalar(x.item() if isinstance(x, np.generic) else x):
        return leaf
    if id(x) in parents:
        raise ValueError(f"isobit.torch.digest: {path} contains itself; pass a nest without cycles")
    parents = (*parents, id(x))
    if isinstance(x, torch.nn.Module | torch.optim.Optimizer):
        x = x.state_dict()
    elif dataclasses.is_dataclass(x) and not isinstance(x, Mapping | type):
        x = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    if isinstance(x, Mapping):
        entries = (
            _digest(without_compile_wrappers(key) if isinstance(key, str) else key, f"a key of {path}", parents)
            + _digest(value, f"{path}[{key!r}]", parents)
            for key, value in x.items()
        )
        return _hash("mapping", b"".join(sorted(entries)))
    if isinstance(x, Iterable):
        items = [_digest(item, f"{path}[{index}]", parents) for index, item in enumerate(x)]
        return _hash("set", b"".join(sorted(items))) if isinstance(x, Set) else _hash("sequence", b"".join(items))
    raise TypeError(
        f"isobit.torch.digest: {path} is of type {type(x).__name__}, which has no digest; pass its tensors, numbers or "
        "state_dict() instead"
    )


def _of_scalar(x: Any) -> bytes | None:
    if x is None:
        return _hash("none")
    if isinstance(x, bool):
        return _hash("bool", bytes([x]))
    if isinstance(x, int):
        return _hash("int", hex(x).encode())
    if isinstance(x, float):
        return _hash("float", struct.pack("<d", x))
    if isinstance(x, complex):
        return _hash("complex", struct.pack("<dd", x.real, x.imag))
    if isinstance(x, str):
        return _hash("str", x.encode(errors="surrogatepass"))
    if isinstance(x, bytes | bytearray):
        return _hash("bytes", x)
    if isinstance(x, torch.dtype):
        return _hash("dtype", dtype_name(x).encode())
    return None


def _of_tensor(x: torch.Tensor, path: str) -> bytes:
    if torch.nn.parameter.is_lazy(x) or x.is_meta:
        raise ValueError(f"isobit.torch.digest: {path} has no values yet; load or initialise it on a real device first")
    if has_own_dispatch(type(x)) and not x.is_nested:
        raise TypeError(
            f"isobit.torch.digest: {path} is a {type(x).__name__}, which keeps its elements elsewhere; pass an "
            "ordinary tensor, such as a DTensor's full_tensor()"
        )
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        raise TypeError(f"isobit.torch.digest: {path} is inside a torch.func transform; digest what that returns")
    with unobserved():
        if is_dense(x):
            words = as_integers(x.detach()).cpu().contiguous().numpy()
            return _hash(f"tensor {dtype_name(x.dtype)} {list(x.shape)}", words.reshape(-1))
        kind = "nested" if x.is_nested else f"{str(x.layout).removeprefix('torch.')} {list(x.shape)}"
        parts = b"".join(_of_tensor(part, path) for part in dense_parts(x.detach()).values())
        return _hash(f"parts {dtype_name(x.dtype)} {kind}", parts)


def _of_array(x: np.ndarray[Any, Any], path: str) -> bytes:
    if not isinstance(getattr(torch, x.dtype.name, None), torch.dtype):
        raise TypeError(f"isobit.torch.digest: {path} has the dtype {x.dtype}, which PyTorch lacks; pass its tolist()")
    return _hash(f"tensor {x.dtype.name} {list(x.shape)}", x.astype(x.dtype.newbyteorder("=")).tobytes())
