"""What to write for the names that NumPy and PyTorch spell otherwise, and the errors that say so."""

import sys
from typing import Any, NoReturn

import numpy as np

from ._core import Array, DType


def _table(text: str) -> dict[str, str]:
    """Each line has some of their names, a colon, and what to use."""
    lines = (line.split(": ", 1) for line in text.strip().splitlines())
    return {name: ours for names, ours in lines for name in names.split()}


_TOP_LEVEL = _table("""
    array asanyarray ascontiguousarray tensor as_tensor from_numpy: isobit.asarray
    ndarray Tensor: isobit.Array
    dtype: isobit.DType, or pass NumPy's dtype as it is
    bool_: isobit.bool
    int int_ intp long: isobit.int64
    float float_ double: isobit.float64
    single: isobit.float32
    half: isobit.float16
    complex complex_ cdouble: isobit.complex128
    issubdtype: isobit.isdtype
    promote_types: isobit.result_type
    get_default_dtype: isobit.default_dtype
    Inf Infinity: isobit.inf
    NaN: isobit.nan
    identity: isobit.eye
    logspace: 10 ** isobit.linspace(start, stop, num)
    geomspace: isobit.exp(isobit.linspace(isobit.log(start), isobit.log(stop), num))
    mgrid ogrid indices: isobit.meshgrid with indexing="ij"
    concatenate cat append r_: isobit.concat
    vstack row_stack: isobit.stack for vectors, or isobit.concat for matrices
    hstack: isobit.concat, with axis=1 for matrices
    column_stack c_ dstack: isobit.stack with axis=-1
    split array_split hsplit vsplit chunk: slices, as in x[:n] and x[n:], or isobit.unstack
    permute: isobit.permute_dims
    rollaxis movedim: isobit.moveaxis
    unsqueeze: isobit.expand_dims
    atleast_1d atleast_2d: isobit.reshape
    flipud: isobit.flip(x, axis=0)
    fliplr: isobit.flip(x, axis=1)
    diag: isobit.linalg.diagonal(x) for a matrix, or isobit.where(isobit.eye(len(x), dtype=bool), x, 0) for a vector
    fill_diagonal: x[i, i] = value, where i is isobit.arange(len(x))
    put: x[indices] = values
    copyto: isobit.copy_to
    clone: x.copy()
    gather: isobit.take_along_axis
    flatnonzero: isobit.nonzero(x.ravel())[0]
    argwhere: isobit.stack(isobit.nonzero(x), axis=1)
    unravel_index: divmod(index, x.shape[1]) for a matrix
    select piecewise: isobit.where
    arcsin: isobit.asin
    arccos: isobit.acos
    arctan: isobit.atan
    arctan2: isobit.atan2
    arcsinh: isobit.asinh
    arccosh: isobit.acosh
    arctanh: isobit.atanh
    power float_power: isobit.pow
    cbrt: isobit.copysign(abs(x) ** (1 / 3), x)
    absolute fabs: isobit.abs
    mod: isobit.remainder
    true_divide div: isobit.divide
    mul: isobit.multiply
    sub: isobit.subtract
    neg: isobit.negative
    rint: isobit.round
    around round_: x.round(decimals)
    fix: isobit.trunc
    clamp: isobit.clip
    conjugate: isobit.conj
    angle: isobit.atan2(z.imag, z.real)
    deg2rad radians: x * (isobit.pi / 180)
    rad2deg degrees: x * (180 / isobit.pi)
    invert bitwise_not: isobit.bitwise_invert
    left_shift: isobit.bitwise_left_shift
    right_shift: isobit.bitwise_right_shift
    nan_to_num: isobit.where(isobit.isfinite(x), x, 0)
    amax: isobit.max
    amin: isobit.min
    ptp: x.max() - x.min()
    cumsum: isobit.cumulative_sum or x.cumsum()
    cumprod: isobit.cumulative_prod or x.cumprod()
    average: isobit.mean, or (x * weights).sum() / weights.sum()
    nansum: isobit.where(isobit.isnan(x), 0, x).sum()
    nanmean: x[~isobit.isnan(x)].mean()
    nanstd: x[~isobit.isnan(x)].std()
    nanvar: x[~isobit.isnan(x)].var()
    nanmax: x[~isobit.isnan(x)].max()
    nanmin: x[~isobit.isnan(x)].min()
    nanquantile: isobit.quantile(x[~isobit.isnan(x)], q)
    nanpercentile: isobit.percentile(x[~isobit.isnan(x)], q)
    trapezoid trapz: (isobit.diff(x) * (y[1:] + y[:-1])).sum() / 2
    gradient: differences of slices, as in (y[2:] - y[:-2]) / (2 * dx)
    histogram_bin_edges: isobit.histogram(x, bins).edges
    digitize: isobit.searchsorted(edges, x, side="right")
    unique: isobit.unique_values, isobit.unique_counts, isobit.unique_inverse or isobit.unique_all
    in1d: isobit.isin
    partition argpartition: isobit.topk or isobit.sort
    dot mm bmm: a @ b, or a.dot(b)
    inner vdot: isobit.vecdot
    norm: isobit.linalg.vector_norm or isobit.linalg.matrix_norm
    convolve correlate: isobit.nn.conv
    polyfit: isobit.linalg.lstsq
    array_equal: isobit.all(a == b), or isobit.testing.assert_same_bits in a test
    allclose: isobit.all(abs(a - b) <= atol + rtol * abs(b)), or isobit.testing.assert_same_bits in a test
    isclose: abs(a - b) <= atol + rtol * abs(b)
    savez savez_compressed: isobit.save with a dict of arrays
    loadtxt genfromtxt fromfile frombuffer: isobit.asarray on what NumPy reads
    vectorize: isobit.kernel
    rand: isobit.random.uniform(key, shape)
    randn: isobit.random.normal(key, shape)
    manual_seed: key = isobit.random.key(seed)
    errstate seterr: no such call, since arithmetic never warns
""")

