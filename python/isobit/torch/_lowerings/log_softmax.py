"""`log_softmax` as two ops, so that a backward graph can compute it again from its input and two numbers a row."""

from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array
from .._tensors import wide
from .table import LIBRARY, Call, lowers, with_an_axis

aten = torch.ops.aten

LIBRARY.define("row_statistics(Tensor x, int dim) -> (Tensor, Tensor)")
LIBRARY.define(
    "log_softmax_from(Tensor x, Tensor greatest, Tensor log_sum, int dim, bool half_to_float) -> Tensor",
    tags=(torch.Tag.pointwise,),
)


def split_log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
    """The decomposition of `aten._log_softmax` for AOTAutograd."""
    if not x.is_floating_point():
        return NotImplemented
    return torch.ops.isobit.log_softmax_from(x, *torch.ops.isobit.row_statistics(x, dim), dim, half_to_float)


def _statistics(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    shape = [1 if axis == dim % x.ndim else size for axis, size in enumerate(x.shape)]
    return wide(x.new_empty(shape)), wide(x.new_empty(shape))


def _result(x: Tensor, greatest: Tensor, log_sum: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return aten._log_softmax.default(x, dim, half_to_float)


torch.library.register_fake("isobit::row_statistics", _statistics, lib=LIBRARY)
torch.library.register_fake("isobit::log_softmax_from", _result, lib=LIBRARY)


@lowers("isobit.row_statistics")
def _row_statistics(call: Call, x: Array, dim: int) -> tuple[Array, Array]:
    """Those of `nn.log_softmax`, whose sum is a tree under every ordering."""
    rows = with_an_axis(call.wide(x))
    if rows.size == 0:
        return call.wide(0), call.wide(0)
    greatest = ib.max(rows, dim, keepdims=True)
    return greatest, ib.log(ib.sum(ib.exp(rows - greatest), dim, keepdims=True, ordering="tree"))


@lowers("isobit.log_softmax_from")
def _log_softmax_from(call: Call, x: Array, greatest: Array, log_sum: Array, dim: int, half_to_float: bool) -> Array:
    return (call.wide(x) - greatest) - log_sum
