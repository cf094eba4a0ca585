"""Fusion through a join of two halves, and through a gather of a few elements."""

import numpy as np
import pytest
from support.arrays import BFLOAT16, DTYPES, assert_same_bits, random_values

import isobit as ib


def stored(x):
    ib.eval(x)
    return x


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_joined_halves_keep_their_bits(device, dtype):
    x = random_values(np.random.default_rng(0), (3, 4, 16), dtype, 0.5)
    own = ib.asarray(x, device=device)
    for join in (
        lambda xp, x: xp.concat([x[..., 8:], x[::-1, :, :8]], axis=-1),
        lambda xp, x: xp.stack([x[0], xp.broadcast_to(x[1, 0, 0], (4, 16))], axis=1),
        lambda xp, x: xp.roll(x, 2, axis=1),
    ):
        joined = join(ib, ib.where(ib.ones((), dtype=ib.bool, device=device), own, own))
        assert not ib.explain(joined).routines
        assert joined.strides == ib.zeros(joined.shape).strides
        assert_same_bits(joined, join(np, x))


def test_long_stored_or_costly_halves_are_computed_into_their_places():
    x = ib.asarray(np.ones((4, 512), np.float32))
    assert ib.explain(ib.concat([-x, x], axis=1)).routines == ["concat"]
    assert ib.explain(ib.concat([x[:, :128], x[:, :128]], axis=1)).routines == ["concat"]
    assert ib.explain(ib.concat([ib.sin(x[:, :8]), ib.tan(x[:, :8])], axis=1)).routines == ["concat"]


def test_a_join_reads_shared_memory_at_its_call():
    x = np.arange(16, dtype=np.float32)
    shared = ib.from_dlpack(x)
    joined = ib.concat([shared[8:], ib.zeros(8)])
    x[:] = 0
    assert joined.tolist() == [*range(8, 16), *[0] * 8]


def test_a_rotary_embedding_is_one_kernel_after_its_matmul(device):
    rng = np.random.default_rng(1)
    x, w, cos, sin = (
        ib.asarray(rng.standard_normal(shape).astype(BFLOAT16), device=device)
        for shape in ((10, 8), (8, 48), (5, 16), (5, 16))
    )

    def rotated(keep):
        q = ib.permute_dims(ib.reshape(keep(x @ w), (2, 5, 3, 16)), (0, 2, 1, 3))
        return q * cos + keep(ib.concat([keep(-q[..., 8:]), q[..., :8]], axis=-1)) * sin

    fused = rotated(lambda y: y)
    assert [kernel.name.startswith("matmul") for kernel in ib.explain(fused).kernels] == [True, False]
    assert not ib.explain(fused).routines
    assert_same_bits(fused, rotated(stored))


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (lambda x: ib.nn.log_softmax(ib.astype(x, ib.float32)), 1),
        (lambda x: ib.where(x > 0, -x, x[::-1, ::-1]), 1),
        (lambda x: ib.exp(x.T) * 2, 0),
        (lambda x: (x + x[0])[1:, ::-2], 1),
        (lambda x: ib.reshape(x + x[:, :1], (4, 450)), 1),
        (lambda x: ib.broadcast_to(x[:, :1], x.shape) + ib.zeros_like(x), 1),
        (lambda x: x * ib.arange(600, device=x.device), 1),
    ],
)
def test_a_few_elements_of_a_pending_array_are_those_of_the_stored_one(device, make, axis):
    rng = np.random.default_rng(2)
    x = ib.asarray(random_values(rng, (3, 600), BFLOAT16, 0.002), device=device)
    whole = np.asarray(make(x))
    for rows in (1, whole.shape[1 - axis]):
        indices = rng.integers(-whole.shape[axis], whole.shape[axis], (rows, 2) if axis else (2, rows))
        taken = ib.take_along_axis(make(x), ib.asarray(indices, device=device), axis)
        assert_same_bits(taken, np.take_along_axis(whole, indices, axis))


def test_a_loss_stores_no_matrix_but_its_logits():
    rng = np.random.default_rng(3)
    x, w = (ib.asarray(rng.standard_normal(shape).astype(BFLOAT16)) for shape in ((8, 16), (16, 512)))
    targets = ib.asarray(rng.integers(0, 512, (8, 1)))
    loss = ib.take_along_axis(ib.nn.log_softmax(ib.astype(x @ w, ib.float32)), targets, 1)
    product, rows = (kernel for kernel in ib.explain(loss).kernels if kernel.name != "check")
    assert (product.name, product.outputs) == ("matmul_astype", 1)
    assert "gather" in rows.name
    assert rows.outputs == 1


def test_a_few_elements_of_a_pending_array_are_checked_as_before(device):
    x = ib.asarray(np.ones((2, 256), np.float32), device=device)
    good, bad = (ib.asarray([[0], [index]], device=device) for index in (1, 256))
    for pending in (x + x[::-1], ib.zeros_like(x) + 1):
        with pytest.raises(IndexError, match="take_along_axis: 256 is out of range for axis 1 of size 256"):
            ib.take_along_axis(pending, bad, 1).tolist()
    with pytest.raises(IndexError, match="256 is out of range for axis 0 of size 2"):
        ib.take_along_axis(x + x[bad[:, 0]], good + 300, 1).tolist()
