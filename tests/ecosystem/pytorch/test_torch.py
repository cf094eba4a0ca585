"""The two entry points, op by op."""

import threading

import pytest
import torch
import torch.nn.functional as F
from support.arrays import assert_same_bits
from support.sources import examples_in
from tensors import QUANTIZE, as_array, quantized

import isobit as ib
import isobit.torch

pytestmark = pytest.mark.usefixtures("afresh")


def updated_through_views(x, y):
    z = x.clone()
    z.T[1:3].mul_(2)
    z[0] += y[1]
    z.diagonal().zero_()
    return z


def index(x, *values):
    return torch.tensor(values, device=x.device)


def attend(x, y, **options):
    return F.scaled_dot_product_attention(x.view(1, 2, 3, 8), y.view(1, 1, 6, 8), y.flip(0).view(1, 1, 6, 8), **options)


PROGRAMS = {
    "arithmetic": lambda x, y: torch.add(x, y, alpha=3) / (y * y + 1) - x.abs() ** 1.5 + torch.lerp(x, y, 0.7) % 3,
    "activations": lambda x, y: F.gelu(x) + F.silu(y) + F.softplus(x) * F.leaky_relu(y) + x.clamp(-1, 0.5).tanh(),
    "promotion": lambda x, y: (x > y) * 2.5 + x.long() // 2 + x.double() * y[0, 0],
    "reductions": lambda x, y: x.sum(0) + y.amax() + x.var(0) + y.norm(dim=0) + x.max(0).values + y.logsumexp(0),
    "scans": lambda x, y: x.cumsum(1) + y.softmax(0) + y.log_softmax(1),
    "norms": lambda x, y: F.layer_norm(x, [8], y[0], y[1]) + F.rms_norm(x, [8], y[2]) + F.group_norm(y, 2),
    "products": lambda x, y: F.linear(x, y, y[:, 0]) @ torch.einsum("ij,kj->ik", x, y) + x[0] @ y[0],
    "joins": lambda x, y: torch.cat([F.pad(x, (1, -1)), y.roll(2, 1), x.tril(), y[:1].repeat(2, 1)]).split(7)[1],
    "indexing": lambda x, y: x[index(x, 0, 0, -1)] + y.gather(0, y.argsort(0))[:3] + F.embedding(index(x, 1, 1, 2), y),
    "scatter": lambda x, y: x.index_add(0, index(x, 1, 1, 0), y[:3]).masked_fill(y > 1, 0),
    "selections": lambda x, y: x.masked_scatter(y > 0, y) + torch.fmax(x, y).roll(-3) * torch.fmin(x, y[0]),
    "sorts": lambda x, y: x.sort(descending=True).values[:, :3] + y.topk(3).values,
    "losses": lambda x, y: F.cross_entropy(x, index(x, 0, 7, -100, 2, 2, 1)) + F.mse_loss(x, y),
    "in place": updated_through_views,
    "attention": lambda x, y: attend(x, y, enable_gqa=True) + attend(x, y, is_causal=True, scale=0.3),
    "masks": lambda x, y: attend(x, y, attn_mask=y[:3, :6] > -1) + attend(x, y, attn_mask=x[:3, :6]),
}


def with_gradients(function, x, y):
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    result = function(x, y)
    return result, *torch.autograd.grad((result * result).sum(), (x, y))


@pytest.mark.parametrize("name", PROGRAMS)
def test_results_and_gradients_are_pytorchs_with_one_set_of_bits(name, torch_device):
    x, y = torch.randn(2, 6, 8)
    with ib.torch.mode():
        expected = with_gradients(PROGRAMS[name], x, y)
        x, y = x.to(torch_device), y.to(torch_device)
        eager = with_gradients(PROGRAMS[name], x, y)
        compiled = with_gradients(torch.compile(PROGRAMS[name], backend="isobit", fullgraph=True), x, y)
    torch.testing.assert_close(eager, with_gradients(PROGRAMS[name], x, y), rtol=1e-4, atol=1e-4)
    for tensors in eager, compiled:
        for actual, wanted in zip(tensors, expected, strict=True):
            assert_same_bits(as_array(actual), as_array(wanted))


