"""A step of examples/molecular_dynamics.py in Numba. Its CPU and CUDA versions share the bodies of their loops."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

F, INDEX = np.float32, np.int32
CUTOFF, DT, CAPACITY = F(2.5), F(0.005), 48


def loop_bodies(jit: Any, take: Any, box: Any) -> tuple[Any, Any, Any]:
    """The box and the number of cells are compiled in, which spares the divisions."""
    side = int(box / CUTOFF)
    scale, inverse = F(side / box), F(1 / box)

    def cell_along(place: Any) -> Any:
        cell = INDEX(place * scale)
        return INDEX(0 if cell < 0 else side - 1 if cell >= side else cell)

    def beside(place: Any, near: Any) -> tuple[Any, Any]:
        """The cell, and the particle's image. An unsigned index needs no test for counting from the end."""
        if near < 0:
            return np.uint32(side - 1), place + box
        return (np.uint32(0), place - box) if near == side else (np.uint32(near), place)

    cell_of, wrapped = jit(cell_along), jit(beside)

    def move(p: int, x: Any, v: Any, force: Any) -> None:
        for axis in range(3):
            v[p, axis] += F(0.5) * DT * force[p, axis]
            moved = x[p, axis] + DT * v[p, axis]
            x[p, axis] = moved - box * F(math.floor(moved * inverse))

    def enlist(p: int, x: Any, count: Any, members: Any) -> None:
        i, j, k = cell_of(x[p, 0]), cell_of(x[p, 1]), cell_of(x[p, 2])
        members[i, j, k, take(count, (i, j, k))] = p

    def push(p: int, x: Any, v: Any, force: Any, count: Any, members: Any) -> None:
        a, b, c = cell_of(x[p, 0]), cell_of(x[p, 1]), cell_of(x[p, 2])
        fx = fy = fz = F(0)
        for da in range(-1, 2):
            i, px = wrapped(x[p, 0], a + da)
            for db in range(-1, 2):
                j, py = wrapped(x[p, 1], b + db)
                for dc in range(-1, 2):
                    k, pz = wrapped(x[p, 2], c + dc)
                    for slot in range(count[i, j, k]):
                        q = np.uint32(members[i, j, k, np.uint32(slot)])
                        dx, dy, dz = px - x[q, 0], py - x[q, 1], pz - x[q, 2]
                        r2 = dx * dx + dy * dy + dz * dz
                        if F(0) < r2 < CUTOFF * CUTOFF:
                            s2 = F(1) / r2
                            s6 = s2 * s2 * s2
                            size = F(24) * s2 * s6 * (F(2) * s6 - F(1))
                            fx, fy, fz = fx + size * dx, fy + size * dy, fz + size * dz
        force[p, 0], force[p, 1], force[p, 2] = fx, fy, fz
        for axis in range(3):
            v[p, axis] += F(0.5) * DT * force[p, axis]

    return jit(move), jit(enlist), jit(push)


def on_cpu(state: list[Any], box: float) -> Callable[[], Any]:
    """Numba has no atomics on a CPU, so one thread fills the cells."""
    inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")

    def take(count: Any, at: Any) -> Any:
        count[at] += 1
        return count[at] - 1

    move, enlist, push = loop_bodies(inlined, inlined(take), F(box))

    def advance(x: Any, v: Any, force: Any, count: Any, members: Any) -> None:
        for p in numba.prange(len(x)):
            move(p, x, v, force)
        count.fill(0)
        for p in range(len(x)):
            enlist(p, x, count, members)
        side = len(count)
        for cell in numba.prange(count.size):
            i, j, k = np.int64(cell) // side**2, np.int64(cell) // side % side, np.int64(cell) % side
            for slot in range(count[i, j, k]):
                push(members[i, j, k, slot], x, v, force, count, members)

    compiled = numba.njit(parallel=True, fastmath=True, error_model="numpy")(advance)
    cells = (int(box / CUTOFF),) * 3
    own = [*(np.array(x) for x in state), np.zeros(cells, INDEX), np.zeros((*cells, CAPACITY), INDEX)]

    def step() -> Any:
        compiled(*own)
        return own[0]

    return step


def on_cuda(state: list[Any], box: float) -> Callable[[], Any]:
    from numba import cuda

    def take(count: Any, at: Any) -> Any:
        return cuda.atomic.add(count, at, 1)

    inlined = cuda.jit(device=True, fastmath=True)
    move, enlist, push = loop_bodies(inlined, inlined(take), F(box))
    side = int(box / CUTOFF)

    def first(x: Any, v: Any, force: Any, count: Any, members: Any) -> None:
        p = cuda.grid(1)
        if p < len(x):
            move(p, x, v, force)
            enlist(p, x, count, members)

    def second(x: Any, v: Any, force: Any, count: Any, members: Any, following: Any) -> None:
        cell, slot = cuda.grid(1) // CAPACITY, cuda.grid(1) % CAPACITY
        if cell < side**3:
            i, j, k = cell // side**2, cell // side % side, cell % side
            following[i, j, k] = 0
            if slot < count[i, j, k]:
                push(members[i, j, k, slot], x, v, force, count, members)

    launches = [
        cuda.jit(fastmath=True)(kernel)[math.ceil(threads / 128), 128]
        for kernel, threads in ((first, len(state[0])), (second, side**3 * CAPACITY))
    ]
    own = [cuda.to_device(np.array(x)) for x in state]
    # Each step clears the next one's counts, which saves a launch.
    counts = [cuda.to_device(np.zeros((side,) * 3, INDEX)) for _ in range(2)]
    members = cuda.to_device(np.zeros((side, side, side, CAPACITY), INDEX))

    def step() -> Any:
        launches[0](*own, counts[0], members)
        launches[1](*own, counts[0], members, counts[1])
        counts.reverse()
        return own[0]

    return step
