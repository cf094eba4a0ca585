"""Evaluates the expressions that involve a user's own classes and functions, tuples and text."""

import abc
import ast
import dataclasses
import functools
import inspect
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any

from .._captures.objects import is_python_class
from .._core import _Value, isdtype
from .expressions import OPERATORS, Expressions, Unset, is_library, iterable, operate, select, unsupported
from .intrinsics import INTRINSICS, Traced, apply
from .loops import Range, unrolled
from .messages import deferred, formatted, joined, later, send
from .places import Awaited, Carried, Uncarried, place_for
from .recording import Recording
from .source import Source
from .spellings import FUNCTIONS, METHODS, SYNONYMS, constants
from .structures import ABSENT, Bound, Deferred, Instance, Record, form_of, is_run_time, kind_of, parts_of, rebuilt
from .views import Listed, View, is_array

SPECIAL_NAMES = {ast.MatMult: "matmul", ast.Subscript: "getitem"} | {
    kind: in_python.__name__.strip("_") for kind, (_, in_python) in OPERATORS.items()
}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


@dataclasses.dataclass(eq=False)
class Closure:
    """A lambda or a function that is defined inside a kernel. It reads its maker's names when it is called."""

    source: Source
    signature: inspect.Signature
    maker: Any


@dataclasses.dataclass
class Inherited:
    """What `super()` gives."""

    after: type
    owner: Any


def has_source(function: Any) -> bool:
    """Whether a function is the user's own, and not one of a library's or one that a decorator has generated."""
    function = getattr(function, "_kernel_function", function)
    return (
        isinstance(function, FunctionType)
        and not is_library(function.__module__ or "")
        and function.__module__ not in ("collections", "dataclasses", "functools", "reprlib")
        and function.__code__.co_filename != "<string>"
    )


def is_users_class(kind: Any) -> bool:
    return isinstance(kind, type) and is_python_class(kind) and not is_library(kind.__module__)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def special_method(value: Any, name: str) -> Bound | None:
    if not isinstance(value, Record) and not is_named_tuple(type(value)):
        return None
    method = getattr(kind_of(value), f"__{name}__", None)
    return Bound(method, value) if has_source(method) else None


