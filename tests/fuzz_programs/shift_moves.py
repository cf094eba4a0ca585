"""The moves that reach `pad`, and kernels that read through rolls, pads and joins."""

from .moves import move, require

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def padded(d, x, widths):
    mode = d.pick(MODES) if d[x].size > 0 else "constant"
    values = d.some(constant_values=d.pick([1, (0, 1), ((1, 0),)])) if mode == "constant" else {}
    return d.call("pad", x, widths, mode=mode, **values)


@move("arranging", 2)
def pad(d, x):
    require(0 < d[x].ndim <= 4)
    most = d.pick([1, 3, 9 if d[x].size < 50 else 4])
    padded(d, x, tuple((d.between(0, most), d.between(0, most)) for _ in d[x].shape))


def neighbours(d, x):
    """An array of the same shape, each of whose elements comes from nearby."""
    shape = d[x].shape
    axis = d.between(0, len(shape) - 1)

    def along(of, start, stop):
        return d.call("__getitem__", of, (*[slice(None)] * axis, slice(start, stop)))

    if d.chance(0.4):
        return d.call("roll", x, d.pick([1, -1, 4, -8, 13]), axis=axis)
    if d.chance(0.3):
        cut = d.between(0, shape[axis])
        return d.call("concat", [along(x, cut, None), along(x, 0, cut)], axis=axis)
    width = d.pick([1, 1, 2, 4])
    start = d.between(0, 2 * width)
    widths = tuple((width, width) if other == axis else (0, 0) for other in range(len(shape)))
    return along(padded(d, x, widths), start, start + shape[axis])


@move("arranging", 4)
def stencil(d, x):
    require(d[x].ndim > 0)
    total = x
    for _ in range(d.between(1, 3)):
        source = d.pick([x, x, total])
        for _ in range(d.pick([1, 1, 2, 4])):
            source = neighbours(d, source)
        total = d.call(d.pick(["add", "multiply"]), total, source)
