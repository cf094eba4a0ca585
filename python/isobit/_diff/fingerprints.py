"""A fingerprint is the sum, modulo 2**64, of a tensor's words, each times one odd key for each of its indices.

Integer sums have no order, so every device gives the same one. An odd factor loses no bit, so any change to one word
changes the sum. The axes fold one at a time, so a tensor's fingerprint follows from those of its slices.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


def stirred(words: Any) -> Any:
    """Lets the high half of each int64 act on the low half, and loses nothing. It takes arrays or tensors."""
    return words ^ ((words >> 32) & 0xFFFFFFFF)


def keys(indices: Any, depth: int) -> Any:
    """For int64 indices into the axis that has `depth` axes after it. Index 0 has the key 1."""
    factor = (pow(MULTIPLIER, depth + 1, 2**64) + 2**63) % 2**64 - 2**63
    return stirred(stirred(stirred(indices * factor) * MULTIPLIER) * MULTIPLIER) | 1


@functools.lru_cache(maxsize=64)
def _first_keys(count: int, depth: int) -> Any:
    return keys(np.arange(count, dtype=np.int64), depth)


def folded(slices: NDArray[np.int64], depth: int, new_depth: int) -> NDArray[np.int64]:
    """From the fingerprints of slices with `depth` axes, those of slices with `new_depth` axes."""
    for each in range(depth, new_depth):
        size = slices.shape[-1]
        slices = np.asarray(slices @ _first_keys(2 ** size.bit_length(), each)[:size])
    return slices
