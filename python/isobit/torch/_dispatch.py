"""The dispatch mode. It sees each op after autograd, and computes it, leaves it to PyTorch, or refuses it."""

import contextlib
import enum
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _any_requires_grad, _is_fwd_grad_enabled, _len_torch_dispatch_stack, is_grad_enabled
from torch.utils._python_dispatch import _pop_mode, _push_mode

from ._execution.eager import Eager
from ._execution.errors import SHORT_OF_MEMORY, await_checks, make_room, raise_for_pytorch
from ._execution.ops import device_of, op_runner
from ._execution.recorder import only_views
from ._execution.seeds import current_seeds, next_draw
from ._marks import Followed
from ._nested import tensors_in
from ._patching import ThreadMode, untraced
from ._paths import composites
from ._ranks import collectives, sharded_ops
from ._settings import Settings, UnsupportedOpError, name_of
from ._tensors import has_own_dispatch

aten = torch.ops.aten
_Keywords = dict[str, Any]

# These only describe, move or compare elements, which is exact on every device.
_DESCRIBE = {
    aten._assert_scalar,
    aten._assert_tensor_metadata,
    aten._cudnn_rnn_flatten_weight,
    aten._has_same_storage_numel,
    aten._new_zeros_with_same_feature_meta,
    aten.is_pinned,
    aten.is_same_size,
    aten.is_set_to,
    aten.record_stream,
    aten.set_,
}
_READ = {
    aten._assert_async,
    aten._linalg_check_errors,
    aten._local_scalar_dense,
    aten._pack_padded_sequence,
    aten._pin_memory,
    aten.equal,
}
# These count as composite, though PyTorch has kernels for them. As one program, their parts fuse.
_FUSED = {aten.mish_backward, aten.silu_backward}


class _Kind(enum.Enum):
    # PyTorch runs the first two.
    DESCRIBING = enum.auto()
    READING = enum.auto()
    RESIZE = enum.auto()
    HIGHER_ORDER = enum.auto()
    COLLECTIVE = enum.auto()
    COMPOSITE = enum.auto()
    SAMPLING = enum.auto()
    COMPUTED = enum.auto()


# Looking a member up in its enum takes as long as a call.
_DESCRIBING, _COMPUTED = _Kind.DESCRIBING, _Kind.COMPUTED
# By id, since an op's hash is a function in Python.
_KINDS: dict[int, _Kind] = {}


class Nest:
    """The modes of a thread's open blocks, with the one in force last. Generators may end blocks in any order."""

    def __init__(self) -> None:
        self.modes: list[Mode] = []
        # What the first block did to the thread, for the last one to undo.
        self.undo = contextlib.ExitStack()


