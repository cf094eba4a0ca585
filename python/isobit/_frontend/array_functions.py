"""What the array library's functions and methods stand for, where a kernel gives them rows or small arrays."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core, _host, linalg, nn, random
from .._core import _Buffer, _Language, _Small, _Value
from ..linalg._spectral import SVDResult
from .array_loops import backward, enumerated, has_run_time_items, zipped
from .storage import MOST_CHOICES, InBuffer, Ledger, Local, literal
from .views import Axis, View, as_operands, as_small, as_view, copy_of, is_array, new_array, size_of

Function = Callable[..., Any]

_MOST_ELEMENTS = 1024
_REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin", "any", "all", "mean")


def apply_to_arrays(op: str, operands: Sequence[Any]) -> Any:
    return new_array(_Small.apply(op, as_operands(operands)))


def _for_each_element(function: Function) -> Function:
    def lifted(*arguments: Any, **keywords: Any) -> Any:
        given: dict[int | str, Any] = dict([*enumerate(arguments), *keywords.items()])
        keys = [key for key, x in given.items() if is_array(x) or isinstance(x, tuple | list)]
        arrays = dict(zip(keys, as_operands([given[key] for key in keys]), strict=True))
        shape = _core.broadcast_shapes(*(x.shape for x in arrays.values()))
        results = []
        for elements in zip(*(x.broadcast_to(shape).elements for x in arrays.values()), strict=True):
            own = given | dict(zip(arrays, elements, strict=True))
            results.append(function(*(own[key] for key in range(len(arguments))), **{k: own[k] for k in keywords}))
        return new_array(_Small(shape, results))

    return lifted


# Making arrays


def _asarray(x: Any, /, dtype: Any = None, *, copy: bool | None = None) -> Any:
    if isinstance(x, View | _Buffer) and not copy and dtype in (None, x.dtype):
        return x
    if dtype is None and isinstance(x, np.ndarray):
        dtype = as_view(x).dtype
    values = as_small(x)
    return new_array(values.settled() if dtype is None else values.astype(dtype))


def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return _asarray(x, dtype=dtype, copy=copy)


def _copy(x: Any, /) -> Any:
    return new_array(as_small(x))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """At the top level it makes an array in memory, unless that is a small one which is updated whole."""
    sizes = shape if isinstance(shape, tuple | list) else [shape]
    dtype = _core._fill_dtype(fill_value) if dtype is None else dtype
    ledger = Ledger.current.get()
    key = ledger.new_key("full")
    if not _Small.open_regions() and key not in ledger.learnt:
        buffer = _Language.full(sizes, fill_value, dtype)
        InBuffer.of(buffer).key = key
        return buffer
    fixed = [_Small.fixed_size("a local array", size) for size in sizes]
    if math.prod(fixed) > (_MOST_ELEMENTS if _Small.open_regions() else MOST_CHOICES) or not fixed:
        return _Language.full(fixed, fill_value, dtype)
    return View.of(Local(_Small.full(fixed, fill_value, dtype), "filled", is_uniform=True))


def _filled(value: int) -> Function:
    return lambda shape, dtype=None: _full(shape, value, dtype=dtype or _core.default_dtype())


def _full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    view = as_view(x)
    return _full(view.shape, fill_value, dtype=dtype or view.dtype)


def _eye(n_rows: Any, n_cols: Any = None, /, *, k: int = 0, dtype: Any = None) -> Any:
    shape = [_Small.fixed_size("eye", size) for size in (n_rows, n_rows if n_cols is None else n_cols)]
    _Small.require_small("eye", shape)
    ones = np.eye(shape[0], shape[1], operator.index(k), dtype=int)
    (zero,) = _Small.full((), 0, dtype or _core.default_dtype()).elements
    return new_array(_Small(shape, ones.ravel().tolist()).astype(zero.dtype))


def _arange(*bounds: Any, dtype: Any = None) -> Any:
    numbers = range(*(_Small.fixed_size("arange", bound) for bound in bounds))
    _Small.require_small("arange", [len(numbers)])
    return _asarray(tuple(numbers), dtype=dtype)


def _joined(join: Callable[[list[_Small], int], _Small]) -> Function:
    return lambda arrays, /, axis=0: new_array(join([as_small(each) for each in arrays], axis))


# Views


def _permute_dims(x: Any, /, axes: Sequence[int]) -> View:
    view = as_view(x)
    if sorted(axis + view.ndim * (axis < 0) for axis in axes) != list(range(view.ndim)):
        raise ValueError(f"permute_dims: {axes} does not list each of {view.ndim} axes once")
    return view.with_axes([view.axes[axis] for axis in axes])


def _matrices(op: str, x: Any) -> View:
    view = as_view(x)
    if view.ndim < 2:
        raise ValueError(f"{op}: takes a matrix, not an array with {view.ndim} axes")
    return view


def _matrix_transpose(x: Any, /) -> View:
    return _permute_dims(x, (*range(_matrices("matrix_transpose", x).ndim - 2), -1, -2))


def _diagonal(x: Any, /, *, offset: int = 0) -> View:
    view = _matrices("diagonal", x).index((..., slice(max(-offset, 0), None), slice(max(offset, 0), None)))
    rows, columns = view.axes[-2:]
    return view.with_axes([*view.axes[:-2], Axis(rows.steps + columns.steps, min(view.shape[-2:]))])


def _flip(x: Any, /, axis: Any = None) -> View:
    view = as_view(x)
    listed = _axes(axis)
    flipped = {range(view.ndim)[each] for each in (range(view.ndim) if listed is None else listed)}
    return view.index(tuple(slice(None, None, -1 if own in flipped else None) for own in range(view.ndim)))


def _expand_dims(x: Any, /, axis: int = 0) -> View:
    view = as_view(x)
    if not -view.ndim - 1 <= axis <= view.ndim:
        raise IndexError(f"expand_dims: axis {axis} is out of range for an array with {view.ndim} axes")
    return view.index((*[slice(None)] * (axis % (view.ndim + 1)), None))


def _like_view(x: Any, function: Callable[[_Small], _Small]) -> View:
    """Stands for a view that no indices can express."""
    view = as_view(x)
    return copy_of(function(view.peek()), [view], "viewed")


def _reshape(x: Any, /, *shape: Any) -> View:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    sizes = [_Small.fixed_size("reshape", size) for size in given]
    return _like_view(x, lambda own: _Small(np.empty(own.shape, bool).reshape(sizes).shape, own.elements))


def _broadcast_to(x: Any, /, shape: Sequence[Any]) -> View:
    return _like_view(x, lambda own: own.broadcast_to([_Small.fixed_size("broadcast_to", size) for size in shape]))


def _part(name: str) -> Callable[[Any], Any]:
    return lambda x: (
        _like_view(x, lambda own: _Small.apply(name, [own])) if x.ndim else _Language.apply(name, [x.load()])
    )


# Reductions and linear algebra


def _axes(axis: int | Sequence[int] | None) -> Sequence[int] | None:
    axes = axis if axis is None or isinstance(axis, tuple | list) else [axis]
    if any(literal(each) is None for each in axes or ()):
        raise TypeError("an axis must be known when the kernel is compiled; annotate it with isobit.Static")
    return axes  # type: ignore[return-value]


def _is_long_vector(x: Any) -> bool:
    return isinstance(x, View) and x.ndim == 1 and x.fixed_shape()[0] > 2 * MOST_CHOICES


def _reduction(name: str) -> Function:
    def reduce(x: Any, /, axis: Any = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
        if name.startswith("arg") and axis is dtype is None and not keepdims and _is_long_vector(x):
            x.note_use()
            return _Small.search_extreme(name, x.fixed_shape()[0], lambda at: x.index(at).load())
        values = as_small(x)
        casts_first = dtype is not None and name in ("sum", "prod", "max", "min", "mean")
        result = (values.astype(dtype) if casts_first else values).reduce(name, _axes(axis), keepdims)
        return new_array(result if dtype is None else result.astype(dtype))

    return reduce


def _norm(*, is_scaled: bool) -> Function:
    def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
        values, axes = as_small(x), _axes(axis)
        if ord == 2:
            return new_array(
                values.scaled_norm(axes, keepdims) if is_scaled else values.reduce("vector_norm", axes, keepdims)
            )
        if ord not in (1, math.inf, -math.inf):
            raise ValueError(f"vector_norm: in a kernel, ord is 2, 1, inf or -inf, not {ord}; write the formula")
        sizes = _Small.apply("abs", [_Small.apply("multiply", [values, as_small(1.0)])])
        return new_array(sizes.reduce("sum" if ord == 1 else "max" if ord > 0 else "min", axes, keepdims))

    return vector_norm


def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    if ord != "fro":
        raise ValueError(f"matrix_norm: in a kernel, ord is 'fro', not {ord}; use sum, max or svdvals")
    return new_array(as_small(_matrices("matrix_norm", x)).scaled_norm((-2, -1), keepdims))


def _of_values(name: str, count: int) -> Function:
    def function(*arrays: Any, **keywords: Any) -> Any:
        if keywords or len(arrays) != count:
            raise TypeError(f"{name}: in a kernel, it takes {('one array', 'two arrays')[count - 1]}, and no options")
        result = getattr(_Small, name)(*as_operands(arrays))
        return result if isinstance(result, _Value) else new_array(result)

    return function


matmul = _of_values("matmul", 2)


def _svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    return SVDResult(*map(new_array, as_small(x).svd()))


# Methods


@dataclass(frozen=True, eq=False)
class Method:
    function: Function
    array: Any

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(self.array, *arguments, **keywords)


def _transpose(x: Any, /, *axes: Any) -> View:
    listed = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
    return _permute_dims(x, listed or range(x.ndim)[::-1])


_METHODS: dict[str, Function] = {name: _reduction(name) for name in _REDUCTIONS} | {
    "astype": _astype,
    "clip": _for_each_element(_Language.clip),
    "conj": lambda x: apply_to_arrays("conj", [x]),
    "copy": _copy,
    "diagonal": lambda x, offset=0: _diagonal(x, offset=offset),
    "dot": matmul,
    "fill": lambda x, value: as_view(x).write(value),
    "flatten": lambda x: _copy(_reshape(x, -1)),
    "ravel": lambda x: _reshape(x, -1),
    "reshape": _reshape,
    "trace": _of_values("trace", 1),
    "transpose": _transpose,
}
_PROPERTIES: dict[str, Callable[[View], Any]] = {
    "dtype": lambda x: x.dtype,
    "imag": _part("imag"),
    "mT": _matrix_transpose,
    "ndim": lambda x: x.ndim,
    "real": _part("real"),
    "shape": lambda x: x.shape,
    "size": size_of,
    "T": _transpose,
}


def is_method(name: str) -> bool:
    return name in _METHODS


def attribute(x: Any, name: str) -> Any:
    if name in _METHODS:
        return Method(_METHODS[name], x)
    if name not in _PROPERTIES:
        hint = {"norm": "isobit.vector_norm", "cross": "isobit.linalg.cross", "inverse": "isobit.linalg.inv"}
        raise SyntaxError(
            f"a kernel cannot contain an array's `.{name}`; use {hint.get(name, 'an index, or a function of isobit')}. "
            f"It has {', '.join(sorted(_METHODS | _PROPERTIES, key=str.lower))}"
        )
    return _PROPERTIES[name](as_view(x))


def _if_any(holds: Callable[[Any], bool], function: Function, otherwise: Function) -> Function:
    def either(*arguments: Any, **keywords: Any) -> Any:
        applies = any(map(holds, (*arguments, *keywords.values())))
        return (function if applies else otherwise)(*arguments, **keywords)

    return either


def with_small_arrays(intrinsics: dict[Any, Function]) -> dict[Any, Function]:
    """Extends what functions stand for. One that also takes numbers or tiles keeps its meaning for those."""
    elementwise = [getattr(_core, name) for name in _Language.op_names()] + [abs, _core.clip, nn.gelu, nn.silu]
    draws = [random.bits, random.integers, random.normal, random.uniform]
    table: dict[Any, Function] = {each: _for_each_element(intrinsics[each]) for each in elementwise + draws}
    table |= {getattr(_core, name): _reduction(name) for name in _REDUCTIONS}
    table |= {
        len: lambda x: len(x) if isinstance(x, np.ndarray) else as_view(x).shape[0],
        linalg.cross: _of_values("cross", 2),
        linalg.det: _of_values("det", 1),
        linalg.diagonal: _diagonal,
        linalg.inv: _of_values("inv", 1),
        linalg.matrix_norm: _matrix_norm,
        linalg.outer: _of_values("outer", 2),
        linalg.solve: _of_values("solve", 2),
        linalg.svd: _svd,
        linalg.svdvals: lambda x: _svd(x).S,
        linalg.trace: _of_values("trace", 1),
        linalg.vector_norm: _norm(is_scaled=True),
        _core.arange: _arange,
        _host.asarray: _asarray,
        _core.astype: _astype,
        _core.broadcast_to: _broadcast_to,
        _core.concat: _joined(_Small.concat),
        _core.empty_like: functools.partial(_full_like, fill_value=0),
        _core.expand_dims: _expand_dims,
        _core.eye: _eye,
        _core.flip: _flip,
        _core.full_like: _full_like,
        _core.matmul: matmul,
        _core.matrix_transpose: _matrix_transpose,
        _core.ones_like: functools.partial(_full_like, fill_value=1),
        _core.permute_dims: _permute_dims,
        _core.reshape: lambda x, shape: _reshape(x, shape),
        _core.stack: _joined(_Small.stack),
        _core.vecdot: _of_values("vecdot", 2),
        _core.vector_norm: _norm(is_scaled=False),
        _core.zeros_like: functools.partial(_full_like, fill_value=0),
    }
    for each in table.keys() & intrinsics.keys():
        table[each] = _if_any(is_array, table[each], intrinsics[each])
    for each, function in ((enumerate, enumerated), (zip, zipped), (reversed, backward)):
        table[each] = _if_any(has_run_time_items, function, intrinsics[each])
    makers = {_core.full: _full, _core.zeros: _filled(0), _core.empty: _filled(0), _core.ones: _filled(1)}
    return intrinsics | table | makers
