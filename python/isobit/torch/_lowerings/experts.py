"""The ops of a layer of experts. Their indices are right by construction, so they make no checks for a write to await.

Each of T tokens makes k *choices* of an expert. A *row* is a choice's token, and the rows are sorted by expert.
`order` gives each row's choice, of T · k, and `places` gives each choice's row, as (T, k). `experts` gives each row's
expert, and `offsets` says where each expert's rows end.
"""

from typing import Any

import torch
from torch import Tensor

import isobit as ib

from ..._core import Array, _grouped_matmul_in_range, _take_in_range
from .._execution.contents import cast
from .products import grouped_result
from .table import LIBRARY, Call, lowers, widened

LIBRARY.define("route(Tensor choices, SymInt count) -> (Tensor order, Tensor places, Tensor experts, Tensor offsets)")
LIBRARY.define("experts_mm(Tensor a, Tensor b, Tensor offsets) -> Tensor")
LIBRARY.define("rows_of_experts(Tensor table, Tensor experts) -> Tensor")
# These are the three derivatives of the sum, over all choices, of weight · (token · row). Weights may be all ones.
_ROUTING = "Tensor order, Tensor places, ScalarType dtype"
LIBRARY.define(f"spread_tokens(Tensor tokens, Tensor? weights, {_ROUTING}) -> Tensor")
LIBRARY.define(f"join_rows(Tensor rows, Tensor? weights, {_ROUTING}) -> Tensor")
LIBRARY.define(f"weigh_choices(Tensor tokens, Tensor rows, {_ROUTING}) -> Tensor")


def _routing(choices: Tensor, count: int) -> tuple[Tensor, ...]:
    shapes = choices.numel(), choices.shape, choices.numel(), count
    return tuple(choices.new_empty(shape, dtype=torch.int64) for shape in shapes)


for _name, _fake in {
    "route": _routing,
    "experts_mm": grouped_result,
    "rows_of_experts": lambda table, experts: table.new_empty(experts.shape[0], table.shape[1]),
    "spread_tokens": lambda x, _, order, places, dtype: x.new_empty(order.shape[0], x.shape[1], dtype=dtype),
    "join_rows": lambda x, _, order, places, dtype: x.new_empty(places.shape[0], x.shape[1], dtype=dtype),
    "weigh_choices": lambda x, _, order, places, dtype: x.new_empty(places.shape, dtype=dtype),
}.items():
    torch.library.register_fake(f"isobit::{_name}", _fake, lib=LIBRARY)


@lowers("isobit.route")
def _route(call: Call, choices: Array, count: int) -> tuple[Array, ...]:
    """A choice of no expert, as expert parallelism makes, gets a row past the last offset, and the expert `count`."""
    size = choices.size
    # A sort takes a pass for each byte.
    narrow = ib.uint8 if count < 2**8 else ib.uint16 if count < 2**16 else ib.int64
    chosen = ib.astype(ib.minimum(ib.astype(ib.reshape(choices, size), ib.uint64), count), narrow)
    experts, order = ib.topk(chosen, size, largest=False)
    # The sort is stable, so these keys ascend. A search inverts the order, where a scatter would sort it again.
    keys = ib.astype(experts, ib.int64) * size + order
    places = ib.searchsorted(keys, ib.astype(chosen, ib.int64) * size + ib.arange(size, device=call.device))
    return order, places, experts, ib.searchsorted(keys, ib.arange(1, count + 1, device=call.device) * size)


@lowers("isobit.experts_mm")
def _experts_product(call: Call, a: Array, b: Array, offsets: Array) -> Array:
    call.require(a.dtype == b.dtype, f"a matrix product takes operands of one dtype, not {a.dtype} and {b.dtype}")
    return _grouped_matmul_in_range(a, b, offsets, ordering=call.product_ordering(a.dtype))


@lowers("isobit.rows_of_experts")
def _rows_of_experts(call: Call, table: Array, experts: Array) -> Array:
    last, experts = table.shape[0] - 1, experts[:, None]
    return ib.where(experts <= last, _take_in_range(table, ib.minimum(experts, last), 0), 0)


def _rounded_product(a: Array, b: Array | None) -> Array:
    """It rounds as PyTorch's `mul` does, and is then ready to be summed."""
    product = a if b is None else a * b
    return cast(product, widened(product.dtype))


def _rows_by_choice(rows: Array, places: Array) -> Array:
    return _take_in_range(rows[None], places[..., None], 1)


@lowers("isobit.spread_tokens")
def _spread_tokens(call: Call, tokens: Array, weights: Array | None, order: Array, places: Array, _: Any) -> Array:
    rows = _take_in_range(tokens, order[:, None] // max(places.shape[1], 1), 0)
    return rows if weights is None else rows * _take_in_range(ib.reshape(weights, order.size), order, 0)[:, None]


@lowers("isobit.join_rows")
def _join_rows(call: Call, rows: Array, weights: Array | None, order: Array, places: Array, _: Any) -> Array:
    terms = _rounded_product(_rows_by_choice(rows, places), None if weights is None else weights[..., None])
    return ib.sum(terms, 1, ordering=call.sum_ordering(terms.dtype))


@lowers("isobit.weigh_choices")
def _weigh_choices(call: Call, tokens: Array, rows: Array, order: Array, places: Array, _: Any) -> Array:
    terms = _rounded_product(_rows_by_choice(rows, places), tokens[:, None])
    return ib.sum(terms, 2, ordering=call.sum_ordering(terms.dtype))
