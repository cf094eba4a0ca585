"""Times kernels whose iterations have loops of their own on the CPU: a CSR product beside SciPy's, and Lennard-Jones
forces beside C at -O2. The peers use one thread, so isobit is timed on one, and then on all.
"""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import scipy.spatial
from libraries import Library
from timing import median_seconds

import isobit as ib

#: A title, a kernel with its arguments, of which the last is the result, and a peer that returns the same.
Job = tuple[str, Callable[..., Any], list[Any], Callable[[], Any]]
PLAIN = Library("", np.array, lambda run: run, lambda _: None)


@ib.kernel
def csr_product(starts: ib.Array, columns: ib.Array, values: ib.Array, x: ib.Array, y: ib.Array) -> None:
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def pull(d: ib.Array) -> ib.Array:
    r2 = d @ d
    s2 = 1 / r2
    s6 = s2 * s2 * s2
    return 24 * s2 * s6 * (2 * s6 - 1) * d


@ib.kernel
def all_pairs(x: ib.Array, force: ib.Array) -> None:
    for i in range(len(x)):
        total = ib.zeros(3, dtype=x.dtype)
        for j in range(len(x)):
            d = x[i] - x[j]
            if 0 < d @ d < 6.25:
                total += pull(d)
        force[i] = total


@ib.kernel
def listed_pairs(x: ib.Array, near: ib.Array, count: ib.Array, force: ib.Array) -> None:
    for i in range(len(x)):
        total = ib.zeros(3, dtype=x.dtype)
        for k in range(count[i]):
            d = x[i] - x[near[i, k]]
            if 0 < d @ d < 6.25:
                total += pull(d)
        force[i] = total


def products(dtype: Any, rng: np.random.Generator) -> Iterator[Job]:
    size = 10**6
    banded = scipy.sparse.diags_array(list(rng.random(5)), offsets=(-1000, -1, 0, 1, 1000), shape=(size, size))
    scattered = scipy.sparse.random_array((size // 5, size // 5), density=150 / size, rng=rng)
    for title, given in (("CSR, 5 a row, banded", banded), ("CSR, 30 a row, at random", scattered)):
        matrix = given.tocsr().astype(dtype)
        x = rng.random(matrix.shape[1]).astype(dtype)
        yield title, csr_product, [matrix.indptr, matrix.indices, matrix.data, x, x], functools.partial(matrix.dot, x)


def forces(dtype: Any, rng: np.random.Generator) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).parent / "peer_kernels/lennard_jones.c", Path(folder) / "forces.so"
        real = "float" if dtype == np.float32 else "double"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-Dreal={real}", source, "-o", built], check=True)
        in_c = ctypes.CDLL(str(built))

    def lattice(side: int) -> Any:
        return (1.08 * (np.array(list(np.ndindex(side, side, side))) + rng.uniform(-0.1, 0.1, (side**3, 3)))).astype(
            dtype
        )

    def call(function: Any, sizes: tuple[int, ...], *arrays: Any) -> Any:
        function(*sizes, *(ctypes.c_void_p(each.ctypes.data) for each in arrays))
        return arrays[-1]

    x = lattice(16)
    arrays = [x, np.zeros_like(x)]
    yield (
        "Lennard-Jones, all pairs of 4,096",
        all_pairs,
        arrays,
        functools.partial(call, in_c.all_pairs, (len(x),), *arrays),
    )

    x = lattice(32)
    lists = scipy.spatial.KDTree(x).query_ball_point(x, 2.8)
    count = np.array([len(each) for each in lists], np.int32)
    near = np.zeros((len(x), count.max()), np.int32)
    near[np.arange(near.shape[1]) < count[:, None]] = np.concatenate(lists)
    arrays = [x, near, count, np.zeros_like(x)]
    yield (
        "Lennard-Jones, lists of 32,768",
        listed_pairs,
        arrays,
        functools.partial(call, in_c.listed_pairs, near.shape, *arrays),
    )


def report(job: Job, dtype: Any) -> None:
    title, kernel, given, peer = job
    arrays = [ib.asarray(each, device="cpu", copy=True) for each in given]

    def ours(**options: Any) -> ib.Array:
        with ib.options(jit="always", **options):
            kernel(*arrays)
            ib.eval(arrays[-1])
        return arrays[-1]

    np.testing.assert_allclose(ours(), peer(), rtol=1e-3, atol=1e-2, err_msg="the peer computes something else")
    theirs, one, every = median_seconds([(run, PLAIN) for run in (peer, lambda: ours(threads=1), ours)], 3, 5)
    print(
        f"{title}, {dtype.__name__}: the peer takes {1e3 * theirs:.2f} ms, which is {theirs / one:.2f} times isobit's"
        f" time on one thread, and {theirs / every:.2f} times that on all",
        flush=True,
    )


if __name__ == "__main__":
    print(ib.Device("cpu").description)
    for real_type in (np.float32, np.float64):
        for family in (products, forces):
            for each in family(real_type, np.random.default_rng(0)):
                report(each, real_type)
