"""Takes fingerprints on a tensor's own device and current stream, with integer ops, and waits for nothing."""

import torch

from ..._diff.fingerprints import MULTIPLIER, keys, stirred
from .bits import as_integers

# Each element takes 8 bytes on the way. A CPU does best within its cache, and a GPU with few launches.
_CPU_CHUNK = 2**16
_GPU_CHUNK = 2**23
_KEPT_KEYS = 2**17


class Fingerprinter:
    def __init__(self) -> None:
        self._tables: dict[tuple[torch.device, int, int], torch.Tensor] = {}

    def slices(self, x: torch.Tensor, axes: int) -> torch.Tensor:
        """A new int64 tensor of the shape `x.shape[:axes]`, with the fingerprint of each slice of a dense tensor."""
        return self._folded(x, axes, [0] * x.ndim)

    def _folded(self, x: torch.Tensor, axes: int, starts: list[int]) -> torch.Tensor:
        """`starts` is where `x` lies in the whole tensor."""
        chunk = _CPU_CHUNK if x.is_cpu else _GPU_CHUNK
        if x.numel() > chunk:
            axis = next(axis for axis, size in enumerate(x.shape) if size > 1)
            step = max(1, chunk * x.shape[axis] // x.numel())
            pieces = [
                self._folded(piece, axes, [*starts[:axis], starts[axis] + index * step, *starts[axis + 1 :]])
                for index, piece in enumerate(x.split(step, axis))
            ]
            return torch.cat(pieces, axis) if axis < axes else torch.stack(pieces).sum(0)
        words = _words(x)
        if axes == x.ndim:
            return words.to(torch.int64, copy=True)
        for depth, axis in enumerate(reversed(range(axes, x.ndim))):
            factors = self._keys(x.device, depth, starts[axis], starts[axis] + x.shape[axis])
            words = (words * factors).sum(-1)
        return words

    def _keys(self, device: torch.device, depth: int, start: int, stop: int) -> torch.Tensor:
        if stop > _KEPT_KEYS:
            return keys(torch.arange(start, stop, device=device), depth)
        # Another stream could read a table before it is filled.
        name = device, torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0, depth
        if name not in self._tables:
            self._tables[name] = keys(torch.arange(_KEPT_KEYS, device=device), depth)
        return self._tables[name][start:stop]


def _words(x: torch.Tensor) -> torch.Tensor:
    """One integer for each element."""
    words = as_integers(x)
    if words.dtype != torch.int64:
        return words
    # Unstirred, any two changes of sign would cancel in the top bit.
    words = stirred(words)
    return words[..., 0] + words[..., 1] * MULTIPLIER if x.dtype == torch.complex128 else words
