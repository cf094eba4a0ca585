"""The numerics contract in NumPy, NaN bits included. Slow and plain on purpose."""

import ctypes
import ctypes.util

import ml_dtypes
import numpy as np
from support import BOOL, FLOATS, HALVES, INTEGERS, words

FLOAT32 = np.dtype("float32")
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
quiet = np.errstate(all="ignore")


@quiet
def canonical(x):
    x = np.asarray(x)
    return np.where(np.isnan(x), np.array(np.nan, x.dtype), x) if x.dtype in FLOATS else x


@quiet
def astype(x, dtype):
    """Goes through long double, which holds every value of every dtype."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if x.dtype == dtype or not (x.dtype in FLOATS or dtype in FLOATS):
        return x.astype(dtype)
    exact = (x.astype(np.float32) if x.dtype in HALVES else x).astype(np.longdouble)
    if dtype == BOOL:
        return np.asarray(exact != 0)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.asarray(np.clip(np.nan_to_num(exact), np.longdouble(info.min), np.longdouble(info.max))).astype(dtype)
    info = ml_dtypes.finfo(dtype)
    unit = np.ldexp(np.longdouble(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    return canonical(np.asarray(np.rint(exact / unit) * unit).astype(np.float64).astype(dtype))


def promote(a, b):
    """None if there is no common dtype."""
    if a in FLOATS and b in FLOATS:
        return FLOAT32 if a != b and a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    if a in FLOATS or b in FLOATS:
        return a if a in FLOATS else b
    common = np.promote_types(a, b)
    return None if common in FLOATS else common


def fma(a, b, c):
    function, kind = (LIBM.fmaf, ctypes.c_float) if a.dtype == FLOAT32 else (LIBM.fma, ctypes.c_double)
    function.argtypes, function.restype = [kind] * 3, kind
    return np.asarray(np.frompyfunc(function, 3, 1)(a, b, c)).astype(a.dtype)


def maximum(a, b):
    return np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.maximum(a, b)))


def minimum(a, b):
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


ARITHMETIC = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "floor_divide", "remainder", "square")},
    "sign": lambda x: x if x.dtype == BOOL else np.sign(x),
    "maximum": maximum,
    "minimum": minimum,
}
TO_FLOAT = {"divide": np.divide, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x), "fma": fma}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGICAL = ["logical_and", "logical_or", "logical_xor", "logical_not"]
SIGN_BIT = ["positive", "negative", "abs"]
UNARY = ["sign", "square", "sqrt", "rsqrt", "logical_not", *SIGN_BIT]
BINARY = [name for name in [*ARITHMETIC, *TO_FLOAT, *COMPARISONS, *LOGICAL] if name not in [*UNARY, "fma"]]
NOT_ON_BOOL = ["subtract", "floor_divide", "remainder", "positive", "negative"]


def sign_bit_op(name, x):
    if x.dtype not in FLOATS:
        return np.asarray(getattr(np, name)(x))
    bit = words(x).dtype.type(1 << (8 * x.dtype.itemsize - 1))
    return np.asarray({"positive": words(x), "negative": words(x) ^ bit, "abs": words(x) & ~bit}[name]).view(x.dtype)


@quiet
def apply(name, *operands):
    """An elementwise op on arrays of one dtype, and Python numbers."""
    dtype = next(x.dtype for x in operands if isinstance(x, np.ndarray))
    if name in SIGN_BIT:
        return sign_bit_op(name, *operands)
    if name in LOGICAL:
        return np.asarray(getattr(np, name)(*(astype(x, BOOL) for x in operands)))
    if name in TO_FLOAT and dtype not in FLOATS:
        dtype = FLOAT32
    wide = FLOAT32 if dtype in HALVES else dtype
    if name in COMPARISONS:
        return np.asarray(getattr(np, name)(*(astype(astype(x, dtype), wide) for x in operands)))
    return canonical(astype({**ARITHMETIC, **TO_FLOAT}[name](*(astype(x, wide) for x in operands)), dtype))


def tree(x, axis, keepdims, combine):
    """Combines neighbours, level by level. A last node with no partner moves up."""
    axes = sorted(np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    kept = [size for at, size in enumerate(x.shape) if at not in axes]
    nodes = np.moveaxis(x, axes, range(len(axes))).reshape(int(np.prod([x.shape[at] for at in axes])), *kept)
    while len(nodes) > 1:
        even = len(nodes) // 2 * 2
        nodes = np.concatenate([combine(nodes[0:even:2], nodes[1:even:2]), nodes[even:]])
    total = nodes[0, ...] if len(nodes) else np.zeros(kept, x.dtype)
    return np.expand_dims(total, axes) if keepdims else total


@quiet
def tree_sum(x, axis=None, keepdims=False):
    dtype = x.dtype if x.dtype in FLOATS else np.dtype("uint64" if x.dtype.kind == "u" else "int64")
    total = tree(astype(x, FLOAT32 if dtype in HALVES else dtype), axis, keepdims, np.add)
    return canonical(astype(total + total.dtype.type(0), dtype))


@quiet
def tree_max(x, axis=None, keepdims=False):
    return canonical(astype(tree(astype(x, FLOAT32) if x.dtype in HALVES else x, axis, keepdims, maximum), x.dtype))