@pytest.mark.parametrize(
    ("ordering", "dtype", "theirs", "ours"),
    [
        ("tree", torch.float32, lambda x: x.sum(-1), lambda x, **how: ib.sum(x, -1, **how)),
        ("inner_tree", torch.float32, lambda x: x.sum(-1), lambda x, **how: ib.sum(x, -1, **how)),
        ("tree", torch.bfloat16, lambda x: x @ x.mT, lambda x, **how: ib.matmul(x, x.mT, **how)),
        ("hopper", torch.float16, lambda x: x @ x.mT, lambda x, **how: ib.matmul(x, x.mT, **how)),
        *[
            (
                ordering,
                torch.bfloat16,
                lambda x: F.scaled_dot_product_attention(*[x[..., :32]] * 3, is_causal=True),
                lambda x, **how: ib.nn.attention(*[x[..., :32]] * 3, causal=True, **how),
            )
            for ordering in ("tree", "hopper")
        ],
    ],
)
def test_the_bits_are_isobits_own(torch_device, ordering, dtype, theirs, ours):
    x = torch.randn(1, 2, 20, 1500).to(torch_device, dtype)
    expected = ours(as_array(x), ordering=ordering)
    with ib.torch.mode(ordering=ordering):
        eager = theirs(x)
    assert_same_bits(as_array(eager), expected)
    for context in torch.enable_grad(), torch.inference_mode():
        with context:
            compiled = torch.compile(theirs, backend="isobit", options={"ordering": ordering})(x)
        assert_same_bits(as_array(compiled), expected)


def test_draws_follow_the_seed_on_every_device(any_torch_device):
    def draws(device):
        x = torch.randn(2000, device=device)
        return torch.stack([x, torch.rand_like(x), F.dropout(x, 0.25), torch.randperm(2000, device=device).float()])

    with ib.torch.mode():
        first, second = draws("cpu"), draws("cpu")
        torch.manual_seed(0)
        again = draws(any_torch_device)
    torch.manual_seed(0)
    compiled = torch.compile(draws, backend="isobit")(any_torch_device)
    assert first.tolist() == again.tolist() == compiled.tolist() != second.tolist()
    assert (first[0].std(), first[1].mean(), (first[2] == 0).float().mean()) == pytest.approx((1, 0.5, 0.25), abs=0.05)
    assert sorted(first[3].tolist()) == list(range(2000))


def test_writes_land_in_the_tensors_own_memory(torch_device):
    x, out = torch.zeros(4, 4, device=torch_device), torch.empty(0, device=torch_device)
    with ib.torch.mode(), torch.inference_mode():
        x[1:, ::2] += torch.arange(2, device=torch_device) + 1
        x[x > 1] = 5
        torch.sum(x, 0, out=out)
    torch.compile(lambda y: y.neg_(), backend="isobit")(x[1])
    assert (x[:2].tolist(), out.tolist()) == ([[0, 0, 0, 0], [-1, 0, -5, 0]], [3, 0, 15, 0])


def test_comparisons_that_give_python_values(torch_device):
    x = torch.tensor([1, torch.nan, 3], device=torch_device)
    with ib.torch.mode():
        assert [torch.allclose(x, x + 1e-6, equal_nan=choice) for choice in (True, False)] == [True, False]
        assert torch.equal(torch.fmax(x, x.roll(1)), x.new_tensor([3, 1, 3]))


def test_an_op_outside_the_guarantee_names_itself():
    def model(x):
        return quantized(x.exp()).abs()

    x = torch.randn(8)
    with pytest.raises(ib.torch.UnsupportedOpError, match=rf"allow=\['{QUANTIZE}'\]"), ib.torch.mode():
        model(x)
    with pytest.raises(ib.torch.UnsupportedOpError, match=QUANTIZE):
        torch.compile(model, backend="isobit")(x)
    with ib.torch.mode(allow=[QUANTIZE]):
        allowed = model(x)
    torch.testing.assert_close(allowed, model(x))
    assert torch.equal(torch.compile(model, backend="isobit", options={"allow": [QUANTIZE]})(x), allowed)


def test_a_librarys_query_is_no_hole():
    library = torch.library.Library("some_extension", "DEF")
    library.define("version() -> int")
    library.impl("version", lambda: 13, "CompositeExplicitAutograd")
    with ib.torch.mode():
        assert torch.ops.some_extension.version() == 13


