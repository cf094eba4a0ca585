"""The reductions other than sum and max."""

import numpy as np
import pytest
from oracles import orders
from oracles.reference import quiet, tree_sum
from support.arrays import (
    COMPLEX,
    DTYPES,
    FLOATS,
    assert_all_same_bits,
    assert_same_bits,
    mixed_magnitudes,
    random_values,
)

import isobit as ib

NAMES = ["sum", "prod", "min", "max", "argmin", "argmax", "all", "any", "count_nonzero", "mean", "var", "std"]
REDUCTIONS = [getattr(ib, name) for name in [*NAMES, "vector_norm"]]


@quiet
def cases(x, data, axis):
    wide = orders.widened(data)
    found = {
        "prod": (ib.prod(x, axis), orders.prod(data, axis)),
        "all": (ib.all(x, axis), np.all(wide, axis)),
        "any": (ib.any(x, axis), np.any(wide, axis)),
        "count_nonzero": (ib.count_nonzero(x, axis), np.count_nonzero(wide, axis)),
    }
    if data.dtype in COMPLEX:
        return found
    return found | {
        "min": (ib.min(x, axis), orders.extreme(data, axis, False)),
        "argmin": (ib.argmin(x, axis), wide.argmin(axis)),
        "argmax": (ib.argmax(x, axis), wide.argmax(axis)),
        "mean": (ib.mean(x, axis), orders.mean(data, axis)),
        "var": (ib.var(x, axis, correction=0.5), orders.var(data, axis, 0.5)),
        "vector_norm": (ib.vector_norm(x, axis), orders.vector_norm(data, axis)),
    }


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_every_dtype(device, dtype):
    data = random_values(np.random.default_rng(0), (24, 70), dtype, edge_share=0.01)
    for axis in (0, 1):
        assert_all_same_bits(cases(ib.asarray(data, device=device), data, axis))


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_every_length_up_to_300(device):
    for length in range(1, 301):
        data = mixed_magnitudes(np.random.default_rng(length), (3, length))
        assert_all_same_bits(cases(ib.asarray(data, device=device), data, 1))


@pytest.mark.parametrize(("shape", "axis"), [((2, 70_001), 1), ((9000, 5), 0), ((5, 4097), 1)])
@pytest.mark.exhaustive_on_opencl
def test_long_axes(any_device, shape, axis):
    data = (1 + np.random.default_rng(0).standard_normal(shape) / 64).astype(np.float32)
    assert_all_same_bits(cases(ib.asarray(data, device=any_device), data, axis))


@pytest.mark.exhaustive_on_opencl
def test_several_fields_cross_launches(device):
    data = (1 + np.random.default_rng(0).standard_normal(70_001) / 64).astype(np.float32)
    x = ib.asarray(data, device=device)
    assert_all_same_bits({"prod": (ib.prod(x), orders.prod(data)), "argmax": (ib.argmax(x), data.argmax())})


@pytest.mark.exhaustive_on_opencl
def test_several_axes_of_a_view(device):
    data = np.random.default_rng(0).integers(-9, 9, (6, 5, 8)).astype(np.float32) / 7
    x, view = ib.permute_dims(ib.asarray(data, device=device), (2, 0, 1))[::-1], data.transpose(2, 0, 1)[::-1]
    flat = view.transpose(1, 0, 2).reshape(6, -1)
    assert_all_same_bits(
        {
            "argmax": (ib.argmax(x, (2, 0), keepdims=True), flat.argmax(1).reshape(1, 6, 1)),
            "argmin of all": (ib.argmin(x), view.argmin()),
            "std": (ib.std(x, (0, 2)), orders.std(flat)),
            "prod": (ib.prod(x + 2, (0, 2)), orders.prod(flat + 2)),
        }
    )


@pytest.mark.exhaustive_on_opencl
def test_ties_zeros_and_nan(device):
    nan, inf = np.nan, np.inf
    data = np.float32([[0.0, -0.0, 0.0], [-0.0, 0.0, -0.0], [1, nan, -nan], [-inf, -inf, -inf], [inf, 2, inf]])
    x = ib.asarray(data, device=device)
    assert_all_same_bits(
        {
            "argmax": (ib.argmax(x, 1), np.int64([0, 0, 1, 0, 0])),
            "argmin": (ib.argmin(x, 1), np.int64([0, 0, 1, 0, 1])),
            "min": (ib.min(x, 1), np.float32([-0.0, -0.0, nan, -inf, 2])),
            "prod": (ib.prod(x, 1), np.float32([-0.0, 0.0, nan, -inf, inf])),
        }
    )


