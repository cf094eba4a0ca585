from typing import Any

import numba
import numpy as np
from libraries import Library

LIBRARY = Library("Numba", np.array, lambda run: run, lambda _: None)


@numba.njit(parallel=True)
def stencil(u: Any, out: Any) -> None:
    for i in numba.prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) * np.float32(0.25)
