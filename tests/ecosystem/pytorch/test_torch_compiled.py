"""A compiled function has the bits of the same function in the mode, and its side effects."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tensors import assert_same, normal
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import isobit as ib
from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")


def both(program, function, **how):
    """`program` calls the function and makes what is compared. The next draw shows that both took as many keys."""
    results = []
    for each in (function, torch.compile(function, backend="isobit", **{"fullgraph": True} | how)):
        torch.manual_seed(0)
        with mode():
            results.append((program(each), torch.rand(1)))
    assert_same(*results)
    return results[0][0]


def leaves(device, count=2, shape=(8, 16)):
    return [torch.randn(shape, device=device).requires_grad_() for _ in range(count)]


def gradients(loss, inputs):
    return loss, torch.autograd.grad(loss, inputs, allow_unused=True)


def partly_in_float32(x, w):
    y = F.linear(F.linear(x, w).softmax(-1) @ w, w, w[:, 0])
    with torch.autocast(x.device.type, enabled=False):
        return y.float() @ w


@pytest.mark.parametrize("backward_inside", [False, True])
def test_autocast(torch_device, backward_inside):
    def program(function):
        inputs = leaves(torch_device)
        with torch.autocast(torch_device, torch.bfloat16):
            loss = function(*inputs).square().sum()
            if backward_inside:
                return gradients(loss, inputs)
        return gradients(loss, inputs)

    both(program, partly_in_float32)


def noisy(x, w):
    return F.dropout(x.square(), 0.5) * w * torch.rand_like(w) + torch.rand(16, device=x.device)


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.rand(16, device=gradient.device)


DRAWS = {
    "checkpoint": lambda x, w: checkpoint(noisy, checkpoint(noisy, x, w, use_reentrant=False), w, use_reentrant=False),
    "unused": lambda x, w: [torch.rand(1, device=x.device), F.dropout(w), noisy(x, w)][2],
    "twice the same": lambda x, w: x * torch.rand(16, device=x.device) + w * torch.rand(16, device=x.device),
    "in the backward pass": lambda x, w: F.dropout(NoisyGradient.apply(x)) * w,
    "attention": lambda x, w: F.scaled_dot_product_attention(x, w, w, dropout_p=0.3),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws(torch_device, name):
    def program(function):
        inputs = leaves(torch_device)
        loss = function(*inputs).sum()
        between = torch.rand(1)
        with torch.no_grad():
            return gradients(loss, inputs), between, function(*inputs)

    both(program, DRAWS[name])


@pytest.mark.parametrize("first", ["apart", "overlapping"])
def test_inputs_that_share_memory(torch_device, first):
    def program(function):
        calls = {"apart": lambda x: (x[:3], x[3:6]), "overlapping": lambda x: (x[:3], x[1:4])}
        calls |= {"shifted": lambda x: (x[2:5], x[:3]), "equal": lambda x: (x[:3], x[:3])}
        memories = {name: torch.arange(6.0, device=torch_device) for name in (first, *calls)}
        return [(function(*calls[name](x)), x) for name, x in memories.items()]

    both(program, lambda a, b: a.mul_(3) + b)


def test_as_strided_after_a_write(torch_device):
    read = both(lambda f: f(torch.arange(30, device=torch_device)[::3]), lambda x: x.mul_(10).as_strided([3], [3]) + 0)
    assert read.tolist() == [0, 30, 60]


def heads(x, w):
    return (x * x).sum(), (x / w).sum() / 0, *(x * 2).chunk(2), (x * w).tanh()


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_unused_result_has_no_gradient(torch_device, dynamic):
    def program(function):
        inputs = leaves(torch_device)
        return [gradients(function(*inputs)[used].sum(), inputs) for used in (0, 2, 4)]

    (_, (of_x, of_w)), *_ = both(program, heads, dynamic=dynamic)
    assert of_w is None and of_x.isfinite().all()


USES = {
    "several": lambda x, w: (x * w).tanh() * x + x.sin() * w,
    "a sum that only passes through": lambda x, w: (y := x + 1).sin() * y * w + y,
    "through and beside": lambda x, w: (y := x + x.cos()).sin() * y * w + y,
    "in one op": lambda x, w: x * x * w,
    "a view of an input": lambda x, w: (x.T.T, x.exp() * x * w),
    "views of a value": lambda x, w: ((y := x * w).T.T, y.sin() * y.cos(), y[:]),
    "an input as it is": lambda x, w: (x, x.exp() * x * w),
}


@pytest.mark.parametrize("name", USES)
def test_gradients_are_summed_in_autograds_order(torch_device, name):
    def program(function):
        def product(x, w):
            return math.prod(tree_leaves(function(x, w)))

        x, w = inputs = leaves(torch_device)
        return gradients((x.cos() * product(product(x, w).tanh(), w) * product(x, w) * x.exp() * w).sum(), inputs)

    both(program, USES[name])


@pytest.mark.parametrize("how", [{"use_reentrant": True}, {"use_reentrant": False, "preserve_rng_state": False}])
def test_a_checkpoint_that_breaks_the_graph(torch_device, how):
    def program(function):
        inputs = leaves(torch_device)
        function(*inputs).sum().backward()
        return [each.grad for each in inputs]

    both(
        program,
        lambda x, w: checkpoint(lambda *both: noisy(*both) * both[0], x, w, **how) * x * w * x,
        fullgraph=False,
    )


def test_a_whole_step_in_one_compiled_call(torch_device):
    def step(model, optimizer, x):
        with torch.autocast(x.device.type):
            loss = model(model(x)).square().mean()
        loss.backward()
        optimizer.step()

    def program(function):
        model = torch.nn.Linear(16, 16, device=torch_device)
        function(model, torch.optim.AdamW(model.parameters(), fused=True), leaves(torch_device)[0])
        return [*model.parameters()]

    both(program, step, fullgraph=False)


def test_a_checkpoint_around_a_batch_norm(torch_device):
    def program(function):
        norm, (x, w) = torch.nn.BatchNorm1d(16, device=torch_device), leaves(torch_device)
        return gradients((function(norm, x) * w).sum(), [x]), [*norm.buffers()]

    both(program, lambda norm, x: checkpoint(norm, x.sin(), use_reentrant=False), fullgraph=False)


def test_constants_are_not_folded_by_pytorch(torch_device):
    def function(x):
        return torch.stack([x * torch.tensor(i / 7).tanh().sigmoid().item() * torch.tensor(i).item() for i in range(9)])

    both(lambda f: f(torch.ones(2, device=torch_device)), function)


def test_numpy_stays_numpy():
    both(
        lambda f: f(torch.randn(99)),
        lambda x: x * torch.from_numpy(np.exp(np.sin(np.arange(99, dtype=np.float32)))),
        fullgraph=False,
    )


def test_out_sets_the_dtype(torch_device):
    x = torch.full([4], 30000.0, dtype=torch.float16, device=torch_device)
    assert (
        both(lambda f: f(x, x.new_empty(4, dtype=torch.float32)), lambda x, out: torch.cumsum(x, 0, out=out))[-1]
        == 120000
    )


@pytest.mark.parametrize("kind", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(torch_device, kind):
    def program(function):
        x = torch.randn(1, 2, 4, 3, device=torch_device).requires_grad_()
        return gradients(function(x).square().sum(), x)

    both(program, lambda x: F.interpolate(x, scale_factor=(1.2, 2.0), mode=kind), dynamic=True)


def test_updates_with_a_factor(torch_device):
    def update(x, y, step):
        x.addcmul_(y, y, value=0.3).addcdiv_(y, y + 3, value=0.7).add_(y, alpha=0.1)
        torch._foreach_lerp_([x], [y], step)
        return torch._foreach_pow(0.9, [x])

    for dtype in (torch.float32, torch.bfloat16):
        both(lambda f, dtype=dtype: f(*torch.randn(2, 99, dtype=dtype, device=torch_device), 0.7), update)


def test_python_numbers_that_change(torch_device):
    def program(function):
        x = torch.randn(99, device=torch_device)
        return [function(x.to(dtype), 0.1 * i) for dtype in (torch.bfloat16, torch.float32) for i in (1, 3, 7)]

    both(program, lambda x, factor: x * factor + x / (1 - factor**2) + (x > factor) * factor**0.5)


def test_forward_derivatives_pass_through_a_compiled_call(torch_device):
    def program(function):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(*torch.randn(2, 9, device=torch_device))))

    assert both(program, torch.sin).tangent is not None


def test_these_graphs_are_still_fused():
    x, w = (normal(8, 16, seed=seed).requires_grad_() for seed in (0, 1))
    compiled = torch.compile(lambda x, w, log: (log.add_(1) * x * w).tanh() * x, backend="isobit")
    logs = torch.zeros(2, 16)
    compiled(x, w, logs[0])
    with ib.profile() as launched:
        compiled(x, w, logs[1])
    assert any("tanh" in row.name and "multiply" in row.name for row in launched.kernels)


def test_autocast_that_is_turned_on_without_its_block(torch_device):
    """The CPU's own list would leave `exp` in 16 bits."""
    x = torch.ones(2, dtype=torch.bfloat16, device=torch_device)
    with mode():
        torch._C.set_autocast_enabled(torch_device, True)
        try:
            assert x.exp().dtype == torch.float32
        finally:
            torch._C.set_autocast_enabled(torch_device, False)
