"""Prices a call option by Monte Carlo in float64. Every device gives the same price, to the last bit.

Name the devices on the command line; by default, all but the interpreter.
"""

import math
import sys
from statistics import NormalDist

import isobit as ib

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 105.0, 0.03, 0.2, 1.0
PATHS = 1 << 24
SPREAD = VOLATILITY * math.sqrt(YEARS)
DRIFT = RATE * YEARS - SPREAD * SPREAD / 2


def monte_carlo_price(device: str) -> ib.Array:
    """The draws, the payoffs and their sum fuse, so no path is ever stored."""
    shocks = ib.random.normal(ib.random.key(2026), PATHS, dtype=ib.float64, device=device)
    # The discount goes inside isobit's exp: the bits of math.exp depend on the platform.
    discount = ib.exp(ib.full((), -RATE * YEARS, dtype=ib.float64, device=device))
    return discount * ib.sum(ib.maximum(SPOT * ib.exp(DRIFT + SPREAD * shocks) - STRIKE, 0)) / PATHS


def black_scholes_price() -> float:
    lower = (math.log(SPOT / STRIKE) + DRIFT) / SPREAD
    return SPOT * NormalDist().cdf(lower + SPREAD) - STRIKE * math.exp(-RATE * YEARS) * NormalDist().cdf(lower)


if __name__ == "__main__":
    print(f"{PATHS:,} paths; Black and Scholes' formula gives {black_scholes_price():.4f}")
    for name in sys.argv[1:] or [device.name for device in ib.devices() if device.name != "interp"]:
        price = monte_carlo_price(name)
        print(f"{name:<10}{ib.digest(price)[:16]}  {price.item()!r}")
