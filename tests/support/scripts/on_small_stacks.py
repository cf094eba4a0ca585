"""Work that needs much stack, on threads of the sizes that the command line gives in KiB. None may crash."""

import sys
import threading

import numpy as np

import isobit as ib

# Only on the CPU do tiles lie on the stack.
TILE = (256, 256) if ib.default_device() == "cpu" else (16, 16)


def chain():
    x = ib.asarray(np.zeros(4, np.int32))
    for _ in range(127):
        x = x[::-1] + 1
    return x


def tile_kernel():
    @ib.kernel
    def square_and_flip(a, out):
        for _ in ib.tile.programs(1):
            block = ib.tile.load(a, (0, 0), TILE)
            ib.tile.store(out, (0, 0), block * ib.tile.max(block) + block.T)

    return square_and_flip


def nested_loops():
    @ib.kernel
    def nested(x):
        for i in range(len(x)):
            x[i] = deeper(x[i], 20)

    return nested


def deeper(value, depth):
    if depth > 0:  # noqa: SIM102 - a constant, and then a value
        if value >= 0:
            for _ in range(1):
                value = deeper(value + 1, depth - 1)
    return value


def run_kernel(kernel, *shapes):
    arrays = [ib.ones(shape) for shape in shapes]
    kernel(*arrays)
    return ib.max(arrays[-1]).item()


def main():
    rows = ib.compile(lambda x: ib.nn.softmax(x)[0, 0] * 2**14)
    wide, tiles, graphs = ib.asarray(np.ones((2, 2**14), np.float32)), tile_kernel(), []
    rows(wide)
    run_kernel(tiles, TILE, TILE)
    works = {
        "destroying": (lambda: graphs.clear(), None),
        "evaluating": (lambda: chain().tolist(), [127] * 4),
        "explaining": (lambda: len(ib.explain(graphs[0]).kernels[0].source("cuda")) > 0, True),
        "recording": (lambda: ib.max(sum([chain()] * 200)).item(), 127 * 200),
        "rows": (lambda: ib.nn.softmax(wide)[0, 0].item(), 2**-14),
        "sorting": (lambda: ib.sort(wide[0])[0].item(), 1),
        "multiplying": (lambda: (wide @ wide.T)[0, 0].item(), 2**14),
        "replaying": (lambda: rows(wide).item(), 1),
        "tracing": (lambda: ib.compile(lambda x: x * 2)(wide)[0, 0].item(), 2),
        "tiles": (lambda: run_kernel(tiles, TILE, TILE), 2),
        "new tiles": (lambda: run_kernel(tile_kernel(), TILE, TILE), 2),
        "nesting": (lambda: run_kernel(nested_loops(), 3), 21),
    }

    def attempt(name, work, expected):
        try:
            outcome = "works" if work() == expected else "is wrong"
        except RuntimeError as error:
            outcome = "is refused" if "threading.stack_size" in str(error) else repr(error)
        print(f"{size} {name} {outcome}", flush=True)

    for size in map(int, sys.argv[1:]):
        threading.stack_size(size * 1024)
        for name, (work, expected) in works.items():
            graphs[:] = [chain()]
            thread = threading.Thread(target=attempt, args=(name, work, expected))
            thread.start()
            thread.join()


if __name__ == "__main__":
    main()
