"""PyTorch takes one path on every device: one autocast list, one formula for each optimizer, one for each composite."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from tensors import assert_same, normal
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

from isobit.torch import mode
from isobit.torch._paths import autocast

pytestmark = pytest.mark.usefixtures("afresh")


def test_every_op_that_pytorch_autocasts_has_a_policy():
    listed = {name for name in torch._C._dispatch_get_all_op_names() if autocast.is_listed_by_pytorch(name)}
    # Each of these is part of one device's path, which the mode never takes.
    parts = ("cudnn", "mkldnn", "_thnn", "flash", "_native_multi_head", "cpu_fallback")
    wanted = {name for name in listed if name.startswith("aten::") and not any(part in name for part in parts)}
    assert wanted <= {op.name() for op in autocast.POLICIES}


@pytest.mark.parametrize("dtype", [None, torch.float16])
def test_autocast_dtypes(torch_device, dtype):
    wide, low = normal(4, 4).to(torch_device), dtype or torch.bfloat16
    with mode(), torch.autocast(torch_device, dtype):
        y = wide @ wide
        lowered = y, F.linear(y, wide), torch.gru_cell(y, wide, wide.repeat(3, 1), wide.repeat(3, 1)), y.sum(dtype=low)
        widened = y.softmax(-1), F.layer_norm(y, [4]), y.sum(), y**2, y.exp(), torch.addcmul(y, y, wide), y.norm()
        assert {each.dtype for each in (*lowered, y.tanh(), torch.cat([y, y]))} == {low}
        assert {each.dtype for each in widened} == {torch.float32}
        assert (wide.double() @ wide.double()).dtype == torch.float64
    assert torch.get_autocast_dtype("cuda") == torch.float16


def test_autocast_to_float32(torch_device):
    x = normal(4, 4).to(torch_device, torch.bfloat16)
    with mode(), torch.autocast(torch_device, torch.float32):
        assert (x @ x).dtype == torch.float32


def test_a_smoothed_loss_does_not_overflow(torch_device):
    x, classes = (
        torch.zeros(20000, 50, dtype=torch.float16, device=torch_device),
        torch.zeros(20000, dtype=torch.long, device=torch_device),
    )
    with mode():
        losses = F.cross_entropy(x, classes, label_smoothing=0.1), F.cross_entropy(x, x + 1 / 50)
    assert [loss.item() for loss in losses] == pytest.approx([math.log(50)] * 2, abs=0.01)


OPTIMIZERS = {
    "ASGD": {},
    "Adadelta": {},
    "Adafactor": {},
    "Adagrad": {"lr_decay": 0.1},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "Adamax": {},
    "NAdam": {},
    "RAdam": {"betas": (0.9, 0.7)},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "Rprop": {},
    "SGD": {"momentum": 0.9, "weight_decay": 0.1},
}


def trained(name, device, dtype=torch.float32, wrap=lambda step: step, **form):
    w = torch.nn.Parameter(normal(8, 32).to(device, dtype))
    with mode():
        optimizer = getattr(torch.optim, name)([w], lr=0.01, **OPTIMIZERS[name], **form)
        step = wrap(optimizer.step)
        for _ in range(6):
            w.grad = w.detach().sin()
            step()
    return w


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_has_one_formula(torch_device, name):
    known = getattr(torch.optim, name)([torch.zeros(1)]).defaults
    forms = [{}, *({form: True} for form in ("foreach", "fused", "capturable") if form in known)]
    if (name, torch_device) == ("Adagrad", "cuda"):
        forms.remove({"fused": True})  # PyTorch refuses it.
    for dtype in (torch.float32, torch.bfloat16):
        expected = trained(name, "cpu", dtype, foreach=False)
        assert_same([trained(name, torch_device, dtype, **form) for form in forms], [expected] * len(forms))


def test_a_compiled_step_has_that_formula(torch_device):
    assert_same(trained("NAdam", torch_device, wrap=torch.compile), trained("NAdam", "cpu"))


@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_a_scaler_with_a_fused_optimizer(torch_device, name):
    def scaled(device, fused):
        w = torch.nn.Parameter(normal(64).to(device))
        with mode():
            optimizer = getattr(torch.optim, name)([w], lr=0.1, fused=fused, **OPTIMIZERS[name])
            scaler = torch.amp.GradScaler(device, init_scale=1000, growth_interval=2)
            for factor in (torch.inf, 1, 1, torch.nan, 1):
                optimizer.zero_grad()
                scaler.scale(w.sin().sum() * factor).backward()
                scaler.step(optimizer)
                scaler.update()
        assert scaler.get_scale() == 500 and w.isfinite().all()
        return w

    assert_same(scaled(torch_device, True), scaled("cpu", False))


def test_an_averaged_model(torch_device):
    def averaged(device):
        with mode():
            torch.manual_seed(0)
            models = [torch.nn.Linear(9, 9).to(device) for _ in range(4)]
            average = torch.optim.swa_utils.AveragedModel(models[0])
            for model in models:
                average.update_parameters(model)
        return average.module.weight, sum(model.weight for model in models) / 4

    actual, mean = averaged(torch_device)
    assert_same(actual, averaged("cpu")[0])
    torch.testing.assert_close(actual, mean)


def with_gradients(module, call, *inputs):
    results = [each for each in tree_leaves(call(module, *inputs)) if each is not None and each.is_floating_point()]
    return results, torch.autograd.grad(sum(each.square().sum() for each in results), list(module.parameters()))


def packed(module, x):
    return module(pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))


def padded(module, x):
    return module(x)


def stepped(module, x):
    return module(x[1], module(x[0]))


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: torch.nn.LSTM(5, 6, 2, bidirectional=True), padded),
        (lambda: torch.nn.LSTM(5, 6, 2, bias=False, bidirectional=True, proj_size=3), packed),
        (lambda: torch.nn.GRU(5, 6, 2, batch_first=True), padded),
        (lambda: torch.nn.GRU(5, 6, bidirectional=True), packed),
        (lambda: torch.nn.RNN(5, 6, 2), packed),
        (lambda: torch.nn.RNN(5, 6, nonlinearity="relu", bias=False), padded),
        (lambda: torch.nn.LSTMCell(5, 6), stepped),
        (lambda: torch.nn.GRUCell(5, 6), stepped),
        (lambda: torch.nn.RNNCell(5, 6), stepped),
        (lambda: torch.nn.BatchNorm1d(3), padded),
        (lambda: torch.nn.InstanceNorm1d(3, affine=True), padded),
    ],
)
def test_modules_that_cudnn_would_run(torch_device, make, call):
    module, x = make(), normal(4, 3, 5)
    with mode():
        actual = with_gradients(copy.deepcopy(module).to(torch_device), call, x.to(torch_device))
        assert_same(actual, with_gradients(module, call, x))
    on_cpu = tree_map_only(torch.Tensor, torch.Tensor.cpu, actual)
    torch.testing.assert_close(on_cpu, with_gradients(module, call, x), rtol=1e-4, atol=1e-4)


def test_an_lstm_is_its_cell_step_by_step(torch_device):
    layer, cell, x = torch.nn.LSTM(5, 6), torch.nn.LSTMCell(5, 6), normal(2, 3, 5).to(torch_device)
    cell.load_state_dict({name.removesuffix("_l0"): each for name, each in layer.state_dict().items()})
    with mode(), torch.autocast(torch_device):
        assert_same([each[0] for each in layer.to(torch_device)(x)[1]], stepped(cell.to(torch_device), x))


def test_linear_rounds_once_in_any_layout(torch_device):
    x, w, bias = (normal(*shape).to(torch_device, torch.bfloat16) for shape in [(3, 4, 32), (8, 32), (8,)])
    with mode():
        expected = F.linear(x.float(), w.float(), bias.float()).bfloat16()
        assert_same(F.linear(x, w, bias), expected)
        assert_same(F.linear(x.transpose(0, 1), w, bias), expected.transpose(0, 1))
        assert_same(F.linear(x[0, 0], w, bias), expected[0, 0])
        assert_same(F.linear(x, w, bias.expand(4, 8)), expected)
        assert_same(F.linear(x, w[2], bias[2]), expected[..., 2])


def test_einsum_contracts_from_the_left():
    a, b, c = normal(9, 2), normal(2, 9, seed=1), normal(9, 1, seed=2)
    with mode():
        assert_same(torch.ops.aten.einsum("ij,jk,kl->il", [a, b, c], path=[1, 2, 0, 1]), a @ b @ c)


def attention(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True) + F.scaled_dot_product_attention(
        q, k[..., :1, :, :], v[..., :1, :, :], is_causal=True
    )


TRANSFORMS = {
    "jvp": lambda *inputs: torch.func.jvp(attention, inputs, tuple(each.cos() for each in inputs)),
    "jvp of one input": lambda q, *rest: torch.func.jvp(lambda q: attention(q, *rest), (q,), (q,)),
    "grad": torch.func.grad(lambda *inputs: attention(*inputs).square().sum(), (0, 1, 2, 3)),
    "vmap": torch.func.vmap(attention, (0, 0, 0, None)),
    "vmap over the bias": lambda q, k, v, bias: torch.func.vmap(lambda row: attention(q, k, v, row[None]))(bias),
    "vmap over heads": lambda q, k, v, _: torch.func.vmap(F.scaled_dot_product_attention, (1, None, None))(
        q[0].transpose(0, 1), k[0, 0], v[0, 0]
    ),
    "per-sample gradients": torch.func.vmap(torch.func.grad(lambda *x: attention(*x).square().sum()), (0, 0, 0, None)),
    "hessian": lambda q, k, v, bias: torch.func.hessian(lambda row: attention(q, k, v, bias * row).square().sum())(
        bias[0]
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms_through_attention(torch_device, name):
    shapes = [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8), (3, 5)]
    inputs = [normal(*shape, seed=seed).to(torch_device) for seed, shape in enumerate(shapes)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = TRANSFORMS[name](*inputs)
    with mode():
        actual = TRANSFORMS[name](*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make", [torch.nn.LayerNorm, torch.nn.BatchNorm1d, lambda size: torch.nn.GroupNorm(2, size)])
def test_a_norms_tangent_has_its_dtype(torch_device, make):
    norm, (x, tangent) = (
        make(8).to(torch_device, torch.bfloat16).eval(),
        normal(2, 4, 8).to(torch_device, torch.bfloat16),
    )
    with mode():
        actual = torch.func.jvp(norm, (x,), (tangent,))
        assert_same(actual[0], norm(x))
        precise = torch.func.jvp(norm.float(), (x.float(),), (tangent.float(),))[1]
    torch.testing.assert_close(actual[1], precise.bfloat16())


def test_attention_takes_what_pytorch_takes(torch_device):
    q, k, v = normal(3, 1, 4, 3, 8).to(torch_device)
    bias = torch.tensor([[0, torch.nan, 0], [0, 0, 0], [0, 0, 0]], device=torch_device)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = F.scaled_dot_product_attention(q, k[:, :1], v, bias)
    with mode():
        actual = F.scaled_dot_product_attention(q, k[:, :1], v, bias)
        for wrong in ({"dropout_p": -0.1}, {"attn_mask": bias.double()}):
            with pytest.raises(RuntimeError, match="attention takes"):
                F.scaled_dot_product_attention(q, k, v, **wrong)
    torch.testing.assert_close(actual, expected, equal_nan=True)
