import hashlib

import numpy as np
import pytest
from support.arrays import DTYPES, assert_same_bits, edge_values

import isobit as ib


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_data_comes_back_unchanged(all_devices, dtype):
    data = edge_values(dtype)
    x = ib.asarray(data)
    for device in all_devices:
        x = x.to_device(device)
        assert x.device == device
        assert_same_bits(x, data)
        assert ib.digest(x) == hashlib.sha256(data.tobytes()).hexdigest()


def test_digest_is_of_the_row_major_bytes(device):
    data = np.arange(6, dtype=np.int32).reshape(2, 3)
    x = ib.asarray(data, device=device)
    assert ib.digest(x.T) == hashlib.sha256(data.T.tobytes()).hexdigest()
    assert ib.digest(x[:0]) == hashlib.sha256(b"").hexdigest()
    assert ib.digest(x[1, 1]) == hashlib.sha256(data[1, 1].tobytes()).hexdigest()


def test_asarray_takes_a_snapshot(device):
    data = np.ones(4, np.float32)
    doubled = ib.asarray(data, device=device) * 2
    data[:] = 7
    assert doubled.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, np.array(True)),
        ([1, True], np.int64([1, 1])),
        ([[1, 2.5]], np.float32([[1, 2.5]])),
        ([], np.float32([])),
        (((), ()), np.float32([[], []])),
        (range(3), np.int64([0, 1, 2])),
        (np.float64(0.1), np.array(0.1)),
        ([np.float64(0.1)], np.array([0.1])),
        ([np.int8([1, 2]), np.int8([3, 4])], np.int8([[1, 2], [3, 4]])),
        (np.array([1, 2], ">i4"), np.int32([1, 2])),
        (np.arange(6).reshape(2, 3).T[::-1], np.int64([[2, 5], [1, 4], [0, 3]])),
        (np.uint8([0, 1, 2]).view(bool), np.array([False, True, True])),
    ],
)
def test_asarray_of_python_and_numpy_values(value, expected):
    assert_same_bits(ib.asarray(value), expected)


def test_python_numbers_round_once():
    assert ib.asarray(1 + 2**-11 + 2**-40, dtype=ib.float16).item() == 1 + 2**-10
    assert ib.asarray(2**60 + 2**36 + 1, dtype=ib.float32).item() == 2**60 + 2**37
    assert ib.asarray(2**64 - 1, dtype=ib.uint64).item() == 2**64 - 1


def test_a_numpy_view_is_read_only_and_outlives_the_array():
    view = np.asarray(ib.arange(5) * 2)
    ib.eval(ib.arange(5) * 3)
    assert view.tolist() == [0, 2, 4, 6, 8]
    assert not view.flags.writeable
    assert np.array(ib.arange(5)).flags.writeable


def test_filled_arrays(device):
    assert_same_bits(ib.zeros((2, 3), device=device), np.zeros((2, 3), np.float32))
    assert_same_bits(ib.full(3, -7, device=device), np.full(3, -7))
    like = ib.ones_like(ib.empty(2, dtype=ib.bool, device=device))
    assert like.device == device
    assert_same_bits(like, np.ones(2, bool))
    assert_same_bits(ib.eye(3, 4, k=1, device=device), np.eye(3, 4, 1, np.float32))


def test_ranges(device):
    for arguments in [(5,), (2, 11, 3), (10, -3, -4), (3, 3), (3, 0), (-(2**63), 2**63 - 1, 2**62)]:
        assert ib.arange(*arguments, device=device).tolist() == list(range(*arguments))
    assert ib.arange(2**64 - 2, 2**64 - 1, dtype=ib.uint64, device=device).tolist() == [2**64 - 2]
    assert_same_bits(ib.arange(0, 50, 0.5, device=device), np.arange(0, 50, 0.5, np.float32))
    assert_same_bits(ib.linspace(-1, 0.3, 70_001, dtype=ib.float64, device=device), np.linspace(-1, 0.3, 70_001))
    assert_same_bits(ib.linspace(0, 1, 4, endpoint=False, device=device), np.float32([0, 0.25, 0.5, 0.75]))
    assert ib.arange(0, 10**20, 4 * 10**19, dtype=ib.float64, device=device).tolist() == [0, 4e19, 8e19]
    assert_same_bits(ib.linspace(2, -1j, 3, device=device), np.complex64([2, 1 - 0.5j, -1j]))
    assert ib.linspace(2, 3, 1, device=device).tolist() == [2]


def test_a_fill_value_may_be_an_array_of_no_axes(device):
    total = ib.sum(ib.asarray([0.5, 1.0], dtype=ib.float64, device=device))
    filled = ib.full((2, 1), total)
    assert (filled.tolist(), filled.dtype, filled.device) == ([[1.5], [1.5]], ib.float64, device)
    assert_same_bits(ib.full(2, total, dtype=ib.int8, device="cpu"), np.int8([1, 1]))
    assert_same_bits(ib.full_like(ib.zeros(2), total), np.float32([1.5, 1.5]))
    assert_same_bits(ib.full(2, np.array(0.1), device=device), [0.1, 0.1])
    with pytest.raises(ValueError, match=r"full: the value is an array of shape \(2,\)"):
        ib.full(2, ib.ones(2))


def test_a_fill_value_in_shared_memory_is_read_at_the_call():
    value = np.array(1.0)
    filled = ib.full(2, ib.from_dlpack(value))
    value[...] = 2
    assert filled.tolist() == [1, 1]


class GivesMasked:
    def __array__(self, dtype=None, copy=None):
        return np.ma.array([0, 1], mask=[False, True])


@pytest.mark.parametrize(
    "take",
    [
        ib.asarray,
        ib.from_dlpack,
        lambda masked: ib.asarray(masked, copy=False),
        lambda masked: ib.asarray([[masked, masked]]),
        lambda masked: ib.asarray([1.0, masked[1]]),
        lambda masked: ib.asarray(GivesMasked()),
        lambda masked: ib.full(2, masked[1]),
        lambda masked: ib.ones(2).at[:].set(masked),
        lambda masked: ib.ones(2)[masked],
        lambda masked: ib.ones(2)[masked > 0],
        lambda masked: ib.ones(2)[masked[1:].reshape(())],
        lambda masked: ib.take(ib.ones(2), masked),
    ],
)
def test_a_masked_array_is_refused(take):
    with pytest.raises(TypeError, match="a masked array would lose its mask"):
        take(np.ma.array([0, 1], mask=[False, True]))


@pytest.mark.parametrize(
    ("shape", "before", "mask"),
    [((3,), (), (0,)), ((3, 4), (), (0,)), ((3, 4), (), (0, 4)), ((3, 4), (), (3, 0)), ((3, 4), (slice(None),), (0,))],
)
def test_a_mask_of_no_elements_selects_nothing(shape, before, mask):
    x, key = ib.ones(shape), (*before, ib.zeros(mask, dtype=ib.bool))
    assert x[key].shape == np.ones(shape)[(*before, np.zeros(mask, bool))].shape
    x[key] = 5
    assert_same_bits(x, np.ones(shape, np.float32))
    with pytest.raises(IndexError, match="does not match"):
        x[ib.zeros(2, dtype=ib.bool)]
