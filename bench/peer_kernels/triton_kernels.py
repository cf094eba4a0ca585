import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from libraries import Library

LIBRARY = Library("Triton", lambda x: torch.from_numpy(x).cuda(), lambda run: run, lambda _: torch.cuda.synchronize())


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
