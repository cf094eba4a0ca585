"""Multiplies matrices in tiles, with and without overlapping the loads and the products. Both give one digest.

The plain kernel loads a block of each operand, waits for it, and multiplies. The overlapped one already holds this
step's blocks. It cuts them with `extract_slice`, which costs nothing, and before each piece's product it starts loading
the same piece of the next step, into the registers that have just come free.

Name the devices on the command line; by default, all but the interpreter.
"""

import argparse
import time
from collections.abc import Callable

import isobit as ib
from isobit import tile

SIDE, STEP, PIECE = 64, 32, 16
# The library's matrix products chain this many values of k, and then sum the chains.
DEPTH = 256

Blocks = tuple[ib.Array, ib.Array]


def left_layout(depth: int) -> tile.Layout:
    """Threads cover one piece, so the pieces of a block differ only in their registers."""
    return tile.blocked((SIDE, depth), (1, 4), (8, 4), (4, 1))


def right_layout(depth: int) -> tile.Layout:
    return tile.blocked((depth, SIDE), (1, 4), (2, 16), (4, 1))


def load_blocks(a: ib.Array, b: ib.Array, i: int, j: int, k: int, depth: int) -> Blocks:
    left = tile.load(a, (i, k), (SIDE, depth), clip=True, layout=left_layout(depth))
    return left, tile.load(b, (k, j), (depth, SIDE), clip=True, layout=right_layout(depth))


@ib.kernel
def plain(a: ib.Array, b: ib.Array, out: ib.Array) -> None:
    for i, j in tile.programs(range(0, out.shape[0], SIDE), range(0, out.shape[1], SIDE)):
        sums = tile.zeros((SIDE, SIDE))
        for k in range(0, len(b), STEP):
            left, right = load_blocks(a, b, i, j, k, STEP)
            sums = tile.dot(left, right, sums)
        tile.store(out, (i, j), sums + 0, clip=True)


@ib.kernel
def overlapped(a: ib.Array, b: ib.Array, out: ib.Array) -> None:
    for i, j in tile.programs(range(0, out.shape[0], SIDE), range(0, out.shape[1], SIDE)):
        sums = tile.zeros((SIDE, SIDE))
        left, right = load_blocks(a, b, i, j, 0, STEP)
        for k in range(0, len(b), STEP):
            coming: tuple[Blocks, ...] = ()
            for start in ib.unrolled(range(0, STEP, PIECE)):
                coming += (load_blocks(a, b, i, j, k + STEP + start, PIECE),)
                left_piece = tile.extract_slice(left, (0, start), (SIDE, PIECE))
                right_piece = tile.extract_slice(right, (start, 0), (PIECE, SIDE))
                sums = tile.dot(left_piece, right_piece, sums)
            left = tile.concat([pair[0] for pair in coming], axis=1)
            right = tile.concat([pair[1] for pair in coming], axis=0)
        tile.store(out, (i, j), sums + 0, clip=True)


def measure(kernel: Callable[[ib.Array, ib.Array, ib.Array], None], a: ib.Array, b: ib.Array) -> tuple[str, float]:
    """The result's digest, and the least seconds of a call."""
    out = ib.empty((a.shape[0], b.shape[1]), device=a.device)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(4):
            kernel(a, b, out)
            ib.eval(out)
        ib.synchronize()
        times.append((time.perf_counter() - start) / 4)
    return ib.digest(out), min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("devices", nargs="*", default=[each.name for each in ib.devices() if each.name != "interp"])
    parser.add_argument("--size", type=int, default=1024, help="of the result's sides; a large GPU needs 4096")
    settings = parser.parse_args()
    for name in settings.devices:
        first, second = ib.random.split(ib.random.key(3, device=name))
        a, b = ib.random.normal(first, (settings.size, DEPTH)), ib.random.normal(second, (DEPTH, settings.size))
        for kernel, label in ((plain, "plain"), (overlapped, "overlapped")):
            digest, seconds = measure(kernel, a, b)
            print(f"{name:<10}{label:<12}{digest[:16]}  {2e-9 * settings.size**2 * DEPTH / seconds:9.1f} GFLOP/s")
