"""What a user chooses, for the mode and for the compiled back end."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch


class UnsupportedOpError(NotImplementedError):
    """An op is outside isobit's guarantee, and has not been allowed."""


@dataclasses.dataclass(frozen=True)
class Settings:
    # None where the user named none.
    chosen_ordering: str | None = None
    allowed: frozenset[str] = frozenset()
    # Under an audit this hears of each op that would be refused, with the reason, and PyTorch runs the op.
    on_refusal: Callable[[Any, str], None] | None = None

    @staticmethod
    def checked(ordering: str | None = None, allow: Iterable[Any] = ()) -> "Settings":
        if ordering not in (None, "tree", "hopper", "ampere", "inner_tree"):
            raise ValueError(f"isobit.torch: ordering is 'tree', 'hopper', 'ampere' or 'inner_tree', not {ordering!r}")
        return Settings(ordering, frozenset(map(_checked_name, [allow] if isinstance(allow, str) else allow)))

    @property
    def ordering(self) -> str:
        return self.chosen_ordering or "tree"

    def allows(self, op: Any) -> bool:
        return str(op) in self.allowed or name_of(op) in self.allowed

    def audited_like(self, other: "Settings") -> "Settings":
        return dataclasses.replace(self, on_refusal=self.on_refusal or other.on_refusal)

    def with_choices_of(self, other: "Settings") -> "Settings":
        ordering = other.chosen_ordering or self.chosen_ordering
        return Settings(ordering, self.allowed | other.allowed, other.on_refusal or self.on_refusal)


def name_of(op: Any) -> str:
    """Without its overload, as in "aten._to_sparse"."""
    return f"{op.namespace}.{op.name()}" if isinstance(op, torch._ops.HigherOrderOperator) else str(op.overloadpacket)


def _checked_name(op: Any) -> str:
    name = str(op).replace("::", ".").removeprefix("torch.ops.")
    if "." not in name:
        name = f"aten.{name}"
    found = torch.ops
    for part in name.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, torch._ops.OpOverloadPacket | torch._ops.OperatorBase):
        raise ValueError(f"isobit.torch: allow takes ops, by names such as 'aten._to_sparse', and {op!r} is none")
    return name
