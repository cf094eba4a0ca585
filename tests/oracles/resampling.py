"""docs/pooling.md's `interpolate`, `grid_sample` and `affine_grid` in NumPy."""

import functools
import itertools
import math
import operator

import numpy as np

from .orders import rounded, widened
from .reference import tree_sum


def near(d, a):
    return ((a + 2) * d - (a + 3)) * d * d + 1


def far(d, a):
    return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a


def cubic_weights(t):
    return [far(t + 1, -0.75), near(t, -0.75), near(1 - t, -0.75), far(2 - t, -0.75)]


def cubic_slopes(t):
    inner, outer = (lambda d: (3.75 * d - 4.5) * d), (lambda d: (-2.25 * d + 7.5) * d - 6)
    return [outer(t + 1), inner(t), -inner(1 - t), -outer(2 - t)]


def added(terms):
    return functools.reduce(operator.add, terms)


def multiplied(factors):
    return functools.reduce(operator.mul, factors)


def taps_of(i, old, new, scale, real, mode="nearest", align_corners=False, antialias=False):
    """The old elements that the new element i is made of, with their weights in the type `real`."""
    if mode.startswith("nearest"):
        place = np.float32(i + 0.5 * (mode != "nearest")) * (old / (old * scale if scale else new))
        return [(min(int(place), old - 1), real(1))]
    step = ((old - 1) / (new - 1) if new > 1 else 0.0) if align_corners else 1 / scale if scale else old / new
    if antialias:
        stretch, center = max(step, 1), real(i + 0.5) * step
        support = stretch * (1 if mode == "linear" else 2)
        first = min(max(int(center - support + 0.5), 0), old - 1)
        columns = range(first, max(min(int(center + support + 0.5), old), first + 1))
        d = abs((np.array(columns, real) - center + 0.5) * (1 / stretch))
        raw = np.maximum(1 - d, 0) if mode == "linear" else np.where(d < 1, near(d, -0.5), far(d, -0.5) * (d < 2))
        return list(zip(columns, raw / (tree_sum(raw) or real(1)), strict=True))
    place = real(i) * step if align_corners else real(i + 0.5) * step - 0.5
    if mode == "linear":
        below = min(int(max(place, 0)), old - 1)
        share = min(max(place, real(0)) - below, real(1))
        return [(below, 1 - share), (min(below + 1, old - 1), share)]
    weights = cubic_weights(place - np.floor(place))
    return [(min(max(math.floor(place) - 1 + j, 0), old - 1), weight) for j, weight in enumerate(weights)]


def changed_axes(olds, news, scales, real, mode="nearest", align_corners=False, antialias=False):
    """Each with the taps of its new elements."""
    for axis, (old, new, scale) in enumerate(zip(olds, news, scales or [0] * len(olds), strict=True), 2):
        is_kept = scale in (0, 1) if mode.startswith("nearest") else mode == "linear" or antialias
        if old != new or not is_kept:
            yield axis, [taps_of(i, old, new, scale, real, mode, align_corners, antialias) for i in range(new)]


def mixed(x, taps, mode="nearest", antialias=False, **_):
    if antialias:
        return added([x[0].dtype.type(0), *(x[j] * weight for j, weight in taps)])
    if mode == "cubic":
        return added(x[j] * weight for j, weight in taps)
    (low, rest), (high, share) = ((x[j], weight) for j, weight in taps)
    return np.where(np.isfinite(high - low), low + (high - low) * share, low * rest + high * share)


def interpolate(x, size, scale_factor=None, **options):
    y = widened(x)
    axes = list(changed_axes(x.shape[2:], size, scale_factor, y.dtype.type, **options))
    if options.get("mode", "nearest").startswith("nearest") or not axes:
        return functools.reduce(lambda z, each: z.take([taps[0][0] for taps in each[1]], each[0]), axes, x)
    for axis, rows in axes if options.get("antialias") else axes[::-1]:
        y = np.stack([mixed(np.moveaxis(y, axis, 0), taps, **options) for taps in rows], axis)
    return rounded(y, x.dtype)


def interpolate_backward(gradient, shape, scale_factor=None, **options):
    y = widened(gradient)
    axes = list(changed_axes(shape[2:], gradient.shape[2:], scale_factor, y.dtype.type, **options))
    for axis, rows in axes:
        y = np.moveaxis(y, axis, 0)
        sums = np.zeros((shape[axis], *y.shape[1:]), y.dtype)
        for each, taps in zip(y, rows, strict=True):
            for j, alike in itertools.groupby(taps, operator.itemgetter(0)):
                sums[j] += each * added(weight for _, weight in alike)
        y = np.moveaxis(sums, 0, axis)
    return rounded(y, gradient.dtype) if axes else gradient


