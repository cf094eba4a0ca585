"""NumPy models of matrix products, on plain matrices."""

import itertools

import numpy as np
from oracles import reference
from oracles.orders import rounded, widened
from oracles.reference import quiet
from support.arrays import BFLOAT16, COMPLEX, FLOATS, from_parts

RUN = 256
# For each matrix unit: the products in a step, the fraction bits that it keeps, and its least exponent.
UNITS = {"hopper": (16, 25, -133), "ampere": (8, 24, -132)}


def tree(x):
    return reference.tree(x, -1, False, np.add)


def fma(a, b, c):
    """In float32, the product is exact in float64. The sum is rounded to odd there, and so only once in the end."""
    if a.dtype == np.float64:
        return reference.fma(a, b, c)
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)
    is_moved = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(np.float32)


def tree_sums(a, b):
    """Of float32 or float64. Zeros at the end of a chain change nothing."""
    runs = max(-(-len(b) // RUN), 1)
    depth = RUN if runs > 1 else len(b)
    a = np.pad(a, ((0, 0), (0, runs * depth - len(b)))).reshape(len(a), 1, runs, depth)
    b = np.pad(b.T, ((0, 0), (0, runs * depth - len(b)))).reshape(1, b.shape[1], runs, depth)
    sums = np.zeros((len(a), b.shape[1], runs), a.dtype)
    for k in range(depth):
        sums = fma(a[..., k], b[..., k], sums)
    return tree(sums) + a.dtype.type(0)


def unit_sums(a, b, ordering, before=0.0):
    """Of 16-bit floats, in float32. The chains go on from `before`."""
    step, fraction_bits, least_exponent = UNITS[ordering]

    def exponent(x, least):
        return np.where(x == 0, -9999, np.maximum(np.frexp(x)[1] - 1, least))

    least = -126 if a.dtype == BFLOAT16 else -14
    a, b = a.astype(np.float64), b.astype(np.float64)
    sums = np.zeros((len(a), b.shape[1])) + before
    for start in range(0, len(b), step):
        x, y = a[:, start : start + step, None], b[None, start : start + step]
        top = np.maximum((exponent(x, least) + exponent(y, least)).max(1), exponent(sums, -126))
        unit = np.ldexp(1.0, top.clip(least_exponent) - fraction_bits)
        total = (np.trunc(x * y / unit[:, None]).sum(1) + np.trunc(sums / unit)) * unit
        last_place = np.ldexp(1.0, exponent(total, -126).clip(-126) - 23)
        sums = (np.trunc(total / last_place) * last_place).astype(np.float32).astype(np.float64)
    return sums.astype(np.float32) + np.float32(0)


def sums(a, b, ordering="tree"):
    return unit_sums(a, b, ordering) if ordering in UNITS else tree_sums(widened(a), widened(b))


@quiet
def matmul(a, b, ordering="tree", dtype=None):
    """The operands have one dtype."""
    if a.dtype in COMPLEX:
        real, imag = sums(a.real, b.real) - sums(a.imag, b.imag), sums(a.real, b.imag) + sums(a.imag, b.real)
        return rounded(from_parts(real, imag), a.dtype)
    return rounded(sums(a, b, ordering), dtype or a.dtype) if a.dtype in FLOATS else a @ b


def grouped_matmul(a, b, offsets, ordering="tree", dtype=None):
    bounds = list(zip([0, *offsets[:-1]], offsets, strict=True))
    if b.ndim == 2:
        return np.array([matmul(a[:, start:end], b[start:end], ordering, dtype) for start, end in bounds])
    result = np.zeros((len(a), b.shape[2]), dtype or a.dtype)
    for (start, end), matrix in zip(bounds, b, strict=True):
        result[start:end] = matmul(a[start:end], matrix, ordering, dtype)
    return result


def batched(model, a, b):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return np.array([model(a[at], b[at]) for at in np.ndindex(batch)]).reshape(*batch, a.shape[-2], b.shape[-1])


def _needed(terms, chosen, result):
    others = result + "".join(labels for i, (labels, _) in enumerate(terms) if i not in chosen)
    return "".join(label for label in dict.fromkeys("".join(terms[i][0] for i in chosen)) if label in others)


def _spread(term, labels):
    """With an axis for each of `labels`."""
    own = "".join(label for label in labels if label in term[0])
    return np.expand_dims(np.einsum(f"{term[0]}->{own}", term[1]), [i for i, x in enumerate(labels) if x not in own])


@quiet
def einsum(subscripts, *operands, ordering="tree"):
    """For floats of one dtype, an explicit result and no ellipsis. Each element of a product is computed alone."""
    given, result = subscripts.split("->")
    terms = list(zip(given.split(","), operands, strict=True))
    for i, (labels, x) in enumerate(terms):
        kept = _needed(terms, [i], result)
        summed = "".join(label for label in dict.fromkeys(labels) if label not in kept)
        x = _spread((labels, x), kept + summed)
        terms[i] = kept, reference.tree_sum(x, tuple(range(len(kept), x.ndim))) if summed else x
    while len(terms) > 1:
        pair = min(
            itertools.combinations(range(len(terms)), 2),
            key=lambda pair: len(_needed(terms, pair, result)) - max(len(terms[i][0]) for i in pair),
        )
        kept, (first, second) = _needed(terms, pair, result), (terms[i][0] for i in pair)
        summed = "".join(label for label in first if label not in kept)
        a, b = np.broadcast_arrays(*(_spread(terms[i], kept + summed) for i in pair))
        product = np.empty(a.shape[: len(kept)], a.dtype)
        if summed:
            for at in np.ndindex(product.shape):
                product[at] = matmul(a[at].reshape(1, -1), b[at].reshape(-1, 1), ordering)[0, 0]
        else:
            product = reference.apply("multiply", a, b)
        # The batch comes first, and then the labels of each operand.
        order = "".join(sorted(kept, key=lambda label: (label not in second) + 2 * (label not in first)))
        terms[pair[0]] = order, _spread((kept, product), order)
        del terms[pair[1]]
    return _spread(terms[0], result)
