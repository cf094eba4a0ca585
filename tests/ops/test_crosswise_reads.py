"""Work whose order runs across memory, or that many threads count at once. Each has a strategy of its own."""

import numpy as np
import pytest
from oracles import orders, products
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes

import isobit as ib


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("shape", [(64, 300), (65, 257), (1001, 19), (255, 130)], ids=str)
def test_the_sum_of_a_transpose_has_its_row_major_order(device, shape):
    x = mixed_magnitudes(np.random.default_rng(0), shape)
    assert_same_bits(ib.sum(ib.asarray(x, device=device).T), orders.total(x.T.ravel(), 0)[0])


@pytest.mark.exhaustive_on_opencl
def test_transposed_reductions_of_other_kinds(device):
    rng = np.random.default_rng(1)
    x = mixed_magnitudes(rng, (3, 77, 90), np.float64)
    own = ib.asarray(x, device=device)
    assert_same_bits(ib.sum(own.mT * 3, axis=(1, 2)), orders.total((x.mT * 3).reshape(3, -1), 1)[:, 0])
    assert_same_bits(ib.sum(own.mT), orders.total(x.mT.ravel(), 0)[0])
    assert_same_bits(ib.sum(own.T), orders.total(x.T.ravel(), 0)[0])
    turns = np.exp(1j * rng.standard_normal((131, 129))).astype(np.complex64)
    assert_same_bits(ib.prod(ib.asarray(turns, device=device).T), orders.prod(turns.T.ravel()))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 3000), np.float64), ((37, 65), np.float64), ((5, 1028), np.float32), ((3, 520), BFLOAT16)]
)
def test_long_vecdots(device, shape, dtype):
    a, b = mixed_magnitudes(np.random.default_rng(2), (2, *shape), dtype)
    expected = np.stack([products.matmul(x[None], y[:, None])[0, 0] for x, y in zip(a, b, strict=True)])
    assert_same_bits(ib.vecdot(ib.asarray(a, device=device), ib.asarray(b, device=device)), expected)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("bins", "dtype"), [(2, bool), (256, np.uint8), (1025, np.int16), (20_000, int), (70_000, int)]
)
def test_bincount(device, bins, dtype):
    x = np.random.default_rng(3).integers(0, bins, 20_011).astype(dtype)
    x[5000:9000] = x[0]
    assert_same_bits(ib.bincount(ib.asarray(x, device=device)[::-1], minlength=3), np.bincount(x, minlength=3))
