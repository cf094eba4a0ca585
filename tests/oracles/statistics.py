"""docs/statistics.md in NumPy, one element at a time. NumPy's scalars round each op to their dtype."""

import math
from bisect import bisect_right

import numpy as np
from support.arrays import COMPLEX, FLOATS, HALVES, from_parts, part_dtype

from .reference import astype

CHOOSING = ["lower", "higher", "nearest", "inverted_cdf", "closest_observation"]
# Hyndman and Fan's two constants.
CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
METHODS = ["linear", "midpoint", "averaged_inverted_cdf", *CONTINUOUS, *CHOOSING]
FLOAT32 = np.dtype("float32")


def result_dtype(dtype):
    return dtype if dtype in FLOATS + COMPLEX else FLOAT32


def working_dtype(dtype):
    return FLOAT32 if dtype in HALVES else result_dtype(dtype)


def position(method, n, q):
    if method in CONTINUOUS:
        a, b = CONTINUOUS[method]
        return n * q + (a + q * (1 - a - b)) - 1
    h = (n - 1) * q
    return {
        "linear": h,
        "lower": math.floor(h),
        "higher": math.ceil(h),
        "nearest": round(h),
        "midpoint": (math.floor(h) + math.ceil(h)) / 2,
        "inverted_cdf": math.ceil(n * q) - 1,
        "averaged_inverted_cdf": (math.ceil(n * q) - 1 + math.floor(n * q)) / 2,
        "closest_observation": round(n * q) - 1,
    }[method]


@np.errstate(all="ignore")
def quantile(row, q, method="linear"):
    """Of a vector that is not empty."""
    wide = astype(row, working_dtype(row.dtype))
    order = np.argsort(wide if row.dtype in FLOATS else row, kind="stable")
    if np.isnan(wide).any():
        return np.array(np.nan, row.dtype)
    h = min(max(position(method, len(row), q), 0), len(row) - 1)
    if method in CHOOSING:
        return row[order[h]]
    a, b, t = wide[order[math.floor(h)]], wide[order[math.ceil(h)]], h - math.floor(h)
    near, far, gap = wide.dtype.type(t), wide.dtype.type(1 - t), b - a
    result = a + gap * near if t < 0.5 else b - gap * far
    if not np.isfinite(gap):
        result = a if a == b else a * far + b * near
    return astype(np.array(np.nan if result != result else result, wide.dtype), result_dtype(row.dtype))


def equal_edges(first, last, count, dtype):
    first, last = (first, last) if first < last else (first - 0.5, last + 0.5)
    step = (last - first) / count
    return np.array([i * step + first for i in range(count)] + [last]).astype(working_dtype(dtype))


def histogram(x, edges, weights=None):
    """Python compares its integers and floats exactly."""
    counts = np.zeros(len(edges) - 1, np.int64 if weights is None else weights.dtype)
    bounds = edges.tolist()
    for i, value in enumerate(x.ravel().tolist()):
        if bounds[0] <= value <= bounds[-1]:
            counts[min(bisect_right(bounds, value), len(counts)) - 1] += 1 if weights is None else weights.ravel()[i]
    return counts


@np.errstate(all="ignore")
def interp(x, xp, fp, left=None, right=None):
    """`x` and `xp` are both integers, or both have the dtype of the parts of `fp`, which is float32 or float64."""
    if fp.dtype in COMPLEX:
        return from_parts(interp(x, xp, fp.real), interp(x, xp, fp.imag))
    real = part_dtype(fp.dtype).type
    places = xp.tolist()

    def distance(lower, upper):
        return real(upper - lower) if type(lower) is int else real(upper) - real(lower)

    def at(place):
        if place != place:
            return np.nan
        if place < places[0]:
            return fp[0] if left is None else left
        if place > places[-1]:
            return fp[-1] if right is None else right
        j = bisect_right(places, place) - 1
        if place == places[j]:
            return fp[j]
        slope = (fp[j + 1] - fp[j]) / distance(places[j], places[j + 1])
        forward = slope * distance(places[j], place) + fp[j]
        backward = fp[j + 1] - slope * distance(place, places[j + 1])
        return next((each for each in (forward, backward) if each == each), fp[j] if fp[j] == fp[j + 1] else np.nan)

    return np.array([at(place) for place in x.ravel().tolist()], fp.dtype).reshape(x.shape)
