"""No work leaves isobit unseen: not through `torch.compile`, a later backward pass, TorchScript or another thread."""

import contextlib
import functools
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from tensors import QUANTIZE, assert_same, normal, quantized, scores
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import isobit as ib
import isobit.torch
from isobit.torch import UnsupportedOpError, mode

pytestmark = pytest.mark.usefixtures("afresh")


@pytest.fixture
def x(torch_device):
    return normal(16, 99).to(torch_device)


def in_the_mode(function, *args, **settings):
    with mode(**settings):
        return function(*args)


def another_backend(graph, _):
    """Like Inductor's kernels, its ops are hidden from a dispatch mode."""

    def hidden(*args):
        with torch._C._DisableTorchDispatch():
            return graph(*args)

    return hidden


def test_the_example_tells_isobit_from_pytorch(x):
    assert not torch.equal(in_the_mode(scores, x), scores(x))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"mode": "reduce-overhead", "fullgraph": True},
        {"backend": another_backend},
        {"backend": "isobit", "mode": "max-autotune"},
    ],
)
def test_any_compile_inside_the_mode_is_isobits(x, how):
    compiled = torch.compile(scores, **how)
    assert_same(in_the_mode(compiled, x), in_the_mode(scores, x))
    with mode(), ib.profile() as launched:
        compiled(x)
    assert len(launched.kernels) == 1


@pytest.mark.parametrize("has_inputs", [True, False])
def test_one_compiled_function_serves_inside_and_outside(x, has_inputs):
    def function():
        return scores(x if has_inputs else torch.arange(999.0).view(9, -1).sin())

    compiled = torch.compile(function, backend=another_backend)
    for _ in range(2):
        assert_same(compiled(), function())
        assert_same(in_the_mode(compiled), in_the_mode(function))


def test_a_block_inside_a_compiled_function(x):
    def function(x):
        with mode():
            return scores(x)

    assert_same(torch.compile(function, backend=another_backend)(x), function(x))


@pytest.mark.parametrize("is_module", [False, True])
def test_another_backend_does_not_swallow_a_compiled_call(x, is_module):
    function = torch.nn.Softmax(-1) if is_module else scores
    inner = torch.compile(function, backend="isobit")
    assert_same(torch.compile(lambda x: inner(x).neg(), backend=another_backend)(x), -in_the_mode(function, x))
    assert_same(torch.compile(lambda x: inner(x), backend="isobit", fullgraph=True)(x), in_the_mode(function, x))


def test_the_backend_inside_another_is_refused(x):
    with pytest.raises(Exception, match="reached through another"):
        torch.compile(scores, backend=lambda graph, inputs: isobit.torch.backend(graph, inputs))(x)


def broken_first(x):
    return torch.compiler.disable(scores)(x) + 0


def broken_between(x):
    y = x * 1
    torch._dynamo.graph_break()
    return scores(y)


_LIBRARY = torch.library.Library("some_library", "DEF")
_LIBRARY.define("scores(Tensor x) -> Tensor")
_LIBRARY.impl("scores", lambda x: scores(x) if x.sum().item() != 0 else x, "CompositeImplicitAutograd")


@pytest.mark.parametrize(
    "function",
    [broken_first, broken_between, torch.compiler.disable(scores), lambda x: torch.ops.some_library.scores(x)],
)
def test_the_backend_computes_what_dynamo_does_not_trace(x, function):
    def with_gradient(function):
        leaf = x.clone().requires_grad_()
        result = function(leaf)
        return result, torch.autograd.grad(result, leaf, x[:, 0])

    assert_same(with_gradient(torch.compile(function, backend="isobit")), in_the_mode(with_gradient, scores))


def test_plain_pytorch_around_a_compiled_call_keeps_its_own_backward_pass(x):
    def rounded(x):
        return quantized(x).sin()

    x.requires_grad_()
    results = torch.compile(broken_first, backend="isobit")(checkpoint(rounded, x, use_reentrant=False))
    middle = rounded(x)
    of_middle = in_the_mode(lambda: torch.autograd.grad(scores(middle).sum(), middle))
    assert_same(torch.autograd.grad(results.sum(), x), torch.autograd.grad(middle, x, of_middle))


