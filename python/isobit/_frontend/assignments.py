"""Runs a kernel's assignments and updates, to names, elements and fields."""

import ast
from typing import Any

import numpy as np

from .. import _core
from .._core import _Buffer, _Language, _Value
from .exits import contains
from .expressions import OPERATORS, WAYS_OUT, iterable, operate, unsupported
from .intrinsics import Number
from .loops import unrolled
from .objects import SPECIAL_NAMES, Objects, special_method
from .places import Awaited, Place, blank_like, place_for
from .spellings import SYNONYMS
from .structures import Instance, is_run_time
from .variables import ArrayVariable, Variable
from .views import Listed, View, as_view, is_array

_EXTREMES: dict[Any, str] = {max: "maximum", min: "minimum", _core.maximum: "maximum", _core.minimum: "minimum"}


class Assignments(Objects):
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
        named = self.holder(node.target.id).names.get(node.target.id) if isinstance(node.target, ast.Name) else None
        if isinstance(node.target, ast.Subscript):
            self.update_in_place(self.target(node.target), node)
        elif isinstance(node.target, ast.Attribute):
            self.update_field(node.target, node)
        elif isinstance(named, _Buffer | View | ArrayVariable):
            self.update_in_place(as_view(named) if isinstance(named, _Buffer) else named, node)
        elif not self.updates(node.target, ast.BinOp(node.target, node.op, node.value)):
            self.assign(node.target, self.combined(self.value(node.target), node))

    def combined(self, old: Any, node: ast.AugAssign) -> Any:
        """The value that an update gives a name or a field, where that is no variable or array."""
        in_place = special_method(old, f"i{SPECIAL_NAMES[type(node.op)]}")
        value = self.value(node.value)
        if isinstance(old, np.ndarray) and is_run_time(value):
            raise unsupported("an update of a NumPy array, which is a constant", "copy it with isobit.asarray")
        if isinstance(old, Listed) and self.may_be_shared(old, node.target):
            raise unsupported("a list that changes and has another name", "assign the new list, as in `a = a + b`")
        return self.invoke(in_place, [value], {}) if in_place else self.operate(node.op, old, value)

    def may_be_shared(self, value: Any, target: ast.expr) -> bool:
        is_parameter = isinstance(target, ast.Name) and target.id in self.source.signature.parameters
        return is_parameter or sum(each is value for each in self.names.values()) > isinstance(target, ast.Name)

    def update_field(self, target: ast.Attribute, node: ast.AugAssign) -> None:
        owner, name = self.value(target.value), self.source.mangled(target.attr)
        place = owner.fields.get(name) if isinstance(owner, Instance) and not owner.is_sealed else None
        if isinstance(place, ArrayVariable):
            self.update_in_place(place, node)
        elif isinstance(place, Variable) and type(node.op) in OPERATORS:
            self.update(place, OPERATORS[type(node.op)][0], node.value)
        elif isinstance(old := self.attribute(owner, target), _Buffer | View):
            self.update_in_place(as_view(old), node)
        else:
            self.set_field(owner, name, self.combined(old, node))

    def update(self, variable: Variable, op: str, node: ast.expr) -> None:
        changes = self.recording.assignments[id(variable)]
        operand = self.value(node)
        if self.recording.assignments[id(variable)] != changes:
            raise unsupported("an update whose right side changes the same variable", "give that side a name first")
        self.recording.assignments[id(variable)] += 1
        variable.update(op, operand)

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
        if not isinstance(target, ast.Name) or not isinstance(
            variable := self.holder(target.id).names.get(target.id), Variable
        ):
            return False
        op, operands = None, []
        if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
            op, operands = OPERATORS[type(node.op)][0], [node.left, node.right]
        elif isinstance(node, ast.Call) and len(node.args) == 2 and not node.keywords:
            function = self.value(node.func) if not contains([node.func], ast.Call) else None
            op, operands = _EXTREMES.get(SYNONYMS.get(function, function)), node.args
        is_own = [isinstance(each, ast.Name) and each.id == target.id for each in operands]
        if op is None or not (is_own[0] or (is_own[1] and op in ("add", "multiply", "maximum", "minimum"))):
            return False
        self.update(variable, op, operands[1 if is_own[0] else 0])
        return True

    def target(self, node: ast.Subscript) -> View:
        view = self.element(node)
        if not isinstance(view, View):
            raise unsupported(
                "a store to anything but an array", "use a local array, which isobit.asarray or zeros makes"
            )
        return view

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Subscript):
            self.target(target).write(value)
        elif isinstance(target, ast.Attribute):
            self.set_field(self.value(target.value), self.source.mangled(target.attr), value)
        elif isinstance(target, ast.Tuple | ast.List):
            self.unpack(target, value)
        else:
            raise unsupported(f"an assignment to `{ast.unparse(target)}`")

    def unpack(self, target: ast.Tuple | ast.List, value: Any) -> None:
        is_sequence = isinstance(value, tuple | list) or is_array(value)
        parts, items = list(target.elts), list(unrolled(iterable(value))) if is_sequence else []
        for place, part in enumerate(parts):
            if isinstance(part, ast.Starred) and (end := place + len(items) - len(parts) + 1) >= place:
                parts[place], items[place:end] = part.value, [tuple(items[place:end])]
        if len(items) != len(parts):
            raise TypeError(f"`{ast.unparse(target)}` needs {len(parts)} values")
        for part, item in zip(parts, items, strict=True):
            self.assign(part, item)

    def holder(self, name: str) -> Any:
        """The call whose name this is, which for a nonlocal one is not this call."""
        is_outer = name in self.source.shared_names and name not in self.source.local_names
        if is_outer and self.maker is None:
            raise unsupported(f"an assignment to {name}, which is from outside", WAYS_OUT[ast.Global])
        return self.maker.holder(name) if is_outer else self

    def bind(self, name: str, value: Any) -> None:
        holder = self.holder(name)
        old = holder.names.get(name)
        if isinstance(old, Place):
            self.recording.assignments[id(old)] += 1
            old.set(value)
        elif isinstance(old, Awaited):
            old.question.answer(name, blank_like(value))
        elif holder is not self:
            raise NameError(f"{name} is nonlocal, and needs a value from before the loop or branch around its function")
        elif name in self.source.shared_names:
            self.names[name] = place_for(name, value, self.recording)
        elif isinstance(old, _Value | Number) and name != "_" and name.isidentifier():
            kept = _Language.same_type(name, old, value)
            self.names[name] = value if isinstance(old, Number) and isinstance(value, Number) else kept
        else:
            self.names[name] = value
