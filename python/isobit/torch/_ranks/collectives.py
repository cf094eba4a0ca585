"""What the mode does with the ops of `torch.distributed`. isobit computes those that combine floats.

Every way to call a collective, from Python or from C++, ends in an op of the namespace `c10d`.
"""

import contextlib
import datetime
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._execution.errors import await_checks
from .._patching import patches
from .._settings import UnsupportedOpError
from .._tensors import Geometry, is_misaligned, to_device, to_dtype
from . import sums
from .link import Head, Link, Outcome, ThreadLink, link_of

_Kind = dist.ReduceOp.RedOpType
_REDUCTIONS = {
    _Kind.SUM: "sum",
    _Kind.PREMUL_SUM: "sum",
    _Kind.AVG: "mean",
    _Kind.PRODUCT: "prod",
    _Kind.MIN: "min",
    _Kind.MAX: "max",
}
# The method of `ProcessGroup` for each op that reduces.
_METHODS = {
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "_reduce_scatter_base",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_tensor_coalesced",
}
_MOVING = (
    "_allgather_base_ allgather_ allgather_coalesced_ allgather_into_tensor_coalesced_ alltoall_ alltoall_base_ "
    "barrier broadcast_ gather_ monitored_barrier_ recv_ recv_any_source_ scatter_ send"
)
# These call the ops of `c10d`.
_FUNCTIONAL = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")
_OUTCOMES: "weakref.WeakKeyDictionary[Any, Outcome]" = weakref.WeakKeyDictionary()


class _Caller(threading.local):
    """What an op of `c10d` cannot tell from its arguments."""

    # Those of the method that Python has called.
    arguments: Sequence[Any] = ()
    # It keeps the Python object of the work alive, so that the method returns that very object.
    work: Any = None
    is_functional = False


_CALLER = _Caller()


def is_collective(op: Any) -> bool:
    """FSDP's copies into its buffers, and out of them, count too."""
    return op.namespace in ("c10d", "fsdp", *_FUNCTIONAL)


