"""Values: 16-bit ops round once, `out=` follows PyTorch's rules, and no write is lost."""

import math

import pytest
import torch
import torch.nn.functional as F

import isobit as ib
import isobit.torch

aten = torch.ops.aten
HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with ib.options(jit="auto"):
        yield


@pytest.fixture(params=["mode", "compiled"])
def run(request):
    def call(function, *args):
        with ib.torch.mode():
            if request.param == "compiled":
                return torch.compile(lambda *each: function(*each), backend="isobit")(*args)
            return function(*args)

    return call


@pytest.mark.parametrize("ordering", ["tree", "hopper"])
def test_a_scaled_product_rounds_once(ordering, torch_device):
    q = torch.full((1, 1, 64), 40.0, dtype=torch.float16, device=torch_device)
    x, w, bias = (torch.tensor(v, dtype=torch.bfloat16, device=torch_device) for v in ([[256, 1]], [[1], [1]], [-256]))
    with ib.torch.mode(ordering=ordering):
        assert torch.baddbmm(q.new_full([1], math.nan), q, q.mT, beta=0, alpha=0.125).item() == 12800
        assert torch.addmm(bias, x, w).item() == torch.addmv(bias, x, w[:, 0]).item() == 1
        assert torch.addbmm(bias, x.view(2, 1, 1), w.view(2, 1, 1)).item() == 1
        assert torch._addmm_activation(bias, x, w).item() == 1


def classes(x):
    return (torch.arange(x[:, 0].numel(), device=x.device) * 5 % x.shape[1]).view(x[:, 0].shape)


# Each is one op forward and one backward, of tensors with the shape (40, 6).
SINGLE_OPS = {
    "addr": lambda x, y: torch.addr(x, y[:, 0].detach(), y[1].detach(), beta=0.5, alpha=0.3),
    "batch norm": lambda x, y: F.batch_norm(x, None, None, y[0], y[1], training=True),
    "binary cross entropy": lambda x, y: F.binary_cross_entropy(x, y.detach()),
    "dropout": lambda x, y: F.dropout(x, 0.3),
    "elu": lambda x, y: F.elu(-x, 0.7),
    "group norm": lambda x, y: F.group_norm(x, 2, y[0], y[1]),
    "huber": lambda x, y: F.huber_loss(x, y.detach(), delta=0.3),
    "layer norm": lambda x, y: F.layer_norm(x, [6], y[0], y[1]),
    "mse": lambda x, y: F.mse_loss(x, y.detach()),
    "nll": lambda x, y: F.nll_loss(x, classes(x), y[0].detach()),
    "nll of images": lambda x, y: F.nll_loss(x.view(2, 6, 4, 5), classes(x.view(2, 6, 4, 5)), y[0].detach()),
    "reflection": lambda x, y: F.pad(x, (4, 4), "reflect"),
    "smooth l1": lambda x, y: F.smooth_l1_loss(x, y.detach(), beta=0.3),
    "soft margin": lambda x, y: F.soft_margin_loss(x, y.detach()),
    "softplus": lambda x, y: F.softplus(x, 1.7),
    "weight norm": lambda x, y: torch._weight_norm(x, y[:, :1], 0),
}
# Their derivatives are several ops, or read the rounded result.
FORWARD_ONLY = {
    "bce with logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, y[0], pos_weight=y[1]),
    "cross": lambda x, y: torch.linalg.cross(x[:, :3], y[:, :3]),
    "dist": lambda x, y: torch.dist(x, y, 3),
    "index_add": lambda x, y: x.index_add(0, classes(y), y, alpha=0.3),
    "interpolation": lambda x, y: F.interpolate(x[None], size=17, mode="linear"),
    "multi margin": lambda x, y: F.multi_margin_loss(x, classes(x), 2),
    "renorm": lambda x, y: x.renorm(2, 0, 0.7),
    "scatter mean": lambda x, y: x.scatter_reduce(0, classes(y)[:, None].expand(40, 6), y, "mean"),
    "std and mean": lambda x, y: torch.cat(torch.std_mean(x, 0)),
}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", [*SINGLE_OPS, *FORWARD_ONLY])
def test_a_16_bit_op_is_the_float32_op_rounded_once(name, dtype, torch_device):
    operands = torch.rand(2, 40, 6).to(torch_device, dtype)

    def results(working):
        x, y = (each.to(working).requires_grad_(name in SINGLE_OPS) for each in operands)
        torch.manual_seed(1)
        result = (SINGLE_OPS | FORWARD_ONLY)[name](x, y)
        if name in SINGLE_OPS:
            result.backward(torch.rand_like(result, dtype=dtype).to(working))
        return [each.to(dtype).tolist() for each in (result, x.grad, y.grad) if each is not None]

    with ib.torch.mode():
        assert results(dtype) == results(torch.float32)


