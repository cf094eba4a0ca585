"""The moves that reach pooling, padding and resampling."""

import numpy as np
from support.arrays import COMPLEX, FLOATS

from .moves import move, require


def image(d, x):
    """An array of floats that has a batch, channels and spatial axes."""
    if 3 <= d[x].ndim <= 5 and d[x].dtype in FLOATS and 0 < d[x].size <= 4096:
        return x
    axes, channels = d.between(1, 3), d.pick([1, 2, 3, 8, 9, 16])
    side = max(int((min(d.most_elements, 4096) / channels) ** (1 / axes)), 2)
    return d.input((d.between(1, 2), channels, *(d.between(1, side) for _ in range(axes))), d.dtype(FLOATS))


def windows_over(d, shape, names):
    """The size of windows that fit, and some of these keywords."""
    keywords = d.some(0.6, stride=d.between(1, 3), padding=1, dilation=2, ceil_mode=True)
    keywords = {name: value for name, value in keywords.items() if name in names}
    pad, gap = keywords.get("padding", 0), keywords.get("dilation", 1)
    return tuple(min(d.pick([2, 3, 3, 7]), (size + 2 * pad - 1) // gap + 1) for size in shape[2:]), keywords


def gradient_of(d, result):
    return d.exactly(d[result].shape, d[result].dtype)


def maxima_and_back(d, name, arguments, keywords, backward):
    """`backward` has the arguments of the backward function that follow the shape, and its keywords."""
    results = d.call(f"nn.{name}", *arguments, **keywords)
    both = d.steps[results.number].arguments[0]
    # Taking the part twice would give one Python object two names.
    taken = (
        ref
        for ref in d.arrays
        if getattr(step := d.steps[ref.number], "name", "") == "part" and step.arguments == (both, 1)
    )
    indices = next(taken, None) or d.call("part", both, 1)
    gradient = d.exactly(d[indices].shape, d[arguments[0]].dtype)
    d.call(f"nn.{name}_backward", gradient, indices, d[arguments[0]].shape, *backward[0], **backward[1])


@move("pooling", 3)
def sliding_pool(d, x):
    x, is_max = image(d, x), d.chance(0.5)
    sizes, keywords = windows_over(d, d[x].shape, ["stride", "padding", "ceil_mode", *["dilation"] * is_max])
    require(min(sizes) > 1 or "padding" not in keywords)
    if not is_max:
        keywords |= d.some(count_include_pad=False, divisor_override=3)
        result = d.call("nn.avg_pool", x, sizes, **keywords)
        d.call("nn.avg_pool_backward", gradient_of(d, result), d[x].shape, sizes, **keywords)
    elif d.chance(0.3):
        d.call("nn.max_pool", x, sizes, **keywords)
    else:
        maxima_and_back(d, "max_pool", (x, sizes), keywords | {"return_indices": True}, ((sizes,), keywords))


@move("pooling", 2)
def adaptive_pool(d, x):
    x, kind = image(d, x), d.between(0, 2)
    shape = d[x].shape
    sizes = tuple(d.between(1, size + (kind < 2)) for size in shape[2:])
    if kind == 0:
        d.call("nn.adaptive_avg_pool_backward", gradient_of(d, d.call("nn.adaptive_avg_pool", x, sizes)), shape)
    elif kind == 1:
        maxima_and_back(d, "adaptive_max_pool", (x, sizes), {"return_indices": True}, ((), {}))
    else:
        widths = tuple(d.between(1, min(size - count + 1, 3)) for size, count in zip(shape[2:], sizes, strict=True))
        samples = d.given(d.integers((*shape[:2], len(sizes)), 0, 100).astype(np.float32) / 100)
        maxima_and_back(d, "fractional_max_pool", (x, samples, widths, sizes), {}, ((), {}))


@move("pooling")
def unfold(d, x):
    x = image(d, x)
    sizes, keywords = windows_over(d, d[x].shape, ["stride", "padding", "dilation"])
    d.call("nn.fold", gradient_of(d, d.call("nn.unfold", x, sizes, **keywords)), d[x].shape[2:], sizes, **keywords)


@move("pooling")
def pad(d, x):
    require(d[x].size > 0)
    ends = [(d.between(-(size // 3), size // 2), d.between(0, size // 2)) for size in d[x].shape[-d.between(1, 3) :]]
    keywords = d.some(0.8, mode=d.pick(["reflect", "replicate", "circular"]))
    result = d.call("nn.pad", x, tuple(ends), **keywords, **d.some(value=1))
    if d[x].dtype in FLOATS + COMPLEX:
        d.call("nn.pad_backward", gradient_of(d, result), tuple(ends), **keywords)


@move("pooling", 2)
def interpolate(d, x):
    x, mode = image(d, x), d.pick(["nearest", "nearest-exact", "linear", "linear", "cubic", "cubic", "area"])
    keywords = {"mode": mode} | (d.some(align_corners=True, antialias=True) if mode in ("linear", "cubic") else {})
    if d.chance(0.4):
        keywords["scale_factor"] = d.pick([1.3, 2.0, 0.6 if min(d[x].shape[2:]) > 1 else 1.0])
    size = {} if "scale_factor" in keywords else {"size": tuple(d.between(1, 2 * each) for each in d[x].shape[2:])}
    result = d.call("nn.interpolate", x, **size, **keywords)
    d.call("nn.interpolate_backward", gradient_of(d, result), d[x].shape, **keywords)


@move("pooling")
def grid_sample(d, x):
    x, corners = image(d, x), d.some(align_corners=True)
    axes = d[x].ndim - 2
    theta = d.input((len(d[x]), axes, axes + 1), d[x].dtype)
    grid = d.call("nn.affine_grid", theta, tuple(d.between(1, 3) for _ in range(axes)), **corners)
    modes = {"mode": d.pick(["nearest", "cubic"][: 1 + (axes < 3)]), "padding_mode": d.pick(["border", "reflection"])}
    keywords = corners | d.some(0.6, **modes)
    d.call(
        "nn.grid_sample_backward", gradient_of(d, d.call("nn.grid_sample", x, grid, **keywords)), x, grid, **keywords
    )
    d.call("nn.affine_grid_backward", gradient_of(d, grid), **corners)