class Mode(ThreadMode):
    supports_higher_order_operators = True

    def __init__(self, settings: Settings, followed: Followed | None, nest: Nest | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.followed = followed
        self.nest = nest or Nest()
        self.nest.modes.append(self)
        self._yields_to_subclass = False
        self.run_program = op_runner(settings.ordering)

    @untraced
    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: _Keywords | None = None) -> Any:
        """It runs for every op, so the usual cases take few calls."""
        kwargs = kwargs or {}
        if _len_torch_dispatch_stack():
            return self._under_a_tracer(op, types, args, kwargs)
        kind = _KINDS.get(id(op)) or _kind_of(op)
        if types and any(map(has_own_dispatch, types)):
            if self._yields_to_subclass:
                self._yields_to_subclass = False
                return NotImplemented
            results = self._on_a_subclass(op, args, kwargs)
        elif kind is _DESCRIBING:
            results = op._op(*args, **kwargs)
        elif kind is _COMPUTED:
            results = self._computed(op, args, kwargs)
        else:
            results = self._results(kind, op, args, kwargs)
        # The forward pass of an `autograd.Function` runs with both kinds of derivative turned off.
        if self.followed is not None and (
            _any_requires_grad(*args) if is_grad_enabled() else not _is_fwd_grad_enabled()
        ):
            self.followed.add(args, results)
        return results

    def _on_a_subclass(self, op: Any, args: Sequence[Any], kwargs: _Keywords) -> Any:
        """A tensor subclass turns the op into plain ones. By yielding on a second visit, the mode sees its results."""
        with self:
            if (rule := sharded_ops.rule_for(op, args, kwargs, self.settings.ordering)) is not None:
                with torch.no_grad():
                    return rule()
            self._yields_to_subclass = True
            return op(*args, **kwargs)

    def _under_a_tracer(self, op: Any, types: Any, args: Sequence[Any], kwargs: _Keywords) -> Any:
        """PyTorch's modes for tracing come after all others, but must see the op before this one computes it."""
        # Fake tensors have no values.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return op(*args, **kwargs)
        tracer = _pop_mode()
        try:
            with self:
                return tracer.__torch_dispatch__(op, types, args, kwargs)
        finally:
            _push_mode(tracer)

    def _computed(self, op: Any, args: Sequence[Any], kwargs: _Keywords, is_first_try: bool = True) -> Any:
        try:
            results = self.run_program(op, args, kwargs)
            return self._without_a_program(op, args, kwargs) if results is NotImplemented else results
        except IndexError as error:
            raise_for_pytorch(error)
        except UnsupportedOpError as gap:
            self._refuse_unless_allowed(op, str(gap))
            await_checks()
            return op(*args, **kwargs)
        except SHORT_OF_MEMORY as error:
            # An op on lists may have written some of them.
            is_repeatable = torch.Tag.nondeterministic_seeded not in op.tags and not op._schema.is_mutable
            make_room(error, is_first_try and is_repeatable)
        return self._computed(op, args, kwargs, False)

    def _results(self, kind: _Kind, op: Any, args: Sequence[Any], kwargs: _Keywords) -> Any:
        if kind is _Kind.RESIZE:
            return _resized(op, args, kwargs)
        if kind is _Kind.COMPOSITE:
            with self:
                return composites.expand(op, args, kwargs)
        if kind is _Kind.SAMPLING:
            return self._sampled(op, args, kwargs)
        if kind is _Kind.COLLECTIVE:
            try:
                return collectives.run(self, op, args, kwargs)
            except UnsupportedOpError as gap:
                self._refuse_unless_allowed(op, str(gap))
        if kind is _Kind.HIGHER_ORDER:
            self._refuse_unless_allowed(op, "isobit has no op that takes a function")
        await_checks()
        return op(*args, **kwargs)

    def _sampled(self, op: Any, args: Sequence[Any], kwargs: _Keywords) -> Any:
        if current_seeds() is None or kwargs.get("generator") is not None or args[0].is_meta:
            return self._computed(op, args, kwargs)
        # The dispatcher leaves out the default of `replacement`.
        seeded = (*next_draw(args[0].device), *(*args, False)[:3])
        return self._computed(torch.ops.isobit.seeded_multinomial.default, seeded, {})

    def _without_a_program(self, op: Any, args: Sequence[Any], kwargs: _Keywords) -> Any:
        tensors = list(tensors_in([*args, *kwargs.values()]))
        device = device_of(tensors, kwargs)
        if device.type == "meta":
            return op(*args, **kwargs)
        # What is wrong after a failed check must not leave the GPU, or change a tensor.
        if not all(tensor.is_cpu for tensor in tensors):
            await_checks()
        return Eager(self, self.settings.ordering).run(op, args, kwargs, tensors, device)

    def _refuse_unless_allowed(self, op: Any, reason: str) -> None:
        if self.settings.allows(op):
            return
        if self.settings.on_refusal is None:
            raise UnsupportedOpError(
                f"{op} is outside isobit's guarantee: {reason}. To let PyTorch run it, with bits that may differ "
                f"between devices, pass allow=['{name_of(op)}']"
            ) from None
        self.settings.on_refusal(op, reason)


@functools.cache
def _kind_of(op: Any) -> _Kind:
    """The cache keeps the op alive, and so its id."""
    return _KINDS.setdefault(id(op), _classified(op))


def _classified(op: Any) -> _Kind:
    if isinstance(op, torch._ops.HigherOrderOperator):
        return _Kind.HIGHER_ORDER
    if op.overloadpacket in _READ:
        return _Kind.READING
    if op.namespace in ("prim", "profiler") or op.overloadpacket in _DESCRIBE:
        return _Kind.DESCRIBING
    if op in (aten.resize_.default, aten.resize_as_.default):
        return _Kind.RESIZE
    if op is aten.multinomial.default:
        return _Kind.SAMPLING
    if composites.is_composite(op) and op.overloadpacket not in _FUSED:
        return _Kind.COMPOSITE
    if collectives.is_collective(op):
        return _Kind.COLLECTIVE
    # Libraries also register plain queries as ops, such as their version, and call them as they are imported.
    has_tensors = any("Tensor" in str(each.type) for each in (*op._schema.arguments, *op._schema.returns))
    return _Kind.COMPUTED if has_tensors and not only_views(op) else _Kind.DESCRIBING


def _resized(op: Any, args: Sequence[Any], kwargs: _Keywords) -> torch.Tensor:
    """The memory that a tensor gains is zero, like that of `torch.empty`."""
    storage = args[0].untyped_storage()
    before = storage.nbytes()
    result = op(*args, **kwargs)
    if storage.nbytes() > before:
        torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)[before:].zero_()
    return result
