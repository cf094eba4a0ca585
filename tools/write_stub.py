"""Writes `_core.pyi`: what nanobind knows of the bindings, and an overload for each function that also takes numbers.

Usage: write_stub.py FOLDER_OF_THE_MODULE OUTPUT
"""

import ast
import copy
import importlib
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

NUMBER = "bool | int | float | complex"
OPERAND = f"{NUMBER} | Array"
# These are elementwise too, though their parameters have names.
NAMED_ELEMENTWISE = ("astype", "clip")


def text(annotation: ast.expr | None) -> str:
    return "" if annotation is None else ast.unparse(annotation)


def for_numbers(function: ast.FunctionDef) -> ast.FunctionDef | None:
    """The form of an elementwise function or a reduction that takes numbers alone, and gives a NumPy scalar."""
    if function.name[0] == "_" or function.decorator_list or text(function.returns) != "Array":
        return None
    numbers = copy.deepcopy(function)
    by_name = {each.arg: each for each in (*numbers.args.args, *numbers.args.kwonlyargs)}
    operands = numbers.args.posonlyargs
    if "x" in by_name and ("keepdims" in by_name or function.name in NAMED_ELEMENTWISE):
        operands = [by_name["x"]]
    if not operands or any(text(each.annotation) not in ("Array", OPERAND) for each in operands):
        return None
    for each in operands:
        each.annotation = ast.parse("complex | numpy.generic", mode="eval").body
    numbers.returns = ast.Name("Any")
    return numbers


def allow_arrays_for_numbers(function: ast.FunctionDef) -> None:
    """An array of no axes serves as a number, as in `linspace(x.min(), x.max(), 9)`."""
    for each in function.args.args:
        if function.name[0] != "_" and text(each.annotation) in (NUMBER, f"{NUMBER} | None"):
            each.annotation = ast.parse(f"{text(each.annotation)} | Array", mode="eval").body


def with_overloads(statement: ast.stmt) -> list[ast.stmt]:
    if not isinstance(statement, ast.FunctionDef):
        return [statement]
    allow_arrays_for_numbers(statement)
    if (numbers := for_numbers(statement)) is None:
        return [statement]
    statement.decorator_list = numbers.decorator_list = [ast.Name("overload")]
    # The first form that fits decides, and one with operands fits numbers too.
    takes_numbers = any(text(each.annotation) == OPERAND for each in statement.args.posonlyargs)
    return [numbers, statement] if takes_numbers else [statement, numbers]


def main(folder: str, output: str) -> None:
    sys.path.insert(0, folder)
    module = importlib.import_module("_core")
    generator = StubGen(module, include_private=True)
    generator.put(module)
    stub = ast.parse("import builtins\n" + generator.get())
    # Inside this class, `bool` is one of its members.
    (dtypes,) = (each for each in stub.body if isinstance(each, ast.ClassDef) and each.name == "DType")
    for method in dtypes.body:
        if isinstance(method, ast.FunctionDef) and text(method.returns) == "bool":
            method.returns = ast.Name("builtins.bool")
    stub.body = [each for statement in stub.body for each in with_overloads(statement)]
    Path(output).write_text(ast.unparse(stub) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
