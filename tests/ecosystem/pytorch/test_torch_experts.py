"""The layer that stands in for the experts of the transformers library."""

import pytest
import torch
import transformers
from architectures import ARCHITECTURES
from tensors import assert_same, normal
from transformers.integrations import moe
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import isobit as ib
from isobit.torch import mode
from isobit.torch._transformers.experts import is_usual

pytestmark = pytest.mark.usefixtures("afresh")
EXPERTS, TOKENS, CHOSEN, WIDTH = 5, 7, 3, 16


def layer_and_inputs(family="gpt_oss", dtype=torch.float32, device="cpu", implementation="grouped_mm"):
    """Expert 1 gets no token, and a token may choose an expert twice."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "moe_intermediate_size": 8, "num_local_experts": EXPERTS}
    config = transformers.AutoConfig.for_model(family, experts_implementation=implementation, **sizes)
    layer = {"gpt_oss": GptOssExperts, "qwen3_moe": Qwen3MoeExperts}[family](config)
    for seed, weight in enumerate(layer.parameters()):
        weight.data = normal(*weight.shape, seed=seed) / 3
    choices = torch.tensor([0, 2, 3, 4])[normal(TOKENS, CHOSEN).mul(99).long() % 4].to(device)
    x, weights = (normal(TOKENS, size, seed=9).to(device, dtype).requires_grad_() for size in (WIDTH, CHOSEN))
    return layer.to(device, dtype), (x, choices, weights)


def with_gradients(layer, inputs, forward=None):
    y = (layer if forward is None else forward)(*inputs)
    return y, torch.autograd.grad(y, [inputs[0], inputs[2], *layer.parameters()], y.detach())


@pytest.mark.parametrize(
    ("family", "dtype", "ordering"), [("gpt_oss", torch.float32, "tree"), ("qwen3_moe", torch.bfloat16, "hopper")]
)
def test_every_implementation_has_the_bits_of_transformers_ops(family, dtype, ordering, any_torch_device):
    layer, inputs = layer_and_inputs(family, dtype, any_torch_device)
    batched, _ = layer_and_inputs(family, dtype, any_torch_device, "batched_mm")
    with mode(ordering=ordering):
        results = with_gradients(layer, inputs)
        for theirs in (moe.grouped_mm_experts_forward, moe.batched_mm_experts_forward):
            assert_same(results[0], theirs(layer, *inputs))
        assert_same(with_gradients(batched, inputs), results)
    if dtype == torch.float32:
        torch.testing.assert_close(results, with_gradients(layer, inputs), atol=1e-4, rtol=1e-4)


def test_it_checks_no_index_and_scatters_nothing():
    layer, inputs = layer_and_inputs()
    with mode(), ib.profile() as launched:
        with_gradients(layer, inputs)
    assert not [kernel.name for kernel in launched.kernels if "check" in kernel.name or "scatter" in kernel.name]


def test_a_choice_of_no_expert_adds_nothing():
    layer, (x, choices, weights) = layer_and_inputs()
    with mode():
        y, (of_x, of_weights, *_) = with_gradients(layer, (x, choices.where(choices != 3, EXPERTS), weights))
        expected = with_gradients(layer, (x, choices, weights * (choices != 3)))
    assert_same([y, of_x, of_weights + 0], [expected[0], expected[1][0], expected[1][1].where(choices != 3, 0)])


def test_compiled_with_any_number_of_tokens():
    layer, inputs = layer_and_inputs()
    compiled = torch.compile(layer, backend="isobit", fullgraph=True, dynamic=True)
    with mode():
        for count in (TOKENS, 4):
            some = [each[:count] for each in inputs]
            assert_same(with_gradients(layer, some, compiled), with_gradients(layer, some))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_other_derivatives():
    layer, (x, choices, weights) = layer_and_inputs(implementation="batched_mm")

    def loss(x):
        return layer(x, choices, weights).square().sum()

    def derivatives():
        first = torch.autograd.grad(loss(x), [x, weights, *layer.parameters()], create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), [x, weights, *layer.parameters()])
        each_sample = torch.func.vmap(torch.func.grad(loss))(torch.stack([x, -x]).detach())
        return second, each_sample, torch.func.jvp(loss, (x.detach(),), (x.detach(),))

    with mode():
        own = derivatives()
    torch.testing.assert_close(own, derivatives(), atol=0.5, rtol=1e-3)


def test_autocast_takes_the_products_in_its_dtype():
    layer, inputs = layer_and_inputs()
    halves, _ = layer_and_inputs(dtype=torch.bfloat16)
    with mode():
        with torch.autocast("cpu"):
            y = layer(*inputs)
        assert_same(y, halves(*inputs))


def test_the_loss_that_balances_the_experts(torch_device):
    model, ids = ARCHITECTURES["qwen3_moe"].build(), ARCHITECTURES["qwen3_moe"].inputs()["input_ids"]

    def loss(device):
        balance = model.to(device)(ids.to(device), output_router_logits=True).aux_loss
        return [each.cpu() for each in (balance, *torch.autograd.grad(balance, model.model.layers[0].mlp.gate.weight))]

    expected = loss("cpu")
    with mode():
        own = loss("cpu")
        assert_same(loss(torch_device), own)
        # transformers counts integers on CUDA, and floats on the CPU.
        assert_same(torch.histc(ids.int(), 40, 0, 39).float(), torch.histc(ids.float(), 40, 0, 39))
    torch.testing.assert_close(own, expected)


def test_a_function_that_reads_more_of_its_module_is_left_alone():
    assert is_usual(moe.grouped_mm_experts_forward)
    assert not is_usual(lambda self, x: x @ self.down_proj * self.down_proj_scale)
