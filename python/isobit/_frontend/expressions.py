"""Evaluates a kernel's expressions. A value known at compile time stays a Python value, and the rest is recorded."""

import abc
import ast
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from .. import tile
from .._captures.watching import Captures
from .._core import Array, DType, _Buffer, _Language, _Value
from .array_functions import Method, apply_to_arrays, attribute, is_method, matmul
from .intrinsics import INTRINSICS, Number, Traced, apply, astype
from .loops import unrolled
from .recording import Stopped
from .source import Source
from .structures import Deferred, Instance, Record, form_of, parts_of, rebuilt
from .tile_values import index_tile, tile_attribute
from .variables import Uncopied, Variable
from .views import Listed, View, as_view, escape_view, is_array, item_of_tuple, select_arrays

OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.LShift: ("bitwise_left_shift", operator.lshift),
    ast.RShift: ("bitwise_right_shift", operator.rshift),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("bitwise_invert", operator.invert),
    ast.Not: ("logical_not", operator.not_),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
}

#: What to write in place of the syntax that a kernel cannot contain.
WAYS_OUT: dict[type[ast.AST], str] = {
    ast.NamedExpr: "assign the name in a statement of its own",
    ast.Match: "use if and elif",
    ast.Try: "test for the bad case with `if`, or catch the error around the call",
    ast.Global: "pass a 0-d array and store into it, or return the value",
    ast.Delete: "leave it out",
    **dict.fromkeys((ast.Dict, ast.Set, ast.DictComp, ast.SetComp), "use a tuple, a NamedTuple or a dataclass"),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), "return a tuple, or store into an array"),
    **dict.fromkeys((ast.Import, ast.ImportFrom, ast.ClassDef, ast.With), "move it out of the kernel"),
}
#: The same for the calls that other kernel languages have, by a word in their names.
_HINTS = {
    "rand": "pass a key, and draw with isobit.random.uniform(key, offset=i) or its like",
    "prange": "write range, which is parallel where the iterations are independent",
    "ndrange": "use isobit.grid",
    "atomic": "write the plain update, such as x[i] += v, which takes effect in the order of the iterations",
    "static": "use isobit.unrolled",
}
_WRONG_ARGUMENTS = re.compile(r"[\w.<>]+\(\) ((?:got|takes|missing) .*)")


@dataclass(frozen=True)
class Unset:
    """Stands for a name that cannot be read here."""

    reason: str


def unsupported(what: str, way_out: str = "do that outside the kernel") -> SyntaxError:
    return SyntaxError(f"a kernel cannot contain {what}; {way_out}")


def is_library(module: str) -> bool:
    return module.partition(".")[0] in ("isobit", "math", "numpy")


def holds_traced(value: Any) -> bool:
    return any(map(holds_traced, value)) if isinstance(value, tuple | list) else isinstance(value, Traced | View)


def iterable(value: Any) -> Any:
    if isinstance(value, _Buffer) and value.ndim:
        return as_view(value)
    if isinstance(value, Traced):
        raise unsupported("a loop over a number or a tile", "loop over a range, or use tile.extract_slice")
    return value


def operate(op: ast.AST, *operands: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot) and (any(x is None for x in operands) or not holds_traced(operands)):
        return (operands[0] is operands[1]) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn) and not holds_traced(operands):
        return (operands[0] in operands[1]) == isinstance(op, ast.In)
    if isinstance(op, ast.MatMult):
        return (matmul if any(map(is_array, operands)) else tile.dot)(*operands)
    if type(op) not in OPERATORS:
        raise unsupported(f"the operator {type(op).__name__} here", "compare their items with == or <")
    name, in_python = OPERATORS[type(op)]
    # Python's own float power comes from the C library, whose bits differ between machines.
    is_inexact_power = name == "pow" and not all(isinstance(x, int) for x in operands)
    if any(map(is_array, operands)) and (is_inexact_power or holds_traced(operands)):
        return apply_to_arrays(name, operands)
    if name == "pow" and not is_inexact_power and operands[1] < 0:
        return apply(name, [float(operands[0]), operands[1]])
    if is_inexact_power or any(isinstance(x, Traced | View) for x in operands):
        return apply(name, operands)
    if isinstance(op, ast.cmpop) and holds_traced(operands):
        raise unsupported("an ordering of tuples of run-time values", "compare their items")
    return in_python(*operands)


