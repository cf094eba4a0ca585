"""concat, stack, roll, flip, repeat, tile, tril and triu."""

import numpy as np
import pytest
from support.arrays import DTYPES, assert_same_bits, random_values

import isobit as ib

CASES = [
    lambda xp, x: xp.concat([x, x[:, :0], x[:, ::-2]], axis=1),
    lambda xp, x: xp.concat([x.T, x[0]], axis=None),
    lambda xp, x: xp.concat([x[:0], x[:0]]),
    lambda xp, x: xp.stack([x, xp.zeros_like(x), x[::-1]], axis=-1),
    lambda xp, x: xp.stack([x[0, 0, 0]]),
    lambda xp, x: xp.roll(x, 7),
    lambda xp, x: xp.roll(x, (-1, 9, 4), axis=(0, 2, 1)),
    lambda xp, x: xp.roll(x[:0], 2, axis=(0, 1)),
    lambda xp, x: xp.flip(x),
    lambda xp, x: xp.flip(x, axis=(0, -1)),
    lambda xp, x: xp.repeat(x, 2),
    lambda xp, x: xp.repeat(x, 3, axis=1),
    lambda xp, x: xp.repeat(x, 0, axis=1),
    lambda xp, x: xp.repeat(x, xp.asarray([2, 0, 3]), axis=0),
    lambda xp, x: xp.repeat(x, xp.asarray([2]), axis=-1),
    lambda xp, x: xp.tile(x, (2, 3)),
    lambda xp, x: xp.tile(x[0], (2, 1, 0, 2)),
    lambda xp, x: xp.tril(x),
    lambda xp, x: xp.triu(x.T, k=-1),
]


def check(device, dtype):
    x = random_values(np.random.default_rng(0), (3, 4, 5), dtype, 0.5)
    for number, case in enumerate(CASES):
        assert_same_bits(case(ib, ib.asarray(x, device=device)), case(np, x), f"case {number}")


@pytest.mark.slow_on_opencl
def test_they_equal_numpys(device):
    check(device, np.dtype("float32"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits(dtype):
    check("interp", dtype)


def test_concat_computes_its_parts_in_place(device):
    x = ib.asarray(np.arange(70_001, dtype=np.int32), device=device)
    before = ib.stats().allocated_bytes
    joined = ib.concat([x * 2, ib.ones(3, dtype=ib.int8, device=device), -x])
    ib.eval(joined)
    assert ib.stats().allocated_bytes - before == 4 * joined.size
    assert_same_bits(joined, np.concatenate([np.asarray(x) * 2, np.ones(3, np.int8), -np.asarray(x)]))


def test_many_parts():
    assert ib.stack([ib.asarray(i) + 1 for i in range(500)]).tolist() == list(range(1, 501))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ib.concat([]), "concat: needs at least one array"),
        (lambda x: ib.concat([x, x.T]), r"concat: the shapes \(2, 3\) and \(3, 2\) differ"),
        (lambda x: ib.concat([x, x[0]], axis=1), r"concat: the shapes \(2, 3\) and \(3,\) differ"),
        (lambda x: ib.stack([x, x[0]]), r"stack: the shapes \(2, 3\) and \(3,\) differ"),
        (lambda x: ib.roll(x, (1, 2)), r"roll: the shifts \(1, 2\) need an axis each"),
        (lambda x: ib.repeat(x, -1), "repeat: cannot repeat -1 times"),
        (lambda x: ib.repeat(x, ib.asarray([1, -1]), axis=0), "repeat: no count may be negative"),
        (lambda x: ib.repeat(x, ib.asarray([1, 1]), axis=1), r"repeat: counts of shape \(2,\) do not fit"),
        (lambda x: ib.tile(x, (2**40, 2**40)), "tile: "),
        (lambda x: ib.tril(x[0]), r"tril: the shape \(3,\) has fewer than 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(ib.ones((2, 3)))
