"""Records ATen ops on meta tensors as lazy isobit ops. The mode gives it one op at a time, and the back end a graph."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree

import isobit as ib

from ..._core import Array, Device
from ..._numbers import is_varying, peeked, plain
from .._lowerings.checks import checked
from .._lowerings.table import DECOMPOSITIONS, LOWERINGS, PRECONDITIONS, Call
from .._nested import map_leaves, map_tensors
from .._patching import ThreadMode, untraced
from .._paths import composites
from .._settings import UnsupportedOpError
from .._tensors import Geometry, from_dtype, is_half, to_dtype
from .contents import Contents, Value, as_tensors, as_values, contents_of, read, write
from .geometries import has_unknown_shape, result_geometries
from .schemas import functional_form, takes_a_device, written_by
from .seeds import current_seeds

aten = torch.ops.aten
_META = torch.device("meta")
_Arguments = Sequence[Any]
_Keywords = dict[str, Any]
# The decompositions of these, and of the copies of views, only move or choose elements, or are one op that rounds once.
_ROUND_ONCE_ALREADY = (
    "_chunk_cat _safe_softmax _unsafe_masked_index aminmax block_diag bucketize channel_shuffle count_nonzero "
    "diag_embed diagonal_backward diagonal_scatter heaviside lift max_unpool2d max_unpool3d nan_to_num "
    "nansum norm pixel_shuffle pixel_unshuffle resize_as rot90 select_backward stack "
    "take trace unsafe_split unsafe_split_with_sizes vdot"
)


def only_views(op: Any) -> bool:
    """Whether it changes no element, and makes none."""
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default)


def draw_seed(generator: torch.Generator | None) -> int:
    if generator is not None and generator.device.type != "cpu":
        raise UnsupportedOpError("only a CPU generator draws the same on every device; pass one, or none")
    if generator is None and current_seeds() is not None:
        raise RuntimeError(
            "inside sequence_seeds, only multinomial has a seed for each row, and this draw would depend on the batch; "
            "sample with torch.multinomial, turn dropout off with model.eval(), or pass the draw a generator"
        )
    with torch._C._DisableTorchDispatch():
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


@functools.cache
def _names_of(op: Any) -> tuple[str, str]:
    return str(op).removeprefix("aten."), str(op.overloadpacket).removeprefix("aten.")


def _entry(table: dict[str, Callable[..., Any]], op: Any) -> Callable[..., Any] | None:
    whole, name = _names_of(op)
    return table.get(whole) or table.get(name)


@functools.cache
def _needs_widening(op: Any) -> bool:
    name = op.overloadpacket.__name__
    return not name.endswith("_copy") and name not in _ROUND_ONCE_ALREADY.split()


@functools.cache
def _direct_lowering(op: Any) -> Callable[..., Any] | None:
    """The op's lowering, unless something else has the first say."""
    is_special = composites.is_composite(op) or only_views(op) or op._schema.is_mutable or op.namespace == "prims"
    return None if is_special or _entry(DECOMPOSITIONS, op) else _entry(LOWERINGS, op)


@functools.cache
def _is_plain_view(op: Any) -> bool:
    """Whether its results' geometries follow from its argument's, whatever else its storage holds."""
    return only_views(op) and not (op._schema.is_mutable or composites.is_composite(op) or "as_strided" in op.name())


@functools.cache
def _takes_varying_numbers(op: Any) -> bool:
    """Whether its numbers reach a lowering without going through PyTorch, and leave its results' shapes alone."""
    name = op.overloadpacket.__name__
    if _direct_lowering(op):
        return bool(name != "arange")
    is_passed_on = name.startswith("_foreach_") or (op._schema.is_mutable and name.endswith("_"))
    return is_passed_on and not (composites.is_composite(op) or only_views(op))


def _on_meta(op: Any, kwargs: _Keywords) -> _Keywords:
    if "device" not in kwargs and not takes_a_device(op):
        return kwargs
    return {name: each for name, each in kwargs.items() if name != "pin_memory"} | {"device": _META}


def _as_values(args: _Arguments, kwargs: _Keywords) -> tuple[_Arguments, _Keywords]:
    return as_values(args), {name: as_values(each) for name, each in kwargs.items()}


def _with_numbers(number: Callable[[Any], Any], args: _Arguments, kwargs: _Keywords) -> tuple[_Arguments, _Keywords]:
    return map_leaves(number, args), {key: map_leaves(number, each) for key, each in kwargs.items()}


