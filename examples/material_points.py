"""Drops three soft blocks into a box by the material point method, and writes a picture of their fall.

In every step, thousands of particles add their mass and momentum to the same cells of a grid. Those additions have one
order on every device, so each paints the same picture. Name the devices on the command line; by default, all but the
interpreter.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import isobit as ib

CELLS, PIXELS, FRAMES = 64, 256, 4
PER_BLOCK = 2000
DT, GRAVITY, STIFFNESS = 2e-4, 30.0, 400.0
WALL = 3


def weight(offset: Any) -> Any:
    """The quadratic B-spline of a distance in cells."""
    distance = abs(offset)
    return 0.75 - distance**2 if distance < 0.5 else 0.5 * (1.5 - distance) ** 2


@ib.kernel
def advance(position: Any, velocity: Any, affine: Any, strain: Any) -> None:
    # Each cell holds two components of momentum, and a mass.
    grid: Any = ib.zeros((CELLS, CELLS, 3))
    for p in range(position.shape[0]):
        x, y = position[p, 0] * CELLS, position[p, 1] * CELLS
        a, b, c, d = strain[p, 0], strain[p, 1], strain[p, 2], strain[p, 3]
        # The stress of a neo-Hookean solid, as an impulse for each cell of distance.
        scale = -4 * DT * CELLS * STIFFNESS
        squeeze = ib.log(ib.maximum(a * d - b * c, 0.05)) - 1
        xx, xy, yy = scale * (a * a + b * b + squeeze), scale * (a * c + b * d), scale * (c * c + d * d + squeeze)
        for row in range(3):
            for column in range(3):
                i, j = int(x - 0.5) + row, int(y - 0.5) + column
                dx, dy = i - x, j - y
                share = weight(dx) * weight(dy)
                grid[i, j, 0] += share * (velocity[p, 0] + (xx + affine[p, 0]) * dx + (xy + affine[p, 1]) * dy)
                grid[i, j, 1] += share * (velocity[p, 1] + (xy + affine[p, 2]) * dx + (yy + affine[p, 3]) * dy)
                grid[i, j, 2] += share

    for i, j in ib.grid(CELLS, CELLS):
        mass = ib.maximum(grid[i, j, 2], 1e-9)
        u, v = grid[i, j, 0] / mass, grid[i, j, 1] / mass - DT * GRAVITY
        grid[i, j, 0] = 0.0 if (i < WALL and u < 0) or (i >= CELLS - WALL and u > 0) else u
        grid[i, j, 1] = 0.0 if (j < WALL and v < 0) or (j >= CELLS - WALL and v > 0) else v

    for p in range(position.shape[0]):
        x, y = position[p, 0] * CELLS, position[p, 1] * CELLS
        u = v = ux = uy = vx = vy = 0.0
        for row in range(3):
            for column in range(3):
                i, j = int(x - 0.5) + row, int(y - 0.5) + column
                dx, dy = i - x, j - y
                share = weight(dx) * weight(dy)
                du, dv = share * grid[i, j, 0], share * grid[i, j, 1]
                u, ux, uy = u + du, ux + 4 * du * dx, uy + 4 * du * dy
                v, vx, vy = v + dv, vx + 4 * dv * dx, vy + 4 * dv * dy
        velocity[p, 0], velocity[p, 1] = u, v
        affine[p, 0], affine[p, 1], affine[p, 2], affine[p, 3] = ux, uy, vx, vy
        position[p, 0] += DT * u
        position[p, 1] += DT * v
        a, b, c, d = strain[p, 0], strain[p, 1], strain[p, 2], strain[p, 3]
        strain[p, 0] += DT * CELLS * (ux * a + uy * c)
        strain[p, 1] += DT * CELLS * (ux * b + uy * d)
        strain[p, 2] += DT * CELLS * (vx * a + vy * c)
        strain[p, 3] += DT * CELLS * (vx * b + vy * d)


def simulate(device: str, steps: int) -> ib.Array:
    """The particles' positions in each frame."""
    corners = ib.asarray([[0.2, 0.08], [0.33, 0.38], [0.46, 0.68]], device=device)
    spread = ib.random.uniform(ib.random.key(7, device=device), (3 * PER_BLOCK, 2))
    position = ib.repeat(corners, PER_BLOCK, axis=0) + 0.24 * spread
    velocity = ib.zeros_like(position)
    strain = ib.tile(ib.asarray([1.0, 0.0, 0.0, 1.0], device=device), (len(position), 1))
    affine = ib.zeros_like(strain)
    frames = []
    for _ in range(FRAMES):
        for _ in range(steps // FRAMES):
            advance(position, velocity, affine, strain)
        frames.append(position[...])
    return ib.stack(frames)


def paint(frames: ib.Array, path: Path) -> None:
    device = frames.device
    colours = ib.asarray([[235, 95, 70], [250, 200, 80], [70, 170, 220]], dtype=ib.uint8, device=device)
    at = ib.astype(frames * PIXELS, ib.int32)
    columns = at[..., 0] + PIXELS * ib.arange(FRAMES, device=device)[:, None]
    pixels = ib.full((PIXELS, FRAMES * PIXELS, 3), 24, dtype=ib.uint8, device=device)
    pixels[PIXELS - 1 - at[..., 1], columns] = ib.repeat(colours, PER_BLOCK, axis=0)
    path.write_bytes(f"P6 {FRAMES * PIXELS} {PIXELS} 255\n".encode() + np.asarray(pixels).tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=[each.name for each in ib.devices() if each.name != "interp"])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--picture", type=Path, default=Path("material_points.ppm"))
    settings = parser.parse_args()
    for name in settings.devices:
        result = simulate(name, settings.steps)
        paint(result, settings.picture)
        print(f"{name:<10}{ib.digest(result)[:16]}  {settings.picture}")
