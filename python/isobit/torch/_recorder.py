"""Records ATen ops on meta tensors as lazy isobit ops. The mode gives it one op at a time, and the back end a graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import isobit as ib

from .._core import Array, Device
from . import _composites
from ._contents import read, twin, write
from ._lowering import LOWERINGS, Call
from ._settings import UnsupportedOpError
from ._tensors import Geometry, from_dtype, to_dtype

aten = torch.ops.aten
_META = torch.device("meta")
_Arguments = Sequence[Any]
_Keywords = dict[str, Any]
_IRREGULAR_IN_PLACE = {"normal_": "normal_functional", "__ilshift__": "__lshift__", "__irshift__": "__rshift__"}


def only_views(op: Any) -> bool:
    """Whether it changes no element, and makes none."""
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default)


def _lowering_of(op: Any) -> Callable[..., Any] | None:
    whole, name = (str(each).removeprefix("aten.") for each in (op, op.overloadpacket))
    return LOWERINGS.get(whole) or LOWERINGS.get(name)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, device: Device, ordering: str, draw_key: Callable[[torch.Generator | None], Array]) -> None:
        super().__init__()
        self._device = device
        self._ordering = ordering
        self._draw_key = draw_key
        self._decomposing: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: _Arguments = (), kwargs: _Keywords | None = None) -> Any:
        args, kwargs = pytree.tree_map_only(torch.Tensor, self._as_twin, (args, kwargs or {}))
        return self.record(op, args, kwargs)

    def record(self, op: Any, args: _Arguments, kwargs: _Keywords) -> Any:
        name = op.overloadpacket.__name__
        if "device" in kwargs or any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
            kwargs = {**kwargs, "device": _META}
            kwargs.pop("pin_memory", None)
        if op.namespace == "prims" and hasattr(op, "impl_aten") and op not in self._decomposing:
            return self._decomposed(op, op.impl_aten, args, kwargs)
        if _composites.is_composite(op):
            with self:
                return _composites.expand(op, args, kwargs)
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
            return self._in_place(op, _IRREGULAR_IN_PLACE.get(name, name[:-1]), args, kwargs)
        if lowering := _lowering_of(op):
            return self._lowered(op, lowering, args, kwargs)
        # Each of PyTorch's own attention ops is for one kind of device.
        if op in decomposition_table and op not in self._decomposing and not name.startswith("_scaled_dot_product"):
            return self._redefined(op, args, kwargs)
        raise UnsupportedOpError(f"isobit has no {op}")

    def _as_twin(self, tensor: torch.Tensor) -> torch.Tensor:
        """A definition may make small constants on the CPU."""
        if tensor.is_meta:
            return tensor
        return self._holding(ib.asarray(tensor.tolist(), dtype=to_dtype(tensor.dtype), device=self._device))

    def _holding(self, values: Array) -> torch.Tensor:
        result = twin(Geometry.of(torch.empty(values.shape, dtype=from_dtype(values.dtype), device=_META)))
        write(result, values)
        return result

    def _lowered(self, op: Any, lowering: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
        geometries = None if _has_unknown_shape(op, args) else _result_geometries(op, args, kwargs)
        first = geometries if geometries is None or isinstance(geometries, Geometry) else geometries[0]
        call = Call(tuple(args), first, self._device, self._ordering, self._draw_key)
        arrays, named_arrays = pytree.tree_map_only(torch.Tensor, read, (args, kwargs))
        values = lowering(call, *arrays, **named_arrays)
        if geometries is None:
            return pytree.tree_map(self._holding, values)
        return _placed(geometries, values)

    def _decomposed(self, op: Any, definition: Callable[..., Any], args: _Arguments, kwargs: _Keywords) -> Any:
        # Some definitions come round to the op itself.
        self._decomposing.append(op)
        try:
            with self:
                return definition(*args, **kwargs)
        finally:
            self._decomposing.pop()

    def _redefined(self, op: Any, args: _Arguments, kwargs: _Keywords) -> Any:
        """By PyTorch's definition in simpler ops. Its results may be views, or lie otherwise than the op's own."""
        results = self._decomposed(op, decomposition_table[op], args, kwargs)
        if results is NotImplemented:
            raise UnsupportedOpError(f"isobit has no {op} with these arguments")
        if not any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(results)):
            return results
        values = pytree.tree_map_only(torch.Tensor, read, results)
        if _has_unknown_shape(op, args):
            return pytree.tree_map(self._holding, values)
        return _placed(_result_geometries(op, args, kwargs), values)

    def _in_place(self, op: Any, name: str, args: _Arguments, kwargs: _Keywords) -> torch.Tensor:
        if not hasattr(aten, name):
            raise UnsupportedOpError(f"isobit has no {op}")
        if name == "bernoulli" and len(args) == 1:
            args = (*args, 0.5)
        with self:
            result = getattr(aten, name)(*args, **kwargs)
        target = args[0]
        if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
            raise RuntimeError(
                f"{op}: a result of {result.dtype} {list(result.shape)} cannot be cast or broadcast to "
                f"{target.dtype} {list(target.shape)}"
            )
        write(target, read(result))
        return target

    def _for_each(self, name: str, args: _Arguments, kwargs: _Keywords) -> list[torch.Tensor] | None:
        plain = name.removesuffix("_")
        count = next(len(each) for each in args if isinstance(each, list | tuple))
        if plain in ("addcmul", "addcdiv") and len(args) > 3:
            factors = read(args[3]).tolist() if isinstance(args[3], torch.Tensor) else args[3]
            args, kwargs = args[:3], {"value": factors}
        own_names = {"norm": "linalg_vector_norm", "maximum": "clamp_min", "minimum": "clamp_max"}
        if not hasattr(aten, own_names.get(plain, plain)):
            raise UnsupportedOpError(f"isobit has no aten._foreach_{name}")
        single = getattr(aten, own_names.get(plain, plain) + name.removeprefix(plain))

        def one(given: Any, i: int) -> Any:
            return given[i] if isinstance(given, list | tuple) else given

        with self:
            results = [
                single(*(one(each, i) for each in args), **{key: one(each, i) for key, each in kwargs.items()})
                for i in range(count)
            ]
        return results if plain == name else None


def _has_unknown_shape(op: Any, args: _Arguments) -> bool:
    if op is aten.index.Tensor:
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    return torch.Tag.dynamic_output_shape in op.tags


def _placed(geometries: Any, values: Any) -> Any:
    if geometries is None or values is None:
        return None
    if not isinstance(geometries, Geometry):
        return type(geometries)(map(_placed, geometries, values))
    result = twin(geometries)
    write(result, values)
    return result


def _result_geometries(op: Any, args: _Arguments, kwargs: _Keywords) -> Any:
    """PyTorch's meta kernel checks the arguments too."""
    leaves, structure = pytree.tree_flatten((args, {key: each for key, each in kwargs.items() if key != "generator"}))
    described = (Geometry.of(leaf)._replace(offset=0) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)
    return _ask_meta_kernel(op, structure, torch.get_default_dtype(), *described)


@functools.lru_cache(maxsize=4096, typed=True)
def _ask_meta_kernel(op: Any, structure: Any, default_dtype: torch.dtype, *leaves: Any) -> Any:
    tensors = [leaf.allocate("meta") if isinstance(leaf, Geometry) else leaf for leaf in leaves]
    args, kwargs = pytree.tree_unflatten(tensors, structure)
    if any(each.name == "generator" and not each.has_default_value() for each in op._schema.arguments):
        kwargs["generator"] = None

    def describe(result: Any) -> Any:
        if isinstance(result, torch.Tensor):
            return Geometry.of(result)
        return None if result is None else (list if isinstance(result, list) else tuple)(map(describe, result))

    return describe(op(*args, **kwargs))
