import dataclasses
import re

import ml_dtypes
import numpy as np
import pytest

import isobit as ib
from isobit.testing import assert_same_bits


@dataclasses.dataclass
class State:
    x: object


def test_the_same_bits_pass_on_any_device_and_in_any_nest(device):
    data = np.float32([[np.nan, -0.0], [1, np.inf]])
    x = ib.asarray(data, device=device)
    assert_same_bits(x.T, data.T.astype(">f4"))
    assert_same_bits(
        {"a": (x, 1, None), "b": State([x[0, 1], "s"])}, {"b": State((data[0, 1], "s")), "a": [x, 1, None]}
    )
    assert_same_bits(ib.arange(2, device=device), [0, 1])
    assert_same_bits(x[:0], data[:0])


TINY = np.float32(1e-45)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (np.zeros(2), np.zeros((1, 2)), "the shape is (2,), and (1, 2) was expected"),
        (np.zeros(2, "i4"), np.zeros(2, "f4"), "the dtype is int32, and float32 was expected"),
        (
            np.float32([[0, 1], [2, 3]]),
            np.float32([[0, 1 + 3 * 2**-23], [2, 4]]),
            "2 of 4 elements differ; the first is at (0, 1), where 1.0 (0x3f800000) is not the expected "
            "1.0000004 (0x3f800003): they are 3 ULP apart",
        ),
        (-TINY, TINY, "they are 2 ULP apart"),
        (0.0, -0.0, "zeros of opposite signs"),
        (np.nan, -np.nan, "they are different NaNs"),
        (np.nan, 1.0, "only one is NaN"),
        (np.array(1, ml_dtypes.bfloat16), np.array(2, ml_dtypes.bfloat16), "they are 128 ULP apart"),
        (
            1 + 1j,
            1 + (1 + 2**-52) * 1j,
            "in the real parts, they are 0 ULP apart; in the imaginary parts, they are 1 ULP",
        ),
        (np.uint64(0), np.uint64(2**64 - 1), f"they are {2**64 - 1} apart"),
        ({"v": [1, State(2)]}, {"v": [1, State(3)]}, "in ['v'][1].x, 1 of 1 elements differ"),
        ({"a": 1}, {"b": 1}, "only actual has ['a']"),
        ([1], [1, 2], "there are 1 parts, and 2 were expected"),
        ([np.zeros(2), np.zeros(3)], np.zeros(2), "the other has parts that do not make one"),
        ([None], [np.zeros(2)], "in [0], there is None"),
        ({"a": 1}, np.zeros(1), "there is a dict, and a ndarray was expected"),
    ],
)
def test_a_difference_is_shown(actual, expected, message):
    with pytest.raises(AssertionError, match=f"^step 3: .*{re.escape(message)}"):
        assert_same_bits(actual, expected, "step 3")


def test_what_has_no_bits_is_refused():
    with pytest.raises(TypeError, match="cannot compare the bits"):
        assert_same_bits(object(), object())
    with pytest.raises(TypeError, match="masked"):
        assert_same_bits(np.ma.zeros(2), np.zeros(2))