def escape(value: Any) -> Any:
    if isinstance(value, Record) and not (isinstance(value, Instance) and value.depth == value.recording.depth):
        return value
    if (parts := parts_of(value)) is not None:
        return rebuilt([value], [escape(part) for part in parts])
    if isinstance(value, View):
        escaped = escape_view(value)
        return Unset("is a large array that was made in a branch; make it before that") if escaped is None else escaped
    return _Language.escape(value) if isinstance(value, _Value) else value


def select(condition: _Value, a: Any, b: Any) -> Any:
    if a is b or (isinstance(a, str) and isinstance(b, str) and a == b):
        return a
    if isinstance(a, str | Deferred) and isinstance(b, str | Deferred):
        return Deferred(lambda holds, then, otherwise: then if holds else otherwise, (condition, a, b))
    if (ours := parts_of(a)) is not None and (theirs := parts_of(b)) is not None and form_of(a) == form_of(b):
        return rebuilt([a, b], [select(condition, *pair) for pair in zip(ours, theirs, strict=True)])
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(select(condition, *pair) for pair in zip(a, b, strict=True))
    if isinstance(a, tuple) and isinstance(b, tuple) and type(a) is not type(b):
        return select(condition, tuple(a), tuple(b))
    if is_array(a) and is_array(b) and not (isinstance(a, _Buffer) and isinstance(b, _Buffer)):
        return select_arrays(condition, a, b)
    if not all(isinstance(x, _Value | Number) or (isinstance(x, _Buffer) and x.ndim == 0) for x in (a, b)):
        raise unsupported(
            "a choice at run time between whole arrays, functions, None or values of different forms",
            "move their use into the branches, or make the condition Static",
        )
    return _Language.choose(condition, a, b)