def test_dynamic_shapes():
    compiled = torch.compile(lambda x: x.softmax(0)[1:] * x.shape[0], backend="isobit", dynamic=True)
    for size in (5, 9, 300):
        x = torch.randn(size)
        assert_same_bits(as_array(compiled(x)), ib.nn.softmax(as_array(x))[1:] * size)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: x + x[:2], RuntimeError, "broadcast"),
        (lambda x: x[index(x, 3)], IndexError, "3"),
        (lambda x: F.embedding(index(x, -1), x[:, None]), IndexError, "out of"),
        (lambda x: x.masked_scatter(x > 0, x[:2]), IndexError, "out of"),
        (lambda x: x.long().add_(0.5), RuntimeError, "cast"),
        (lambda x: x.to(torch.float8_e5m2), NotImplementedError, "float8_e5m2"),
    ],
)
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words), ib.torch.mode():
        call(torch.ones(3))
    with pytest.raises(kind, match=words):
        torch.compile(call, backend="isobit")(torch.ones(3))


def test_wrong_settings():
    with pytest.raises(ValueError, match="not 'fast'"), ib.torch.mode(ordering="fast"):
        pass
    with pytest.raises(ValueError, match="'convolutoin' is none"), ib.torch.mode(allow=["convolutoin"]):
        pass


def test_other_threads_and_later_code_run_on_pytorch():
    x, y = torch.randn(2, 6, 8)
    results, launches = [attend(x, y)], ib.stats().launches
    with ib.torch.mode():
        other = threading.Thread(target=lambda: results.append(attend(x, y)))
        other.start()
        other.join()
    assert results[0].tolist() == results[1].tolist() == attend(x, y).tolist()
    assert ib.stats().launches == launches


def test_a_meta_tensor_lends_its_shape_and_no_values(torch_device):
    with ib.torch.mode():
        x = torch.ones(2, device="meta")
        assert torch.empty_like(x, device=torch_device).tolist() == [0, 0]
        assert x.new_full([3], 5, device=torch_device).tolist() == [5, 5, 5]
        with pytest.raises(NotImplementedError, match="meta"):
            x.to(torch_device)
        with pytest.raises(NotImplementedError, match="meta"):
            torch.ones(2, device=torch_device).copy_(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_tensors_may_start_at_any_byte(dtype):
    def step(w, x):
        w[1:].T.conj().add_(x[:, 1:])
        return w @ x

    aligned, x = torch.randn(2, 6, 6, dtype=dtype)
    mapped = torch.frombuffer(bytearray(aligned.nbytes + 3), dtype=dtype, offset=3).view(6, 6).copy_(aligned)
    product = torch.compile(lambda w: w[1:] @ x, backend="isobit", fullgraph=True)
    for _ in range(3):
        with ib.torch.mode():
            assert_same_bits(as_array(step(mapped, x)), as_array(step(aligned, x)))
        assert_same_bits(as_array(mapped.clone()), as_array(aligned))
        assert_same_bits(as_array(product(mapped)), as_array(product(aligned)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64, torch.bool])
def test_dlpack_copies_nothing(torch_device, dtype):
    tensor = torch.randn(9, 7).to(torch_device, dtype).T[1:]
    back = torch.from_dlpack(ib.from_dlpack(tensor))
    assert (back.data_ptr(), back.stride(), back.dtype) == (tensor.data_ptr(), tensor.stride(), dtype)
    ib.copy_to(tensor, True)
    ib.synchronize()
    assert (back == 1).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs an NVIDIA GPU")
@pytest.mark.parametrize("given", [None, 1, 2, "own"])
def test_a_cuda_consumer_waits_for_a_slow_kernel(given):
    consumer = {"own": torch.cuda.Stream(), 2: torch.cuda.ExternalStream(2)}.get(given, torch.cuda.default_stream())
    producer, x = torch.cuda.Stream(), ib.arange(1000, device="cuda")
    with torch.cuda.stream(producer), ib.options(stream=ib.Stream("cuda", handle=producer.cuda_stream)):
        ib.eval(x * 2)
        torch.cuda._sleep(2 * 10**8)
        y = x * 3
        capsule = y.__dlpack__(stream=consumer.cuda_stream if given == "own" else given)
    with torch.cuda.stream(consumer):
        assert torch.from_dlpack(capsule).tolist() == list(range(0, 3000, 3))
    with pytest.raises(ValueError, match="0 is no stream"):
        y.__dlpack__(stream=0)


def test_the_manuals_example(capsys):
    for example in examples_in("docs/pytorch.md"):
        exec(example, {})
        assert capsys.readouterr().out == example.rpartition("  # ")[2]
