"""The checks that PyTorch's real kernels make, and its meta kernels and decompositions do not."""

from typing import Any

from .._core import Array
from ._lowering import Call, precedes


@precedes("binary_cross_entropy")
def _binary_cross_entropy(call: Call, x: Array, target: Array, *_: Any) -> None:
    for name, p in ("an input", x), ("a target", target):
        call.require_all((p >= 0) & (p <= 1), p, f"{name} is {{}}; all elements should be between 0 and 1")
