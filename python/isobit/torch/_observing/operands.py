"""What an op reads and writes, from its schema and from what the schema does not say."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._nested import named_tensors_in

aten = torch.ops.aten

_ALLOCATING = {
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
}
_COPYING = {aten._pin_memory, aten._to_copy, aten.clone, aten.copy_, aten.lift_fresh_copy, aten.to}
_COMPUTING_NOTHING = {
    aten._assert_tensor_metadata,
    aten._has_same_storage_numel,
    aten._local_scalar_dense,
    aten._unsafe_view,
    aten.is_nonzero,
    aten.is_pinned,
    aten.is_same_size,
    aten.is_set_to,
    aten.item,
    aten.record_stream,
    aten.set_,
}
# A collective may still be writing when it returns.
_UNLOGGED_NAMESPACES = {"prim", "profiler", "c10d", "_c10d_functional"}
# These take only the shape, dtype and device of `self`.
_IGNORING_SELF = {
    *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "new_full", "new_ones", "new_zeros"),
    *("full_like", "ones_like", "zeros_like", "rand_like", "randint_like", "randn_like"),
    *("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_", "uniform_"),
}
_SCALING_SELF_BY_BETA = {"addbmm", "addmm", "addmv", "addr", "baddbmm"}
_UPDATING_STATISTICS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm"}
# How many results have values throughout. The rest are workspace for the backward pass, and may have gaps.
_DEFINED_RESULTS = {
    "_ctc_loss": 1,
    "_cudnn_rnn": 3,
    "_efficient_attention_forward": 1,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_flash_attention_forward": 1,
    "_scaled_dot_product_cudnn_attention": 1,
    "_scaled_dot_product_efficient_attention": 1,
    "_scaled_dot_product_flash_attention": 1,
    "_scaled_dot_product_flash_attention_for_cpu": 1,
    "cudnn_batch_norm": 1,
    "mkldnn_rnn_layer": 3,
    "native_batch_norm": 1,
}
# Where and how a result is stored changes none of its values.
_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "generator"}


@functools.cache
def may_compute(op: Any) -> bool:
    if op.namespace in _UNLOGGED_NAMESPACES or op.overloadpacket in _COMPUTING_NOTHING:
        return False
    # In inference mode, `to` arrives whole, and its schema calls it a view.
    return op.overloadpacket is aten.to or not (op.is_view or torch.Tag.inplace_view in op.tags)


class Operands:
    """One call's arguments, by their names in the schema. A tensor in a list has a name such as `self[2]`."""

    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op = op
        self._name = op.overloadpacket.__name__ if op.namespace == "aten" else ""
        self.arguments = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        self.read: dict[str, torch.Tensor] = {}
        self.written: dict[str, torch.Tensor] = {}
        self.scalars: dict[str, str] = {}
        for formal in op._schema.arguments:
            if formal.name in self.arguments and formal.name not in _PLACEMENT:
                self._sort(formal, self.arguments[formal.name])

    def _sort(self, formal: Any, argument: Any) -> None:
        tensors = dict(named_tensors_in(formal.name, argument))
        if not tensors and argument is not None:
            self.scalars[formal.name] = _text(argument)
        if not formal.is_out and not (formal.name == "self" and self._ignores_self()):
            self.read |= tensors
        updates_statistics = self._name in _UPDATING_STATISTICS and self.arguments["training"]
        if (formal.alias_info and formal.alias_info.is_write) or (updates_statistics and "running" in formal.name):
            self.written |= tensors

    def _ignores_self(self) -> bool:
        if self._name.removesuffix("_") in _SCALING_SELF_BY_BETA:
            return bool(self.arguments.get("beta") == 0)
        return self._name in _IGNORING_SELF or self.op is aten.bernoulli.p

    def allocates(self) -> bool:
        return self.op.overloadpacket in _ALLOCATING

    def is_on_lists(self) -> bool:
        return self._name.startswith(("_foreach_", "_fused_ada", "_fused_sgd"))

    def generators(self) -> list[torch.Generator]:
        """Those that it may draw from. Inside the mode, a GPU's ops draw from the CPU's."""
        if torch.Tag.nondeterministic_seeded not in self.op.tags:
            return []
        if self.arguments.get("generator") is not None:
            return [self.arguments["generator"]]
        return [torch.default_generator, *torch.cuda.default_generators]

    def copied(self) -> torch.Tensor | None:
        """The source, if the op only copies, moves or casts a tensor."""
        if self.op.overloadpacket not in _COPYING:
            return None
        return self.read.get("src" if self._name == "copy_" else "self")

    def results(self, returned: Any) -> dict[str, torch.Tensor]:
        """The tensors that the op returned or wrote, each once."""
        written = {id(tensor) for tensor in self.written.values()}
        return {
            name: each for name, each in named_tensors_in("out", returned) if id(each) not in written
        } | self.written

    def workspace(self, results: dict[str, torch.Tensor]) -> list[str]:
        made = [name for name in results if name not in self.written]
        return made[_DEFINED_RESULTS[self._name] :] if self._name in _DEFINED_RESULTS else []


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    # Any other object may print its address.
    is_plain = value is None or isinstance(value, int | float | complex | str | torch.dtype)
    return repr(value) if is_plain else type(value).__name__
