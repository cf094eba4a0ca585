"""The math functions in mpmath, arguments that are hard for them, and errors in ULP."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np
from support.paths import ROOT

import isobit as ib

Numbers = np.ndarray[Any, Any]

_HEADER = (ROOT / "include/isobit/elementwise.h").read_text()
_NEVER_ROUND = {"ceil", "conj", "floor", "isfinite", "isinf", "isnan", "sign"}
# A function's model is its namesake in mpmath, unless it has one below.
_NAMESAKES = {
    name: getattr(mp, name)
    for name in re.findall(r"^ISOBIT_(?:UN|BIN)ARY\((\w+)", _HEADER, re.MULTILINE)
    if hasattr(mp, name) and name not in _NEVER_ROUND
}
_BOTH: dict[str, Callable[..., Any]] = {
    "log2": lambda x: mp.log(x) / mp.ln2,
    "log10": lambda x: mp.log(x) / mp.ln10,
    "log1p": lambda x: mp.log(mp.fadd(1, x, exact=True)),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "reciprocal": lambda x: 1 / x,
}


def is_pole(x: Any) -> bool:
    """Of the gamma function."""
    return bool(x <= 0 and x == mp.floor(x))


def _digamma(x: Any) -> Any:
    """mpmath would take a step for each whole number between a negative x and 0."""
    return mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


REAL: dict[str, Callable[..., Any]] = {
    **_NAMESAKES,
    **_BOTH,
    "exp2": lambda x: mp.power(2, x),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "erf": lambda x: mp.erf(max(min(x, 50), -50)),
    # A model that is not real asks for NaN.
    "erfinv": lambda x: mp.erfinv(x) if abs(x) <= 1 else mp.j,
    "erfc": lambda x: mp.erfc(max(min(x, 50), -50)),
    "lgamma": lambda x: mp.inf if is_pole(x) else mp.loggamma(x).real,
    "digamma": lambda x: mp.j if is_pole(x) else _digamma(x),
    "i0": lambda x: mp.besseli(0, min(abs(x), 800)),
    "pow": mp.power,
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
}


def _takes_complex(name: str) -> bool:
    try:
        getattr(ib, name)(*[ib.ones(1, dtype=ib.complex64, device="interp")] * (1 + (name in BINARY)))
    except TypeError:
        return False
    return True


BINARY = [name for name in [*REAL, "multiply", "divide"] if f"ISOBIT_BINARY({name})" in _HEADER]
COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: model for name, model in _NAMESAKES.items() if _takes_complex(name)},
    **_BOTH,
    "abs": abs,
    "sign": mp.sign,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
}


def bound(name: str, dtype: np.dtype[Any]) -> float:
    """In ULP."""
    return 4 if dtype.kind == "c" else {"sqrt": 0.5, "reciprocal": 0.5, "exp": 1, "log": 1, "sigmoid": 4}.get(name, 2)


def least_size(name: str, x: Any) -> Any:
    """Where terms cancel at a zero, the error is counted in ULP of 1, unless the result is larger."""
    return ((x < 0) & (name in ("lgamma", "digamma"))) | (name == "logaddexp")


@functools.cache
def gamma_zeros(name: str) -> list[float]:
    """The positive zeros of lgamma or digamma, and the first negative ones."""
    if name == "digamma":
        brackets = [(1, 2), *((0.01 - n, 0.99 - n) for n in range(1, 13))]
    else:
        brackets = [(0.9, 1.1), (1.9, 2.1)]
        brackets += [(0.5 - n, end - n) for n in range(3, 9) for end in (1e-7, 1 - 1e-7)]
    return [float(mp.findroot(REAL[name], each, solver="bisect", verify=False)) for each in brackets]


def special_arguments(name: str, rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> Numbers:
    """Around the zeros, the poles, the ends of each branch, and where the result leaves the range."""
    info = np.finfo(dtype)
    if name == "erfc":
        places = [4, math.sqrt(-info.minexp * math.log(2)), math.sqrt((info.nmant - info.minexp) * math.log(2))]
    elif name == "i0":
        places = [8, -8, math.log(info.max) + math.log(2 * math.pi * math.log(info.max)) / 2]
    else:
        top = float(info.max) / (math.log(info.max) - math.log(math.log(info.max)) - 1)
        ends = [top, 2.0**-64, 2.0 ** int(-1.25 * (info.nmant + 1)), -(2.0 ** int(-1.25 * (info.nmant + 1)))]
        places = [*gamma_zeros(name), *gamma_zeros(name)[:2] * 6, *(n / 2 for n in range(-10, 10) if n), *ends]
    nearly_one = 1 + rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(1, info.nmant + 2, count)
    return np.where(rng.random(count) < 0.7, rng.choice(places, count) * nearly_one, rng.uniform(-6, 28, count))


def nearest_to_quarter_turns(dtype: np.dtype[Any]) -> list[float]:
    """For each exponent, a float that is very near a multiple of π/2, from a continued fraction."""
    info = np.finfo(dtype)
    found = []
    with mp.workprec(info.maxexp + 300):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, previous, significand = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while (following := int(1 / rest) * significand + previous) < 2 ** (info.nmant + 1):
                rest, previous, significand = mp.frac(1 / rest), significand, following
            found.append(math.ldexp(significand, exponent))
    return found


def real_arguments(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> Numbers:
    """Finite and nonzero: of any size, of ordinary sizes, and around the places where a method is strained."""
    info = np.finfo(dtype)
    limits = np.array([info.maxexp, -info.minexp, info.nmant - info.minexp, info.nmant], float)
    places = np.array(
        [1, 1, 1, 1, 0.5, 2, 2 / 3, 0.5**0.5, 2**0.5, 0.625, math.log(2) / 2, *limits, *limits * math.log(2)]
    )
    nearly_one = 1 + rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(1, info.nmant + 2, count)
    kinds = [
        np.ldexp(rng.uniform(0.5, 0.999, count), rng.integers(info.minexp - info.nmant + 1, info.maxexp + 1, count)),
        2 ** rng.uniform(-info.nmant - 4, 40, count),
        rng.uniform(2**-10, 1, count),
        rng.uniform(2**-10, 8, count),
        rng.uniform(2**-10, limits[2], count),
        rng.choice(places, count) * nearly_one,
        rng.integers(1, 20, count) * (math.pi / 4) * nearly_one,
    ]
    return np.asarray(np.choose(rng.integers(len(kinds), size=count), kinds) * rng.choice([-1, 1], count), dtype)


def complex_arguments(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> Numbers:
    """Some lie on the unit circles around 0 and -1, or where exp's real part is 1: there the logarithms cancel."""
    real, imag = (real_arguments(rng, np.finfo(dtype).dtype, count) for _ in range(2))
    angle = rng.uniform(-1.5, 1.5, count) * 2.0 ** -rng.integers(0, 12, count)
    kinds = [*[real + 1j * imag] * 5, np.exp(2j * angle), np.expm1(2j * angle), 1j * angle - np.log(np.cos(angle))]
    return np.asarray(np.choose(rng.integers(len(kinds), size=count), kinds), dtype)