@pytest.mark.parametrize("shape", [(70_000, 4), (2, 4, 200, 175)])
def test_a_half_precision_loss_does_not_overflow(shape, run, torch_device):
    x = torch.zeros(shape, dtype=torch.float16, device=torch_device, requires_grad=True)
    loss = run(F.cross_entropy, x, torch.zeros_like(x[:, 0], dtype=torch.long))
    with ib.torch.mode():
        (loss * 4096).backward()
    assert loss.item() == pytest.approx(math.log(4), rel=1e-3)
    assert x.grad[:, 0].unique().tolist() == pytest.approx([-0.75 * 4096 / 70_000], rel=1e-3)


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits, F.soft_margin_loss, F.kl_div]
)
@pytest.mark.filterwarnings("ignore:reduction")
def test_no_mean_of_float16_overflows(loss):
    x, y = torch.full((100_000,), -3.0), torch.ones(100_000)
    expected = loss(x, y).item()
    with ib.torch.mode():
        assert loss(x.half(), y.half()).item() == pytest.approx(expected, rel=1e-3)


def test_a_smooth_l1_loss_hides_no_nan():
    x = torch.tensor([math.nan, 3], requires_grad=True)
    with ib.torch.mode():
        F.smooth_l1_loss(x, torch.zeros(2)).backward()
    assert str(x.grad.tolist()) == "[nan, 0.5]"


def test_an_op_in_place_has_a_forward_derivative():
    x, low = torch.tensor([1.0, 3]), torch.tensor(2.0)
    with ib.torch.mode():
        assert torch.func.jvp(lambda x: x.clone().clamp_min_(low), (x,), (x,))[1].tolist() == [0, 3]


def test_bytes_serve_as_classes():
    x = torch.randn(40, 6, requires_grad=True)
    with ib.torch.mode():
        of_bytes, usual = (torch.autograd.grad(F.nll_loss(x, y), x)[0] for y in (classes(x).byte(), classes(x)))
    assert torch.equal(of_bytes, usual)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, out: torch.cumsum(x, 0, out=out), 120_000),
        (lambda x, out: torch.cumprod(x[:2], 0, out=out), 9e8),
        (lambda x, out: torch.sum(x, 0, out=out), 120_000),
        (lambda x, out: torch.nansum(x, 0, out=out), 120_000),
        (lambda x, out: torch.prod(x[:2], 0, out=out), 9e8),
        (lambda x, out: torch.mean(F.pad(x[:1], (0, 255), value=1), 0, out=out), 30_255 / 256),
        (lambda x, out: torch.var(F.pad(x[:1], (0, 1)), 0, out=out), 4.5e8),
        (lambda x, out: torch.cat([x, x.new_tensor([70_001], dtype=torch.int64)], out=out), 70_001),
        # An elementwise op computes in its operands' dtype.
        (lambda x, out: torch.mul(x, x, out=out), math.inf),
    ],
)
def test_out_sets_the_dtype(function, expected, torch_device):
    x, out = torch.full((4,), 30_000.0, dtype=torch.float16, device=torch_device), torch.empty(0, device=torch_device)
    with ib.torch.mode():
        assert function(x, out) is out
    assert out.flatten()[-1].item() == expected


def test_foreach_norm_takes_a_dtype():
    with ib.torch.mode():
        assert torch._foreach_norm([torch.full((4,), 6e4, dtype=torch.float16)], 2, torch.float32)[0].item() == 12e4


