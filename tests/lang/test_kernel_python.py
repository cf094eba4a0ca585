"""What people write first gives, as a kernel, what it gives in plain Python."""

import dataclasses
import functools
import math
import operator
import sys
from typing import NamedTuple

import numpy as np
import pytest
from oracles import reference
from support.arrays import assert_same_bits

import isobit as ib

WEIGHTS = {1: 3, 2: 5}


class Pair(NamedTuple):
    a: float
    b: float = 2.0

    def __add__(self, other):
        return Pair(self.a + other.a, self.b + other.b)

    def __rmul__(self, factor):
        return Pair(factor * self.a, factor * self.b)

    def __neg__(self):
        return -1.0 * self

    def dot(self, other):
        return self.a * other.a + self.b * other.b

    @property
    def square(self):
        return self.dot(self)

    @classmethod
    def both(cls, value):
        return cls(value, value)


@dataclasses.dataclass
class Body:
    place: float
    speed: float = 0.5
    weights: tuple = dataclasses.field(default_factory=lambda: (1.0, 3.0))

    def __post_init__(self):
        self.steps = 0

    def move(self, dt):
        self.place += dt * self.speed
        self.steps += 1
        if self.place > 4:
            self.speed = -self.speed

    @staticmethod
    def limit():
        return 3


@dataclasses.dataclass(frozen=True)
class Hit:
    where: int
    depth: float


class Generator:
    def __init__(self, seed):
        self.__state = seed

    def __call__(self):
        self.__state = (self.__state * 75 + 74) % 65537
        return self.__state


class Doubling(Generator):
    def __init__(self, seed):
        super().__init__(seed + 1)

    def __call__(self):
        return 2 * super().__call__()

    def __len__(self):
        return 3


def first_above(x, least):
    for j in range(len(x)):
        if x[j] > least:
            return j
    return -1


def first_pair(x, total):
    for j in range(len(x)):
        k = 0
        while k < j:
            if x[j] + x[k] > total:
                return Hit(j, x[k])
            k += 1
    return Hit(-1, 0.0)


def root(value):
    guess = 1.0
    while True:
        better = (guess + value / guess) / 2
        if abs(better - guess) < 1e-3:
            return better
        guess = better


def band(value):
    for number, edge in enumerate((-3.0, 0.0, 2.5)):
        if value < edge:
            return number
    return 7


def scaling(factor):
    return lambda value: factor * value


def twice(function):
    def composed(value):
        return function(function(value))

    return composed


def named_tuples(x, i):
    p = Pair(x[i]) + 0.5 * -Pair.both(x[0])
    a, b = p._replace(b=p.square)
    return a + b + p[1]


def dataclasses_that_change(x, i):
    body = Body(x[i])
    same = body
    for _ in range(i % 5 + Body.limit()):
        body.move(1.5)
    return same.place * same.weights[1] + same.steps


def frozen_dataclasses(x, i):
    best = Hit(-1, 0.0)
    for j in range(i):
        if x[j] > best.depth:
            best = dataclasses.replace(best, where=j, depth=x[j])
    return best.where + best.depth + (best == Hit(-1, 0.0))


def ordinary_classes(x, i):
    draw = Doubling(i)
    total = len(draw)
    while total < 100000:
        total += draw()
    return total


def carried_tuples(x, i):
    state = (0.0, (1, x[i]))
    for j in range(i):
        state = (state[0] + state[1][1], (j, state[0]))
    return state[0] + state[1][0]


def tuples_that_are_not_carried(x, i):
    parts = ()
    total = 0.0
    for j in range(i):
        parts = (x[j], 2)
        total += parts[0] * parts[1]
    return total


def chosen_tuples(x, i):
    if x[i] > 0:
        p = Pair(x[i], 1.0)
        p += p
    else:
        p = Pair(2.0, x[i])
    return (p if i % 2 else -p).dot(Pair(3.0))


def returns_in_loops(x, i):
    hit = first_pair(x, i * 0.9)
    return first_above(x, x[i]) + hit.where * 100 + hit.depth + root(abs(x[i]) + 1) + band(x[i])


def jumps_in_unrolled_loops(x, i):
    total = 0.0
    for k in (0, 1, 2, 3, 4):
        if k == 1:
            continue
        if x[(i + k) % len(x)] < -3:
            break
        if x[k] > x[i]:
            if k % 2:
                continue
            total *= 2
        total += k
    else:
        total += 100
    for weight in (1, 2.5, 3):
        if x[i] < weight:
            break
        total += weight
    return total + k