@np.errstate(all="ignore")
def arguments(name: str, dtype: np.dtype[Any], count: int, seed: int = 0) -> list[Numbers]:
    rng = np.random.default_rng(seed)
    draw = complex_arguments if dtype.kind == "c" else real_arguments
    x, y = draw(rng, dtype, count), draw(rng, dtype, count)
    info = np.finfo(dtype)
    if dtype.kind == "f" and name in ("sin", "cos", "tan"):
        x = np.concatenate([x, np.array(nearest_to_quarter_turns(dtype), dtype)])
    if name == "erfinv":
        # Most arguments outside the domain move into it, at every distance from its ends.
        inside = np.copysign(1 - 2 ** -rng.uniform(0, info.nmant + 1, count), x)
        x = np.where((abs(x) > 1) & (rng.random(count) < 0.9), inside, x).astype(dtype)
    if name in ("erfc", "lgamma", "digamma", "i0"):
        x = np.where(rng.random(count) < 0.5, special_arguments(name, rng, dtype, count), x).astype(dtype)
    if name == "pow":
        # Half of the exponents aim at results all over the range, and some are whole, for negative bases.
        aimed = rng.uniform(info.minexp - info.nmant, info.maxexp, count) / np.log2(abs(x))
        y = np.where((rng.random(count) < 0.5) & np.isfinite(aimed), aimed, y).astype(dtype)
        y = np.where(x < 0, np.ceil(abs(y)) * np.sign(y), y)
    if name == "multiply":
        # The formula's products may overflow where the result would not.
        y = np.where(abs(x) * abs(y) < info.max / 2, y, 1)
    return [x, y] if name in BINARY else [x]


def error(name: str, dtype: np.dtype[Any], operands: list[Any], result: Any) -> float:
    """In ULP of the exact result's modulus. Where that is not a finite float, only the right special value will do."""
    info = np.finfo(dtype)
    is_complex = dtype.kind == "c"
    # mpmath's own complex formulas cancel, by up to twice the operands' exponents.
    spread = max(abs(math.frexp(part)[1]) for x in operands for part in (x.real, x.imag)) if is_complex else 0
    with mp.workprec(200 + 2 * spread):
        exact = (COMPLEX if is_complex else REAL)[name](*map(mp.mpmathify, operands))
        if not is_complex and exact.imag != 0:
            return 0 if math.isnan(result) else math.inf
        ceiling = mp.ldexp(1, info.maxexp)

        def clamped(x: Any) -> Any:
            return mp.mpc(*(min(max(part, -ceiling), ceiling) for part in (x.real, x.imag)))

        least = 1 if least_size(name, operands[0].real) else info.smallest_normal.item()
        size = max(min(abs(exact), info.max.item()), least)
        distance = float(
            abs(clamped(mp.mpmathify(result)) - clamped(exact)) / mp.ldexp(1, mp.frexp(size)[1] - 1 - info.nmant)
        )
        return math.inf if result != result else distance


def worst_error(name: str, dtype: np.dtype[Any], count: int, seed: int = 0) -> tuple[float, list[Any]]:
    """The greatest error on the default device, and the operands that gave it."""
    columns = arguments(name, dtype, count, seed)
    results = getattr(ib, name)(*map(ib.asarray, columns)).tolist()
    rows = np.stack(columns, axis=1).tolist()
    errors = [error(name, dtype, row, result) for row, result in zip(rows, results, strict=True)]
    return max(errors), rows[int(np.argmax(errors))]
