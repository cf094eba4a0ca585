"""docs/pooling.md's pooling, `unfold`, `fold` and padding in NumPy, one window at a time."""

import itertools
import math

import numpy as np

from .orders import rounded, widened
from .reference import tree_sum


def each_axis(given, axes):
    given = [given] if isinstance(given, int) else list(given)
    return given * axes if len(given) == 1 else given


def sliding(shape, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For each axis, each window's places. Those in the padding are listed, and those past it are not."""
    settings = (each_axis(x, len(shape) - 2) for x in (kernel_size, stride or kernel_size, padding, dilation))
    axes = []
    for size, width, step, pad, gap in zip(shape[2:], *settings, strict=True):
        extent = (width - 1) * gap + 1
        count = (math.ceil if ceil_mode else math.floor)((size + 2 * pad - extent) / step) + 1
        starts = [i * step - pad for i in range(count) if not ceil_mode or i * step - pad < size]
        axes.append([range(start, min(start + extent, size + pad), gap) for start in starts])
    return axes


def adaptive(shape, output_size):
    counts = each_axis(output_size, len(shape) - 2)
    return [[range(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in zip(shape[2:], counts, strict=True)]


def is_inside(point, shape):
    return all(0 <= at < size for at, size in zip(point, shape[2:], strict=True))


def windows_of(axes, shape):
    """In row-major order: where each window's result goes, its places along each axis, and its elements."""
    for at in np.ndindex(*map(len, axes)):
        places = [axis[i] for axis, i in zip(axes, at, strict=True)]
        yield (..., *at), places, [point for point in itertools.product(*places) if is_inside(point, shape)]


def position(point, shape):
    return sum(at * math.prod(shape[3 + axis :]) for axis, at in enumerate(point))


def maxima(x, axes):
    wide, shape = widened(x) if x.dtype.kind not in "iu" else x, (*x.shape[:2], *map(len, axes))
    best = np.full(shape, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf, wide.dtype)
    indices = np.zeros(shape, np.int64)
    for at, places, points in windows_of(axes, x.shape):
        indices[at] = position([each.start % each.step if each.start < 0 else each.start for each in places], x.shape)
        for point in points:
            value = wide[(..., *point)]
            wins = (value > best[at]) | np.isnan(value)
            best[at], indices[at] = np.where(wins, value, best[at]), np.where(wins, position(point, x.shape), indices[at])
    return best if x.dtype.kind in "iu" else rounded(best, x.dtype), indices


def maxima_backward(gradient, indices, shape, axes):
    wide = widened(gradient)
    sums = np.zeros(shape, wide.dtype)
    for at, _, points in windows_of(axes, shape):
        for point in points:
            sums[(..., *point)] += np.where(indices[at] == position(point, shape), wide[at], 0)
    return rounded(sums, gradient.dtype)


def divisor(places, points, count_include_pad=False, divisor_override=None):
    return divisor_override or (math.prod(map(len, places)) if count_include_pad else len(points))


def averages(x, axes, is_adaptive=False, **counting):
    is_whole = all(axis == [range(size)] for axis, size in zip(axes, x.shape[2:], strict=True))
    is_even = is_adaptive and all(len({*map(len, axis)}) == 1 for axis in axes)
    overlaps = any(a.stop > b.start for axis in axes for a, b in itertools.pairwise(axis))
    wide = widened(x)
    result = np.zeros((*x.shape[:2], *map(len, axes)), wide.dtype)
    for at, places, points in windows_of(axes, x.shape):
        terms = [wide[(..., *point)] for point in points]
        total = tree_sum(np.stack(terms, -1), -1) if is_whole or (is_even and overlaps) else sum(terms, result[at])
        result[at] = total / wide.dtype.type(divisor(places, points, **counting))
    return rounded(result, x.dtype)


def averages_backward(gradient, shape, axes, **counting):
    wide = widened(gradient)
    sums = np.zeros(shape, wide.dtype)
    for at, places, points in windows_of(axes, shape):
        for point in points:
            sums[(..., *point)] += wide[at] / wide.dtype.type(divisor(places, points, **counting))
    return rounded(sums, gradient.dtype)


def column_entries(shape, axes):
    """By place within a window, and then by window: a row, a column, and the element there."""
    windows = [list(itertools.product(*places)) for _, places, _ in windows_of(axes, shape)]
    entries = [(row, column, each[row]) for row in range(len(windows[0])) for column, each in enumerate(windows)]
    return (len(windows[0]), len(windows)), [entry for entry in entries if is_inside(entry[2], shape)]


def unfold(x, axes):
    (rows, count), entries = column_entries(x.shape, axes)
    columns = np.zeros((*x.shape[:2], rows, count), x.dtype)
    for row, column, point in entries:
        columns[..., row, column] = x[(..., *point)]
    return columns.reshape(len(x), x.shape[1] * rows, count)


def fold(columns, shape, axes):
    sizes, entries = column_entries(shape, axes)
    wide = widened(columns).reshape(*shape[:2], *sizes)
    sums = np.zeros(shape, wide.dtype)
    for row, column, point in entries:
        sums[(..., *point)] += wide[..., row, column]
    return rounded(sums, columns.dtype)


def padding_sources(size, before, after, mode):
    """The input's index for each of the result's, or -1 for the constant."""
    indices, cut = np.arange(size), slice(max(-before, 0), size + max(before, 0) + after)
    wider = max(before, 0), max(after, 0)
    if mode == "circular":
        return np.pad(indices[cut.start : size + min(after, 0)], wider, "wrap")
    if mode == "constant":
        return np.pad(indices, wider, constant_values=-1)[cut]
    return np.pad(indices, wider, {"reflect": "reflect", "replicate": "edge"}[mode])[cut]


def pad(x, widths, mode="constant", value=0):
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        filler = np.full([1 if each == axis else size for each, size in enumerate(x.shape)], value, x.dtype)
        x = np.concatenate([x, filler], axis).take(padding_sources(x.shape[axis], before, after, mode), axis)
    return x


def pad_backward(gradient, widths, mode="constant"):
    widths = [(0, 0)] * (gradient.ndim - len(widths)) + list(widths)
    shape = [size - sum(pair) for size, pair in zip(gradient.shape, widths, strict=True)]
    sources = [padding_sources(size, *pair, mode) for size, pair in zip(shape, widths, strict=True)]
    places = [np.arange(len(each)) - before for each, (before, _) in zip(sources, widths, strict=True)]
    sides = [np.searchsorted([0, size], each, "right") for size, each in zip(shape, places, strict=True)]
    adds = mode != "constant" and max(map(max, widths)) > 0
    wide = widened(gradient) if adds else gradient
    sums, middle = np.zeros(shape, wide.dtype), (1,) * len(shape)
    for part in [middle, *(each for each in itertools.product(range(3), repeat=len(shape)) if adds and each != middle)]:
        chosen = [np.flatnonzero(side == wanted) for side, wanted in zip(sides, part, strict=True)]
        terms, targets = wide[np.ix_(*chosen)], [each[at] for each, at in zip(sources, chosen, strict=True)]
        if mode == "replicate" and part != middle and terms.size:
            terms = tree_sum(terms, tuple(axis for axis, side in enumerate(part) if side != 1), keepdims=True)
            targets = [each if side == 1 else each[:1] for each, side in zip(targets, part, strict=True)]
        sums[np.ix_(*targets)] = sums[np.ix_(*targets)] + terms if adds else terms
    return rounded(sums, gradient.dtype) if adds else sums


def fractional_maxima(x, samples, kernel_size, output_size):
    axes, wide = x.ndim - 2, widened(samples)
    sizes = list(zip(x.shape[2:], each_axis(kernel_size, axes), each_axis(output_size, axes), strict=True))
    planes = []
    for at in np.ndindex(x.shape[:2]):
        windows = []
        for u, (size, width, count) in zip(wide[at], sizes, strict=True):
            step = wide.dtype.type(size - width) / wide.dtype.type(max(count - 1, 1))
            starts = [int((wide.dtype.type(i) + u) * step) - int(u * step) for i in range(count - 1)] + [size - width]
            windows.append([range(start, start + width) for start in starts])
        planes.append(maxima(x[at][None, None], windows))
    shape = (*x.shape[:2], *(count for _, _, count in sizes))
    return tuple(np.concatenate(each).reshape(shape) for each in zip(*planes, strict=True))


def fractional_maxima_backward(gradient, indices, shape):
    wide = widened(gradient)
    sums = np.zeros((*shape[:2], math.prod(shape[2:])), wide.dtype)
    for at in np.ndindex(shape[:2]):
        np.add.at(sums[at], indices[at].ravel(), wide[at].ravel())
    return rounded(sums.reshape(shape), gradient.dtype)
