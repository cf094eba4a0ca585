"""Kernels with ordinary annotations. test_kernel_types.py runs them, and gives this file to mypy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import isobit as ib


class Spring(NamedTuple):
    stiffness: float

    def force(self, length: float) -> float:
        return -self.stiffness * length


@ib.kernel
def summary(x: ib.Array, n: int, repeats: ib.Static) -> tuple[float, float, int]:
    total, greatest, count = 0.0, -math.inf, 0
    for i in range(n):
        v = x[i]
        for _ in ib.unrolled(range(repeats)):
            v = ib.sqrt(v * v)
        total += x[i]
        total += ib.exp(v) * 0 + float(x[i]) * math.sqrt(v)
        greatest = max(greatest, x[i])
        count += int(x[i] > 0)
    return total, greatest, count


@dataclass
class Sheet:
    height: ib.Array

    @ib.kernel
    def relax(self, spring: Spring, rows: ib.Array) -> None:
        for i, j in ib.grid(len(rows), range(1, self.height.shape[1])):
            assert rows[i] >= 0, f"row {rows[i]}"
            self.height[rows[i], j] += spring.force(self.height[rows[i], j])


@ib.kernel
def lengths(points: ib.Array) -> ib.Array:
    out = ib.empty(len(points))
    for p, point in enumerate(points):
        a, b = points[p]
        squares = 0.0
        for v in point:
            squares += v * v
        out[p] = math.sqrt(squares) + round(a - b)
    return out


def main() -> list[object]:
    sheet = Sheet(ib.ones((2, 2)))
    sheet.relax(Spring(0.5), ib.asarray([1]))
    total, _, _ = summary(ib.asarray([1.0, 4.0]), 2, 1)
    return [total.item(), sheet.height.tolist(), lengths(ib.asarray([[3.0, 4.0]])).tolist()]