def test_out_is_resized_to_the_results_layout():
    x, out = torch.randn(3, 4).T, torch.empty(5)
    with ib.torch.mode(), pytest.warns(UserWarning, match=r"\[4, 3\], and out has \[5\]"):
        torch.neg(x, out=out)
    assert (out.tolist(), out.stride()) == ((-x).tolist(), x.stride())


def shifted(x):
    torch._foreach_add_([x[:2], x[2:4], x[4:]], [x[4:], x[:2], x[2:4]])


def with_factors(x):
    torch._foreach_addcmul_([x, x.view(2, 3)], [x, x.view(2, 3)], [x, x.view(2, 3)], torch.tensor([2.0, 3.0]))


@pytest.mark.parametrize(
    "update",
    [
        lambda x: torch._foreach_add_([x, x.view(2, 3)], 1),
        lambda x: torch._foreach_mul_([x, x], 3),
        lambda x: torch._foreach_mul_([x[:4], x[2:]], [2, 5]),
        lambda x: torch._foreach_mul_([x[::2], x[1::2], x.detach()], [2, 5, 7]),
        lambda x: torch._foreach_copy_([x[:3], x[3:]], [x[3:], x[:3]]),
        lambda x: torch._amp_foreach_non_finite_check_and_unscale_([x, x, x[2:]], x.new_zeros(1), x.new_full([1], 2)),
        shifted,
        with_factors,
        lambda x: x.mul_(x.view(6)),
        lambda x: x[:3].sub_(x[3:]),
        lambda x: x[:1].expand(4).fill_(9),
        lambda x: torch.cumsum(x, 0, out=x),
        lambda x: torch.index_add(x, 0, x.new_tensor([1], dtype=torch.int64), x.new_ones(1), out=x),
    ],
)
def test_arguments_may_share_memory(update, torch_device):
    expected, x = torch.arange(1.0, 7), torch.arange(1.0, 7, device=torch_device)
    update(expected)
    with ib.torch.mode():
        update(x)
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "update",
    [
        lambda w: w.add_(1),
        lambda w: w.normal_(),
        lambda w: torch.neg(w.clone(), out=w),
        lambda w: torch._foreach_add_([w], 1),
        lambda w: torch._foreach_zero_([w.clone(), w]),
        lambda w: torch._foreach_copy_([w[0], w], [w.clone()[0], w.clone()]),
        lambda w: torch.embedding_renorm_(w, w.new_zeros(1, dtype=torch.int64), 1, 2),
    ],
)
def test_a_stale_graph_raises(update, torch_device):
    w = torch.full((1, 1), 3.0, device=torch_device, requires_grad=True)
    with ib.torch.mode():
        loss = (w * w).sum()
        with torch.no_grad():
            update(w)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_foreach_counts_no_version_of_what_it_only_reads_or_of_inference_tensors():
    x, y = torch.ones(2), torch.ones(2)
    with ib.torch.mode():
        torch._foreach_add_([x], [y])
        with torch.inference_mode():
            torch._foreach_add_([z := torch.ones(2)], [x])
    assert (x._version, y._version, z.tolist()) == (1, 0, [3, 3])


@pytest.mark.parametrize(
    ("how", "scales"),
    [
        ("nearest", (1.2, 2.0)),
        ("nearest", (2.2, 1.1)),
        ("nearest-exact", (1.2, 2.0)),
        ("linear", (1.2,)),
        ("bilinear", (1.2, 2.0)),
        ("trilinear", (2.0, 1.2, 1.1)),
    ],
)
def test_an_unchanged_axis_is_not_resampled(how, scales):
    x = torch.arange(4.0 ** len(scales)).view(1, 1, *[4] * len(scales))
    expected = F.interpolate(x, scale_factor=scales, mode=how)
    with ib.torch.mode():
        assert F.interpolate(x, scale_factor=scales, mode=how).tolist() == expected.tolist()


