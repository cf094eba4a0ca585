"""The moves that reach histograms, quantiles, interpolation, and the methods that arrays have from NumPy."""

import numpy as np
from oracles import reference
from oracles.statistics import METHODS
from support.arrays import COMPLEX, FLOATS, INTEGERS

from .moves import is_worth_sorting, move, require


@move("sorting", 2)
def quantile(d, x):
    require(d[x].size > 0 and is_worth_sorting(d, x))
    name, whole = d.pick([("quantile", 1), ("percentile", 100)])
    shares = [whole * d.pick([0, 0.5, 1, d.random.random()]) for _ in range(d.between(1, 3))]
    keywords = d.some(0.6, axis=d.axes(d[x].ndim), method=d.pick(METHODS), keepdims=True)
    d.call(name, x, d.pick([shares, shares[0]]), **keywords)


@move("sorting", 2)
def histogram(d, x):
    require(is_worth_sorting(d, x))
    keywords = d.some(density=True)
    if d.chance(0.4):
        keywords["weights"] = d.exactly(d[x].shape, d.pick([*FLOATS, *INTEGERS]))
    if d.chance(0.3):
        d.call("histogram", x, bins=sorted(d.random.gauss(0, 2) for _ in range(d.between(1, 6))), **keywords)
    elif d.chance(0.3) and d[x].dtype not in COMPLEX and d[x].size:
        # The range must be finite, and wide enough for distinct edges.
        values = reference.astype(d[x], np.dtype(float))
        require((np.abs(values) < 100).all() and np.ptp(values) > 0.01)
        d.call("histogram", x, waits=True, **keywords)
    else:
        d.call("histogram", x, bins=d.between(1, 40), range=(d.between(-9, 0), d.between(0, 30)), **keywords)


@move("sorting")
def interp(d, x):
    size = (d.between(1, 9),)
    xp = d.call("sort", d.exactly(size, d[x].dtype))
    ends = d.some(left=d.random.gauss(0, 2), right=d.between(-3, 3), period=d.pick([2.5, -7]))
    d.call("interp", x, xp, d.exactly(size, d.near(d[x].dtype)), **ends)


@move("methods", 6)
def reducing_method(d, x):
    require(d[x].size > 0)
    name = d.pick(["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "all", "any"])
    keywords = {"axis": d.axes(d[x].ndim), "out": None, "keepdims": True}
    if name in ("sum", "prod", "mean", "var", "std"):
        keywords["dtype"] = d.near(d[x].dtype)
    if name in ("var", "std"):
        keywords["ddof"] = 1
    d.call(f"Array.{name}", x, **d.some(0.6, **keywords))


@move("methods", 5)
def method_of_any_array(d, x):
    order, dtype = {"order": d.pick("CF")}, d[x].dtype
    name, arguments, keywords = d.pick(
        [
            *((name, (), {}) for name in ("real", "imag", "conj", "conjugate", "copy", "transpose")),
            ("ravel", (), order),
            ("flatten", (), order),
            ("reshape", (d[x].shape[::-1],), {**order, "copy": True}),
            ("squeeze", (), {"axis": tuple(at for at, size in enumerate(d[x].shape) if size == 1)[:1]}),
            ("astype", (d.dtype(),), {"copy": True}),
            ("clip", (), {"min": d.number(dtype), "max": d.number(dtype), "out": None}),
            ("round", (), {"decimals": d.between(-2, 3), "out": None}),
            ("fill", (d.number(dtype),), {}),
        ]
    )
    d.call(f"Array.{name}", x, *arguments, **d.some(0.6, **keywords))


@move("methods", 5)
def method_along_axes(d, x):
    rank, dtype = d[x].ndim, d[x].dtype
    require(rank > 0 and d[x].size > 0 and is_worth_sorting(d, x))
    axis = d.axis(rank)
    name = d.pick(
        ["cumsum", "cumprod", "sort", "argsort", "take", "repeat", "swapaxes", "dot", "searchsorted", "nonzero"]
    )
    if name in ("cumsum", "cumprod"):
        d.call(f"Array.{name}", x, **d.some(0.6, axis=axis, dtype=d.near(dtype), out=None))
    elif name in ("sort", "argsort"):
        d.call(f"Array.{name}", x, **d.some(0.6, axis=axis, kind="stable", stable=True))
    elif name == "take":
        d.call("Array.take", x, d.indices((3,), d[x].shape[axis]), **d.some(0.6, axis=axis, out=None))
    elif name == "repeat":
        d.call("Array.repeat", x, d.between(0, 3), **d.some(axis=axis))
    elif name == "swapaxes":
        d.call("Array.swapaxes", x, axis, d.axis(rank))
    elif name == "dot":
        d.call("Array.dot", x, d.exactly((2, d[x].shape[-1], 2)[d.between(0, 1) :], dtype), **d.some(out=None))
    elif name == "nonzero":
        d.call("Array.nonzero", x, waits=True)
    else:
        keys = d.exactly((d.between(1, 9),), dtype)
        d.call("Array.searchsorted", keys, x, sorter=d.call("argsort", keys), **d.some(side="right"))


@move("methods")
def diagonal_method(d, x):
    require(d[x].ndim >= 2)
    first, second = d.random.sample(range(d[x].ndim), 2)
    keywords = {"axis1": first, "axis2": second, **d.some(offset=d.between(-2, 2))}
    if d.chance(0.5):
        d.call("Array.diagonal", x, **keywords)
    else:
        d.call("Array.trace", x, **keywords, **d.some(dtype=d.near(d[x].dtype), out=None))
