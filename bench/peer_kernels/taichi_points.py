"""A step of examples/material_points.py in Taichi."""

from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

COURANT, GRAVITY, STIFFNESS, WALL = 0.0128, 30.0, 400.0, 3


def on_cpu(state: list[Any], cells: int) -> Callable[[], Any]:
    ti.init(arch=ti.cpu)
    count, dt = len(state[0]), COURANT / cells
    position, velocity = (ti.Vector.field(2, ti.f32, count) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, count) for _ in range(2))
    momentum, mass = ti.Vector.field(2, ti.f32, (cells, cells)), ti.field(ti.f32, (cells, cells))
    for field, values in zip((position, velocity, affine, strain), state, strict=True):
        field.from_numpy(np.array(values))

    def neighbour(place, row: ti.template(), column: ti.template()):  # type: ignore[no-untyped-def,valid-type]  # noqa: ANN001, ANN202
        first = int(place - 0.5)
        d = place - first
        weights = [0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2]
        step = ti.Vector([row, column])
        return first + step, step - d, weights[row][0] * weights[column][1]

    inlined = ti.func(neighbour)

    def advance():  # type: ignore[no-untyped-def]  # noqa: ANN202 - Taichi refuses `-> None`
        for i, j in mass:
            momentum[i, j], mass[i, j] = [0, 0], 0
        for p in position:
            squeeze = ti.log(ti.max(strain[p].determinant(), 0.05)) - 1
            stress = strain[p] @ strain[p].transpose() + squeeze * ti.Matrix.identity(ti.f32, 2)
            push, place, v = affine[p] - 4 * COURANT * STIFFNESS * stress, position[p] * cells, velocity[p]
            for row, column in ti.static(ti.ndrange(3, 3)):
                node, offset, weight = inlined(place, row, column)
                momentum[node] += weight * (v + push @ offset)
                mass[node] += weight
        for node in ti.grouped(mass):
            v = momentum[node] / ti.max(mass[node], 1e-9) - ti.Vector([0, dt * GRAVITY])
            momentum[node] = ti.select(((node < WALL) & (v < 0)) | ((node >= cells - WALL) & (v > 0)), 0, v)
        for p in position:
            place, v, gradient = position[p] * cells, ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for row, column in ti.static(ti.ndrange(3, 3)):
                node, offset, weight = inlined(place, row, column)
                share = weight * momentum[node]
                v += share
                gradient += 4 * share.outer_product(offset)
            velocity[p], affine[p] = v, gradient
            position[p] = position[p] + dt * v
            strain[p] = strain[p] + COURANT * gradient @ strain[p]

    compiled = ti.kernel(advance)

    def step() -> Any:
        compiled()
        return position

    return step
