"""Each op in NumPy, with isobit's arguments. A model gives None where it does not know the exact bits."""

import math
from functools import partial, reduce

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from oracles import conv as convolutions
from oracles import fft, orders, products, reference, sequences
from oracles.orders import rounded, widened
from oracles.reference import astype
from support.arrays import BOOL, COMPLEX, FLOATS, HALVES, INTEGERS

from .names import ARITHMETIC, COMPARISONS, PREFIXES, UPDATES

EXACT = {*reference.UNARY, *reference.BINARY, "fma"}
MODELS = {}


def model(function):
    MODELS[function.__name__.rstrip("_")] = function
    return function


def is_array(x):
    return type(x) is np.ndarray


def common_dtype(operands):
    """None if there is none, or if a number would not simply take it."""
    dtypes = [x.dtype for x in operands if is_array(x)]
    dtype = reduce(lambda a, b: a if a is None or a == b else reference.promote(a, b), dtypes) if dtypes else None
    return dtype if dtype is not None and all(is_array(x) or fits(x, dtype) for x in operands) else None


def fits(number, dtype):
    if dtype in INTEGERS:
        return type(number) is int and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return type(number) is bool if dtype == BOOL else type(number) is float and number == number


def promoted(*operands):
    dtype = common_dtype(operands)
    return None if dtype is None else [astype(x, dtype) for x in operands]


def as_python_if_mixed(a, b):
    """Integers and floats compare exactly."""
    is_mixed = is_array(a) and is_array(b) and reference.mixes_kinds(a, b)
    return (reference.as_python(a), reference.as_python(b)) if is_mixed else None


def elementwise(name, *operands):
    dtype = common_dtype(operands)
    if dtype is None or not reference.models(name, dtype):
        return None
    if name in reference.COMPARISONS and (exact := as_python_if_mixed(*operands)):
        return np.asarray(reference.COMPARISONS[name](*exact), BOOL)
    if name not in reference.LOGICAL:
        operands = [astype(x, dtype) if is_array(x) and x.dtype != dtype else x for x in operands]
    return reference.apply(name, *operands)


def in_place(name, x, other):
    result = elementwise(name, x, other)
    return result if result is not None and result.dtype == x.dtype else None


MODELS |= {name: partial(elementwise, name) for name in EXACT}
MODELS |= {f"__{key}__": MODELS[name] for key, (_, name) in (ARITHMETIC | COMPARISONS | PREFIXES).items()}
MODELS |= {f"__r{key}__": lambda a, b, name=name: elementwise(name, b, a) for key, (_, name) in ARITHMETIC.items()}
MODELS |= {f"__i{key}__": partial(in_place, name) for key, (_, name) in ARITHMETIC.items()}
MODELS["__abs__"] = MODELS["abs"]


@model
def where(condition, a, b):
    return (both := promoted(a, b)) and np.where(astype(condition, BOOL), *both)


@model
def clip(x, min=None, max=None):
    bounds = [bound for bound in (min, max) if bound is not None]
    if x.dtype in COMPLEX or not bounds or not all(is_array(bound) and bound.dtype == x.dtype for bound in bounds):
        return None
    x = x if max is None else elementwise("minimum", x, max)
    return x if min is None else elementwise("maximum", x, min)


@model
def view(x, dtype):
    x = np.array(x, order="C")
    return x.view(np.uint8) != 0 if dtype == BOOL else x.view(dtype)


def cast(x, dtype=None, **_):
    if dtype is not None and x.dtype in COMPLEX and dtype not in (BOOL, *COMPLEX):
        return None
    return x if dtype is None else astype(x, dtype)


def filled(value, shape, dtype=None, device=None):
    return (
        None if dtype is None or not (value in (0, 1) or fits(value, dtype)) else np.full(shape, astype(value, dtype))
    )


def joined(function, arrays, axis=0):
    return (arrays := promoted(*arrays)) and function(arrays, axis)


def triangle(function, x, k=0):
    return np.where(function(np.ones(x.shape[-2:], bool), k), x, np.zeros((), x.dtype))


