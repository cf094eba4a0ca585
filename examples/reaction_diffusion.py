"""Grows a Gray-Scott pattern from noise, and writes it as a picture. Every device paints the same one.

Name the devices on the command line; by default, all but the interpreter.
"""

import argparse
from pathlib import Path

import numpy as np

import isobit as ib

SIZE = 256
FEED, KILL = 0.037, 0.06


@ib.kernel
def sow(key: ib.Array) -> ib.Array:
    cells = ib.empty((2, SIZE, SIZE))
    for i, j in ib.grid(SIZE, SIZE):
        is_seed = ib.random.uniform(key, offset=i // 8 * SIZE + j // 8) < 0.04
        cells[0, i, j] = 0.5 if is_seed else 1.0
        cells[1, i, j] = 0.25 if is_seed else 0.0
    return cells


def laplacian(x: ib.Array, i: int, j: int) -> float:
    around: float = x[(i - 1) % SIZE, j] + x[(i + 1) % SIZE, j] + x[i, (j - 1) % SIZE] + x[i, (j + 1) % SIZE]
    return around - 4 * float(x[i, j])


@ib.kernel
def react(old: ib.Array, new: ib.Array) -> None:
    u, v = old[0], old[1]
    for i, j in ib.grid(SIZE, SIZE):
        eaten = u[i, j] * v[i, j] ** 2
        new[0, i, j] = u[i, j] + 0.2 * laplacian(u, i, j) - eaten + FEED * (1 - u[i, j])
        new[1, i, j] = v[i, j] + 0.1 * laplacian(v, i, j) + eaten - (FEED + KILL) * v[i, j]


def simulate(device: str, steps: int) -> ib.Array:
    cells: ib.Array = sow(ib.random.key(7, device=device))
    spare = ib.empty_like(cells)
    for _ in range(steps):
        react(cells, spare)
        cells, spare = spare, cells
    return cells


def paint(v: ib.Array, path: Path) -> None:
    dark, light = ib.asarray([[10, 25, 60], [255, 220, 130]], device=v.device)
    pixels = ib.astype(dark + (light - dark) * ib.clip(v / 0.35, 0, 1)[..., None], ib.uint8)
    path.write_bytes(f"P6 {SIZE} {SIZE} 255\n".encode() + np.asarray(pixels).tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=[each.name for each in ib.devices() if each.name != "interp"])
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--picture", type=Path, default=Path("reaction_diffusion.ppm"))
    settings = parser.parse_args()
    for name in settings.devices:
        result = simulate(name, settings.steps)
        paint(result[1], settings.picture)
        print(f"{name:<10}{ib.digest(result)[:16]}  {settings.picture}")
