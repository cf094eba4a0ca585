"""A function's syntax tree, and the names that it takes from outside."""

import ast
import builtins
import functools
import inspect
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from .._core import _require_stack

Definition = ast.FunctionDef | ast.Lambda


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _starts(node: Definition) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


class Source:
    def __init__(self, function: FunctionType) -> None:
        _require_stack()  # Python's parser would overflow a small one.
        code = function.__code__
        self.function = function
        self.signature = inspect.signature(function, follow_wrapped=False)
        try:
            self.lines = inspect.findsource(function)[0]
        except OSError:
            self.lines = []
        found = [
            node for node in _definitions("".join(self.lines)) if _starts(node) == (code.co_name, code.co_firstlineno)
        ]
        if len(found) != 1:
            raise ValueError(
                f"kernel: cannot find the source of {function.__name__}; "
                "define it with `def` in a file or a notebook cell, on lines of its own"
            )
        node = found[0]
        self.body = [ast.copy_location(ast.Return(node.body), node)] if isinstance(node, ast.Lambda) else node.body
        self.local_names = {*code.co_varnames, *code.co_cellvars}

    def location(self, line: int) -> str:
        text = f"{self.function.__code__.co_filename}, line {line}: {self.lines[line - 1].strip()}"
        return text.encode(errors="backslashreplace").decode()

    def outer(self, name: str) -> Any:
        """Reads a name of an enclosing function, of the module, or of Python."""
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            return cells[name].cell_contents
        for names in (self.function.__globals__, vars(builtins)):
            if name in names:
                return names[name]
        raise NameError(f"name {name!r} is not defined")


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    stored = (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return list(dict.fromkeys(name.id for name in stored if isinstance(name.ctx, ast.Store)))


def contains(nodes: Iterable[ast.AST], kind: type[ast.AST]) -> bool:
    return any(isinstance(inner, kind) for node in nodes for inner in ast.walk(node))


def rebound_names(node: ast.AST) -> set[str]:
    """The names that get another object. `+=` and its like change an array in place, so they do not count."""
    updated = {inner.target for inner in ast.walk(node) if isinstance(inner, ast.AugAssign)}
    stored = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and inner not in updated)
    return {name.id for name in stored if isinstance(name.ctx, ast.Store)}
