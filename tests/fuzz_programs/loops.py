"""Random kernels whose iterations may depend on each other, as source that also runs as plain Python on lists.

Every stored value is a small integer, so Python's arithmetic is the kernel's. A sum of floats shows the order too.
"""

import random
from dataclasses import dataclass

import numpy as np
from support.sources import compiled

import isobit as ib
from isobit import tile

WIDTH = 4


def move_tile(big, to, source, count, addend):
    inside = tile.arange(8) < count
    tile.store(big, to, (tile.load(big, source, 8, mask=inside) + addend) % 1000, mask=inside)


def move_elements(big, to, source, count, addend):
    for k, value in enumerate([big[source + k] for k in range(count)]):
        big[to + k] = (value + addend) % 1000


class Writer:
    """`a` and `f` have n elements, `m` has n rows, and `big` is long enough to get a journal. `c` and `p` are only
    read: `p` is a permutation, and `c` has repeats."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = 0
        #: Whether an index may be out of range.
        self.is_reckless = self.rng.random() < 0.15
        #: Most kernels keep to a few arrays and kinds of index, or hardly any loop would be parallel.
        self.arrays = self.rng.sample(["a", "a", "m", "big", "f"], self.rng.randint(1, 3))
        self.kinds = self.rng.sample(range(9), self.rng.randint(1, 3))

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def index(self, loops):
        """An index into n elements. Each of `loops` lies in [0, n)."""
        i, other = loops[-1], self.rng.choice(loops)
        step = self.rng.randint(1, 3)
        choices = [
            [i],
            [i, other, f"n - 1 - {i}"],
            [f"({i} + {step}) % n", f"({i} - {other}) % n", f"({i} + s) % n"],
            [i, f"max({i} - {step}, 0)", f"min({i} + {step}, n - 1)", f"({i} - 1 if {i} > 0 else n - 1)"],
            [f"p[{i}]"],
            [f"c[{i}]", f"p[c[{other}]]"],
            [i, f"{i} // 2", f"({i} * {step}) % n", f"({i} ^ 1) % n", f"({i} >> 1 << 1)", f"({i} & 3) % n"],
            ["0", "n - 1", "s % n", i, f"({i} if c[{other}] % 2 else max({i} - 2, 0))"],
            [f"a[{i}] % n", f"m[{i}, 0] % n", i],
        ][self.rng.choice(self.kinds)]
        is_wild = self.is_reckless and self.rng.random() < 0.15
        return self.rng.choice([f"{i} + 1", f"c[{i}] + s % 3", f"{i} * 2"] if is_wild else choices)

    def place(self, loops, array=None):
        array, at = array or self.rng.choice(self.arrays), self.index(loops)
        column = self.rng.choice([str(self.rng.randrange(WIDTH)), f"{self.rng.choice(loops)} % {WIDTH}"])
        if array == "big":
            return f"big[({at}) * {WIDTH} + {column}]" if self.rng.random() < 0.5 else f"big[c[{loops[-1]}] + {at}]"
        return f"m[{at}, {column}]" if array == "m" else f"{array}[{at}]"

    def number(self, loops, depth=1):
        pick = self.rng.randrange(6 if depth else 3)
        if pick == 0:
            return self.rng.choice([*loops, "s", str(self.rng.randint(0, 9))])
        if pick == 1:
            return self.rng.choice([f"c[{loops[-1]}]", "u"])
        if pick in (2, 3):
            return self.place(loops, self.rng.choice([each for each in self.arrays if each != "f"] or ["c"]))
        a, b = self.number(loops, depth - 1), self.number(loops, depth - 1)
        return self.rng.choice([f"({a} + {b})", f"({a} * 3 - {b})", f"max({a}, {b})", f"({a} if {b} % 2 else {b})"])

    def condition(self, loops):
        i, other = loops[-1], self.rng.choice(loops)
        affine = [f"{i} % 2 == 0", f"({i} + {other} + s) % 2", f"{i} < {other}", f"{i} != s", f"0 < {i} < n // 2"]
        return self.rng.choice([*affine, f"{self.number(loops)} % 3 == 0", f"c[{i}] > {self.number(loops, 0)}"])

    def change(self, loops):
        place, value = self.place(loops), self.number(loops)
        if self.has_tiles and self.rng.random() < 0.5:
            step = self.rng.choice([3, 4, 8])
            to, source = (f"({self.index(loops)}) * {step}" for _ in range(2))
            return f"move(big, {to}, {source}, {self.rng.choice([3, 4, 8])}, {value} % 9)"
        if place.startswith("f"):
            return self.rng.choice([f"{place} += g[{self.index(loops)}]", f"{place} = {place} * 0.5 + g[{loops[-1]}]"])
        return self.rng.choice(
            [
                f"{place} = {value} % 1000",
                f"{place} = {value} % 1000",
                f"{place} += {value} % 5",
                f"{place} = {place} - {value} % 5",
                f"{place} = max({place}, {value} % 1000)",
                f"{place}, {(other := self.place(loops, place.split('[')[0]))} = {other}, {place}",
            ]
        )

    def block(self, loops, depth, jumps):
        return [line for _ in range(self.rng.choice([1, 1, 2, 3])) for line in self.statement(loops, depth, jumps)]

    def statement(self, loops, depth, jumps):
        pick = self.rng.randrange(12 if depth else 7)
        if pick < 5:
            return [self.change(loops)]
        if pick == 5:
            value = self.number(loops)
            return [self.rng.choice([f"total += {value} % 7", f"peak = max(peak, {value} % 1000)"])]
        if pick == 6 and self.carries:
            return [self.rng.choice([f"u = (u * 3 + {self.number(loops)}) % 101", f"w += g[{loops[-1]}]"])]
        if pick == 6:
            return [f"if {self.condition(loops)}:", f"    {self.rng.choice(jumps)}"]
        if pick < 9:
            return [f"if {self.condition(loops)}:", *indented(self.block(loops, depth - 1, jumps))]
        return self.loop(loops, depth - 1)

    def loop(self, loops, depth):
        i, j = self.name("i"), self.name("i")
        outer = loops[-1] if loops else "0"
        few = self.rng.choice(["min(n, 3)", "s % 4 % n", "1"])
        whole = ["n", "n", "1, n", "n - 1, -1, -1", f"{outer} % 2, n, 2", f"{outer}, n", outer, f"c[{outer}]"]
        # At most one loop of a nest is long.
        is_long = not self.long_loops & set(loops) and self.rng.random() < 0.7
        self.long_loops |= {i} if is_long else set()
        bounds = self.rng.choice(whole) if is_long else few
        jumps = ["continue", "continue", "break"]
        pick = self.rng.randrange(8)
        if pick == 0:
            indices = [i, j] if self.rng.random() < 0.5 else [j, i]
            ranges = {i: f"range({bounds})", j: f"range({few})"}
            head = f"for {', '.join(indices)} in grid({', '.join(ranges[each] for each in indices)}):"
            return [head, *indented(self.block([*loops, *indices], depth, jumps))]
        if pick == 1 and not is_long:
            body = [f"{i} += 1", *self.block([*loops, i], depth, jumps)]
            return [f"{i} = 0", f"while {i} < min(n - 1, 3):", *indented(body)]
        return [f"for {i} in range({bounds}):", *indented(self.block([*loops, i], depth, jumps))]

    def source(self):
        self.long_loops, body = set(), []
        for _ in range(self.rng.choice([1, 1, 2])):
            self.has_tiles = self.rng.random() < 0.1
            self.carries = not self.has_tiles and self.rng.random() < 0.2
            if self.has_tiles:
                self.long_loops.add(i := self.name("i"))
                body += [f"for {i} in programs(n, warps=1):", *indented(self.block([i], 1, ["continue"]))]
                continue
            lines = self.loop([], 2)
            # A loop that only reduces into `w` would sum it in the tree order, which plain Python does not.
            body += [lines[0], "    u = (u + 1) % 101", *lines[1:]] if self.carries and ":" in lines[0] else lines
        start = ["n = len(a)", "total, peak, u, w = 0, 0, 1, g[0]"]
        return "\n".join(["def run(a, m, big, f, c, p, g, s):", *indented([*start, *body, "return total, peak, u, w"])])


def indented(lines):
    return ["    " + line for line in lines]


class Strict:
    """An array of the model. An index that is negative is out of range, as in a kernel."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def checked(self, at):
        if min(at if isinstance(at, tuple) else (at,)) < 0:
            raise IndexError(at)
        return at

    def __getitem__(self, at):
        element = self.array[self.checked(at)]
        return element if self.array.dtype.kind == "f" else int(element)

    def __setitem__(self, at, value):
        self.array[self.checked(at)] = value