def test_interpolation_keeps_an_infinity():
    x = torch.tensor([[[-math.inf, -math.inf, 1, 2]]])
    with ib.torch.mode():
        assert F.interpolate(x, size=4, mode="linear").tolist() == x.tolist()
        assert F.interpolate(x, size=2, mode="linear").tolist() == [[[-math.inf, 1.5]]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "update",
    [
        lambda x, mean, var: F.batch_norm(x, mean, var, training=True),
        lambda x, mean, var: F.instance_norm(x, mean, var),
        lambda x, mean, var: aten._native_batch_norm_legit(x, None, None, mean, var, True, 0.1, 1e-5)[0],
        lambda x, mean, var: aten._batch_norm_with_update(x, var * 1, mean * 0, mean, var, 0.1, 1e-5)[0],
    ],
)
def test_running_statistics_are_written(update, dtype, run, torch_device):
    x, statistics = torch.randn(4, 3, 5).to(dtype) + 2, torch.ones(2, 3)
    update(x.float(), *statistics)
    mean, var = (torch.ones(3, dtype=dtype, device=torch_device) for _ in range(2))
    y = run(update, x.to(torch_device).requires_grad_(), mean, var)
    with ib.torch.mode():
        y.sum().backward()
    torch.testing.assert_close(torch.stack([mean, var]).cpu(), statistics.to(dtype))


@pytest.mark.parametrize("in_place", [False, True])
def test_rrelu_keeps_its_slopes_for_the_backward_pass(in_place, run, torch_device):
    x = torch.tensor([-1.0] * 50 + [1.0], device=torch_device, requires_grad=True)
    y = run(lambda x: F.rrelu(x * 1, 0.2, 0.4, True, in_place), x)
    with ib.torch.mode():
        y.sum().backward()
    assert x.grad.tolist() == y.abs().tolist()
    assert len({slope for slope in x.grad.tolist() if 0.2 <= slope < 0.4}) == 50


def test_an_embedding_shortens_the_rows_that_it_reads(run, torch_device):
    weight = torch.tensor([[3.0, 4], [0.3, 0.4], [6, 8]], device=torch_device)
    rows = run(lambda w, i: F.embedding(i, w, max_norm=1), weight, torch.tensor([0, 1, 0], device=torch_device))
    assert weight.flatten().tolist() == pytest.approx([0.6, 0.8, 0.3, 0.4, 6, 8])
    assert torch.equal(rows, weight[[0, 1, 0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.layer_norm(x, [6]),
        lambda x: F.group_norm(x, 2),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: F.batch_norm(x, x.new_zeros(6), x.new_ones(6)),
        F.logsigmoid,
    ],
)
def test_saved_statistics_serve_every_kind_of_derivative(function, torch_device):
    """PyTorch's kernels give them other shapes and dtypes on each device."""

    def derivatives(x, tangent):
        x = x.clone().requires_grad_()
        (first,) = torch.autograd.grad(function(x), x, tangent, create_graph=True)
        second = torch.autograd.grad(first, x, tangent, materialize_grads=True)[0] if first.requires_grad else x * 0
        return first, second, torch.func.jvp(function, (x,), (tangent,))[1]

    x, tangent = torch.randn(2, 8, 6).bfloat16()
    expected = derivatives(x.float(), tangent.float())
    with ib.torch.mode():
        found = derivatives(x.to(torch_device), tangent.to(torch_device))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.cpu() - theirs).norm() <= 0.03 * theirs.norm()


def test_scales_at_the_ends_of_their_range(torch_device):
    x, powers = torch.tensor([1e-30, 1e30, 3, 0, 1e-45, 3], device=torch_device), [130, -160, -150, 400, 276, 5]
    nans = torch.full((2, 2), torch.nan, device=torch_device)
    with ib.torch.mode():
        scaled = torch.ldexp(x, torch.tensor(powers, device=torch_device))
        assert torch.addmm(x[2], nans, nans, alpha=0).tolist() == [[3, 3], [3, 3]]
        with pytest.raises(RuntimeError, match="300 cannot be converted to uint8"):
            x[2:4].byte().clamp(max=300)
    assert scaled.tolist() == torch.tensor(list(map(math.ldexp, x.tolist(), powers))).tolist()
