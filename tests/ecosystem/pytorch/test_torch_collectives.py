"""Collectives in the mode, on ranks that are processes of this machine."""

import datetime
import os
import time
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from oracles import orders
from oracles.reference import quiet
from support.devices import HAS_CUDA
from tensors import as_array, assert_same, scores
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import isobit as ib
import isobit.torch
from isobit.torch._ranks import link, sums

Op = dist.ReduceOp
MODELS = {
    "SUM": orders.in_float32_or_more(lambda x, axis: orders.total(x, axis).squeeze(axis)),
    "AVG": orders.mean,
    "PRODUCT": orders.prod,
    "MIN": lambda x, axis: orders.extreme(x, axis, greatest=False),
    "MAX": lambda x, axis: orders.extreme(x, axis, greatest=True),
}


def values_of(rank, size, dtype=torch.float32):
    """Of many magnitudes, so that every order has other bits. The first few are zeros, NaN and infinities."""
    draw = np.random.default_rng([rank, size])
    x = draw.standard_normal(size) * 2.0 ** draw.integers(-6, 6, size)
    x[:12] = draw.choice([0.0, -0.0, 0.0, -0.0, 0.0, -0.0, np.nan, np.inf], 12)[:size]
    return torch.from_numpy(x).to(dtype)


def modelled(name, tensors):
    return torch.from_dlpack(ib.asarray(quiet(MODELS[name])(np.stack([np.asarray(as_array(x)) for x in tensors]), 0)))


def all_reduced(device, cases):
    results = [values_of(dist.get_rank(), size, dtype).to(device) for _, size, dtype in cases]
    works = [dist.all_reduce(x, getattr(Op, name), async_op=True) for x, (name, *_) in zip(results, cases, strict=True)]
    for work in works:
        assert work.wait(datetime.timedelta(seconds=100)) and work.is_completed()
    return [x.cpu() for x in results]


@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_an_all_reduce_is_the_reduction_of_the_ranks_values(pool, ranks):
    cases = [(name, 1001, dtype) for name in MODELS for dtype in (torch.float32, torch.bfloat16)]
    cases += [("SUM", size, torch.float64) for size in (0, 2)]
    expected = [modelled(name, [values_of(i, size, dtype) for i in range(ranks)]) for name, size, dtype in cases]
    for results in pool.run(ranks, all_reduced, pool.device, cases):
        assert_same(results, expected)


@pytest.mark.parametrize("ranks", [8, 9, 21])
@pytest.mark.parametrize("name", ["SUM", "AVG"])
def test_few_ranks_and_many_have_one_order(ranks, name):
    values = [values_of(rank, 100, torch.float16) for rank in range(ranks)]
    rows, own = as_array(torch.stack([*values[:5], torch.ones(100).half(), *values[6:]])), as_array(values[5])
    result = sums._reduced({"SUM": "sum", "AVG": "mean"}[name], 5, rows, own)
    assert_same(torch.from_dlpack(result), modelled(name, values))