def run(mode: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = op.overloadpacket.__name__
    if op.namespace in _FUNCTIONAL:
        with mode, _functional_call():
            return op._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    # What is wrong after a failed check must not reach another rank.
    await_checks()
    if name in _METHODS:
        return _reduce(mode, op, args, kwargs)
    if op.namespace == "c10d" and name not in _MOVING.split():
        raise UnsupportedOpError(f"isobit has no {op}")
    if name == "chunk_cat" and any(x.dtype != kwargs["out"].dtype for x in args[0]):
        with mode:
            return torch._chunk_cat(*args, **kwargs)
    return op(*args, **kwargs)


@contextlib.contextmanager
def _functional_call() -> Iterator[None]:
    before, _CALLER.is_functional = _CALLER.is_functional, True
    try:
        yield
    finally:
        _CALLER.is_functional = before


def _reduce(mode: Any, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = op.overloadpacket.__name__
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    kind, scatters = _Kind(given["reduce_op"].op()), "scatter" in name
    targets = [args[0]] if isinstance(args[0], Tensor) else list(args[0])
    # Integers and bools are exact in any order. PyTorch refuses the bitwise ops for the others.
    if kind not in _REDUCTIONS or not any(x.is_floating_point() or x.is_complex() for x in targets):
        return op(*args, **kwargs)
    if len(targets) > 1 and "coalesced" not in name:
        raise UnsupportedOpError("isobit takes one tensor from each rank")
    if targets[0].is_meta:
        return op(*args, **kwargs)
    link = link_of(dist.ProcessGroup.unbox(given["process_group"]), targets[0].device)
    sources = _sources(name, args[1], targets, link) if scatters else [[x] for x in targets]
    if kind == _Kind.PREMUL_SUM:
        with mode, torch.no_grad():
            sources = [[x * _factor() for x in each] for each in sources]
    tensors = [*targets, *(x for each in sources for x in each)]
    _require_plain(name, tensors)
    root = given.get("root_rank")
    if root is not None and not 0 <= root < link.size:
        raise ValueError(f"reduce: the group has {link.size} ranks, so none is rank {root}")

    def job() -> list[Tensor]:
        for target, source in zip(targets, sources, strict=True):
            if scatters:
                _scatter_into(link, _REDUCTIONS[kind], source, target)
            else:
                _reduce_into(link, _REDUCTIONS[kind], source[0], target, root)
        return targets

    sizes = " and ".join(f"{each[0].dtype} {[x.numel() for x in each]}" for each in sources)
    call = f"{name.strip('_')} with {kind.name} on {sizes}" + ("" if root is None else f" for rank {root}")
    # A functional collective waits in C++, where the error of a link's thread would be lost.
    is_async = given.get("async_op", True) and not (_CALLER.is_functional and isinstance(link, ThreadLink))
    work = _as_work(link.start(Head(mode.settings.ordering, call), job, tensors, is_async))
    return (args[0], work) if len(op._schema.returns) == 2 else work


def _sources(name: str, given: Any, targets: list[Tensor], link: Link) -> list[list[Tensor]]:
    """For each result of a reduce-scatter: a tensor for each rank, or one that holds them all."""
    sources = [
        list(each) if name == "reduce_scatter_" else [each]
        for each in ([given] if isinstance(given, Tensor) else given)
    ]
    if len(sources) != len(targets):
        raise ValueError(f"{name.strip('_')}: there are {len(sources)} inputs for {len(targets)} outputs")
    for target, source in zip(targets, sources, strict=True):
        sizes = [x.numel() for x in source]
        if name == "reduce_scatter_":
            fits = len(sizes) == link.size and sizes[link.rank] == target.numel()
        else:
            fits = sizes[0] == target.numel() * link.size
        if not fits or any(x.dtype != target.dtype for x in source):
            raise RuntimeError(
                f"{name.strip('_')}: the input needs a shard for each of {link.size} ranks, and this rank's must be as "
                f"the output is: {target.numel()} of {target.dtype}. It has {sizes} of {[x.dtype for x in source]}"
            )
    return sources


def _require_plain(name: str, tensors: list[Tensor]) -> None:
    to_device(tensors[0].device)
    for x in tensors:
        to_dtype(Geometry.of(x).dtype)
        if x.device != tensors[0].device:
            raise RuntimeError(f"{name.strip('_')}: expected all tensors on {tensors[0].device}; one is on {x.device}")


def _factor() -> Any:
    for each in _CALLER.arguments:
        if isinstance(op := getattr(each, "reduceOp", each), dist.ReduceOp):
            factor = op.__getstate__()[1]
            return factor.reshape(()) if isinstance(factor, Tensor) else factor
    raise UnsupportedOpError("isobit can read the factor of PREMUL_SUM only if Python calls the group")


def _vector(x: Tensor) -> Tensor:
    """It shares the memory of a contiguous and aligned tensor."""
    return (x.clone() if is_misaligned(x) else x).resolve_conj().resolve_neg().contiguous().view(-1)


def _reduce_into(link: Link, reduction: str, source: Tensor, target: Tensor, root: int | None) -> None:
    vector = _vector(source)
    sums.all_reduce(link, reduction, vector, root)
    if vector.data_ptr() != target.data_ptr() and root in (None, link.rank):
        target.copy_(vector.view(target.shape))


def _scatter_into(link: Link, reduction: str, source: list[Tensor], target: Tensor) -> None:
    shards = list(map(_vector, source)) if len(source) == link.size else _vector(source[0]).tensor_split(link.size)
    vector = _vector(target)
    sums.reduce_scatter(link, reduction, shards, vector)
    if vector.data_ptr() != target.data_ptr():
        target.copy_(vector.view(target.shape))


def _as_work(outcome: Outcome) -> Any:
    work = torch._C._distributed_c10d._create_work_from_future(outcome.future)
    if _CALLER.arguments:
        _OUTCOMES[work], _CALLER.work = outcome, work
    return work.boxed()


def _call_method(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    before, _CALLER.arguments = _CALLER.arguments, (*args, *kwargs.values())
    try:
        return method(*args, **kwargs)
    finally:
        _CALLER.arguments, _CALLER.work = before, None


for _method in _METHODS.values():
    patches(dist.ProcessGroup, _method)(_call_method)


@patches(dist.Work, "wait")
def _wait(wait: Callable[..., bool], work: Any, timeout: datetime.timedelta = datetime.timedelta()) -> bool:
    """PyTorch's work for a future takes no timeout, and hides the future's error."""
    if (outcome := _OUTCOMES.get(work)) is None:
        return wait(work, timeout)
    if timeout and not outcome.has_ended.wait(timeout.total_seconds()):
        raise RuntimeError(f"Operation timed out after {timeout}")
    outcome.future.wait()
    return True
