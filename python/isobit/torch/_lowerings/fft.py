"""Lowerings of the three ops that torch.fft and torch.stft come to, and of their frequencies and windows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array
from .._execution.geometries import OWN_META_KERNELS
from .table import Call, lowers

aten = torch.ops.aten
# By PyTorch's number for a divisor of 1, the root of n, or n.
_FORWARD_NORMS: tuple[Any, ...] = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


def _allocate(x: Tensor, axes: Sequence[int], last_size: int | None, dtype: torch.dtype) -> Tensor:
    """It is contiguous. PyTorch's strides follow from the FFT library that it calls, and so from the device."""
    shape = list(x.shape)
    if last_size is not None:
        shape[axes[-1]] = last_size
    return x.new_empty(shape, dtype=dtype)


def _complex_result(x: Tensor, axes: Sequence[int], *_: Any) -> Tensor:
    return _allocate(x, axes, None, x.dtype)


def _spectrum(x: Tensor, axes: Sequence[int], _: int, is_halved: bool) -> Tensor:
    if x.dtype not in (torch.float32, torch.float64):
        raise RuntimeError(f"fft: does not take {x.dtype}; convert the tensor to float32 first")
    return _allocate(x, axes, x.shape[axes[-1]] // 2 + 1 if is_halved else None, x.dtype.to_complex())


def _signal(x: Tensor, axes: Sequence[int], _: int, last_size: int) -> Tensor:
    return _allocate(x, axes, last_size, x.dtype.to_real())


OWN_META_KERNELS.update(
    {aten._fft_c2c.default: _complex_result, aten._fft_r2c.default: _spectrum, aten._fft_c2r.default: _signal}
)


@lowers("_fft_c2c")
def _complex(call: Call, x: Array, axes: Sequence[int], norm: int, is_forward: bool) -> Array:
    if is_forward:
        return ib.fft.fftn(x, axes=axes, norm=_FORWARD_NORMS[norm])
    return ib.fft.ifftn(x, axes=axes, norm=_INVERSE_NORMS[norm])


@lowers("_fft_r2c")
def _from_real(call: Call, x: Array, axes: Sequence[int], norm: int, is_halved: bool) -> Array:
    return (ib.fft.rfftn if is_halved else ib.fft.fftn)(x, axes=axes, norm=_FORWARD_NORMS[norm])


@lowers("_fft_c2r")
def _to_real(call: Call, x: Array, axes: Sequence[int], norm: int, last_size: int) -> Array:
    return ib.fft.irfftn(x, [*[-1] * (len(axes) - 1), last_size], axes, _INVERSE_NORMS[norm])


@lowers("fft_fftfreq", "fft_rfftfreq")
def _frequencies(call: Call, n: int, spacing: float = 1.0, **_: Any) -> Array:
    frequencies = ib.fft.fftfreq if call.name == "fft_fftfreq" else ib.fft.rfftfreq
    return (
        frequencies(n, float(spacing), dtype=ib.float64, device=call.device) if n else ib.zeros(0, device=call.device)
    )


def _window(call: Call, size: int, is_periodic: bool, shape: Callable[[Array], Array]) -> Array:
    """`shape` takes places from -1 to 1. It works in float64, so that narrower windows are rounded once."""
    if size <= 1:
        return ib.ones(size, device=call.device)
    span = size if is_periodic else size - 1
    return shape((2 * ib.arange(size, dtype=ib.float64, device=call.device) - span) / span)


@lowers("hann_window", "hamming_window")
def _raised_cosine(call: Call, size: int, is_periodic: bool = True, *given: float, **_: Any) -> Array:
    usual = (0.5, 0.5) if call.name == "hann_window" else (0.54, 0.46)
    mean, height = (*given, *usual[len(given) :])
    return _window(call, size, is_periodic, lambda x: ib.cos(ib.pi * x) * height + mean)


@lowers("blackman_window")
def _blackman(call: Call, size: int, is_periodic: bool = True, **_: Any) -> Array:
    return _window(call, size, is_periodic, lambda x: 0.42 + 0.5 * ib.cos(ib.pi * x) + 0.08 * ib.cos(2 * ib.pi * x))


@lowers("bartlett_window")
def _bartlett(call: Call, size: int, is_periodic: bool = True, **_: Any) -> Array:
    return _window(call, size, is_periodic, lambda x: 1 - abs(x))


@lowers("kaiser_window")
def _kaiser(call: Call, size: int, is_periodic: bool = True, beta: float = 12.0, **_: Any) -> Array:
    peak = call.as_array(beta, ib.float64)
    return _window(call, size, is_periodic, lambda x: ib.i0(peak * ib.sqrt(1 - x * x)) / ib.i0(peak))
