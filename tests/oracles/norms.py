"""NumPy models of the norms of `linalg`, which scale their elements."""

import numpy as np
from oracles import reference
from oracles.orders import rounded, widened


@reference.quiet
def two_norm(x, axis):
    parts = [x.real, x.imag] if x.dtype.kind == "c" else [widened(x)]
    bound = 1 / np.finfo(parts[0].dtype).smallest_normal
    greatest = np.abs(parts).max(0).max(axis, keepdims=True, initial=0).clip(1 / bound, bound)
    unit = np.ldexp(np.ones_like(greatest), np.frexp(greatest)[1] - 1)
    root = np.sqrt(reference.tree_sum(sum(np.square(part / unit) for part in parts), axis))
    return rounded(np.asarray(root * unit.reshape(root.shape)), parts[0].dtype if len(parts) == 2 else x.dtype)
