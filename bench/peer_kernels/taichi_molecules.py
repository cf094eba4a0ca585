"""A step of examples/molecular_dynamics.py in Taichi."""

from collections.abc import Callable
from typing import Any

import numpy as np
import taichi as ti

CUTOFF, DT, CAPACITY = 2.5, 0.005, 48


def on_cpu(state: list[Any], box: float) -> Callable[[], Any]:
    ti.init(arch=ti.cpu, fast_math=True)
    side = int(box / CUTOFF)
    x, v, force = (ti.Vector.field(3, ti.f32, len(state[0])) for _ in range(3))
    count, members = ti.field(ti.i32, (side, side, side)), ti.field(ti.i32, (side, side, side, CAPACITY))
    for field, values in zip((x, v, force), state, strict=True):
        field.from_numpy(np.array(values))

    def advance():  # type: ignore[no-untyped-def]  # noqa: ANN202 - Taichi refuses `-> None`
        for cell in ti.grouped(count):
            count[cell] = 0
        for p in x:
            v[p] = v[p] + DT / 2 * force[p]
            moved = x[p] + DT * v[p]
            x[p] = moved - box * ti.floor(moved / box)
            cell = ti.math.clamp(int(x[p] * (side / box)), 0, side - 1)
            members[cell, ti.atomic_add(count[cell], 1)] = p
        for home in ti.grouped(count):
            for own in range(count[home]):
                p = members[home, own]
                here, total = x[p], ti.Vector.zero(ti.f32, 3)
                for step in ti.grouped(ti.ndrange(3, 3, 3)):
                    near = home + step - 1
                    cell, image = near % side, here - ti.select(near < 0, -box, ti.select(near >= side, box, 0))
                    for slot in range(count[cell]):
                        d = image - x[members[cell, slot]]
                        r2 = d.dot(d)
                        if 0 < r2 < CUTOFF**2:
                            s2 = 1 / r2
                            s6 = s2 * s2 * s2
                            total += 24 * s2 * s6 * (2 * s6 - 1) * d
                force[p] = total
                v[p] = v[p] + DT / 2 * total

    compiled = ti.kernel(advance)

    def step() -> Any:
        compiled()
        return x

    return step
