"""Finds the first thing that is wrong with a call's arguments, and says what to write instead."""

from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from .._core import Array, DType
from .._spellings import KEYWORDS, MISSING_KEYWORDS
from .kinds import choices, fits, in_words, is_number, item_annotation, shown

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_COLLECTING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def usage(name: str, signature: Signature) -> str:
    """The signature without its annotations."""
    plain = [each.replace(annotation=Parameter.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{Signature(plain)}"


def about_form(name: str, signature: Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
    """What is wrong with the number of the arguments, or with their names."""
    parameters = signature.parameters
    kinds = {each.kind for each in parameters.values()}
    positional = [each.name for each in parameters.values() if each.kind in _BY_POSITION]
    named = [each.name for each in parameters.values() if each.kind in _BY_NAME]
    call_it = f"call it as {usage(name, signature)}"
    for keyword in keywords:
        if keyword not in named and Parameter.VAR_KEYWORD not in kinds:
            return _about_keyword(keyword, named, parameters, call_it)
        if keyword in positional[: len(arguments)]:
            return f"is given {keyword} both by position and by name; {call_it}"
    if len(arguments) > len(positional) and Parameter.VAR_POSITIONAL not in kinds:
        own = positional[:1] == ["self"]
        most = {0: "no argument", 1: "at most 1 argument"}.get(
            count := len(positional) - own, f"at most {count} arguments"
        )
        return f"takes {most} by position, not {len(arguments) - own}; {call_it}"
    given = {*positional[: len(arguments)], *keywords}
    for each in parameters.values():
        if each.default is each.empty and each.kind not in _COLLECTING and each.name not in given:
            return f"needs the argument {each.name}; {_way_out(each, None) if each.name == 'key' else call_it}"
    return None


def _about_keyword(keyword: str, named: list[str], parameters: Mapping[str, Parameter], call_it: str) -> str:
    if keyword in parameters:
        return f"takes {keyword} by position, not by name; {call_it}"
    if ours := next((each for each in KEYWORDS.get(keyword, ()) if each in named), None):
        return f"has no argument {keyword!r}; write {ours}= instead"
    return f"has no argument {keyword!r}; {MISSING_KEYWORDS.get(keyword, call_it)}"


def each_value(signature: Signature, bound: Mapping[str, Any]) -> Iterator[tuple[Parameter, Any]]:
    for name, value in bound.items():
        parameter = signature.parameters[name]
        if parameter.annotation is not parameter.empty and parameter.kind is not Parameter.VAR_KEYWORD:
            yield from ((parameter, each) for each in (value if parameter.kind in _COLLECTING else [value]))


def takes_numbers_for_arrays(parameter: Parameter) -> bool:
    """A number for an optional array, as in `layer_norm(x, 768)`, is more likely a mistake, and a seed is no key."""
    is_required = parameter.default is parameter.empty
    return (is_required and parameter.name != "key") or parameter.name in ("prepend", "append")


def _fits_with_numbers(value: Any, annotation: Any) -> bool:
    if is_number(value):
        return Array in choices(annotation)
    is_list = isinstance(value, list | tuple) and item_annotation(annotation) is Array
    return is_list and all(is_number(item) or isinstance(item, Array) for item in value)


def about_kinds(signature: Signature, bound: Mapping[str, Any]) -> str | None:
    """Which argument is of a kind that its parameter does not take."""
    for parameter, value in each_value(signature, bound):
        annotation = parameter.annotation
        if fits(value, annotation) or (takes_numbers_for_arrays(parameter) and _fits_with_numbers(value, annotation)):
            continue
        return f"takes {in_words(annotation)} for {parameter.name}, not {shown(value)}; {_way_out(parameter, value)}"
    return None


def _way_out(parameter: Parameter, value: Any) -> str:
    taken, items = choices(parameter.annotation), item_annotation(parameter.annotation)
    if parameter.name == "key":
        return "make one with isobit.random.key(seed), and pass it first"
    if parameter.name == "out":
        return MISSING_KEYWORDS["out"]
    if DType in taken:
        is_size = isinstance(value, int) and parameter.kind in _BY_POSITION
        return "use one such as isobit.float32, float or 'int8'" + ", and give a shape as one tuple" * is_size
    if items is Array:
        return "unstack it first" if isinstance(value, Array) else "pass a list, and convert each with isobit.asarray"
    is_for_integer = int in taken and is_number(value)
    if Array in taken and not is_for_integer and not isinstance(value, str | type(None)):
        return "convert it with isobit.asarray"
    if int in taken or items is int:
        values = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(each, int) and abs(each) >= 2**63 for each in values):
            return "it must fit 64 bits"
        if any(isinstance(each, float | np.floating | Array) for each in values):
            return "convert with int(), or divide with //"
    if bool in taken and is_number(value):
        return "convert it with bool()"
    return "pass that instead" if parameter.default is parameter.empty else "pass that, or leave it out"
