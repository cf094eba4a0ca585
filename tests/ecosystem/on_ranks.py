"""What test_mpi.py starts with mpirun. The first rank prints one digest of all the results."""

import hashlib

import numpy as np
import pytest
from mpi4py import MPI
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes, random_values

import isobit as ib
import isobit.mpi

WORLD = MPI.COMM_WORLD
DEVICE = ["cpu", "interp-warp32"][WORLD.rank % 2]


def own_part(length, seed, unit=1, comm=WORLD):
    """Uneven, and sometimes empty."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, length // unit + 1, comm.size - 1)) * unit
    return slice(*[0, *map(int, cuts), length][comm.rank : comm.rank + 2])


def whole_and_split():
    rng = np.random.default_rng(0)
    for seed, length in enumerate([0, 1, 2, 3, 17, 1024, 5001]):
        for dtype in map(np.dtype, ("float32", "float64", BFLOAT16, "complex64", "int8", "bool")):
            x = ib.asarray(random_values(rng, length, dtype, 0.05 if length == 17 else 0), device=DEVICE)
            yield ib.sum(x), ib.mpi.sum(x[own_part(length, seed)])
            yield ib.mean(x), ib.mpi.mean(x[own_part(length, seed)], WORLD)
    zeros = ib.full(9, -0.0, device=DEVICE)
    yield ib.sum(zeros), ib.mpi.sum(zeros[own_part(9, 0)])

    x = ib.asarray(mixed_magnitudes(rng, (5, 37, 11)), device=DEVICE)
    yield ib.sum(x), ib.mpi.sum(x[own_part(5, 1)])
    yield ib.sum(x, 1, keepdims=True), ib.mpi.sum(x[:, own_part(37, 2)], axis=1, keepdims=True)
    yield ib.mean(x, (2, 1), dtype=ib.float64), ib.mpi.mean(x[:, own_part(37, 3)], axis=(2, 1), dtype=ib.float64)

    for seed, depth in enumerate([0, 100, 1024, 2900]):
        for dtype in map(np.dtype, ("float32", BFLOAT16, "complex64", "int32")):
            a, b = (
                ib.asarray(random_values(rng, shape, dtype, 0), device=DEVICE) for shape in [(2, 3, depth), (depth, 5)]
            )
            part = own_part(depth, seed, 256)
            yield a @ b, ib.mpi.matmul(a[..., part], b[part])
            yield a[0, 0] @ b[:, 0], ib.mpi.matmul(a[0, 0, part], b[part, 0])


def check_a_part_of_the_world():
    half = WORLD.Split(WORLD.rank % 2)
    x = ib.asarray(mixed_magnitudes(np.random.default_rng(1), 999))
    assert_same_bits(ib.mpi.sum(x[own_part(999, 0, comm=half)], half), ib.sum(x))


def check_that_all_raise(odd_rank):
    is_odd, x = WORLD.rank == odd_rank, ib.ones((256, 3))
    for usual, unusual, words in [
        (lambda: ib.mpi.sum(x, axis=0), lambda: ib.mpi.sum(x[:, :2], axis=0), r"disagree.*\(\*, 2\)"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.sum(ib.astype(x, ib.float64)), "disagree.*float64"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.mean(x), "disagree.*mean"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.sum(x, axis=5), "axis 5"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.sum(np.ones(3)), "convert it with asarray"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.sum(x, axis=0.0), "mpi.sum: takes an integer.* for axis, not 0.0"),
        (lambda: ib.mpi.mean(x), lambda: ib.mpi.mean(x, keepdims="yes"), "mpi.mean: takes True or False for keepdims"),
        (lambda: ib.mpi.matmul(x.T, x), lambda: ib.mpi.matmul(x.T, x, dtype=3), "mpi.matmul: takes a dtype"),
        (lambda: ib.mpi.sum(x), lambda: ib.mpi.sum(x[ib.arange(300) + 0]), "256"),
        (lambda: ib.mpi.matmul(x.T, x), lambda: ib.mpi.matmul(x, x), "matmul"),
    ]:
        with pytest.raises((ValueError, TypeError, IndexError), match=words):
            (unusual if is_odd else usual)()
    with pytest.raises(ValueError, match="multiples of 256"):
        ib.mpi.matmul(x[1:].T, x[1:])


digest = hashlib.sha256()
for whole, split in whole_and_split():
    assert split.device == DEVICE
    assert_same_bits(split, whole)
    digest.update(ib.digest(split).encode())
if WORLD.size > 1:
    check_that_all_raise(0)
    check_that_all_raise(WORLD.size - 1)
check_a_part_of_the_world()
if WORLD.rank == 0:
    print(digest.hexdigest()[:16])