class Expressions(abc.ABC):
    def __init__(self, source: Source, names: dict[str, Any], captures: Captures) -> None:
        self.source = source
        self.names = names
        captures.note_interpreted(source.function)

    @abc.abstractmethod
    def inline(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def operate(self, op: ast.AST, *operands: Any) -> Any: ...

    @abc.abstractmethod
    def record_branches(self, condition: _Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None: ...

    def value(self, node: ast.expr) -> Any:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise unsupported(f"`{ast.unparse(node)}`", WAYS_OUT.get(type(node), "do that outside the kernel"))
        result = method(node)
        if isinstance(result, Array):
            raise TypeError(f"{ast.unparse(node)} is an array from outside the kernel; pass it as an argument")
        return result

    def truth(self, node: ast.expr) -> bool | _Value:
        if isinstance(node, ast.BoolOp):
            return self.short_circuit(node.op, node.values, self.truth)  # type: ignore[no-any-return]
        return self.truth_of(self.value(node))

    def truth_of(self, value: Any) -> bool | _Value:
        value = as_view(value) if isinstance(value, _Buffer) and value.ndim else value
        return astype(value, DType.bool) if isinstance(value, Traced) else bool(value)

    def choose(self, condition: bool | _Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(condition, _Value):
            return then() if condition else otherwise()
        arms: list[Any] = []
        self.record_branches(condition, lambda: arms.append(escape(then())), lambda: arms.append(escape(otherwise())))
        if not arms:
            raise Stopped
        return select(condition, *arms) if len(arms) == 2 else arms[0]

    def short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        is_or = isinstance(op, ast.Or)
        settled = is_or if isinstance(first, _Value) and first.dtype == DType.bool else first
        arms = [lambda: self.short_circuit(op, nodes[1:], evaluate), lambda: settled]
        return self.choose(self.truth_of(first), *(reversed(arms) if is_or else arms))

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        if node.id not in self.names and node.id not in self.source.local_names:
            return self.source.outer(node.id)
        value = self.names.get(node.id, Unset("has no value yet"))
        if isinstance(value, Uncopied):
            value.learn()
        if isinstance(value, Unset):
            raise NameError(f"{node.id} {value.reason}")
        return value.get() if isinstance(value, Variable) else value

    def items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        groups = [
            unrolled(iterable(self.value(each.value))) if isinstance(each, ast.Starred) else [self.value(each)]
            for each in nodes
        ]
        return [item for group in groups for item in group]

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def _List(self, node: ast.List) -> Listed:
        return Listed(self.items(node.elts))

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.truth(node.operand) if isinstance(node.op, ast.Not) else self.value(node.operand)
        return self.operate(node.op, operand)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.value(node.left), self.value(node.right))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self.short_circuit(node.op, node.values, self.value)

    def _IfExp(self, node: ast.IfExp) -> Any:
        return self.choose(self.truth(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse))

    def _Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, link: int) -> Any:
            other = node.comparators[link]
            is_among = isinstance(other, ast.Set) and isinstance(node.ops[link], ast.In | ast.NotIn)
            right = self.value(ast.Tuple(other.elts) if is_among else other)  # type: ignore[attr-defined]
            holds = self.operate(node.ops[link], left, right)
            if link == len(node.ops) - 1:
                return holds
            if isinstance(holds, _Value) and holds.shape:
                return apply("logical_and", [holds, chain(right, link + 1)])
            return self.choose(self.truth_of(holds), lambda: chain(right, link + 1), lambda: False)

        return chain(self.value(node.left), 0)

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.value(node.value), node)

    def attribute(self, owner: Any, node: ast.Attribute) -> Any:
        if isinstance(owner, _Buffer | View) or (isinstance(owner, np.ndarray) and is_method(node.attr)):
            return attribute(owner, node.attr)
        if isinstance(owner, Traced) and node.attr in ("real", "imag"):
            return apply(node.attr, [owner])
        if isinstance(owner, _Value):
            if (found := tile_attribute(owner, node.attr)) is not None:
                return found
            raise unsupported(f"`{ast.unparse(node)}`")
        return getattr(owner, node.attr)

    def element(self, node: ast.Subscript) -> Any:
        """Evaluates `a[b]`. For an array, it gives a `View` and loads nothing yet."""
        owner, key = self.value(node.value), self.value(node.slice)
        if isinstance(owner, _Buffer | View) or (isinstance(owner, np.ndarray) and holds_traced(key)):
            return as_view(owner).index(key)
        if isinstance(owner, Record):
            return self.operate(ast.Subscript(node.value, node.slice), owner, key)
        if isinstance(owner, _Value):
            return index_tile(owner, key)
        if isinstance(key, Traced) and isinstance(owner, tuple | list):
            return self.pick(owner, _Value(key))
        if isinstance(key, Traced):
            raise unsupported(
                f"a run-time index into a {type(owner).__name__}", "pass an array, or use isobit.unrolled"
            )
        return owner[key]

    def pick(self, items: Sequence[Any], index: _Value) -> Any:
        """`items[index]`, with an index that is known only at run time."""
        if items and all(isinstance(each, str) for each in items):
            return Deferred(operator.getitem, (tuple(items), item_of_tuple(tuple(range(len(items))), index)))
        return item_of_tuple(items, index)

    def _Subscript(self, node: ast.Subscript) -> Any:
        found = self.element(node)
        return found.load() if isinstance(found, View) and not found.ndim else found

    def _Call(self, node: ast.Call) -> Any:
        try:
            return self.call(self.value(node.func), node)
        except TypeError as error:
            # Python's complaint about arguments names the function that stands in for the user's.
            if not hasattr(error, "kernel_location") and (found := _WRONG_ARGUMENTS.match(str(error))):
                complaint = found[1].replace("missing", "needs")
                raise TypeError(f"{ast.unparse(node.func)}: in a kernel, it {complaint}") from None
            raise

    def call(self, function: Any, node: ast.Call) -> Any:
        if any(keyword.arg is None for keyword in node.keywords):
            raise unsupported("`**` in a call", "name each argument")
        known = INTRINSICS.get(function) if isinstance(function, Hashable) else None
        if isinstance(getattr(function, "__self__", None), _Value | tile.Layout | tile.TileMap) or isinstance(
            function, tile.Layout | Method
        ):
            known = function
        function = getattr(function, "_kernel_function", function)
        is_users = isinstance(function, FunctionType) and not is_library(function.__module__ or "")
        if known is None and not is_users:
            name = ast.unparse(node.func)
            usual = "call it outside the kernel and pass the result, or write it as a function of your own"
            raise unsupported(f"a call of {name}", next((way for word, way in _HINTS.items() if word in name), usual))
        arguments = self.items(node.args)
        if function in (tuple, list, zip, enumerate, reversed) or (function in (min, max) and len(arguments) == 1):
            arguments = [iterable(each) for each in arguments]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        return known(*arguments, **keywords) if known is not None else self.inline(function, arguments, keywords)
