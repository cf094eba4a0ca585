"""Neural network functions. Each is a fixed formula; a 16-bit input is computed in float32 and rounded at the end."""

from collections.abc import Sequence
from typing import Literal

from . import _core
from ._attention import AttentionGradients, attention, attention_backward
from ._channel_norms import Statistics, batch_norm, batch_statistics, group_norm
from ._conv import conv, conv_input_gradient, conv_weight_gradient
from ._core import Array
from ._host import optional_array, require_array
from ._pooling import (
    adaptive_avg_pool,
    adaptive_avg_pool_backward,
    adaptive_max_pool,
    adaptive_max_pool_backward,
    avg_pool,
    avg_pool_backward,
    fold,
    fractional_max_pool,
    fractional_max_pool_backward,
    max_pool,
    max_pool_backward,
    unfold,
)
from ._resampling import (
    affine_grid,
    affine_grid_backward,
    grid_sample,
    grid_sample_backward,
    interpolate,
    interpolate_backward,
    pad,
    pad_backward,
)
from ._sequences import (
    RecurrentWeights,
    as_strided_scatter,
    cond,
    ctc_loss,
    ctc_loss_backward,
    embedding_bag,
    gru,
    logcumsumexp,
    lstm,
)

__all__ = [
    "AttentionGradients",
    "RecurrentWeights",
    "Statistics",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool_backward",
    "affine_grid",
    "affine_grid_backward",
    "as_strided_scatter",
    "attention",
    "attention_backward",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "batch_statistics",
    "cond",
    "conv",
    "conv_input_gradient",
    "conv_weight_gradient",
    "ctc_loss",
    "ctc_loss_backward",
    "embedding_bag",
    "fold",
    "fractional_max_pool",
    "fractional_max_pool_backward",
    "gelu",
    "grid_sample",
    "grid_sample_backward",
    "group_norm",
    "gru",
    "interpolate",
    "interpolate_backward",
    "layer_norm",
    "log_softmax",
    "logcumsumexp",
    "logsumexp",
    "lstm",
    "max_pool",
    "max_pool_backward",
    "pad",
    "pad_backward",
    "rms_norm",
    "silu",
    "softmax",
    "unfold",
]

_Axes = int | Sequence[int] | None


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


def softmax(x: Array, /, axis: _Axes = -1) -> Array:
    """e * (1 / sum(e)), where e = exp(x - max(x))."""
    return _core._softmax(require_array("softmax", x), axis)


def log_softmax(x: Array, /, axis: _Axes = -1) -> Array:
    """(x - m) - log(sum(exp(x - m))), where m = max(x)."""
    return _core._log_softmax(require_array("log_softmax", x), axis)


def logsumexp(x: Array, /, axis: _Axes = None, *, keepdims: bool = False) -> Array:
    """m + log(sum(exp(x - m))), where m = max(x). It is m where that is infinite, and -inf for no elements."""
    return _core._logsumexp(require_array("logsumexp", x), axis, keepdims)


def rms_norm(x: Array, /, weight: Array | None = None, *, eps: float = 1e-6, axis: _Axes = -1) -> Array:
    """(x * rsqrt(mean(x * x) + eps)) * weight."""
    return _core._rms_norm(require_array("rms_norm", x), optional_array("rms_norm", weight), eps, axis)


def layer_norm(
    x: Array, /, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5, axis: _Axes = -1
) -> Array:
    """((x - mean(x)) * rsqrt(var(x) + eps)) * weight + bias."""
    weight, bias = optional_array("layer_norm", weight), optional_array("layer_norm", bias)
    return _core._layer_norm(require_array("layer_norm", x), weight, bias, eps, axis)
