"""Translates between isobit's dtypes and the ways in which Python and NumPy name theirs."""

import functools
from typing import Any, TypeAlias

import numpy as np

from ._core import DType

#: What a `dtype` argument takes.
DTypeLike: TypeAlias = DType | type | str | np.dtype[Any]


def dtype_of(spelling: object) -> DType | None:
    """The dtype for a type such as `float` or `numpy.int8`, a NumPy dtype or a name. None for any other object."""
    if isinstance(spelling, str):
        # NumPy parses longer descriptions, of records, which no dtype here matches.
        return _dtype_of(spelling) if spelling.lstrip("<>=|").isalnum() or spelling == "?" else None
    if isinstance(spelling, type):
        is_known = spelling in (bool, int, float, complex) or issubclass(spelling, np.generic)
        return _dtype_of(spelling) if is_known else None
    return _dtype_of(spelling) if isinstance(spelling, np.dtype) else None


# NumPy takes longer to spell a dtype's name than isobit to record an op.
@functools.lru_cache(128, typed=True)
def _dtype_of(spelling: Any) -> DType | None:
    if isinstance(spelling, str) and spelling in DType.__members__:
        return DType[spelling]
    try:
        dtype = np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        return None
    # Some releases of NumPy take an abstract type, such as `numpy.floating`, for one of its kind.
    is_abstract = isinstance(spelling, type) and issubclass(spelling, np.generic) and dtype.type is not spelling
    return DType.__members__.get(dtype.name) if dtype.isnative and not is_abstract else None


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.bfloat16:
        import ml_dtypes  # noqa: F401 - it registers the name, and is slow to import

    return np.dtype(dtype.name)
