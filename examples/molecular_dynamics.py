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


@ib.kernel
def advance(x: ib.Array, v: ib.Array, force: ib.Array, box: float) -> None:
    for p in range(len(x)):
        v[p] += DT / 2 * force[p]
        moved = x[p] + DT * v[p]
        x[p] = moved - box * ib.floor(moved / box)

    side = int(box / CUTOFF)
    count = ib.zeros((side, side, side), dtype=ib.int32)
    members, seats = ib.empty((*count.shape, CAPACITY), dtype=ib.int32), ib.empty((len(x), 4), dtype=ib.int32)
    for p in range(len(x)):
        i, j, k = ib.clip(ib.astype(x[p] * (side / box), ib.int32), 0, side - 1)
        members[i, j, k, count[i, j, k]], seats[p] = p, (i, j, k, count[i, j, k])
        count[i, j, k] += 1

    # The particles of a cell have the same neighbours, so going cell by cell lets them share each load.
    pull = ib.zeros((*members.shape, 3))
    for i, j, k, slot in ib.grid(members.shape):
        if slot < count[i, j, k]:
            here, total = x[members[i, j, k, slot]], ib.zeros(3)
            for near in ib.grid(range(i - 1, i + 2), range(j - 1, j + 2), range(k - 1, k + 2)):
                # A cell beyond a wall is the one at the opposite wall, and sees the particle's image.
                image, (a, b, c) = here - box * (ib.asarray(near) // side), ib.asarray(near) % side
                for other in range(count[a, b, c]):
                    d = image - x[members[a, b, c, other]]
                    r2 = d @ d
                    if 0 < r2 < CUTOFF**2:
                        s2 = 1 / r2
                        s6 = s2 * s2 * s2
                        total += 24 * s2 * s6 * (2 * s6 - 1) * d
            pull[i, j, k, slot] = total

    for p in range(len(x)):
        i, j, k, slot = seats[p]
        force[p] = pull[i, j, k, slot]
        v[p] += DT / 2 * force[p]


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
