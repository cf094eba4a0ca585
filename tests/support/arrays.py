"""Test data, and assertions on bits."""

import ctypes

import ml_dtypes
import numpy as np

import isobit as ib
from isobit.testing import assert_same_bits as assert_same_bits

BOOL = np.dtype(bool)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
HALVES = [np.dtype("float16"), BFLOAT16]
FLOATS = [*HALVES, np.dtype("float32"), np.dtype("float64")]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
REAL_DTYPES = [BOOL, *INTEGERS, *FLOATS]
DTYPES = [*REAL_DTYPES, *COMPLEX]


def ib_dtype(dtype):
    return getattr(ib, np.dtype(dtype).name)


def part_dtype(dtype):
    return np.finfo(dtype).dtype if dtype in COMPLEX else dtype


def from_parts(real, imag):
    """Keeps the bits of both, as `real + 1j * imag` would not."""
    parts = np.stack(np.broadcast_arrays(real, imag), axis=-1)
    return np.ascontiguousarray(parts).view(f"c{2 * parts.itemsize}")[..., 0]


def words(x):
    """A complex number's two words lie along a last axis."""
    x = np.asarray(x)
    return words(np.stack([x.real, x.imag], axis=-1)) if x.dtype in COMPLEX else x.view(f"u{x.dtype.itemsize}")


def assert_all_same_bits(pairs):
    """Takes {name: (array, expected)}. The arrays are evaluated together, so that they share kernels."""
    ib.eval(*(array for array, _ in pairs.values()))
    for name, (array, expected) in pairs.items():
        assert_same_bits(array, expected, name)


def edge_values(dtype):
    """Zeros, extremes and their neighbours; for floats also subnormals, infinities and NaNs with payloads."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in COMPLEX:
        parts = edge_values(part_dtype(dtype))
        return from_parts(parts, parts[:, None]).ravel()
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = [
            0,
            1,
            2,
            3,
            7,
            -1,
            -2,
            -7,
            info.bits - 1,
            info.bits,
            info.bits + 1,
            info.min,
            info.min + 1,
            info.max,
            info.max - 1,
        ]
        return np.array([number for number in numbers if number >= info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    tiny = [info.smallest_subnormal, info.smallest_normal]
    numbers = words(np.array([0, 0.5, 0.9375, 1, 1.5, 3, 4.6875, 1000, *tiny, info.max, np.inf, np.nan], dtype))
    positive = np.concatenate([numbers, numbers[-2:] + 1])
    return np.concatenate([positive, positive | 1 << (8 * dtype.itemsize - 1)]).view(dtype)


def mixed_magnitudes(rng, shape, dtype=np.float32):
    """Finite values whose sum depends on the order of adding."""
    return np.asarray(rng.standard_normal(shape) * 10.0 ** rng.integers(-3, 3, shape)).astype(dtype)


def random_values(rng, shape, dtype, edge_share=0.05):
    if dtype in COMPLEX:
        return from_parts(*(random_values(rng, shape, part_dtype(dtype), edge_share) for _ in range(2)))
    if dtype in FLOATS:
        values = mixed_magnitudes(rng, shape, dtype)
    elif dtype == BOOL:
        values = rng.random(shape) < 0.5
    else:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, True) >> rng.integers(0, info.bits, shape, dtype)
    return np.where(rng.random(shape) < edge_share, rng.choice(edge_values(dtype), shape), values)


def address_in(capsule):
    """Of a DLPack tensor's elements."""
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_void_p.from_address(pointer_of(capsule, b"dltensor"))