@pytest.mark.exhaustive_on_opencl
def test_a_product_neither_overflows_nor_underflows_on_the_way(device):
    def prod(values):
        return ib.prod(ib.asarray(np.float32(values), device=device)).item()

    assert prod(np.arange(0, 50, 0.5)) == 0
    assert prod([2.0**127] * 500 + [2.0**-149] * 400 + [2.0**-100] * 39) == 1
    assert prod([2.0**-100, 1.5 * 2.0**-49]) == 2.0**-148
    assert ib.prod(ib.ones(10**6, device=device)).item() == 1


def test_a_complex_product_pads_with_nothing():
    z = np.complex64([complex(np.inf, -0.0)])
    assert_same_bits(ib.prod(ib.asarray(z)), z[0])


def test_complex_statistics():
    z = random_values(np.random.default_rng(0), 100, COMPLEX[0], edge_share=0)
    centre = np.complex64(complex(orders.mean(z.real), orders.mean(z.imag)))
    x, away = ib.asarray(z), z - centre
    assert_same_bits(ib.mean(x), centre)
    assert_same_bits(ib.var(x), tree_sum(away.real**2 + away.imag**2) / np.float32(100))
    assert_same_bits(ib.vector_norm(x), np.sqrt(tree_sum(z.real**2 + z.imag**2)))


def test_norms_of_other_orders():
    x = ib.asarray([3.0, 0, -4])
    expected = {0: 2, 1: 7, 2: 5, ib.inf: 4, -ib.inf: 0, -1: 0}
    assert {order: ib.vector_norm(x, ord=order).item() for order in expected} == expected
    assert_same_bits(ib.vector_norm(x, ord=3), ib.sum(abs(x) ** 3) ** (1 / 3))


def test_dtype():
    x = ib.asarray([100, 100, 1], dtype=ib.int8)
    assert (ib.prod(x).item(), ib.prod(x, dtype=ib.int8).item()) == (10_000, 16)
    assert (ib.mean(x).dtype, ib.var(x, dtype=ib.float64).item()) == (ib.float32, 2178)
    assert ib.argmin(x, dtype=ib.uint8).dtype == ib.count_nonzero(x, dtype=ib.uint8).dtype == ib.uint8
    for dtype in FLOATS:
        assert np.asarray(ib.std(ib.asarray(np.ones(3, dtype)))).dtype == dtype


def test_empty_reductions_follow_numpy(device):
    x = ib.zeros((0, 2), device=device)
    expected = {"prod": 1, "all": True, "any": False, "count_nonzero": 0, "vector_norm": 0}
    assert {name: getattr(ib, name)(x, 0).tolist() for name in expected} == {k: [v, v] for k, v in expected.items()}
    for undefined in (ib.mean(x, 0), ib.var(x, 0), ib.std(ib.ones((1, 2), device=device), 0, correction=1)):
        assert_same_bits(undefined, np.float32([np.nan, np.nan]))
    assert {reduce(x, 1).shape for reduce in REDUCTIONS} == {(0,)}
    for name in ("min", "argmin", "argmax"):
        with pytest.raises(ValueError, match=rf"{name}: an array of shape \(0, 2\) is empty"):
            getattr(ib, name)(x, 0)


@pytest.mark.parametrize("reduce", REDUCTIONS, ids=lambda reduce: reduce.__name__)
def test_bad_axes_are_named(reduce):
    x = ib.ones((2, 3))
    assert reduce(x, keepdims=True).shape == (1, 1)
    assert reduce(x, ()).shape == (2, 3)
    with pytest.raises(ValueError, match=rf"^{reduce.__name__}: .*repeated"):
        reduce(x, (1, -1))
    with pytest.raises(IndexError, match=rf"^{reduce.__name__}: axis 2"):
        reduce(x, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ib.mean(x, dtype=ib.int32), TypeError, "mean: computes in floats, not in int32"),
        (lambda x: ib.prod(x, dtype=ib.bool), TypeError, "prod: cannot accumulate in bool"),
        (lambda x: ib.argmax(x * 1j), TypeError, "argmax: does not take complex64"),
        (lambda x: ib.argmax(x, dtype=ib.int8), OverflowError, "argmax: the result can be 299"),
        (lambda x: ib.count_nonzero(x, dtype=ib.float32), TypeError, "count_nonzero: gives integers"),
        (lambda x: ib.all(x, dtype=ib.int8), TypeError, "all: gives bool"),
        (lambda x: ib.var(x, correction=ib.nan), ValueError, "var: the correction is NaN"),
        (lambda x: ib.vector_norm(x, ord=ib.nan), ValueError, "vector_norm: ord is NaN"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(ib.ones(300))
