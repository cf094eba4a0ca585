"""The benchmark's rows. Each is written once, against a NumPy-like namespace."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    # Takes the namespace, then one array per input shape.
    run: Callable[..., Any]
    inputs: list[Shape]
    output_size: int
    # The share of a plain copy's speed that it should reach on a GPU.
    gpu_target: float
    dtype: DTypeLike = np.float32

    @property
    def least_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * (sum(map(math.prod, self.inputs)) + self.output_size)


def chain(xp: Any, x: Any, y: Any, z: Any) -> Any:
    return xp.sigmoid(x) * xp.tanh(y) + xp.sqrt(xp.abs(z))


def workloads(n: int) -> list[Workload]:
    side = min(8192, math.isqrt(n))
    rows, logits = (n // 4096, 4096), (max(n // 65536, 1), 50257)

    def row_sum(length: int, target: float) -> Workload:
        return Workload(
            f"row sum, N = {length}", lambda xp, x: xp.sum(x, 1), [(n // length, length)], n // length, target
        )

    return [
        Workload("exp", lambda xp, x: xp.exp(x), [(n,)], n, 0.97),
        Workload("sin", lambda xp, x: xp.sin(x), [(n,)], n, 0.95),
        Workload("fused chain", chain, [(n,)] * 3, n, 1.00),
        Workload("gelu, bfloat16", lambda xp, x: xp.gelu(x), [(2 * n,)], 2 * n, 0.85, ml_dtypes.bfloat16),
        Workload("y + x.T", lambda xp, x, y: y + x.T, [(side, side)] * 2, side * side, 0.95),
        Workload("sum of all", lambda xp, x: xp.sum(x), [(n,)], 1, 0.98),
        row_sum(32, 0.97),
        row_sum(1000, 1.00),
        row_sum(4096, 1.02),
        row_sum(50257, 0.97),
        Workload("column sum", lambda xp, x: xp.sum(x, 0), [rows], 4096, 0.95),
        Workload("softmax, bfloat16", lambda xp, x: xp.softmax(x), [rows], n, 0.92, ml_dtypes.bfloat16),
        Workload(
            "rms_norm, bfloat16", lambda xp, x, w: xp.rms_norm(x, w), [rows, (4096,)], n, 0.92, ml_dtypes.bfloat16
        ),
        Workload("log_softmax, N = 50257", lambda xp, x: xp.log_softmax(x), [logits], math.prod(logits), 0.85),
        Workload("row cumulative_sum", lambda xp, x: xp.cumsum(x, 1), [rows], n, 0.90),
        Workload("cumulative_sum of all", lambda xp, x: xp.cumsum(x, 0), [(n,)], n, 0.70),
    ]
