"""Fits the polynomials of src/math, splits its constants, and prints src/math/real/coefficients.h.

Each polynomial is a weighted minimax fit by Remez's exchange. Coefficients are rounded one at a time, lowest order
first, and the rest are fitted again, so that later ones absorb the rounding of earlier ones.
"""

import functools
import itertools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 70
POINTS = 400
MOST_EXCHANGES = 30
# The bits of float32's and float64's significands. Each pair below follows this order.
PRECISIONS = (24, 53)

Function = Callable[[mp.mpf], mp.mpf]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Fit:
    """Approximates `target` by `head(x) + sum(c[i] * x ** (first + i * step))`. A count of 0 leaves a dtype out."""

    name: str
    formula: str
    target: Function
    head: Function
    first: int
    step: int
    counts: tuple[int, int]
    interval: Interval
    float64_interval: Interval | None = None
    # How much an error at x counts, if not 1 / target(x).
    weight: Function | None = None


def same(x: mp.mpf) -> mp.mpf:
    return x


def log_of_ratio(t: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(t / 2)


def erf_weight(x: mp.mpf) -> mp.mpf:
    """Rounding errors are largest near zero, so the fit is made tighter there."""
    return mp.erfc(x) / mp.erf(x) * (1 + 6 / (1 + 50 * x * x))


ERFINV_SLOPE = mp.sqrt(mp.pi) / 2


@functools.cache
def erfinv_at(w: mp.mpf) -> mp.mpf:
    """erfinv(x), where w = -log(1 - x²)."""
    return mp.erfinv(mp.sqrt(-mp.expm1(-w)))


def erfinv_over_x(w: mp.mpf) -> mp.mpf:
    return erfinv_at(w) / mp.sqrt(-mp.expm1(-w))


@functools.cache
def erfc_factor(s: mp.mpf) -> mp.mpf:
    """(1 + 2x)·exp(x²)·erfc(x), where s = x / (x + 4)."""
    x = 4 * s / (1 - s)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


I0_LIMIT = 1 / mp.sqrt(2 * mp.pi)


def i0_factor(r: mp.mpf) -> mp.mpf:
    return mp.besseli(0, 1 / r) * mp.exp(-1 / r) / mp.sqrt(r)


def stirling_rest(r: mp.mpf) -> mp.mpf:
    return mp.loggamma(1 / r) + (1 / r - 0.5) * mp.log(r) + 1 / r - mp.log(2 * mp.pi) / 2


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def digamma_slope(t: mp.mpf) -> mp.mpf:
    return mp.digamma(1.5 + t) / (1.5 + t - DIGAMMA_ROOT)


HALF_LN2 = (-0.3467, 0.3467)
# fmt: off
FITS = [
    Fit("exp", "exp(r) = 1 + r + r²·P(r)", mp.exp, lambda r: 1 + r, 2, 1, (5, 10), HALF_LN2),
    Fit("expm1", "exp(r) - 1 = r + r²·P(r)", mp.expm1, same, 2, 1, (6, 11), HALF_LN2),
    Fit("decay", "1 - exp(-r) = r + r²·P(r)", lambda r: -mp.expm1(-r), same, 2, 1, (5, 10), HALF_LN2),
    Fit("tanh", "tanh(x) = x + x³·P(x²)", mp.tanh, same, 3, 2, (5, 11), (0, 0.625)),
    Fit("log", "log(1 + f) = f + f²·P(f)", mp.log1p, same, 2, 1, (9, 0), (-0.3334, 0.3334)),
    Fit("log_ratio", "log((2 + t) / (2 - t)) = t + t³·P(t²)", log_of_ratio, same, 3, 2, (3, 7), (0, 0.3432)),
    Fit("log_ratio_rest", "log((2 + t) / (2 - t)) = t + t³/12 + t⁵·P(t²)", log_of_ratio, lambda t: t + t**3 / 12, 5, 2,
        (3, 8), (0, 0.3432)),
    Fit("sin", "sin(r) = r + r³·P(r²)", mp.sin, same, 3, 2, (3, 6), (0, 0.792), (0, 0.786)),
    Fit("cos", "cos(r) = 1 - r²/2 + r⁴·P(r²)", mp.cos, lambda r: 1 - r * r / 2, 4, 2, (3, 6), (0, 0.792), (0, 0.786)),
    Fit("asin", "asin(x) = x + x³·P(x²)", mp.asin, same, 3, 2, (5, 12), (0, 0.5)),
    Fit("atan", "atan(t) = t + t³·P(t²)", mp.atan, same, 3, 2, (5, 12), (0, 0.5)),
    Fit("erf", "erf(x) = 1 - exp(-(x + x·P(x)))", lambda x: -mp.log(mp.erfc(x)), same, 1, 1, (8, 25), (0, 4), (0, 6),
        erf_weight),
    Fit("erfinv", "erfinv(x) = x·(√π/2 + w·P(w - 3)), where w = -log(1 - x²)",
        lambda t: (erfinv_over_x(t + 3) - ERFINV_SLOPE) / (t + 3), lambda _: 0, 0, 1, (10, 23), (-3, 3.24),
        weight=lambda t: (t + 3) / erfinv_over_x(t + 3)),
    Fit("erfinv_tail", "erfinv(x) = s + P(s - 4), where s² = -log(1 - x²)", lambda t: erfinv_at((t + 4) ** 2),
        lambda t: t + 4, 0, 1, (6, 26), (-1.503, 0), (-1.503, 2.004)),
    Fit("lgamma", "lgamma(2 + t) = (1 - γ)·t + t²·P(t)", lambda t: mp.loggamma(2 + t), lambda t: (1 - mp.euler) * t,
        2, 1, (9, 18), (-0.5, 0.5)),
    Fit("stirling", "lgamma(x) = (x - ½)·log(x) - x + ½·log(2π) + r·P(r²), where r = 1 / x", stirling_rest,
        lambda _: 0, 1, 2, (3, 9), (0, 0.25), weight=lambda _: 1),
    Fit("sinc", "sin(πr) / (πr·(1 - r²)) = 1 + r²·P(r²)", lambda r: mp.sincpi(r) / (1 - r * r), lambda _: 1, 2, 2,
        (4, 7), (0, 0.5)),
    Fit("digamma", "digamma(x) / (x - root) = slope + t·P(t), where t = x - 1.5", digamma_slope,
        lambda _: digamma_slope(0), 1, 1, (11, 23), (-0.5, 0.5)),
    Fit("digamma_tail", "log(x) - digamma(x) = r/2 + r²·P(r²), where r = 1 / x",
        lambda r: -mp.log(r) - mp.digamma(1 / r), lambda r: r / 2, 2, 2, (3, 9), (0, 0.25), weight=lambda _: 1),
    Fit("cotangent", "πr·cot(πr) / (1 - 4r²) = 1 + r²·P(r²)", lambda r: mp.cospi(r) / mp.sincpi(r) / (1 - 4 * r * r),
        lambda _: 1, 2, 2, (7, 15), (0, 0.5)),
    Fit("erfc", "(1 + 2x)·exp(x²)·erfc(x) = 1 + s·P(s - ½), where s = x / (x + 4)",
        lambda t: (erfc_factor(t + 0.5) - 1) / (t + 0.5), lambda _: 0, 0, 1, (12, 24), (-0.5, 0.5),
        weight=lambda t: (t + 0.5) / erfc_factor(t + 0.5)),
    Fit("i0", "i0(x) = 1 + q·P(q), where q = x²/4", lambda q: mp.besseli(0, 2 * mp.sqrt(q)), lambda _: 1, 1, 1,
        (10, 15), (0, 16)),
    Fit("i0_tail", "√x·exp(-x)·i0(x) = limit + r·P(r - 1/16), where r = 1 / x",
        lambda t: (i0_factor(t + 0.0625) - I0_LIMIT) / (t + 0.0625), lambda _: 0, 0, 1, (5, 22), (-0.0625, 0.0625),
        weight=lambda t: (t + 0.0625) / I0_LIMIT),
]
# fmt: on

CONSTANTS = {
    "ln2": (mp.ln2, 2),
    "log2e": (1 / mp.ln2, 2),
    "log10e": (1 / mp.ln10, 2),
    "half_pi": (mp.pi / 2, 3),
    "twelfth": (1 / mp.mpf(12), 2),
    "erfinv_slope_less_one": (ERFINV_SLOPE - 1, 1),
    "lgamma_slope": (1 - mp.euler, 2),
    "stirling_offset": ((mp.log(2 * mp.pi) - 1) / 2, 2),
    "digamma_slope": (digamma_slope(0), 2),
    "digamma_root_gap": (1.5 - DIGAMMA_ROOT, 2),
    "i0_limit": (I0_LIMIT, 2),
}


def rounded(x: mp.mpf, precision: int) -> float:
    with mp.workprec(precision):
        return float(+x)


def minimax(rows: list[list[mp.mpf]], wanted: list[mp.mpf], guess: list[mp.mpf]) -> list[mp.mpf]:
    """The c that minimises the largest |row · c - wanted|. The rows are powers of x, times a positive weight."""

    def errors_of(solution: list[mp.mpf]) -> list[mp.mpf]:
        return [mp.fdot(row, solution) - y for row, y in zip(rows, wanted, strict=True)]

    count = len(rows[0]) + 1
    chosen = [(2 * i + 1) * len(rows) // (2 * count) for i in range(count)]
    best = (max(map(abs, errors_of(guess))), guess)
    # Once an earlier rounding sets the error, many solutions are as good, and the exchange wanders among them.
    for _ in range(MOST_EXCHANGES):
        system = mp.matrix([[*rows[i], (-1) ** place] for place, i in enumerate(chosen)])
        *solution, level = mp.lu_solve(system, [wanted[i] for i in chosen])
        errors = errors_of(solution)
        sizes, signs = [abs(error) for error in errors], [error > 0 for error in errors]
        best = min(best, (max(sizes), solution))
        if best[0] < 1.01 * abs(level):
            break
        large = [i for i, size in enumerate(sizes) if size > 0.9999 * abs(level)]
        chosen = [max(run, key=sizes.__getitem__) for _, run in itertools.groupby(large, signs.__getitem__)]
        while len(chosen) > count:
            chosen.pop(0 if sizes[chosen[0]] < sizes[chosen[-1]] else -1)
    return best[1]


def solve(fit: Fit, count: int, interval: Interval, precision: int) -> tuple[list[float], float]:
    """The rounded coefficients, and the worst relative error that they leave."""
    low, high = interval
    points = [(low + high) / 2 + (high - low) / 2 * mp.cospi((i + mp.mpf(0.5)) / POINTS) for i in range(POINTS)]
    weights = [fit.weight(x) if fit.weight else 1 / fit.target(x) for x in points]
    rows = [[w * x ** (fit.first + i * fit.step) for i in range(count)] for x, w in zip(points, weights, strict=True)]
    wanted = [w * (fit.target(x) - fit.head(x)) for x, w in zip(points, weights, strict=True)]
    coefficients, rest = [], [mp.mpf(0)] * count
    for _ in range(count):
        wanted = [y * mp.sign(row[0]) for row, y in zip(rows, wanted, strict=True)]
        rows = [row if row[0] > 0 else [-term for term in row] for row in rows]
        first, *rest = minimax(rows, wanted, rest)
        coefficients.append(rounded(first, precision))
        wanted = [y - coefficients[-1] * row[0] for row, y in zip(rows, wanted, strict=True)]
        rows = [row[1:] for row in rows]
    return coefficients, float(max(map(abs, wanted)))


def split(constant: mp.mpf, count: int, precision: int) -> list[float]:
    parts: list[float] = []
    while len(parts) < count:
        parts.append(rounded(constant - mp.fsum(parts), precision))
    return parts


def wrapped(items: list[str]) -> str:
    return textwrap.fill("{" + ", ".join(items) + "}", 116, initial_indent="    ", subsequent_indent="     ")


def print_terms(name: str, lists: list[list[float]]) -> None:
    print(f"inline constexpr Coefficients {name}{{")
    for numbers in lists:
        print(wrapped([number.hex().replace("0000000p", "p") for number in numbers]) + ",")
    print("};\n")


def print_fit(fit: Fit) -> None:
    print(f"/// {fit.formula}, to a {'weighted' if fit.weight else 'relative'} error of")
    lists = []
    intervals = (fit.interval, fit.float64_interval or fit.interval)
    for dtype, count, interval, precision in zip(
        ("float32", "float64"), fit.counts, intervals, PRECISIONS, strict=True
    ):
        coefficients, error = solve(fit, count, interval, precision) if count else ([], 0)
        lists.append(coefficients)
        if count:
            print(f"///   {error:.1e} on {list(interval)} in {dtype}")
    print_terms(fit.name, lists)


def main() -> None:
    print("// Written by tools/fit_coefficients.py.\n#pragma once\n")
    print('#include <array>\n#include <cstdint>\n\n#include "math/floats.h"\n')
    print("// clang-format off\n// NOLINTBEGIN(modernize-use-std-numbers)\nnamespace isobit::math::coefficients {\n")
    for fit in FITS:
        print_fit(fit)
    print("// Constants, as sums of floats.\n")
    for name, (constant, count) in CONSTANTS.items():
        print_terms(name, [split(constant, count, precision) for precision in PRECISIONS])
    print("/// The first part is short enough that its product with any exponent is exact.")
    heads = [rounded(mp.ln2, precision - 12) for precision in PRECISIONS]
    print_terms(
        "short_ln2", [[head, rounded(mp.ln2 - head, bits)] for head, bits in zip(heads, PRECISIONS, strict=True)]
    )
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 64 * place)) % 2**64 for place in range(1, 20)]
    print("/// The bits of 2/π after the point.\ninline constexpr std::array<std::uint64_t, 19> two_over_pi")
    print(wrapped([f"{word:#018x}" for word in words]) + ";\n")
    print("}  // namespace isobit::math::coefficients\n// NOLINTEND(modernize-use-std-numbers)")


if __name__ == "__main__":
    main()
