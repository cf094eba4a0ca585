"""Random programs of gathers, scatters, scans and reshapes, as source that also runs on NumPy arrays."""

import functools
import random
from types import SimpleNamespace

import numpy as np
from oracles.layouts import random_layout
from support.arrays import assert_same_bits
from support.sources import compiled

import isobit as ib


def _touched(x, indices, mask, clip):
    *indices, on = np.broadcast_arrays(*indices, True if mask is None else mask)
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, x.shape, strict=True)], axis=0)
    if not clip and (on & ~inside).any():
        raise IndexError
    return tuple(index[on & inside] for index in indices), on & inside


def _gather(x, indices, mask=None, clip=False, fill=0, layout=None):
    at, on = _touched(x, indices, mask, clip)
    result = np.full(on.shape, fill, x.dtype)
    result[on] = x[at]
    return result


def _scatter(x, indices, values, mask=None, clip=False, adds=False):
    at, on = _touched(x, indices, mask, clip)
    for *place, value in zip(*at, np.broadcast_to(values, on.shape)[on].astype(x.dtype), strict=True):
        x[tuple(place)] = x[tuple(place)] + value if adds else value


NUMPY_TILES = SimpleNamespace(
    programs=lambda count, warps: range(count),
    arange=np.arange,
    convert_layout=lambda block, layout: block,
    gather=_gather,
    scatter=_scatter,
    scatter_add=functools.partial(_scatter, adds=True),
    take_along_axis=np.take_along_axis,
    cumulative_max=np.maximum.accumulate,
)


class Writer:
    """Each program `i` has a tile `t` of integers. `out` holds floats, whose sums show the order of their terms."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.rows, self.columns = self.rng.choice([(1, 64), (2, 8), (4, 32), (8, 16), (16, 4), (32, 1), (8, 64)])
        self.warps = self.rng.choice([1, 2, 4])
        # A loop that changes `out` in one way alone can have a log.
        self.ways = self.rng.choice([["add"], ["add"], ["store"], ["add", "store", "load"]])
        self.keeps_apart = self.rng.random() < 0.3

    def change_of_tile(self):
        pick, axis, shape = self.rng.choice, self.rng.randrange(2), (self.rows, self.columns)
        return pick(
            [
                f"t.cumsum({axis}) + c",
                f"(t % 3 > 0).cumsum().reshape{shape} + t",
                f"(t % 4 + 1).cumprod({axis}) % 1009",
                f"tile.cumulative_max(t, {axis}) + r",
                f"t + t.{pick(['argmax', 'argmin'])}({pick([axis, None])}, keepdims=True)",
                f"t.T.reshape(-1, {self.columns})",
                f"t + (r + 3 * c).reshape({shape[::-1]}).T",
                f"tile.take_along_axis(t, (t + r + c) % {shape[axis]}, {axis})",
                f"t + t[{pick(['-1', 'i % len(t)', ':, 0, None', '0, -1'])}]",
                f"t + t.ravel()[t % {self.rows * self.columns}]",
                f"t + x[{pick(['t', 'r', 'i'])} % len(x), {pick(['t', 'c'])} % x.shape[1] + 0 * t]",
                f"tile.convert_layout(t, layouts[{axis}])",
            ]
        )

    def access(self):
        pick = self.rng.choice
        row = (
            "i" if self.keeps_apart else pick(["t % 5", "t[:, 0, None] % 7 - 1", "r + i", f"i * {self.rows} + r", "i"])
        )
        column = pick(["c", "c", f"c + {self.columns}", "c - 1", "t % 3", "t", f"r * {self.columns} + c", "c // 2"])
        # The indices must have the whole shape.
        column += " + 0 * r" * (row == "i")
        column += " + 0 * c" * ("c" not in column)
        mask = pick([None, None, "t % 3 > 0", "r % 2 == i % 2", "c < out.shape[1]", "i != 1"])
        return f"out, ({row}, {column})", f"mask={mask}, clip={self.rng.random() < 0.9}"

    def statement(self, depth):
        pick = self.rng.randrange(6 if depth else 5)
        if pick < 2:
            return [f"t = ({self.change_of_tile()}) % 101"]
        if pick == 5:
            head = self.rng.choice(["if t.max() % 3 > 0:", "for _ in range(2):", "for _ in range(t[0, 0] % 3):"])
            return [head, *("    " + line for _ in range(2) for line in self.statement(depth - 1))]
        way, (place, options) = self.rng.choice(self.ways), self.access()
        if way == "load":
            return [f"t = (t + (tile.gather({place}, {options}, fill=2, layout=layouts[0]) * 8).astype(int64)) % 101"]
        if self.rng.random() < 0.15:
            return [f"out[i, t[0, 0] % 2] {'+=' if way == 'add' else '='} t[-1, -1].astype(out.dtype) / 3"]
        return [f"tile.{'scatter_add' if way == 'add' else 'scatter'}({place}, t.astype(out.dtype) / 7, {options})"]

    def source(self, depth):
        body = [
            f"r, c = tile.arange({self.rows})[:, None], tile.arange({self.columns})[None, :]",
            "t = tile.gather(x, (r + i, c), layout=layouts[1])",
            *(line for _ in range(5) for line in self.statement(depth)),
            "tile.scatter(last, (i, r, c), t)",
        ]
        head = f"def run(x, out, last, layouts):\n    for i in tile.programs(len(last), warps={self.warps}):"
        return "\n        ".join([head, *body]) + "\n"


def make(seed, device):
    """A kernel's source, the kernel, its three arrays and its layouts."""
    writer, rng = Writer(seed), np.random.default_rng(seed)
    # PoCL's time to compile doubles with each branch that has a barrier in it.
    source, shape = writer.source(0 if device.name == "opencl" else 1), (writer.rows, writer.columns)
    programs = int(rng.choice([1, 3, 12]))
    x, last = rng.integers(0, 101, (programs + shape[0], shape[1])), np.zeros((programs, *shape), np.int64)
    out = rng.random((programs * shape[0] + 4, rng.choice([2 * shape[1], 128, 101])), np.float32)
    layouts = tuple(random_layout(rng, shape, writer.warps, 32, swizzles=rng.choice([0, 0, 2])) for _ in range(2))
    layouts = layouts if seed % 2 else (ib.tile.blocked(shape, (1, 4), (4, 8), (writer.warps, 1)),) * 2
    kernel = ib.kernel(compiled(source, f"<tiles {seed}>", tile=ib.tile, int64=ib.int64)["run"])
    return source, kernel, [x, out, last], layouts


def check(seed, device):
    source, kernel, expected, layouts = make(seed, device)
    arrays, changed = [ib.asarray(x, device=device) for x in expected], [x.copy() for x in expected]
    failures = []
    for run, given in (
        (kernel, arrays),
        (compiled(source, "<model>", tile=NUMPY_TILES, int64=np.int64)["run"], changed),
    ):
        try:
            run(*given, layouts)
        except IndexError:
            failures.append(run)
    assert len(failures) != 1, source
    for actual, wanted in zip(arrays, expected if failures else changed, strict=True):
        assert_same_bits(actual, wanted, source)
