"""The composite functions around singular values."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_RANK = torch.ops.aten.linalg_matrix_rank


def _rank_into(op: Any, *args: Any, out: Tensor, **kwargs: Any) -> Tensor:
    """Under any dispatch mode, PyTorch's own gives the ranks in a new tensor, and leaves `out` as it was."""
    ranks = op(*args, **kwargs)
    if not torch.can_cast(ranks.dtype, out.dtype) or out.device != ranks.device:
        raise RuntimeError(
            f"matrix_rank: the ranks are int64 on {ranks.device}, and do not fit in {out.dtype} on {out.device}"
        )
    return out.resize_(ranks.shape).copy_(ranks)


COMPOSITE_DEFINITIONS: dict[Any, Callable[..., Any]] = {
    _RANK.out: functools.partial(_rank_into, _RANK.default),
    _RANK.out_tol_tensor: functools.partial(_rank_into, _RANK.tol_tensor),
    _RANK.atol_rtol_tensor_out: functools.partial(_rank_into, _RANK.atol_rtol_tensor),
    _RANK.atol_rtol_float_out: functools.partial(_rank_into, _RANK.atol_rtol_float),
}
