"""The signatures of the functions that are written in C++, as `inspect` gives those of Python's."""

import collections.abc
import functools
import inspect
import os
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

import numpy

_MODULES = {"collections": collections, "isobit": sys.modules["isobit"], "numpy": numpy, "os": os, "typing": typing}
# The functions' summaries use these names for the parameters that are only passed by position.
_UNNAMED = {"arg": "x", "arg0": "a", "arg1": "b", "arg2": "c"}
_OF_WHERE = {"arg0": "condition", "arg1": "a", "arg2": "b"}


@functools.cache
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    overloads = getattr(function, "__nb_signature__", None)
    if overloads is None:
        return inspect.signature(function, eval_str=True)
    # The bindings describe a function as the first line of a `def`, where `\0` stands for the first default.
    header, _, defaults = overloads[0]
    header = re.sub(r"\\=?(\d+)", r"defaults[\1]", header)
    own = _OF_WHERE if function.__name__ == "where" else _UNNAMED
    header = re.sub(r"\barg\d?(?=:)", lambda found: own[found[0]], header).replace("None | None", "None")
    names = {**vars(sys.modules["isobit._core"]), **_MODULES, "defaults": defaults}
    exec(f"{header}: pass", names)
    return inspect.signature(names[function.__name__])
