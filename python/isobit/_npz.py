""".npz: a zip archive of .npy files. Members pass in pieces, and C++ reads and writes what is in them."""

import bz2
import copy
import io
import itertools
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import IO

from . import _core
from ._core import Array, Device, _NpzReader

# What zipfile raises for a damaged, encrypted or unusual archive.
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError, struct.error)
# For each method of compression, the most bytes that one compressed byte can stand for.
_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032, zipfile.ZIP_LZMA: 2**14, zipfile.ZIP_BZIP2: 2**21}


def load(path: Path, device: Device | str | None) -> tuple[dict[str, Array], dict[str, str]]:
    """Gives the arrays, and for each other member the reason why it cannot be read as one."""
    with path.open("rb") as file, closing(_NpzReader(path, device)) as reader:
        try:
            archive = zipfile.ZipFile(file)
        except _FAULTS as fault:
            raise ValueError(f"load: cannot read {path}: it is truncated, or no .npz archive ({fault})") from None
        # A member that was added again replaces the first.
        members = {member.filename: member for member in archive.infolist() if _is_content(member)}
        _check_sizes(path, list(members.values()))
        offsets, unread = {}, {}
        for filename, member in members.items():
            # As in NumPy, "x.npy" keeps its suffix beside a member "x".
            name = filename if filename.removesuffix(".npy") in members else filename.removesuffix(".npy")
            start = next(_pieces(path, archive, member, min(member.file_size, reader.start_bytes)))
            found = reader.add(filename, member.file_size, start)
            if isinstance(found, str):
                unread[name] = found
            else:
                offsets[name] = member, found

        reader.allocate()
        arrays = {}
        for name, (member, offset) in offsets.items():
            for piece in itertools.islice(_pieces(path, archive, member, offset), 1, None):
                reader.append(piece)
            arrays[name] = reader.take()
    return arrays, unread


def _is_content(member: zipfile.ZipInfo) -> bool:
    """Zipping a folder adds entries for folders, and on macOS for the Finder's own files."""
    path = PurePosixPath(member.filename)
    return not member.filename.endswith("/") and "__MACOSX" not in path.parts and path.name != ".DS_Store"


def _check_sizes(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """Refuses sizes that the file is too small for, since memory is allocated from them before any data is read."""
    if sum(member.compress_size for member in members) > path.stat().st_size:
        raise ValueError(
            f"load: cannot read {path}: it is truncated or damaged: its members take more bytes than it has"
        )
    for member in members:
        refusal = f"load: cannot read {member.filename} in {path}"
        if member.compress_type not in _RATIOS:
            raise ValueError(
                f"{refusal}: its compression method {member.compress_type} is unknown; zip it with deflate"
            )
        if member.file_size > member.compress_size * _RATIOS[member.compress_type]:
            raise ValueError(f"{refusal}: it is damaged: {member.compress_size} bytes cannot hold {member.file_size}")


def _pieces(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, first: int) -> Iterator[bytes]:
    """Gives the first bytes of a member, and then the rest in pieces. The checksum is checked after the last."""
    size, step = member.file_size, _NpzReader.piece_bytes
    checksum = 0
    try:
        file = _open(archive, member)
        for count in itertools.chain([first], (min(step, size - at) for at in range(first, size, step))):
            piece = file.read(count)
            if len(piece) < count:
                raise EOFError(f"it ends before its {size} bytes")
            checksum = zlib.crc32(piece, checksum)
            yield piece
        if checksum != member.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
    except _FAULTS as fault:
        name = f"{member.filename} in {path}"
        raise ValueError(f"load: cannot read {name}: it is damaged or encrypted ({fault!r})") from None


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes] | io.BufferedIOBase:
    """Opens a member. zipfile would inflate bzip2 and LZMA with no bound on the size, so those are inflated here."""
    plain = copy.copy(member)
    del plain.CRC
    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return archive.open(plain)
    plain.compress_type, plain.file_size = zipfile.ZIP_STORED, member.compress_size
    packed = archive.open(plain)
    if member.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(packed)
    modes, window = struct.unpack("<4xBI", packed.read(9))
    settings = {"lc": modes % 9, "lp": modes // 9 % 5, "pb": modes // 45, "dict_size": window}
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **settings}])


def save(path: Path, arrays: dict[str, Array]) -> None:
    # The entries have no timestamp, so the same arrays make the same file.
    entries = {name: zipfile.ZipInfo(name + ".npy") for name in arrays}
    for name, entry in entries.items():
        if entry.filename != name + ".npy" or not _is_content(entry) or len(entry.filename.encode()) >= 2**16:
            raise ValueError(f"save: a .npz file cannot hold the name {name!r}; rename it, or use safetensors")

    with closing(_core._start_file(path)) as draft:
        try:
            with open(draft.descriptor, "wb", closefd=False) as file, zipfile.ZipFile(file, "w") as archive:
                for name, entry in entries.items():
                    header, pieces = _core._npy_parts(arrays[name])
                    with archive.open(entry, "w", force_zip64=True) as member:
                        member.write(header)
                        for piece in pieces:
                            member.write(piece._row_major_words())
        except OSError as fault:
            raise OSError(fault.errno, f"cannot write {path}: {fault.strerror}") from None
        draft.finish()
