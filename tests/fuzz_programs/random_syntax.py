"""Random kernels with objects, closures, early exits and messages, which also run as plain Python."""

import contextlib
import io

import numpy as np
from support.sources import compiled

import isobit as ib

from .random_kernels import Writer

CLASSES = """
import dataclasses
from typing import NamedTuple

class Pair(NamedTuple):
    u: int
    v: int

    def __add__(self, other):
        return Pair((self.u + other.v) % 100, (self.v + other.u) % 100)

    @property
    def gap(self):
        return self.u - self.v

@dataclasses.dataclass
class Counter:
    count: int = 0

    def note(self, value):
        if value % 2:
            self.count = (self.count + value) % 100

@dataclasses.dataclass
class Data:
    x: object
    out: object
    c: int
"""


class SyntaxWriter(Writer):
    """The body of the top-level loop is a function of its own, so that it can return."""

    def __init__(self, seed):
        super().__init__(seed, with_tiles=False)

    def number(self, names, depth=2):
        if depth == 0 or self.rng.random() < 0.7:
            return super().number([*names, "p.u", "p.gap", "s.count", "late()"], depth)
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        k = f"g{depth}"
        over = self.rng.choice([f"range({a} % 4)", "range(3)", f"({a}, 2)"])
        term = self.number([*names, k], depth - 1)
        return self.rng.choice(
            [
                f"sum({term} for {k} in {over} if {k} != {b})",
                f"int({self.rng.choice(['any', 'all'])}({term} > {b} for {k} in {over}))",
                f"max([{term} + h for {k} in ({a}, 1) for h in range(2)])",
                f"divmod({a}, 7)[{self.rng.randrange(2)}]",
                f"int({a} in ({b}, 3))",
                f"round({a}, -1)",
                f"(lambda {k}, h={a}: {term} - h)({b})",
            ]
        )

    def statement(self, names, depth, jumps):
        if self.rng.random() < 0.45:
            lines = super().statement(names, depth, jumps)
            return [line.replace("total +=", "s.count -=") for line in lines]
        value, test = self.number(names), self.condition(names)
        if depth == 0 or self.rng.random() < 0.6:
            return self.rng.choice(
                [
                    [f"p = p + Pair({value}, a)"],
                    [f"p = p._replace(v={value} % 100) if {test} else Pair(*reversed(p))"],
                    [f"s.note({value})"],
                    [f"bump({value})"],
                    [f"if {test}:", f"    return {value}, p"],
                    [f"print(i, {value}, p.u, sep=':')"],
                    [f"assert ({value} + i) % 61 or {test}, f'{{i}} {{a:4d}}'"],
                ]
            )
        self.loops += 1
        k = f"k{self.loops}"
        items = self.rng.choice([f"range({value} % 4)", "(0, 2)", f"({value}, 1, i)"])
        body = self.block([*names, k], depth - 1, ["break", "continue"])
        otherwise = self.block(names, depth - 1, jumps)
        return [f"for {k} in {items}:", *indented(body), *(["else:", *indented(otherwise)] * self.rng.randrange(2))]

    def source(self, depth):
        names, jumps = ["i", "n", "a", "b", "c"], ["return a, p"]
        step = [
            "x, out, c, n = data.x, data.out, data.c, len(data.x)",
            "a, b, p, s = x[i], 1, Pair(i, 2), Counter()",
            "late = lambda: a - b",
            "def bump(by):",
            *indented(["nonlocal b", "b = (b + by) % 1000"]),
            *self.block(names, depth, jumps),
            *self.block(names, depth - 1, jumps),
            "return a - b + s.count, p",
        ]
        loop = ["value, pair = step(data, i)", "total += value + pair.gap"]
        run = ["total = 0", "for i in range(len(data.x)):", *indented(loop), "return total"]
        return "\n".join([CLASSES, "def step(data, i):", *indented(step), "def run(data):", *indented(run), ""])


def indented(lines):
    return ["    " + line for line in lines]


def outcome(run, data):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        try:
            result = int(run(data)), data.out.tolist()
        except AssertionError as error:
            result = str(error).splitlines()[0]
    return result, text.getvalue()


def make(seed, device):
    """A kernel's source, its function, and its argument on the device and in NumPy."""
    source, rng = SyntaxWriter(seed).source(2), np.random.default_rng(seed)
    size = int(rng.choice([1, 7, 40]))
    x, out = rng.integers(-5, 40, size), rng.integers(0, 9, (size, 4))
    names = compiled(source, f"<syntax {seed}>", __name__=__name__)
    own = names["Data"](ib.asarray(x, device=device), ib.asarray(out, device=device), 4)
    return source, names["run"], own, names["Data"](x, out, 4)


def check(seed, device):
    source, run, own, model = make(seed, device)
    assert outcome(ib.kernel(run), own) == outcome(run, model), source