_OF_MODULES = {
    "isobit": _TOP_LEVEL,
    "isobit.linalg": _table("""
        norm: isobit.linalg.vector_norm or isobit.linalg.matrix_norm
        multi_dot: a @ b @ c
        cond: the first of isobit.linalg.svdvals(x) over the last
        lu: isobit.linalg.lu_factor
        cho_solve: isobit.linalg.cholesky_solve
    """),
    "isobit.random": _table("""
        seed default_rng RandomState Generator PRNGKey: key = isobit.random.key(seed), and pass the key to each draw
        rand random random_sample ranf sample: isobit.random.uniform(key, shape)
        randn standard_normal: isobit.random.normal(key, shape)
        randint: isobit.random.integers(key, low, high, shape)
        standard_gamma: isobit.random.gamma
        exponential standard_exponential: -isobit.log1p(-isobit.random.uniform(key, shape))
        lognormal: isobit.exp(isobit.random.normal(key, shape))
        choice multinomial: isobit.random.integers or isobit.random.categorical, to draw the indices
        permutation shuffle: x[isobit.argsort(isobit.random.bits(key, len(x), dtype=isobit.uint64))]
    """),
    "isobit.testing": _table("""
        assert_allclose assert_close assert_array_equal assert_equal: isobit.testing.assert_same_bits
    """),
}

_OF_ARRAYS = _table("""
    numpy: numpy.asarray(x)
    to type: x.astype(dtype) or x.to_device(device)
    cpu: x.to_device("cpu")
    cuda: x.to_device("cuda")
    float: x.astype(isobit.float32)
    double: x.astype(isobit.float64)
    long: x.astype(isobit.int64)
    clone detach contiguous: x.copy()
    permute: x.transpose(*axes)
    unsqueeze: x[None] or isobit.expand_dims(x, axis)
    expand: isobit.broadcast_to(x, shape)
    numel: x.size
    dim: x.ndim
    flat: x.ravel()
    resize: x = x.reshape(shape)
    compress: x[mask]
    tofile: isobit.save(path, x)
    data ctypes: numpy.asarray(x), or x.__dlpack__() to share the memory
    base flags: x.strides; no other array sees a store to this one
""")

