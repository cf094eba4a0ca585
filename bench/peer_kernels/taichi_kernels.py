from typing import Any

import numpy as np
import taichi as ti
from libraries import Library

ti.init(arch=ti.cpu)
LIBRARY = Library("Taichi", np.array, lambda run: run, lambda _: ti.sync())
Matrix: Any = ti.types.ndarray(dtype=ti.f32, ndim=2)


@ti.kernel
def stencil(u: Matrix, out: Matrix):  # type: ignore[no-untyped-def]  # noqa: ANN201 - Taichi refuses `-> None`
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) * 0.25
