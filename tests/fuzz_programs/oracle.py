"""The value of a step: its model's, or else that of the lone, unfused op on the interpreter, on row-major operands."""

import copy

import ml_dtypes
import numpy as np

import isobit as ib

from .models import LAX, MODELS
from .program import DEVICE, Ref, mapped
from .source import call_lines

MODULES = {"ib": ib, "np": np, "copy": copy, "ml_dtypes": ml_dtypes}


class RefusedError(Exception):
    """The op does not take these dtypes or numbers, or its result would be too large."""


def resolved(argument, steps):
    return mapped(lambda x: steps[x.number].value if type(x) is Ref else None if x is DEVICE else x, argument)


def modelled(call, steps):
    if call.name not in MODELS:
        return None
    with np.errstate(all="ignore"):
        return MODELS[call.name](*resolved(call.arguments, steps), **resolved(call.keywords, steps))


def recorded(call, steps):
    variables = {f"v{number}": ib.asarray(steps[number].value, device="interp") for number in call.operands}
    variables["device"] = "interp"
    try:
        exec("\n".join(call_lines("result", call)), MODULES, variables)
    except (TypeError, OverflowError) as error:
        raise RefusedError(error) from None
    return variables["result"]


def value_of(call, steps, most_elements):
    is_lax = call.name in LAX or "dtype" in call.keywords
    value = None if is_lax else modelled(call, steps)
    if value is not None:
        return on_host(value, most_elements)
    with ib.options(fusion=False, threads=1):
        lone = recorded(call, steps)
        value = modelled(call, steps) if is_lax else None
        return on_host(lone if value is None else value, most_elements)


def on_host(value, most_elements):
    if isinstance(value, tuple | list):
        return tuple(None if part is None else on_host(part, most_elements) for part in value)
    if value.size > most_elements:
        raise RefusedError("too large")
    return np.asarray(value)
