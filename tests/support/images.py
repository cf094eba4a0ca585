"""Arrays of the shape (batch, channels, spatial...), in several layouts."""

import numpy as np

import isobit as ib

LAYOUTS = ["row-major", "channels last", "with gaps", "reversed"]


def laid_out(x, layout, device):
    def stored(values):
        return ib.asarray(np.ascontiguousarray(values), device=device)

    if layout == "channels last":
        return ib.moveaxis(stored(np.moveaxis(x, 1, -1)), -1, 1)
    if layout == "with gaps":
        return stored(np.stack([np.ones_like(x), x], -1))[..., 1]
    return ib.flip(stored(np.flip(x))) if layout == "reversed" else stored(x)
