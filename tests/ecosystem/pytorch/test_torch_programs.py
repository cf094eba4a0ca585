"""An op or a graph is recorded once, and its launches are then repeated for other tensors and numbers."""

import copy
import gc
import math
import os
import pty
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support.devices import HAS_CUDA
from tensors import assert_same, normal

import isobit as ib
import isobit.torch
from isobit.torch._execution import ops, programs

pytestmark = pytest.mark.usefixtures("afresh")
on_cuda = pytest.mark.skipif(not HAS_CUDA, reason="it needs CUDA")


@pytest.fixture
def recordings(monkeypatch):
    """The names of the programs that are recorded from now on."""
    names, bind = [], programs.Recording.bind

    def noting(recording, function, args, kwargs, name, **options):
        names.append(name)
        return bind(recording, function, args, kwargs, name, **options)

    monkeypatch.setattr(programs.Recording, "bind", noting)
    ops.op_runner.cache_clear()
    return names


def with_no_programs(function, *args):
    """Each op is then recorded at its call, with its numbers as they are."""
    with ib.torch.mode():
        torch._C._get_dispatch_stack_at(0).run_program = lambda *_: NotImplemented
        return function(*args)


def launches(function, *args):
    before = ib.stats().launches
    function(*args)
    return ib.stats().launches - before


WITH_NUMBERS = {
    "mul": lambda x, n: x * n,
    "rsub": lambda x, n: n - x,
    "alpha": lambda x, n: torch.add(x, x.flip(0), alpha=n),
    "in place": lambda x, n: x.clone().addcmul_(x, x, value=n),
    "lerp": lambda x, n: x.lerp(x.flip(0), n),
    "compare": lambda x, n: x > n,
    "fill": lambda x, n: x.masked_fill(x > 0, n),
    "full": lambda x, n: torch.full((3,), n, device=x.device),
    "clamp": lambda x, n: x.clamp(max=n),
    "foreach": lambda x, n: torch._foreach_mul([x, x[1:]], [n, 2 * n]),
}


