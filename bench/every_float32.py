"""Runs each unary function on all 2^32 float32 inputs: for its worst error, and for a checksum on each device.

The model is isobit's float64 function, which accuracy.py holds to mpmath.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import isobit as ib

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracles import exact

Function = Callable[[ib.Array], ib.Array]
CHUNK = 1 << 30
EXACT = [
    "abs",
    "negative",
    "positive",
    "sign",
    "round",
    "floor",
    "ceil",
    "trunc",
    "isnan",
    "isinf",
    "isfinite",
]
BOUNDS = {name: exact.bound(name, np.dtype("float32")) for name in exact.REAL if name not in exact.BINARY}
BOUNDS |= {"square": 0.5, **dict.fromkeys(EXACT, 0)}
# Checksums alone: the composites have a formula instead of a bound, and a cast to float64 drops the sign of a NaN.
UNMODELLED: dict[str, Function] = {
    "signbit": ib.signbit,
    "silu": ib.nn.silu,
    "gelu": ib.nn.gelu,
    "gelu by tanh": functools.partial(ib.nn.gelu, approximate="tanh"),
}


def all_inputs(device: str) -> Iterator[ib.Array]:
    for first in range(0, 1 << 32, CHUNK):
        yield ib.arange(first, first + CHUNK, dtype=ib.uint32, device=device).view(ib.float32)


def errors(name: str, x: ib.Array) -> ib.Array:
    """Infinite for a wrong sign, or a NaN out of place."""
    function = getattr(ib, name)
    results = (ib.astype(function(each), ib.float64) for each in (x, ib.astype(x, ib.float64)))
    ours, true = (ib.clip(each, -(2.0**128), 2.0**128) for each in results)
    size = ib.maximum(ib.abs(true), ib.astype(exact.least_size(name, x), ib.float64))
    binade = (ib.clip(size, 2.0**-126, 2.0**127).view(ib.int64) >> 52 << 52).view(ib.float64)
    is_alike = (ib.signbit(ours) == ib.signbit(true)) & (ib.isnan(ours) == ib.isnan(true))
    error: ib.Array = ib.where(ib.isnan(true), 0, ib.abs(ours - true) / binade * 2**23)
    return ib.where(is_alike, error, ib.inf)


def checksum(function: Function, device: str) -> int:
    """Each result has an odd weight of its own, so no single change can hide."""

    def word(x: ib.Array) -> ib.Array:
        return ib.astype(ib.astype(x, ib.float32).view(ib.uint32), ib.uint64)

    def weight(x: ib.Array) -> ib.Array:
        mixed = word(x) * 0x9E3779B97F4A7C15
        return (mixed ^ (mixed >> 32)) | 1

    return sum(int(ib.sum(word(function(x)) * weight(x))) for x in all_inputs(device)) % 2**64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", help="errors are measured on the first")
    parser.add_argument("--only", nargs="+", default=[*BOUNDS, *UNMODELLED], choices=[*BOUNDS, *UNMODELLED])
    options = parser.parse_args()

    print(
        "| function | worst error, ULP | "
        + " | ".join(options.devices)
        + " |\n|---|---|"
        + "---|" * len(options.devices)
    )
    failures = []
    for name in options.only:
        function = UNMODELLED.get(name) or getattr(ib, name)
        worst = ""
        if name in BOUNDS:
            error = max(float(ib.max(errors(name, x))) for x in all_inputs(options.devices[0]))
            worst = f"{error:.3f}"
            if error > BOUNDS[name]:
                failures.append(f"{name} is past its bound of {BOUNDS[name]} ULP")
        sums = [f"{checksum(function, device):016x}" for device in options.devices]
        if len(set(sums)) > 1:
            failures.append(f"{name} differs between devices")
        print("| " + " | ".join([name, worst, *sums]) + " |", flush=True)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
