"""`load` and `save`: tells the formats apart."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core
from ._core import Array, Device, _Format
from ._host import require_array

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class UnreadError(KeyError, ValueError):
    """The file has this name, but isobit cannot read what it holds."""

    __str__ = ValueError.__str__


class SomeArrays(dict[str, Array]):
    """The arrays of a file that holds other things too. `unread` gives the reason for each name that is left out."""

    def __init__(self, arrays: dict[str, Array], unread: dict[str, str]) -> None:
        super().__init__(arrays)
        self.unread = unread

    def __missing__(self, name: str) -> Array:
        if name in self.unread:
            raise UnreadError(f"load: {name!r} was left out: {self.unread[name]}")
        raise KeyError(name)


def load(path: _Path, *, device: Device | str | None = None, return_metadata: bool = False) -> Any:
    """Reads a .npy file as an array, or a .npz or safetensors file as a dict of them. Nothing is ever unpickled.

    The path may also be a sharded checkpoint's index, or its folder. What isobit cannot read as an array is left out of
    the dict with a warning, and listed in the dict's `unread`. With `return_metadata`, gives that and a dict of a
    safetensors file's metadata, which is empty for the others.
    """
    file = Path(os.fsdecode(path))
    kind = _core._format_of(file)
    content = _core._load_npy(file, device) if kind == _Format.npy else _load_named(file, kind, device)
    if not return_metadata:
        return content
    return content, _core._load_safetensors_metadata(file) if kind == _Format.safetensors else {}


def _load_named(file: Path, kind: _Format, device: Device | str | None) -> dict[str, Array]:
    if kind == _Format.npz:
        from . import _npz  # zipfile is slow to import.

        arrays, unread = _npz.load(file, device)
    else:
        arrays, unread = _core._load_safetensors(file, device)
    if not unread:
        return arrays
    warnings.warn(f"load: left out of {file}: {_core._describe_unread(unread)}", stacklevel=3)
    return SomeArrays(arrays, unread)


def save(path: _Path, x: Array | Mapping[str, Array], *, metadata: Mapping[str, str] | None = None) -> None:
    """Writes a file at exactly this path, or where a link there leads. It appears whole or not at all.

    An array is written as .npy. A dict of them is written as .npz if the name ends so, and else as safetensors.
    An old file keeps its permissions, and a read-only one is refused.
    """
    file = Path(os.fsdecode(path))
    suffix = file.suffix.lower()
    if metadata is not None and (suffix == ".npz" or not isinstance(x, Mapping)):
        raise TypeError("save: only a safetensors file has metadata; pass a dict of arrays, and name the file so")
    if not isinstance(x, Mapping):
        if suffix in (".npz", ".safetensors"):
            raise TypeError(f"save: a {suffix[1:]} file holds named arrays; pass a dict, as in {{'x': x}}")
        _core._save_npy(file, require_array("save", x))
        return
    if suffix == ".npy":
        raise TypeError(f"save: a dict of arrays is written as npz or safetensors; name the file so, not {file.name}")
    if isinstance(x, SomeArrays) and (lost := {name: why for name, why in x.unread.items() if name not in x}):
        raise ValueError(
            f"save: the file would lack what load left out: {_core._describe_unread(lost)}; "
            "pass dict(arrays) to save the rest"
        )
    for text in (*x, *(metadata or {}), *(metadata or {}).values()):
        if not isinstance(text, str):
            raise TypeError(f"save: names and metadata are strings, and not {text!r}; convert it with str")
    arrays = {name: require_array("save", array) for name, array in x.items()}
    if suffix == ".npz":
        from . import _npz

        _npz.save(file, arrays)
    else:
        _core._save_safetensors(file, arrays, dict(metadata or {}))
