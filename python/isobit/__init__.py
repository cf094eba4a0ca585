"""Lazy arrays that fuse into fast kernels, with the same bits on every device."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import _namespace, _spellings
from . import fft as fft
from . import linalg as linalg
from . import nn as nn
from . import random as random
from . import testing as testing
from ._compile import compile as compile
from ._core import *  # noqa: F403 - the op table decides what is there
from ._core import DType, _version
from ._files import load as load
from ._files import save as save
from ._frontend.kernel import Static as Static
from ._frontend.kernel import kernel as kernel
from ._frontend.loops import grid as grid
from ._frontend.loops import unrolled as unrolled
from ._host import asarray as asarray
from ._host import digest as digest
from ._host import from_dlpack as from_dlpack
from ._inspection import __array_namespace_info__ as __array_namespace_info__
from ._padding import pad as pad
from ._sorting import topk as topk
from ._sorting import unique_all as unique_all
from ._sorting import unique_counts as unique_counts
from ._sorting import unique_inverse as unique_inverse
from ._statistics import histogram as histogram
from ._statistics import interp as interp
from ._statistics import percentile as percentile
from ._statistics import quantile as quantile

if _typing.TYPE_CHECKING:
    # It is both a module and a function, which no type can say.
    tile: _typing.Any
    from . import mpi as mpi
    from . import torch as torch
else:
    from . import tile as tile

    def __getattr__(name: str) -> _typing.Any:
        # Each needs a package that is optional, and slow to import.
        if name in ("mpi", "torch"):
            return _importlib.import_module(f".{name}", __name__)
        return _spellings.refuse_name(__name__, name)


__version__ = _version()
__array_api_version__ = "2025.12"

bool = DType.bool
int8 = DType.int8
int16 = DType.int16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
uint16 = DType.uint16
uint32 = DType.uint32
uint64 = DType.uint64
float16 = DType.float16
bfloat16 = DType.bfloat16
float32 = DType.float32
float64 = DType.float64
complex64 = DType.complex64
complex128 = DType.complex128

e = 2.718281828459045
pi = 3.141592653589793
inf = float("inf")
nan = float("nan")
newaxis = None

_namespace.complete(_sys.modules[__name__])
