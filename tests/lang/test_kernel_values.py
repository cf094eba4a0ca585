"""What Python's numbers, variables and constants mean inside a kernel."""

import collections
import dataclasses
import types

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib


def test_python_floats_keep_64_bits_through_branches_and_loops(device):
    def weights(x, dt, out):
        for i in range(len(x)):
            w, t = 0.1, dt
            if x[i] > 2:
                w = 1e300
            elif x[i] > 1:
                w = 0.3
            for _ in range(i):
                t += dt
            out[i] = x[i] * w * (0.7 if i % 2 else 1e-60) + x[i] * t

    x, expected = np.linspace(0, 3, 40), np.zeros(40)
    out = ib.zeros(40, dtype=ib.float64, device=device)
    ib.kernel(weights)(ib.asarray(x, device=device), 0.1, out)
    weights(x, 0.1, expected)
    assert_same_bits(out, expected)


def test_a_choice_of_two_literals_needs_no_float64():
    @ib.kernel
    def damp(x):
        for i in range(len(x)):
            x[i] *= 0.1 if x[i] > 0 else 0.2

    x = ib.asarray([3.0, -3.0])
    assert "f64" not in damp.source("ir", x)
    damp(x)
    assert_same_bits(x, np.float32([3, -3]) * np.float32([0.1, 0.2]))


@pytest.mark.parametrize(("dtype", "zero"), [(ib.uint8, 0), (ib.float16, 0.0)])
def test_a_variable_from_a_python_number_is_never_narrow(dtype, zero):
    @ib.kernel
    def sums(x, out):
        for i in range(1):
            looped, unrolled, restarted = zero, zero, zero
            for j in range(len(x)):
                looped += x[j]
                if j == 0:
                    restarted = x[j]
                else:
                    restarted += x[j]
            for j in ib.unrolled(range(13)):
                unrolled += x[j]
            out[i, 0], out[i, 1], out[i, 2] = looped, unrolled, restarted

    out = ib.zeros((1, 3))
    sums(ib.full(13, 201, dtype=dtype), out)
    assert out.tolist() == [[2613] * 3]


def test_a_variable_can_start_past_int64():
    @ib.kernel
    def fnv(x):
        h, j = 0xCBF29CE484222325, 0
        while j < len(x):
            h = (h ^ x[j]) * 0x100000001B3
            j += 1
        return h

    assert fnv(ib.asarray([ord("a")], dtype=ib.uint8)).item() == 0xAF63DC4C8601EC8C


def test_a_changed_constant_is_noticed():
    settings, items, table, weights = types.SimpleNamespace(dt=1.0), [1.0], {"a": 1.0}, np.ones(1)

    @ib.kernel
    def read(out):
        out[0] = settings.dt + items[0] + table["a"] + weights[0]

    out = ib.zeros(1)
    changes = [(vars(settings), "dt"), (items, 0), (table, "a"), (weights, 0)]
    for count, (owner, key) in enumerate(changes):
        read(out)
        assert out.item() == 4 + count
        owner[key] = 2.0
    read(out)
    assert out.item() == 8


def test_a_changed_set_is_noticed():
    chosen = {1}

    @ib.kernel
    def read(out):
        out[0] = 2 in chosen

    out = ib.zeros(1)
    read(out)
    assert out.item() == 0
    chosen.add(2)
    read(out)
    assert out.item() == 1


def test_equal_constants_that_mean_different_things_do_not_share_a_kernel():
    @ib.kernel
    def read(settings, out):
        out[0] = settings.dt

    step = dataclasses.make_dataclass("Step", ["dt"], frozen=True)
    first, second = collections.namedtuple("First", "dt dx"), collections.namedtuple("Second", "dx dt")
    out = ib.zeros(1)
    for settings in (first(1.0, 2.0), second(1.0, 2.0), step(0.0), step(-0.0)):
        read(settings, out)
        assert_same_bits(out, np.float32([settings.dt]))


def test_everyday_python(device):
    def everyday(x, scale, out):
        for i in range(len(x)):
            for j in reversed(range(len(x[i]))):
                out[i] = out[i] * 2 + x[i][j]
            for j in reversed(range(1, 8, 3)):
                out[i] = out[i] * 2 + j
            if 3 in (2, 3) and scale is not None:
                out[i] += scale if i > 0 else 2**-2

    x, expected = np.arange(12.0).reshape(3, 4), np.zeros(3)
    out = ib.asarray(expected, device=device)
    ib.kernel(everyday)(ib.asarray(x, device=device), ib.asarray(5.0, device=device), out)
    everyday(x, 5.0, expected)
    assert_same_bits(out, expected)


def test_a_chain_of_wrapped_indices_takes_linear_code():
    @ib.kernel
    def around(x, steps: ib.Static, out):
        for i in range(len(x)):
            j = i
            for _ in ib.unrolled(range(steps)):
                j = (j + 1) % len(x)
                out[i] += x[j]

    x, out = ib.arange(40), ib.zeros(40, dtype=ib.int64)
    assert len(around.source("ir", x, 64, out)) < 2.2 * len(around.source("ir", x, 32, out))
    around(x, 6, out)
    assert out.tolist() == [sum((i + j) % 40 for j in range(1, 7)) for i in range(40)]