class Objects(Expressions):
    def __init__(self, source: Source, names: dict[str, Any], recording: Recording, maker: Any = None) -> None:
        super().__init__(source, names, recording.captures)
        self.recording = recording
        #: The call of the function around this one, if that is inside the kernel too.
        self.maker = maker

    @abc.abstractmethod
    def fold(self, function: Any, items: Any, start: Any) -> Any: ...

    # Names

    def _Name(self, node: ast.Name) -> Any:
        held = self.names.get(node.id)
        if node.id not in self.names and node.id not in self.source.local_names and self.maker is not None:
            return self.maker._Name(node)
        if isinstance(held, Uncarried):
            held.question.answer(node.id, True)
        if isinstance(held, Awaited) and not isinstance(held.before, Unset):
            return held.before
        return held.get() if isinstance(held, Carried) else super()._Name(node)

    def closure(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        source = self.source.nested(node)
        parameters = [
            each if each.default is each.empty else each.replace(default=self.value(each.default))
            for each in source.signature.parameters.values()
        ]
        return Closure(source, inspect.Signature(parameters), self)

    _Lambda = closure

    # Attributes

    def attribute(self, owner: Any, node: ast.Attribute) -> Any:
        name = self.source.mangled(node.attr)
        if isinstance(owner, _Value) and name in METHODS:
            return Bound(METHODS[name], owner)
        if type(owner) in (tuple, Listed) and not hasattr(tuple, name) and hasattr(list, name):
            raise unsupported("a list that changes", "use a local array and a count, or add tuples")
        if isinstance(owner, Inherited):
            return self.member(owner.owner, name, owner.after)
        if isinstance(owner, Record):
            found = owner.field(name)
            return self.member(owner, name) if found is ABSENT else found
        if is_named_tuple(type(owner)) and name == "_replace":
            return Bound(dataclasses.replace, owner)
        if is_named_tuple(type(owner)) and name not in owner._fields and is_run_time(owner):
            return self.member(owner, name)
        return super().attribute(owner, node)

    def member(self, owner: Any, name: str, after: type | None = None) -> Any:
        """Reads an attribute that an object has from its class, or from the bases that come after one of those."""
        kind = kind_of(owner)
        bases = kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]
        member = next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)
        if member is ABSENT:
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if isinstance(member, property | functools.cached_property):
            return self.invoke(member.fget if isinstance(member, property) else member.func, [owner], {})
        if member is object.__init__:
            return functools.partial(tuple)  # A call that does nothing.
        if has_source(member):
            return Bound(member, owner)
        return member.__get__(None, kind) if isinstance(member, classmethod | staticmethod) else member

    def inherited(self, after: type | None = None, owner: Any = None) -> Inherited:
        if after is None:
            first = next(iter(self.source.signature.parameters))
            after, owner = self._Name(ast.Name("__class__")), self._Name(ast.Name(first))
        return Inherited(after, owner)

    def set_field(self, owner: Any, name: str, value: Any) -> None:
        kind = kind_of(owner)
        if isinstance(setter := getattr(getattr(kind, name, None), "fset", None), FunctionType):
            self.invoke(setter, [owner, value], {})
        elif isinstance(owner, tuple) or getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
            raise AttributeError(
                f"a {kind.__name__} cannot change; make a new one with _replace or dataclasses.replace"
            )
        elif not isinstance(owner, Instance):
            raise unsupported(
                f"an assignment to the attribute {name} of an object from outside",
                f"store into an array, a 0-d one as {name}[()], or return the value and assign it in the caller",
            )
        else:
            self.fill(owner, name, value)

    def fill(self, owner: Instance, name: str, value: Any) -> None:
        if owner.is_sealed:
            raise unsupported(
                f"a change to a {owner.kind.__name__} that a run-time loop or branch has chosen or assigned",
                "make a new one, as with dataclasses.replace",
            )
        is_variable = owner.changes.answer_for(name)
        if name in owner.fields and is_variable:
            self.recording.assignments[id(owner.fields[name])] += 1
            owner.fields[name].set(value)
        elif owner.depth == self.recording.depth:
            owner.fields[name] = place_for(name, value, self.recording) if is_variable else value
            owner.changing_depth = owner.depth if is_variable else owner.changing_depth
        elif name in owner.fields:
            owner.changes.answer(name, True)
        else:
            raise AttributeError(f"{name} is first set in a run-time loop or branch; give it a value before that")

    # Calls

    def call(self, function: Any, node: ast.Call) -> Any:
        function = SYNONYMS.get(function, function) if isinstance(function, Hashable) else function
        folded = node.args[0] if node.args else None
        if isinstance(folded, ast.GeneratorExp | ast.ListComp):
            if function is sum:
                return self.fold(sum, folded, _start(*self.items(node.args[1:]), **self.keywords(node)))
            if len(node.args) + len(node.keywords) == 1 and any(function is each for each in (any, all, min, max)):
                return self.fold(function, folded, function is all)
        if (known := self.meaning_of(function, has_keywords=bool(node.keywords))) is None:
            return super().call(function, node)
        return known(*self.items(node.args), **self.keywords(node))

    def keywords(self, node: ast.Call) -> dict[str, Any]:
        if any(keyword.arg is None for keyword in node.keywords):
            raise unsupported("`**` in a call", "name each argument")
        return {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}

    def invoke(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Calls a function with values, where `call` takes expressions."""
        known = self.meaning_of(function, has_keywords=bool(keywords)) or INTRINSICS.get(
            SYNONYMS.get(function, function)
        )
        if known is not None:
            return known(*arguments, **keywords)
        if not has_source(function):
            raise unsupported(f"a call of {getattr(function, '__name__', function)}", "call a function of your own")
        return self.inline(getattr(function, "_kernel_function", function), arguments, keywords)

    def meaning_of(self, function: Any, *, has_keywords: bool) -> Callable[..., Any] | None:
        """What calling an object does, unless it is a plain function that `Expressions` knows."""
        if isinstance(function, MethodType) and has_source(function.__func__):
            function = Bound(function.__func__, function.__self__)
        elif isinstance(function, Record | tuple):
            function = special_method(function, "call")
        elif is_users_class(type(function)) and has_source(type(function).__call__):
            function = Bound(type(function).__call__, function)

        if isinstance(function, Closure):
            return lambda *given, **named: self.inline(function, given, named)
        if isinstance(function, Bound):
            if function.function in METHODS.values():
                return functools.partial(function.function, function.owner)
            return lambda *given, **named: self.invoke(function.function, [function.owner, *given], named)
        if isinstance(function, functools.partial):
            return lambda *given, **named: self.invoke(
                function.func, [*function.args, *given], function.keywords | named
            )
        if isinstance(function, type) and issubclass(function, BaseException):
            return functools.partial(later, function)
        if is_users_class(function) or (isinstance(function, type) and is_named_tuple(function)):
            return functools.partial(self.construct, function)
        if isinstance(receiver := getattr(function, "__self__", None), str):
            return functools.partial(deferred, function)
        if isinstance(receiver, dict) and function.__name__ in ("get", "items", "keys", "values"):
            return lambda *given: function(*constants(function, given[:1]), *given[1:])
        if has_keywords and (function is min or function is max):
            return functools.partial(self.extreme, ast.Lt() if function is min else ast.Gt())
        return self.builtins.get(function) if isinstance(function, Hashable) else None

    @functools.cached_property
    def builtins(self) -> dict[Any, Callable[..., Any]]:
        return {
            **FUNCTIONS,
            print: lambda *given, **named: send(self.recording, later(print, *given, **named)),
            sum: lambda items, /, start=0: self.fold(sum, items, start),
            any: lambda items, /: self.fold(any, items, False),
            all: lambda items, /: self.fold(all, items, True),
            math.prod: lambda items, /, *, start=1: functools.reduce(
                functools.partial(self.operate, ast.Mult()), unrolled(iterable(items)), start
            ),
            functools.reduce: lambda function, items, *start: functools.reduce(
                lambda *pair: self.invoke(function, pair, {}), unrolled(iterable(items)), *start
            ),
            len: lambda x: self.invoke(own, [], {}) if (own := special_method(x, "len")) else INTRINSICS[len](x),
            super: self.inherited,
            **{in_python: functools.partial(self.operate, kind()) for kind, (_, in_python) in OPERATORS.items()},
            pow: self.power,
            map: lambda function, *groups: tuple(
                self.invoke(function, each, {}) for each in zip(*map(unrolled, map(iterable, groups)), strict=False)
            ),
            isinstance: _is_instance,
            dataclasses.replace: self.replace,
            functools.partial: lambda function, /, *given, **named: functools.partial(function, *given, **named),
            **{each: functools.partial(deferred, each) for each in (str, repr, format)},
        }

    def power(self, base: Any, exp: Any, mod: Any = None) -> Any:
        if mod is None:
            return self.operate(ast.Pow(), base, exp)
        if is_run_time((base, exp, mod)):
            raise unsupported("pow with a modulus and run-time values", "square and multiply in a loop")
        return pow(base, exp, mod)

    def extreme(self, beats: ast.cmpop, /, *given: Any, key: Any = None, **more: Any) -> Any:
        """`min` or `max` with a key. As in Python, the first of equals wins."""
        if key is None or more:
            raise unsupported("min or max with any keyword but a key", "test for no items with `if`")
        best, *others = unrolled(iterable(given[0])) if len(given) == 1 else given
        least = self.invoke(key, [best], {})
        for item in others:
            wins = self.operate(beats, score := self.invoke(key, [item], {}), least)
            pairs = (item, score), (best, least)
            best, least = select(wins, *pairs) if isinstance(wins, _Value) else pairs[not wins]
        return best

    def construct(self, kind: Any, /, *given: Any, **named: Any) -> Any:
        if is_named_tuple(kind) and not has_source(kind.__new__):
            return kind(*given, **named)
        if kind.__new__ is not object.__new__:
            raise unsupported(f"a new {kind.__name__}", "use a NamedTuple, a dataclass or a class with no __new__")
        made = Instance(kind, self.recording)
        if has_source(kind.__init__):
            self.invoke(kind.__init__, [made, *given], named)
            return made
        passed = inspect.signature(kind).bind(*given, **named).arguments
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        for each in fields:
            if each.name in passed or each.default is not dataclasses.MISSING:
                self.fill(made, each.name, passed.pop(each.name, each.default))
            elif each.default_factory is not dataclasses.MISSING:
                self.fill(made, each.name, self.invoke(each.default_factory, [], {}))
        if post_init := special_method(made, "post_init"):
            self.invoke(post_init, list(passed.values()), {})
        return made

    def replace(self, old: Any, /, **changes: Any) -> Any:
        kind: Any = kind_of(old)
        if is_named_tuple(kind):
            return old._replace(**changes)
        read = old.field if isinstance(old, Record) else functools.partial(getattr, old)
        kept = {
            each.name: read(each.name) for each in dataclasses.fields(kind) if each.init and each.name not in changes
        }
        return self.construct(kind, **kept, **changes)

    # Operators

    def truth_of(self, value: Any) -> bool | _Value:
        method = special_method(value, "bool") or special_method(value, "len")
        return super().truth_of(self.invoke(method, [], {}) if method else value)

    def pick(self, items: Sequence[Any], index: _Value) -> Any:
        """Of objects, it picks each field."""
        items = [self.as_record(each) for each in items]
        if not any(isinstance(each, Record) for each in items):
            return super().pick(items, index)
        parts = [parts for each in items if (parts := parts_of(each)) is not None]
        if len(parts) < len(items) or any(form_of(each) != form_of(items[0]) for each in items):
            raise unsupported(
                "a run-time index into objects that are not dataclasses of one class",
                "loop over them with enumerate, and test the index with `if`",
            )
        return rebuilt(items, [self.pick(column, index) for column in zip(*parts, strict=True)])

    def as_record(self, value: Any) -> Any:
        if isinstance(value, type) or not is_users_class(type(value)) or not dataclasses.is_dataclass(value):
            return value
        record = Instance(type(value), self.recording)
        record.fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return record

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        name = SPECIAL_NAMES.get(type(op), "")
        if method := special_method(operands[0], name):
            return self.invoke(method, operands[1:], {})
        if len(operands) == 1:
            return operate(op, *operands)
        left, right = operands
        if method := special_method(right, _MIRRORED.get(name, f"r{name}")):
            return self.invoke(method, [left], {})
        if not isinstance(op, ast.In | ast.NotIn) and not isinstance(left, str) and any(map(is_array, operands)):
            return operate(op, left, right)
        if name in ("add", "mod", "mul") and isinstance(left, str | Deferred):
            return deferred(getattr(operator, name), left, right)
        if isinstance(op, ast.Is | ast.IsNot) and _may_be_same(left, right):
            raise unsupported("`is` between an argument and an object from outside", "compare one of their attributes")
        if isinstance(op, ast.In | ast.NotIn) and is_run_time(operands):
            holds = self.is_among(left, right)
        elif (
            name in ("eq", "ne")
            and is_run_time(operands)
            and any(isinstance(x, tuple | list | Record) for x in operands)
        ):
            holds = self.are_equal(left, right)
        else:
            return operate(op, left, right)
        return operate(ast.Not(), holds) if isinstance(op, ast.NotIn | ast.NotEq) else holds

    def are_equal(self, a: Any, b: Any) -> Any:
        if method := special_method(a, "eq"):
            return self.truth_of(self.invoke(method, [b], {}))
        if isinstance(a, Record) or isinstance(b, Record):
            if kind_of(a) is not kind_of(b):
                return False
            if kind_of(a).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
                return self.operate(ast.Is(), a, b)
            names = [each.name for each in dataclasses.fields(kind_of(a)) if each.compare]
            a, b = ([x.field(name) if isinstance(x, Record) else getattr(x, name) for name in names] for x in (a, b))
        if not isinstance(a, tuple | list) or not isinstance(b, tuple | list):
            return operate(ast.Eq(), a, b)
        return len(a) == len(b) and _combined(
            "logical_and", [self.operate(ast.Eq(), *pair) for pair in zip(a, b, strict=True)]
        )

    def is_among(self, item: Any, items: Any) -> Any:
        if isinstance(items, Range | range) and items.step == 1 and _is_integer(item):
            return _combined(
                "logical_and", [operate(ast.LtE(), items.start, item), operate(ast.Lt(), item, items.stop)]
            )
        return _combined("logical_or", [self.operate(ast.Eq(), item, each) for each in unrolled(iterable(items))])

    # Text

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return deferred(joined, *self.items(node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        return deferred(formatted, value, node.conversion, self.value(node.format_spec) if node.format_spec else "")


def _start(start: Any = 0) -> Any:
    return start


def _combined(op: str, truths: list[Any]) -> Any:
    """`all` or `any`, which is a constant where the constants settle it."""
    settles = op == "logical_or"
    if any(not isinstance(each, _Value) and bool(each) == settles for each in truths):
        return settles
    unknown = [each for each in truths if isinstance(each, _Value)]
    return functools.reduce(lambda a, b: apply(op, [a, b]), unknown) if unknown else not settles


def _is_integer(x: Any) -> bool:
    return isinstance(x, int) or (isinstance(x, _Value) and isdtype(x.dtype, "integral"))


def _may_be_same(a: Any, b: Any) -> bool:
    """Whether one stands for an argument, and the other could be that argument itself."""
    return isinstance(a, Record) != isinstance(b, Record) and kind_of(a) is kind_of(b)


def _is_instance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Traced | View | Deferred):
        raise unsupported("isinstance of a run-time value", "look at its dtype or its ndim")
    return issubclass(kind_of(value), kinds)
