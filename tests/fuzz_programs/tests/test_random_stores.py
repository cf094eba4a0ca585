"""Random programs of lazy reads and stores, on arrays that share memory and are dropped at any time, beside NumPy."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib

SLICES = [slice(None), slice(None, None, -1), slice(1, None), slice(None, None, 2)]


class Twins(NamedTuple):
    own: object
    expected: object


class Walk:
    """Each move takes an array from the pool, and gives a new one."""

    def __init__(self, seed, side, device):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.side, self.device = side, device
        self.pool = [self.fresh(shape) for shape in [(side,), (side, side), (side, side)]]

    def fresh(self, shape):
        values = self.rng.integers(-self.side, self.side, shape, np.int32)
        return Twins(ib.asarray(values, device=self.device), values)

    def fitting(self, shape):
        """Often a view of the very array that it is stored to."""
        return self.random.choice(
            [each for each in self.pool if shape[-each.expected.ndim :] == each.expected.shape] or [self.fresh(shape)]
        )

    def key(self, x):
        own, expected = [], []
        for size in x.expected.shape[: self.random.randint(1, x.expected.ndim)]:
            if self.random.random() < 0.6:
                indices = self.fitting((self.side,))
                own.append(indices.own % size)
                expected.append(indices.expected % size)
            else:
                own.append(self.random.choice(SLICES if size > 1 else SLICES[:1]))
                expected.append(own[-1])
        return tuple(own), tuple(expected)

    def read(self, x):
        own, expected = self.key(x)
        return x.own[own], x.expected[expected]

    def store(self, x):
        own, expected = self.key(x)
        result = x.expected.copy()
        values = self.fitting(result[expected].shape)
        if self.random.random() < 0.5:
            result[expected] = values.expected
            return x.own.at[own].set(values.own), result
        np.add.at(result, expected, np.broadcast_to(values.expected, result[expected].shape).copy())
        return x.own.at[own].add(values.own), result

    def transpose(self, x):
        return (x.own.T, x.expected.T) if x.expected.ndim == 2 else (x.own[::-1], x.expected[::-1])

    def subtract(self, x):
        other = self.fitting(x.expected.shape)
        return x.own - other.own, x.expected - other.expected

    def level(self, x):
        return x.own - ib.max(x.own, axis=0, keepdims=True), x.expected - x.expected.max(0, keepdims=True)

    def sort(self, x):
        return ib.sort(x.own, axis=0), np.sort(x.expected, 0)

    def roll(self, x):
        return ib.roll(x.own, 1, axis=0), np.roll(x.expected, 1, 0)

    def step(self):
        moves = [self.read, self.transpose, self.subtract, self.level, self.sort, self.roll, *[self.store] * 4]
        place = self.random.randrange(len(self.pool))
        self.pool.append(Twins(*self.random.choice(moves)(self.pool[place])))
        if self.random.random() < 0.6:
            del self.pool[place]
        if self.random.random() < 0.1:
            ib.eval(self.random.choice(self.pool).own)


def check(seeds, side, device):
    for seed in seeds:
        walk = Walk(seed, side, device)
        for _ in range(20):
            walk.step()
        walk.random.shuffle(walk.pool)
        while walk.pool:
            assert_same_bits(*walk.pool.pop(), f"seed {seed}")


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_small_arrays(device):
    check(range(300), 4, device)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
def test_arrays_whose_scatters_sort(compiled_device):
    check(range(6), 270, compiled_device)
