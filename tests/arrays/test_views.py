import itertools

import numpy as np
import pytest
from support.arrays import assert_same_bits, random_values

import isobit as ib


def grid(*shape):
    data = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return ib.asarray(data), data


def test_views_compute_and_copy_nothing():
    x, data = grid(4, 6)
    before = ib.stats()
    views = [
        (x.T, data.T),
        (x[1:, ::-2], data[1:, ::-2]),
        (x[None, ..., 2], data[None, ..., 2]),
        (ib.broadcast_to(x[0], (3, 6)), np.broadcast_to(data[0], (3, 6))),
        (ib.reshape(x, (2, -1, 3)), data.reshape(2, -1, 3)),
        (ib.reshape(x.T, (2, 3, 4), copy=False), data.T.reshape(2, 3, 4)),
        (ib.reshape(x[::-1, ::-1], -1), data[::-1, ::-1].reshape(-1)),
        (ib.squeeze(ib.expand_dims(x, axis=(0, -1)), axis=0).mT, data[..., None].mT),
    ]
    for view, expected in views:
        assert_same_bits(view, expected)
    assert (ib.stats().launches, ib.stats().allocated_bytes) == (before.launches, before.allocated_bytes)


def test_slices_follow_python():
    x, data = grid(5)
    bounds = [None, -(10**30), -6, -5, -1, 0, 2, 5, 6, 10**30]
    for key in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 1, 2, 7, -1, -3, 10**30, -(10**30)])):
        assert x[key].tolist() == data.tolist()[key], key


def test_reshape_copies_only_when_it_must():
    x, data = grid(4, 6)
    assert_same_bits(ib.reshape(x.T, (4, 6)), data.T.reshape(4, 6))
    with pytest.raises(ValueError, match="reshape: no view turns"):
        ib.reshape(x.T, (4, 6), copy=False)


def test_a_unary_op_on_a_dense_view_keeps_the_strides():
    x, _ = grid(3, 4)
    assert ib.exp(x.T).strides == (x.T * 2).strides == (x.T + x.T).strides == (1, 4)
    assert ib.exp(x[1:]).strides == (4, 1)

    spread = ib.exp(ib.broadcast_to(x[0], (3, 4)))
    assert spread.strides == (0, 1)
    assert ib.explain(spread).kernels[0].shape == (4,)


def test_other_views_give_row_major_results_with_merged_axes():
    x, _ = grid(2, 3, 8)
    assert ib.exp(x[:, :, ::2]).strides == (12, 4, 1)
    assert ib.exp(x[::-1]).strides == (24, 8, 1)
    assert ib.explain(ib.exp(x[:, :, ::2])).kernels[0].shape == (24,)
    assert ib.explain(ib.exp(x[::-1])).kernels[0].shape == (2, 24)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((128, 256), "f4"), ((67, 131), "f4"), ((3, 40, 9), "i1"), ((70, 66), "i8")]
)
def test_transposed_operands(device, shape, dtype):
    rng = np.random.default_rng(0)
    a, b = (random_values(rng, each, np.dtype(dtype), edge_share=0) for each in (shape, shape[::-1]))
    result = ib.asarray(a, device=device) - ib.asarray(b, device=device).T
    assert ib.explain(result).kernels[0].launches[0].startswith("tiles") or min(shape[0], shape[-1]) < 8
    assert_same_bits(result, a - b.T)


@pytest.mark.parametrize(("shape", "dtype"), [((13, 1001, 7), "f4"), ((3, 5, 211, 21), "i2"), ((261, 253), "i1")])
def test_vectors_that_pass_the_ends_of_odd_rows(device, shape, dtype):
    rng = np.random.default_rng(0)
    shapes = [shape, tuple(size + 2 for size in shape), (shape[-2], 1)]
    arrays = [random_values(rng, each, np.dtype(dtype), edge_share=0) for each in shapes]

    def formula(whole, larger, column):
        return whole * column - larger[(slice(-2, 0, -1),) * len(shape)]

    assert_same_bits(formula(*(ib.asarray(each, device=device) for each in arrays)), formula(*arrays))


def test_iteration_and_numbers():
    x, data = grid(2, 3)
    assert len(x) == 2
    assert [row.tolist() for row in x] == data.tolist()
    assert (float(x[1, 2]), int(x[1, 2]), bool(x[0, 0])) == (5, 5, False)
    assert x[ib.asarray(1), np.int8(-1)].item() == 5
    assert f"{x[1, 2]:.2f}" == "5.00"
    assert repr(x[0]) == "Array([0., 1., 2.], dtype=float32, device='cpu')"
