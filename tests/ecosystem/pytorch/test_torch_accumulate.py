"""`accumulate` gives `sum` over the micro-batches, on any ranks."""

import contextlib
import functools
import itertools
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import train_ddp
from oracles import orders
from support.sources import examples_in
from tensors import assert_same
from test_torch_collectives import as_on_nccl, modelled
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import isobit.torch
from isobit.torch import accumulate
from isobit.torch._ranks import link
from isobit.torch._ranks.dealing import Dealing
from isobit.torch._ranks.subtrees import Forest, Subtree, root

pytestmark = pytest.mark.usefixtures("afresh")


class Model(torch.nn.Module):
    """It has tied weights, dropout under a checkpoint, a batch norm, a layer for some batches, and one for none."""

    def __init__(self, is_reentrant=False):
        super().__init__()
        self.is_reentrant = is_reentrant
        self.first, self.last, self.rare, self.never = (torch.nn.Linear(10, 10) for _ in range(4))
        self.last.weight = self.first.weight
        self.middle = torch.nn.Sequential(torch.nn.Linear(10, 10), torch.nn.Dropout(0.3), torch.nn.BatchNorm1d(10))

    def forward(self, number):
        x = torch.randn(4, 10, generator=torch.Generator().manual_seed(number)).to(self.first.weight)
        x = self.first(x).tanh()
        x = checkpoint(self.middle, x, use_reentrant=self.is_reentrant)
        x = self.rare(x) if number % 5 == 3 else x
        return self.last(x).float().square().mean() * 2.0 ** (number % 4)


def new_model(device, dtype=torch.float32, **options):
    torch.manual_seed(0)
    return Model(**options).to(device, dtype)


def whole(x):
    return None if x is None else train_ddp.whole(x).cpu()


def stepped(model, numbers, dealt="blocks"):
    """The second step sends its buckets during the backward pass."""
    for _ in range(2):
        model.zero_grad()
        for number in accumulate(model, numbers, dealt=dealt):
            model(number).backward()
    return [whole(x.grad) for x in model.parameters()], [whole(x) for x in model.buffers()], torch.rand(1)


@functools.cache
def alone(count, dtype=torch.float32):
    with isobit.torch.mode():
        return stepped(new_model("cpu", dtype), range(count))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gradient_is_the_sum_of_the_micro_batches(torch_device, dtype):
    with isobit.torch.mode():
        model, own = new_model(torch_device, dtype), []
        trained = [x for name, x in model.named_parameters() if "never" not in name]
        for number in accumulate(model, range(11)):
            loss = model(number)
            own.append(torch.autograd.grad(loss, trained, retain_graph=True, materialize_grads=True))
            loss.backward()
    assert_same([x.grad for x in trained], [modelled("SUM", each) for each in zip(*own, strict=True)])
    assert model.never.weight.grad is None


def test_any_dealing_gives_the_tree():
    draw = np.random.default_rng(0)
    leaves = (draw.standard_normal((40, 8)) * 2.0 ** draw.integers(-9, 9, (40, 8))).astype(np.float32)
    for way, sends_each_turn, _ in itertools.product(("blocks", "round_robin"), (False, True), range(25)):
        counts = [*draw.integers(0, 6, draw.integers(0, 7)).tolist(), int(draw.integers(1, 9))]
        dealing, received = Dealing(counts, way, sends_each_turn), Forest()
        for sending in range(dealing.sendings):
            subtrees = [each for own in dealing.subtrees_in(sending) for each in own]
            rows = [orders.total(leaves[start : start + size], 0)[0] for start, size in subtrees]
            received.add_rows(subtrees, torch.from_numpy(np.stack(rows)))
        assert_same(root(received.take_all()), torch.from_numpy(orders.total(leaves[: sum(counts)], 0)[0]))


@pytest.mark.parametrize(("start", "count"), [(0, 100), (37, 100), (1, 126)])
def test_a_stretch_of_leaves_takes_few_copies(start, count):
    forest, leaves, held = Forest(), [], []
    for number in range(start, start + count):
        leaves.append(weakref.ref(leaf := torch.ones(3)))
        forest.add(Subtree(number, 1), leaf)
        del leaf
        held.append(sum(each() is not None for each in leaves))
    assert max(held) <= (2 if start else 1) * np.log2(count + 1)


def own_numbers(counts, dealt, group=None):
    return Dealing(counts, dealt, False).numbers[dist.get_rank(group)]


def with_ddp(device, counts, dealt, dtype, options):
    model = DistributedDataParallel(new_model(device, dtype), bucket_cap_mb=2e-4, **options)
    return stepped(model, own_numbers(counts, dealt), dealt)


