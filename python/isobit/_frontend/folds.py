"""Writes `sum`, `any` and `all` as the loops that they stand for, so that they can take run-time ranges."""

import ast
from typing import Any

from .array_loops import Items
from .exits import assignment, at, with_plain_exits
from .loops import Range
from .structures import is_run_time
from .views import View

TOTAL = "the sum"
_ITEMS, _ITEM = "the items", "an item"
_MOST_UNROLLED = 32


class Fold(ast.For):
    """One of those loops."""

    @staticmethod
    def unrolls(items: Any) -> bool:
        """A few items are unrolled, as in any comprehension, if it is known how many they are."""
        if isinstance(items, View | Items):
            count = Items.of(items).count
            return isinstance(count, int) and count <= _MOST_UNROLLED
        if not isinstance(items, Range | range) or is_run_time(bounds := (items.start, items.stop, items.step)):
            return False
        return not range(*bounds)[_MOST_UNROLLED:]


def folding(
    function: Any, node: ast.ListComp | ast.GeneratorExp | None, items: Any, start: Any, line: int
) -> tuple[list[ast.stmt], dict[str, Any]]:
    """The statements that return the result, and the names that they start from. `items` are the first loop's."""
    here = ast.Pass(lineno=line, col_offset=0)
    loops = node.generators if node else [ast.comprehension(ast.Name(_ITEM, ast.Store()), ast.Name(_ITEMS), [], 0)]
    term = node.elt if node else ast.Name(_ITEM, ast.Load())
    total = ast.Name(TOTAL, ast.Load())
    body: ast.stmt
    if function is sum:
        body = assignment(here, TOTAL, ast.BinOp(total, ast.Add(), term))
    else:
        settles = term if function is any else ast.UnaryOp(ast.Not(), term)
        body = at(here, ast.If(settles, [at(here, ast.Return(ast.Constant(function is any)))], []))
    for loop in reversed(loops):
        for test in reversed(loop.ifs):
            body = at(here, ast.If(test, [body], []))
        body = at(here, Fold(loop.target, ast.Name(_ITEMS, ast.Load()) if loop is loops[0] else loop.iter, [body], []))
        vars(body)["outliving"] = [TOTAL]
    return with_plain_exits([body, at(here, ast.Return(total))]), {_ITEMS: items, TOTAL: start}
