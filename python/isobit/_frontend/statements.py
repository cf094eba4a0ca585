"""Runs a kernel's statements once, which records its loops, branches and stores."""

import ast
import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core import DType, _Buffer, _Language, _Value
from .array_loops import Items, has_run_time_items
from .assignments import Assignments
from .exits import HasReturned, assigned_names, blocks_with, contains, flag_of, outliving, rebound_names, walk_scope
from .expressions import WAYS_OUT, Unset, escape, iterable, operate, select, unsupported
from .folds import TOTAL, Fold, folding
from .intrinsics import Number
from .loops import Grid, Range, unrolled
from .messages import fail, later, located, send
from .objects import Closure
from .places import Awaited, Place, Uncarried, place_for
from .recording import Question, Recording, Stopped, until_stopped
from .source import Source
from .structures import Deferred, Record
from .variables import Uncopied, array_in_loop, postponed_choice
from .views import Listed, View, is_array

RESULT = "the result"
DEEPEST_CALL = 24
_LOST = "is set in a loop, and has no value from before the loop that a variable can hold; give it one there"
_INDEX = "is set in a loop as its target, and has no value outside it; assign it there to a name from before the loop"


class Flow(enum.Enum):
    GOES_ON = enum.auto()
    #: It ends an iteration of an unrolled loop, so its names live on.
    SKIPS = enum.auto()
    JUMPS = enum.auto()
    RETURNS = enum.auto()


def _type_of(item: Any) -> object:
    if isinstance(item, tuple):
        return tuple(map(_type_of, item))
    return item.dtype if isinstance(item, _Value) else DType.int64 if type(item) is int else type(item)


