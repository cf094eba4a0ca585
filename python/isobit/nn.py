"""Neural network functions. Each is a fixed formula; a 16-bit input is computed in float32 and rounded at the end."""

from typing import Literal

from . import _core
from ._core import Array
from ._host import require_array

__all__ = ["gelu", "silu"]


def _by_tanh(approximate: str) -> bool:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return approximate == "tanh"


def gelu(x: Array, /, *, approximate: Literal["none", "tanh"] = "none") -> Array:
    """(x / 2) * (1 + erf(x / sqrt(2))). With "tanh", tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)) stands in for erf."""
    return _core._gelu(require_array("gelu", x), _by_tanh(approximate))


def silu(x: Array, /) -> Array:
    """x * sigmoid(x)."""
    return _core._silu(require_array("silu", x))
