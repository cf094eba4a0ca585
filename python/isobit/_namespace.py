"""Gives the package's names what is written in Python: errors that say what to write, and NumPy's protocol."""

import functools
from types import ModuleType
from typing import Any

from . import _calls, _spellings
from ._core import Array, DType, _Places
from ._numpy_functions import call_numpy


def complete(package: ModuleType) -> None:
    members = vars(package)
    modules = [each for name, each in members.items() if isinstance(each, ModuleType) and name[0] != "_"]
    for module in modules:
        vars(module)["__getattr__"] = functools.partial(_spellings.refuse_name, module.__name__)
    _calls.publish([package, *modules], [DType, _Places])

    tile: Any = type(members["tile"])
    tile.__call__ = _calls.public(tile.__call__, package.__name__, "tile")
    array: Any = Array
    array.__init__ = _spellings.refuse_construction
    array.__getattr__ = _spellings.refuse_attribute
    array.__setattr__ = _spellings.refuse_assignment
    array.__array_function__ = call_numpy
    dtype: Any = DType
    dtype.__getattr__ = _spellings.refuse_dtype_attribute
