"""The moves that reach the Fourier transforms."""

from support.arrays import COMPLEX, FLOATS

from .moves import move, require
from .program import DEVICE

WIDE_FLOATS = FLOATS[2:]
NORMS = ["ortho", "forward"]


def signal(d, x, name):
    dtypes = WIDE_FLOATS + ([] if name.startswith(("rfft", "ihfft")) else COMPLEX)
    # From one element, these two would give none.
    least = 2 if name.startswith(("irfft", "hfft")) else 1
    if d[x].dtype in dtypes and min(d[x].shape, default=0) >= least:
        return x
    return d.input((d.between(least, 9), d.between(2, 70)), d.dtype(dtypes))


@move("fft", 2)
def transform_one_axis(d, x):
    name = d.pick(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
    x = signal(d, x, name)
    keywords = d.some(axis=d.between(0, d[x].ndim - 1), norm=d.pick(NORMS))
    rows = d[x].size // d[x].shape[keywords.get("axis", -1)]
    keywords |= d.some(n=d.between(1, max(min(d.most_elements // rows, 300), 1)))
    d.call(f"fft.{name}", x, **keywords)


@move("fft")
def transform_several_axes(d, x):
    name = d.pick(["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn", "fft2", "ifft2", "rfft2", "irfft2"])
    x = signal(d, x, name)
    require(d[x].ndim >= 2)
    axes = d.pick([(-2, -1), (-1, 0)])
    lengths = tuple(d.between(1, d[x].shape[axis] + 2) for axis in axes)
    d.call(
        f"fft.{name}", x, **({"axes": axes} | d.some(s=lengths) if d.chance(0.7) else {}), **d.some(norm=d.pick(NORMS))
    )


@move("fft")
def frequencies_and_shifts(d, x):
    if d.chance(0.5):
        keywords = d.some(d=0.3, dtype=d.dtype(WIDE_FLOATS))
        d.call(d.pick(["fft.fftfreq", "fft.rfftfreq"]), d.between(1, 40), **keywords, device=DEVICE)
    else:
        require(d[x].ndim > 0)
        d.call(d.pick(["fft.fftshift", "fft.ifftshift"]), x, **d.some(axes=d.between(0, d[x].ndim - 1)))
