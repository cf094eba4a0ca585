"""The checks that PyTorch's real kernels make, and its meta kernels and decompositions do not."""

import math
from typing import Any

import isobit as ib

from ..._core import Array
from .table import HALVES, Call, Operand, is_float, precedes, with_an_axis

_INDICES = (ib.int64, ib.int32)


def _require_one_dtype(call: Call, *operands: Array | None) -> None:
    names = [x.dtype.name for x in operands if x is not None]
    call.require(len(set(names)) == 1, f"the operands must have the same dtype, and they have {names}; cast them")


def _require_dtype(call: Call, role: str, x: Array, *dtypes: ib.DType) -> None:
    if x.dtype not in dtypes:
        wanted = " or ".join(dtype.name for dtype in dtypes)
        call.require(False, f"the {role} must be {wanted}, and it is {x.dtype.name}; cast it")


def _require_shape(call: Call, role: str, x: Array, shape: tuple[int, ...]) -> None:
    call.require(x.shape == shape, f"the {role} must have the shape {list(shape)}, and it has {list(x.shape)}")


def _require_axis(call: Call, x: Array, dim: int) -> None:
    rank = max(x.ndim, 1)
    call.require(-rank <= dim < rank, f"dimension {dim} is out of range for the shape {list(x.shape)}", IndexError)


def _require_fit(call: Call, value: Operand) -> None:
    """Of a number that becomes elements of the result. A negative one wraps in an unsigned dtype."""
    if isinstance(value, Array | complex) or value == 0 or ib.isdtype(call.dtype, ("bool", "complex floating")):
        return
    if is_float(call.dtype):
        fits = abs(value) <= ib.finfo(call.dtype).max or not math.isfinite(value)
    else:
        limits = ib.iinfo(call.dtype)
        fits = (-limits.max if limits.min == 0 and isinstance(value, int) else limits.min) <= value <= limits.max
    # Making the message would fix the number.
    if not fits:
        call.require(
            False, f"{value} cannot be converted to {call.dtype.name} without overflow; pass one that it holds"
        )


@precedes("fill.Scalar", "full", "full_like", "new_full", "masked_fill.Scalar")
def _fill(call: Call, *arguments: Any, **placement: Any) -> None:
    _require_fit(call, arguments[-1])


@precedes("clamp.default", "clamp_min.default", "clamp_max.default")
def _clamp(call: Call, x: Array, *bounds: Operand | None) -> None:
    for bound in bounds:
        if bound is not None and not is_float(call.dtype):
            _require_fit(call, bound)


@precedes("constant_pad_nd")
def _pad(call: Call, x: Array, pad: Any, value: Operand = 0) -> None:
    _require_fit(call, value)


@precedes("scatter.value", "scatter.value_reduce")
def _scatter(call: Call, x: Array, dim: int, index: Array, value: Operand, reduce: str | None = None) -> None:
    _require_fit(call, value)


@precedes("complex", "polar", "heaviside", "linalg_cross")
def _of_one_dtype(call: Call, a: Array, b: Array, **_: Any) -> None:
    _require_one_dtype(call, a, b)


@precedes("floor_divide", "fmod", "remainder", "div.Tensor_mode", "div.Scalar_mode")
def _division(call: Call, a: Operand, b: Operand, **_: Any) -> None:
    if ib.isdtype(call.dtype, "integral") and 0 not in call.shape:
        message = "ZeroDivisionError: an integer is divided by 0"
        if isinstance(b, Array):
            call.require_all(b != 0, b, message)
        else:
            call.require(b != 0, message)


@precedes("sub", "rsub")
def _subtraction(call: Call, a: Operand, b: Operand, *_: Any, **options: Any) -> None:
    if any(x.dtype == ib.bool if isinstance(x, Array) else isinstance(x, bool) for x in (a, b)):
        call.require(False, "a bool is not subtracted; invert a mask with ~, or cast it")


@precedes("pow.Tensor_Scalar")
def _power(call: Call, x: Array, exponent: Any) -> None:
    if ib.isdtype(call.dtype, "integral"):
        call.require(exponent >= 0, f"integers have no negative power such as {exponent}; cast them to floats")


@precedes("addcdiv", "var.correction", "std.correction")
def _of_floats(call: Call, *arguments: Any, **_: Any) -> None:
    divided = [x for x in arguments if isinstance(x, Array)][-2:]
    if all(ib.isdtype(x.dtype, ("bool", "integral")) for x in divided):
        call.require(False, f"it takes floats, and not {divided[0].dtype.name}; cast the tensors")


@precedes("addmm", "addmv", "addbmm", "baddbmm", "_addmm_activation")
def _product_and_sum(call: Call, x: Array, a: Array, b: Array, out_dtype: Any = None, **_: Any) -> None:
    shape = (a.shape[-2], b.shape[-1]) if call.name == "addbmm" else a.shape[:-1] + b.shape[a.ndim - 1 :]
    sizes = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        call.require(False, f"an input of shape {list(x.shape)} does not broadcast to the product's, {list(shape)}")
    if x.dtype != a.dtype and out_dtype is None and call.name != "addmv":
        _require_one_dtype(call, x, a, b)


# Indices


