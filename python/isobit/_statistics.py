"""Histograms, quantiles and interpolation. Their tables may be lists or NumPy's arrays, as well as isobit's."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core
from ._core import Array
from ._host import as_numpy, asarray, optional_array, require_array

_Table: TypeAlias = Array | Sequence[float] | np.ndarray
_Axes: TypeAlias = int | Sequence[int] | None
_Rule: TypeAlias = Literal["auto", "fd", "rice", "scott", "sqrt", "sturges"]
_Method: TypeAlias = Literal[
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "closest_observation",
    "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased", "normal_unbiased",
]  # fmt: skip


class Histogram(NamedTuple):
    counts: Array
    edges: Array


def _beside(arrays: Sequence[Array], table: Any) -> Any:
    """A table on the device of the arrays. Python's floats take the dtype that they would in arithmetic with those."""
    if not isinstance(table, list | tuple | range | np.ndarray):
        return table
    data = as_numpy("asarray", table)
    if not isinstance(table, np.ndarray) and data.dtype.kind in "fc":
        floats = [x for x in arrays if not _core.isdtype(x.dtype, ("bool", "integral"))]
        parts = [_core.result_type(_core.finfo(x).dtype, _core.DType.float32) for x in floats]
        dtype = _core.result_type(*parts, 0.0 if data.dtype.kind == "f" else 0j)
        return asarray(data.tolist(), dtype, device=arrays[0].device)
    return asarray(data, device=arrays[0].device)


def _rounding_moves_integers(x: Array, bins: Any, edges: Any) -> bool:
    """Whether an integer lies between one of Python's floats and the edge that it became. Then only float64 will do."""
    is_rounded = isinstance(bins, list | tuple) and edges.dtype is _core.DType.float32
    if not is_rounded or not _core.isdtype(x.dtype, "integral"):
        return False
    # No integer lies beyond this power of two.
    reach = 2.0 ** _core.iinfo(x.dtype).bits
    exact = np.clip(np.asarray(bins, float), -reach, reach)
    rounded = exact.astype(np.float32)
    return bool(np.any((np.floor(rounded) != np.floor(exact)) | (np.ceil(rounded) != np.ceil(exact))))


def histogram(
    x: Array,
    /,
    bins: int | _Rule | _Table = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> Histogram:
    """How many elements lie in each bin, and the bins' edges. A bin holds its lower edge, and the last its upper too.

    `bins` is a number of equal bins over `range`, the name of a rule for that number, or the edges. Each element adds
    its weight, or 1. With `density`, the counts are divided by the bins' widths and by their own sum.
    """
    x, weights = require_array("histogram", x), optional_array("histogram", weights)
    if isinstance(bins, Array) and bins.ndim == 0 and _core.isdtype(bins.dtype, "integral"):
        bins = int(bins)
    edges = _beside([x], bins)
    if not _rounding_moves_integers(x, bins, edges):
        return Histogram(*_core._histogram(x, edges, range, bool(density), weights))
    exact = asarray(bins, _core.DType.float64, device=x.device)
    counts, _ = _core._histogram(x, exact, range, bool(density), weights)
    if density:
        counts = counts.astype(edges.dtype if weights is None else _core.result_type(edges, weights))
    return Histogram(counts, edges)


def _at_each(op: str, compute: Callable[..., Array], x: Array, q: Any, *options: Any) -> Array:
    shares = as_numpy(op, q)
    if shares.dtype.kind not in "biuf":
        raise TypeError(f"{op}: takes real numbers for q, not {shares.dtype}; pass a number or a list of them")
    results = compute(require_array(op, x), shares.astype(float).ravel().tolist(), *options)
    return _core.reshape(results, shares.shape + results.shape[1:])


def quantile(
    x: Array, /, q: float | _Table, axis: _Axes = None, *, method: _Method = "linear", keepdims: bool = False
) -> Array:
    """The value below which the share `q` of the elements lies. It is NaN if any element is, or if there are none.

    The axes of `q` come first in the result. By default it interpolates linearly between the two nearest elements.
    """
    return _at_each("quantile", _core._quantile, x, q, axis, method, keepdims)


def percentile(
    x: Array, /, q: float | _Table, axis: _Axes = None, *, method: _Method = "linear", keepdims: bool = False
) -> Array:
    """The `quantile` at q / 100."""
    return _at_each("percentile", _core._percentile, x, q, axis, method, keepdims)


def interp(
    x: complex | _Table,
    xp: _Table,
    fp: _Table | Sequence[complex],
    left: complex | Array | None = None,
    right: complex | Array | None = None,
    period: float | None = None,
) -> Array:
    """The values at `x` of the function that joins the points (xp[i], fp[i]) with straight lines.

    `xp` must not decrease. Beyond its ends the result is `left` or `right`, or else the value at that end. With
    `period`, the function repeats, and `xp` may be in any order.
    """
    arrays = [each for each in (x, xp, fp) if isinstance(each, Array)]
    if arrays or np.ndim(x) > 0:
        arrays = (
            arrays
            or [_core.zeros((), each.dtype) for each in (x, xp, fp) if isinstance(each, np.ndarray)]
            or [_core.zeros(())]
        )
        return _core._interp(_beside(arrays, x), _beside(arrays, xp), _beside(arrays, fp), left, right, period)

    # As in every function, numbers alone give a number.
    def on_host() -> Any:
        wide = [_core.zeros((), _core.DType.float64, device="cpu")]
        place = _core.full((), x, None if isinstance(x, int) else _core.DType.float64, device="cpu")
        values = _beside(wide, fp)
        values = _core.astype(values, _core.result_type(values, *wide))
        return np.asarray(_core._interp(place, _beside(wide, xp), values, left, right, period))[()]

    with _core.options(jit="never"):
        return _core._outside_trace(on_host)  # type: ignore[no-any-return]