def loops_with_else(x, i):
    for j in range(i):
        if x[j] > x[i] + 2:
            found = j
            break
    else:
        found = -1
    n = i
    while n > 0:
        n -= 3
    else:
        found += 100 * n
    return found


def closures_read_late(x, i):
    scale = 1.0

    def scaled(value, early=scale):
        return value * scale + early

    total = 0.0
    for j in range(3):
        scale = x[j]
        total += scaled(x[i])
    getters = [lambda: k for k in (1, 2)]  # noqa: B023
    return total + getters[0]()


def closures_that_outlive_their_maker(x, i):
    @twice
    def bump(value):
        return value * 2 + i

    return twice(scaling(x[i]))(3.0) + bump(1) + functools.partial(max, x[i])(0.5)


def nonlocal_names(x, i):
    count = 0

    def note(value):
        nonlocal count
        if value > 0:
            count += 1

    for j in range(i):
        note(x[j])
    note(1.0)
    return count


def sums(x, i):
    three = (x[i], x[0], 2.0)
    total = sum(three) + sum(three[k] * k for k in range(3)) + sum((v > 0 for v in three), 10)
    return total + sum(x[j] * x[k] for j in range(i) if j % 2 for k in range(j)) + math.prod(three)


def any_and_all(x, i):
    # Past the first hit, the index would be out of range.
    return (
        any(x[j] == x[-1] for j in range(i, 10**6))
        + 2 * all(x[j] > -4 for j in range(i))
        + 4 * any((x[i] > 1, i == 3))
        + 8 * all([i + k < len(x) and x[i + k] > -3 for k in (0, 1)])  # noqa: C419
    )


def extremes(x, i):
    nearest = min(abs(x[j] - x[i]) for j in range(len(x)) if j != i)
    return nearest + max(x[j] for j in range(i + 1)) + functools.reduce(operator.sub, (x[i], 1, x[0]))


def constant_functions(x, i):
    weights = sum(k * v for k, v in WEIGHTS.items()) + WEIGHTS.get(7, i)
    for j, k in np.ndindex(i, 2):
        weights += j * k
    return weights + math.comb(5, 2) + np.iinfo(np.int8).max + math.fmod(x[i], -1.25)


def comprehensions(x, i):
    products = [a * b + k for a, b in zip((x[i], x[0]), (2, 3), strict=True) for k in range(3) if k != 1]
    first, *rest = map(abs, products)
    return first + max(rest) + len(rest) + min((-2.0, x[i], 1.0), key=lambda v: abs(v - 0.5))


