"""Rewrites a `return` inside a loop, and a loop's `else`, with variables and `break`, which devices have."""

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)
Loop = ast.For | ast.While
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class HasReturned(ast.expr):
    """Whether a loop has left its function's result in the variable `result`."""

    result: str


class WillBreak(ast.stmt):
    """Comes before the assignments that lead up to a `break`, so that a loop which allows none can say so first."""


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it does not enter nested functions."""
    due = list(nodes)
    for node in due:
        yield node
        if not isinstance(node, _SCOPES):
            due += ast.iter_child_nodes(node)


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    stored = (
        node.id if isinstance(node, ast.Name) else node.name
        for node in walk_scope(nodes)
        if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return list(dict.fromkeys(stored))


def rebound_names(node: ast.AST) -> set[str]:
    """The names that get another object. `+=` and its like change an array in place, so they do not count."""
    updated = {inner.target for inner in walk_scope([node]) if isinstance(inner, ast.AugAssign)}
    stored = (inner for inner in walk_scope([node]) if isinstance(inner, ast.Name) and inner not in updated)
    return {name.id for name in stored if isinstance(name.ctx, ast.Store)}


def contains(nodes: Iterable[ast.AST], kind: type[ast.AST]) -> bool:
    return any(isinstance(node, kind) for node in walk_scope(nodes))


def blocks_with(statements: Sequence[ast.stmt], jump: Any) -> Iterator[Sequence[ast.stmt]]:
    """The blocks of a loop's body that have such a jump of that loop's own."""
    for node in statements:
        if isinstance(node, jump):
            yield statements
        elif isinstance(node, ast.If):
            yield from blocks_with(node.body, jump)
            yield from blocks_with(node.orelse, jump)
        elif isinstance(node, Loop):
            yield from blocks_with(node.orelse, jump)


def flag_of(result: str) -> str:
    return f"whether there is {result}"


def outliving(loop: Loop) -> list[str]:
    """The names that need no value before a rewritten loop, because they are read after it only if it has set them."""
    return vars(loop).get("outliving", [])  # type: ignore[no-any-return]


def at(model: ast.AST, node: _Node) -> _Node:
    return ast.copy_location(node, model)


def assignment(model: ast.AST, name: str, value: ast.expr) -> ast.stmt:
    return at(model, ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), value, 1))


def with_plain_exits(statements: Sequence[ast.stmt], result: str = "", broke: str = "") -> list[ast.stmt]:
    """Inside a loop, `result` names the variable for a `return`, and `broke` any flag for a `break`."""
    rewritten: list[ast.stmt] = []
    for node in statements:
        if isinstance(node, ast.Return) and result:
            rewritten += [
                at(node, WillBreak()),
                assignment(node, result, node.value or ast.Constant(None)),
                assignment(node, flag_of(result), ast.Constant(True)),
                at(node, ast.Break()),
            ]
        elif isinstance(node, ast.Break) and broke:
            rewritten += [at(node, WillBreak()), assignment(node, broke, ast.Constant(True)), node]
        elif isinstance(node, ast.If):
            arms = (with_plain_exits(arm, result, broke) for arm in (node.body, node.orelse))
            rewritten.append(at(node, ast.If(node.test, *arms)))
        elif isinstance(node, Loop):
            rewritten += _loop(node, result, broke)
        else:
            rewritten.append(node)
    return rewritten


def _surely_assigned(block: Sequence[ast.stmt]) -> set[str]:
    return set(assigned_names(node for node in block if isinstance(node, ast.Assign)))


def _loop(node: Loop, outer_result: str, outer_broke: str) -> Iterator[ast.stmt]:
    returns, breaks = contains(node.body, ast.Return), list(blocks_with(node.body, ast.Break))
    result = outer_result or f"the result of the loop at line {node.lineno}"
    broke = f"whether the loop at line {node.lineno} broke" if node.orelse and breaks else ""
    if returns and not outer_result:
        yield assignment(node, flag_of(result), ast.Constant(False))
    if broke:
        yield assignment(node, broke, ast.Constant(False))

    loop = copy.copy(node)
    loop.body, loop.orelse = with_plain_exits(node.body, result, broke), []
    settled = sorted(_surely_assigned(node.orelse).intersection(*map(_surely_assigned, breaks))) if broke else []
    vars(loop)["outliving"] = [*outliving(node), *settled, *([result] if returns else [])]
    yield loop

    if returns:
        leave = at(node, ast.Break() if outer_result else ast.Return(ast.Name(result, ast.Load())))
        has_returned = HasReturned()
        has_returned.result = result
        is_endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        yield leave if is_endless and not breaks else at(node, ast.If(has_returned, [leave], []))
    otherwise = with_plain_exits(node.orelse, outer_result, outer_broke)
    if broke:
        yield at(node, ast.If(ast.UnaryOp(ast.Not(), ast.Name(broke, ast.Load())), otherwise, []))
    else:
        yield from otherwise