@precedes("masked_select", "masked_scatter")
def _masked(call: Call, x: Array, mask: Array, source: Array | None = None) -> None:
    _require_dtype(call, "mask", mask, ib.bool)


@precedes("embedding")
def _embedding(call: Call, weight: Array, indices: Array, *_: Any) -> None:
    _require_dtype(call, "index", indices, *_INDICES)


@precedes("index_select")
def _one_axis_of_indices(call: Call, x: Array, dim: int, index: Array) -> None:
    _require_axis(call, x, dim)
    _require_dtype(call, "index", index, *_INDICES)
    call.require(index.ndim <= 1, f"the index must be a vector, and its shape is {list(index.shape)}", IndexError)


@precedes("index_fill")
def _index_fill(call: Call, x: Array, dim: int, index: Array, value: Operand) -> None:
    _one_axis_of_indices(call, x, dim, index)
    _require_dtype(call, "index", index, ib.int64)
    _require_fit(call, value)


@precedes("index_add", "index_copy", "index_reduce")
def _slices(call: Call, x: Array, dim: int, index: Array, source: Array, *how: str, **_: Any) -> None:
    _one_axis_of_indices(call, x, dim, index)
    if call.name == "index_copy":
        _require_dtype(call, "index", index, ib.int64)
    _require_one_dtype(call, x, source)
    shape = list(with_an_axis(x).shape)
    shape[dim] = index.size
    _require_shape(call, "source", with_an_axis(source), tuple(shape))
    for reduce in how:
        call.require(reduce in ("prod", "mean", "amax", "amin"), f"reduce is prod, mean, amax or amin, not {reduce!r}")


@precedes("index_put", "_index_put_impl")
def _index_put(call: Call, x: Array, indices: Any, values: Array, *_: Any) -> None:
    if values.size != 1:
        _require_one_dtype(call, x, values)


@precedes("put")
def _put(call: Call, x: Array, index: Array, source: Array, accumulate: bool = False) -> None:
    _require_one_dtype(call, x, source)
    _require_dtype(call, "index", index, ib.int64)
    call.require(index.size == source.size, f"there are {index.size} indices for {source.size} elements", IndexError)


@precedes("select_scatter")
def _select_scatter(call: Call, x: Array, values: Array, dim: int, index: int) -> None:
    _require_axis(call, x, dim)
    _require_shape(call, "source", values, tuple(size for i, size in enumerate(x.shape) if i != dim % x.ndim))


@precedes("searchsorted")
def _searchsorted(call: Call, *_: Operand, sorter: Array | None = None, **options: Any) -> None:
    if sorter is not None:
        _require_dtype(call, "sorter", sorter, ib.int64)


@precedes("max_unpool2d", "max_unpool3d")
def _max_unpool(call: Call, x: Array, indices: Array, sizes: list[int], *_: Any) -> None:
    count = math.prod(sizes)
    call.require_all((indices >= 0) & (indices < count), indices, f"the index {{}} is not from 0 to {count - 1}")


# Norms and losses


def _require_parameters(call: Call, x: Array, *parameters: Any) -> None:
    """Those of 16-bit floats may be in float32."""
    for each in parameters:
        if isinstance(each, Array) and each.dtype != x.dtype and not (x.dtype in HALVES and each.dtype == ib.float32):
            _require_one_dtype(call, x, each)


precedes("native_layer_norm")(_require_parameters)


@precedes("_batch_norm_with_update")
def _batch_norm(call: Call, x: Array, *parameters: Any) -> None:
    _require_parameters(call, x, *parameters)
    for each in parameters:
        if isinstance(each, Array) and each.size != x.shape[1]:
            _require_shape(call, "weight, bias and running statistics", each, x.shape[1:2])


@precedes("binary_cross_entropy")
def _binary_cross_entropy(call: Call, x: Array, target: Array, *_: Any) -> None:
    _require_one_dtype(call, x, target)
    for name, p in ("an input", x), ("a target", target):
        call.require_all((p >= 0) & (p <= 1), p, f"{name} is {{}}; all elements should be between 0 and 1")


@precedes("binary_cross_entropy_with_logits")
def _with_logits(call: Call, x: Array, target: Array, *_: Any) -> None:
    call.require(is_float(target.dtype), f"the target must be of floats, and it is {target.dtype.name}; cast it")


@precedes("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(call: Call, x: Array, target: Array, weight: Array | None, *_: int) -> None:
    _require_dtype(call, "target", target, ib.int64)
    _require_one_dtype(call, x, weight)
    if x.ndim > 1:
        _require_shape(call, "target", target, x.shape[:1] + x.shape[2:])
        if weight is not None:
            _require_shape(call, "weight", weight, x.shape[1:2])


@precedes("multi_margin_loss")
def _multi_margin_loss(call: Call, x: Array, target: Array, *_: Any) -> None:
    _require_dtype(call, "target", target, ib.int64)


@precedes("multilabel_margin_loss_forward")
def _multilabel_margin_loss(call: Call, x: Array, target: Array, reduction: int) -> None:
    _require_dtype(call, "target", target, ib.int64)
    count = with_an_axis(x).shape[-1]
    call.require_all((target >= -1) & (target < count), target, f"the target {{}} is not from -1 to {count - 1}")