_OF_DTYPES = _table("""
    kind char is_floating_point is_complex: isobit.isdtype, as in isobit.isdtype(x.dtype, "real floating")
    type: the dtype itself, as in x.dtype(0.1)
    str: x.dtype.name
""")

#: What to write for an assignment to a property of an array.
_ASSIGNMENTS = _table("""
    shape: x = x.reshape(shape)
    dtype: x = x.astype(dtype) or x = x.view(dtype)
    device: x = x.to_device(device)
    real imag: z = real + 1j * imag
    T: x[...] = value.T
    mT: x[...] = value.mT
    flat: x.fill(value) or x[...] = values.reshape(x.shape)
""")

#: For a keyword of theirs, those of ours that may stand for it.
KEYWORDS = {
    name: tuple(ours.split())
    for name, ours in _table("""
        dim dims axes: axis axes
        axis: axes
        keepdim: keepdims
        ddof: correction
        correction: ddof
        a_min: min
        a_max: max
        a input: x
        size newshape: shape
        steps: num
        end: stop
        N: n_rows
        M: n_cols
        diagonal: k offset
        k: offset
        p: ord
        interpolation: method
        reverse: descending
        shifts: shift
    """).items()
}

#: What to do without a keyword that nothing here stands for.
MISSING_KEYWORDS = _table("""
    out: assign the result, as in y = f(x) or y[...] = f(x), which reuses memory that nothing else holds
    where: choose the elements with isobit.where first
    initial: combine it with the result
    order: leave it out, since no result depends on the layout, or use x.reshape(shape, order=...)
    kind: leave it out, since every sort is stable
    decimals: write x.round(decimals)
    loc scale: write loc + scale * isobit.random.normal(key, shape)
    overwrite_input casting subok optimize: leave it out
    retstep: take the step as x[1] - x[0]
""")

_SEARCHED = ("isobit", "isobit.linalg", "isobit.fft", "isobit.nn", "isobit.random")


def _found_elsewhere(name: str) -> str | None:
    homes = (module for module in _SEARCHED if callable(vars(sys.modules[module]).get(name)))
    return next((f"{module}.{name}" for module in homes), None)


def refuse_name(module: str, name: str) -> NoReturn:
    """The `__getattr__` of a module."""
    message = f"module {module!r} has no attribute {name!r}"
    if name[:1] == "_":
        raise AttributeError(message)
    member = vars(Array).get(name) if module == "isobit" else None
    ours = _OF_MODULES.get(module, {}).get(name) or _found_elsewhere(name)
    if ours or member:
        message += f"; use {ours or f'x.{name}' + '(...)' * callable(member)}"
    elif module == "isobit" and name in np.__all__:
        message += f"; numpy.{name} takes isobit's arrays, but its bits may differ between machines"
    raise AttributeError(message)


def refuse_attribute(_: Array, name: str) -> Any:
    """The `__getattr__` of an array."""
    message = f"an isobit array has no attribute {name!r}"
    if name[:1] != "_" and (ours := _OF_ARRAYS.get(name) or _TOP_LEVEL.get(name) or _found_elsewhere(name)):
        message += f"; use {ours}"
    raise AttributeError(message)


def refuse_assignment(_: Array, name: str, value: object) -> NoReturn:
    """The `__setattr__` of an array."""
    advice = f"; write {_ASSIGNMENTS[name]}" if name in _ASSIGNMENTS else ""
    raise AttributeError(f"cannot assign to the attribute {name!r} of an isobit array{advice}")


def refuse_dtype_attribute(_: DType, name: str) -> Any:
    """The `__getattr__` of a dtype."""
    advice = f"; use {_OF_DTYPES[name]}" if name in _OF_DTYPES else ""
    raise AttributeError(f"an isobit dtype has no attribute {name!r}{advice}")


def refuse_construction(*_: object, **__: object) -> NoReturn:
    """Arrays are made by functions such as `asarray` and `zeros`."""
    raise TypeError("Array: is not called; make an array with isobit.asarray(values) or isobit.zeros(shape)")
