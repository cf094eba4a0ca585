"""A program that is being drawn, and the random parts that moves make their calls of."""

import math
import random
from bisect import bisect_right
from functools import cache

import numpy as np
from oracles import reference
from support.arrays import BOOL, COMPLEX, DTYPES, FLOATS, INTEGERS, random_values

from .oracle import RefusedError, value_of
from .program import Call, Input, Ref

# Around the widths of vectors, warps, groups, tiles and blocks.
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 130, 255, 256]
SIZES += [257, 300, 512, 513, 1024, 1025, 2048, 2049, 4096, 4100, 8192, 8200, 16384, 24577, 32769, 65536, 70001, 140000]
FLOAT32 = np.dtype("float32")
PARTNERS = {a: [b for b in DTYPES if reference.promote(a, b) is not None] for a in DTYPES}
ODD_FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, 65536.0, 1e-40, 1e39, math.inf, -math.inf, math.nan]


def sizes_up_to(most):
    return SIZES[: bisect_right(SIZES, max(most, 1))]


@cache
def stock(dtype, flavour, count):
    """Inputs are cut from these, since drawing their values would take longer than running the program."""
    rng = np.random.default_rng(0)
    if flavour == "ties":
        return rng.integers(-3, 4, count).astype(dtype)
    if flavour == "mild":
        parts = rng.standard_normal((2, count)) * (1 if dtype in FLOATS + COMPLEX else 20)
        return (parts[0] + 1j * parts[1]).astype(dtype) if dtype in COMPLEX else reference.astype(parts[0], dtype)
    return random_values(rng, count, dtype, {"mixed": 0, "few edges": 0.002, "edges": 0.15}[flavour])


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.steps = {}
        self.arrays = []
        self.most_elements = 1
        self.empty_share = 0.2 if self.chance(0.02) else 0.002
        self.flavour = self.pick(["mixed", "mixed", "mild", "mild", "ties", "few edges", "edges", "edges"])
        self.usual_dtype = self.pick([*DTYPES, *FLOATS, *[FLOAT32] * 5])

    def __getitem__(self, ref):
        return self.steps[ref.number].value

    def pick(self, options):
        return options[int(self.random.random() * len(options))]

    def chance(self, share):
        return self.random.random() < share

    def between(self, least, greatest):
        return least + int(self.random.random() * (greatest - least + 1))

    def some(self, share=0.4, **keywords):
        """Each of the keywords, or not."""
        return {name: value for name, value in keywords.items() if self.chance(share)}

    def append(self, step):
        ref = Ref(len(self.steps))
        self.steps[ref.number] = step
        if type(step.value) is np.ndarray:
            self.arrays.append(ref)
        return ref

    def call(self, name, *arguments, waits=False, **keywords):
        """Of several results, it gives one, and leaves some others for later moves."""
        call = Call(name, arguments, keywords, waits=waits)
        call.value = value_of(call, self.steps, 4 * self.most_elements)
        # An array of no elements carries no error, so its indices are checked at the call.
        call.waits |= name in ("__getitem__", "take", "take_along_axis") and call.value.size == 0
        ref = self.append(call)
        if type(call.value) is not tuple:
            return ref
        if not call.value:
            raise RefusedError("no results")
        present = [place for place, each in enumerate(call.value) if each is not None]
        places = self.random.sample(present, min(len(present), self.between(1, 3)))
        return [self.call("part", ref, place) for place in places][-1]

    def recent(self):
        """Programs would dwindle to single numbers if those were as likely as other arrays."""
        for _ in range(3):
            ref = self.arrays[max(len(self.arrays) - 1 - int(self.random.expovariate(1.2)), 0)]
            if self[ref].size > 1:
                break
        return ref

    def size(self, most):
        return 0 if self.chance(self.empty_share) else self.pick(sizes_up_to(most))

    def shape(self):
        rank = self.between(5, 8) if self.chance(0.03) else self.pick([0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4])
        # Equal sizes let an array meet its own transposes and slices.
        if rank > 1 and self.chance(0.15):
            return (self.size(self.most_elements ** (1 / rank)),) * rank
        shape, room = [], self.most_elements
        for left in range(rank, 0, -1):
            if left > 1:
                shape.append(self.size(room ** self.pick([1 / left, 1 / left, 0.8])))
            else:
                shape.append(self.pick(sizes_up_to(room)[-9:]))
            room //= max(shape[-1], 1)
        self.random.shuffle(shape)
        return tuple(shape)

    def dtype(self, options=DTYPES):
        return self.usual_dtype if self.chance(0.5) and self.usual_dtype in options else self.pick(options)

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        if rank == 0 or self.chance(0.15):
            return None
        if self.chance(0.65):
            return self.pick([-1, self.axis(rank)])
        return tuple(at - rank * self.chance(0.3) for at in self.random.sample(range(rank), self.between(0, rank)))

    def number(self, dtype):
        if self.chance(0.1):
            dtype = self.pick(DTYPES)
        if dtype == BOOL:
            return self.chance(0.5)
        if dtype in INTEGERS:
            info = np.iinfo(dtype)
            return self.pick([0, 1, 2, 3, 8, self.between(max(info.min, -100), 100), info.min, info.max])
        if dtype in COMPLEX and self.chance(0.6):
            return complex(self.number(FLOAT32).real, self.number(FLOAT32).real)
        return self.pick(ODD_FLOATS) if self.chance(0.3) else self.random.gauss(0, 2)

    def input(self, shape, dtype):
        count = math.prod(shape)
        if count > 4 * self.most_elements:
            raise RefusedError("too large")
        values = stock(dtype, self.flavour, 1 << 14 if count < 1 << 12 else 1 << 18)
        start = self.between(0, max(len(values) - count, 0))
        return self.given(
            np.resize(values, shape) if count > len(values) else values[start : start + count].reshape(shape)
        )

    def given(self, value):
        """An input with this value, often in a view of a larger array."""
        step, rank = Input(value, is_shared=self.chance(0.03)), value.ndim
        if rank > 1 and self.chance(0.35):
            step.order = tuple(self.random.sample(range(rank), rank))
        if rank > 0 and value.size and self.chance(0.35):
            step.cuts = tuple((self.pick([0, 0, 1, 4]), self.pick([1, 1, 1, 2, -1, -2])) for _ in range(rank))
        return self.append(step)

    def old(self, fits):
        """An array of the program for which `fits` holds, if there is one."""
        found = [ref for ref in self.arrays[-12:] if fits(self[ref])]
        return self.pick(found) if found else None

    def exactly(self, shape, dtype):
        """An old or a new array."""
        found = self.chance(0.5) and self.old(lambda x: x.shape == shape and x.dtype == dtype)
        return found or self.input(shape, dtype)

    def near(self, dtype):
        return dtype if self.chance(0.7) else self.pick(PARTNERS[dtype])

    def within(self, shape, dtype):
        """An old or a new array that broadcasts to the shape, and promotes with the dtype."""

        def fits(x):
            pairs = zip(x.shape[::-1], shape[::-1], strict=False)
            return x.ndim <= len(shape) and all(a in (1, b) for a, b in pairs) and x.dtype in PARTNERS[dtype]

        if found := self.chance(0.55) and self.old(fits):
            return found
        thinned = tuple(size if self.chance(0.8) else 1 for size in shape)
        return self.input(thinned[self.pick([0, 0, 0, 1]) :], self.near(dtype))

    def partner(self, x):
        """An array that broadcasts with x, often to the shape of an earlier array that x was reduced from."""
        shape, dtype = self[x].shape, self[x].dtype

        def is_wider(other):
            pairs = zip(shape[::-1], other.shape[::-1], strict=False)
            return other.ndim >= len(shape) and all(a in (1, b) for a, b in pairs) and other.dtype in PARTNERS[dtype]

        if found := self.chance(0.4) and self.old(is_wider):
            return found
        if self.chance(0.15) and (room := self.most_elements // max(self[x].size, 1)) > 1:
            at = self.between(0, len(shape))
            if at < len(shape) and shape[at] == 1:
                shape = (*shape[:at], self.size(room), *shape[at + 1 :])
            else:
                shape = (self.size(room), *shape)
        return self.within(shape, dtype)

    def integers(self, shape, least, stop):
        """A NumPy array of numbers in [least, stop), of any dtype that holds the greatest."""
        dtype = self.pick([dtype for dtype in INTEGERS if stop < 1 << 8 * dtype.itemsize - 1])
        least = max(least, 0) if dtype.kind == "u" else least
        if self.chance(0.2):
            stop = min(stop, least + 3)
        noise = np.frombuffer(self.random.randbytes(4 * math.prod(shape)), np.uint32).astype(np.int64)
        return (noise % max(stop - least, 1) + least).astype(dtype).reshape(shape)

    def indices(self, shape, size):
        """An array of places along an axis of this size: an input, or one that is computed."""
        found = self.chance(0.5) and self.old(lambda x: x.shape == shape and x.dtype not in COMPLEX)
        if not found or size == 0:
            return self.given(self.integers(shape, -size, size))
        if self[found].dtype not in INTEGERS or size > np.iinfo(self[found].dtype).max:
            found = self.call("astype", found, np.dtype(self.pick(["int32", "int64"])))
        return self.call("__mod__", found, size)

    def mask(self, shape):
        found = self.chance(0.6) and self.old(lambda x: x.shape == shape and x.dtype not in COMPLEX)
        if not found:
            return self.input(shape, BOOL)
        return found if self[found].dtype == BOOL else self.call("__gt__", found, 0)
