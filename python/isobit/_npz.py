""".npz: a zip archive of .npy files."""

import io
import lzma
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from . import _core
from ._core import Array, Device

# What zipfile raises for a damaged, encrypted or unusual archive.
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)
_HEADER_BYTES = 128 * 1024


def load(path: Path, device: Device | str | None) -> dict[str, Array]:
    arrays = {}
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except _FAULTS as fault:
            raise ValueError(f"load: cannot read {path}: it is truncated, or no .npz archive ({fault})") from None
        for member in filter(_is_content, archive.infolist()):
            name = f"{member.filename} in {path}"
            if member.filename.endswith("data.pkl"):
                raise ValueError(f"load: cannot read {path}: it is a PyTorch checkpoint; convert it to safetensors")
            # A small archive can unpack to a vast one, so a bad header is refused first.
            if member.file_size > _HEADER_BYTES:
                _core._check_npy_header(_read(archive, member, name, _HEADER_BYTES), Path(name))
            content = _read(archive, member, name)
            arrays[member.filename.removesuffix(".npy")] = _core._parse_npy(content, Path(name), device)
    return arrays


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, count: int = -1) -> bytes:
    try:
        with archive.open(member) as file:
            return file.read(count)
    except _FAULTS as fault:
        raise ValueError(f"load: cannot read {name}: it is damaged or encrypted ({fault!r})") from None


def _is_content(member: zipfile.ZipInfo) -> bool:
    """Zipping a folder adds entries for folders, and on macOS for the Finder's own files."""
    path = PurePosixPath(member.filename)
    return not member.filename.endswith("/") and "__MACOSX" not in path.parts and path.name != ".DS_Store"


def save(path: Path, arrays: dict[str, Array]) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            # With no time in it, the same arrays make the same file.
            entry = zipfile.ZipInfo(name + ".npy")
            if entry.filename != name + ".npy":
                raise ValueError(f"save: a .npz file cannot hold the name {name!r}; rename it, or use safetensors")
            with archive.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array).reshape(array.shape), allow_pickle=False)
    _core._write_whole(path, content.getvalue())