def every_form(device, size):
    """Each result is the sum of the ranks' values, or this rank's shard of it."""
    rank, ranks, world = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
    x = values_of(rank, size).to(device)
    whole = {name: x.clone() for name in ("plain", "coalesced", "managed", "future", "complex", "inference")}
    dist.all_reduce(whole["plain"])
    dist.all_reduce_coalesced([x[:5].clone(), whole["coalesced"]])
    with dist._coalescing_manager(device=torch.device(device) if dist.get_backend() == "nccl" else None):
        dist.all_reduce(whole["managed"])
    (whole["future"],) = dist.all_reduce(whole["future"], async_op=True).get_future().wait()
    dist.all_reduce(torch.view_as_complex(whole["complex"].view(-1, 2)))
    with torch.inference_mode():
        whole["inference"] = x.clone()
        dist.all_reduce(whole["inference"], async_op=True).wait()
    # Each rank has other strides.
    whole["strided"] = x[:, None].repeat(1, rank + 1)[:, 0]
    dist.all_reduce(whole["strided"])
    whole["functional"] = functional.all_reduce(x, "sum", world) * 1
    whole["functional, coalesced"] = [each.wait() for each in functional.all_reduce_coalesced([x, x], "sum", world)][1]
    whole["compiled"] = torch.compile(lambda x: functional.all_reduce(x * 1, "sum", world) * 1, fullgraph=True)(x)
    for root in range(ranks):
        dist.reduce(at_root := x.clone(), root)
        whole.update({"reduce": at_root} if root == rank else {})
        assert root == rank or isobit.torch.digest(at_root) == isobit.torch.digest(x)

    shards = {name: x.new_empty(size // ranks) for name in ("list", "tensor", "managed")}
    dist.reduce_scatter(shards["list"], list(x.chunk(ranks)))
    dist.reduce_scatter_tensor(shards["tensor"], x, async_op=True).wait()
    with dist._coalescing_manager(async_ops=True) as manager:
        dist.reduce_scatter_tensor(shards["managed"], x)
    manager.wait()
    shards["in place"] = (own := x.clone()).chunk(ranks)[rank]
    dist.reduce_scatter_tensor(shards["in place"], own)
    shards["functional"] = functional.reduce_scatter_tensor(x, "sum", 0, world).wait()

    scaled = [x.clone(), x.clone()]
    dist.all_reduce(scaled[0], dist._make_nccl_premul_sum(0.3 + rank))
    dist.all_reduce(scaled[1], dist._make_nccl_premul_sum(torch.tensor([0.3 + rank], device=device)))
    return [[x.cpu() for x in each] for each in (whole.values(), shards.values(), scaled)]


def every_form_in_pieces(device, size):
    with mock.patch.object(link.link_of(dist.group.WORLD, torch.device(device)), "piece_bytes", 1):
        return every_form(device, size)


def all_to_all_by_messages(incoming, outgoing, group):
    rank, arrivals = group.rank(), [x.cpu() for x in incoming]
    peers = [peer for peer in range(group.size()) if peer != rank]
    works = [group.recv([arrivals[peer]], peer, 0) for peer in peers if len(arrivals[peer])]
    works += [group.send([outgoing[peer].cpu()], peer, 0) for peer in peers if len(outgoing[peer])]
    for work in works:
        work.wait()
    arrivals[rank] = outgoing[rank]
    for target, source in zip(incoming, arrivals, strict=True):
        target.copy_(source)


def as_on_nccl(function, *args):
    """NCCL refuses ranks that share a GPU, so gloo stands in for its one call."""
    link._LINKS[dist.group.WORLD] = {"gloo": link.StreamLink(dist.group.WORLD)}
    with mock.patch.object(dist, "all_to_all", all_to_all_by_messages):
        return function(*args)


def assert_every_form_is_the_sum(results, size):
    values = [values_of(rank, size) for rank in range(len(results))]
    total, scaled = modelled("SUM", values), modelled("SUM", [x * (0.3 + rank) for rank, x in enumerate(values)])
    for rank, (whole, shards, premultiplied) in enumerate(results):
        assert_same(whole, [total] * 11)
        assert_same(shards, [total.chunk(len(results))[rank]] * 5)
        assert_same(premultiplied, [scaled] * 2)


@pytest.mark.parametrize("through", [(), (as_on_nccl,)], ids=["thread", "stream"])
def test_every_form_of_a_sum_has_one_result(pool, through):
    size = 120_000
    assert_every_form_is_the_sum(pool.run(4, *through, every_form_in_pieces, pool.device, size), size)


@pytest.mark.skipif(not HAS_CUDA, reason="it needs NCCL")
def test_every_form_runs_on_nccl(rank_pools):
    results = rank_pools["cuda"].run(1, every_form_in_pieces, "cuda", 120_000, backend="nccl")
    assert_every_form_is_the_sum(results, 120_000)


def moved_and_counted(device):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    own = torch.full((3,), float(rank), device=device)
    gathered, swapped, first, names = own.new_empty(3 * ranks), torch.empty(3), own.clone(), [None] * ranks
    dist.barrier()
    dist.all_gather_into_tensor(gathered, own)
    dist.all_to_all_single(swapped, own.cpu())
    dist.broadcast(first, 0)
    dist.all_gather_object(names, f"rank {rank}")
    dist.all_reduce(count := torch.tensor(2**40 + rank, device=device))
    passed = own.cpu()
    for work in (dist.isend(own.cpu().clone(), (rank + 1) % ranks), dist.irecv(passed, (rank - 1) % ranks)):
        work.wait()
    return gathered[::3].tolist(), swapped.tolist(), first.tolist(), names[-1], count.item(), passed[0].item()


def test_what_moves_data_or_adds_integers_passes_through(pool):
    for rank, results in enumerate(pool.run(3, moved_and_counted, pool.device)):
        assert results == ([0, 1, 2], [0, 1, 2], [0, 0, 0], "rank 2", 3 * 2**40 + 3, (rank - 1) % 3)


def in_subgroups():
    rank, groups = dist.get_rank(), [dist.new_group(ranks) for ranks in ([0, 2, 3], [1])]
    own, all_ranks = values_of(rank, 500), values_of(rank, 500)
    works = [dist.all_reduce(own, group=groups[rank == 1], async_op=True), dist.all_reduce(all_ranks, async_op=True)]
    for work in works:
        work.wait()
    return own, all_ranks


def test_a_subgroup_sums_its_own_ranks(cpu_pool):
    for rank, results in enumerate(cpu_pool.run(4, in_subgroups)):
        members = [[1] if rank == 1 else [0, 2, 3], range(4)]
        assert_same(results, [modelled("SUM", [values_of(i, 500) for i in each]) for each in members])


def refusals():
    x = torch.ones(4)
    with pytest.raises(isobit.torch.UnsupportedOpError, match=r"allreduce_.*float8.*allow="):
        dist.all_reduce(torch.from_numpy(np.ones(4, np.uint8)).view(torch.float8_e4m3fn))
    with pytest.raises(RuntimeError, match="a shard for each of 2 ranks"):
        dist.reduce_scatter_tensor(x[:3].clone(), x)
    with pytest.raises(RuntimeError, match=r"disagree.*float32 \[4\].*float32 \[3\]"):
        dist.all_reduce(x[dist.get_rank() :])
    with pytest.raises(RuntimeError, match=r"disagree.*SUM.*MAX"):
        functional.all_reduce(x, ["sum", "max"][dist.get_rank()], dist.group.WORLD)
    dist.all_reduce(x)
    return x.tolist()


def test_a_bad_call_raises_and_the_group_goes_on(cpu_pool):
    assert cpu_pool.run(2, refusals) == [[2.0] * 4] * 2


def small_model(device):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(40, 40) for _ in range(3)]
    return torch.nn.Sequential(*(each for layer in layers for each in (layer, torch.nn.Tanh()))).to(device)


def input_of(rank, device):
    return torch.randn(8, 40, generator=torch.Generator().manual_seed(rank)).to(device)


def with_one_rank_apart(what):
    model, is_apart = DistributedDataParallel(small_model("cpu")), dist.get_rank() == 2
    release = "0.0.1" if is_apart and what == "release" else ib.__version__
    with (
        mock.patch.object(ib._core, "_version", lambda: release),
        isobit.torch.mode(ordering="hopper" if is_apart and what == "ordering" else "tree"),
    ):
        for call in (
            lambda: dist.all_reduce(torch.ones(3)),
            lambda: dist.all_reduce(torch.ones(3), async_op=True).wait(),
            lambda: list(isobit.torch.accumulate(model, [0])),
            lambda: model(input_of(0, "cpu")).sum().backward(),
        ):
            with pytest.raises(RuntimeError, match=r"disagree.*rank 0 runs.*rank 2 runs.*(0\.0\.1|'hopper')"):
                call()


@pytest.mark.parametrize("through", [(), (as_on_nccl,)], ids=["thread", "stream"])
@pytest.mark.parametrize("what", ["ordering", "release"])
def test_ranks_that_disagree_all_raise(cpu_pool, through, what):
    cpu_pool.run(3, *through, with_one_rank_apart, what)


def ddp_gradients(device, hook, **options):
    model = DistributedDataParallel(small_model(device), **options)
    if hook is not None:
        model.register_comm_hook(None, hook)
    # DDP makes its real buckets after the first pass.
    for _ in range(2):
        model.zero_grad()
        scores(model(input_of(dist.get_rank(), device))).sum().backward()
    return [x.grad.cpu() for x in model.parameters()]


def summing_in_a_callback(_, bucket):
    """The first callback runs in a thread of gloo's, and the second in that of isobit's sums."""

    def summed(_):
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future()

    def averaged(future):
        dist.all_reduce(torch.ones(1, device=bucket.buffer().device), async_op=True).wait()
        return scores(future.value()[0][:, None])

    time.sleep(0.05 * dist.get_rank())
    return dist.barrier(async_op=True).get_future().then(lambda x: summed(x).then(averaged).wait())


def ddp_in_several_ways(device):
    ways = [{}, {"bucket_cap_mb": 1e-3}, {"find_unused_parameters": True}, {"static_graph": True}]
    plain = [ddp_gradients(device, None, **options) for options in ways]
    hooks = [default_hooks.allreduce_hook, summing_in_a_callback] if device == "cpu" else [default_hooks.allreduce_hook]
    return plain, [ddp_gradients(device, hook) for hook in hooks]


def own_gradients(ranks):
    with isobit.torch.mode():
        model = small_model("cpu")
        losses = [scores(model(input_of(rank, "cpu"))).sum() for rank in range(ranks)]
        return list(zip(*(torch.autograd.grad(loss, model.parameters()) for loss in losses), strict=True))


def test_unchanged_ddp_sums_in_rank_order_whatever_its_buckets_and_hooks(pool):
    own = own_gradients(3)
    with isobit.torch.mode():
        expected = [torch.stack([x * (1 / 3) for x in each]).sum(0) for each in own]
        by_hooks = [[(torch.stack(each) / 3).sum(0) for each in own]]
        by_hooks.append([scores(torch.stack(each).sum(0)[..., None]) for each in own])
    for plain, hooked in pool.run(3, ddp_in_several_ways, pool.device):
        assert_same(plain, [expected] * 4)
        assert_same(hooked, by_hooks[: len(hooked)])


def compiled_outside_the_mode():
    from isobit.torch._mode import outside_the_mode

    model = DistributedDataParallel(torch.compile(small_model("cpu"), backend="isobit"))
    x = input_of(dist.get_rank(), "cpu")
    expected = torch.autograd.grad(model.module._orig_mod(x).sum(), model.parameters())
    expected = [functional.all_reduce(each * (1 / 4), "sum", dist.group.WORLD).wait() for each in expected]
    with outside_the_mode():
        model(x).sum().backward()
    assert_same([each.grad for each in model.parameters()], expected)


def test_ddp_around_a_compiled_model_sums_in_order_without_the_mode(cpu_pool):
    cpu_pool.run(4, compiled_outside_the_mode)


def sharded_and_whole(device):
    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    for shape, axis, dtype in [((37, 24), 0, torch.float32), ((2, 35), 0, torch.bfloat16), ((5, 9), 1, torch.float32)]:
        whole = torch.randn(shape, dtype=dtype).to(device)
        sharded = distribute_tensor(whole, mesh, [Shard(axis)], src_data_rank=None)
        for function in (
            torch.linalg.vector_norm,
            lambda x: torch.nn.utils.get_total_norm([x, x * 3]),
            lambda x: torch.nn.utils.get_total_norm([x, x * 3], 1.5),
            torch.compile(lambda x: x.mean(0) + x.sum()),
            lambda x: (torch.manual_seed(1), x.clone().normal_() + torch.rand_like(x))[1],
        ):
            assert_same(function(sharded).full_tensor(), function(whole))


def test_the_sharding_of_a_dtensor_shows_in_no_norm_sum_or_draw(cpu_pool):
    cpu_pool.run(3, sharded_and_whole, "cpu")


def losing_a_rank():
    model = DistributedDataParallel(small_model("cpu"))
    model(input_of(0, "cpu")).sum().backward()
    model(input_of(0, "cpu")).sum().backward()
    if dist.get_rank() == 1:
        os._exit(1)
    if dist.get_rank() == 2:
        dist.all_reduce(torch.ones(3), async_op=True).wait()
    model(input_of(0, "cpu")).sum().backward()


def test_a_rank_that_dies_ends_the_others(cpu_pool):
    first, dead, last = cpu_pool.outcomes(3, losing_a_rank)
    assert dead == "it died"
    for failure in (first, last):
        assert "RuntimeError" in failure and ("by peer" in failure or "Broken pipe" in failure), failure
