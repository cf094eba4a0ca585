"""Decides what a call gives after it has raised a `TypeError` or an `AttributeError`."""

import re
from typing import Any

from .._core import Array
from . import complaints
from .kinds import shown
from .numbers import NumbersCall, read_numbers

# An error that starts with an op's name was written for that case, and stands unless it only asks for an array.
_IS_WORDED = re.compile(r"[\w.]+: (?!takes (an )?isobit array|needs at least one array)")
_LISTS_OVERLOADS = "(): incompatible function arguments"


def _name_of(function: Any) -> str:
    owner, _, name = str(function.__qualname__).rpartition(".")
    return owner.lstrip("_") if name in ("__init__", "__call__") else name


def _other_way(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> str:
    """The functions have the array API standard's arguments, and the methods have NumPy's."""
    name = function.__qualname__
    if name == "where" and len(arguments) == 1:
        return ", or use isobit.nonzero for the indices"
    signature = getattr(vars(Array).get(name), "__signature__", None)
    # The method `sort` is an update, and none takes an `out`.
    if signature is None or function.__module__ != "isobit" or name == "sort" or "out" in keywords:
        return ""
    is_fit = complaints.about_form(name, signature, arguments, keywords) is None
    return f", or use the method {complaints.usage(f'x.{name}', signature)}" if is_fit else ""


def _about_number(name: str, error: Exception) -> Exception:
    """`full` makes the arrays for a call's numbers, but its error is about the user's call."""
    op, _, complaint = str(error).partition(": ")
    return type(error)(f"{name}: {complaint}") if op == "full" else error


def recover(function: Any, error: Exception, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """The call's result, or the error to raise."""
    if _IS_WORDED.match(str(error)):
        return error
    name, signature = _name_of(function), function.__signature__
    if complaint := complaints.about_form(name, signature, arguments, keywords):
        return TypeError(f"{name}: {complaint}{_other_way(function, arguments, keywords)}")
    call = signature.bind(*arguments, **keywords)
    if read_numbers(call):
        return function(*call.args, **call.kwargs)
    if complaint := complaints.about_kinds(signature, call.arguments):
        return TypeError(f"{name}: {complaint}")
    if (with_numbers := NumbersCall(function.__wrapped__, call)).is_needed():
        try:
            return with_numbers.result()
        except (TypeError, OverflowError) as second:
            error = _about_number(name, second)
    if _LISTS_OVERLOADS not in str(error):
        return error
    owner = function.__qualname__.partition(".")[0]
    if "self" in call.arguments and type(receiver := call.arguments["self"]).__name__ != owner:
        return TypeError(f"{name}: is a method of {owner.lstrip('_')}, not of {shown(receiver)}; call it on one")
    given = ", ".join(f"{parameter}={shown(value)}" for parameter, value in call.arguments.items())
    return TypeError(f"{name}: cannot take {given}; call it as {complaints.usage(name, signature)}")
