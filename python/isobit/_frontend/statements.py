"""Runs a kernel's statements once, which records its loops, branches and stores."""

import ast
import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from .. import _core
from .._captures.watching import Captures
from .._core import _Buffer, _Language, _Value
from .array_loops import Items, has_run_time_items
from .expressions import OPERATORS, Expressions, Unset, escape, iterable, operate, select, unsupported
from .intrinsics import Number
from .loops import Grid, Range, unrolled
from .source import Source, assigned_names, contains, rebound_names
from .variables import ArrayVariable, Uncopied, Variable, array_in_loop
from .views import View, as_view, is_array

RESULT = "the result"
DEEPEST_CALL = 24


@dataclass
class Recording:
    """What the functions of one recording share."""

    #: The dtypes that variables take in place of their literals' own; see Variable. It outlasts a Retry.
    learnt: dict[Any, Any]
    captures: Captures
    variables: int = 0
    #: The run-time loops and branches around the current statement.
    depth: int = 0
    calls: int = 0


class Flow(enum.Enum):
    GOES_ON = enum.auto()
    JUMPS = enum.auto()
    RETURNS = enum.auto()


class Function(Expressions):
    """One call of the kernel, or of a function that is compiled into it."""

    def __init__(self, source: Source, names: dict[str, Any], recording: Recording) -> None:
        super().__init__(source, names, recording.captures)
        self.recording = recording
        #: For each loop around the current statement, the jumps that it allows.
        self.loops: list[tuple[type[ast.stmt], ...]] = []
        self.location = ""

    def run(self) -> Any:
        self.block(self.source.body)
        return self.names.get(RESULT)

    def inline(self, function: FunctionType, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if self.recording.calls == DEEPEST_CALL:
            raise unsupported(f"recursion, or calls nested past {DEEPEST_CALL}", "use a loop")
        source = Source(function)
        bound = source.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        self.recording.calls += 1
        result = Function(source, dict(bound.arguments), self.recording).run()
        self.recording.calls -= 1
        _Language.set_location(self.location)
        return result

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        self.recording.depth += 1
        yield
        self.recording.depth -= 1

    def record_branches(self, condition: _Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self.region():
            _Language.if_then(condition, then, otherwise)

    def block(self, statements: Sequence[ast.stmt]) -> Flow:
        for place, node in enumerate(statements):
            location = self.location = self.source.location(node.lineno)
            _Language.set_location(location)
            try:
                if isinstance(node, ast.If) and (
                    isinstance(node.body[-1], ast.Break | ast.Continue) or contains([node], ast.Return)
                ):
                    return self.branch(node, statements[place + 1 :])
                flow = getattr(self, f"_{type(node).__name__}", self.refuse)(node)
            except Exception as error:
                if not hasattr(error, "kernel_location"):
                    vars(error)["kernel_location"] = location
                    error.args = (f"{error}\n  at {location}",)
                    if isinstance(error, SyntaxError):
                        error.msg = error.args[0]
                raise
            if flow not in (None, Flow.GOES_ON):
                return Flow(flow)
        return Flow.GOES_ON

    def refuse(self, node: ast.stmt) -> None:
        raise unsupported(f"a statement of the kind {type(node).__name__}")

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _Assert(self, node: ast.Assert) -> None:
        holds = self.truth(node.test)
        if isinstance(holds, _Value):
            raise unsupported("an assertion on run-time values")
        if not holds:
            raise AssertionError(self.value(node.msg) if node.msg else "")

    def _Return(self, node: ast.Return) -> Flow:
        if self.loops or (self.recording.calls == 0 and self.recording.depth > 0):
            raise unsupported(
                "a `return` inside a loop, nor its own inside a run-time branch", "keep the value in a variable"
            )
        self.names[RESULT] = node.value and self.value(node.value)
        return Flow.RETURNS

    def _Break(self, node: ast.Break | ast.Continue) -> Flow:
        if not isinstance(node, self.loops[-1]):
            raise unsupported(
                f"`{ast.unparse(node)}` in a grid of programs or an unrolled loop", "use `if`, or a range"
            )
        (_Language.break_loop if isinstance(node, ast.Break) else _Language.continue_loop)()
        return Flow.JUMPS

    _Continue = _Break

    # Assignments

    def _Assign(self, node: ast.Assign) -> None:
        if len(node.targets) == 1 and self.updates(node.targets[0], node.value):
            return
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.value(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        named = self.names.get(node.target.id) if isinstance(node.target, ast.Name) else None
        if isinstance(node.target, ast.Subscript):
            self.update_in_place(self.target(node.target), node)
        elif isinstance(named, _Buffer | View | ArrayVariable):
            self.update_in_place(as_view(named) if isinstance(named, _Buffer) else named, node)
        elif not self.updates(node.target, whole := ast.BinOp(node.target, node.op, node.value)):
            self.assign(node.target, self.value(whole))

    def update_in_place(self, target: View | ArrayVariable, node: ast.AugAssign) -> None:
        if isinstance(node.op, ast.MatMult):
            view = target.get() if isinstance(target, ArrayVariable) else target
            view.write(operate(node.op, view, self.value(node.value)))
        elif isinstance(target, ArrayVariable):
            target.update_in_place(OPERATORS[type(node.op)][0], self.value(node.value))
        else:
            may_store = contains([node.value], ast.Call)
            target.update_with(OPERATORS[type(node.op)][0], lambda: self.value(node.value), may_store=may_store)

    def updates(self, target: ast.expr, node: ast.expr) -> bool:
        """Records `v = v + x`, `v = max(v, x)` and their like as updates, which a parallel loop can reduce."""
        if not isinstance(target, ast.Name) or not isinstance(variable := self.names.get(target.id), Variable):
            return False
        op, operands = None, []
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            op, operands = OPERATORS[type(node.op)][0], [node.left, node.right]
        elif isinstance(node, ast.Call) and len(node.args) == 2 and not node.keywords:
            extremes = {max: "maximum", min: "minimum", _core.maximum: "maximum", _core.minimum: "minimum"}
            op, operands = extremes.get(self.value(node.func)), node.args
        is_own = [isinstance(each, ast.Name) and each.id == target.id for each in operands]
        if op is None or not (is_own[0] or (is_own[1] and op in ("add", "maximum", "minimum"))):
            return False
        other = self.value(operands[1 if is_own[0] else 0])
        variable.update(op, other)
        return True

    def target(self, node: ast.Subscript) -> View:
        view = self.element(node)
        if not isinstance(view, View):
            raise unsupported("a store to anything but an array", "use isobit.asarray, where or concat")
        return view

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Subscript):
            self.target(target).write(value)
        elif not isinstance(target, ast.Tuple | ast.List):
            raise unsupported(f"an assignment to `{ast.unparse(target)}`")
        elif is_array(value):
            self.assign(target, unrolled(iterable(value)))
        elif not isinstance(value, tuple | list) or len(value) != len(target.elts):
            raise TypeError(f"`{ast.unparse(target)}` needs {len(target.elts)} values")
        else:
            for part, item in zip(target.elts, value, strict=True):
                self.assign(part, item)

    def bind(self, name: str, value: Any) -> None:
        old = self.names.get(name)
        if isinstance(old, Variable):
            old.set(value)
        elif isinstance(old, _Value | Number) and name != "_":
            kept = _Language.same_type(name, old, value)
            self.names[name] = value if isinstance(old, Number) and isinstance(value, Number) else kept
        else:
            self.names[name] = value

    # Branches

    def _If(self, node: ast.If) -> Flow:
        return self.branch(node, [])

    def branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> Flow:
        """Records an `if`. Each arm goes on into the statements of `rest`, so an early exit from it skips them."""
        condition = self.truth(node.test)
        if not isinstance(condition, _Value):
            return self.block([*(node.body if condition else node.orelse), *rest])
        before, flows = self.names, []
        ends: list[dict[str, Any]] = []

        def arm(statements: list[ast.stmt]) -> None:
            self.names = dict(before)
            flows.append(self.block([*statements, *rest]))
            if flows[-1] != Flow.JUMPS:
                ends.append({name: x if x is before.get(name) else escape(x) for name, x in self.names.items()})

        self.record_branches(condition, lambda: arm(node.body), lambda: arm(node.orelse))
        if Flow.RETURNS in flows:
            self.names = {RESULT: select(condition, *(end.get(RESULT) for end in ends))}
            return Flow.RETURNS
        self.names = self.merge(condition, *ends) if len(ends) == 2 else ends[0] if ends else before
        return Flow.GOES_ON if ends else Flow.JUMPS

    @staticmethod
    def merge(condition: _Value, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        merged = {}
        for name in first | second:
            unset = Unset("has a value in only one branch of an `if`; give it one before that")
            a, b = first.get(name, unset), second.get(name, unset)
            if isinstance(a, Unset | Uncopied) or isinstance(b, Unset | Uncopied):
                merged[name] = a if isinstance(a, Unset | Uncopied) else b
                continue
            try:
                if a is not b and isinstance(a, _Value | Number) and isinstance(b, _Value | Number):
                    _Language.same_type(name, *((b, a) if _Value(a).is_weak and not _Value(b).is_weak else (a, b)))
                merged[name] = select(condition, a, b)
            except SyntaxError:
                merged[name] = Unset(
                    "is no number, tile or small array of one shape, and differs between the branches of a run-time `if`"
                )
        return merged

    # Loops

    @contextlib.contextmanager
    def loop(self, node: ast.For | ast.While, *jumps: type[ast.stmt]) -> Iterator[None]:
        """The names that the loop assigns are variables inside it, if they have a value before it."""
        inner = [each for each in ast.walk(node) if isinstance(each, ast.For)]
        indices = assigned_names(each.target for each in inner)
        rebound = rebound_names(node)
        own = {}
        names = dict(self.names)
        for name in assigned_names([node]):
            first = names.get(name)
            if isinstance(first, _Value | Number) and name not in indices:
                own[name] = names[name] = self.variable(name, _Value(first))
            elif isinstance(first, Uncopied) or (isinstance(first, _Buffer | View) and name not in rebound):
                continue
            elif is_array(first) and name not in indices:
                names[name] = array_in_loop(name, first)
                if isinstance(names[name], Variable):
                    own[name] = names[name]
            elif isinstance(first, _Buffer):
                names[name] = Unset(f"is an array, which a loop cannot assign; index it, a 0-d one as {name}[()]")
            elif not isinstance(first, Variable) or name in indices:
                names[name] = Unset(
                    "is set in a loop, and only a number, a tile or a small array from before the loop keeps its value"
                )
        self.names = dict(names)
        self.loops.append(jumps)
        with self.region():
            yield
        self.loops.pop()
        self.names = names | {name: variable.get() for name, variable in own.items()}

    def variable(self, name: str, first: _Value) -> Variable:
        self.recording.variables += 1
        return Variable(name, first, self.recording.variables, self.recording.learnt)

    def _While(self, node: ast.While) -> None:
        if node.orelse:
            raise unsupported("a loop with `else`", "use a variable")
        with self.loop(node, ast.Break, ast.Continue):
            _Language.while_loop(lambda: _Value(self.truth(node.test)), lambda: self.loop_body(node))

    def loop_body(self, node: ast.For | ast.While) -> None:
        self.block(node.body)

    def _For(self, node: ast.For) -> None:
        if node.orelse:
            raise unsupported("a loop with `else`", "use a variable")
        items = iterable(self.value(node.iter))
        rows = Items.of(items) if has_run_time_items(items) else None
        items = items if rows is None else Range.of(rows.count)
        if not isinstance(items, Range | range | Grid):
            return self.unroll(node, unrolled(items))
        grid = items if isinstance(items, Grid) else Grid.of((items,))
        bounds = [each.bounds for each in grid.ranges]

        def body(indices: Sequence[_Value]) -> None:
            self.assign(node.target, rows.at(indices[0]) if rows else tuple(indices) if grid.unpacks else indices[0])
            self.block(node.body)

        with self.loop(node, ast.Continue, *([ast.Break] if grid.threads is None else [])):
            if grid.threads is not None:
                return _Language.programs(bounds, *grid.threads, body)
            return _Language.loop(bounds, body)

    def unroll(self, node: ast.For, items: Sequence[Any]) -> None:
        self.loops.append(())
        for item in items:
            for name in assigned_names([node.target]):
                self.names.pop(name, None)
            self.assign(node.target, item)
            self.block(node.body)
        self.loops.pop()
