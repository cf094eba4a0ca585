"""A compiled backward pass computes cheap values again, and keeps the mode's bits."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from tensors import assert_same, normal
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from isobit.torch import mode

pytestmark = pytest.mark.usefixtures("afresh")
ROWS, WIDTH = 8, 16
COUNT = ROWS * WIDTH


def leaves(device, count=2, shape=(ROWS, WIDTH), dtype=torch.bfloat16):
    return [normal(*shape, seed=i).to(device, dtype).requires_grad_() for i in range(count)]


def compiled(function, **how):
    return torch.compile(function, backend="isobit", fullgraph=True, **how)


def both(program, function, ordering="tree", **how):
    """The next draw shows that the mode and the compiled function took as many keys."""
    results = []
    for each in (function, compiled(function, **how)):
        torch.manual_seed(0)
        with mode(ordering=ordering):
            results.append((program(each), torch.rand(1)))
    assert_same(*results)


def with_gradients(result, inputs):
    return result, torch.autograd.grad(result, inputs, torch.rand_like(result))


def saved_by(call, inputs):
    """The tensors that a call saves, other than its inputs."""
    saved = []
    with mode(), torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        call()
    given = {x.untyped_storage().data_ptr() for x in inputs}
    return [x for x in saved if x.untyped_storage().data_ptr() not in given]


def saved_bytes(function, inputs, **how):
    both(lambda each: with_gradients(each(*inputs), inputs), function, **how)
    return sum(x.untyped_storage().nbytes() for x in saved_by(lambda: compiled(function, **how)(*inputs), inputs))


def norm(x, w):
    wide = x.float()
    return w[0] * (wide * wide.pow(2).mean(-1, keepdim=True).add(1e-6).rsqrt()).to(x.dtype)


def gated(x, w):
    return F.silu(x * w) * w


def a_long_chain(x, w):
    y = x * w
    for _ in range(19):
        y = y.sin()
    return y


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        pytest.param(norm, 2 * COUNT + 4 * ROWS, id="a norm saves a narrow input and its scales"),
        pytest.param(gated, 0, id="an activation"),
        pytest.param(lambda x, w: torch.cat([x * w, -x]).sin(), 0, id="cat"),
        pytest.param(lambda x, w: (x * w).chunk(2)[1].sin(), 0, id="a view"),
        pytest.param(lambda x, w: (x @ w.T).sin(), 2 * ROWS * ROWS, id="no product"),
        pytest.param(lambda x, w: (x * w) @ w.T, 2 * COUNT, id="no operand of a product"),
        pytest.param(lambda x, w: (x * w).sum(0).sin(), 2 * WIDTH, id="no reduction"),
        pytest.param(lambda x, w: x * w * torch.rand_like(x), 2 * COUNT, id="no draw"),
        pytest.param(lambda x, w: (x[0] * w[0]).tanh() * x, 2 * WIDTH, id="nothing that is broadcast"),
        pytest.param(a_long_chain, 2 * 2 * COUNT, id="a long chain in parts"),
        pytest.param(lambda x, w: checkpoint(norm, x, w, use_reentrant=False), 0, id="all of a checkpoint"),
    ],
)
def test_what_is_recomputed(torch_device, function, expected):
    assert saved_bytes(function, leaves(torch_device)) == expected


def test_dynamic_shapes_take_one_graph(torch_device):
    def function(x, w):
        return gated(norm(x, w) + torch.arange(len(x), device=x.device)[:, None], w).float().log_softmax(-1)

    def program(each):
        return [with_gradients(each(*x), x) for x in (leaves(torch_device, shape=(n, WIDTH)) for n in (5, 3, 40))]

    with torch._dynamo.config.patch(error_on_recompile=True):
        both(program, function, dynamic=True)
    assert saved_bytes(norm, leaves(torch_device), dynamic=True) == 2 * COUNT + 4 * ROWS


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T.contiguous().T, lambda x: x.repeat(1, 2)[:, ::2]])
def test_the_caller_may_write_to_what_the_mode_does_not_save(torch_device, layout):
    def function(x, w):
        y = F.linear(w, w, w[:, 0])
        return norm(x, w).sum() + y.float().sin().sum(), y

    def program(each):
        inputs = leaves(torch_device)
        x = layout(inputs[0] + 1)
        loss, y = each(x, inputs[1])
        x += 1
        y += 1
        return with_gradients(loss, inputs)

    both(program, function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x.view(x.size(0), -1) @ w,
        lambda x, w: torch.arange(len(x), device=x.device).float().sin()[:, None] * w[0],
        lambda x, w: (x / x.shape[0]).sin() * w[0],
    ],
)
def test_a_recomputed_op_may_read_a_size(torch_device, function):
    (w,) = leaves(torch_device, 1, (WIDTH, WIDTH), torch.float32)
    batches = [normal(rows, 1, WIDTH).to(torch_device) for rows in (4, 3, 5)]
    both(lambda each: [with_gradients(each(x, w), [w]) for x in batches], function)


def test_the_operand_of_a_draw_is_not_saved(torch_device):
    def program(each):
        inputs = leaves(torch_device)
        dropped, product = each(*inputs)
        product.relu_()
        return with_gradients(dropped + product, inputs)

    both(program, lambda x, w: (F.dropout(product := x @ w.T), product))


@pytest.mark.parametrize("is_input", [True, False])
def test_a_checkpoint_that_reads_what_is_updated_later(torch_device, is_input):
    def function(x, state):
        scale = state if is_input else state + 1
        y = checkpoint(lambda x: (x + scale).sin(), x, use_reentrant=False)
        scale.mul_(2)
        return y

    results = []
    for each in (function, torch.compile(function, backend="isobit")):
        x, state = leaves(torch_device)
        with mode():
            results.append((torch.autograd.grad(each(x, state.detach()).sum(), x), state))
    assert_same(*results)


@pytest.mark.parametrize("pair", [False, True])
def test_an_input_that_the_graph_updates(torch_device, pair):
    def function(x, state):
        y = (x + state.float()).sin() * x
        state.mul_(2)
        return y

    def program(each):
        x, state = (each.detach() for each in leaves(torch_device))
        if pair:
            x, state = TwoTensor(x, x + 1), TwoTensor(state, state + 1)
        y = each(x.requires_grad_(), state)
        results = [y, state, *torch.autograd.grad(y, x, y.detach())]
        return [(each.a, each.b) for each in results] if pair else results

    both(program, function)


def test_draws_keep_their_order_in_the_backward_pass(torch_device):
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            first, second = (torch.rand(WIDTH, device=gradient.device) for _ in range(2))
            return gradient * second + first

    inputs = leaves(torch_device, dtype=torch.float32)
    both(lambda each: with_gradients(each(*inputs), inputs), lambda x, w: Noisy.apply(gated(F.dropout(x), w)))


def test_an_unused_result_adds_no_term(torch_device):
    inputs = leaves(torch_device, 3)

    def program(each):
        loss = each(*inputs)[0].sum() + inputs[0].sin().sum()
        return torch.autograd.grad(loss, inputs, allow_unused=True)

    both(program, lambda x, w, v: (gated(norm(x, w), x), gated(x, v)))


def rows_with_special_values(dtype):
    x = normal(6, 300).mul(8).to(dtype)
    x[0], x[1, 5], x[2, 7], x[3, 9] = -math.inf, -math.inf, math.inf, math.nan
    return x


@pytest.mark.parametrize("ordering", ["tree", "inner_tree"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_log_softmax_has_the_modes_bits_and_strides(torch_device, dtype, ordering):
    x = rows_with_special_values(dtype).to(torch_device)
    cases = [(x, -1), (x, 0), (x.T, 0), (x[:, ::2], 1), (x[4:5].T, 0), (x[4, 0], 0), (x[:0], 1), (x[:, :0], 1)]
    inputs = [each.detach().requires_grad_() for each, _ in cases]

    def function(*inputs):
        results = [each.log_softmax(dim) for each, (_, dim) in zip(inputs, cases, strict=True)]
        if dtype == torch.float16:
            results.append(torch._log_softmax(inputs[0].detach(), -1, True))
        return results

    def program(each):
        results = each(*inputs)
        gradients = [torch.rand_like(y) for y in results[: len(inputs)]]
        strides = [torch.tensor(y.stride()) for y in results]
        return results, strides, torch.autograd.grad(results[: len(inputs)], inputs, gradients)

    both(program, function, ordering)


def test_a_language_model_saves_no_wide_activations(torch_device):
    tokens, width, inner, words = 24, 32, 80, 101
    sizes = {"hidden_size": width, "intermediate_size": inner, "vocab_size": words, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(torch_device)
    model.loss_type = "ForCausalLM"
    ids, weights = torch.randint(words, (2, tokens // 2)).to(torch_device), list(model.parameters())

    def loss(each):
        return each(ids, labels=ids, use_cache=False).loss

    both(lambda each: with_gradients(loss(each), weights), model, "hopper")
    saved = saved_by(lambda: loss(compiled(model)), weights)
    assert all(x.numel() < tokens * width for x in saved if x.dtype != torch.bfloat16)
    counts = [x.numel() / tokens for x in saved]
    # The logits; gate, up and their product; three norms' inputs and results, the queries and attention's result.
    assert [counts.count(each) for each in (words, inner, width)] == [1, 3, 8]
