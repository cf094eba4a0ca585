"""Random kernels on integers, as source that also runs as plain Python on NumPy arrays."""

import random

import numpy as np
from support.sources import compiled

import isobit as ib


class NumPyTiles:
    """What the random kernels use of isobit.tile."""

    programs = staticmethod(lambda count, warps: range(count))
    sum = staticmethod(np.sum)
    max = staticmethod(np.max)

    @staticmethod
    def load(x, at, shape):
        return x[at[0]].copy()

    @staticmethod
    def store(x, at, block):
        x[at[0]] = block


class Writer:
    """Each iteration `i` reads `x` anywhere, and reads and writes its own row of `out`."""

    def __init__(self, seed, with_tiles):
        self.rng = random.Random(seed)
        self.with_tiles = with_tiles
        self.loops = 0

    def index(self, names):
        e = self.rng.choice([self.number(names, 1), f"i + {self.rng.randint(-2, 2)}"])
        return self.rng.choice([f"({e}) % n", f"max(min({e}, n - 1), 0)", f"n - 1 - ({e}) % n", "i"])

    def number(self, names, depth=2):
        pick = self.rng.randrange(9 if depth else 2)
        if pick < 2:
            return self.rng.choice(names) if self.rng.random() < 0.7 else str(self.rng.randint(-3, 9))
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        if pick == 2:
            return f"x[{self.index(names) if depth > 1 else 'i'}]"
        if pick == 3:
            return f"(x[{a}] if 0 <= {a} < n else {b})"
        if pick == 4:
            return f"({a} if {self.condition(names, depth - 1)} else {b})"
        if pick == 5:
            return self.rng.choice(
                [f"tile.{self.rng.choice(['sum', 'max'])}(t) % 19", f"out[i, 1, {a} % 16]"]
                if self.with_tiles
                else [f"out[i, {a} % 4]"]
            )
        return self.rng.choice(
            [f"({a} + {b})", f"({a} - {b})", f"({a} % 50 * {b})", f"({a} // 3)", f"min({a}, {b})", f"({a} & 7)"]
        )

    def condition(self, names, depth=1):
        test = (
            f"{self.number(names, depth)} {self.rng.choice(['<', '<=', '>', '>=', '==', '!='])} {self.number(names, 0)}"
        )
        return self.rng.choice([test, test, f"not {test}", f"({test} and i % 3 > 0)", f"(i % 5 == 1 or {test})"])

    def block(self, names, depth, jumps):
        return [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(names, depth, jumps)]

    def statement(self, names, depth, jumps):
        def inside(head, *more, names=names, jumps=jumps):
            return [head, *("    " + line for line in (*more, *self.block(names, depth - 1, jumps)))]

        pick, value = self.rng.randrange(9 if depth else 5), self.number(names)
        if pick < 4 and self.with_tiles and self.rng.random() < 0.6:
            changes = [
                f"t + {value}",
                "t.T - t // 2",
                "t + tile.sum(t, 0)",
                "t @ t",
                "t - tile.load(out, (i, 0, 0), (16, 16)).T",
            ]
            return [self.rng.choice([f"t = ({change}) % 31" for change in changes] + ["tile.store(out, (i, 0, 0), t)"])]
        if pick < 2:
            return [f"{self.rng.choice('ab')} = ({value}) % 1000"]
        if pick < 4:
            place = f"out[i, {'1, ' * self.with_tiles}{self.number(names, 0)} % 4]"
            return [self.rng.choice([f"{place} = {value} % 1000", f"total += {value}"])]
        if pick == 4:
            return [f"if {self.condition(names)}:", f"    {self.rng.choice(jumps)}"]
        if pick < 7:
            return inside(f"if {self.condition(names)}:") + (inside("else:") if pick == 5 else [])
        self.loops += 1
        k, jumps = f"k{self.loops}", ["break", "continue"]
        if pick == 7:
            bounds = f"{self.number(names, 0)} % 3, {value} % 6, {self.rng.choice([1, 1, 2, -1])}"
            return inside(f"for {k} in range({bounds}):", names=[*names, k], jumps=jumps)
        return [
            f"{k} = 0",
            *inside(f"while {k} < {value} % 5 and {k} < 4:", f"{k} += 1", names=[*names, k], jumps=jumps),
        ]

    def source(self, depth):
        names = ["i", "n", "a", "b", "c"]
        head = f"tile.programs(n, warps={self.rng.choice([1, 2, 4])})" if self.with_tiles else "range(n)"
        start = ["a, b = x[i], 1", *["t = tile.load(out, (i, 0, 0), (16, 16))"] * self.with_tiles]
        end = ["total += a - b", *["tile.store(out, (i, 0, 0), t)"] * self.with_tiles]
        body = [*start, *self.block(names, depth, ["continue"]), *self.block(names, depth - 1, ["continue"]), *end]
        lines = [
            "def run(x, out, c):",
            "n, total = len(x), 0",
            f"for i in {head}:",
            *("    " + line for line in body),
            "return total",
        ]
        return "\n    ".join(lines) + "\n"


def make(seed, device, with_tiles):
    """A kernel's source, the kernel, and its two arrays."""
    # PoCL's time to compile doubles with each branch that has a barrier in it.
    depth = 1 if with_tiles and device.name == "opencl" else 3
    source, rng = Writer(seed, with_tiles).source(depth), np.random.default_rng(seed)
    size = 3 if with_tiles else int(rng.choice([1, 7, 50, 150]))
    x, out = rng.integers(-5, 40, size), rng.integers(0, 9, (size, 16, 16) if with_tiles else (size, 4))
    return source, ib.kernel(compiled(source, f"<kernel {seed}>", tile=ib.tile)["run"]), x, out


def check(seed, device, with_tiles):
    source, kernel, x, out = make(seed, device, with_tiles)
    arrays = ib.asarray(x, device=device), ib.asarray(out, device=device)
    total = kernel(*arrays, 4)
    expected = compiled(source, "<model>", tile=NumPyTiles)["run"](x, out, 4)
    assert (total.item(), arrays[1].tolist()) == (expected, out.tolist()), source
