"""Stirs a two-dimensional fluid in a periodic box, and writes its vorticity as a picture.

The flow is chaotic, so one differing bit would soon change the whole picture. Every device paints the same one.
Name the devices on the command line; by default, all but the interpreter.
"""

import argparse
from pathlib import Path

import numpy as np

import isobit as ib

VISCOSITY, DRAG = 1e-3, 0.05
STIRRED_WAVES = 4


def simulate(device: str, size: int, steps: int) -> ib.Array:
    """Solves the Navier-Stokes equations for the spectrum of the vorticity, and gives the vorticity itself."""
    kx = ib.fft.fftfreq(size, 1 / size, device=device)[:, None]
    ky = ib.fft.rfftfreq(size, 1 / size, device=device)
    squared = kx**2 + ky**2
    to_stream = ib.where(squared > 0, 1 / squared, 0)
    # These factors give the velocity and the gradient of the vorticity, so one call transforms all four.
    derivatives = 1j * ib.stack(ib.broadcast_arrays(ky * to_stream, -kx * to_stream, kx, ky))
    # A product of two waves that are kept never folds back onto a third.
    is_kept = squared < (size / 3) ** 2
    angles = ib.linspace(0, 2 * ib.pi, size, endpoint=False, device=device)
    stirring = ib.fft.rfft2(ib.broadcast_to(ib.cos(STIRRED_WAVES * angles), (size, size)))
    dt = 0.8 / size
    decay = ib.exp(-(VISCOSITY * squared + DRAG) * dt / 2)
    ib.eval(derivatives, is_kept, stirring, decay)

    def change(spectrum: ib.Array) -> ib.Array:
        u, v, along_x, along_y = ib.fft.irfft2(derivatives * spectrum)
        return dt * ib.where(is_kept, stirring - ib.fft.rfft2(u * along_x + v * along_y), 0)

    @ib.compile
    def step(spectrum: ib.Array) -> ib.Array:
        """Takes a Runge-Kutta step of the third order, in which the decay is exact."""
        first = change(spectrum)
        second = change(decay * (spectrum + 0.5 * first))
        third = change(decay * (decay * (spectrum - first) + 2 * second))
        return decay * decay * spectrum + 1 / 6 * (decay * (decay * first + 4 * second) + third)

    spectrum = ib.where(is_kept, ib.fft.rfft2(ib.random.normal(ib.random.key(3, device=device), (size, size))), 0)
    for _ in range(steps):
        spectrum = step(spectrum)
    return ib.fft.irfft2(spectrum)


def paint(vorticity: ib.Array, path: Path) -> None:
    red, blue = ib.asarray([[180, 30, 30], [20, 70, 170]], device=vorticity.device)
    strength = ib.tanh(vorticity / (2 * ib.std(vorticity)))[..., None]
    pixels = ib.astype(255 + (ib.where(strength > 0, red, blue) - 255) * abs(strength), ib.uint8)
    path.write_bytes(f"P6 {len(pixels)} {len(pixels)} 255\n".encode() + np.asarray(pixels).tobytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=[each.name for each in ib.devices() if each.name != "interp"])
    parser.add_argument("--size", type=int, default=256, help="the even number of points along each side")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--picture", type=Path, default=Path("turbulence.ppm"))
    settings = parser.parse_args()
    if settings.size < 16 or settings.size % 2:
        parser.error(f"--size must be even and at least 16, not {settings.size}")
    for name in settings.devices:
        result = simulate(name, settings.size, settings.steps)
        paint(result, settings.picture)
        print(f"{name:<9} {ib.digest(result)[:16]}  {settings.picture}")
