"""Takes the micro-batches' gradients from a model that FSDP2 has sharded, before FSDP2 would reduce them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._patching import patches, when_imported
from .buckets import Bucket, Slot

# For each of FSDP2's groups of parameters that is in a step, what takes its gradients.
_TAKERS: dict[Any, Callable[[], None]] = {}
# By the id of a group's list of parameters, what must be called before they are gathered.
_ANNOUNCERS: dict[int, Callable[[], None]] = {}


def states_in(model: torch.nn.Module) -> list[Any]:
    """FSDP2's. The outermost comes first."""
    return list(dict.fromkeys(each._get_fsdp_state() for each in model.modules() if hasattr(each, "_get_fsdp_state")))


class FullySharded:
    """Each of FSDP2's groups of parameters is a bucket."""

    is_sharded = True
    is_new = False
    has_had_several_passes = False

    def __init__(self, states: list[Any]) -> None:
        for state in states:
            state._lazy_init()
        groups = {state._fsdp_param_group: state._is_root for state in states if state._fsdp_param_group}
        trained = {
            group: [x for x in group.fsdp_params if x.sharded_param.requires_grad and x.sharded_param.numel()]
            for group in groups
        }
        trained = {group: members for group, members in trained.items() if members}
        if len({(each.mesh_info.mesh, each.mesh_info.shard_mesh_dim) for each in trained}) > 1:
            raise ValueError(
                "isobit.torch.accumulate: the model's parts are sharded over several meshes; give them one"
            )
        if any(each._all_reduce_hook for each in trained):
            raise ValueError("isobit.torch.accumulate sums the gradients itself, so it would skip the all-reduce hook")
        self.group: Any
        self.group, shards = _ranks_of(next(iter(trained)).mesh_info) if trained else (None, [0])
        self._parts = [(group, members, _bucket(members, group.device, shards)) for group, members in trained.items()]
        self._groups = list(groups)
        self._roots = {group for group, is_root in groups.items() if is_root}
        self.buckets = [bucket for *_, bucket in reversed(self._parts)]
        self._closed: set[Bucket] = set()

    def learn(self, has_had_several_passes: bool) -> None:
        pass

    @contextlib.contextmanager
    def hooked(self, close: Callable[[Bucket], None]) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for group, members, bucket in self._parts:
                _TAKERS[group] = functools.partial(self._take, close, group, members, bucket)
                undo.callback(_TAKERS.pop, group)
            yield

    @contextlib.contextmanager
    def announcing(self, announce: Callable[[int], None]) -> Iterator[None]:
        """It calls `announce` with the number of each group of weights that is about to be gathered."""
        if any(each._use_post_forward_mesh for each in self._groups):
            raise ValueError(
                "isobit.torch.accumulate: with a number for reshard_after_forward, each pass needs all ranks; "
                "give each rank as many micro-batches, or pass a bool"
            )
        with contextlib.ExitStack() as undo:
            for number, group in enumerate(self._groups):
                _ANNOUNCERS[id(group.fsdp_params)] = functools.partial(announce, number)
                undo.callback(_ANNOUNCERS.pop, id(group.fsdp_params))
                # All ranks must start the next step alike.
                undo.callback(group._to_sharded)
            yield

    def join_gathering(self, number: int) -> None:
        group = self._groups[number]
        group.unshard()
        group.wait_for_unshard()
        group._to_sharded()

    def end_micro_batch(self) -> None:
        self._closed.clear()

    def _take(self, close: Callable[[Bucket], None], group: Any, members: list[Any], bucket: Bucket) -> None:
        for index, member in enumerate(members):
            if hasattr(member, "_unsharded_param") and member.unsharded_param.grad is not None:
                bucket.take(index, member.unsharded_grad_data)
                member.unsharded_param.grad = None
        # The root's parameters are used first and last, so its gradients may come in several parts.
        if not bucket.gradients or group in self._roots:
            return
        if bucket in self._closed:
            raise RuntimeError(
                f"isobit.torch.accumulate: {group._module_fqn} has a second gradient for one micro-batch, but its "
                "first has been sent. Add the losses and call backward once, and give checkpoints use_reentrant=False"
            )
        self._closed.add(bucket)
        close(bucket)


def _ranks_of(info: Any) -> tuple[Any, list[int]]:
    """The group of all ranks that share the micro-batches, and the number of each one's shard."""
    mesh = info.mesh
    group = mesh.get_group() if mesh.ndim == 1 else mesh._flatten().get_group()
    rows = mesh.mesh[None] if info.shard_mesh_dim is None else mesh.mesh.movedim(info.shard_mesh_dim, 0)
    shard_of = {rank: shard for shard, row in enumerate(rows.reshape(len(rows), -1).tolist()) for rank in row}
    return group, [shard_of[rank] for rank in dist.get_process_group_ranks(group)]


def _bucket(members: list[Any], device: torch.device, shards: list[int]) -> Bucket:
    slots = [
        Slot(x.sharded_param, x._orig_size, x.fsdp_placement.dim, functools.partial(_as_gradient, x)) for x in members
    ]
    return Bucket(slots, members[0].param_dtype or members[0].orig_dtype, device, shards)


def _as_gradient(member: Any, flat: Tensor) -> Tensor:
    shard = flat[: member.sharded_size.numel()].view(member.sharded_size)
    return member.to_sharded_dtensor(shard.cpu() if member.offload_to_cpu else shard)


def _patch(module: ModuleType) -> None:
    @patches(module.FSDPParamGroup, "post_backward")
    def post_backward(run: Callable[..., None], group: Any, *args: Any) -> None:
        if group in _TAKERS:
            _TAKERS[group]()
        run(group, *args)

    @patches(module, "foreach_all_gather")
    def gather(run: Callable[..., Any], members: list[Any], *args: Any) -> Any:
        if id(members) in _ANNOUNCERS:
            _ANNOUNCERS[id(members)]()
        return run(members, *args)


when_imported("torch.distributed.fsdp._fully_shard._fsdp_param_group", _patch)