def padded(place, slope, size, padding_mode, align_corners):
    if padding_mode == "zeros":
        return place, slope
    if padding_mode == "reflection" and size > 1:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        within = abs(place - low) % (2 * span)
        slope = np.where((within >= span) != (place - low < 0), -slope, slope)
        place = np.where(within >= span, 2 * span - within, within) + low
    return np.where(place > 0, np.minimum(place, size - 1), 0), np.where((place > 0) & (place < size - 1), slope, 0)


def neighbours_along(coordinates, size, mode="linear", padding_mode="zeros", align_corners=False):
    """Each as its place, its weight and the weight's slope; and the slope of the place."""
    scale = np.full_like(coordinates, (size - align_corners) / 2)
    place = (coordinates + 1) * scale - (0 if align_corners else 0.5)
    if mode == "cubic":
        below = np.floor(place)
        places = [padded(below + j, scale, size, padding_mode, align_corners)[0] for j in range(-1, 3)]
        return list(zip(places, cubic_weights(place - below), cubic_slopes(place - below), strict=True)), scale
    place, scale = padded(place, scale, size, padding_mode, align_corners)
    below, one = np.floor(place), np.ones_like(place)
    if mode == "nearest":
        return [(np.rint(place), one, 0 * one)], scale
    return [(below, 1 - (place - below), -one), (below + 1, place - below, one)], scale


def neighbours(x, grid, **options):
    """The arrays are (batch, points, 1 or channels). Also gives each axis's slope."""
    points = widened(grid).reshape(len(grid), -1, grid.shape[-1])[..., ::-1]
    axes = [neighbours_along(points[..., [i]], size, **options) for i, size in enumerate(x.shape[2:])]
    found = []
    for along in itertools.product(*(taps for taps, _ in axes)):
        places, weights, slopes = zip(*along, strict=True)
        inside = multiplied((each >= 0) & (each < size) for each, size in zip(places, x.shape[2:], strict=True))
        at = (np.arange(len(x))[:, None], *(np.where(inside, each, 0).astype(int)[..., 0] for each in places))
        found.append((at, inside, np.moveaxis(widened(x), 1, -1)[at], weights, slopes))
    return found, [scale for _, scale in axes]


def grid_sample(x, grid, **options):
    found, _ = neighbours(x, grid, **options)
    total = added(np.where(inside, values * multiplied(weights), 0) for _, inside, values, weights, _ in found)
    return rounded(total.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def grid_sample_backward(gradient, x, grid, **options):
    found, scales = neighbours(x, grid, **options)
    wide = widened(gradient).reshape(*x.shape[:2], -1).swapaxes(1, 2)
    of_x, sums = np.zeros(x.shape, wide.dtype), np.zeros((len(scales), *wide.shape), wide.dtype)
    for at, inside, values, weights, slopes in found:
        np.add.at(np.moveaxis(of_x, 1, -1), at, np.where(inside, wide * multiplied(weights), 0))
        for axis, slope in enumerate(slopes):
            sums[axis] += np.where(inside, values * multiplied([slope, *weights[:axis], *weights[axis + 1 :]]), 0)
    of_grid = [tree_sum(each * wide, -1, keepdims=True) * scale for each, scale in zip(sums, scales, strict=True)]
    of_grid = np.concatenate(of_grid[::-1], -1).reshape(grid.shape)
    return rounded(of_x, x.dtype), rounded(np.zeros_like(of_grid) if options.get("mode") == "nearest" else of_grid, x.dtype)


def regular_grid(size, align_corners, real):
    def coordinates(n):
        end = 1 if align_corners else (n - 1) / n
        step, i = 2 * end / max(n - 1, 1), np.arange(n, dtype=real)
        return np.where(2 * i < n, step * i - end, end - step * (n - 1 - i)) if n > 1 else np.zeros(n, real)

    along = np.meshgrid(*map(coordinates, size), indexing="ij")[::-1]
    return np.stack([*along, np.ones(size, real)], -1).reshape(-1, 1, len(size) + 1)


def affine_grid(theta, size, align_corners=False):
    wide = widened(theta)
    total = tree_sum(regular_grid(size, align_corners, wide.dtype) * wide[:, None], -1)
    return rounded(total.reshape(len(theta), *size, len(size)), theta.dtype)


def affine_grid_backward(gradient, align_corners=False):
    wide = widened(gradient).reshape(len(gradient), -1, gradient.shape[-1], 1)
    return rounded(tree_sum(wide * regular_grid(gradient.shape[1:-1], align_corners, wide.dtype), 1), gradient.dtype)
