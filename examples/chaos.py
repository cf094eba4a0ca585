"""Kicks a thousand rotors 100,000 times, by Chirikov's standard map. Every device ends in the same state.

An error in the last bit grows to a whole turn within a hundred steps, so the digests agree only if every step did.
Name the devices on the command line; by default, all but the interpreter.
"""

import sys

import isobit as ib

KICK = 6.0
STEPS = 100_000
TURN = 2 * ib.pi


def final_angles(angle: ib.Array, steps: int) -> ib.Array:
    momentum = ib.zeros_like(angle)
    for _ in range(steps):
        momentum = momentum + KICK * ib.sin(angle)
        angle = angle + momentum
    return angle % TURN


def first_angles(device: str) -> ib.Array:
    return ib.random.uniform(ib.random.key(1), 1000, high=TURN, dtype=ib.float64, device=device)


if __name__ == "__main__":
    start = first_angles("cpu")
    gap = final_angles(start, 100) - final_angles(ib.nextafter(start, ib.inf), 100)
    print(f"In 100 steps, the last bit grows to a mean gap of {ib.sum(abs(gap)).item() / gap.size:.2f}")
    for name in sys.argv[1:] or [device.name for device in ib.devices() if device.name != "interp"]:
        angles = final_angles(first_angles(name), STEPS)
        print(f"{name:<10}{ib.digest(angles)[:16]}  {angles[0].item()!r}")
