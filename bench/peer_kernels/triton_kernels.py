import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import triton
import triton.language as tl
from libraries import Library, torch_libraries

LIBRARY = dataclasses.replace(torch_libraries("cuda")[0], name="Triton")


@triton.jit
def stencil(
    u: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor, rows: tl.constexpr, columns: tl.constexpr
) -> None:
    i = tl.program_id(1) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(0) * columns + tl.arange(0, columns)[None, :]
    inside = (i > 0) & (i < height - 1) & (j > 0) & (j < width - 1)
    at = i * width + j
    total = tl.load(u + at - width, inside) + tl.load(u + at + width, inside)
    tl.store(out + at, (total + tl.load(u + at - 1, inside) + tl.load(u + at + 1, inside)) * 0.25, inside)


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> None:
    j = tl.arange(0, width)
    at = tl.program_id(0) * columns + j
    values = tl.load(x + at, j < columns, float("-inf"))
    e = tl.exp(values - tl.max(values))
    tl.store(out + at, e * (1 / tl.sum(e)), j < columns)


@triton.jit
def linear(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    step: tl.constexpr,
) -> None:
    i = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * height + tl.arange(0, height)[:, None]
    j = tl.program_id(1) * width + tl.arange(0, width)[None, :]
    k = tl.arange(0, step)
    sums = tl.zeros((height, width), tl.float32)
    for first in range(0, depth, step):
        left = tl.load(x + i * depth + first + k[None, :], (i < rows) & (first + k[None, :] < depth), 0.0)
        right = tl.load(w + j * depth + first + k[:, None], (j < columns) & (first + k[:, None] < depth), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(out + i * columns + j, sums.to(tl.bfloat16), (i < rows) & (j < columns))


def linears() -> Iterator[Callable[[Any, Any], Any]]:
    """The kernel of examples/tile_matmul.py, with several tiles and depths of its pipeline."""

    def launch(height: int, width: int, stages: int, x: Any, w: Any) -> Any:
        out = x.new_empty(len(x), len(w))
        grid = 8, triton.cdiv(len(w), width), triton.cdiv(len(x), 8 * height)
        linear[grid](x, w, out, *out.shape, x.shape[1], height, width, 64, num_warps=8, num_stages=stages)
        return out

    for settings in ((128, 256, 3), (128, 256, 4), (128, 128, 3)):
        yield functools.partial(launch, *settings)


def stencils() -> Iterator[tuple[Library, Callable[[Any, Any], Any]]]:
    def launch(rows: int, columns: int, u: Any, out: Any) -> None:
        stencil[triton.cdiv(u.shape[1], columns), triton.cdiv(u.shape[0], rows)](u, out, *u.shape, rows, columns)

    for block in ((1, 1024), (4, 256), (16, 128)):
        yield LIBRARY, functools.partial(launch, *block)


def softmaxes(width: int) -> Iterator[tuple[Library, Callable[[Any, Any], Any]]]:
    def launch(warps: int, x: Any, out: Any) -> None:
        softmax[(x.shape[0],)](x, out, x.shape[1], width, num_warps=warps)

    for warps in (4, 8, 16):
        yield LIBRARY, functools.partial(launch, warps)
