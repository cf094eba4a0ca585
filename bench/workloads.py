"""The benchmark's rows. Each is written once, against a NumPy-like namespace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]
BFLOAT16 = [ml_dtypes.bfloat16]


@dataclass(frozen=True)
class Workload:
    name: str
    # Takes the namespace, then one array per input shape.
    run: Callable[..., Any]
    inputs: list[Shape]
    # The share of a plain copy's speed that it should reach on a GPU, or of a rival's.
    gpu_target: float
    # Those of the inputs, repeated as needed.
    dtypes: Sequence[DTypeLike] = (np.float32,)
    # On a GPU the target is set by this peer, or by the "fastest", and not by the copy.
    gpu_rival: str | None = None
    # On a CPU it is this share of this peer's speed.
    cpu_target: tuple[float, str] = (0.9, "fastest")
    # Each makes an array of indices or a mask, which follows the inputs.
    indices: list[Callable[[np.random.Generator], np.ndarray]] = field(default_factory=list)
    # The elements that it must read, if not all the inputs.
    elements_read: int | None = None
    # The result's shape depends on the data, so JAX cannot trace it.
    is_dynamic: bool = False
    # Whether it counts in the geometric mean.
    is_in_headline: bool = True

    def least_bytes(self, inputs: list[np.ndarray], indices: list[np.ndarray], result: Any) -> int:
        read = self.elements_read * inputs[0].itemsize if self.elements_read else sum(x.nbytes for x in inputs)
        written: int = result.size * np.dtype(result.dtype.name).itemsize
        return read + written + sum(each.nbytes for each in indices)


def chain(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return xp.sigmoid(x) * xp.tanh(y) + xp.sqrt(xp.abs(z))


def indexing_workloads(n: int) -> list[Workload]:
    rows, pairs = n // 128, n // 8
    targets = rows // 16

    def gather_pairs(dtype: str) -> Workload:
        return Workload(
            f"t[i, j], {dtype}",
            lambda xp, t, i, j: t[i, j],
            [(n // 4096, 4096)],
            1,
            gpu_rival="fastest",
            indices=[
                lambda rng: rng.integers(0, n // 4096, pairs).astype(dtype),
                lambda rng: rng.integers(0, 4096, pairs).astype(dtype),
            ],
            elements_read=pairs,
            is_in_headline=dtype == "int64",
        )

    def scatter_add(name: str, power: int, target: float, rival: str) -> Workload:
        return Workload(
            f"scatter-add, {name}",
            lambda xp, table, updates, i: xp.scatter_add(table, i, updates),
            [(targets, 128), (rows, 128)],
            target,
            gpu_rival=rival,
            indices=[lambda rng: (targets * rng.random(rows) ** power).astype(np.int64)],
        )

    return [
        Workload(
            "t[i], rows of 128",
            lambda xp, t, i: t[i],
            [(rows, 128)],
            0.95,
            indices=[lambda rng: rng.integers(0, rows, rows)],
        ),
        gather_pairs("int64"),
        gather_pairs("int32"),
        Workload(
            "x[mask]",
            lambda xp, x, mask: x[mask],
            [(n,)],
            0.7,
            indices=[lambda rng: rng.random(n, np.float32) < 0.5],
            is_dynamic=True,
        ),
        scatter_add("uniform", 1, 1.7, "PyTorch"),
        scatter_add("skewed", 8, 1, "fastest"),
        Workload(
            "sort",
            lambda xp, x: xp.stable_sort(x),
            [(min(n, 2**26),)],
            0.7,
            gpu_rival="PyTorch",
            cpu_target=(1, "NumPy"),
            is_in_headline=False,
        ),
    ]


def workloads(n: int) -> list[Workload]:
    side = min(8192, math.isqrt(n))
    rows, logits = (n // 4096, 4096), (max(n // 65536, 1), 50257)

    def row_sum(length: int, target: float) -> Workload:
        return Workload(f"row sum, N = {length}", lambda xp, x: xp.sum(x, 1), [(n // length, length)], target)

    return [
        Workload("exp", lambda xp, x: xp.exp(x), [(n,)], 0.97),
        Workload("sin", lambda xp, x: xp.sin(x), [(n,)], 0.95),
        Workload("fused chain", chain, [(n,)] * 3, 1.00),
        Workload("gelu, bfloat16", lambda xp, x: xp.gelu(x), [(2 * n,)], 0.85, BFLOAT16),
        Workload("y + x.T", lambda xp, x, y: y + x.T, [(side, side)] * 2, 0.95),
        Workload("sum of all", lambda xp, x: xp.sum(x), [(n,)], 0.98),
        row_sum(32, 0.97),
        row_sum(1000, 1.00),
        row_sum(4096, 1.02),
        row_sum(50257, 0.97),
        Workload("column sum", lambda xp, x: xp.sum(x, 0), [rows], 0.95),
        Workload("softmax, bfloat16", lambda xp, x: xp.softmax(x), [rows], 0.92, BFLOAT16),
        Workload("rms_norm, bfloat16", lambda xp, x, w: xp.rms_norm(x, w), [rows, (4096,)], 0.92, BFLOAT16),
        Workload("log_softmax, N = 50257", lambda xp, x: xp.log_softmax(x), [logits], 0.85),
        Workload("row cumulative_sum", lambda xp, x: xp.cumsum(x, 1), [rows], 0.90),
        Workload("cumulative_sum of all", lambda xp, x: xp.cumsum(x, 0), [(n,)], 0.70, is_in_headline=False),
        *indexing_workloads(n),
    ]