def membership(x, i):
    among = (i in (1, 5, i // 2)) + 2 * 1 * (i not in {2, 3}) + 4 * (i in range(2, len(x) - 2))
    return among * 1 + 8 * ((i % 2, 1) == (0, i % 3)) + 16 * (x.shape != (3,))


def arithmetic(x, i):
    quotient, rest = divmod(i - 7, 3)
    close = math.isclose(x[i], 1.0, abs_tol=1.5)
    return quotient * 10 + rest + pow(i, 2) + round(x[i]) + round(i * 25, -2) + math.radians(x[i]) + close


def numpy_spellings(x, i):
    narrow = np.float32(x[i]) * np.float32(0.1)
    return np.sqrt(np.abs(x[i])) + np.maximum(x[i], 0.5) + narrow.item() * 0 + x[i].astype(np.int32) + np.rint(x[i])


def nearest(x, i):
    for j in range(len(x) - 1):
        if x[j] > x[i]:
            return Pair(x[j : j + 2] * 2, j)
    return Pair(np.zeros(2, dtype=x.dtype), -1)


def objects_of_vectors(x, i):
    body = Body(np.array([x[i], 1.0]), speed=nearest(x, i).a)
    state = (x[:2].copy(), 0)
    for j in range(i):
        body.place += body.speed
        state = (state[0] * 0.5 + body.place, state[1] + j)
    return (
        sum(body.place) + sum(v * v for v in state[0]) + np.sum(sum(x[j : j + 2] for j in range(i))) + (x[0] in x[:3])
    )


@ib.kernel
def each(function, x, out):
    for i in range(len(out)):
        out[i] = function(x, i)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    "function",
    [
        named_tuples,
        dataclasses_that_change,
        frozen_dataclasses,
        ordinary_classes,
        carried_tuples,
        tuples_that_are_not_carried,
        chosen_tuples,
        returns_in_loops,
        jumps_in_unrolled_loops,
        loops_with_else,
        closures_read_late,
        closures_that_outlive_their_maker,
        nonlocal_names,
        sums,
        any_and_all,
        extremes,
        constant_functions,
        comprehensions,
        membership,
        arithmetic,
        numpy_spellings,
        objects_of_vectors,
    ],
)
def test_a_function_gives_what_python_gives(device, function):
    x = np.random.default_rng(1).uniform(-5, 5, 13)
    out = ib.empty(13, dtype=ib.float64, device=device)
    each(function, ib.asarray(x, device=device), out)
    assert_same_bits(out, np.array([function(x, i) for i in range(13)], np.float64))


@pytest.mark.parametrize("digits", [-22, -3, -1, 0, 1, 2, 7, 15, 22])
def test_round_gives_the_nearest_decimal(digits):
    @ib.kernel
    def rounds(x, digits: ib.Static):
        for i in range(len(x)):
            x[i] = round(x[i], digits)

    rng = np.random.default_rng(0)
    ties = (rng.integers(-(10**4), 10**4, 300) + 0.5) / 10.0**digits
    wide = rng.normal(size=200) * 10.0 ** (rng.integers(-2, 19, 200) - digits)
    x = np.concatenate([ties, wide, [2.675, 0.5, -0.5, -0.0, 1e300, 5e-324, np.inf, np.nan]])
    for dtype in (np.float64, np.float32)[: 2 if abs(digits) <= 10 else 1]:
        with np.errstate(over="ignore"):
            own = ib.asarray(given := x.astype(dtype), device="interp")
        rounds(own, digits)
        assert_same_bits(own, np.array([round(v, digits) for v in given.tolist()], dtype))


def test_math_takes_the_arguments_that_pythons_does():
    def lengths(x):
        return math.hypot(x[0], x[1], 12), math.dist((x[0], 0), (0, x[1])), math.log(x[1] * 2, 2), math.degrees(math.pi)

    assert [each.item() for each in ib.kernel(lengths)(ib.asarray([3.0, 4.0]))] == [13, 5, 3, 180]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its code has no columns")
def test_lambdas_may_share_a_line():
    first, second = lambda x: x[0], lambda x: (lambda v: -v)(x[1])
    assert [ib.kernel(each)(ib.asarray([1, 2])).item() for each in (first, second)] == [1, -2]


def test_a_dtype_casts_when_it_is_called():
    assert ib.kernel(lambda x: ib.int8(x[0]))(ib.asarray([2.5])).dtype == ib.int8


def test_the_least_of_nothing_is_an_error():
    with pytest.raises(ValueError, match="min: there are no items"):
        ib.kernel(lambda x: min(x[i] for i in range(len(x))))(ib.zeros(0))


def test_round_with_no_digits_gives_an_integer():
    whole, same = ib.kernel(lambda x: (round(x[0]), round(x[0], 0)))(ib.asarray([2.5]))
    assert (whole.dtype, whole.item(), same.dtype, same.item()) == (ib.int64, 2, ib.float32, 2.0)


def test_a_kernel_returns_from_a_loop_or_a_branch(device):
    @ib.kernel
    def guarded(x, n):
        if n == 0:
            return
        for i in range(len(x)):
            x[i] += n

    x = ib.arange(9.0, device=device)
    assert [ib.kernel(first_above)(x, least).item() for least in (3.5, 20.0)] == [4, -1]
    guarded(x, 0)
    guarded(x, 2)
    assert x.tolist() == list(range(2, 11))


@ib.kernel
def product(x):
    total = 1.0
    for i in range(len(x)):
        total *= x[i]
    return total


@pytest.mark.parametrize("size", [0, 1, 300, 5000])
def test_a_product_follows_the_tree(device, size):
    x = np.random.default_rng(size).uniform(0.9, 1.1, size).astype(np.float32)
    leaves = np.concatenate([x, np.ones(8192 - size, np.float32)])
    while len(leaves) > 1:
        leaves = leaves[::2] * leaves[1::2]
    own = ib.asarray(x, device=device)
    assert_same_bits(product(own), leaves[0])
    assert_same_bits(product(own), ib.prod(own))
    assert size < 300 or "  parallel" in product.explain(own)


def test_a_product_in_a_time_loop_keeps_its_order():
    @ib.kernel
    def grows(x):
        total = 1
        for _ in range(2):
            for i in range(len(x)):
                x[i] += 2
            for i in range(len(x)):
                total = x[i] * total
        return total

    assert grows(ib.full(70, -3, device="interp")).item() == 1


def test_a_field_is_reduced_into_like_a_variable(device):
    @ib.kernel
    def tally(x):
        body = Body(0.0)
        for i in range(len(x)):
            body.place += x[i]
        return body

    x = np.random.default_rng(0).normal(size=300).astype(np.float32)
    body = tally(ib.asarray(x, device=device))
    assert type(body) is Body
    assert_same_bits(body.place, reference.tree_sum(x))
