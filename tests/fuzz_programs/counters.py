"""Random kernels that read and change counters, as source that also runs as plain Python.

Most are forms that a scan can follow. Some differ from such a form in one detail, which must not be overlooked.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
from support.sources import compiled

import isobit as ib

from .loops import Strict, indented, nested

NAMES = ["count", "tail", "cells", "out", "best", "seen", "c", "g"]


class Writer:
    """`count`, `best` and `seen` have an element for each row of `cells`, and `c` picks among them. `tail` and the
    variable `t` count the entries of `out`. `best` and `g` are floats, with NaNs and zeros of both signs."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = 0
        self.forms = self.rng.sample(
            [self.slot, self.slot, self.append, self.append, self.link, self.contest, self.claim, self.tally],
            self.rng.choice([1, 1, 2]),
        )
        #: A scan needs all changes of an array to be of one kind, so most of a kernel's choices are made once.
        self.habits = {}
        self.is_odd = self.rng.random() < 0.25

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def habit(self, topic, usual, odd=()):
        if self.is_odd and self.rng.random() < 0.3:
            return self.rng.choice([*usual, *odd, *odd])
        return usual[self.habits.setdefault(topic, self.rng.randrange(len(usual)))]

    def key(self, loops):
        i, j = loops[0], loops[-1]
        choices = [f"c[{i}]", f"c[{i}]", f"c[({i} + {j}) % n]", f"({i} * 7 + {j}) % rows", "rows - 1"]
        return self.habit("key", choices, [f"count[c[{i}]] % rows", f"out[{i}] % rows", "t % rows"])

    def condition(self, loops):
        i, j = loops[0], loops[-1]
        if self.is_odd and self.rng.random() < 0.2:
            return self.rng.choice([f"count[c[{i}]] % 2 == 0", "t % 3 > 0", f"out[{i}] % 2 == 0", "tail[0] < 20"])
        return self.rng.choice([f"({i} + {j}) % 3 > 0", f"c[{i}] % 2 == 0", f"g[{i}] > 0", f"{j} != 1"])

    def take(self, counter, store, room, loops):
        """Takes a slot from a counter, in one of the ways that people write it."""
        s, value = self.name("s"), f"{loops[0]} * 4 + {loops[-1]} % 4"
        load, step = f"{s} = {counter}", self.habit("step", [1, 1, 1, 1, 2], [0, -1, f"{loops[0]} % 3"])
        put, put_at_once = (f"{store.format(slot)} = {value}" for slot in (s, counter))
        add = self.rng.choice([f"{counter} += {step}", f"{counter} = {s} + {step}"])
        keep = f"{loops[0]} % 4 > 0"
        usual = [
            [load, add, put],
            [load, put, add],
            [put_at_once, f"{counter} += {step}"],
            [f"{counter} += {step}", f"{store.format(counter + ' - 1')} = {value}"],
            [load, add, f"if {s} < {room}:", f"    {put}"],
            [f"if {counter} < {room}:", f"    {put_at_once}", f"{counter} += {step}"],
            [load, f"if {s} < {room}:", *indented([put, add])],
            [load, f"if {room} - 2 >= {s}:", *indented([add, put]), "else:", "    total += 1"],
            [f"if {keep} and {counter} < {room}:", *indented([put_at_once, f"{counter} += {step}"])],
            [f"if {counter} >= {room}:", "    continue", put_at_once, f"{counter} += {step}"],
            [load, put, f"{counter} = {s} + 1 if {keep} else {s}"],
        ]
        odd = [
            [load, put, f"if {keep}:", f"    {add}"],
            [load, f"if {s} < {room}:", f"    {add}", f"{store.format(f'min({s}, {room} - 1)')} = {value}"],
            [f"if {keep} or {counter} < 3:", *indented([put_at_once, f"{counter} += 1"])],
            [load, f"if {s} < {room}:", *indented([put, add, f"{counter} += 1"])],
            [load, put, f"{counter} = ({s} + 1) % {room}"],
            [load, put, f"if {s} > 2:", "    continue", add],
            [load, put, f"if {loops[0]} % 5 == 0:", "    continue", add],
            [load, f"{counter} += 1", f"{store.format(s + ' + 1')} = 1", put],
            [load, f"if {s} == 3:", "    break", put, add],
        ]
        return self.habit(counter[:3], usual, odd)

    def slot(self, loops):
        k, key = self.name("k"), self.key(loops)
        own = key if self.rng.random() < 0.3 else k
        stores = [f"cells[{own}, {{}}]", f"cells[{own}, {{}}]", f"out[{own} * width + {{}}]"]
        store = self.habit("store", stores, ["cells[0, {}]", "out[{}]"])
        return [f"{k} = {key}", *self.take(f"count[{own}]", store, "width", loops)]

    def append(self, loops):
        return self.take(self.habit("queue", ["t", "t", "tail[0]"], ["tail[1]"]), "out[{}]", "room", loops)

    def link(self, loops):
        k, i = self.name("k"), loops[0]
        value = self.habit("link", [i, f"{i} + {loops[-1]}"], [f"count[{k}] * 2 % 7"])
        return [f"{k} = {self.key(loops)}", f"out[{i}] = count[{k}]", f"count[{k}] = {value}"]

    def contest(self, loops):
        k, i = self.name("k"), loops[0]
        place, v = self.habit(
            "rivals", [(f"best[{k}]", f"g[{i}]")] * 3 + [("w", f"g[{i}]"), (f"count[{k}]", f"{i} * 5 % 13")]
        )
        op, extreme = self.habit("op", [">", ">=", "<", "<="], ["!=", "=="]), self.habit("extreme", ["max", "min"])
        winner = f"cells[{k}, 0] = {i}"
        usual = [
            [f"if {v} {op} {place}:", f"    {place} = {v}"],
            [f"if {place} {op} {v}:", *indented([f"{place} = {v}", winner])],
            [f"if not {v} {op} {place}:", f"    {place} = {v}"],
            [f"{place} = {v} if {v} {op} {place} else {place}"],
            [f"{place} = {place} if {v} {op} {place} else {v}"],
            [f"{place} = {extreme}({place}, {v})"],
            [f"{place} = {extreme}({extreme}({v}, {place}), -{v})"],
            [f"out[{i}] = {place} < {v}", f"{place} = {extreme}({v}, {place})"],
        ]
        odd = [
            [f"if {v} {op} {place}:", f"    {place} = -{v}"],
            [f"if {v} {op} {place}:", f"    {place} = {v}", f"elif -{v} {op} {place}:", f"    {place} = -{v}"],
        ]
        return [f"{k} = {self.key(loops)}", *self.habit("contest", usual, odd)]

    def claim(self, loops):
        k, i = self.name("k"), loops[0]
        usual = [(f"not seen[{k}]", f"seen[{k}] = True"), (f"count[{k}] == 0", f"count[{k}] = {i} + 1")]
        odd = [(f"count[{k}] < 9", f"count[{k}] = {i}"), (f"count[{k}] != 1", f"count[{k}] = {i} % 3")]
        test, mark = self.habit("claim", usual, odd)
        return [f"{k} = {self.key(loops)}", f"if {test}:", *indented([mark, *self.append(loops)])]

    def tally(self, loops):
        k, s, i = self.name("k"), self.name("s"), loops[0]
        carried = [f"{s} = count[{k}]", f"for _ in range({i} % 3):", f"    {s} += 2", f"count[{k}] = {s}"]
        usual = [[f"count[{k}] -= {i} % 5", f"total += count[{k}]"], [*carried, f"out[{i}] = {s}"]]
        odd = [[f"count[{k}] = count[{self.key(loops)}] + 1"], [f"count[{k}] = {i} - count[{k}]"]]
        return [f"{k} = {self.key(loops)}", *self.habit("tally", usual, odd)]

    def block(self, loops, depth):
        return [line for _ in range(self.rng.choice([1, 1, 1, 2])) for line in self.statement(loops, depth)]

    def statement(self, loops, depth):
        pick = self.rng.randrange(6 if depth else 4)
        if pick < 4:
            return self.rng.choice(self.forms)(loops)
        if pick == 4:
            return [f"if {self.condition(loops)}:", *indented(self.block(loops, depth - 1))]
        j, trips = self.name("j"), self.rng.choice(["2", f"c[{loops[0]}] % 3", f"{loops[0]} % 3"])
        return [f"for {j} in range({trips}):", *indented(self.block([*loops, j], depth - 1))]

    def source(self):
        head, loops = self.rng.choice([("i in range(n)", ["i"])] * 3 + [("i, j in grid(range(n), range(2))", "ij")])
        body = [f"for {head}:", *indented(self.block(list(loops), 2))]
        start = ["n, room = len(c), len(out)", "rows, width = cells.shape", "t, total, w = 1, 0, best[0]"]
        return "\n".join([f"def run({', '.join(NAMES)}):", *indented([*start, *body, "return t, total, w"]), ""])