class Recorder(ThreadMode):
    def __init__(self, device: Device, ordering: str, draw_key: Callable[[torch.Generator | None], Array]) -> None:
        super().__init__()
        self._device = device
        self._ordering = ordering
        self._draw_key = draw_key
        self._decomposing: list[tuple[Any, Callable[..., Any]]] = []

    @untraced
    def __torch_dispatch__(self, op: Any, types: Any, args: _Arguments = (), kwargs: _Keywords | None = None) -> Any:
        return self.record(op, *map_tensors(self._as_meta_tensor, args, kwargs or {}))

    def record_values(self, op: Any, args: _Arguments, kwargs: _Keywords) -> Any:
        """Like `record`, with a Value for each tensor. Most ops then need no meta tensor."""
        if (lowering := _direct_lowering(op)) and _takes_varying_numbers(op):
            return self._lowered(op, lowering, args, _on_meta(op, kwargs))
        if _is_plain_view(op):
            return _views(result_geometries(op, args, kwargs, are_views=True), args[0].contents)
        made: dict[Value, torch.Tensor] = {}
        results = self.record(op, as_tensors(args, made), {name: as_tensors(x, made) for name, x in kwargs.items()})
        return as_values(results)

    def record(self, op: Any, args: _Arguments, kwargs: _Keywords) -> Any:
        """The tensors are meta tensors, and the numbers may be `Varying`."""
        name, kwargs = op.overloadpacket.__name__, _on_meta(op, kwargs)
        if not _takes_varying_numbers(op):
            args, kwargs = _with_numbers(plain, args, kwargs)
        if op.namespace == "prims" and hasattr(op, "impl_aten") and self._may_use(op, op.impl_aten):
            return self._decomposed(op, op.impl_aten, args, kwargs)
        if composites.is_composite(op):
            with self:
                return composites.expand(op, args, kwargs)
        if only_views(op):
            return op(*args, **kwargs)
        if op is aten._local_scalar_dense.default:
            return read(args[0]).item()
        if op is aten.allclose.default:
            with self:
                return torch.isclose(*args, **kwargs).all().item()
        if op is aten._assert_tensor_metadata.default:
            return None
        if name.startswith("_foreach_"):
            return self._for_each(name.removeprefix("_foreach_"), args, kwargs)
        if op.namespace == "aten" and op._schema.is_mutable and name.endswith("_"):
            return self._in_place(op, args, kwargs)
        if (own := _entry(DECOMPOSITIONS, op)) and self._may_use(op, own):
            return self._decomposed(op, own, args, kwargs)
        if lowering := _entry(LOWERINGS, op):
            return as_tensors(self._lowered(op, lowering, *_as_values(args, kwargs)), {})
        decomposition = decomposition_table.get(op)
        # Each of PyTorch's own attention ops is for one kind of device.
        if decomposition and self._may_use(op, decomposition) and not name.startswith("_scaled_dot_product"):
            return self._decomposed_by_pytorch(op, decomposition, args, kwargs)
        raise UnsupportedOpError(f"isobit has no {op}")

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Any:
        """As if `op` were called under this mode, which PyTorch would refuse for a `Varying` number."""
        if not any(map(is_varying, (*args, *kwargs.values()))):
            with self:
                return op(*args, **kwargs)
        if isinstance(op, torch._ops.OpOverloadPacket):
            plain_args, plain_kwargs = _with_numbers(peeked, args, kwargs)
            op = getattr(op, torch._C._jit_resolve_packet(op._qualified_op_name, *plain_args, **plain_kwargs))
        return self.record(op, args, kwargs)

    def _as_meta_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """A decomposition may make small constants on the CPU."""
        if tensor.is_meta:
            return tensor
        return _holding(ib.asarray(tensor.tolist(), dtype=to_dtype(tensor.dtype), device=self._device)).as_tensor()

    def _call(self, op: Any, args: _Arguments, kwargs: _Keywords) -> tuple[Call, Any]:
        """Takes values. It also gives the geometries of the results, unless they depend on elements."""
        geometries = None if has_unknown_shape(op, args) else result_geometries(op, args, kwargs)
        first = geometries if geometries is None or type(geometries) is Geometry else next(iter(geometries), None)
        return Call(args, first, self._device, self._ordering, self._draw_key, _names_of(op)[1]), geometries

    def _lowered(self, op: Any, lowering: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
        call, geometries = self._call(op, args, kwargs)
        arrays, named_arrays = _arrays(args), dict(zip(kwargs, _arrays(kwargs.values()), strict=True))
        if precondition := _entry(PRECONDITIONS, op):
            precondition(call, *arrays, **named_arrays)
        return _results(call, geometries, lowering(call, *arrays, **named_arrays))

    def _may_use(self, op: Any, decomposition: Callable[..., Any]) -> bool:
        """Some decompositions come round to the op itself."""
        return (op, decomposition) not in self._decomposing

    def _decomposed(self, op: Any, decomposition: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
        self._decomposing.append((op, decomposition))
        try:
            with self:
                return decomposition(*args, **kwargs)
        finally:
            self._decomposing.pop()

    def _decomposed_by_pytorch(
        self, op: Any, decomposition: Callable[..., Any], args: _Arguments, kwargs: _Keywords
    ) -> Any:
        """The results of PyTorch's decomposition may be views, or have other strides than the op's own."""
        call, geometries = self._call(op, *_as_values(args, kwargs))
        if precondition := _entry(PRECONDITIONS, op):
            arrays, named_arrays = map_tensors(read, args, kwargs)
            precondition(call, *arrays, **named_arrays)
        compute = self._in_float32 if _needs_widening(op) else self._decomposed
        results = compute(op, decomposition, args, kwargs)
        if results is NotImplemented:
            raise UnsupportedOpError(f"isobit has no {op} with these arguments")
        if not any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(results)):
            return results
        return as_tensors(_results(call, geometries, pytree.tree_map_only(torch.Tensor, read, results)), {})

    def _in_float32(self, op: Any, decomposition: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
        """A decomposition would round 16-bit floats at each of its steps."""
        pairs = []

        def widened(x: Any) -> Any:
            if not isinstance(x, torch.Tensor) or not is_half(x):
                return x
            wide = _holding(ib.astype(read(x), ib.float32)).as_tensor()
            contents_of(wide).is_written = False
            pairs.append((x, wide))
            return wide

        wide_kwargs = {key: widened(each) for key, each in kwargs.items()}
        results = self._decomposed(op, decomposition, [widened(each) for each in args], wide_kwargs)
        for x, wide in pairs:
            if contents_of(wide).is_written:  # As a batch norm's running statistics are.
                write(x, read(wide))
        return results

    def _in_place(self, op: Any, args: _Arguments, kwargs: _Keywords) -> torch.Tensor | None:
        """By the functional form, which gives the new value of each argument that is written."""
        if (functional := functional_form(op)) is None:
            raise UnsupportedOpError(f"isobit has no {op}")
        if op is aten.bernoulli_.float and len(args) == 1:
            args = (*args, 0.5)
        # `polygamma` takes its order first, and `polygamma_` its tensor.
        results = self.call(functional, *(args[::-1] if op is aten.polygamma_.default else args), **kwargs)
        results = [results] if isinstance(results, torch.Tensor) else pytree.tree_leaves(results)
        # `rrelu_with_noise` has written its noise itself.
        for target, result in zip(
            written_by(op, args, kwargs), results, strict=op is not aten.rrelu_with_noise_.default
        ):
            if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
                raise RuntimeError(
                    f"{op}: a result of {result.dtype} {list(result.shape)} cannot be cast or broadcast to "
                    f"{target.dtype} {list(target.shape)}"
                )
            write(target, read(result))
        return args[0] if op._schema.returns else None

    def _for_each(self, name: str, args: _Arguments, kwargs: _Keywords) -> list[torch.Tensor] | None:
        functional = name.removesuffix("_")
        if functional in ("addcmul", "addcdiv") and len(args) > 3:
            factors = read(args[3]).tolist() if isinstance(args[3], torch.Tensor) else args[3]
            args, kwargs = args[:3], {"value": factors}
        if functional == "norm" and len(args) > 2:
            args, kwargs = args[:2], {"dtype": args[2]}
        count, *others = lengths = [len(x) for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
        if count == 0 or any(other != count for other in others):
            raise RuntimeError(f"_foreach_{name}: the lists must have one length, above 0, and they have {lengths}")
        own_names = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}
        if not hasattr(aten, own_names.get(functional, functional)):
            raise UnsupportedOpError(f"isobit has no aten._foreach_{name}")
        single = getattr(aten, own_names.get(functional, functional) + name.removeprefix(functional))

        def one(given: Any, i: int) -> Any:
            return given[i] if isinstance(given, list | tuple) else given

        results = [
            self.call(single, *(one(x, i) for x in args), **{key: one(x, i) for key, x in kwargs.items()})
            for i in range(count)
        ]
        return results if functional == name else None


def _arrays(arguments: Iterable[Any]) -> list[Any]:
    return [x.read() if type(x) is Value else _arrays(x) if isinstance(x, list | tuple) else x for x in arguments]


def _holding(values: Array) -> Value:
    result = Value(Geometry.of(torch.empty(values.shape, dtype=from_dtype(values.dtype), device=_META)))
    result.write(values)
    return result


def _views(geometries: Any, contents: Contents) -> Any:
    if type(geometries) is Geometry:
        return Value(geometries, contents)
    return [Value(each, contents) for each in geometries]


def _placed(geometries: Any, values: Any) -> Any:
    if geometries is None or values is None:
        return None
    if type(geometries) is not Geometry:
        return type(geometries)(map(_placed, geometries, values))
    result = Value(geometries)
    result.write(values)
    return result


def _results(call: Call, geometries: Any, values: Any) -> Any:
    values = checked(values, call.checks)
    return map_leaves(_holding, values) if geometries is None else _placed(geometries, values)
