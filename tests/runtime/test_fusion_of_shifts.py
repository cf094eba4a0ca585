"""`roll`, `pad` and `concat` fuse into what reads them."""

import numpy as np
import pytest
from oracles import orders
from support.arrays import BFLOAT16, BOOL, COMPLEX, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def periodic(xp, u):
    first, *others = (xp.roll(u, shift, axis) for axis in range(u.ndim) for shift in (1, -1))
    return u + 0.125 * (sum(others, first) - 2 * u.ndim * u)


def of_slices(p):
    inner = [slice(1, -1)] * p.ndim
    sides = (slice(2, None), slice(-2))
    first, *others = (p[(*inner[:axis], side, *inner[axis + 1 :])] for axis in range(p.ndim) for side in sides)
    return p[tuple(inner)] + 0.125 * (sum(others, first) - 2 * p.ndim * p[tuple(inner)])


def with_halo(xp, u):
    for axis in range(u.ndim):
        ends = [u[(*[slice(None)] * axis, end)] for end in (slice(-1, None), slice(1))]
        u = xp.concat([ends[0], u, ends[1]], axis=axis)
    return u


def kernel_count(x):
    explanation = ib.explain(x)
    return len(explanation.kernels) + len(explanation.ops)


def check_one_kernel(device, function, *arrays):
    result = function(ib, *(ib.asarray(x, device=device) for x in arrays))
    assert kernel_count(result) == 1, ib.explain(result)
    assert_same_bits(result, function(np, *arrays))


def field(shape, dtype=np.float32):
    return mixed_magnitudes(np.random.default_rng(0), shape, dtype)


# A GPU takes vectors from 2,048 elements on, and lets them run into the next row where the width is odd.
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("shape", [(1,), (2500,), (3, 2), (36, 64), (37, 67), (9, 10, 28)], ids=str)
def test_a_periodic_stencil_is_one_kernel(device, shape):
    check_one_kernel(device, periodic, field(shape))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("mode", "shape"), [*zip(MODES, [(9, 10, 28), (37, 67), (36, 64), (2500,), (5, 6, 7)], strict=True)], ids=str
)
def test_a_stencil_of_a_padded_array_is_one_kernel(device, mode, shape):
    check_one_kernel(device, lambda xp, u: of_slices(xp.pad(u, 1, mode)), field(shape))


READERS = {
    "pending operands": lambda xp, u: periodic(xp, u * u + 1),
    "a pending padded array": lambda xp, u: of_slices(2 * xp.pad(-u, 1, constant_values=((1, 2), (3, 4)))),
    "rolls of rolls": lambda xp, u: xp.roll(xp.roll(u, (3, -70), (0, 1)) + u, 9, 1) - xp.roll(u, 100),
    "a roll of a padded array": lambda xp, u: xp.roll(xp.pad(xp.roll(u, 5, 1), (3, 0), "reflect"), -8, 1) * 2,
    "views of a roll": lambda xp, u: xp.roll(u, 7, 1)[::-1, ::-3] + xp.roll(u[:, ::-3], 2, 1)[5],
    "a transposed roll": lambda xp, u: xp.roll(u, (1, 2), (0, 1)).T + xp.roll(u.T, 3, 0),
    "a halo": lambda xp, u: of_slices(with_halo(xp, u)),
    "parts": lambda xp, u: xp.concat([u[:, :8], -u, xp.ones_like(u[:, :4]), u[:, 3:7] * 2], axis=1) + 1,
    "a stack": lambda xp, u: xp.stack([u, -u, xp.roll(u, 1, 1)]) * xp.stack([u[0], u[1], u[2]], axis=1).T[:, None],
    "positions": lambda xp, u: (
        xp.pad(xp.arange(62, dtype=xp.int32, device=u.device), 1, "symmetric")
        + xp.roll(xp.arange(64, dtype=xp.int32, device=u.device), 5) * xp.astype(u > 0, xp.int32)
    ),
}


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("name", READERS)
def test_readers(device, name):
    check_one_kernel(device, READERS[name], field((36, 64)))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", [BOOL, BFLOAT16, COMPLEX[1]], ids=str)
