"""The numerics contract in NumPy, NaN bits included. Slow and plain on purpose."""

import ctypes
import ctypes.util
import operator
from functools import partial

import ml_dtypes
import numpy as np
from support.arrays import BOOL, COMPLEX, FLOATS, HALVES, INTEGERS, from_parts, part_dtype, words

FLOAT32 = np.dtype("float32")
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
quiet = np.errstate(all="ignore")


@quiet
def canonical(x):
    x = np.asarray(x)
    if x.dtype in COMPLEX:
        return from_parts(canonical(x.real), canonical(x.imag))
    return np.where(np.isnan(x), np.array(np.nan, x.dtype), x) if x.dtype in FLOATS else x


def to_odd_float64(x):
    """Exact, or with its last kept bit set if any is lost, so that a narrower float is still rounded only once."""
    if x.dtype not in INTEGERS or x.itemsize < 8:
        return (x.astype(np.float32) if x.dtype in HALVES else x).astype(np.float64)
    size = np.abs(x).astype(np.uint64)
    odd = (size >> 11 | (size & 2047 != 0)) << 11
    return np.copysign(np.where(size >> 53 != 0, odd, size).astype(np.float64), x)


@quiet
def astype(x, dtype):
    x, dtype = np.asarray(x), np.dtype(dtype)
    if x.dtype in COMPLEX and dtype == BOOL:
        return np.asarray(x != 0)
    if dtype in COMPLEX:
        return from_parts(astype(x.real, part_dtype(dtype)), astype(x.imag, part_dtype(dtype)))
    if x.dtype == dtype or not (x.dtype in FLOATS or dtype in FLOATS) or (x.dtype in INTEGERS and dtype == np.float64):
        return x.astype(dtype)
    exact = x if x.dtype == np.longdouble else to_odd_float64(x)
    if dtype == BOOL:
        return np.asarray(exact != 0)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        is_above = exact >= float(info.max + 1)
        fitting = np.where(is_above | np.isnan(exact), 0, np.maximum(exact, float(info.min))).astype(dtype)
        return np.where(is_above, dtype.type(info.max), fitting)
    info = ml_dtypes.finfo(dtype)
    unit = np.ldexp(exact.dtype.type(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    return canonical(np.asarray(np.rint(exact / unit) * unit).astype(np.float64).astype(dtype))


def promote(a, b):
    """None if there is no common dtype."""
    if a in COMPLEX or b in COMPLEX:
        return COMPLEX[np.dtype("float64") in (part_dtype(a), part_dtype(b))]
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


def integer_power(base, exponent):
    def power(b, n):
        return pow(b, abs(n), 2**64) if n >= 0 or abs(b) == 1 else 0

    return np.asarray(np.frompyfunc(power, 2, 1)(base, exponent), np.uint64).astype(base.dtype)


def shift(direction, x, count):
    """Python's integers have no width, so a count of the whole width is enough."""
    width = 8 * x.itemsize
    shifted = np.frompyfunc(lambda value, by: direction(value, by if 0 <= by < width else width) % 2**64, 2, 1)
    return np.asarray(shifted(x, count), np.uint64).astype(x.dtype)


def signbit(x):
    return words(x) >> (8 * x.itemsize - 1) != 0 if x.dtype in FLOATS else x < 0


def with_sign(x, is_negative):
    bit = words(x).dtype.type(1 << (8 * x.itemsize - 1))
    return np.where(is_negative, words(x) | bit, words(x) & ~bit).view(x.dtype)


def nextafter(a, b):
    return canonical(np.where(astype(a, np.float64) == astype(b, np.float64), b, np.nextafter(a, b)))


def whole(function):
    return lambda x: function(x) if x.dtype in FLOATS else x


def from_numpy(*names):
    return {name: getattr(np, name) for name in names}


ARITHMETIC = {
    **from_numpy("add", "subtract", "multiply", "floor_divide", "remainder", "square"),
    **{name: whole(function) for name, function in from_numpy("round", "floor", "ceil", "trunc").items()},
    "sign": lambda x: x if x.dtype == BOOL else np.sign(x),
    "maximum": maximum,
    "minimum": minimum,
    "pow": integer_power,
}
TO_FLOAT = {**from_numpy("divide", "sqrt", "reciprocal"), "rsqrt": lambda x: 1 / np.sqrt(x), "fma": fma}
COMPARISONS = from_numpy("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
TESTS = COMPARISONS | from_numpy("isnan", "isinf", "isfinite")
LOGICAL = from_numpy("logical_and", "logical_or", "logical_xor", "logical_not")
BITWISE = from_numpy("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert")
SHIFTS = {"bitwise_left_shift": partial(shift, operator.lshift), "bitwise_right_shift": partial(shift, operator.rshift)}
FLOAT_BITS = {"copysign": lambda a, b: with_sign(a, signbit(b)), "nextafter": nextafter}
SIGN_BIT = {
    "positive": lambda x: x,
    "real": lambda x: x,
    "conj": lambda x: x,
    "imag": np.zeros_like,
    "negative": lambda x: with_sign(x, ~signbit(x)) if x.dtype in FLOATS else -x,
    "abs": lambda x: with_sign(x, False) if x.dtype in FLOATS else abs(x),
    "signbit": signbit,
}
UNARY = [*SIGN_BIT, "sign", "square", "sqrt", "rsqrt", "reciprocal", "round", "floor", "ceil", "trunc"]
UNARY += ["isnan", "isinf", "isfinite", "logical_not", "bitwise_invert"]
BINARY = [
    name
    for name in ARITHMETIC | TO_FLOAT | TESTS | LOGICAL | BITWISE | SHIFTS | FLOAT_BITS
    if name not in [*UNARY, "fma"]
]


def complex_product(a, b):
    return canonical(from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real))


@quiet
def natural_power(z, n):
    """The product of z, z², z⁴, ... for the bits of n that are set, from the lowest up."""
    product = None
    for bit in reversed(f"{n:b}"):
        if bit == "1":
            product = z if product is None else complex_product(product, z)
        z = complex_product(z, z)
    return np.ones_like(z) if product is None else canonical(product)


def as_python(x):
    """An array of Python's own numbers, which compare exactly whatever their kinds."""
    return (x.astype(np.float32) if x.dtype in HALVES else x).astype(object)


def mixes_kinds(a, b):
    """Whether just one of two arrays holds floats or complex numbers."""
    return (a.dtype in FLOATS + COMPLEX) != (b.dtype in FLOATS + COMPLEX)


ON_COMPLEX = {
    **from_numpy("equal", "not_equal", "isnan", "isinf", "isfinite", "real", "imag"),
    "add": lambda a, b: canonical(a + b),
    "subtract": lambda a, b: canonical(a - b),
    "multiply": complex_product,
    "square": lambda z: complex_product(z, z),
    "round": lambda z: canonical(np.rint(z)),
    "positive": lambda z: z,
    "negative": lambda z: from_parts(apply("negative", z.real), apply("negative", z.imag)),
    "conj": lambda z: from_parts(z.real, apply("negative", z.imag)),
}


def models(name, dtype):
    """Whether isobit takes this, and `apply` knows its bits."""
    if dtype in COMPLEX:
        return name in ON_COMPLEX or name in LOGICAL
    if dtype in FLOATS:
        return name not in [*BITWISE, *SHIFTS, "pow"]
    return dtype != BOOL or name not in [
        "subtract",
        "floor_divide",
        "remainder",
        "pow",
        "positive",
        "negative",
        *SHIFTS,
    ]


@quiet
def apply(name, *operands):
    """An elementwise op on arrays of one dtype, and Python numbers."""
    dtype = next(x.dtype for x in operands if isinstance(x, np.ndarray))
    if (name in TO_FLOAT or name in FLOAT_BITS) and dtype not in FLOATS:
        dtype = FLOAT32
    wide = FLOAT32 if dtype in HALVES else dtype
    if name in LOGICAL:
        return np.asarray(LOGICAL[name](*(astype(x, BOOL) for x in operands)))
    if dtype in COMPLEX:
        return np.asarray(ON_COMPLEX[name](*(astype(x, dtype) for x in operands)))
    if name in TESTS:
        return np.asarray(TESTS[name](*(astype(astype(x, dtype), wide) for x in operands)))
    if name in ARITHMETIC or name in TO_FLOAT:
        return canonical(astype((ARITHMETIC | TO_FLOAT)[name](*(astype(x, wide) for x in operands)), dtype))
    return np.asarray((SIGN_BIT | FLOAT_BITS | BITWISE | SHIFTS)[name](*(astype(x, dtype) for x in operands)))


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
    if x.dtype in COMPLEX:
        return from_parts(tree_sum(x.real, axis, keepdims), tree_sum(x.imag, axis, keepdims))
    dtype = x.dtype if x.dtype in FLOATS else np.dtype("uint64" if x.dtype.kind == "u" else "int64")
    total = tree(astype(x, FLOAT32 if dtype in HALVES else dtype), axis, keepdims, np.add)
    return canonical(astype(total + total.dtype.type(0), dtype))


@quiet
def tree_max(x, axis=None, keepdims=False):
    return canonical(astype(tree(astype(x, FLOAT32) if x.dtype in HALVES else x, axis, keepdims, maximum), x.dtype))
