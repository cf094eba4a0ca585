"""Each move takes a draft and one of its arrays, and adds a call or a few. Together they reach every op."""

import math

import numpy as np
from support.arrays import BOOL, COMPLEX, DTYPES, FLOATS, HALVES, INTEGERS, REAL_DTYPES

from .models import positions
from .names import ARITHMETIC, ARITIES, COMPARISONS, PREFIXES, UPDATES
from .oracle import RefusedError, resolved
from .program import DEVICE

# For each family, its moves, each as often as it is likely.
FAMILIES = {}
OF_ARITY = {arity: [name for name in ARITIES if ARITIES[name] == arity] for arity in (1, 2, 3)}
REDUCTIONS = ["prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "all", "any", "count_nonzero"]
REDUCTIONS += ["vector_norm", "sum", "sum", "sum"]
# The interpreter takes a hundred times as long to sort an element as to add it.
MOST_SORTED = 5000


def move(family, weight=1):
    def register(function):
        FAMILIES.setdefault(family, []).extend([function] * weight)
        return function

    return register


def require(condition):
    if not condition:
        raise RefusedError("the move does not suit the array")


def with_size(shape, axis, size):
    return tuple(size if at == axis % len(shape) else each for at, each in enumerate(shape))


def is_worth_sorting(d, x):
    return d[x].size <= MOST_SORTED or d.chance(0.25)


def operand(d, x):
    return d.number(d[x].dtype) if d.chance(0.25) else d.partner(x)


@move("elementwise", 6)
def unary(d, x):
    d.call(d.pick(OF_ARITY[1]), x)


@move("elementwise", 5)
def binary(d, x):
    d.call(d.pick(OF_ARITY[2]), *d.random.sample([x, operand(d, x)], 2))


@move("elementwise", 4)
def arithmetic(d, x):
    d.call(d.pick(["add", "subtract", "multiply"]), *d.random.sample([x, operand(d, x)], 2))


@move("elementwise", 2)
def ternary(d, x):
    shape, dtype = d[x].shape, d[x].dtype
    a, b = (d.number(dtype) if d.chance(0.25) else d.within(shape, dtype) for _ in range(2))
    name = d.pick([*OF_ARITY[3], "clip"])
    if name == "clip":
        d.call(name, x, **d.some(0.8, min=a, max=b))
    elif name == "where" and d.chance(0.7):
        d.call(name, d.mask(shape), *d.random.sample([x, a], 2))
    else:
        d.call(name, *d.random.sample([x, a, b], 3))


@move("elementwise", 3)
def operator(d, x):
    name = d.pick([*ARITHMETIC, *ARITHMETIC, *COMPARISONS, *PREFIXES, "abs"])
    if name in PREFIXES or name == "abs":
        d.call(f"__{name}__", x)
    elif name in ARITHMETIC and d.chance(0.4):
        d.call(f"__r{name}__", x, d.number(d[x].dtype))
    else:
        d.call(f"__{name}__", x, operand(d, x))


@move("elementwise")
@move("stores")
def in_place(d, x):
    other = d.number(d[x].dtype) if d.chance(0.3) else d.within(d[x].shape, d[x].dtype)
    d.call(f"__i{d.pick([*ARITHMETIC, 'add', 'sub', 'mul'])}__", x, other)


@move("elementwise")
def activation(d, x):
    name = d.pick(["gelu", "gelu", "silu"])
    d.call(f"nn.{name}", x, **(d.some(0.7, approximate=d.pick(["tanh", "tanh", "none"])) if name == "gelu" else {}))


@move("elementwise", 3)
def cast(d, x):
    dtype = d.pick([BOOL, *COMPLEX]) if d[x].dtype in COMPLEX else d.dtype()
    if d.chance(0.8):
        d.call("astype", x, dtype, **d.some(0.1, copy=d.chance(0.5), device=DEVICE))
    else:
        d.call("asarray", x, **d.some(dtype=dtype, copy=True, device=DEVICE))


@move("elementwise")
def reinterpret(d, x):
    row = d[x].itemsize * d[x].shape[-1] if d[x].ndim and d.chance(0.5) else 0
    fitting = [dtype for dtype in DTYPES if (row % dtype.itemsize == 0 if row else dtype.itemsize == d[x].itemsize)]
    d.call("view", x, d.pick(fitting))


@move("views")
def duplicate(d, x):
    name = d.pick(["__copy__", "__deepcopy__", "to_device", "from_dlpack"])
    keywords = d.some(copy=True, device=DEVICE) if name == "from_dlpack" else {}
    d.call(name, x, *[DEVICE] * (name == "to_device"), **keywords)


@move("views", 4)
def permute(d, x):
    rank = d[x].ndim
    require(rank > 1)
    name = d.pick(["permute_dims", "permute_dims", "moveaxis", "matrix_transpose", "T" if rank == 2 else "mT"])
    if name == "permute_dims":
        d.call(name, x, tuple(d.random.sample(range(rank), rank)))
    elif name == "moveaxis":
        count = d.between(1, 2)
        d.call(name, x, tuple(d.random.sample(range(rank), count)), tuple(d.random.sample(range(-rank, 0), count)))
    else:
        d.call(name, x)


@move("views", 4)
def reshape(d, x):
    shape, rest = [], d[x].size
    require(rest > 0)
    for _ in range(d.pick([0, 1, 1, 1, 2, 3])):
        shape.append(d.pick([size for size in (1, 2, 3, 4, 5, 8, 16, 17, 32, 64, *d[x].shape) if rest % size == 0]))
        rest //= shape[-1]
    shape.insert(d.between(0, len(shape)), d.pick([-1, rest]))
    d.call("reshape", x, tuple(shape), **d.some(0.1, copy=True))


@move("views", 2)
def broadcast(d, x):
    if d.chance(0.3):
        d.call("broadcast_arrays", x, d.partner(x))
    else:
        shape = tuple(d.between(1, 5) if size == 1 else size for size in d[x].shape)
        d.call("broadcast_to", x, (d.between(1, 4),) * d.chance(0.7) + shape)


@move("views", 3)
def rearrange(d, x):
    shape, rank = d[x].shape, d[x].ndim
    name = d.pick(["expand_dims", "squeeze", "flip", "flip", "unstack", "__iter__", "meshgrid"])
    if name == "expand_dims":
        d.call(name, x, **d.some(0.8, axis=d.pick([d.axis(rank + 1), (0, -1)])))
    elif name == "squeeze":
        d.call(name, x, tuple(at for at, size in enumerate(shape) if size == 1 and d.chance(0.8)))
    elif name == "flip":
        d.call(name, x, axis=d.axes(rank))
    elif name == "meshgrid":
        require(rank == 1 and 2 * shape[0] <= d.most_elements)
        other = d.input((d.size(d.most_elements // max(shape[0], 1)),), d[x].dtype)
        d.call(name, *d.random.sample([x, other], 2), **d.some(indexing="ij"))
    else:
        require(rank > 0)
        keywords = d.some(axis=d.axis(rank)) if name == "unstack" else {}
        require(shape[keywords.get("axis", 0)] <= 33)
        d.call(name, x, **keywords)


def random_slice(d, size):
    if d.chance(0.8):
        return d.pick([slice(None), slice(None), slice(size // 3, None), slice(None, None, -1), slice(None, None, 2)])
    return slice(d.between(-size - 1, size // 2), d.pick([None, -1, d.between(0, size + 2)]), d.pick([1, 1, 3, -2]))


def random_key(d, x, kinds):
    """A key with parts of these kinds, and whether it has a mask."""
    shape, key, at, has_mask, has_gap = d[x].shape, [], 0, False, False
    room = d.most_elements * max(shape, default=1) // max(d[x].size, 1)
    common = d.pick([(d.size(room),), (d.size(room),), (d.size(room // 3), d.between(1, 3)), shape[:1], shape, ()])
    # The model would make the whole result before it was refused as too large.
    if math.prod(common) * d[x].size > 2**26:
        common = (d.size(room),)
    while at < len(shape):
        kind, size = d.pick(kinds), shape[at]
        if d.chance(0.07):
            key.append(None)
        if not has_gap and d.chance(0.1):
            key.append(...)
            at, has_gap = d.between(at, len(shape)), True
            continue
        if kind == "mask":
            count = d.between(1, len(shape) - at)
            key.append(d.mask(shape[at : at + count]))
            # Any other array would have to match the number of its true elements.
            at, has_mask, kinds = at + count, True, ["slice", "slice", "integer"]
            continue
        if kind == "slice" or size == 0:
            key.append(random_slice(d, size))
        elif kind == "integer":
            key.append(d.between(-size, size - 1))
        else:
            own = tuple(each if d.chance(0.85) else 1 for each in common)
            if d.chance(0.2) and 0 < math.prod(own) <= 16 and own:
                on_host = d.integers(own, -size, size)
                key.append(on_host if d.chance(0.5) else on_host.tolist())
            else:
                key.append(d.indices(own, size))
        at += 1
        if not has_gap and d.chance(0.2):
            break
    if not shape and "mask" in kinds:
        return (d.mask(()),), True
    return tuple(key), has_mask


BASIC = ["slice", "slice", "slice", "integer"]
FANCY = ["array", "array", "array", "array", "slice", "slice", "integer"]
MASKED = ["mask", "mask", "mask", "slice"]


@move("views", 5)
def basic_read(d, x):
    d.call("__getitem__", x, random_key(d, x, BASIC)[0])


@move("gathers", 4)
@move("stores")
def read(d, x):
    key, has_mask = random_key(d, x, d.pick([FANCY, FANCY, FANCY, MASKED]))
    d.call("__getitem__", x, key, waits=has_mask)


@move("gathers", 2)
def take(d, x):
    shape = d[x].shape
    require(d[x].size > 0 and shape)
    axis = d.axis(len(shape))
    count = d.pick([shape[axis], d.size(d.most_elements * shape[axis] // d[x].size)])
    if d.chance(0.5):
        d.call("take", x, d.indices(d.pick([(count,), (count,), (2, count), ()]), shape[axis]), axis=axis)
    else:
        thinned = tuple(size if d.chance(0.8) else 1 for size in shape)
        d.call("take_along_axis", x, d.indices(with_size(thinned, axis, count), shape[axis]), axis=axis)


@move("gathers")
def nonzero(d, x):
    require(d[x].ndim > 0)
    d.call("nonzero", x, waits=True)


@move("stores", 8)
def store(d, x):
    key, has_mask = random_key(d, x, d.pick([BASIC, BASIC, FANCY, FANCY, FANCY, MASKED]))
    shape, dtype = positions(d[x].shape, resolved(key, d.steps)).shape, d[x].dtype
    require(math.prod(shape) <= 4 * d.most_elements)
    values = d.number(dtype) if d.chance(0.25) else d.within(shape, dtype)
    name = "__setitem__" if d.chance(0.3) else f"at.{d.pick([*UPDATES, 'set', 'add'])}"
    d.call(name, x, key, values, waits=has_mask)


@move("stores")
def bincount(d, x):
    require(is_worth_sorting(d, x))
    weights = x if d[x].ndim == 1 else d.call("reshape", x, (d[x].size,))
    counted = d.given(d.integers(d[weights].shape, 0, d.size(d.most_elements) + 1))
    d.call("bincount", counted, waits=True, **d.some(0.8, weights=weights), **d.some(minlength=d.between(0, 20)))


@move("arranging", 4)
def join(d, x):
    shape, dtype, count = d[x].shape, d[x].dtype, d.pick([0, 1, 1, 1, 2, 2, 5])
    if not shape or d.chance(0.35):
        name, axis, shapes = "stack", d.axis(len(shape) + 1), [shape] * count
    else:
        name, axis = "concat", d.axis(len(shape))
        shapes = [d.pick([shape, with_size(shape, axis, d.size(shape[axis]))]) for _ in range(count)]
        axis = None if d.chance(0.1) else axis
    parts = [x, *(d.exactly(each, d.near(dtype)) for each in shapes)]
    d.random.shuffle(parts)
    d.call(name, parts, axis=axis)


@move("arranging", 2)
def roll(d, x):
    axis = d.axes(d[x].ndim)
    shifts = [d.between(-40, 40) for _ in range(len(axis) if type(axis) is tuple else 1)]
    require(shifts)
    d.call("roll", x, d.pick([shifts[0], tuple(shifts)]), axis=axis)


@move("arranging", 3)
def repeat(d, x):
    rank = d[x].ndim
    axis = d.axis(rank) if rank and d.chance(0.8) else None
    if d.chance(0.35):
        d.call("tile", x, tuple(d.pick([1, 1, 2, 3]) for _ in range(d.between(0, rank + 1))))
    elif d.chance(0.6):
        d.call("repeat", x, d.pick([0, 1, 2, 2, 3, 3, 4]), axis=axis)
    else:
        count = d.pick([1, *[d[x].size if axis is None else d[x].shape[axis]] * 4])
        d.call("repeat", x, d.given(d.integers((count,), 0, 4)), axis=axis, waits=True)


@move("arranging")
def triangle(d, x):
    require(d[x].ndim > 1)
    d.call(d.pick(["tril", "triu"]), x, **d.some(0.7, k=d.between(-5, 5)))


@move("arranging")
def diff(d, x):
    require(d[x].ndim > 0)
    axis = d.axis(d[x].ndim)
    ends = {
        end: d.exactly(with_size(d[x].shape, axis, d.between(1, 2)), d.near(d[x].dtype))
        for end in d.some(0.3, prepend=None, append=None)
    }
    d.call("diff", x, axis=axis, **d.some(n=d.between(0, 3)), **ends)


@move("creation", 3)
def constant(d, x):
    name, dtype = d.pick(["zeros", "ones", "full", "empty"]), d.dtype()
    fill = [d.number(dtype)] * (name == "full")
    if d.chance(0.5):
        d.call(name, d[x].shape, *fill, device=DEVICE, **d.some(0.8, dtype=dtype))
    else:
        d.call(f"{name}_like", x, *fill, **d.some(dtype=dtype, device=DEVICE))


@move("creation", 3)
def sequence(d, x):
    count = d[x].shape[-1] if d[x].ndim else d.size(d.most_elements)
    name, keywords = d.pick(["arange", "arange", "linspace", "eye"]), {"device": DEVICE} | d.some(0.7, dtype=d.dtype())
    if name == "eye":
        d.call(name, d.size(d.most_elements // max(count, 1)), **d.some(0.8, n_cols=count, k=d.axis(4)), **keywords)
    elif name == "linspace":
        ends = (d.pick([d.random.gauss(0, 9), d.between(-9, 9), d.number(d.usual_dtype)]) for _ in range(2))
        d.call(name, *ends, num=count, **d.some(endpoint=False), **keywords)
    elif d.chance(0.3):
        d.call(name, count, **keywords)
    else:
        start, step = d.pick([0, 1, -7, 0.1, 2**40]), d.pick([1, 1, 3, -1, 0.25, -0.3])
        d.call(name, start, stop=start + count * step, step=step, **keywords)


@move("creation", 4)
def draw(d, x):
    shape = d[x].shape
    if d.chance(0.3):
        count = d.between(0, len(shape))
        key, shape = d.exactly(shape[:count], np.dtype("uint64")), shape[count:]
    else:
        key = d.call("random.key", d.random.randrange(-(2**63), 2**64), device=DEVICE)
    offset = d.some(offset=d.pick([1, 2, 3, 5, 2**32 - 3, 2**34 - 1, 2**40]))
    name = d.pick(["bits", "uniform", "normal", "integers", "categorical", "split"])
    if name == "split":
        d.call("random.split", key, **d.some(0.7, num=d.between(1, 9)), **offset)
    elif name == "categorical":
        require(shape and shape[-1] > 0)
        d.call("random.categorical", key, x, **offset)
    else:
        dtype = d.dtype({"bits": INTEGERS[4:], "integers": INTEGERS}.get(name, FLOATS))
        keywords, ends = d.some(0.7, dtype=dtype) | d.some(0.1, device=DEVICE) | offset, ()
        if name == "integers":
            info = np.iinfo(keywords.get("dtype", np.int64))
            ends = d.pick([(0, 2), (3, 100), (info.min, info.max), (info.min // 3, 7)])
        if name == "uniform":
            keywords |= d.some(low=d.pick([-1.0, 0.3, -300.0]), high=d.pick([0.5, 1.0, 77.7]))
        d.call(f"random.{name}", key, *ends, shape=shape, **keywords)


@move("creation", 3)
def draw_with_parameters(d, x):
    name, shape = d.pick(["gamma", "beta", "dirichlet", "poisson"]), d[x].shape
    count = d.between(0, len(shape)) * d.chance(0.3)
    require(name != "dirichlet" or (count < len(shape) and shape[-1] > 0))
    key = d.exactly(shape[:count], np.dtype("uint64"))
    parameters = [d.call("abs", x), *[d.pick([0.01, 2.5, 1e9, x])] * (name == "beta")]
    dtype = d.dtype([*FLOATS, *INTEGERS[:4]] if name == "poisson" else FLOATS)
    keywords = d.some(dtype=dtype, shape=shape[count:], offset=d.pick([1, 2**32 - 3]), device=DEVICE)
    d.call(f"random.{name}", key, *parameters, **keywords)


@move("reductions", 6)
def reduction(d, x, name=None, **given):
    name = name or d.pick(REDUCTIONS)
    require(d[x].size > 0 or name not in ("min", "max", "argmin", "argmax", "vector_norm"))
    keywords = {"axis": d.axes(d[x].ndim)} | d.some(keepdims=True)
    keywords |= d.some(0.2, dtype=d.pick([d.dtype(), BOOL]) if name in ("all", "any") else d.dtype())
    if d[x].dtype in FLOATS:
        keywords |= d.some(0.25, ordering="inner_tree")
    if name in ("var", "std"):
        keywords |= d.some(correction=d.pick([1, 1, 0.5, 3]))
    if name == "vector_norm":
        keywords |= d.some(0.6, ord=d.pick([0, 1, 2, 3, 0.5, -1, math.inf, -math.inf]))
    return d.call(name, x, **keywords | given)


@move("reductions", 3)
def spread(d, x):
    """Reductions that are broadcast back over their elements make the passes of one kernel."""
    rank = d[x].ndim
    require(rank > 0)
    axis = d.pick([-1, -1, -1, 0, None, tuple(range(rank // 2, rank))])
    for _ in range(d.pick([1, 1, 2])):
        result = reduction(d, x, axis=axis, keepdims=True)
        x = d.call(d.pick(["subtract", "add", "multiply", "divide", "maximum", "equal"]), x, result)


@move("reductions", 3)
def scan(d, x):
    require(d[x].ndim > 0)
    keywords = d.some(0.15, dtype=d.dtype(), include_initial=True, ordering="tree")
    if d[x].ndim > 1 or d.chance(0.5):
        keywords["axis"] = d.axis(d[x].ndim)
    d.call(d.pick(["cumulative_sum", "cumulative_sum", "cumulative_prod"]), x, **keywords)


@move("reductions", 3)
def row_op(d, x):
    require(d[x].ndim > 0 and d[x].size > 0)
    name = d.pick(["softmax", "log_softmax", "logsumexp", "rms_norm", "layer_norm"])
    keywords = d.some(0.6, axis=d.axes(d[x].ndim))
    if name == "logsumexp":
        keywords |= d.some(keepdims=True)
    if name.endswith("norm"):
        for affine in d.some(0.7, **dict.fromkeys(["weight", "bias"][: 1 + (name == "layer_norm")])):
            keywords[affine] = d.within(d.pick([d[x].shape, d[x].shape[-1:]]), d[x].dtype)
        keywords |= d.some(0.2, eps=d.pick([0.0, 0.1]))
    d.call(f"nn.{name}", x, **keywords)


@move("reductions", 2)
def channel_norm(d, x):
    require(d[x].ndim > 1 and d[x].size > 0)
    channels, dtype = d[x].shape[1], d[x].dtype
    name = d.pick(["batch_norm", "batch_norm", "group_norm", "group_norm", "batch_statistics"])
    if name == "batch_statistics":
        return d.call("nn.batch_statistics", x)
    keywords = {key: d.exactly((channels,), dtype) for key in d.some(0.7, weight=None, bias=None)}
    keywords |= d.some(0.2, eps=d.pick([0.0, 0.1]))
    if name == "group_norm":
        groups = d.pick([count for count in (1, 2, 3, 4, channels) if channels % count == 0])
        return d.call("nn.group_norm", x, groups, **keywords)
    if d.chance(0.4):
        keywords["statistics"] = d.exactly((channels,), dtype), d.exactly((channels,), dtype)
    return d.call("nn.batch_norm", x, **keywords)


def product_keywords(d, a, b):
    keywords = d.some(0.2, dtype=d.pick([d.dtype(), np.dtype("float32")]))
    return keywords | (d.some(0.6, ordering=d.pick(["hopper", "ampere"])) if d[a].dtype == d[b].dtype in HALVES else {})


def other_side(d, x, depth):
    """A size for the factor that x meets, which keeps the result and the work small."""
    return d.size(min(d.most_elements * min(depth, 16) // max(d[x].size, 1), d.most_elements // max(depth, 1)))


@move("products", 4)
def matmul(d, x):
    shape, dtype = d[x].shape, d.near(d[x].dtype)
    require(shape)
    is_left = d.chance(0.6)
    depth = shape[-1] if is_left or len(shape) == 1 else shape[-2]
    side = d.pick([other_side(d, x, depth), depth if d[x].size * depth <= 16 * d.most_elements else 1])
    batch = tuple(size if d.chance(0.7) else 1 for size in shape[:-2])[d.pick([0, 0, 1]) :]
    other = d.exactly((depth,) if d.chance(0.15) else batch + ((depth, side) if is_left else (side, depth)), dtype)
    a, b = (x, other) if is_left else (other, x)
    if d.chance(0.7):
        d.call("matmul", a, b, **product_keywords(d, a, b))
    else:
        keeps_shape = is_left and d[b].ndim > 1 and side == depth
        d.call("__imatmul__" if keeps_shape and d.chance(0.7) else "__matmul__", a, b)


@move("products")
def grouped_matmul(d, x):
    if d[x].ndim != 2:
        x = d.input((d.between(1, 9), d.between(1, 9)), d.dtype(FLOATS))
    rows, depth = d[x].shape
    groups, by_rows = d.between(1, 4), d.chance(0.6)
    side = max(other_side(d, x, depth) // groups, 1)
    other = d.exactly((groups, depth, side) if by_rows else (depth, side), d.near(d[x].dtype))
    offsets = d.given(np.sort(d.integers((groups,), 0, (rows if by_rows else depth) + 1)))
    d.call("grouped_matmul", x, other, offsets, **product_keywords(d, x, other))


@move("products")
def vecdot(d, x):
    shape = d[x].shape
    require(shape)
    axis = d.between(-len(shape), -1)
    thinned = with_size(tuple(size if d.chance(0.7) else 1 for size in shape), axis, shape[axis])
    a, b = d.random.sample([x, d.exactly(thinned, d.near(d[x].dtype))], 2)
    d.call("vecdot", a, b, axis=axis, **product_keywords(d, a, b))


@move("products")
def tensordot(d, x):
    shape, rank = d[x].shape, d[x].ndim
    count = d.between(0, min(rank, 3))
    is_counted = d.chance(0.4)
    own = list(range(rank - count, rank)) if is_counted else d.random.sample(range(rank), count)
    theirs = list(range(count)) if is_counted else d.random.sample(range(count + 1), count)
    sizes = [other_side(d, x, math.prod(shape[at] for at in own))] * (count + 1)
    for mine, place in zip(own, theirs, strict=True):
        sizes[place] = shape[mine]
    other = d.exactly(tuple(sizes), d.near(d[x].dtype))
    d.call("tensordot", x, other, axes=count if is_counted else (own, theirs), **product_keywords(d, x, other))


@move("products")
def einsum(d, x):
    require(d[x].ndim <= 6 and d[x].size <= 4096)
    sizes, first = {"y": d.between(1, 3), "z": d.between(1, 3)}, ""
    for letter, size in zip("abcdef", d[x].shape, strict=False):
        twins = [each for each in first if sizes[each] == size]
        first += d.pick(twins) if twins and d.chance(0.2) else letter
        sizes[first[-1]] = size
    terms = [first, *("".join(d.random.sample([*sizes], d.between(0, 2))) for _ in range(d.between(0, 2)))]
    dtype = d.near(d[x].dtype)
    operands = [x, *(d.exactly(tuple(sizes[letter] for letter in term), dtype) for term in terms[1:])]
    letters = sorted({*"".join(terms)})
    result = "".join(d.random.sample(letters, d.between(0, len(letters))))
    d.call("einsum", f"{','.join(terms)}->{result}", *operands, **product_keywords(d, x, operands[-1]))


@move("products", 2)
def attention(d, x):
    if d[x].ndim < 3 or d[x].dtype not in FLOATS or not 0 < d[x].size <= 4096 or d[x].shape[-1] > 1024:
        side = min(d.most_elements, 4096) ** 0.5
        x = d.input((*[2] * d.chance(0.3), d.between(1, 4), d.size(side / 2) or 1, d.size(side) or 1), d.dtype(FLOATS))
    *batch, heads, queries, size = d[x].shape
    shared = d.pick([count for count in (1, 2, heads) if heads % count == 0])
    keys = d.pick([min(queries, 64), d.size(min(8 * d.most_elements // d[x].size, 600))])
    k, v = (d.exactly((*batch, shared, keys, each), d[x].dtype) for each in (size, d.pick([size, d.size(size)])))
    keywords = d.some(causal=True) | d.some(0.3, scale=d.pick([1.0, 0.01, -0.7]), window=d.between(1, keys + 1))
    low, high = sorted([d.between(0, keys), d.between(0, keys)])
    places = d.some(0.3, key_start=low, key_stop=high, evicted=d.between(0, 3000))
    if "causal" in keywords:
        places |= d.some(query_start=low)
    sequences = tuple(batch)
    if d.chance(0.2):
        sequences = (*batch, d.between(1, 4))
        keywords["offsets"] = d.given(np.sort(d.integers(sequences, 0, queries + 1)))
    if keys and d.chance(0.15):
        page = d.pick([each for each in (1, 2, 16, keys) if keys % each == 0])
        k, v = (d.exactly((3, shared, page, d[each].shape[-1]), d[x].dtype) for each in (k, v))
        keywords["block_table"] = d.given(d.integers((*sequences, keys // page), 0, 3))
    elif "offsets" in keywords:
        keywords["key_offsets"] = d.given(np.sort(d.integers(sequences, 0, keys + 1)))
    for name, place in places.items():
        keywords[name] = place if d.chance(0.5) else d.given(d.integers(sequences, -2, keys + 3))
    if "block_table" not in keywords and d.chance(0.3):
        shape = tuple(each if d.chance(0.7) else 1 for each in (*batch, heads, queries, keys))
        keywords["mask"] = d.mask(shape) if d.chance(0.5) else d.input(shape, d[x].dtype)
    if d.chance(0.15):
        keywords["sinks"] = d.input((heads,), d[x].dtype)
    if d.chance(0.15):
        keywords |= {"dropout": d.pick([0.1, 0.9]), "dropout_key": d.given(np.array(d.between(0, 99), np.uint64))}
    keywords |= d.some(0.15, softcap=d.pick([0.5, 30.0]))
    if d[x].dtype in HALVES:
        keywords |= d.some(0.7, ordering=d.pick(["hopper", "ampere"]))
    if d.chance(0.6):
        d.call("nn.attention", x, k, v, **keywords, **d.some(return_lse=True))
        return
    # The backward pass has one result for any values in the place of the forward pass's.
    gradient, result = (d.exactly((*batch, heads, queries, d[v].shape[-1]), d[x].dtype) for _ in range(2))
    lse = d.exactly((*batch, heads, queries), np.promote_types(d[x].dtype, np.float32))
    if "mask" in keywords and d[keywords["mask"]].dtype in FLOATS:
        keywords |= d.some(0.6, mask_gradient=True)
    d.call("nn.attention_backward", gradient, x, k, v, result, lse, **keywords)


@move("sorting", 4)
def sort(d, x):
    require(d[x].ndim > 0 and is_worth_sorting(d, x))
    name, axis = d.pick(["sort", "argsort", "topk"]), d.axis(d[x].ndim)
    if name == "topk":
        d.call(name, x, d.between(0, d[x].shape[axis]), axis=axis, **d.some(largest=False))
    else:
        d.call(name, x, axis=axis, **d.some(descending=True), **d.some(0.1, stable=d.chance(0.5)))


@move("sorting", 2)
def unique(d, x):
    require(is_worth_sorting(d, x))
    d.call(f"unique_{d.pick(['values', 'counts', 'inverse', 'all'])}", x, waits=True)


@move("sorting", 2)
def search(d, x):
    dtype = d[x].dtype
    among = d.chance(0.4) and d.old(lambda each: each.ndim == 1 and each.size <= MOST_SORTED)
    among = among or d.input((d.size(min(d.most_elements // 4, MOST_SORTED)),), d.near(dtype))
    sought = d.number(dtype) if d.chance(0.1) else x
    if d.chance(0.5) or dtype not in REAL_DTYPES:
        d.call("isin", sought, among, **d.some(invert=True))
    elif d.chance(0.6):
        d.call("searchsorted", d.call("sort", among), sought, **d.some(side="right"))
    else:
        d.call("searchsorted", among, sought, sorter=d.call("argsort", among), **d.some(side="right"))
