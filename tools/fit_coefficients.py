"""Fits the polynomials of src/math and prints src/math/coefficients.h.

Each is a weighted minimax fit by Lawson's iteration. Coefficients are rounded to float32 one at a time, lowest order
first, and the rest are fitted again, so that later ones absorb the rounding of earlier ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 40
POINTS = 200
ITERATIONS = 60

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """Approximates `target` by `head(x) + sum(c[i] * x ** powers[i])`, minimising relative error."""

    name: str
    formula: str
    target: Function
    head: Function
    powers: range
    interval: tuple[float, float]


FITS = [
    Fit("exp", "exp(r) = 1 + r + r²·P(r)", mp.exp, lambda r: 1 + r, range(2, 7), (-0.3467, 0.3467)),
    Fit("log", "log(1 + f) = f + f²·P(f)", mp.log1p, lambda f: f, range(2, 11), (-0.3334, 0.3334)),
    Fit("tanh", "tanh(x) = x + x³·P(x²)", mp.tanh, lambda x: x, range(3, 13, 2), (0, 0.625)),
]


def minimax(rows: list[list[mp.mpf]], wanted: list[mp.mpf]) -> list[mp.mpf]:
    """The c that minimises the largest |row · c - wanted|."""
    weights = [mp.mpf(1)] * len(rows)
    columns = list(zip(*rows, strict=True))
    for _ in range(ITERATIONS):
        weighted = [[w * v for w, v in zip(weights, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        solution = list(mp.lu_solve(normal, [mp.fdot(a, wanted) for a in weighted]))
        errors = [abs(mp.fdot(row, solution) - y) for row, y in zip(rows, wanted, strict=True)]
        total = mp.fdot(weights, errors)
        weights = [w * e / total for w, e in zip(weights, errors, strict=True)]
    return solution


def solve(fit: Fit) -> tuple[list[float], float]:
    """The float32 coefficients, and the worst relative error that they leave."""
    low, high = fit.interval
    points = [(low + high) / 2 + (high - low) / 2 * mp.cospi((i + 0.5) / POINTS) for i in range(POINTS)]
    rows = [[x**power / fit.target(x) for power in fit.powers] for x in points]
    wanted = [1 - fit.head(x) / fit.target(x) for x in points]
    coefficients = []
    for _ in fit.powers:
        exact = minimax(rows, wanted)[0]
        with mp.workprec(24):
            rounded = +exact
        coefficients.append(float(rounded))
        wanted = [y - rounded * row[0] for row, y in zip(rows, wanted, strict=True)]
        rows = [row[1:] for row in rows]
    return coefficients, float(max(map(abs, wanted)))


def main() -> None:
    print("// Written by tools/fit_coefficients.py. Coefficients run from the lowest order up.")
    print("#pragma once\n\n#include <array>\n\n// clang-format off\nnamespace isobit::math::coefficients {\n")
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"/// {fit.formula} on [{fit.interval[0]}, {fit.interval[1]}], to a relative error of {error:.1e}.")
        print(f"inline constexpr std::array {fit.name}{{")
        for coefficient in coefficients:
            print(f"    {coefficient.hex().replace('0000000p', 'p')},")
        print("};\n")
    print("}  // namespace isobit::math::coefficients")


if __name__ == "__main__":
    main()