MODELS |= dict.fromkeys(["astype", "asarray", "from_dlpack", "__copy__", "__deepcopy__"], cast)
MODELS |= {
    name: getattr(np, name)
    for name in "permute_dims matrix_transpose broadcast_to squeeze moveaxis flip roll tile broadcast_arrays".split()  # noqa: SIM905
}
MODELS |= {
    "part": lambda results, place: results[place],
    "to_device": lambda x, _: x,
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "__iter__": tuple,
    "reshape": lambda x, shape, copy=None: x.reshape(shape),
    "expand_dims": lambda x, axis=0: np.expand_dims(x, axis),
    "unstack": lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)),
    "meshgrid": np.meshgrid,
    "pad": np.pad,
    "concat": partial(joined, np.concatenate),
    "stack": partial(joined, np.stack),
    "repeat": lambda x, repeats, axis=None: np.repeat(x, np.asarray(repeats, np.int64), axis),
    "tril": partial(triangle, np.tril),
    "triu": partial(triangle, np.triu),
    "zeros": partial(filled, 0),
    "empty": partial(filled, 0),
    "ones": partial(filled, 1),
    "full": lambda shape, value, **rest: filled(value, shape, **rest),
    "zeros_like": lambda x, dtype=None, device=None: filled(0, x.shape, dtype or x.dtype),
    "empty_like": lambda x, dtype=None, device=None: filled(0, x.shape, dtype or x.dtype),
    "ones_like": lambda x, dtype=None, device=None: filled(1, x.shape, dtype or x.dtype),
    "full_like": lambda x, value, dtype=None, device=None: filled(value, x.shape, dtype or x.dtype),
    "eye": lambda n_rows, n_cols=None, k=0, dtype=np.float32, device=None: np.eye(n_rows, n_cols, k, dtype),
}


@model
def diff(x, axis=-1, n=1, prepend=None, append=None):
    parts = [part for part in (prepend, x, append) if part is not None]
    if x.dtype == BOOL or any(part.dtype != x.dtype for part in parts):
        return None
    x = np.moveaxis(np.concatenate(parts, axis), axis, 0)
    for _ in range(n):
        x = elementwise("subtract", x[1:], x[:-1])
    return np.moveaxis(x, 0, axis)


def as_key(key):
    """NumPy takes no uint64 with no axes, and no floats for an empty list."""
    return tuple(part.astype(np.int64) if is_array(part) and part.dtype != BOOL else part for part in key)


def positions(shape, key):
    return np.asarray(np.arange(math.prod(shape)).reshape(shape)[as_key(key)])


def read(x, key):
    # A NumPy scalar of 16 bits may lose the payload of a NaN.
    places = positions(x.shape, key)
    return x.ravel()[places.ravel()].reshape(places.shape)


def update(kind, x, key, values):
    takes_values = cast(values, x.dtype) is not None if is_array(values) else fits(values, x.dtype)
    if not takes_values or (x.dtype in COMPLEX and kind not in ("set", "add")):
        return None
    places = positions(x.shape, key)
    places, values = places.ravel(), np.broadcast_to(astype(values, x.dtype), places.shape).ravel()
    result = x.flatten()
    if kind == "set":
        result[places] = values
        return result.reshape(x.shape)
    wide, values = widened(result).copy(), widened(values)
    # NumPy takes the two zeros for equal.
    if kind in ("min", "max") and x.dtype in FLOATS and 0 in values:
        return None
    {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}[kind].at(wide, places, values)
    result[places] = rounded(wide[places], x.dtype)
    return result.reshape(x.shape)


MODELS |= {f"at.{kind}": partial(update, kind) for kind in UPDATES}
MODELS |= {
    "__getitem__": read,
    "__setitem__": partial(update, "set"),
    "take": lambda x, indices, axis=0: read(x, (*[slice(None)] * (axis % x.ndim), indices)),
    "take_along_axis": lambda x, indices, axis=-1: np.take_along_axis(x, indices.astype(np.int64), axis),
    "nonzero": lambda x: np.nonzero(astype(x, BOOL)),
}


@model
def bincount(x, weights=None, minlength=0):
    weights = np.ones(x.shape, np.int64) if weights is None else weights
    return update("add", np.zeros(max(minlength, int(x.max()) + 1 if x.size else 0), weights.dtype), (x,), weights)


@model
def argsort(x, axis=-1, descending=False, stable=True):
    x = widened(x)
    return np.argsort((-x if x.dtype in FLOATS else ~x) if descending else x, axis, stable=True)


@model
def sort(x, axis=-1, **rest):
    return np.take_along_axis(x, argsort(x, axis, **rest), axis)


@model
def topk(x, k, axis=-1, largest=True):
    indices = argsort(x, axis, largest).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


