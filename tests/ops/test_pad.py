import numpy as np
import pytest
from support.arrays import DTYPES, assert_same_bits, random_values

import isobit as ib

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_any_widths_give_numpys_elements(mode):
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 5):
        x = rng.standard_normal((2, size))
        for before, after in [(0, 0), (size - 1, size), (size + 1, 0), (1, 3 * size + 2), *rng.integers(0, 60, (3, 2))]:
            widths = ((1, 3), (before, after))
            assert_same_bits(ib.pad(ib.asarray(x, device="interp"), widths, mode), np.pad(x, widths, mode), widths)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    x = random_values(np.random.default_rng(1), (3, 4), dtype, 0.5)
    own = ib.asarray(x, device="interp")
    assert_same_bits(ib.pad(own.T, 2, "wrap"), np.pad(x.T, 2, "wrap"))
    assert_same_bits(ib.pad(own, 1, constant_values=(0, 1)), np.pad(x, 1, constant_values=(0, 1)))


@pytest.mark.parametrize(
    "given", [2, (2,), (1, 2), [[1, 2]], [[1], [2]], ((1, 2), (3, 0)), np.array([[1, 2], [3, 4]])], ids=repr
)
def test_the_ways_to_write_widths_and_values(given):
    x = np.arange(6.0).reshape(2, 3)
    assert_same_bits(
        ib.pad(ib.asarray(x, device="interp"), given, constant_values=given), np.pad(x, given, constant_values=given)
    )


def test_unusual_arguments():
    x = ib.reshape(ib.arange(2, device="interp"), (1, 2))
    assert ib.pad(x, {-1: (1, 0), 0: 0}, constant_values=ib.sum(x) + 6).tolist() == [[7, 0, 1]]
    assert ib.pad(x[:0, :0], 1, constant_values=((1, 2), (3, 4))).tolist() == [[3, 4], [3, 4]]
    assert ib.pad(x[:0], {1: 2}, "edge").shape == (0, 6)
    assert ib.pad(x[0, 1], 3).item() == 1
    assert ib.pad(x[0], 2**16, "reflect")[2**16 - 3 :][:2].tolist() == [1, 0]


def test_shared_memory_is_read_at_the_call():
    x = np.arange(3.0)
    padded = [ib.pad(ib.from_dlpack(x), width, "edge") for width in (0, 1)]
    x[:] = 7
    assert [each.tolist() for each in padded] == [[0, 1, 2], [0, 0, 1, 2, 2]]


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        ((-1,), {}, ValueError, r"the widths \(-1, -1\) must not be negative"),
        ((1.5,), {}, TypeError, "the widths must be integers, not 1.5"),
        (((1, 2, 3),), {}, ValueError, r"pad_width is \(1, 2, 3\); give a number, a pair"),
        (([(1, 1)] * 3,), {}, ValueError, r"there are 3 pairs of widths for the shape \(2, 0\)"),
        ((2**57,), {}, ValueError, "past the limit"),
        ((2**64,), {}, ValueError, "past the limit"),
        (({2: 1},), {}, ValueError, "axis 2 is out of range"),
        ((1, "circular"), {}, ValueError, "the mode is 'circular', but must be one of 'constant', 'edge'"),
        ((1, "edge"), {}, ValueError, r"axis 1 of the shape \(2, 0\) is empty"),
        ((0, "edge"), {"constant_values": 1}, ValueError, "only the mode 'constant' takes values"),
        ((1,), {"constant_values": "a"}, TypeError, "constant_values must be numbers, not 'a'"),
        ((1,), {"constant_values": [(1, 1)] * 3}, ValueError, "there are 3 pairs of values"),
    ],
)
def test_refusals(arguments, keywords, error, message):
    with pytest.raises(error, match=f"pad: .*{message}"):
        ib.pad(ib.ones((2, 0)), *arguments, **keywords)