class Model(Strict):
    @property
    def shape(self):
        return self.array.shape


def extreme(sign):
    """`max` or `min` as a kernel has it: a NaN wins and loses its payload, and -0 is less than +0."""

    def choose(a, b):
        if np.isnan(a) or np.isnan(b):
            return np.float32("nan")
        return max(a, b, key=lambda x: (sign * x, sign * np.copysign(1, x)))

    return choose


@dataclass
class Trial:
    source: str
    arrays: list[np.ndarray]

    @staticmethod
    def draw(seed, sizes):
        rng = np.random.default_rng(seed)
        n, rows = int(rng.choice(sizes)), int(rng.choice([1, 3, 17, 300]))
        # Where room is short, a kernel that does not test for it raises.
        spare = int(rng.choice([1, 12, 12]))
        payload = np.uint32(0xFFC00123).view(np.float32)
        floats = np.array([-0.0, 0.0, -0.0, 0.0, 1, -1, 2, -2, np.inf, -np.inf, payload], np.float32)
        floats = floats[: rng.choice([4, 5, 11, 11])]
        counting = rng.choice([np.int32, np.int64])
        written = [
            rng.integers(0, 3, rows).astype(counting),
            np.array([2, 0], counting),
            np.zeros((rows, spare * (n // rows + 2)), np.int64),
            np.zeros(spare * (n + 2 * rows), np.int64),
            rng.choice(floats, rows),
            rng.random(rows) < 0.2,
        ]
        return Trial(Writer(seed).source(), [*written, rng.integers(0, rows, n), rng.choice(floats, n)])

    def kernel(self):
        return ib.kernel(compiled(self.source, "<counters>", grid=ib.grid)["run"])

    def expected(self):
        """The arrays, and then the results. After an IndexError there are no results, and no array has changed."""
        arrays = [each.copy() for each in self.arrays]
        run = compiled(self.source, "<model>", grid=nested, max=extreme(1), min=extreme(-1))["run"]
        try:
            results = run(*map(Model, arrays))
        except IndexError:
            return self.arrays
        return [*arrays, *map(np.asarray, results)]

    def difference(self, device):
        """What the kernel does otherwise than Python, or None."""
        own = [ib.asarray(each, device=device) for each in self.arrays]
        with contextlib.suppress(IndexError):
            own += self.kernel()(*own)
        expected = self.expected()
        if len(own) != len(expected):
            return "only one of them raises an IndexError"
        for name, actual, wanted in zip([*NAMES, "t", "total", "w"], own, expected, strict=False):
            if np.asarray(actual).tobytes() != wanted.tobytes():
                return f"{name} is {np.asarray(actual)}, and in Python {wanted}"
        return None
