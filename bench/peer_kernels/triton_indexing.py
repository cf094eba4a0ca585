"""The kernels of tile_indexing.py in Triton, with atomic adds where programs meet."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


@triton.jit
def embed(table: tl.tensor, ids: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    tokens = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    columns = tl.arange(0, width)[None, :]
    tl.store(out + tokens * width + columns, tl.load(table + tl.load(ids + tokens) * width + columns))


@triton.jit
def embed_backward(gradient: tl.tensor, ids: tl.tensor, table: tl.tensor, width: tl.constexpr) -> None:
    tokens = tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]
    columns = tl.arange(0, width)[None, :]
    rows = tl.load(gradient + tokens * width + columns)
    tl.atomic_add(table + tl.load(ids + tokens) * width + columns, rows, sem="relaxed")


@triton.jit
def histogram(x: tl.tensor, bins: tl.tensor) -> None:
    tl.atomic_add(bins + tl.load(x + tl.program_id(0) * 1024 + tl.arange(0, 1024)), 1, sem="relaxed")


@triton.jit
def row_histograms(x: tl.tensor, bins: tl.tensor) -> None:
    row = tl.program_id(0)
    tl.atomic_add(bins + row * 256 + tl.load(x + row * 1024 + tl.arange(0, 1024)), 1, sem="relaxed")


@triton.jit
def route(scores: tl.tensor, experts: tl.tensor) -> None:
    tokens = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(experts + tokens, tl.argmax(tl.load(scores + tokens[:, None] * 64 + tl.arange(0, 64)[None, :]), 1))


@triton.jit
def cross_entropy(logits: tl.tensor, targets: tl.tensor, losses: tl.tensor, width: tl.constexpr) -> None:
    row = tl.program_id(0)
    values = tl.load(logits + row * width + tl.arange(0, width))
    peak = tl.max(values)
    chosen = tl.load(logits + row * width + tl.load(targets + row))
    tl.store(losses + row, tl.log(tl.sum(tl.exp(values - peak))) + peak - chosen)


@triton.jit
def sample(logits: tl.tensor, draws: tl.tensor, tokens: tl.tensor, width: tl.constexpr) -> None:
    row = tl.program_id(0)
    values = tl.load(logits + row * width + tl.arange(0, width))
    sums = tl.cumsum(tl.exp(values - tl.max(values)), 0)
    tl.store(tokens + row, tl.sum((sums < tl.load(draws + row) * tl.max(sums)).to(tl.int32)))


LAUNCHERS: dict[str, Callable[..., Any]] = {
    "embed": lambda table, ids, out: embed[(len(ids) // 4,)](table, ids, out, 1024),
    "embed_backward": lambda gradient, ids, table: embed_backward[(len(ids) // 4,)](gradient, ids, table, 1024),
    "histogram": lambda x, bins: histogram[(len(x) // 1024,)](x, bins),
    "row_histograms": lambda x, bins: row_histograms[(len(x),)](x, bins),
    "route": lambda scores, experts: route[(len(scores) // 32,)](scores, experts),
    "cross_entropy": lambda logits, *rest: cross_entropy[(len(logits),)](logits, *rest, 4096),
    "sample": lambda logits, *rest: sample[(len(logits),)](logits, *rest, 4096),
}
