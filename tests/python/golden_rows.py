"""Every reduction, scan and row op on fixed operands of every dtype. Run as a script, it prints golden_rows.tsv."""

from functools import partial

import golden
import numpy as np
from support import COMPLEX, DTYPES, from_parts, part_dtype

import isobit as ib

ROUNDING = ["sum", "prod", "mean", "var", "std", "vector_norm"]
OTHERS = ["min", "max", "argmin", "argmax", "all", "any", "count_nonzero", "cumulative_sum", "cumulative_prod"]
FUNCTIONS = {name: getattr(ib, name) for name in ROUNDING + OTHERS}
FUNCTIONS |= {f"{name}_inner_tree": partial(getattr(ib, name), ordering="inner_tree") for name in ROUNDING}
FUNCTIONS |= {f"vector_norm_{order}": partial(ib.vector_norm, ord=order) for order in (0, 1, 3, ib.inf, -ib.inf)}
FUNCTIONS |= {name: getattr(ib.nn, name) for name in ("softmax", "log_softmax", "logsumexp", "rms_norm", "layer_norm")}


def rows(dtype, number=0):
    """The last of the elementwise operands are of ordinary sizes, and the first are edge values."""
    if dtype in COMPLEX:
        return from_parts(rows(part_dtype(dtype), 0), rows(part_dtype(dtype), 1))
    values = golden.operand(number, dtype)
    return np.concatenate([values[:22], values[-2970:]]).reshape(-1, 22)


def compute(name, dtype, device):
    try:
        return golden.digest(np.asarray(FUNCTIONS[name](ib.asarray(rows(dtype), device=device), axis=-1)))
    except TypeError:
        return golden.REFUSED


if __name__ == "__main__":
    print("function", *DTYPES, sep="\t")
    for function in FUNCTIONS:
        print(function, *(compute(function, dtype, "interp") for dtype in DTYPES), sep="\t")