class Function(Assignments):
    """One call of the kernel, or of a function or a comprehension that is compiled into it."""

    def __init__(self, source: Source, names: dict[str, Any], recording: Recording, maker: Any = None) -> None:
        super().__init__(source, names, recording, maker)
        #: For each run-time loop around the current statement, the jumps that it allows. For each unrolled one, the
        #: name of the flag that says whether it has been left.
        self.loops: list[tuple[type[ast.stmt], ...] | str] = []
        self.location = maker.location if maker else ""
        self.line = maker.line if maker else 0
        for name in sorted(source.shared_names & names.keys()):
            self.bind(name, names.pop(name))

    def run(self, statements: Sequence[ast.stmt] | None = None) -> Any:
        self.block(self.source.body if statements is None else statements)
        return self.names.get(RESULT)

    def inline(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if self.recording.calls == DEEPEST_CALL:
            raise unsupported(f"recursion, or calls nested past {DEEPEST_CALL}", "use a loop")
        if not isinstance(function, Closure):
            source = Source(function)
            function = Closure(source, source.signature, None)
        bound = function.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        self.recording.calls += 1
        try:
            return Function(function.source, dict(bound.arguments), self.recording, function.maker).run()
        finally:
            self.recording.calls -= 1
            _Language.set_location(self.location)

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        self.recording.depth += 1
        yield
        self.recording.depth -= 1

    def record_branches(self, condition: _Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        with self.region():
            _Language.if_then(condition, until_stopped(then), until_stopped(otherwise))

    def block(self, statements: Sequence[ast.stmt]) -> Flow:
        for place, node in enumerate(statements):
            self.line = node.lineno
            location = self.location = self.source.location(node.lineno)
            _Language.set_location(location)
            try:
                if isinstance(node, ast.If) and self.may_leave(node):
                    return self.branch(node, statements[place + 1 :])
                flow = getattr(self, f"_{type(node).__name__}", self.refuse)(node)
            except Exception as error:
                located(error, location)
                raise
            if flow not in (None, Flow.GOES_ON):
                return Flow(flow)
        return Flow.GOES_ON

    def may_leave(self, node: ast.If) -> bool:
        """Whether an arm may skip the statements after the `if`, in a way that they must be put under it for."""
        if self.loops and isinstance(self.loops[-1], str):
            return any(blocks_with([node], ast.Break | ast.Continue))
        return isinstance(node.body[-1], ast.Break | ast.Continue) or contains([node], ast.Return)

    def refuse(self, node: ast.stmt) -> None:
        way_out = WAYS_OUT.get(type(node), "do that outside the kernel")
        raise unsupported(f"a statement of the kind {type(node).__name__}", way_out)

    def _Pass(self, node: ast.Pass | ast.Nonlocal) -> None:
        pass

    _Nonlocal = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators, function = self.items(node.decorator_list), self.closure(node)
        for decorator in reversed(decorators):
            function = self.invoke(decorator, [function], {})
        self.bind(node.name, function)

    def _Assert(self, node: ast.Assert) -> None:
        def fails() -> None:
            self.stop(later(AssertionError, self.value(node.msg) if node.msg else "the assertion has failed"))

        if not __debug__:
            return
        if isinstance(holds := self.truth(node.test), _Value):
            self.record_branches(operate(ast.Not(), holds), fails, lambda: None)
        elif not holds:
            fails()

    def _Raise(self, node: ast.Raise) -> None:
        error = self.value(node.exc) if node.exc and not node.cause else None
        if not isinstance(error, Deferred) and not (isinstance(error, type) and issubclass(error, BaseException)):
            raise unsupported("this form of `raise`", "raise a new exception, as in `raise ValueError(message)`")
        self.stop(error if isinstance(error, Deferred) else later(error))

    def stop(self, error: Deferred) -> None:
        send(self.recording, later(fail, error, self.location), stops=True)
        raise Stopped

    def _Return(self, node: ast.Return) -> Flow:
        self.names[RESULT] = node.value and self.value(node.value)
        return Flow.RETURNS

    def _HasReturned(self, node: HasReturned) -> Any:
        may_have = not isinstance(self.names.get(node.result, Unset("")), Unset)
        return may_have and self._Name(ast.Name(flag_of(node.result)))

    def _Break(self, node: ast.Break | ast.Continue) -> Flow:
        if isinstance(loop := self.loops[-1], str):
            self.names[loop] = isinstance(node, ast.Break)
            return Flow.SKIPS
        if isinstance(node, ast.Break):
            self._WillBreak(node)
        (_Language.break_loop if isinstance(node, ast.Break) else _Language.continue_loop)()
        return Flow.JUMPS

    _Continue = _Break

    def _WillBreak(self, node: ast.stmt) -> None:
        if self.loops[-1] == (ast.Continue,):
            raise unsupported("`break` or `return` in a grid of programs", "use `continue`, which ends the program")

    # Comprehensions

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> tuple[Any, ...]:
        inner = self.scope(node)
        return Listed(inner.value(node.elt) for _ in inner.combinations(node.generators, self))

    _GeneratorExp = _ListComp

    def scope(self, node: ast.ListComp | ast.GeneratorExp) -> "Function":
        own = assigned_names(each.target for each in node.generators)
        return Function(self.source.scope(own), {}, self.recording, self)

    def combinations(self, loops: Sequence[ast.comprehension], scope: "Function") -> Iterator[None]:
        """Gives a comprehension's names each set of their values. `scope` evaluates the first loop's items."""
        if not loops:
            yield
            return
        for item in unrolled(iterable(scope.value(loops[0].iter))):
            self.retarget(loops[0].target, item)
            if all(map(self.passes, loops[0].ifs)):
                yield from self.combinations(loops[1:], self)

    def passes(self, test: ast.expr) -> bool:
        if isinstance(holds := self.truth(test), _Value):
            raise unsupported("a list or a tuple whose length is known only at run time", "use a loop with an `if`")
        return holds

    def fold(self, function: Any, items: Any, start: Any) -> Any:
        """`sum` or its like, as the loops that it stands for. `items` is a value or a comprehension."""
        is_written_out = isinstance(items, ast.ListComp | ast.GeneratorExp)
        inner = self.scope(items) if is_written_out else Function(self.source.scope([]), {}, self.recording, self)
        first = self.value(items.generators[0].iter) if is_written_out else items
        statements, inner.names = folding(function, items if is_written_out else None, first, start, self.line)
        return inner.run(statements)

    # Branches

    def _If(self, node: ast.If) -> Flow:
        return self.branch(node, [])

    def branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> Flow:
        """Records an `if`. Each arm goes on into the statements of `rest`, so an early exit from it skips them."""
        condition = self.truth(node.test)
        if not isinstance(condition, _Value):
            return self.block([*(node.body if condition else node.orelse), *rest])
        return self.fork(condition, lambda: self.block([*node.body, *rest]), lambda: self.block([*node.orelse, *rest]))

    def fork(self, condition: _Value, then: Callable[[], Flow], otherwise: Callable[[], Flow]) -> Flow:
        before, flows = self.names, []
        ends: list[dict[str, Any]] = []

        def arm(run: Callable[[], Flow]) -> None:
            self.names = dict(before)
            flows.append(run())
            if flows[-1] != Flow.JUMPS:
                own = {
                    name: x.get() if isinstance(x, Place) else x
                    for name, x in self.names.items()
                    if x is not before.get(name)
                }
                ends.append(self.names | {name: escape(x) for name, x in own.items()})

        self.record_branches(condition, lambda: arm(then), lambda: arm(otherwise))
        if len(ends) < 2:
            self.names = ends[0] if ends else before
            if not flows:
                raise Stopped
            return next((flow for flow in flows if flow != Flow.JUMPS), Flow.JUMPS)
        if Flow.RETURNS not in flows:
            self.names = self.merge(condition, *ends)
            return Flow.GOES_ON
        results = [end.get(RESULT) for end in ends]
        if (results[0] is None) != (results[1] is None):
            raise unsupported(
                "a function that returns a value on only some paths", "end each with a `return` or a `raise`"
            )
        self.names = before | {RESULT: select(condition, *results)}
        return Flow.RETURNS

    @staticmethod
    def merge(condition: _Value, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        merged = {}
        for name in first | second:
            unset = Unset("has a value in only one branch of an `if`; give it one before that")
            a, b = first.get(name, unset), second.get(name, unset)
            if isinstance(a, Unset | Uncopied) or isinstance(b, Unset | Uncopied):
                # A loop's result is read only where its flag says that it has been set.
                merged[name] = a if isinstance(a, Unset | Uncopied) == name.isidentifier() else b
                continue
            if postponed := postponed_choice(name, a, b):
                merged[name] = postponed
                continue
            try:
                if (
                    a is not b
                    and name.isidentifier()
                    and isinstance(a, _Value | Number)
                    and isinstance(b, _Value | Number)
                ):
                    _Language.same_type(name, *((b, a) if _Value(a).is_weak and not _Value(b).is_weak else (a, b)))
                merged[name] = select(condition, a, b)
            except SyntaxError:
                if not name.isidentifier():
                    raise
                merged[name] = Unset("has another form in each branch of a run-time `if`; use it inside the branches")
        return merged

    # Loops

    @contextlib.contextmanager
    def loop(self, node: ast.For | ast.While, *jumps: type[ast.stmt]) -> Iterator[None]:
        """The names that the loop assigns are variables inside it, if they have a value before it."""
        indices = assigned_names(each.target for each in walk_scope([node]) if isinstance(each, ast.For))
        before, question = self.names, self.recording.question()
        names = dict(before)
        for name in assigned_names([node]):
            if name in indices:
                names[name] = Unset(_INDEX)
            elif self.holder(name) is self:
                names[name] = self.carried(name, node, question)
        self.names = dict(names)
        self.loops.append(jumps)
        self.recording.loop_depth += 1
        with self.region():
            yield
        self.recording.loop_depth -= 1
        self.loops.pop()
        own = {name: x for name, x in names.items() if x is not before.get(name)}
        self.names = names | {name: x.get() for name, x in own.items() if isinstance(x, Place)}
        self.names |= {name: x.before for name, x in own.items() if isinstance(x, Awaited)}

    def carried(self, name: str, node: ast.For | ast.While, question: Question) -> Any:
        """What a name that a loop assigns stands for at the start of an iteration."""
        first = self.names.get(name, Unset(_LOST))
        if isinstance(first, Place | Awaited | Uncarried | Uncopied):
            return first
        if isinstance(first, _Buffer | View) and name not in rebound_names(node):
            return first
        answer = question.answer_for(name)
        if name in outliving(node) and (isinstance(first, Unset) or not name.isidentifier()):
            if answer is None:
                return Awaited(_LOST, question, first)
            blank = answer(self.recording)
            return place_for(name, self.operate(ast.Add(), first, blank) if name == TOTAL else blank, self.recording)
        if isinstance(first, _Value | Number) or answer:
            return place_for(name, first, self.recording)
        if is_array(first):
            return array_in_loop(name, first)
        if isinstance(first, _Buffer):
            return Unset(f"is an array, which a loop cannot assign; index it, a 0-d one as {name}[()]")
        return Uncarried(_LOST, question) if isinstance(first, tuple | list | Record) else Unset(_LOST)

    def _While(self, node: ast.While) -> None:
        with self.loop(node, ast.Break, ast.Continue):
            _Language.while_loop(lambda: self.condition(node.test), until_stopped(lambda: self.block(node.body)))

    def condition(self, test: ast.expr) -> _Value:
        with contextlib.suppress(Stopped):
            return _Value(self.truth(test))
        return _Value(False)

    def _For(self, node: ast.For) -> None:
        items = iterable(self.value(node.iter))
        if isinstance(node, Fold) and node.unrolls(items):
            return self.unroll(node, unrolled(items))
        rows = Items.of(items) if has_run_time_items(items) else None
        items = items if rows is None else Range.of(rows.count)
        if not isinstance(items, Range | range | Grid):
            return self.unroll(node, unrolled(items))
        grid = items if isinstance(items, Grid) else Grid.of((items,))
        bounds = [each.bounds for each in grid.ranges]
        self.recording.top_loops += self.recording.depth == 0
        self.recording.has_loop_in_branch |= self.recording.depth > self.recording.loop_depth == 0

        @until_stopped
        def body(indices: Sequence[_Value]) -> None:
            self.assign(node.target, rows.at(indices[0]) if rows else tuple(indices) if grid.unpacks else indices[0])
            self.block(node.body)

        with self.loop(node, ast.Continue, *([ast.Break] if grid.threads is None else [])):
            if grid.threads is not None:
                return _Language.programs(bounds, *grid.threads, body)
            return _Language.loop(bounds, body)

    _Fold = _For

    def retarget(self, target: ast.expr, item: Any) -> None:
        """Assigns an item of an unrolled loop, which need not have the type of the one before."""
        for name in assigned_names([target]):
            self.names.pop(name, None)
        self.assign(target, item)

    def unroll(self, node: ast.For, items: Sequence[Any]) -> None:
        has_left = f"whether the unrolled loop at depth {len(self.loops)} has been left"
        self.names[has_left] = False
        are_mixed = len(set(map(_type_of, items))) > 1

        def skip() -> Flow:
            # After a `break`, the target has one of the items, so they must have one type.
            if are_mixed:
                unset = Unset("may hold items of several types; keep the one that you need under another name")
                self.names |= dict.fromkeys(assigned_names([node.target]), unset)
            return Flow.GOES_ON

        def iterate(item: Any) -> Flow:
            self.names[has_left] = False
            self.retarget(node.target, item)
            self.block(node.body)
            return Flow.GOES_ON

        with self.inside(has_left):
            for item in items:
                if isinstance(left := self.names[has_left], _Value):
                    self.fork(left, skip, functools.partial(iterate, item))
                elif not left:
                    iterate(item)
        del self.names[has_left]

    @contextlib.contextmanager
    def inside(self, loop: str) -> Iterator[None]:
        self.loops.append(loop)
        try:
            yield
        finally:
            self.loops.pop()