def nested(*ranges):
    return ((i, j) for i in ranges[0] for j in ranges[1])


@dataclass
class Trial:
    source: str
    arrays: list[np.ndarray]
    number: int
    is_compiled: bool

    @staticmethod
    def draw(seed, sizes):
        rng = np.random.default_rng(seed)
        n = int(rng.choice(sizes))
        floats = (rng.standard_normal((2, n)) * 10.0 ** rng.integers(-3, 4, (2, n))).astype(np.float32)
        big = np.arange(max(2**17, n * 32), dtype=np.int64) % 50
        written = [rng.integers(0, 50, n), rng.integers(0, 50, (n, WIDTH)), big, floats[0]]
        read = [rng.integers(0, n, n), rng.permutation(n), floats[1]]
        return Trial(Writer(seed).source() + "\n", written + read, int(rng.integers(0, 12)), seed % 4 == 3)

    def kernel(self):
        return ib.kernel(compiled(self.source, "<loops>", grid=ib.grid, programs=tile.programs, move=move_tile)["run"])

    def call(self, arrays):
        kernel = self.kernel()
        if self.is_compiled:
            try:
                return ib.compile(lambda *given: kernel(*given))(*arrays, self.number)
            except TypeError as error:
                # Its indices are not proven, or the data gives a loop its bounds.
                if "waits for a value" not in str(error):
                    raise
        return kernel(*arrays, self.number)

    def expected(self):
        """The results and the arrays. After an IndexError there are no results, and no array has changed."""
        arrays = [each.copy() for each in self.arrays]
        try:
            names = {"grid": nested, "programs": lambda count, warps: range(count), "move": move_elements}
            run = compiled(self.source, "<model>", **names)["run"]
            return list(run(*map(Strict, arrays), self.number)), arrays
        except IndexError:
            return None, self.arrays

    def difference(self, device):
        """What the kernel does otherwise than Python, or None."""
        results, arrays = self.expected()
        own = [ib.asarray(each, device=device) for each in self.arrays]
        try:
            given = [each.item() for each in self.call(own)]
        except IndexError:
            given = None
        if given != results:
            return f"it gives {given}, and Python {results}"
        for name, actual, wanted in zip(["a", "m", "big", "f"], own, arrays, strict=False):
            if np.asarray(actual).tobytes() != wanted.tobytes():
                return f"{name} differs at {np.argwhere(np.asarray(actual) != wanted)[:4].tolist()}"
        return None
