"""A step of examples/material_points.py in Numba. Its CPU and CUDA versions share the bodies of their loops."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

F = np.float32
COURANT, GRAVITY, STIFFNESS, WALL = F(0.0128), F(30), F(400), 3


def loop_bodies(jit: Any, add: Any) -> tuple[Any, Any, Any]:
    def spline(d: Any) -> Any:
        return F(0.5) * (F(1.5) - d) ** 2, F(0.75) - (d - F(1)) ** 2, F(0.5) * (d - F(0.5)) ** 2

    def greater(x: Any, bound: Any) -> Any:
        """Some versions of Numba's CUDA refuse `max`."""
        return bound if x < bound else x

    weights, at_least = jit(spline), jit(greater)

    def to_grid(p: int, position: Any, velocity: Any, affine: Any, strain: Any, momentum: Any, mass: Any) -> None:
        a, b, c, d = strain[p, 0, 0], strain[p, 0, 1], strain[p, 1, 0], strain[p, 1, 1]
        squeeze, scale = math.log(at_least(a * d - b * c, F(0.05))) - F(1), F(4) * COURANT * STIFFNESS
        xx = affine[p, 0, 0] - scale * (a * a + b * b + squeeze)
        yy = affine[p, 1, 1] - scale * (c * c + d * d + squeeze)
        xy, yx = affine[p, 0, 1] - scale * (a * c + b * d), affine[p, 1, 0] - scale * (a * c + b * d)
        x, y, u, v = position[p, 0] * F(len(mass)), position[p, 1] * F(len(mass)), velocity[p, 0], velocity[p, 1]
        i, j = np.int32(x - F(0.5)), np.int32(y - F(0.5))
        across, along = weights(x - F(i)), weights(y - F(j))
        for row in range(3):
            for column in range(3):
                dx, dy, weight = F(i + row) - x, F(j + column) - y, across[row] * along[column]
                add(momentum, (i + row, j + column, 0), weight * (u + xx * dx + xy * dy))
                add(momentum, (i + row, j + column, 1), weight * (v + yx * dx + yy * dy))
                add(mass, (i + row, j + column), weight)

    def on_grid(i: int, j: int, momentum: Any, mass: Any) -> None:
        cells, heavy = len(mass), at_least(mass[i, j], F(1e-9))
        u, v = momentum[i, j, 0] / heavy, momentum[i, j, 1] / heavy - COURANT / F(cells) * GRAVITY
        momentum[i, j, 0] = F(0) if (i < WALL and u < 0) or (i >= cells - WALL and u > 0) else u
        momentum[i, j, 1] = F(0) if (j < WALL and v < 0) or (j >= cells - WALL and v > 0) else v
        mass[i, j] = 0

    def from_grid(p: int, position: Any, velocity: Any, affine: Any, strain: Any, momentum: Any) -> None:
        cells = F(len(momentum))
        x, y = position[p, 0] * cells, position[p, 1] * cells
        i, j = np.int32(x - F(0.5)), np.int32(y - F(0.5))
        across, along = weights(x - F(i)), weights(y - F(j))
        u = v = ux = uy = vx = vy = F(0)
        for row in range(3):
            for column in range(3):
                dx, dy, weight = F(i + row) - x, F(j + column) - y, across[row] * along[column]
                du, dv = weight * momentum[i + row, j + column, 0], weight * momentum[i + row, j + column, 1]
                u, ux, uy = u + du, ux + F(4) * du * dx, uy + F(4) * du * dy
                v, vx, vy = v + dv, vx + F(4) * dv * dx, vy + F(4) * dv * dy
        velocity[p, 0], velocity[p, 1] = u, v
        affine[p, 0, 0], affine[p, 0, 1], affine[p, 1, 0], affine[p, 1, 1] = ux, uy, vx, vy
        position[p, 0] += COURANT / cells * u
        position[p, 1] += COURANT / cells * v
        a, b, c, d = strain[p, 0, 0], strain[p, 0, 1], strain[p, 1, 0], strain[p, 1, 1]
        strain[p, 0, 0] += COURANT * (ux * a + uy * c)
        strain[p, 0, 1] += COURANT * (ux * b + uy * d)
        strain[p, 1, 0] += COURANT * (vx * a + vy * c)
        strain[p, 1, 1] += COURANT * (vx * b + vy * d)

    return jit(to_grid), jit(on_grid), jit(from_grid)


def on_cpu(state: list[Any], cells: int) -> Callable[[], Any]:
    """Numba has no atomics on a CPU, so one thread adds the particles to the grid."""
    inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")

    def add(array: Any, at: Any, value: Any) -> None:
        array[at] += value

    to_grid, on_grid, from_grid = loop_bodies(inlined, inlined(add))

    def advance(position: Any, velocity: Any, affine: Any, strain: Any) -> Any:
        momentum, mass = np.zeros((cells, cells, 2), F), np.zeros((cells, cells), F)
        for p in range(len(position)):
            to_grid(p, position, velocity, affine, strain, momentum, mass)
        for i in numba.prange(cells):
            for j in range(cells):
                on_grid(i, j, momentum, mass)
        for p in numba.prange(len(position)):
            from_grid(p, position, velocity, affine, strain, momentum)
        return position

    compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")(advance)
    own = [np.array(x) for x in state]
    return lambda: compiled(*own)


def on_cuda(state: list[Any], cells: int) -> Callable[[], Any]:
    from numba import cuda

    def add(array: Any, at: Any, value: Any) -> None:
        cuda.atomic.add(array, at, value)

    inlined = cuda.jit(device=True, fastmath=True)
    to_grid, on_grid, from_grid = loop_bodies(inlined, inlined(add))

    def first(position: Any, velocity: Any, affine: Any, strain: Any, momentum: Any, mass: Any) -> None:
        p = cuda.grid(1)
        if p < len(position):
            to_grid(p, position, velocity, affine, strain, momentum, mass)

    def second(momentum: Any, mass: Any, following: Any) -> None:
        node = cuda.grid(1)
        if node < mass.size:
            i, j = node // cells, node % cells
            on_grid(i, j, momentum, mass)
            following[i, j, 0] = following[i, j, 1] = 0

    def third(position: Any, velocity: Any, affine: Any, strain: Any, momentum: Any) -> None:
        p = cuda.grid(1)
        if p < len(position):
            from_grid(p, position, velocity, affine, strain, momentum)

    counts = (len(state[0]), cells * cells, len(state[0]))
    launches = [
        cuda.jit(fastmath=True)(kernel)[math.ceil(count / 256), 256]
        for kernel, count in zip((first, second, third), counts, strict=True)
    ]
    own = [cuda.to_device(np.array(x)) for x in state]
    # Each step clears the next one's grid, which saves a launch.
    momenta = [cuda.to_device(np.zeros((cells, cells, 2), F)) for _ in range(2)]
    mass = cuda.to_device(np.zeros((cells, cells), F))

    def advance() -> Any:
        launches[0](*own, momenta[0], mass)
        launches[1](momenta[0], mass, momenta[1])
        launches[2](*own, momenta[0])
        momenta.reverse()
        return own[0]

    return advance
