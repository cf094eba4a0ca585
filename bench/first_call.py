"""Times the first call of fused kernels: with an empty cache, and then in another process that finds them on disk."""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable

import numpy as np
from workloads import chain

import isobit as ib

KERNELS: dict[str, Callable[..., ib.Array]] = {
    "x * y + z": lambda x, y, z: x * y + z,
    "fused chain": lambda x, y, z: chain(ib, x, y, z),
    "row sum of a product": lambda x, y, z: ib.sum(x * y, axis=-1),
    "softmax": lambda x, y, z: ib.nn.softmax(x),
}


def milliseconds(device: str) -> list[float]:
    arrays = [ib.asarray(np.ones((256, 1024), np.float32), device=device) for _ in range(3)]
    times = []
    with ib.options(jit="always"):
        # This starts the device and the compiler.
        ib.eval(-arrays[0])
        ib.synchronize()
        for kernel in KERNELS.values():
            start = time.perf_counter()
            ib.eval(kernel(*arrays))
            ib.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
    return times


def main(device: str) -> None:
    print("| | " + " | ".join(KERNELS) + " |\n" + "|---" * (len(KERNELS) + 1) + "|")
    with tempfile.TemporaryDirectory() as cache:
        # NVIDIA's driver has a cache of its own.
        os.environ.update(ISOBIT_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        for row in ("compiled", "from the disk cache"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                times = pool.apply(milliseconds, [device])
            print(f"| {row} | " + " | ".join(f"{each:.1f}" for each in times) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    main(parser.parse_args().device)