@pytest.mark.parametrize("name", WITH_NUMBERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_another_number_needs_no_recording(name, dtype, torch_device, recordings):
    x = normal(9).to(torch_device, dtype)
    with ib.torch.mode():
        WITH_NUMBERS[name](x, 0.3)
        recordings.clear()
        results = [WITH_NUMBERS[name](x, n) for n in (0.7, -2.5, 1e-3)]
    assert recordings == []
    assert_same(results, [with_no_programs(WITH_NUMBERS[name], x, n) for n in (0.7, -2.5, 1e-3)])


@pytest.mark.parametrize(
    "function",
    [
        *WITH_NUMBERS.values(),
        lambda x, n: x.abs() ** n,
        lambda x, n: torch.addmm(x[:1] * math.nan, x[None], x[:, None], beta=n),
        lambda x, n: F.leaky_relu(x, n),
        lambda x, n: x.long() + n,
        lambda x, n: torch.arange(4.5, -5, -1 - min(abs(n), 3), device=x.device),
    ],
)
def test_special_numbers_get_their_own_formulas(function, torch_device):
    x = normal(9).to(torch_device)
    for n in (0.3, 1.0, 0.0, -0.0, 2.0, 0.5, 3, 1, 0, 2**40, math.inf, 0.3):
        with ib.torch.mode():
            result = function(x, n)
        assert_same(result, with_no_programs(function, x, n))


def test_a_number_is_checked_at_each_call():
    x = torch.zeros(3, dtype=torch.int8)
    with ib.torch.mode():
        x.fill_(5).fill_(100)
        with pytest.raises(RuntimeError, match="overflow"):
            x.fill_(200)
        x // 2
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            x // 0
    assert x.tolist() == [100] * 3


def test_calls_that_differ_only_in_their_tensors_or_settings_are_told_apart(torch_device):
    x = normal(8, 8).to(torch_device)
    z = torch.complex(x, x.T)
    pairs = [(x, x), (x, x + 1), (x, x.T), (x[:, :4], x[:, 1:5]), (x[:, :4], x[:, 4:]), (x, x.double()), (z, z.conj())]
    with ib.torch.mode():
        results = [(a - b, a @ b.to(a.dtype).T) for a, b in pairs]
    assert_same(results, [with_no_programs(lambda a, b: (a - b, a @ b.to(a.dtype).T), *pair) for pair in pairs])
    with ib.torch.mode():
        assert (x.long() / 2).dtype == torch.float32
        torch.set_default_dtype(torch.float64)
        try:
            assert (x.long() / 2).dtype == torch.float64
        finally:
            torch.set_default_dtype(torch.float32)


def test_shared_memory_is_found_at_each_call(torch_device):
    x, y = (torch.arange(64.0, device=torch_device) for _ in range(2))
    with ib.torch.mode():
        x[16:48].add_(y[:32])
        with pytest.raises(RuntimeError, match="memory location"):
            x[16:48].add_(x[:32])
        x[16::2].copy_(y[:48:2])
        y[16::2].copy_(y[:48:2])
    assert y[16::2].tolist() == list(range(0, 48, 2))


@pytest.mark.parametrize(
    "update",
    [
        lambda x, _: x.add_(x),
        lambda x, _: x.T.mul_(2),
        lambda x, _: x[:, 3].fill_(2),
        lambda x, row: x[1:].copy_(row),
    ],
)
def test_a_write_takes_one_launch(update, any_torch_device):
    x, row = normal(8, 8).to(any_torch_device), torch.ones(8, device=any_torch_device)
    expected = x.clone()
    update(expected, row)
    with ib.torch.mode():
        assert launches(update, x, row) == 1
    assert torch.equal(x, expected)


def test_each_call_draws_anew(torch_device):
    def draws():
        torch.manual_seed(1)
        own = torch.Generator().manual_seed(2)
        return [torch.rand(5, device=torch_device, generator=each) for each in (None, own, None, own)]

    with ib.torch.mode():
        results = draws()
    assert len({tuple(each.tolist()) for each in results}) == 4
    assert_same(results, with_no_programs(draws))


def test_a_graph_updates_a_cache_in_its_own_memory(any_torch_device):
    def decode(cache, position, x):
        cache.index_copy_(0, position, x[None])
        position += 1
        return torch.multinomial((cache @ x).softmax(-1), 1)

    def tokens(step):
        cache = torch.zeros(512, 64, device=any_torch_device)
        position = torch.zeros(1, dtype=torch.int64, device=any_torch_device)
        rows = normal(4, 64).to(any_torch_device)
        with ib.torch.mode(), torch.no_grad():
            torch.manual_seed(0)
            results = [step(cache, position, row) for row in rows[:3]]
            with ib.profile() as profile:
                results.append(step(cache, position, rows[3]))
        moved = sum(kernel.gigabytes_per_second * kernel.total * 1e9 for kernel in profile.kernels)
        return (results, cache, position), moved / cache.nbytes

    compiled, caches_moved = tokens(torch.compile(decode, fullgraph=True))
    assert_same(compiled, tokens(decode)[0])
    assert caches_moved < 2


def test_a_graph_may_exchange_its_inputs(any_torch_device):
    def exchange(a, b, index):
        old = a.clone()
        a.copy_(b.index_fill(0, index, 7))
        b.copy_(old.flip(0) * 2)
        return old, a + b

    def run(step):
        a, b = (normal(40, seed=seed).to(any_torch_device) for seed in (1, 2))
        with ib.torch.mode(), torch.no_grad():
            return [step(a, b, torch.tensor([i], device=a.device)) for i in range(3)], a, b

    assert_same(run(torch.compile(exchange, fullgraph=True)), run(exchange))


def test_a_failed_check_changes_no_input_of_a_graph(torch_device):
    step = torch.compile(lambda total, x, index: total.add_(x[index]), fullgraph=True)
    total, x = torch.zeros(2, device=torch_device), torch.ones(3, device=torch_device)
    with ib.torch.mode(), torch.no_grad():
        step(total, x, torch.tensor([0, 2], device=torch_device))
        with pytest.raises(IndexError, match="3 is out of range"):
            step(total, x, torch.tensor([0, 3], device=torch_device))
    assert total.tolist() == [1, 1]


def test_a_long_graph_is_recorded_whole():
    def steps(x):
        for i in range(700):
            x = (x * 1.01 + i).sin()
        return x

    with ib.torch.mode(), ib.options(jit="never"):
        assert_same(torch.compile(steps, fullgraph=True)(torch.ones(3)), steps(torch.ones(3)))


def test_traces_hold_no_memory(torch_device):
    step = torch.compile(lambda x, w: ((x @ w).softmax(-1) @ w).sum(), backend="isobit", dynamic=True)
    w = normal(64, 64).to(torch_device).requires_grad_()
    gc.collect()
    before = ib.stats()
    for rows in range(500, 504):
        step(normal(rows, 64).to(torch_device), w).backward()
    assert ib.stats().allocated_bytes == before.allocated_bytes


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_decay": 0.1},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
        {"amsgrad": True, "maximize": True, "betas": (0.4, 0.9), "fused": True},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_adam_has_the_bits_of_its_loop(settings, dtype, any_torch_device, recordings):
    def train(params):
        optimizer = torch.optim.Adam(params, **settings)
        for step in range(3):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            for param in params:
                param.grad = torch.full_like(param, step - 0.7) * param.detach()
            count = launches(optimizer.step)
        return params, [list(state.values()) for state in optimizer.state.values()], count

    shapes = [(5, 3), (7,), (), (0,), *[(8, i) for i in range(1, 9)]]
    params = [normal(shape).to(any_torch_device, dtype).requires_grad_() for shape in shapes]
    with ib.torch.mode():
        *results, count = train(copy.deepcopy(params))
    assert recordings.count("Adam") <= 1
    with ib.torch.mode(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(isobit.torch._paths.adam, "step", lambda *_, **__: False)
        assert_same(results, train(params)[:2])
    assert count <= len(shapes)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_adam_steps_twice_for_a_parameter_that_is_listed_twice(torch_device):
    def train():
        param = normal(5).to(torch_device).requires_grad_()
        optimizer = torch.optim.Adam([param, param])
        for _ in range(3):
            param.grad = param.detach().sin()
            optimizer.step()
        return param, list(optimizer.state[param].values())

    with ib.torch.mode(), pytest.MonkeyPatch.context() as patch:
        results = train()
        patch.setattr(isobit.torch._paths.adam, "step", lambda *_, **__: False)
        assert_same(results, train())


def test_adam_refuses_a_parameter_whose_elements_share_memory(torch_device):
    param = torch.nn.Parameter(torch.ones(1, device=torch_device).expand(4))
    param.grad = torch.arange(4.0, device=torch_device)
    with ib.torch.mode(), pytest.raises(RuntimeError, match="share a memory location"):
        torch.optim.AdamW([param]).step()


def test_one_launch_updates_many_parameters(any_torch_device):
    params = [normal(i).to(any_torch_device).requires_grad_() for i in range(2, 42)]
    for param in params:
        param.grad = param.detach() * 2
    optimizer = torch.optim.AdamW(params)
    with ib.torch.mode():
        optimizer.step()
        count = launches(optimizer.step)
    is_gpu = isobit.torch._tensors.DEVICE_NAMES[any_torch_device] != "cpu"
    assert count <= (4 if is_gpu else len(params))


def test_a_terminal_shows_that_kernels_are_compiled(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ncase "$1" in *.c) sleep 1;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    code = """
import isobit as ib
with ib.options(jit="always"):
    for function in (ib.sin, ib.exp, ib.log):
        ib.eval(function(ib.ones(2, device="cpu")))
"""
    reader, terminal = pty.openpty()
    environment = os.environ | {"ISOBIT_CC": str(compiler), "ISOBIT_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", code], env=environment, stderr=terminal, check=True)

    shown = os.read(reader, 4096)
    assert b"isobit: compiling kernels, 3 of 3" in shown
    assert shown.endswith(b"\r\033[K")


@on_cuda
@pytest.mark.parametrize(
    "use", [lambda y, _: y.sum().item(), lambda y, _: y.cpu(), lambda y, w: w.add_(y.sum()), lambda y, _: y.nonzero()]
)
def test_a_gpu_raises_a_failed_check_before_any_read_or_write(use):
    weights = torch.ones(4, 2, device="cuda")
    with ib.torch.mode():
        rows = F.embedding(torch.tensor([1, 4], device="cuda"), weights) * 2
        with pytest.raises(IndexError, match="embedding: 4 is out of range"):
            use(rows, weights)
    assert weights.sum().item() == 8


@on_cuda
def test_a_check_does_not_wait_for_the_gpu():
    weights, index = torch.ones(4, 2, device="cuda"), torch.tensor([1, 3], device="cuda")
    compiled = torch.compile(F.embedding)
    with ib.torch.mode():
        for is_warm in (False, True, True):
            torch.cuda._sleep(is_warm * 10**9)
            F.embedding(index, weights), compiled(index, weights)
        assert not torch.cuda.current_stream().query()


@on_cuda
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_step_that_runs_out_of_memory_can_be_tried_again(is_compiled):
    def step(x, w):
        return (x @ w).softmax(-1).square().sum()

    x, w = normal(8192, 64).cuda(), normal(64, 8192).cuda().requires_grad_()
    own = torch.compile(step) if is_compiled else step
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    with ib.torch.mode():
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**27) / total)
        try:
            with pytest.raises(torch.OutOfMemoryError):
                own(x, w).backward()
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert_same(torch.autograd.grad(own(x, w), w), torch.autograd.grad(step(x, w), w))