@pytest.mark.parametrize(
    ("counts", "dealt", "dtype", "options", "through"),
    [
        ([4, 4, 4], "blocks", torch.float32, {"find_unused_parameters": True}, ()),
        ([2] * 6, "round_robin", torch.float32, {"gradient_as_bucket_view": True}, ()),
        ([0, 3, 7, 2], "blocks", torch.bfloat16, {"static_graph": True}, ()),
        ([5, 0, 7], "round_robin", torch.bfloat16, {}, ()),
        ([1, 6, 5], "blocks", torch.float32, {}, (as_on_nccl,)),
        ([3, 3, 2, 4], "round_robin", torch.float32, {}, (as_on_nccl,)),
    ],
)
def test_ddp_has_the_bits_of_one_rank(pool, counts, dealt, dtype, options, through):
    for results in pool.run(len(counts), *through, with_ddp, pool.device, counts, dealt, dtype, options):
        assert_same(results, alone(12, dtype))


def test_the_numbers_are_those_of_slices():
    assert Dealing([3, 2, 2], "round_robin", False).numbers == [list(range(7))[rank::3] for rank in range(3)]
    assert Dealing([1, 0, 3], "blocks", False).numbers == [[0], [], [1, 2, 3]]


def in_a_subgroup():
    group = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        return None
    model = DistributedDataParallel(new_model("cpu", is_reentrant=True), process_group=group)
    return stepped(model, own_numbers([6, 6], "blocks", group))


def test_a_subgroup_takes_reentrant_checkpoints(cpu_pool):
    assert_same(cpu_pool.run(3, in_a_subgroup)[1:], [alone(12)] * 2)


def with_fsdp(device, shape, counts, dealt):
    if len(shape) == 1:
        mesh = dist.DeviceMesh.from_group(dist.group.WORLD, device)
    else:
        mesh = dist.init_device_mesh(device, shape, mesh_dim_names=("replicas", "shards"))
    model = new_model(device)
    by_columns = (lambda x: Shard(x.ndim - 1)) if 10 % shape[-1] == 0 else None
    fully_shard(model.middle, mesh=mesh, shard_placement_fn=by_columns)
    fully_shard(model, mesh=mesh)
    return stepped(model, own_numbers(counts, dealt), dealt)


@pytest.mark.parametrize(
    ("shape", "counts", "dealt", "through"),
    [
        ((3,), [4, 4, 4], "blocks", ()),
        ((6,), [2] * 6, "round_robin", ()),
        ((2, 2), [3, 0, 5, 4], "round_robin", ()),
        ((3,), [2, 7, 3], "blocks", (as_on_nccl,)),
    ],
)
def test_fsdp_has_the_bits_of_one_rank(pool, shape, counts, dealt, through):
    for results in pool.run(len(counts), *through, with_fsdp, pool.device, shape, counts, dealt):
        assert_same(results, alone(12))


def layers(device):
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(10, 10) for _ in range(3))).to(device)


def batch(number):
    return torch.randn(4, 10, generator=torch.Generator().manual_seed(number))


def sharded_layers(**options):
    model, mesh = layers("cpu"), dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh, **options)
    return model


