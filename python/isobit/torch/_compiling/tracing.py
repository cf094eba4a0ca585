"""Keeps PyTorch from rewriting, splitting or folding ops as it traces, so that a graph has those that the mode sees."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import meta_table
from torch._dynamo import config as dynamo_config
from torch._dynamo import convert_frame
from torch._dynamo.exc import unimplemented
from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable
from torch._dynamo.variables.tensor import TensorVariable
from torch._inductor import config as inductor_config
from torch._subclasses.fake_impls import op_implementations_dict
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental import proxy_tensor

from .._execution.geometries import OWN_META_KERNELS
from .._mode import is_active
from .._patching import patches
from .._paths.composites import INTERPOLATIONS

aten = torch.ops.aten
_META = torch.DispatchKey.Meta
_OTHERS = aten.hardshrink, aten.softshrink, aten.multi_margin_loss, aten.multilabel_margin_loss_forward
_SPLIT = [each.default for each in (*INTERPOLATIONS, *_OTHERS)]
_INTO_DTYPE = {op: OWN_META_KERNELS[op] for op in (aten.addmm.dtype, aten.baddbmm.dtype)}
# Fake tensors would otherwise take PyTorch's decompositions of these, which always raise.
meta_table.update(_INTO_DTYPE)
# PyTorch's meta kernels for these are missing or wrong, or take no dynamic shapes.
_SHAPES = {
    **{
        getattr(aten, f"{op.__name__}_backward").default: lambda y, _, shape, *rest: y.new_empty(shape)
        for op in INTERPOLATIONS
    },
    **_INTO_DTYPE,
    aten._linalg_svd.default: OWN_META_KERNELS[aten._linalg_svd.default],
    aten.multi_margin_loss_backward.default: lambda _, x, *rest: x.new_empty(x.shape),
    aten.multilabel_margin_loss_backward.default: lambda _, x, *rest: x.new_empty(x.shape),
}
_TRACED_CHECKPOINT = {"use_reentrant": False, "preserve_rng_state": True}
# For each op, the kernels that PyTorch has in Python, by dispatch key. Only traces call them.
_Kernels = dict[Any, dict[Any, Any]]


@patches(convert_frame, "_compile")
def _compile_frame(compile_frame: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not is_active():
        return compile_frame(*args, **kwargs)
    # Dynamo would rewrite `addcmul_` and others with other roundings, and NumPy's functions as PyTorch's. And a draw
    # whose result is unused would be dropped, so that later draws would get other keys.
    with (
        dynamo_config.patch(enable_dynamo_decompositions=False, trace_numpy=False),
        inductor_config.patch(fallback_random=True),
        _with_the_modes_ops(),
    ):
        return compile_frame(*args, **kwargs)


@patches(CheckpointHigherOrderVariable, "_call_function")
def _trace_checkpoint(trace: Callable[..., Any], variable: Any, tracer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A graph would merge a reentrant checkpoint's own backward pass with the rest, and would never draw anew."""
    given = {name: kwargs[name].as_python_constant() for name in _TRACED_CHECKPOINT if name in kwargs}
    if is_active() and {"preserve_rng_state": True} | given != _TRACED_CHECKPOINT:
        unimplemented(
            gb_type="checkpoint that a graph would change",
            context=str(given),
            explanation="isobit keeps this checkpoint out of the graph, so that the gradients keep their bits.",
            hints=["Pass use_reentrant=False to checkpoint, and leave preserve_rng_state on."],
        )
    # The mode updates a buffer again as it recomputes, and a graph would not.
    variable.supports_input_mutation = not is_active()
    nodes = tracer.output.graph.nodes
    last = next(iter(reversed(nodes)), None)
    result = trace(variable, tracer, args, kwargs)
    for node in itertools.takewhile(lambda each: each is not last, reversed(nodes)):
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            node.meta["isobit_versions"] = _operand_versions(node)
    return result


def _operand_versions(node: Node) -> list[int]:
    values = (each.meta.get("example_value") for each in node.all_input_nodes)
    return [each._version for each in values if isinstance(each, torch.Tensor) and not each.is_inference()]


def is_outdated_checkpoint(node: Node) -> bool:
    """Whether the graph later updates what a checkpoint reads. The mode would recompute from the new values."""
    return "isobit_versions" in node.meta and node.meta["isobit_versions"] != _operand_versions(node)


@patches(TensorVariable, "var_getattr")
def _trace_attribute(trace: Callable[..., Any], variable: Any, tracer: Any, name: str) -> Any:
    """Dynamo would take an input's `x.T` again after the graph, which moves its term in the sum of `x`'s gradient."""
    attribute = trace(variable, tracer, name)
    if name in ("T", "mT", "H", "mH", "real", "imag") and is_active():
        attribute.source = None
    return attribute


@contextlib.contextmanager
def _with_the_modes_ops() -> Iterator[None]:
    """The change is to the whole process, but Dynamo's lock keeps other threads' traces out."""
    own = {op: op.py_kernels for op in (*_SPLIT, *_SHAPES)}
    _install({op: {key: kernel for key, kernel in own[op].items() if key == _META} for op in _SPLIT})
    _install({op: {_META: kernel} for op, kernel in _SHAPES.items()})
    # This tracer folds constants too; see `_may_fold`.
    limit, proxy_tensor.CONSTANT_NUMEL_LIMIT = proxy_tensor.CONSTANT_NUMEL_LIMIT, 0
    try:
        yield
    finally:
        proxy_tensor.CONSTANT_NUMEL_LIMIT = limit
        _install(own)


@patches(FakeTensorMode, "may_turn_const")
def _may_fold(may_fold: Callable[..., bool], fake_mode: Any, tensor: torch.Tensor) -> bool:
    """A trace computes ops on small constants with PyTorch's kernels, and `item` would give their bits."""
    return may_fold(fake_mode, tensor) and not (is_active() and (tensor.is_floating_point() or tensor.is_complex()))


def _install(kernels: _Kernels) -> None:
    for op, by_key in kernels.items():
        op.py_kernels = by_key
        op._dispatch_cache.clear()


def _fake_results(pytorchs: Callable[..., Any], fake_mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would ask the device's library for the strides."""
    if not is_active():
        return pytorchs(fake_mode, op, *args, **kwargs)
    with fake_mode:
        return OWN_META_KERNELS[op](*args, **kwargs)


_TRANSFORMS = aten._fft_c2c, aten._fft_r2c, aten._fft_c2r
for _op in (each.default for each in (aten.convolution, aten.convolution_backward, aten.linalg_eig, *_TRANSFORMS)):
    _pytorchs = op_implementations_dict.get(_op, lambda *args, **kwargs: NotImplemented)
    op_implementations_dict[_op] = functools.partial(_fake_results, _pytorchs)
