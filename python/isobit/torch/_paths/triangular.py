"""The composite functions around Cholesky and LU factors."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

aten = torch.ops.aten


def _checked_in_a_graph(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch checks `info` with an op that has no result, which a graph would drop."""
    if not is_fake(x):
        return NotImplemented
    *results, _ = op(x, *args, **kwargs, check_errors=True)
    return results[0] if len(results) == 1 else tuple(results)


def _of_columns(op: Any, count: int, x: Tensor) -> Any:
    """PyTorch differentiates the determinant of a contiguous tensor through its transpose, which has other bits."""
    if x.ndim < 2:
        return NotImplemented
    results = op(x.mT.contiguous().mT if x.is_contiguous() and not x.is_complex() else x)
    return results[0] if count == 1 else tuple(results[:count])


COMPOSITE_DEFINITIONS: dict[Any, Callable[..., Any]] = {
    aten.linalg_cholesky.default: functools.partial(_checked_in_a_graph, aten.linalg_cholesky_ex.default),
    aten.linalg_det.default: functools.partial(_of_columns, aten._linalg_det.default, 1),
    aten.linalg_inv.default: functools.partial(_checked_in_a_graph, aten.linalg_inv_ex.default),
    aten.linalg_lu_factor.default: functools.partial(_checked_in_a_graph, aten.linalg_lu_factor_ex.default),
    aten.linalg_slogdet.default: functools.partial(_of_columns, aten._linalg_slogdet.default, 2),
    aten.linalg_solve.default: functools.partial(_checked_in_a_graph, aten.linalg_solve_ex.default),
}
