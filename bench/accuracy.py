"""Runs each math function on all 2^32 float32 inputs, and prints its worst error against PyTorch's float64."""

import numpy as np
import torch

import isobit as ib

CHUNK = 1 << 26


def worst_error(name: str, device: str) -> float:
    worst = 0.0
    for first in range(0, 1 << 32, CHUNK):
        x = ib.arange(first, first + CHUNK, dtype=ib.uint32).view(ib.float32)
        ours = torch.tensor(np.asarray(getattr(ib, name)(x)), device=device)
        inputs = torch.arange(first, first + CHUNK, device=device).int().view(torch.float32)
        exact = getattr(torch, name)(inputs.double())
        rounded = exact.float()
        unit = torch.exp2(torch.frexp(exact.abs().clamp(min=2.0**-126)).exponent.double() - 24)
        # Where the answer is infinite or NaN, nothing else will do.
        special = torch.where((ours == rounded) | (ours.isnan() & rounded.isnan()), 0, torch.inf)
        errors = torch.where(rounded.isfinite(), (ours - exact).abs() / unit, special)
        worst = max(worst, errors.nan_to_num(torch.inf, torch.inf).max().item())
    return worst


if __name__ == "__main__":
    for function in ("exp", "log", "sigmoid", "tanh"):
        print(
            f"{function}: {worst_error(function, 'cuda' if torch.cuda.is_available() else 'cpu'):.3f} ULP", flush=True
        )
