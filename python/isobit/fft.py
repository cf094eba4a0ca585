"""Discrete Fourier transforms of any length, with NumPy's definitions.

`norm` says which transform is divided by the length n: the inverse ("backward"), the forward one ("forward"), or each
by the root of n ("ortho"). A row has the same bits on every device, alone or in any batch.
"""

from collections.abc import Sequence
from typing import Literal

from . import _core
from ._core import Array, Device
from ._dtypes import DTypeLike

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Norm = Literal["backward", "ortho", "forward"] | None
_Sizes = Sequence[int] | None


def fft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Transforms along one axis. With `n`, the input is first cut, or padded with zeros, to that length."""
    return _core._fft(x, n, axis, norm)


def ifft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Undoes `fft`."""
    return _core._ifft(x, n, axis, norm)


def rfft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Gives the first n // 2 + 1 elements of the transform of a real array. The others are their conjugates."""
    return _core._rfft(x, n, axis, norm)


def irfft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Undoes `rfft`. From m elements it gives 2 * (m - 1) real ones, so pass `n` for an odd length."""
    return _core._irfft(x, n, axis, norm)


def hfft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Gives the real transform of a Hermitian signal, of which `x` is the first half."""
    return _core._hfft(x, n, axis, norm)


def ihfft(x: Array, /, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """Undoes `hfft`."""
    return _core._ihfft(x, n, axis, norm)


def fftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Transforms along several axes, or all. `s` has the length along each of them."""
    return _core._fftn(x, s, axes, norm)


def ifftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Undoes `fftn`."""
    return _core._ifftn(x, s, axes, norm)


def rfftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Does `rfft` along the last of the axes, and then `fft` along the others."""
    return _core._rfftn(x, s, axes, norm)


def irfftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Undoes `rfftn`. Pass `s` if the last of the axes had an odd length."""
    return _core._irfftn(x, s, axes, norm)


def hfftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Gives the real transform of a Hermitian signal, which is halved along the last of the axes."""
    return _core._hfftn(x, s, axes, norm)


def ihfftn(x: Array, /, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = "backward") -> Array:
    """Undoes `hfftn`."""
    return _core._ihfftn(x, s, axes, norm)


def fft2(x: Array, /, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = "backward") -> Array:
    """Does `fftn` along the last two axes."""
    return _core._fft2(x, s, axes, norm)


def ifft2(x: Array, /, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = "backward") -> Array:
    """Does `ifftn` along the last two axes."""
    return _core._ifft2(x, s, axes, norm)


def rfft2(x: Array, /, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = "backward") -> Array:
    """Does `rfftn` along the last two axes."""
    return _core._rfft2(x, s, axes, norm)


def irfft2(x: Array, /, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = "backward") -> Array:
    """Does `irfftn` along the last two axes."""
    return _core._irfft2(x, s, axes, norm)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | str | None = None) -> Array:
    """Gives the frequency of each element of `fft`'s result, for `n` samples that are `d` apart."""
    return _core._fftfreq(n, d, dtype, device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | str | None = None) -> Array:
    """Gives the frequency of each element of `rfft`'s result, for `n` samples that are `d` apart."""
    return _core._rfftfreq(n, d, dtype, device)


def fftshift(x: Array, /, axes: int | _Sizes = None) -> Array:
    """Rolls these axes, or all, so that the frequency 0 is in the middle."""
    return _core._fftshift(x, axes)


def ifftshift(x: Array, /, axes: int | _Sizes = None) -> Array:
    """Undoes `fftshift`."""
    return _core._ifftshift(x, axes)