@model
def searchsorted(x1, x2, side="left", sorter=None):
    x1 = x1 if sorter is None else x1[sorter]
    if exact := as_python_if_mixed(x1, x2):
        if x1.size * x2.size > 10**5:
            return None
        keys, values = exact[0], exact[1][..., None]
        is_before = keys < values if side == "left" else keys <= values
        # NaN comes last.
        return np.asarray((is_before | (values != values)).sum(-1))
    both = promoted(x1, x2)
    return both and np.searchsorted(*map(widened, both), side)


@model
def isin(x1, x2, invert=False):
    if exact := as_python_if_mixed(x1, x2):
        among = set(exact[1].flat)
        return np.array([(x in among) != invert for x in exact[0].flat], BOOL).reshape(x1.shape)
    return (both := promoted(x1, x2)) and np.isin(*map(widened, both), invert=invert)


def unique(places, x):
    if x.dtype in COMPLEX and np.isnan(x).any():
        return None
    _, firsts, inverse, counts = np.unique(widened(x).ravel(), True, True, True, equal_nan=False)
    results = x.ravel()[firsts], firsts, inverse.reshape(x.shape), counts
    return tuple(results[place] for place in places) if places else results[0]


for suffix, places in {"values": (), "counts": (0, 3), "inverse": (0, 2), "all": (0, 1, 2, 3)}.items():
    MODELS[f"unique_{suffix}"] = partial(unique, places)

# Of rows that lie along the last axis.
OF_ANY_ROWS = {
    "sum": lambda x: reference.tree_sum(x, -1),
    "prod": orders.prod,
    "all": lambda x: astype(x, BOOL).all(-1),
    "any": lambda x: astype(x, BOOL).any(-1),
    "count_nonzero": lambda x: astype(x, BOOL).sum(-1),
}
OF_REAL_ROWS = {
    "max": lambda x: orders.extreme(x, -1, True),
    "min": lambda x: orders.extreme(x, -1, False),
    "argmax": lambda x: widened(x).argmax(-1),
    "argmin": lambda x: widened(x).argmin(-1),
    "mean": orders.mean,
    "var": lambda x, correction=0: orders.var(x, -1, correction) if correction < x.shape[-1] else None,
    "std": lambda x, correction=0: None if correction else orders.std(x),
    "vector_norm": lambda x, ord=2: orders.vector_norm(x) if ord == 2 else None,
    "nn.logsumexp": orders.logsumexp,
}
BY_INNER_TREE = {
    "sum": orders.inner_sum,
    "var": lambda x, correction=0: orders.inner_var(x, correction) if correction < x.shape[-1] else None,
}
COUNTING = {"all", "any", "count_nonzero", "argmax", "argmin"}


def reduction(name, x, axis=None, dtype=None, keepdims=False, ordering="tree", **rest):
    is_exact = name in ("var", "std") and x.dtype in (BOOL, *INTEGERS)
    if is_exact and (dtype is not None or ordering != "tree"):
        return None
    x = x if name in COUNTING else cast(x, dtype)
    known = BY_INNER_TREE if ordering != "tree" else OF_ANY_ROWS if x.dtype in COMPLEX else OF_ANY_ROWS | OF_REAL_ROWS
    if name not in known or x.size == 0:
        return None
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    kept = [at for at in range(x.ndim) if at not in axes]
    result = known[name](x.transpose(kept + axes).reshape(*(x.shape[at] for at in kept), -1), **rest)
    if result is None:
        return None
    return cast(np.expand_dims(result, axes) if keepdims else np.asarray(result), dtype)


def scan(function, initial, x, axis=-1, dtype=None, include_initial=False, ordering="tree"):
    result = cast(function(cast(x, dtype), axis), dtype)
    if include_initial:
        shape = [1 if at == axis % x.ndim else size for at, size in enumerate(x.shape)]
        return np.concatenate([np.full(shape, initial, result.dtype), result], axis)
    return result


def row_op(function, x, axis=-1, eps=None, **affine):
    """The models of the norms have all their weights, and the default `eps`."""
    wanted = {orders.rms_norm: ["weight"], orders.layer_norm: ["weight", "bias"]}.get(function, [])
    is_known = eps is None and [*affine] == wanted and all(each.dtype == x.dtype in FLOATS for each in affine.values())
    return function(x, axis, *affine.values()) if is_known and x.size and x.dtype not in COMPLEX else None


