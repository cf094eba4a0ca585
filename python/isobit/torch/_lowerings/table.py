"""The tables that say how isobit computes an ATen op. Each is by the op's name, or by that and its overload's.

A lowering takes a `Call`, and the op's own arguments with arrays for tensors. Its results are then cast and shaped to
what PyTorch's meta kernel says. A precondition takes the same, and raises where PyTorch's real kernel would. A
decomposition takes the op's own arguments, and calls other ops on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

import isobit as ib

from ..._core import Array, Device, DType
from ..._numbers import peeked
from .._execution.contents import as_tensors, cast
from .._tensors import Geometry, to_dtype
from .checks import check

Number = bool | int | float | complex
Operand = Array | Number
Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)

# For the few ops of isobit's own.
LIBRARY = torch.library.Library("isobit", "DEF")
HALVES = (ib.float16, ib.bfloat16)
LOWERINGS: dict[str, Lowering] = {}
PRECONDITIONS: dict[str, Lowering] = {}
DECOMPOSITIONS: dict[str, Lowering] = {}


def _entering(table: dict[str, Lowering], names: tuple[str, ...]) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        table.update(dict.fromkeys(names, function))
        return function

    return enter


def lowers(*names: str) -> Callable[[_Function], _Function]:
    return _entering(LOWERINGS, names)


def precedes(*names: str) -> Callable[[_Function], _Function]:
    return _entering(PRECONDITIONS, names)


def decomposes(*names: str) -> Callable[[_Function], _Function]:
    return _entering(DECOMPOSITIONS, names)


def widened(dtype: DType) -> DType:
    return ib.float32 if dtype in HALVES else dtype


def is_float(dtype: DType) -> bool:
    return ib.isdtype(dtype, "real floating")


@dataclass
class Call:
    # With a `Value` for each tensor.
    arguments: Sequence[Any]
    # The first, unless its shape depends on values.
    result: Geometry | None
    device: Device
    ordering: str
    draw_key: Callable[[torch.Generator | None], Array]
    name: str = ""
    checks: list[Array] = field(default_factory=list)

    def require(self, is_right: bool, message: str, kind: type[Exception] = RuntimeError) -> None:
        if not is_right:
            raise kind(f"{self.name}: {message}")

    def require_all(self, is_right: Array, shown: Array, message: str, kind: type[Exception] = RuntimeError) -> None:
        """It is checked on the device. `{}` in the message stands for an element of `shown` that is wrong."""
        if is_right.size:
            self.checks.append(check(is_right, shown, f"{self.name}: {message}", kind))

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.result is not None
        return self.result.shape

    @property
    def dtype(self) -> DType:
        assert self.result is not None
        return to_dtype(self.result.dtype)

    def as_array(self, operand: Operand, dtype: DType) -> Array:
        if isinstance(operand, Array):
            return cast(operand, dtype)
        if dtype == ib.bool:
            return ib.full((), bool(operand), device=self.device)
        if ib.isdtype(dtype, "integral") and not isinstance(operand, complex):
            # It wraps.
            whole = operand if isinstance(operand, int) else int(operand)
            return cast(ib.full((), whole, dtype=ib.int64 if whole < 2**63 else ib.uint64, device=self.device), dtype)
        return ib.full((), operand, dtype=dtype, device=self.device)

    def common_dtype(self) -> DType:
        """The dtype that PyTorch promotes the two arguments to."""
        return to_dtype(torch.result_type(*map(peeked, as_tensors(self.arguments, {}))))

    def wide(self, operand: Operand) -> Array:
        """In the dtype that the result is computed in, before it is rounded once."""
        return self.as_array(operand, widened(self.dtype))

    def sum_ordering(self, dtype: DType) -> str:
        return "inner_tree" if self.ordering == "inner_tree" and is_float(dtype) else "tree"

    def product_ordering(self, dtype: DType) -> Any:
        return self.ordering if self.ordering in ("hopper", "ampere") and dtype in HALVES else "tree"


def with_an_axis(x: Array) -> Array:
    """PyTorch lets a tensor with no axes stand for one with a single element."""
    return x[None] if x.ndim == 0 else x


def along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % ndim), index)
