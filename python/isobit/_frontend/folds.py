"""Writes `sum`, `min`, `max`, `any` and `all` as loops, so that they can take run-time ranges."""

import ast
from typing import Any

from .array_loops import Items
from .exits import assignment, at, with_plain_exits
from .loops import Range
from .structures import is_run_time
from .views import View

TOTAL = "the total"
_ITEMS, _ITEM, _IS_EMPTY = "the items", "an item", "whether there are no items"
_FUNCTION, _ERROR = "the function", "the error"


class Fold(ast.For):
    """One of those loops."""

    most_unrolled: int

    def unrolls(self, items: Any) -> bool:
        """A few items are unrolled, as in any comprehension, if it is known how many they are."""
        if isinstance(items, View | Items):
            count = Items.of(items).count
            return isinstance(count, int) and count <= self.most_unrolled
        if not isinstance(items, Range | range) or is_run_time(bounds := (items.start, items.stop, items.step)):
            return False
        return not range(*bounds)[self.most_unrolled :]


def folding(
    function: Any, node: ast.ListComp | ast.GeneratorExp | None, items: Any, start: Any, line: int
) -> tuple[list[ast.stmt], dict[str, Any]]:
    """The statements that return the result, and the names that they start from. `items` are the first loop's."""
    here = ast.Pass(lineno=line, col_offset=0)
    loops = node.generators if node else [ast.comprehension(ast.Name(_ITEM, ast.Store()), ast.Name(_ITEMS), [], 0)]
    term = node.elt if node else ast.Name(_ITEM, ast.Load())
    total = ast.Name(TOTAL, ast.Load())
    names = {_ITEMS: items, TOTAL: start}
    last: list[ast.stmt] = [at(here, ast.Return(total))]
    body: list[ast.stmt]
    if function is sum:
        body = [assignment(here, TOTAL, ast.BinOp(total, ast.Add(), term))]
    elif function is min or function is max:
        names |= {_IS_EMPTY: True, _FUNCTION: function, _ERROR: ValueError}
        is_empty, item = ast.Name(_IS_EMPTY, ast.Load()), ast.Name(_ITEM, ast.Load())
        first = [assignment(here, TOTAL, item), assignment(here, _IS_EMPTY, ast.Constant(False))]
        later = [assignment(here, TOTAL, ast.Call(ast.Name(_FUNCTION, ast.Load()), [total, item], []))]
        body = [assignment(here, _ITEM, term), at(here, ast.If(is_empty, first, later))]
        error = ast.Call(ast.Name(_ERROR, ast.Load()), [ast.Constant(f"{function.__name__}: there are no items")], [])
        last.insert(0, at(here, ast.If(is_empty, [at(here, ast.Raise(error, None))], [])))
    else:
        settles = term if function is any else ast.UnaryOp(ast.Not(), term)
        body = [at(here, ast.If(settles, [at(here, ast.Return(ast.Constant(function is any)))], []))]
    for loop in reversed(loops):
        for test in reversed(loop.ifs):
            body = [at(here, ast.If(test, body, []))]
        fold = Fold(loop.target, ast.Name(_ITEMS, ast.Load()) if loop is loops[0] else loop.iter, body, [])
        # The least or the greatest of constants must be a constant.
        fold.most_unrolled = 4096 if function is min or function is max else 32
        vars(fold)["outliving"] = [TOTAL]
        body = [at(here, fold)]
    return with_plain_exits([*body, *last]), names
