"""The moves that reach the norms, powers and parts of matrices."""

import math

from .moves import move, require


@move("products")
def part_of_matrices(d, x):
    shape = d[x].shape
    require(shape)
    if 3 in shape and d.chance(0.5):
        d.call("linalg.cross", x, d.exactly(shape, d.near(d[x].dtype)), axis=shape.index(3) - len(shape))
    elif len(shape) == 1:
        d.call("linalg.outer", x, d.exactly((d.between(0, 3),), d.near(d[x].dtype)))
    elif shape[-1] == shape[-2] <= 16 and d.chance(0.7):
        d.call("linalg.matrix_power", x, d.between(0, 6))
    elif d.chance(0.5):
        d.call("linalg.diagonal", x, **d.some(offset=d.between(-3, 3)))
    else:
        d.call("linalg.trace", x, **d.some(offset=d.between(-3, 3), dtype=d.near(d[x].dtype)))


@move("products")
def scaled_norm(d, x):
    rank, keywords = d[x].ndim, d.some(keepdims=True)
    if rank >= 2 and d.chance(0.4):
        spectral = ["nuc", 2, -2] if d[x].size <= 200 else []
        d.call("linalg.matrix_norm", x, ord=d.pick(["fro", 1, -1, math.inf, *spectral]), **keywords)
    else:
        axes = tuple(d.random.sample(range(rank), d.between(0, rank)))
        d.call("linalg.vector_norm", x, **d.some(axis=axes, ord=d.pick([3, -2.5, 1])), **keywords)
