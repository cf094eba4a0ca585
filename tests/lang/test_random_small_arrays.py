"""Random kernels on rows, small arrays and tables give what the same text gives on NumPy's arrays, or are refused.

They compute on integers, whose sums have no order, and they alias arrays on purpose.
"""

import random

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.sources import compiled

import isobit as ib

ROWS = 21
OUTSIDE = {
    "SHIFT": np.array([1, -2, 3]),
    "STEPS": ((0, 1, 2), (2, 0, -1), (5, 5, 1)),
    "TABLE": tuple(k * k % 23 for k in range(40)),
    "WIDE": np.arange(60).reshape(20, 3) % 7,
}
HELPERS = """
def bump(v, k):
    v[k % 3] += k
    return v

def larger(v, w):
    if v.sum() > w.sum():
        return v
    return w
"""


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.indices = ["i"]

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    def name(self):
        return self.rng.choice("abc")

    def index(self, size):
        return self.one_of(
            lambda: str(self.rng.randrange(-size, size)),
            lambda: f"{self.rng.choice(self.indices)} % {size}",
            lambda: f"{self.number(0)} % {size}",
        )

    def row(self):
        return self.one_of(
            lambda: f"{self.rng.choice('xy')}[i]",
            lambda: f"x[{self.index(ROWS)}]",
            lambda: f"m[{self.index(3)}]",
            lambda: f"m[:, {self.index(3)}]",
            lambda: f"grid[i, {self.rng.choice(['0', ':, 1', '2, ::-1'])}]",
        )

    def number(self, depth):
        if depth == 0:
            return self.one_of(lambda: self.rng.choice(self.indices), lambda: f"{self.name()}[{self.rng.randrange(3)}]")
        return self.one_of(
            lambda: self.number(0),
            lambda: f"({self.vector(depth - 1)}).{self.rng.choice(['sum', 'max', 'argmin', 'prod'])}()",
            lambda: f"({self.vector(depth - 1)} @ {self.name()})",
            lambda: f"{self.name()}[{self.index(3)}]",
            lambda: f"TABLE[{self.index(40)}]",
            lambda: f"stack[{self.index(20)}]",
        )

    def condition(self):
        return f"{self.number(1)} % 3 > 0"

    def vector(self, depth):
        if depth == 0:
            return self.one_of(self.name, self.row)
        return self.one_of(
            lambda: f"({self.vector(depth - 1)} {self.rng.choice('+-*^')} {self.vector(depth - 1)})",
            lambda: f"({self.vector(depth - 1)} + {self.number(depth - 1)})",
            lambda: f"({self.vector(0)} - {self.rng.choice(['SHIFT', f'STEPS[{self.index(3)}]', 'WIDE[i % 20]'])})",
            lambda: f"({self.rng.choice(['m', 'm.T', 'grid[i]'])} @ {self.vector(depth - 1)})",
            lambda: f"ib.where({self.vector(0)} > 0, {self.vector(0)}, {self.number(0)})",
            lambda: f"ib.asarray([{self.number(depth - 1)}, 1, i])",
            lambda: f"m.sum(axis={self.rng.randrange(2)})",
            lambda: f"{self.vector(0)}.copy()",
        )

    def alias(self):
        return self.one_of(
            lambda: self.vector(0),
            lambda: f"{self.vector(0)} if {self.condition()} else {self.vector(self.rng.randrange(2))}",
            lambda: f"larger({self.vector(0)}, {self.vector(1)})",
            lambda: f"({self.name()}, {self.name()})[{self.index(2)}]",
        )

    def statement(self, depth):
        change = self.rng.choice(["=", "+=", "-=", "^="])
        simple = [
            lambda: f"{self.name()} = {self.vector(2)}",
            lambda: f"{self.name()} = {self.alias()}",
            lambda: f"{self.name()} += {self.vector(1)}",
            lambda: f"{self.name()}[{self.index(3)}] {change} {self.number(1)}",
            lambda: f"{self.name()}[1:] {change} {self.vector(1)}[:2]",
            lambda: f"{self.row()} {change} {self.vector(1)}",
            lambda: f"stack[{self.index(20)}] {change} {self.number(1)}",
            lambda: f"bump({self.vector(0)}, {self.number(0)})",
            lambda: f"total += {self.vector(1)}",
        ]
        if depth == 0 or self.rng.random() < 0.6:
            return [self.one_of(*simple)]
        if self.rng.random() < 0.5:
            return [f"if {self.condition()}:", *self.block(depth - 1, 2), "else:", *self.block(depth - 1, 1)]
        k = f"k{depth}"
        head = self.one_of(
            lambda: f"for {k} in range(i % 4):",
            lambda: f"for {k} in {self.vector(1)}:",
            lambda: f"for {k}, (p, q) in enumerate(zip(y[i], m[0])):",
        )
        self.indices.append(k)
        body = self.block(depth - 1, 3)
        if self.rng.random() < 0.3:
            body.insert(0, f"    if {self.condition()}: {self.rng.choice(['break', 'continue'])}")
        self.indices.pop()
        return [head, *body]

    def block(self, depth, count):
        return [f"    {line}" for _ in range(count) for line in self.statement(depth)]

    def kernel(self):
        start = ["a, b, c = x[i] + 1, y[i].copy(), ib.ones(3, dtype=x.dtype)", "m = grid[i] * 2"]
        start += ["stack = ib.zeros(20, dtype=x.dtype)"]
        body = [*(f"    {line}" for line in start), *self.block(2, 4)]
        body += [f"    out[i] = {self.name()} + {self.name()} * 3 + m[1] + stack[i % 20]"]
        # Without the outer loop, the arrays lie at the top level, and the loops of the body may be parallel.
        outer = ["for i in range(len(x)):"] if self.rng.random() < 0.7 else ["i = len(x) - 6", "if True:"]
        lines = ["total = ib.zeros(3, dtype=x.dtype)", *outer, *body, "return total"]
        return HELPERS + "\ndef function(x, y, grid, out):\n" + "".join(f"    {line}\n" for line in lines)


def is_accepted(seed, device):
    source, rng = Writer(seed).kernel(), np.random.default_rng(seed)
    theirs = [rng.integers(-9, 10, (ROWS, *shape)) for shape in ((3,), (3,), (3, 3), (3,))]
    ours = [ib.asarray(x.copy(), device=device) for x in theirs]
    try:
        total = ib.kernel(compiled(source, f"<small arrays {seed}>", ib=ib, **OUTSIDE)["function"])(*ours)
    except SyntaxError as error:
        assert ".copy()" in str(error), f"{error}\n{source}"
        return False
    with np.errstate(over="ignore"):
        expected = compiled(source, f"<small arrays {seed}>", ib=np, **OUTSIDE)["function"](*theirs)
    for own, wanted in zip([*ours, total], [*theirs, expected], strict=True):
        assert_same_bits(own, wanted, source)
    return True


@pytest.mark.exhaustive_on_opencl
def test_random_kernels_on_small_arrays(device):
    seeds = range(115, 135) if device.name == "interp" else range(30, 34)
    assert sum(is_accepted(seed, device) for seed in seeds) >= len(seeds) / 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("first", range(100, 1100, 100))
def test_many_random_kernels_on_small_arrays(device, first):
    assert sum(is_accepted(seed, device) for seed in range(first, first + 100)) >= 25