MODELS |= {name: partial(reduction, name) for name in OF_ANY_ROWS | OF_REAL_ROWS}
MODELS["cumulative_sum"] = partial(scan, orders.cumulative_sum, 0)
MODELS["cumulative_prod"] = partial(scan, orders.cumulative_prod, 1)
for name in ("softmax", "log_softmax", "rms_norm", "layer_norm"):
    MODELS[f"nn.{name}"] = partial(row_op, getattr(orders, name))


def channel_norm(function, x, *args, **keywords):
    others = [keywords.get("weight", x), keywords.get("bias", x), *keywords.get("statistics", ())]
    return function(x, *args, **keywords) if all(each.dtype == x.dtype in FLOATS for each in others) else None


for name in ("batch_statistics", "batch_norm", "group_norm"):
    MODELS[f"nn.{name}"] = partial(channel_norm, getattr(orders, name))


def running_extreme(greatest, x, axis):
    return None if x.dtype in COMPLEX else sequences.cumulative_extreme(x, axis, greatest)


MODELS["cumulative_max"], MODELS["cumulative_min"] = partial(running_extreme, True), partial(running_extreme, False)
MODELS["nn.logcumsumexp"] = partial(row_op, sequences.logcumsumexp)
MODELS["nn.embedding_bag"] = sequences.embedding_bag


@model
def matmul(a, b, dtype=None, ordering="tree"):
    both = promoted(a, b)
    if both is None or (dtype is not None and not (both[0].dtype in HALVES and dtype == np.float32)):
        return None
    left, right = both[0][None] if a.ndim == 1 else both[0], both[1][:, None] if b.ndim == 1 else both[1]
    chains = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2])) * min(a.shape[-1], products.RUN)
    # The model takes a dozen NumPy calls for each link of a chain, and a call of libm for each in float64.
    is_slow = chains > 24 or a.size * right.shape[-1] > 2000
    if is_slow or not (a.size and b.size) or (ordering != "tree" and not all(np.isfinite(x).all() for x in both)):
        return None
    result = products.batched(partial(products.matmul, ordering=ordering, dtype=dtype), left, right)
    return result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


@model
def grouped_matmul(a, b, offsets, **keywords):
    bounds = list(zip([0, *offsets[:-1]], offsets, strict=True))
    is_valid = all(0 <= start < end <= a.shape[b.ndim == 2] for start, end in bounds)
    if not is_valid or (b.ndim == 3 and offsets[-1] < len(a)):
        return None
    parts = [
        matmul(a[:, start:end], b[start:end], **keywords) if b.ndim == 2 else matmul(a[start:end], b[i], **keywords)
        for i, (start, end) in enumerate(bounds)
    ]
    return None if any(part is None for part in parts) else (np.stack if b.ndim == 2 else np.concatenate)(parts)


def can_convolve(a, b, how):
    is_defined = "ordering" not in how or (np.isfinite(a).all() and np.isfinite(b).all())
    return is_defined and a.dtype in (*HALVES, np.float32)


def conv(x, weight, bias=None, transposed=False, output_padding=None, **how):
    if not can_convolve(x, weight, how):
        return None
    each = list(zip(x.shape[2:], weight.shape[2:], how["stride"], how["padding"], how["dilation"], strict=True))
    if transposed:
        sizes = [(size - 1) * s - 2 * p + (taps - 1) * d + 1 for size, taps, s, p, d in each]
        return convolutions.image(x, weight, np.add(sizes, output_padding), bias=bias, **how)
    positions = [(size + 2 * p - (taps - 1) * d - 1) // s + 1 for size, taps, s, p, d in each]
    return convolutions.features(x, weight, positions, bias=bias, **how)


def conv_input_gradient(gradient, weight, shape, transposed=False, output_padding=None, **how):
    spread = convolutions.features if transposed else convolutions.image
    return spread(gradient, weight, shape[2:], **how) if can_convolve(gradient, weight, how) else None


def conv_weight_gradient(gradient, x, shape, transposed=False, output_padding=None, **how):
    image, features = (gradient, x) if transposed else (x, gradient)
    return convolutions.weight(image, features, shape[2:], **how) if can_convolve(gradient, x, how) else None


MODELS |= {f"nn.{each.__name__}": each for each in (conv, conv_input_gradient, conv_weight_gradient)}
MODELS |= {f"fft.{name}": partial(fft.transform, name) for name in ("fft", "ifft", "rfft", "irfft")}
MODELS["__matmul__"] = matmul
# The other models give None for all that their op refuses, so a refusal of what they can compute is a fault.
LAX = {"argsort", "sort", "topk", "searchsorted", "bincount", "isin", "grouped_matmul"}
