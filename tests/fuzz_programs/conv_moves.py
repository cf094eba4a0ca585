"""The move that reaches convolution and its gradients."""

import math

from support.arrays import FLOATS, HALVES

from .moves import move


@move("products", 3)
def conv(d, x):
    if not (3 <= d[x].ndim <= 5 and 0 < d[x].size <= 400):
        x = d.input(
            (d.between(1, 2), d.pick([1, 3, 8]), *(d.between(1, 5) for _ in range(d.between(1, 2)))), d.dtype(FLOATS)
        )
    (batch, channels, *sizes), dtype = d[x].shape, d[x].dtype
    groups = d.pick([1, 1, channels, math.gcd(channels, 2)])
    taps, stride, dilation = ([d.between(1, most) for _ in sizes] for most in (3, 3, 2))
    reach = [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]
    padding = [max(d.between(0, 1), (far - size + 1) // 2) for far, size in zip(reach, sizes, strict=True)]
    how = {"stride": tuple(stride), "padding": tuple(padding), "dilation": tuple(dilation), "groups": groups}
    if dtype in HALVES:
        how |= d.some(0.6, ordering=d.pick(["hopper", "ampere"]))
    filters = groups * d.pick([1, 2, 8] if groups < 3 else [1, 2])
    weight_shape = (filters, channels // groups, *taps)
    positions = [(size + 2 * p - far) // s + 1 for size, p, far, s in zip(sizes, padding, reach, stride, strict=True)]
    result_shape = (batch, filters, *positions)
    if d.chance(0.3):
        each = zip(sizes, padding, reach, stride, strict=True)
        how |= {"transposed": True, "output_padding": tuple((size + 2 * p - far) % s for size, p, far, s in each)}
        x, result_shape = d.exactly(result_shape, dtype), d[x].shape
    if d.chance(0.5):
        bias = {"bias": d.exactly(result_shape[1:2], dtype)} if d.chance(0.5) else {}
        d.call("nn.conv", x, d.exactly(weight_shape, dtype), **bias, **how)
    elif d.chance(0.5):
        d.call(
            "nn.conv_input_gradient", d.exactly(result_shape, dtype), d.exactly(weight_shape, dtype), d[x].shape, **how
        )
    else:
        d.call("nn.conv_weight_gradient", d.exactly(result_shape, dtype), x, weight_shape, **how)
