"""NumPy models of convolution: each result is a row of gathered elements times a column of weights."""

import itertools

import numpy as np
from oracles import products
from oracles.orders import rounded
from oracles.reference import quiet
from support.arrays import FLOATS

# Under a matrix unit's order, the positions in each chain of a weight's gradient.
CHAIN = 4096


def windows(x, coordinates):
    """`coordinates` has an array of (positions, taps) for each axis. It gives (batch · positions, taps · channels)."""
    rank = len(coordinates)
    x = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(0, 1)] * rank, (0, 0)])
    indices = []
    for axis, each in enumerate(coordinates):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = each.shape
        indices.append(np.where((each >= 0) & (each < x.shape[axis + 1] - 1), each, -1).reshape(shape))
    gathered = x[(slice(None), *indices)]
    return gathered.reshape(np.prod(gathered.shape[: rank + 1]), np.prod(gathered.shape[rank + 1 :]))


def _sums(a, b, ordering):
    return products.sums(a, b, ordering) if a.dtype in FLOATS else products.matmul(a, b)


def _finished(sums, bias, dtype):
    if bias is not None:
        sums = sums + bias.astype(sums.dtype)
    return np.moveaxis(rounded(sums, dtype), -1, 1)


def _coordinates(positions, taps, stride, padding, dilation):
    each = zip(positions, taps, stride, padding, dilation, strict=True)
    return [np.arange(count)[:, None] * s + np.arange(k) * d - p for count, k, s, p, d in each]


@quiet
def features(x, weight, positions, stride, padding, dilation, groups, ordering="tree", bias=None):
    coordinates = _coordinates(positions, weight.shape[2:], stride, padding, dilation)
    parts = [
        _sums(windows(own, coordinates), np.moveaxis(filters, 1, -1).reshape(len(filters), -1).T, ordering)
        for own, filters in zip(np.split(x, groups, 1), np.split(weight, groups), strict=True)
    ]
    return _finished(np.concatenate(parts, 1).reshape(len(x), *positions, -1), bias, x.dtype)


@quiet
def image(y, weight, sizes, stride, padding, dilation, groups, ordering="tree", bias=None):
    """It takes the elements that lie a multiple of the stride apart together, since they have the same taps."""
    sums = np.zeros((len(y), *sizes, groups * weight.shape[1]), _sums(*[np.zeros((1, 1), y.dtype)] * 2, "tree").dtype)
    for phase in itertools.product(*(range(min(s, size)) for s, size in zip(stride, sizes, strict=True))):
        coordinates, own = [], weight
        for axis, (first, size, s, p, d) in enumerate(zip(phase, sizes, stride, padding, dilation, strict=True)):
            taps = np.flatnonzero((first + p - np.arange(weight.shape[axis + 2]) * d) % s == 0)
            coordinates.append((np.arange(first, size, s)[:, None] + p - taps * d) // s)
            own = own.take(taps, axis + 2)
        parts = [
            _sums(windows(part, coordinates), np.moveaxis(filters, (0, 1), (-2, -1)).reshape(-1, own.shape[1]), ordering)
            for part, filters in zip(np.split(y, groups, 1), np.split(own, groups), strict=True)
        ]
        place = sums[(slice(None), *(slice(first, None, s) for first, s in zip(phase, stride, strict=True)))]
        place[...] = np.concatenate(parts, 1).reshape(place.shape)
    return _finished(sums, bias, y.dtype)


@quiet
def weight(x, y, taps, stride, padding, dilation, groups, ordering="tree"):
    coordinates, parts = _coordinates(y.shape[2:], taps, stride, padding, dilation), []
    for own, outputs in zip(np.split(x, groups, 1), np.split(y, groups, 1), strict=True):
        a, b = np.moveaxis(outputs, 1, 0).reshape(outputs.shape[1], -1), windows(own, coordinates)
        if ordering == "tree":
            parts.append(_sums(a, b, ordering))
        else:
            chains = [_sums(a[:, k : k + CHAIN], b[k : k + CHAIN], ordering) for k in range(0, len(b), CHAIN)]
            parts.append(products.tree(np.stack(chains, -1)) + np.float32(0))
    return _finished(np.concatenate(parts).reshape(y.shape[1], *taps, -1), None, x.dtype)
