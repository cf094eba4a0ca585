"""Shapes, views and dtypes that no schedule was made for. Each should reach 0.8 of its fastest peer."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from workloads import Shape, Workload, chain


def row(name: str, run: Callable[..., Any], *inputs: Shape, dtypes: Any = (np.float32,)) -> Workload:
    return Workload(name, run, list(inputs), 0.8, dtypes, gpu_rival="fastest", cpu_target=(0.8, "fastest"))


def odd_sizes(n: int) -> list[Workload]:
    def matrix(columns: int) -> Shape:
        return (n // columns | 1, columns)

    return [
        row("odd: exp", lambda xp, x: xp.exp(x), (n - 1,)),
        row("odd: row sum, N = 7", lambda xp, x: xp.sum(x, 1), matrix(7)),
        row("odd: row sum, N = 333", lambda xp, x: xp.sum(x, 1), matrix(333)),
        row("odd: column sum of 3", lambda xp, x: xp.sum(x, 0), matrix(3)),
        row("odd: column sum of 1001", lambda xp, x: xp.sum(x, 0), matrix(1001)),
        row("odd: sum over the middle", lambda xp, x: xp.sum(x, 1), (n // 3737, 101, 37)),
        row("odd: sum around the middle", lambda xp, x: xp.sum(x, (0, 2)), (n // 4941, 61, 81)),
        row("odd: argmax, N = 1001", lambda xp, x: xp.argmax(x, 1), matrix(1001)),
        row("odd: softmax, N = 777", lambda xp, x: xp.softmax(x), matrix(777)),
        row("odd: row cumulative_sum, N = 1001", lambda xp, x: xp.cumsum(x, 1), matrix(1001)),
        row("odd: column cumulative_sum of 5001", lambda xp, x: xp.cumsum(x, 0), matrix(5001)),
        row("odd: y + x.T", lambda xp, x, y: y + x.T, matrix(5001), matrix(5001)[::-1]),
    ]


def slices(n: int) -> list[Workload]:
    rows = (n // 4096, 4096)
    return [
        row("slice: x[1:] - x[:-1]", lambda xp, x: x[1:] - x[:-1], (n,)),
        row("slice: exp(x[:, 1:-1])", lambda xp, x: xp.exp(x[:, 1:-1]), rows),
        row("slice: x[::2] + x[1::2]", lambda xp, x: x[::2] + x[1::2], (n,)),
        row("slice: row sum of x[:, 3:]", lambda xp, x: xp.sum(x[:, 3:], 1), rows),
        row("slice: sum of x[1:-1, 1:-1]", lambda xp, x: xp.sum(x[1:-1, 1:-1]), rows),
        row("slice: concat", lambda xp, x, y: xp.concatenate([x[:, 1:], y], 1), (n // 8192, 4096), (n // 8192, 4096)),
    ]


def permutes(n: int) -> list[Workload]:
    def permute(shape: Shape, axes: Shape) -> Workload:
        name = f"permute: y + x by {''.join(map(str, axes))}, of (n, {str(shape[1:])[1:]}"
        return row(name, lambda xp, x, y: y + xp.permute_dims(x, axes), shape, tuple(shape[axis] for axis in axes))

    return [
        permute((n // 393216, 512, 12, 64), (0, 2, 1, 3)),
        permute((n // 200704, 64, 56, 56), (0, 2, 3, 1)),
        permute((n // 150528, 224, 224, 3), (0, 3, 1, 2)),
        permute((n // 150528, 3, 224, 224), (0, 2, 3, 1)),
        permute((n // 105000, 30, 50, 70), (3, 2, 1, 0)),
    ]


def broadcasts(n: int) -> list[Workload]:
    return [
        row("broadcast: in the middle", lambda xp, x, y: x * y, (n // 10000, 100, 100), (n // 10000, 1, 100)),
        row("broadcast: by channel", lambda xp, x, a, b: x * a + b, (n // 12544, 256, 7, 7), (256, 1, 1), (256, 1, 1)),
        row("broadcast: outer", lambda xp, x, y: x - y, (n // 5001, 1), (1, 5001)),
        row("broadcast: rows of 3", lambda xp, x, y: x - y, (n // 3, 3), (3,)),
    ]


def mixed_dtypes(n: int) -> list[Workload]:
    def widen(xp: Any, x: Any) -> Any:
        return xp.astype(x, xp.float32)

    return [
        row("dtypes: bfloat16 + float32", lambda xp, x, y: x + y, (n,), (n,), dtypes=(ml_dtypes.bfloat16, np.float32)),
        row("dtypes: uint8 to float32", lambda xp, x: widen(xp, x) * 0.5 - 1, (n,), dtypes=(np.uint8,)),
        row("dtypes: x > y", lambda xp, x, y: x > y, (n,), (n,)),
        row("dtypes: float16 row sum", lambda xp, x: xp.sum(widen(xp, x), 1), (n // 500, 500), dtypes=(np.float16,)),
    ]


def small_sizes() -> list[Workload]:
    return [
        workload
        for power in (4, 5, 6)
        for n in [10**power]
        for workload in (
            row(f"10^{power}: x + y", lambda xp, x, y: x + y, (n,), (n,)),
            row(f"10^{power}: fused chain", chain, (n,), (n,), (n,)),
            row(f"10^{power}: sum of all", lambda xp, x: xp.sum(x), (n,)),
            row(f"10^{power}: softmax, N = 100", lambda xp, x: xp.softmax(x), (n // 100, 100)),
        )
    ]


def untuned_workloads(n: int) -> list[Workload]:
    return [*odd_sizes(n), *slices(n), *permutes(n), *broadcasts(n), *mixed_dtypes(n), *small_sizes()]