def fsdp_unchanged_and_in_bfloat16():
    model = sharded_layers()
    model(batch(dist.get_rank())).square().sum().backward()
    mixed = sharded_layers(mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    for number in accumulate(mixed, [dist.get_rank()]):
        mixed(batch(number)).square().sum().backward()
    return [[whole(x.grad) for x in each.parameters()] for each in (model, mixed)]


def test_unchanged_fsdp_takes_the_mean_in_rank_order_and_mixed_precision_keeps_float32(cpu_pool):
    with isobit.torch.mode():
        own = []
        for dtype in (torch.float32, torch.bfloat16):
            model = layers("cpu").to(dtype)
            losses = [model(batch(number).to(dtype)).square().sum() for number in range(3)]
            own.append(list(zip(*(torch.autograd.grad(loss, model.parameters()) for loss in losses), strict=True)))
    expected = [modelled("AVG", x) for x in own[0]], [modelled("SUM", [each.float() for each in x]) for x in own[1]]
    assert_same(cpu_pool.run(3, fsdp_unchanged_and_in_bfloat16), [expected] * 3)


def events_of_a_backward_pass(way):
    """In their order: each sum that starts, and the first layer's gradient, which is the pass's last."""
    torch.manual_seed(0)
    inner = torch.nn.Sequential(*(torch.nn.Linear(600, 600, bias=False) for _ in range(3)))
    if "fsdp" in way:
        mesh = dist.init_device_mesh("cpu", (2,))
        model = [fully_shard(module, mesh=mesh) for module in (*inner, inner)][-1]
    else:
        model = DistributedDataParallel(inner, bucket_cap_mb=1)
    model, events, start = torch.compile(model) if "compiled" in way else model, [], link.ThreadLink.start

    def noting(self, head, job, tensors, is_async):
        events.append("sum" if is_async else "wait")
        return start(self, head, job, tensors, is_async)

    for _ in range(2):
        model.zero_grad()
        x = torch.randn(2, 600, generator=torch.Generator().manual_seed(dist.get_rank())).requires_grad_()
        x.register_hook(lambda _: events.append("end"))
        for _ in accumulate(model, [0]) if "accumulate" in way else [0]:
            loss = model(x).square().sum()
            events.clear()
            with mock.patch.object(link.ThreadLink, "start", noting):
                loss.backward()
    return events[: events.index("end")], isobit.torch.digest([whole(x.grad) for x in model.parameters()])


def test_sums_overlap_the_backward_pass(cpu_pool):
    accumulating = [f"{wrapper}, accumulate, {how}" for wrapper in ("ddp", "fsdp") for how in ("mode", "compiled")]
    for ways in (["ddp", "ddp, compiled"], accumulating):
        results = [cpu_pool.run(2, events_of_a_backward_pass, way)[0] for way in ways]
        assert all(events[:2] == ["sum", "sum"] and "wait" not in events for events, _ in results), results
        assert len({digest for _, digest in results}) == 1


def second_passes():
    model, late = DistributedDataParallel(layers("cpu")), DistributedDataParallel(layers("cpu"))
    for _ in range(2):
        model.zero_grad()
        for number in accumulate(model, [dist.get_rank()]):
            model(batch(number)).sum().backward()
            dist.all_reduce(torch.ones(1))
            model(batch(number + 2)).sum().backward()
    for number in accumulate(late, [0]):
        late(batch(number)).sum().backward()
    with pytest.raises(RuntimeError, match="second backward pass"), contextlib.closing(accumulate(late, [0])) as loop:
        for number in loop:
            late(batch(number)).sum().backward()
            late(batch(number)).sum().backward()
    model.register_comm_hook(None, lambda _, bucket: None)
    with pytest.raises(ValueError, match="communication hook"):
        accumulate(model, [0])
    return [x.grad for x in model.parameters()]


def test_a_micro_batch_may_have_several_passes_if_the_first_step_had(cpu_pool):
    with isobit.torch.mode():
        model = layers("cpu")
        for number in accumulate(model, range(2)):
            model(batch(number)).sum().backward()
            model(batch(number + 2)).sum().backward()
    assert_same(cpu_pool.run(2, second_passes), [[x.grad for x in model.parameters()]] * 2)


def test_draws_follow_the_seed_and_the_number():
    with isobit.torch.mode():
        model = layers("cpu")
        draws = [[torch.rand(()).item() for _ in accumulate(model, range(3), seed=s)] for s in (1, 1, 2, None, None)]
    assert draws[0] == draws[1] and len({x for each in draws for x in each}) == 12


def test_it_adds_to_a_gradient_that_is_there_and_keeps_a_wider_dtype():
    with isobit.torch.mode():
        weight = (model := torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)).weight
        weight.grad_dtype = torch.float32
        weight.grad = torch.full((1, 1), 0.5)
        for factor in accumulate(model, [256, 1]):
            (weight * factor).sum().backward()
        list(accumulate(model, []))
    assert weight.grad.item() == 257.5


def test_gradients_have_their_parameters_layouts():
    with isobit.torch.mode():
        model = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        model.scale, model.none = torch.nn.Parameter(torch.tensor(0.7)), torch.nn.Parameter(torch.ones(0))
        trained, x = [model.weight, model.scale], torch.randn(2, 3, 5, 5)
        expected = torch.autograd.grad((model(x) * model.scale).sum(), trained)
        for _ in accumulate(model, range(2)):
            (model(x) * model.scale).sum().backward()
    assert_same([each.grad for each in trained], [2 * each for each in expected])
    assert model.weight.grad.stride() == model.weight.stride()


def test_a_loop_that_is_left_early_stops_the_optimizer():
    with isobit.torch.mode():
        model = layers("cpu")
        optimizer = torch.optim.SGD(model.parameters())
        for _, number in zip(range(2), accumulate(model, range(2)), strict=False):
            model(batch(number)).sum().backward()
        with pytest.raises(RuntimeError, match="set when the loop ends"):
            optimizer.step()
        for number in accumulate(model, range(2)):
            model(batch(number)).sum().backward()
        optimizer.step()


def test_earlier_gradients_do_not_hide_a_loop_that_is_left_early():
    with isobit.torch.mode():
        model = layers("cpu")
        optimizer = torch.optim.SGD(model.parameters())
        model(batch(0)).sum().backward()
        optimizer.zero_grad(set_to_none=False)
        for number in accumulate(model, range(2)):
            model(batch(number)).sum().backward()
            break
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        with pytest.raises(RuntimeError, match="set when the loop ends"):
            optimizer.step()
        model(batch(0)).sum().backward()
        optimizer.step()


def test_bad_arguments_are_named():
    model = layers("cpu")
    with pytest.raises(RuntimeError, match="needs the mode"):
        accumulate(model, [0])
    with isobit.torch.mode():
        with pytest.raises(TypeError, match="is the model, not a list"):
            accumulate([0], [0])
        with pytest.raises(ValueError, match="not 'cyclic'"):
            accumulate(model, [0], dealt="cyclic")
        with pytest.raises(RuntimeError, match="still in another loop"):
            for _ in accumulate(model, [0]):
                list(accumulate(model, [0]))
        with pytest.raises(ValueError, match="no parameter"):
            accumulate(torch.nn.Tanh(), [0])


def test_the_manuals_example_takes_a_step():
    exec(examples_in("docs/training.md")[0], names := {})
    assert len(names["optimizer"].state) == 4
