"""Melts a crystal of Lennard-Jones particles in a periodic box, with cell lists and velocity Verlet.

Each particle takes a slot in its cell, and the order of the slots decides how the forces are rounded. It is the order
of the particles on every device, so each gives the same trajectory. Name the devices on the command line; by default,
all but the interpreter.
"""

import argparse

import isobit as ib

DENSITY, TEMPERATURE, CUTOFF, DT = 0.8442, 1.44, 2.5, 0.005
#: The most particles in a cell. One more is an IndexError.
CAPACITY = 48


def cell_of(place: ib.Array, box: float, side: int) -> ib.Array:
    return ib.clip(ib.astype(place * (side / box), ib.int32), 0, side - 1)


@ib.kernel
def advance(x: ib.Array, v: ib.Array, force: ib.Array, box: float) -> None:
    for p in range(len(x)):
        v[p] += DT / 2 * force[p]
        moved = x[p] + DT * v[p]
        x[p] = moved - box * ib.floor(moved / box)

    side = int(box / CUTOFF)
    count = ib.zeros((side, side, side), dtype=ib.int32)
    members = ib.empty((side, side, side, CAPACITY), dtype=ib.int32)
    for p in range(len(x)):
        i, j, k = cell_of(x[p], box, side)
        members[i, j, k, count[i, j, k]] = p
        count[i, j, k] += 1

    for p in range(len(x)):
        home, total = cell_of(x[p], box, side), ib.zeros(3)
        for step in ib.grid(3, 3, 3):
            near = home + ib.asarray(step) - 1
            i, j, k = near % side
            # A cell beyond the wall sees the particle's image.
            image = x[p] - ib.where(near < 0, -box, ib.where(near >= side, box, 0))
            for slot in range(count[i, j, k]):
                d = image - x[members[i, j, k, slot]]
                r2 = d @ d
                if 0 < r2 < CUTOFF**2:
                    s2 = 1 / r2
                    s6 = s2 * s2 * s2
                    total += 24 * s2 * s6 * (2 * s6 - 1) * d
        force[p] = total
        v[p] += DT / 2 * total


def crystal(repeats: int, device: str) -> tuple[ib.Array, ib.Array, float]:
    """The positions, velocities and box of a face-centred cubic lattice, whose forces cancel."""
    spacing = round((4 / DENSITY) ** (1 / 3), 6)  # the last bit of a power depends on the C library
    corners = ib.stack(ib.meshgrid(*[ib.arange(repeats, device=device)] * 3, indexing="ij"), axis=-1)
    basis = ib.asarray([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]], device=device)
    x = ib.reshape((corners[..., None, :] + basis + 0.25) * spacing, (-1, 3))
    v = TEMPERATURE**0.5 * ib.random.normal(ib.random.key(7, device=device), x.shape)
    return x, v - ib.mean(v, axis=0), repeats * spacing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=[each.name for each in ib.devices() if each.name != "interp"])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=10, choices=range(5, 200), metavar="5..199")
    settings = parser.parse_args()
    for name in settings.devices:
        x, v, box = crystal(settings.repeats, name)
        force = ib.zeros_like(x)
        for _ in range(settings.steps):
            advance(x, v, force, box)
        print(f"{name:<10}{ib.digest(x)[:16]}  {len(x):,} particles, at the temperature {ib.mean(v * v).item():.3f}")
