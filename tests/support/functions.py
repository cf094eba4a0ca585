"""Every elementwise function, and fixed operands of every dtype."""

import csv
import hashlib
from functools import cache, partial

import numpy as np
from oracles import exact, reference
from support.arrays import BOOL, COMPLEX, FLOATS, HALVES, edge_values, from_parts, part_dtype
from support.paths import ROOT

import isobit as ib

NAMES = {*reference.UNARY, *reference.BINARY, *exact.REAL, "fma", "where", "clip"}
FUNCTIONS = {name: getattr(ib, name) for name in sorted(NAMES)}
FUNCTIONS |= {"silu": ib.nn.silu, "gelu": ib.nn.gelu, "gelu_tanh": partial(ib.nn.gelu, approximate="tanh")}


def arity(name):
    return 3 if name in ("fma", "where", "clip") else 2 if name in [*reference.BINARY, *exact.BINARY] else 1


def noise(label, count, dtype):
    """From a hash, since NumPy's generators may change."""
    return np.frombuffer(hashlib.shake_128(label.encode()).digest(count * np.dtype(dtype).itemsize), dtype)


def operand(number, dtype):
    """Edge values, any bits, and values of ordinary sizes. For 16-bit floats, every value. The length is odd."""
    if dtype in COMPLEX:
        return from_parts(operand(number, part_dtype(dtype)), operand(number + 1, part_dtype(dtype)))
    edges = np.meshgrid(edge_values(dtype), edge_values(dtype))[number % 2].ravel()
    small = noise(f"small {number}", 3001, np.int64) >> noise(f"shift {number}", 3001, np.uint8) % 16
    if dtype == BOOL:
        return small % 2 == 1
    ordinary = reference.astype(small * 2.0**-55, dtype) if dtype in FLOATS else (small >> 52).astype(dtype)
    any_bits = noise(f"bits {number}", 1000, dtype)
    if dtype in HALVES:
        any_bits = (np.arange(65536, dtype=np.uint16) * (1 + 9998 * number)).view(dtype)
    return np.concatenate([edges, any_bits, ordinary])


def record_all(dtype, device, repeats):
    """The lazy result of each function that takes the dtype."""
    operands = [ib.asarray(np.tile(operand(number, dtype), repeats), device=device) for number in range(3)]
    return [function(*operands[: arity(name)]) for name, function in FUNCTIONS.items() if not is_refused(name, dtype)]


@cache
def pinned_digests():
    lines = (ROOT / "src/conformance/digests.inc").read_text().splitlines()[2:-1]
    return {row["case"]: row for row in csv.DictReader(lines, delimiter="\t")}


def is_refused(name, dtype):
    return pinned_digests()[name][dtype.name] == "-"
