import operator
import re

import numpy as np
import pytest

import isobit as ib

CASES = [
    (lambda x: x + ib.zeros(4), ValueError, "add: the shapes (2, 3) and (4,) do not broadcast"),
    (lambda x: operator.iadd(x[0], x), ValueError, "add: an in-place result of shape (2, 3)"),
    (
        lambda x: ib.reshape(x, (4, -1)),
        ValueError,
        "reshape: the 6 elements of shape (2, 3) do not make the shape (4, -1)",
    ),
    (lambda x: ib.reshape(x, (-1, -1)), ValueError, "only one size may be negative"),
    (lambda x: ib.broadcast_to(x, (3,)), ValueError, "(2, 3) does not broadcast to (3,)"),
    (lambda x: ib.squeeze(x, 0), ValueError, "axis 0 of shape (2, 3) has size 2"),
    (lambda x: x[0].mT, ValueError, "fewer than 2 dimensions"),
    (lambda x: x.view(ib.float64), ValueError, "12 bytes of float32, which do not divide into float64"),
    (lambda x: x.item(), ValueError, "shape (2, 3) is not a single value"),
    (lambda x: bool(x), ValueError, "not a single value"),
    (lambda x: x[::0], ValueError, "step"),
    (lambda x: ib.zeros((2, -1)), ValueError, "zeros: the shape (2, -1) has a negative size"),
    (lambda x: ib.zeros((2**40, 2**40)), ValueError, "past the limit"),
    (lambda x: ib.zeros((2**40, 1)) + ib.zeros(2**40), ValueError, "past the limit"),
    (lambda x: ib.zeros((1,) * 33), ValueError, "33 dimensions"),
    (lambda x: x[(None,) * 31], ValueError, "33 dimensions"),
    (lambda x: ib.arange(0, 5, 0), ValueError, "step must not be 0"),
    (lambda x: ib.arange(ib.inf), ValueError, "no finite length"),
    (lambda x: ib.arange(ib.nan), ValueError, "no finite length"),
    (lambda x: ib.linspace(0, 1, -1), ValueError, "negative"),
    (lambda x: ib.asarray([[1, 2], [3]]), ValueError, "differ in length along axis 1"),
    (lambda x: ib.asarray([1, [2]]), ValueError, "differ in length"),
    (lambda x: ib.asarray([0, 0], copy=False), ValueError, "without a copy"),
    (lambda x: ib.options(jit="sometimes"), ValueError, "not 'sometimes'"),
    (lambda x: ib.options(threads=0).__enter__(), ValueError, "threads must be at least 1, not 0"),
    (lambda x: ib.sum(x, axis=2), ib.AxisError, "sum: axis 2 is out of range for an array of 2 dimensions"),
    (lambda x: ib.max(x, axis=(0, -2)), ib.AxisError, "max: axis -2 is repeated"),
    (lambda x: ib.permute_dims(x, (0,)), ib.AxisError, "each of the 2 axes"),
    (lambda x: ib.expand_dims(x, axis=4), ib.AxisError, "axis 4"),
    (lambda x: x[0, 3], IndexError, "3 is out of range for axis 1 of size 3"),
    (lambda x: x[0, 0, 0], IndexError, "too many"),
    (lambda x: x[..., ...], IndexError, "one ellipsis"),
    (lambda x: x[0.5], IndexError, "not float"),
    (lambda x: x[True, 2], IndexError, "2 is out of range for axis 0"),
    (lambda x: -(x > 0), TypeError, "negative: does not take bool"),
    (lambda x: -(x[:0] > 0), TypeError, "negative: does not take bool"),
    (lambda x: x & 1, TypeError, "bitwise_and: does not take float32; cast to an integer dtype"),
    (lambda x: x * 1j < 1, TypeError, "less: does not take complex64; take real, imag or abs"),
    (lambda x: ib.max(x * 1j), TypeError, "max: does not take complex64"),
    (lambda x: ib.clip(x, 1j), TypeError, "clip: does not take complex64"),
    (lambda x: ib.astype(x * 1j, ib.float32), TypeError, "astype: "),
    (lambda x: ib.sum(x * 1j, dtype=ib.float32), TypeError, "sum: "),
    (lambda x: ib.asarray([1j], dtype=ib.float32), TypeError, "asarray: "),
    (lambda x: ib.linspace(0, 1j, 2, dtype=ib.float32), TypeError, "linspace: "),
    (lambda x: ib.full(2, 1j, dtype=ib.float32), TypeError, "full: "),
    (lambda x: float(x[0, 0] * 1j), TypeError, "complex"),
    (lambda x: operator.imul(x, 1j), TypeError, "complex64 cannot replace an array of float32"),
    (
        lambda x: ib.nn.gelu(x, approximate="sigmoid"),
        ValueError,
        "gelu: approximate is 'none' or 'tanh', not 'sigmoid'",
    ),
    (lambda x: ib.nn.gelu(x * 1j, approximate="tanh"), TypeError, "gelu"),
    (lambda x: ib.nn.silu([1.0]), TypeError, "silu: "),
    (lambda x: operator.itruediv(ib.arange(3), 2), TypeError, "float32 cannot replace an array of int64"),
    (lambda x: x + np.ones(3), TypeError, "convert it with isobit.asarray"),
    (lambda x: np.ones(3) + x, TypeError, "convert it with isobit.asarray"),
    (lambda x: x + "1", TypeError, "unsupported operand"),
    (lambda x: x == [1, 1, 1], TypeError, "equal: cannot mix an isobit array with list"),
    (lambda x: ib.astype(x, "float7"), TypeError, "astype: takes a dtype for dtype, not 'float7'"),
    (lambda x: ib.asarray([1], dtype=np.str_), TypeError, "asarray: takes a dtype for dtype, not <class 'numpy.str_'>"),
    (lambda x: ib.zeros(3, dtype=1), TypeError, "zeros: takes a dtype for dtype, not 1"),
    (lambda x: ib.arange(126.0, 131, dtype=ib.int8), OverflowError, "130 does not fit int8"),
    (lambda x: ib.asarray(np.zeros(2, "m8[s]")), TypeError, "timedelta64[s] is not supported"),
    (lambda x: ib.asarray("text"), TypeError, "is not supported"),
    (lambda x: ib.eval([x, "y"]), TypeError, "for arrays, not a list of Array and str items"),
    (lambda x: list(x[0, 0]), TypeError, "no axes"),
    (lambda x: ib.asarray([300], dtype=ib.int8), OverflowError, "300 does not fit int8"),
    (lambda x: ib.arange(300, dtype=ib.uint8), OverflowError, "299 does not fit uint8"),
    (lambda x: ib.full(2, ib.nan, dtype=ib.int32), OverflowError, "nan does not fit int32"),
    (lambda x: ib.zeros(2, device="tpu"), ib.DeviceError, "unknown device 'tpu'"),
    (lambda x: x.to_device("cpu:x"), ib.DeviceError, "unknown device 'cpu:x'"),
    (lambda x: ib.set_default_device("cuda:99"), ib.DeviceError, "device 'cuda:99' is not available: "),
    (lambda x: x + x.to_device("interp"), ib.DeviceError, "add: the operands are on cpu and interp"),
]


@pytest.mark.parametrize(("misuse", "error", "message"), CASES, ids=[case[2] for case in CASES])
def test_misuse_is_named_and_does_no_harm(misuse, error, message):
    x = ib.ones((2, 3))
    with pytest.raises(error, match=re.escape(message)):
        misuse(x)
    assert ib.sum(x).item() == 6