def test_elements_keep_their_bits(device, dtype):
    x = random_values(np.random.default_rng(1), (30, 80), dtype, 0.3)
    check_one_kernel(device, lambda xp, u: xp.pad(xp.roll(u, 3, 1), ((1, 0), (14, 2))), x)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(("shape", "axis"), [((2500,), 0), ((37, 67), None), ((37, 67), 1), ((36, 64), 0)], ids=str)
def test_under_a_reduction(device, shape, axis):
    u = field(shape)

    def leaves(xp, u):
        return xp.roll(u, 1, -1) * xp.pad(u, 1)[(slice(2, None),) * u.ndim]

    result = ib.sum(leaves(ib, ib.asarray(u, device=device)), axis)
    assert kernel_count(result) == 1
    expected = leaves(np, u).ravel() if axis is None else leaves(np, u)
    assert_same_bits(result, orders.total(expected, axis or 0).squeeze(axis))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    "function",
    [
        lambda u, shifted: ib.cumulative_sum(shifted(u), axis=1),
        lambda u, shifted: ib.nn.softmax(shifted(u)),
        lambda u, shifted: u @ u.T + shifted(u[0, :33]),
        lambda u, shifted: ib.max(u, axis=1) + shifted(u[:, 0]),
    ],
)
def test_under_scans_and_after_results(device, function):
    u = ib.asarray(field((33, 70)), device=device)

    def shifted(x):
        return ib.concat([ib.roll(x, 3, -1)[..., 5:], x[..., :5]], axis=-1)

    fused = function(u, shifted)
    assert kernel_count(fused) == 1
    assert_same_bits(fused, function(u, lambda x: ib.asarray(np.asarray(shifted(x)), device=device)))


def test_shifts_and_widths_are_arguments():
    u = ib.asarray(field((20, 30)))

    def source(x):
        return ib.explain(x).kernels[0].source("cpu")

    assert len({source(ib.roll(u, (shift, 2 * shift), (0, 1)) * 2) for shift in range(-3, 22)}) == 1
    for mode in MODES:
        assert len({source(ib.pad(u, (width, 7 - width), mode) * 2) for width in range(8)}) == 1


def test_a_result_does_not_take_the_buffer_that_it_reads_shifted(device):
    x = field(5000)
    for function in (lambda xp, u: xp.roll(u, 1) + 1, lambda xp, u: xp.pad(u, (1, 0))[:-1] + 1):
        u = ib.asarray(x, device=device) * 1
        ib.eval(u)
        u = function(ib, u)
        assert_same_bits(u, function(np, x))


@pytest.mark.parametrize("step", [periodic, lambda xp, u: of_slices(xp.pad(u, 1, "edge"))])
def test_a_time_loop_takes_a_launch_of_one_kernel_for_each_step(step):
    expected = field((40, 50))
    u = ib.asarray(expected)
    before = ib.stats()
    for _ in range(100):
        u, expected = step(ib, u), step(np, expected)
    assert kernel_count(u) <= 20
    assert max(kernel.inputs for kernel in ib.explain(u).kernels) <= 4
    assert_same_bits(u, expected)
    assert ib.stats().launches - before.launches <= 125


def test_a_long_chain_of_rolls_and_joins():
    x = expected = field(3000)
    x = ib.asarray(x)
    with ib.options(jit="never"):
        for i in range(150):
            x, expected = (xp.roll(xp.concat([u[1:], u[:1] + 1]), i) for xp, u in ((ib, x), (np, expected)))
        assert_same_bits(x, expected)


def test_a_concat_that_must_be_stored_goes_part_by_part():
    cache, new = ib.asarray(field((2, 300, 256))), ib.asarray(field((2, 1, 256)))
    keys = ib.concat([cache, new], axis=1)
    for reader in (keys, keys @ new.mT, ib.concat([new] * 9) + 1, ib.concat([ib.tan(cache), ib.sin(cache)]) + 1):
        assert ib.explain(reader).routines == ["concat"]
    assert ib.explain(ib.stack([cache, cache], axis=-1) + 1).routines == ["stack"]
    assert kernel_count(keys + 1) == 1


def test_a_slice_of_a_concat_may_leave_out_a_part_that_needs_a_kernel(device):
    x = ib.asarray(np.arange(300.0, dtype=np.float32).reshape(3, 100), device=device)
    joined = ib.concat([x[0], ib.max(x[:, :70] * 2, axis=0)])
    assert (joined[:100] + 1).tolist() == list(range(1, 101))
