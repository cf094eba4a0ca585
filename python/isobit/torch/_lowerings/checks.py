"""Checks of values, made on the device.

A check is a read whose index is out of range if it fails. So it is made, and raised, as an index check is: in a replay
too, and before anything is written. The index carries the message's number and a value that failed.
"""

import contextlib
import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any

from torch.utils import _pytree as pytree

import isobit as ib

from ..._core import Array

# By the high half of the index.
_MESSAGES: dict[int, tuple[type[Exception], str, str]] = {}
_INDEX = re.compile(r"(\d+) is out of range for axis \d+ of size \d+")


def check(is_right: Array, shown: Array, message: str, kind: type[Exception]) -> Array:
    """True, as one element that raises `kind` unless all is right. `{}` in the message is an element of `shown`."""
    is_integer = ib.isdtype(shown.dtype, ("bool", "integral"))
    entry = kind, message, "<i" if is_integer else "<f"
    number = 1 << 30 | zlib.crc32(repr(entry).encode()) >> 2
    _MESSAGES[number] = entry
    if is_integer:
        word = ib.astype(ib.clip(ib.astype(shown, ib.int64), -(2**31), 2**31 - 1), ib.int32)
    else:
        word = ib.astype(shown, ib.float32)
    index = ib.max(ib.where(is_right, 0, ib.astype(word.view(ib.uint32), ib.int64) + (number << 32)))
    return ib.ones(1, dtype=ib.bool, device=shown.device)[index]


def checked(results: Any, checks: Sequence[Array]) -> Any:
    """The same values, which now raise if a check fails."""
    for passed in checks:
        results = pytree.tree_map_only(Array, lambda x, passed=passed: ib.where(passed, x, x), results)
    return results


def _drop_failed_stores() -> None:
    """Each store raises once, so the second store of an op that failed would raise in a later op."""
    while True:
        with contextlib.suppress(IndexError):
            ib.synchronize()
            return


def explained(error: IndexError) -> Exception:
    """Gives a failed check its own error, and a negative index its sign."""
    _drop_failed_stores()
    found = _INDEX.search(str(error))
    index = int(found[1]) if found else 0
    if index >> 32 in _MESSAGES:
        kind, message, layout = _MESSAGES[index >> 32]
        (value,) = struct.unpack(layout, (index % 2**32).to_bytes(4, "little"))
        return kind(message.replace("{}", f"{value:.7g}" if layout == "<f" else str(value)))
    if found and index >= 2**63:
        fault = str(error).replace(found[1], f"the index {index - 2**64}", 1)
        return IndexError(f"{fault}; this op does not count from the end, so add the size")
    return error
