"""Pooling, `unfold` and `fold`, on arrays of the shape (batch, channels, spatial...). docs/pooling.md has the rules."""

import operator
from collections.abc import Sequence
from typing import Literal, overload

from . import _core
from ._core import Array
from ._host import require_array

Sizes = int | Sequence[int]


def whole_numbers(op: str, name: str, given: Sizes) -> list[int]:
    try:
        return [operator.index(each) for each in (given if isinstance(given, Sequence) else [given])]
    except TypeError:
        raise TypeError(f"{op}: the {name} is {given!r}; give a whole number, or a tuple of them") from None


def _windows(
    op: str, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> _core._Windows:
    return _core._Windows(
        whole_numbers(op, "kernel_size", kernel_size),
        [] if stride is None else whole_numbers(op, "stride", stride),
        whole_numbers(op, "padding", padding),
        whole_numbers(op, "dilation", dilation),
        bool(ceil_mode),
    )


@overload
def max_pool(
    x: Array,
    /,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Array: ...
@overload
def max_pool(
    x: Array,
    /,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[True],
) -> tuple[Array, Array]: ...
def max_pool(
    x: Array,
    /,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]:
    """The maximum of each window. An index is its row-major position among the spatial axes."""
    x, windows = require_array("max_pool", x), _windows("max_pool", kernel_size, stride, padding, dilation, ceil_mode)
    return _core._max_pool_with_indices(x, windows) if return_indices else _core._max_pool(x, windows)


def max_pool_backward(
    gradient: Array,
    indices: Array,
    /,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
) -> Array:
    """The gradient of `max_pool`'s input, from that of its result."""
    op = "max_pool_backward"
    windows = _windows(op, kernel_size, stride, padding, dilation, ceil_mode)
    return _core._max_pool_backward(*_chosen(op, gradient, indices, input_shape), windows)


def _chosen(op: str, gradient: Array, indices: Array, input_shape: Sequence[int]) -> tuple[Array, Array, list[int]]:
    return require_array(op, gradient), require_array(op, indices), whole_numbers(op, "input_shape", input_shape)


def avg_pool(
    x: Array,
    /,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The sum of each window, divided by its count or by `divisor_override`."""
    windows = _windows("avg_pool", kernel_size, stride, padding, 1, ceil_mode)
    options = _core._AvgPoolOptions(bool(count_include_pad), divisor_override)
    return _core._avg_pool(require_array("avg_pool", x), windows, options)


def avg_pool_backward(
    gradient: Array,
    /,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The gradient of `avg_pool`'s input, from that of its result."""
    op = "avg_pool_backward"
    windows = _windows(op, kernel_size, stride, padding, 1, ceil_mode)
    options = _core._AvgPoolOptions(bool(count_include_pad), divisor_override)
    shape = whole_numbers(op, "input_shape", input_shape)
    return _core._avg_pool_backward(require_array(op, gradient), shape, windows, options)


@overload
def adaptive_max_pool(x: Array, /, output_size: Sizes, *, return_indices: Literal[False] = False) -> Array: ...
@overload
def adaptive_max_pool(x: Array, /, output_size: Sizes, *, return_indices: Literal[True]) -> tuple[Array, Array]: ...
def adaptive_max_pool(x: Array, /, output_size: Sizes, *, return_indices: bool = False) -> Array | tuple[Array, Array]:
    """`max_pool` over as many windows as `output_size` says, which cover each axis evenly."""
    x, sizes = require_array("adaptive_max_pool", x), whole_numbers("adaptive_max_pool", "output_size", output_size)
    return _core._adaptive_max_pool_with_indices(x, sizes) if return_indices else _core._adaptive_max_pool(x, sizes)


def adaptive_max_pool_backward(gradient: Array, indices: Array, /, input_shape: Sequence[int]) -> Array:
    """The gradient of `adaptive_max_pool`'s input, from that of its result."""
    return _core._adaptive_max_pool_backward(*_chosen("adaptive_max_pool_backward", gradient, indices, input_shape))


def adaptive_avg_pool(x: Array, /, output_size: Sizes) -> Array:
    """`avg_pool` over as many windows as `output_size` says, which cover each axis evenly."""
    op = "adaptive_avg_pool"
    return _core._adaptive_avg_pool(require_array(op, x), whole_numbers(op, "output_size", output_size))


def adaptive_avg_pool_backward(gradient: Array, /, input_shape: Sequence[int]) -> Array:
    """The gradient of `adaptive_avg_pool`'s input, from that of its result."""
    op = "adaptive_avg_pool_backward"
    return _core._adaptive_avg_pool_backward(require_array(op, gradient), whole_numbers(op, "input_shape", input_shape))


def fractional_max_pool(x: Array, samples: Array, /, kernel_size: Sizes, output_size: Sizes) -> tuple[Array, Array]:
    """The maxima and the indices of windows that are placed by a uniform sample for each plane and spatial axis."""
    op = "fractional_max_pool"
    sizes = whole_numbers(op, "kernel_size", kernel_size), whole_numbers(op, "output_size", output_size)
    return _core._fractional_max_pool(require_array(op, x), *sizes, require_array(op, samples))


def fractional_max_pool_backward(gradient: Array, indices: Array, /, input_shape: Sequence[int]) -> Array:
    """The gradient of `fractional_max_pool`'s input, from that of its result."""
    return _core._fractional_max_pool_backward(*_chosen("fractional_max_pool_backward", gradient, indices, input_shape))


def unfold(x: Array, /, kernel_size: Sizes, *, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1) -> Array:
    """The elements of each window, as (batch, channels * elements of a window, windows)."""
    return _core._unfold(require_array("unfold", x), _windows("unfold", kernel_size, stride, padding, dilation, False))


def fold(
    columns: Array,
    /,
    output_size: Sequence[int],
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> Array:
    """Adds up the windows that `unfold` gives, where they lie. Each of the two is the other's backward function."""
    windows = _windows("fold", kernel_size, stride, padding, dilation, False)
    return _core._fold(require_array("fold", columns), whole_numbers("fold", "output_size", output_size), windows)
