"""Runs one fused pipeline on every device, and shows that the bits agree."""

import argparse
import sys
import time
from collections.abc import Callable

import numpy as np

import isobit as ib


def row_scores(x: ib.Array) -> ib.Array:
    """A gated activation, then each row's log-sum-exp over its root mean square."""
    x = ib.astype(x, ib.float32)
    gated = ib.sigmoid(x) * ib.tanh(x)
    rms = ib.sqrt(ib.sum(x * x, axis=-1) / x.shape[-1] + 1e-6)
    return (ib.log(ib.sum(ib.exp(gated), axis=-1)) + ib.max(gated, axis=-1)) / rms


def numpy_row_scores(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32, copy=False)
    gated = np.tanh(x) / (1 + np.exp(-x))
    rms = np.sqrt(np.sum(x * x, axis=-1) / x.shape[-1] + 1e-6)
    return np.asarray((np.log(np.sum(np.exp(gated), axis=-1)) + np.max(gated, axis=-1)) / rms)


def built_in_data() -> ib.Array:
    """Integers from a fixed hash, scaled exactly, so that every machine starts from the same bits."""
    state = ib.arange(4096 * 4096, dtype=ib.uint32, device="cpu") * 2654435761
    state = state * state * 2246822519 + state
    return ib.reshape(ib.astype(state.view(ib.int32) // 256, ib.float32) * 2.0**-21, (4096, 4096))


def best_time(work: Callable[[], object], budget: float = 0.5) -> float:
    """The least of the runs that fit in the budget, in seconds."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 100:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def report(data: ib.Array) -> bool:
    host = np.asarray(data)
    print(f"Row scores of a {data.shape} {data.dtype} array, in {len(ib.explain(row_scores(data)).kernels)} kernel\n")
    print(f"{'device':<10}{'digest':<18}{'ms':>10}{'GB/s':>9}  hardware")

    def print_row(name: str, digest: str, seconds: float, hardware: str) -> None:
        print(f"{name:<10}{digest[:16]:<18}{seconds * 1e3:>10.3f}{host.nbytes / seconds / 1e9:>9.2f}  {hardware}")

    digests = set()
    for device in ib.devices():
        x = data.to_device(device)

        def run(x: ib.Array = x) -> None:
            ib.eval(row_scores(x))
            ib.synchronize()

        with ib.options(jit="always"):
            digest = ib.digest(row_scores(x))
            print_row(device.name, digest, best_time(run), device.description)
        digests.add(digest)

    with np.errstate(all="ignore"):
        theirs = ib.digest(ib.asarray(numpy_row_scores(host), device="cpu"))
        print_row("(NumPy)", theirs, best_time(lambda: numpy_row_scores(host)), "its own math and order of sums")
    print(f"\nThe digests agree: {min(digests)}" if len(digests) == 1 else "\nThe digests DIFFER.")
    return len(digests) == 1


def read_data(path: str, name: str | None) -> ib.Array:
    """Of a file with several arrays, the named one, or else the largest that has rows of real numbers."""
    content = ib.load(path, device="cpu")
    if isinstance(content, ib.Array):
        if name is not None:
            raise ValueError(f"{path} holds one array, which has no name; leave the name out")
        return content
    if name is None:
        usable = [key for key, x in content.items() if x.ndim > 0 and not ib.isdtype(x.dtype, "complex floating")]
        if not usable:
            raise ValueError(f"{path} has no array with a row of real numbers")
        name = max(usable, key=lambda key: content[key].size)
    elif name not in content:
        raise ValueError(f"{path} has no array {name!r} that can be read; it has {', '.join(content)}")
    print(f"Using {name!r}, of the {len(content)} arrays in {path}; ARRAY=name chooses another.")
    chosen: ib.Array = content[name]
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a .npy, .npz or safetensors file, or a checkpoint, to take data from")
    parser.add_argument("array", nargs="?", help="the name of an array in it; by default, the largest")
    options = parser.parse_args()
    path = options.file
    try:
        data = read_data(path, options.array) if path else built_in_data()
        if data.ndim == 0 or data.size == 0:
            raise ValueError(f"{path} has the shape {data.shape}; the demo needs at least one row of numbers")
        agree = report(data)
    except (OSError, ValueError, TypeError, MemoryError) as error:
        sys.exit(f"demo: {error}")
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