def test_second_derivatives_of_a_compiled_call(x):
    def second(function):
        (first,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        return torch.autograd.grad(first, x, x)

    x.requires_grad_()
    untraced = torch.compiler.disable(scores)
    assert_same(second(torch.compile(lambda x: untraced(x), backend="isobit")), in_the_mode(second, scores))
    with pytest.raises(UnsupportedOpError, match="no second derivative"):
        second(torch.compile(scores, backend="isobit"))


def test_what_a_compiled_call_cannot_cover_is_refused(x):
    def generator(x):
        yield scores(x)

    with pytest.raises(UnsupportedOpError, match="generator runs after its call"):
        torch.compile(generator, backend="isobit")
    compiled = torch.compile(lambda x: scores(x).sum(), backend="isobit")
    with pytest.raises(UnsupportedOpError, match="derivative on PyTorch"):
        torch.func.grad(compiled)(x)
    assert_same(in_the_mode(torch.func.grad(compiled), x), in_the_mode(torch.func.grad(lambda x: scores(x).sum()), x))


def test_a_derivative_that_raises_leaves_the_mode(x):
    result = torch.compile(broken_first, backend="isobit")(x.requires_grad_())
    result.grad_fn.register_prehook(lambda _: quantized(x))
    with pytest.raises(UnsupportedOpError):
        result.sum().backward()
    assert quantized(x).shape == x.shape


def test_past_the_recompile_limit(x):
    tagged = torch.compile(lambda x, tag: scores(x) if tag else x, backend="isobit")
    with torch._dynamo.config.patch(recompile_limit=2):
        assert_same([tagged(x, f"tag {i}") for i in range(4)], [in_the_mode(scores, x)] * 4)


def test_a_compiled_rnn(x):
    rnn = torch.nn.GRU(99, 8).to(x.device)
    assert_same(torch.compile(rnn, backend="isobit")(x[:3]), in_the_mode(rnn, x[:3]))


def test_settings_of_a_compiled_call(torch_device):
    a, b = normal(2, 64, 256).to(torch_device, torch.float16)

    def with_gradient(linear):
        y = linear(a.requires_grad_(), b)
        return y, torch.autograd.grad(y, a, y)

    hopper, tree = (in_the_mode(with_gradient, F.linear, ordering=each) for each in ("hopper", "tree"))
    assert not torch.equal(hopper[0], tree[0])
    plain = torch.compile(F.linear, backend="isobit")
    assert_same(in_the_mode(with_gradient, plain, ordering="hopper"), hopper)
    assert_same(with_gradient(plain), tree)
    chosen = torch.compile(F.linear, backend="isobit", options={"ordering": "hopper"})
    assert_same([with_gradient(chosen), in_the_mode(with_gradient, chosen)], [hopper] * 2)
    with pytest.raises(ValueError, match="'hopper', and the mode has 'tree'"):
        in_the_mode(chosen, a, b, ordering="tree")
    refused = torch.compile(quantized, backend="isobit")
    assert_same(in_the_mode(refused, b.float(), allow=[QUANTIZE]), quantized(b.float()))


class Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2 * 3

    @staticmethod
    def backward(ctx, gradient):
        return scores(ctx.saved_tensors[0])[:, None] * gradient


@pytest.mark.parametrize("function", [torch.sigmoid, Scores.apply, torch.compile(torch.sigmoid, backend="isobit")])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_backward_after_the_block(x, function, elsewhere):
    x.requires_grad_()
    expected = in_the_mode(lambda: torch.autograd.grad(function(x.tanh()).sum(), x))
    # The block's own result is gone by the time of the backward pass.
    loss = in_the_mode(lambda: function(x.tanh())).sum()
    gc.collect()
    with ThreadPoolExecutor() as threads:
        threads.submit(loss.backward).result() if elsewhere else loss.backward()
    assert_same(x.grad, expected)


def test_backward_after_a_block_that_only_updates_a_view_or_calls_a_function(x):
    x.requires_grad_()
    for function in (lambda y: [y[1:].tanh_(), y][1], Scores.apply):
        expected = in_the_mode(lambda function=function: torch.autograd.grad(function(x + 0).sum(), x))
        assert_same(torch.autograd.grad(in_the_mode(function, x + 0).sum(), x), expected)


def test_backward_after_the_block_through_vjp_and_a_subclass(x):
    def pulled_back(function):
        return function(x[:, 0])

    assert_same(
        pulled_back(in_the_mode(torch.func.vjp, scores, x)[1]),
        in_the_mode(pulled_back, in_the_mode(torch.func.vjp, scores, x)[1]),
    )
    pair, x = TwoTensor(x, x.clone()).requires_grad_(), x.requires_grad_()
    assert_same(
        torch.autograd.grad(in_the_mode(scores, pair).sum(), pair)[0].b,
        torch.autograd.grad(in_the_mode(scores, x).sum(), x),
    )


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("where", ["a block after it", "a compiled call in it", "a block around it"])
def test_a_checkpoint_recomputes_where_it_first_ran(x, where, use_reentrant):
    last = torch.compile(torch.square, backend="isobit") if where == "a compiled call in it" else torch.square

    def gradient(call):
        torch.manual_seed(0)
        leaf = x.clone().requires_grad_()
        with mode(ordering="inner_tree") if where == "a block around it" else contextlib.nullcontext():
            y = call(lambda x: last(F.dropout(x) * x.exp().sum()), leaf)
        (in_the_mode(torch.sum, y) if where == "a block after it" else y.sum()).backward()
        return leaf.grad

    assert_same(gradient(functools.partial(checkpoint, use_reentrant=use_reentrant)), gradient(lambda f, x: f(x)))


def test_blocks_may_end_in_any_order(x):
    def task():
        with mode():
            yield
            yield scores(x)

    first, second, plain = task(), task(), scores(x)
    next(first), next(second)
    assert_same([list(first), list(second), scores(x)], [in_the_mode(scores, x)] * 2 + [plain])


def test_another_threads_block_leaves_the_fast_path_on():
    with mode(), ThreadPoolExecutor() as threads:
        assert not torch.backends.mha.get_fastpath_enabled()
        assert threads.submit(torch.backends.mha.get_fastpath_enabled).result()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated")
def test_a_trace_that_is_made_in_the_mode(x):
    layer, x = torch.nn.Sequential(torch.nn.Linear(99, 8), torch.nn.RMSNorm(8)).to(x.device), x.view(2, 8, 99)
    with mode():
        assert_same(torch.jit.trace(layer, x)(x[:1]), layer(x[:1]))


def test_data_parallel_is_refused():
    with pytest.raises(UnsupportedOpError, match="use one GPU"), mode():
        torch.nn.DataParallel(torch.nn.ReLU()).replicate(torch.nn.ReLU(), [0, 1])


def test_a_loaders_workers_and_pinned_memory(x):
    loader = torch.utils.data.DataLoader(x.cpu(), 8, num_workers=1, pin_memory=x.is_cuda)
    assert_same(in_the_mode(lambda: torch.cat([batch.to(x.device, non_blocking=True) for batch in loader])), x)


def test_what_a_tensor_gains_by_resizing_is_zero(torch_device):
    with mode():
        torch.ones(999, device=torch_device)
        assert torch.ones(2, device=torch_device).resize_(999).tolist() == [1, 1, *[0] * 997]


def test_the_backward_pass_of_other_graphs_stays_pytorchs(x):
    x.requires_grad_()
    ours = in_the_mode(scores, x)
    launches = ib.stats().launches
    quantized(x).abs().sum().backward()
    assert ib.stats().launches == launches
    ours.sum().backward()
    assert ib.stats().launches > launches


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
def test_torchscript_is_not_fused_behind_the_mode(x):
    scripted = torch.jit.script(scores)
    assert_same([in_the_mode(scripted, x) for _ in range(4)], [in_the_mode(scores, x)] * 4)


def test_a_higher_order_op_is_refused(x):
    with pytest.raises(UnsupportedOpError, match="while_loop"), mode():
        torch.while_loop(lambda y: y.sum() > 1e9, lambda y: (y / 2,), (x,))


def test_export_and_fake_tensors_work_inside_the_mode():
    layer, x = torch.nn.Linear(99, 5), normal(3, 99)
    with mode():
        for strict in (False, True):
            assert_same(torch.export.export(layer, (x,), strict=strict).module()(x), layer(x))
        with torch._subclasses.FakeTensorMode():
            assert scores(torch.ones(3, 4)).shape == (3,)


def test_a_tracer_inside_the_mode_sees_the_ops(x):
    with mode():
        result, derivative = torch.func.linearize(scores, x)
        assert_same((result, derivative(x)), torch.func.jvp(scores, (x,), (x,)))


def test_other_dispatch_modes_see_the_ops_in_either_order(x):
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.append(op.__name__)
            return op(*args, **kwargs or {})

    for first, second in [(Names, mode), (mode, Names)]:
        names = []
        with first(), second():
            result = scores(x)
        assert names == ["mul.Tensor", "sigmoid.default", "exp.default", "sum.dim_IntList"]
        assert_same(result, in_the_mode(scores, x))


def test_an_inner_block_has_its_own_settings(x):
    with mode():
        assert in_the_mode(quantized, x, allow=QUANTIZE.removeprefix("aten.")).shape == x.shape
        with pytest.raises(UnsupportedOpError):
            quantized(x)


def test_an_audit_lists_every_refused_op(x, capsys):
    compiled = torch.compile(lambda x: torch._int_mm(x.char(), x.char().T))
    with mode(allow=["aten._compute_linear_combination"]), isobit.torch.audit() as found:
        for _ in range(2):
            torch._compute_linear_combination(torch.fake_quantize_per_tensor_affine(x, 0.03, 0, -128, 127), x.T)
        compiled(x.cpu())
        result = scores(x)
    assert list(found) == [QUANTIZE, "aten._int_mm"]
    assert f"{QUANTIZE} (2 calls, first at {__file__}:" in capsys.readouterr().err
    assert all(each.source.startswith(__file__) for each in found.refusals.values())
    assert_same(result, in_the_mode(scores, x))
    with isobit.torch.audit(allow=found) as again:
        quantized(x)
    assert str(again) == "isobit would refuse no op of this process."


SCRIPT = """
import atexit, concurrent.futures, multiprocessing, pickle, sys
import torch

def bits(_=None):
    x = torch.arange(999.0).view(3, -1).sin().bfloat16()
    return (x @ x.T).float().sigmoid().tolist()

if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor() as threads, multiprocessing.get_context("spawn").Pool(1) as children:
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=bits)
        assert bits() == threads.submit(bits).result() == children.apply(bits) == next(iter(loader))
        threads.submit(torch.fake_quantize_per_tensor_affine, torch.ones(4), 0.1, 0, 0, 9).result()
        children.apply(torch._int_mm, [torch.ones(4, 4, dtype=torch.int8)] * 2)
    atexit.register(lambda: print(sys.argv[1:], pickle.loads(pickle.dumps(bits))()))
    sys.exit(7)
"""


def test_an_unchanged_script(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [
        sys.executable,
        "-m",
        "isobit.torch",
        "--ordering",
        "hopper",
        "--audit",
        tmp_path / "train.py",
        "-m",
        "1",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    names = {"__name__": "train"}
    exec(SCRIPT, names)
    assert (done.returncode, done.stdout) == (7, f"['-m', '1'] {in_the_mode(names['bits'], ordering='hopper')}\n")
    assert f"  {QUANTIZE} (1 call" in done.stderr and "child process, isobit would refuse aten._int_mm" in done.stderr


@pytest.mark.parametrize("block", [mode, torch.inference_mode])
def test_enable_is_refused_where_it_would_not_last(block):
    with pytest.raises(RuntimeError, match="call it before the block"), block():
        isobit.torch.enable()
