"""Random layouts, and a model of them that asks every thread."""

import itertools
import math

import numpy as np

from isobit import tile


def held(layout):
    """The coordinates by thread and register."""
    table = np.zeros((1, len(layout.shape)), np.int64)
    for vector in (*layout.registers, *layout.lanes, *layout.warps):
        table = np.concatenate([table, table ^ np.array(vector)])
    return table.reshape(-1, 2 ** len(layout.registers), len(layout.shape))


def threads_of(layout):
    return 2 ** len(layout.warps), 2 ** len(layout.lanes)


def random_layout(rng, shape, warps, warp_size, swizzles=0):
    """Deals the bits out at random, the high ones rather to registers. Some threads hold copies."""
    units = [
        (bit + 2 * rng.random(), tuple(1 << bit if other == axis else 0 for other in range(len(shape))))
        for axis, size in enumerate(shape)
        for bit in range(size.bit_length() - 1)
    ]
    units = [unit for _, unit in sorted(units)]
    lane_bits, thread_bits = int(math.log2(warp_size)), int(math.log2(warp_size * warps))
    spread = max(min(thread_bits - rng.integers(0, 3), len(units)), len(units) - 6)
    vectors = [np.array(unit) for unit in units[:spread] + [(0,) * len(shape)] * (thread_bits - spread)]
    rng.shuffle(vectors)
    vectors += list(rng.permutation(units[spread:]))
    for _ in range(swizzles):
        a, b = rng.choice(len(vectors), 2, replace=False)
        vectors[a] = vectors[a] ^ vectors[b]
    vectors = [vector.tolist() for vector in vectors]
    return tile.Layout(shape, [vectors[thread_bits:], vectors[:lane_bits], vectors[lane_bits:thread_bits]])


def random_slice(rng):
    rank = rng.integers(1, 4)
    shape = tuple(2 ** rng.multinomial(rng.integers(7, 11), np.ones(rank) / rank))
    shape = tuple(int(size) for size in shape)
    layout = random_layout(rng, shape, int(rng.choice([1, 2])), int(rng.choice([32, 64])), rng.integers(0, 4))
    sizes = tuple(max(size >> int(rng.choice([0, 0, 1, 1, 2])), 1) for size in shape)
    steps = [max(size >> int(rng.choice([0, 0, 0, 1, 2, 9])), 1) for size in sizes]
    offsets = tuple(
        step * int(rng.integers(0, (whole - size) // step + 1))
        for whole, size, step in zip(shape, sizes, steps, strict=True)
    )
    return layout, offsets, sizes


def can_slice(layout, offsets, shape):
    """Whether registers that lie inside the shape can hold it all, with no thread needing what it lacks."""
    table = held(layout)
    bases = table[:, 0]
    if (bases >= shape).any():
        return False
    inside = table[0][(table[0] < shape).all(axis=1)]
    slices = bases[:, None] ^ inside
    if {tuple(at) for at in slices.reshape(-1, len(shape))} != set(itertools.product(*map(range, shape))):
        return False
    return all(
        {tuple(at) for at in wanted + offsets} <= {tuple(at) for at in own}
        for wanted, own in zip(slices, table, strict=True)
    )
