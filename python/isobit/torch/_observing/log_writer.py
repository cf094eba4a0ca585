"""Holds ops until their fingerprints are read back, a batch at a time, and streams them to the log."""

import math
import platform
import time
from collections import defaultdict
from typing import TextIO

import torch

from ..._core import _version
from ..._diff import log
from ..._diff.fingerprints import folded
from .bits import dtype_name
from .fingerprinter import Fingerprinter

_MOST_SLICES_OF_A_TENSOR = 2**16
# A batch ends at the first of these. They bound the memory, and what a crash loses.
_BATCH_TENSORS = 4096
_BATCH_SLICES = 2**20
_BATCH_SECONDS = 2.0

# A value, and the fingerprints of its slices, which are still on the device.
Pending = tuple[log.Value, torch.Tensor]


class LogWriter:
    def __init__(self, file: TextIO, max_slices: int) -> None:
        self._written = 0
        self._file = file
        self._slices_left = max_slices
        self._fingerprinter = Fingerprinter()
        self._start_batch()
        setup = {"PyTorch": torch.__version__, "isobit": _version(), "architecture": platform.machine()}
        self._write(log.header_line(setup | {"CPU threads": str(torch.get_num_threads())}))

    @property
    def count(self) -> int:
        return self._ops[-1].number if self._ops else self._written

    def _start_batch(self) -> None:
        self._ops: list[log.Op] = []
        self._pending: list[tuple[log.Value, torch.Tensor]] = []
        self._pending_slices = 0
        self._deadline = time.monotonic() + _BATCH_SECONDS

    def value(self, x: torch.Tensor, with_slices: bool) -> Pending:
        """Starts on the fingerprint of a dense tensor as it is now."""
        axes = self._leading_axes(x.shape) if with_slices else 0
        if axes:
            self._slices_left -= math.prod(x.shape[:axes])
        return log.Value(dtype_name(x.dtype), tuple(x.shape)), self._fingerprinter.slices(x, axes)

    def _leading_axes(self, shape: torch.Size) -> int:
        """A slice is a vector along the last axis, or a vector's element, unless there would be too many."""
        most = min(self._slices_left, _MOST_SLICES_OF_A_TENSOR)
        choices = range(len(shape) - (len(shape) > 1), 0, -1)
        return next((axes for axes in choices if 1 < math.prod(shape[:axes]) <= most), 0)

    def add(self, op: log.Op, pending: list[Pending]) -> None:
        self._pending += pending
        self._ops.append(op)
        self._pending_slices += sum(slices.numel() for _, slices in pending)
        is_full = max(len(self._pending), len(self._ops)) >= _BATCH_TENSORS or self._pending_slices >= _BATCH_SLICES
        if is_full or time.monotonic() > self._deadline:
            self._write_batch()

    def finish(self, exception: str) -> None:
        self._write_batch()
        self._write(log.end_line(self.count, exception))

    def _write_batch(self) -> None:
        by_device = defaultdict(list)
        for each in self._pending:
            by_device[each[1].device].append(each)
        for device, pending in by_device.items():
            _read_back(device, pending)
        text = "".join(map(log.op_line, self._ops))
        self._written = self.count
        self._start_batch()
        self._write(text)

    def _write(self, text: str) -> None:
        self._file.write(text)
        # Else a forked worker would write the buffer a second time.
        self._file.flush()


def _read_back(device: torch.device, pending: list[Pending]) -> None:
    if device.type == "cuda":
        # The ops may have run on several streams.
        torch.cuda.synchronize(device)
    words, start = torch.cat([slices.reshape(-1) for _, slices in pending]).cpu().numpy(), 0
    for value, on_device in pending:
        slices = words[start : start + on_device.numel()].reshape(on_device.shape)
        start += slices.size
        whole = folded(slices, len(value.shape) - slices.ndim, len(value.shape))
        value.fingerprint = f"{int(whole) % 2**64:016x}"
        value.slices = slices if slices.ndim else None
