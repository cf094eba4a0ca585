"""A function's syntax tree, and the names that it takes from outside."""

import ast
import builtins
import copy
import functools
import inspect
from types import FunctionType
from typing import Any

from .._core import _require_stack
from .exits import assigned_names, walk_scope, with_plain_exits

Definition = ast.FunctionDef | ast.Lambda


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _starts(node: Definition) -> tuple[str, int]:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


def _innermost(lambdas: list[Definition], positions: list[Any]) -> list[Definition]:
    """Of several lambdas on one line, the one with the shortest body that holds all these instructions."""
    spans = [((line, first), (end, last)) for line, end, first, last in positions if first or last]
    bodies = {node: node.body for node in lambdas if isinstance(node, ast.Lambda)}
    holding: list[Definition] = [
        node
        for node, body in bodies.items()
        if all((body.lineno, body.col_offset) <= a and b <= (body.end_lineno, body.end_col_offset) for a, b in spans)
    ]
    return holding[-1:] if spans else []


@functools.lru_cache(maxsize=256)
def _parsed(node: Definition) -> tuple[list[ast.stmt], set[str]]:
    """A function's statements, and the names that the functions inside it declare nonlocal."""
    body = [ast.copy_location(ast.Return(node.body), node)] if isinstance(node, ast.Lambda) else node.body
    shared = {name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names}
    return with_plain_exits(body), shared


def _signature(node: ast.arguments) -> inspect.Signature:
    each = inspect.Parameter
    names = [(x.arg, each.POSITIONAL_ONLY) for x in node.posonlyargs] + [
        (x.arg, each.POSITIONAL_OR_KEYWORD) for x in node.args
    ]
    defaults = [each.empty] * (len(names) - len(node.defaults)) + node.defaults
    return inspect.Signature(
        [each(name, kind, default=default) for (name, kind), default in zip(names, defaults, strict=True)]
        + ([each(node.vararg.arg, each.VAR_POSITIONAL)] if node.vararg else [])
        + [
            each(x.arg, each.KEYWORD_ONLY, default=default or each.empty)
            for x, default in zip(node.kwonlyargs, node.kw_defaults, strict=True)
        ]
        + ([each(node.kwarg.arg, each.VAR_KEYWORD)] if node.kwarg else [])
    )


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
        if len(found) > 1 and hasattr(code, "co_positions"):
            found = _innermost(found, list(code.co_positions()))
        if len(found) != 1:
            raise ValueError(
                f"kernel: cannot find the source of {function.__name__}; "
                "define it with `def` in a file or a notebook cell, on lines of its own"
            )
        self.body, self.shared_names = _parsed(found[0])
        self.local_names = {*code.co_varnames, *code.co_cellvars}

    def nested(self, node: Definition) -> "Source":
        """The source of a function inside this one. The defaults in its signature are still expressions."""
        inner = copy.copy(self)
        inner.signature = _signature(node.args)
        inner.body, inner.shared_names = _parsed(node)
        outer = {name for each in walk_scope(inner.body) if isinstance(each, ast.Nonlocal) for name in each.names}
        inner.local_names = {*inner.signature.parameters, *assigned_names(inner.body)} - outer
        return inner

    def scope(self, local_names: list[str]) -> "Source":
        """The source of a comprehension inside this function."""
        inner = copy.copy(self)
        inner.local_names, inner.shared_names = set(local_names), set()
        return inner

    def mangled(self, attribute: str) -> str:
        """The name that Python gives a private attribute in a method."""
        if not attribute.startswith("__") or attribute.endswith("__"):
            return attribute
        owner = self.function.__qualname__.rpartition(".")[0].rpartition(".")[2]
        return f"_{owner.lstrip('_')}{attribute}" if owner.isidentifier() else attribute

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
