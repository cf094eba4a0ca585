"""Drops three soft blocks into a box by the material point method, and writes a picture of their fall.

In every step, thousands of particles add their mass and momentum to the same cells of a grid. Those additions have one
order on every device, so each paints the same picture. Name the devices on the command line; by default, all but the
interpreter.
"""

import argparse
from pathlib import Path

import numpy as np

import isobit as ib

CELLS, PIXELS, FRAMES = 64, 256, 4
PER_BLOCK = 2000
#: A time step is this many times the width of a cell.
COURANT = 0.0128
GRAVITY, STIFFNESS = 30.0, 400.0
WALL = 3


def stencil(place: ib.Array) -> tuple[ib.Array, ib.Array, ib.Array]:
    """The first of the 3 x 3 nodes around a place, the distance from it, and the B-spline's weights along each axis."""
    first = (place - 0.5).astype(int)
    d = place - first
    return first, d, ib.stack([0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2])


@ib.kernel
def advance(position: ib.Array, velocity: ib.Array, affine: ib.Array, strain: ib.Array, cells: int) -> None:
    dt = COURANT / cells
    momentum, mass = ib.zeros((cells, cells, 2)), ib.zeros((cells, cells))
    for p in range(len(position)):
        # The stress of a neo-Hookean solid acts as an impulse for each cell of distance.
        squeeze = ib.log(ib.maximum(ib.linalg.det(strain[p]), 0.05)) - 1
        push = affine[p] - 4 * COURANT * STIFFNESS * (strain[p] @ strain[p].T + squeeze * ib.eye(2))
        (i, j), d, weights = stencil(position[p] * cells)
        for a, b in ib.grid(3, 3):
            weight = weights[a, 0] * weights[b, 1]
            momentum[i + a, j + b] += weight * (velocity[p] + push @ (ib.asarray([a, b]) - d))
            mass[i + a, j + b] += weight

    for i, j in ib.grid(cells, cells):
        v, node = momentum[i, j] / ib.maximum(mass[i, j], 1e-9) - ib.asarray([0, dt * GRAVITY]), ib.asarray([i, j])
        momentum[i, j] = ib.where(((node < WALL) & (v < 0)) | ((node >= cells - WALL) & (v > 0)), 0, v)

    for p in range(len(position)):
        (i, j), d, weights = stencil(position[p] * cells)
        v, gradient = ib.zeros(2), ib.zeros((2, 2))
        for a, b in ib.grid(3, 3):
            share = weights[a, 0] * weights[b, 1] * momentum[i + a, j + b]
            v += share
            gradient += 4 * ib.linalg.outer(share, ib.asarray([a, b]) - d)
        velocity[p], affine[p] = v, gradient
        position[p] += dt * v
        strain[p] += COURANT * gradient @ strain[p]


def start(device: str, per_block: int) -> list[ib.Array]:
    """The positions, velocities, velocity gradients and strains of three blocks at rest."""
    corners = ib.asarray([[0.2, 0.08], [0.33, 0.38], [0.46, 0.68]], device=device)
    spread = ib.random.uniform(ib.random.key(7, device=device), (3 * per_block, 2))
    position = ib.repeat(corners, per_block, axis=0) + 0.24 * spread
    strain = ib.tile(ib.eye(2, device=device), (len(position), 1, 1))
    return [position, ib.zeros_like(position), ib.zeros_like(strain), strain]


def simulate(device: str, steps: int) -> ib.Array:
    """The particles' positions in each frame."""
    position, velocity, affine, strain = start(device, PER_BLOCK)
    frames = []
    for _ in range(FRAMES):
        for _ in range(steps // FRAMES):
            advance(position, velocity, affine, strain, CELLS)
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
