"""`isobit.torch.record`, and what `isobit diff` says of its logs."""

import contextlib
import inspect
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from support.sources import examples_in
from torch import nn
from torch.utils.checkpoint import checkpoint

import isobit.torch
from isobit._diff import command
from isobit.torch import digest, mode, record
from isobit.torch._observing import fingerprinter, log_writer

pytestmark = pytest.mark.usefixtures("afresh")
SIZES = {"vocab_size": 101, "bos_token_id": 0, "eos_token_id": 0, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def diff(capsys):
    """Records the functions that it is given as a.log and b.log, and returns the status and the report."""

    def run(*functions, **options):
        for name, function in zip(("a.log", "b.log"), functions, strict=False):
            with record(name, **options):
                function()
        capsys.readouterr()
        status = command.run(["a.log", "b.log"])
        return status, "".join(capsys.readouterr())

    return run


def logged(path="a.log"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:-1]]


def fingerprints(tensors, **options):
    with record("a.log", **options):
        for x in tensors:
            torch.ops.aten.equal(x, x)
    return [op["inputs"]["self"]["fingerprint"] for op in logged()]


def flip_a_bit(x):
    """The last of the first element, where no op that `record` sees does it."""
    with torch.utils._python_dispatch._disable_current_modes():
        x.detach().view(-1).view(torch.uint8)[0] ^= 1


def by_the_manual(x):
    def stirred(z):
        return z ^ z >> 32

    def key(index, depth):
        z = index * multiplier ** (depth + 1) % 2**64
        return stirred(stirred(stirred(z) * multiplier % 2**64) * multiplier % 2**64) | 1

    multiplier, total = 0x9E3779B97F4A7C15, 0
    for index in np.ndindex(x.shape):
        raw = x[index].tobytes()
        words = [int.from_bytes(raw[start : start + 8], "little", signed=True) % 2**64 for start in (0, 8)]
        word = stirred(words[0]) + stirred(words[1]) * multiplier if len(raw) >= 8 else words[0]
        for depth, position in enumerate(reversed(index)):
            word *= key(position, depth)
        total += word
    return f"{total % 2**64:016x}"


@pytest.mark.parametrize("max_slices", [0, 5, 2**22])
def test_fingerprints_follow_the_manual_however_they_are_split(max_slices, torch_device, monkeypatch):
    for name, size in {"_CPU_CHUNK": 16, "_GPU_CHUNK": 16, "_KEPT_KEYS": 8}.items():
        monkeypatch.setattr(fingerprinter, name, size)
    rng = np.random.default_rng(0)
    arrays = [
        np.asarray((rng.standard_normal(shape) * (100 + 7j if dtype[0] == "c" else 30)).astype(dtype))
        for dtype in ("i1", "f2", "f4", "f8", "c8", "c16")
        for shape in [(), (37,), (2, 3, 20), (3, 0)]
    ]
    tensors = [torch.tensor(each, device=torch_device) for each in arrays]
    tensors[-2] = tensors[-2].transpose(0, 2).contiguous().transpose(0, 2)
    assert fingerprints(tensors, max_slices=max_slices) == list(map(by_the_manual, arrays))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_any_change_of_one_bit_or_two_signs_or_order_changes_the_fingerprint(dtype, torch_device):
    x = torch.randn(2, 2).to(dtype)
    tensors = [x, x.T, x.flip(0), x.flip(1), -x, x * torch.tensor([1, -1])]
    for byte, bit in itertools.product(range(4 * dtype.itemsize), range(8)):
        tensors.append(x.clone())
        tensors[-1].view(-1).view(torch.uint8)[byte] ^= 1 << bit
    assert len(set(fingerprints([each.to(torch_device) for each in tensors]))) == len(tensors)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Dropout(0.5))

    def forward(self, x):
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.first, self.blocks, self.reentrant = nn.Linear(8, 8), nn.ModuleList([Block(), Block()]), reentrant

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
        return x


def train(device):
    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        # The derivatives of these take other formulas under a dispatch mode.
        y = model(torch.randn(5, 8).to(device))
        (y.prod(1).sum() + y.cumprod(1).sum() + y.masked_fill(y > 0, y[0, 0]).sum()).backward()
        optimizer.step()
    return digest([model, torch.get_rng_state(), torch.rand(3, device=device)])


def test_recording_changes_no_bit_and_no_draw(torch_device, diff):
    digests = {train(torch_device)}
    assert diff(*[lambda: digests.add(train(torch_device))] * 2)[0] == 0
    assert len(digests) == 1
    assert sum(op["op"] == "aten.gelu_backward.default" for op in logged()) == 4


def test_in_the_mode_the_cpu_agrees_with_any_device_whichever_block_is_outside(torch_device, diff):
    def run(device):
        torch.manual_seed(0)
        model = Model().to(device)
        model(torch.randn(5, 8).to(device, torch.float64).float()).sum().backward()
        torch.optim.AdamW(model.parameters(), foreach=True).step()
        return digest(model)

    with mode():
        expected = run("cpu")
    with mode(), record("a.log"):
        assert run("cpu") == expected
    with record("b.log"), mode():
        assert run(torch_device) == expected
    assert diff() == (0, f"The runs agree in {len(logged())} ops.\n")
    assert len(logged()) > 30


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_ops_have_their_module_and_line_in_both_passes(reentrant, torch_device):
    model, x = Model(reentrant).to(torch_device), torch.ones(5, 8, device=torch_device)
    with record("a.log"):
        for _ in range(2):
            model(x).sum().backward()
    places = [(op["module"], op["line"], op["backward"]) for op in logged() if op["op"] == "aten.gelu_backward.default"]
    line = f"{__file__}:{inspect.getsourcelines(Block.forward)[1] + 1}"
    assert places == [("blocks.1.mlp.1", line, True), ("blocks.0.mlp.1", line, True)] * 2
    assert {op["module"] for op in logged() if "addmm" in op["op"]} == {"first", "blocks.0.mlp.0", "blocks.1.mlp.0"}


def test_a_changed_weight_is_named(torch_device, diff):
    model, x = Model().to(torch_device).eval(), torch.ones(5, 8, device=torch_device)
    status, report = diff(lambda: model(x), lambda: (flip_a_bit(model.blocks[1].mlp[0].weight), model(x)))
    assert status == 1
    assert report.startswith("An input of aten.addmm.default differs.")
    assert "mat2 (blocks.1.mlp.0.weight): float32[8, 8]" in report
    assert "from outside the recorded ops" in report


def test_the_op_whose_kernel_differs_is_named_in_a_list_too(torch_device, diff):
    class Faulty(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if op is torch.ops.aten._foreach_addcdiv_.ScalarList:
                flip_a_bit(args[0][2])
            return result

    for name, kernels in [("a.log", contextlib.nullcontext()), ("b.log", Faulty())]:
        torch.manual_seed(0)
        model = Model().to(torch_device)
        with kernels, record(name):
            model(torch.ones(5, 8, device=torch_device)).sum().backward()
            torch.optim.AdamW(model.parameters(), foreach=True).step()
    status, report = diff()
    assert status == 1
    assert report.startswith("aten._foreach_addcdiv_.ScalarList is the first op whose inputs agree")
    assert "result  self[2] (blocks.0.mlp.0.weight)" in report
    assert "tensor1[2]" in report


def fill(x):
    """Allocates memory that holds a different number each time, and overwrites it in many ways."""

    def junk(*shape):
        memory = torch.empty(shape, device=x.device)
        with torch.utils._python_dispatch._disable_current_modes():
            memory.fill_(next(fill.numbers))
        return memory

    halves, scattered = junk(2, 4), junk(4)
    halves[0], halves[1] = x[0], x[1] * 2
    for index in torch.tensor([[0, 1], [2, 3]], device=x.device):
        scattered[index] = x[2, :2]
    torch.manual_seed(0)
    made = [junk(4).zero_(), junk(4).normal_(), torch.exp(x[0], out=junk(4)), torch.ones_like(junk(4))]
    made += [torch.addmm(junk(4, 4), x, x, beta=0), junk(4).double().copy_(x[0]), halves, scattered]
    return sum(each.sum() for each in made) if x[0, 0] else junk(4) + 1


fill.numbers = itertools.count()


def test_uninitialised_memory_counts_only_where_it_is_read(torch_device, diff):
    x = torch.randn(4, 4, device=torch_device)
    assert diff(lambda: fill(x), lambda: fill(x))[0] == 0
    x[0, 0] = 0
    status, report = diff(lambda: fill(x), lambda: fill(x))
    assert status == 1
    assert report.startswith("An input of aten.add.Tensor differs.")
    assert "torch.empty" in report


CASES = {
    "scalar": (lambda x: x * 0.1, lambda x: x * 0.10000000000000002, "other: 0.1 in a.log, 0.10000000000000002 in b"),
    "default": (lambda x: x.add(x), lambda x: x.add(x, alpha=2), "alpha: the default in a.log, 2 in b.log"),
    "size": (lambda x: x[0].topk(2)[0] * 2, lambda x: x[0].topk(3)[0] * 2, "k: 2 in a.log, 3 in b.log"),
    "factory": (lambda x: x.new_ones(2).sum(), lambda x: x.new_ones(3).sum(), "size: [2] in a.log, [3] in b.log"),
    "dtype": (lambda x: x.half(), lambda x: x.bfloat16(), "dtype: torch.float16 in a.log, torch.bfloat16 in b.log"),
    "view": (lambda x: x.exp()[0].sin(), lambda x: x.exp()[1].clone().sin(), "Op 1 last wrote its memory"),
    "in place": (lambda x: x.exp().mul_(2).sum(), lambda x: x.exp().sum(), "a.log takes aten.mul_.Tensor."),
    "other op": (lambda x: x.sin().sum(), lambda x: x.cos().sum(), "different ops, whose results differ"),
    "unused op": (lambda x: (x.sin(), x.sum()), lambda x: x.sum(), "Apart from that, they agree in 1 op."),
    "extra namesake": (lambda x: (x * 2, x * 3, x.sum()), lambda x: (x * 3, x.sum()), "a.log takes aten.mul.Tensor."),
    "seed": (torch.rand_like, torch.rand_like, "Its generator was in another state"),
    "sparse": (lambda x: x.to_sparse() * 2, lambda x: x.to_sparse() * 3, "other: 2 in a.log, 3 in b.log"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_difference(case, torch_device, diff):
    (first, second, expected), x = CASES[case], torch.randn(4, 4, device=torch_device)
    status, report = diff(lambda: first(x), lambda: second(x))
    assert status == 1
    assert expected in report


def test_other_attention_ops_are_named_with_what_they_change(torch_device, diff):
    model = nn.TransformerEncoderLayer(64, 2, 16, dropout=0.0).to(torch_device)
    x = torch.randn(40, 2, 64, device=torch_device)

    def spelt_out():
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            model(x)

    status, report = diff(lambda: model(x), spelt_out)
    assert status == 1
    assert report.startswith("The runs take different ops, whose results differ.\na.log takes aten._scaled_dot_product")
    assert "module  self_attn (MultiheadAttention)" in report
    assert "as `mat1` of aten.addmm.default" in report


def test_moves_and_copies_are_no_difference(torch_device, diff):
    x = torch.arange(12.0).view(3, 4)

    def moved():
        y = x.T.contiguous().T.to(torch_device, copy=True) + torch.ones(4, device=torch_device)
        return torch.empty(3, 4).copy_(y).sum().item()

    assert diff(lambda: (x + torch.ones(4)).sum(), moved) == (0, "The runs agree in 3 ops.\n")


def test_fingerprints_are_streamed_in_batches(torch_device, monkeypatch):
    monkeypatch.setattr(log_writer, "_BATCH_TENSORS", 100)
    monkeypatch.setattr(log_writer, "_BATCH_SECONDS", 1000)
    x, lengths = torch.ones(4, 4, device=torch_device), []
    with record("a.log"):
        for _ in range(120):
            x.neg_()
            lengths.append(Path("a.log").read_text().count("\n"))
        assert command.run(["a.log", "a.log"]) == 2
    assert sorted(set(lengths)) == [1, 51, 101]
    assert len({op["results"]["self"]["fingerprint"] for op in logged()}) == 2


def test_no_op_waits_for_the_gpu_on_any_stream(torch_device, monkeypatch, diff):
    if torch_device == "cpu":
        pytest.skip("only a GPU has streams")
    monkeypatch.setattr(log_writer, "_BATCH_SECONDS", 1000)
    x = torch.randint(3, (2048, 2048), device=torch_device).float()

    def run(stream):
        stream.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_sync_debug_mode("error")
        try:
            with torch.cuda.stream(stream):
                return [(x @ x).sub_(1) for _ in range(10)]
        finally:
            torch.cuda.set_sync_debug_mode("default")

    assert diff(lambda: run(torch.cuda.current_stream()), lambda: run(torch.cuda.Stream()))[0] == 0


def test_an_exception_leaves_a_whole_log(diff):
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match="size"), record("a.log"):
        x.exp() + x[:2]
    with record("b.log"):
        x.exp() + x
    status, report = diff()
    assert status == 1
    assert "a.log ends here." in report
    assert "The run of a.log ended with RuntimeError." in report


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_leaves_the_log_alone(diff, monkeypatch):
    monkeypatch.setattr(log_writer, "_BATCH_TENSORS", 1)
    loader = torch.utils.data.DataLoader(torch.eye(4), batch_size=2, num_workers=1, multiprocessing_context="fork")
    assert diff(*[lambda: [torch.manual_seed(0), *(batch.sum() for batch in loader)]] * 2)[0] == 0
    assert "aten.stack.default" not in {op["op"] for op in logged()}


def test_compiled_code_stays_compiled_and_isobits_is_logged_by_op(torch_device):
    calls, x, model = [], torch.ones(5, 8, device=torch_device), Block().to(torch_device).eval()
    with record("a.log"):
        torch.compile(lambda x: x.sin(), backend=lambda graph, _: lambda x: calls.append(1) or graph(x))(x)
        torch.compile(model, backend="isobit")(x)
    assert calls == [1]
    assert [op["op"].split(".")[1] for op in logged()] == ["sin", "addmm", "gelu", "add"]


def test_inference_mode_and_function_transforms(torch_device, diff):
    def run(x):
        with torch.inference_mode():
            F.linear(x, x).to(torch.float64)
        return torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)

    x = torch.randn(3, 3, device=torch_device)
    assert diff(lambda: run(x), lambda: run(x))[0] == 0
    assert {"linear", "to", "cos"} <= {op["op"].split(".")[1] for op in logged()}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracing_and_exporting_work_while_recording():
    model, x = Block().eval(), torch.ones(5, 8)
    with record("a.log"):
        torch.export.export(model, (x,))
        assert digest(torch.jit.trace(model, x)(x)) == digest(model(x))
    assert logged()[-2]["module"] == "mlp.1"


def test_max_slices_is_checked_before_the_file_is_touched():
    with pytest.raises(ValueError, match="max_slices"), record("a.log", max_slices=-1):
        pass
    assert not Path("a.log").exists()


def first_module_whose_row_differs(model, x, row):
    """An answer that does without `record`."""
    outputs = []
    leaves = {module: name for name, module in model.named_modules() if not list(module.children())}
    with contextlib.ExitStack() as hooks:
        for module in leaves:
            hooks.enter_context(module.register_forward_hook(lambda *call: outputs.append((leaves[call[0]], call[2]))))
        model(x), model(x[row : row + 1])
    half = len(outputs) // 2
    pairs = zip(outputs[:half], outputs[half:], strict=True)
    return next((name for (name, y), (_, alone) in pairs if not torch.equal(y[row % len(y)], alone[0])), None)


@pytest.mark.parametrize("tokens", [1, 3])
@torch.no_grad()
def test_the_op_where_a_row_alone_first_differs_in_plain_pytorch(tokens, torch_device, diff):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(hidden_size=256, **SIZES)).to(torch_device).eval()
    ids = torch.randint(101, (32, tokens), device=torch_device)
    expected = first_module_whose_row_differs(model, ids, 11)
    status, report = diff(lambda: model(ids), lambda: model(ids[11:12]))
    if expected is None:
        assert status == 0
        pytest.skip("this machine's kernels give the row one set of bits")
    assert status == 1
    assert re.match(r"aten\.\S+ is the first op whose inputs agree and whose results differ", report)
    # Attention is no module of its own, so a difference there first shows in the layer after it.
    module = expected.removesuffix(".c_proj") if "scaled_dot_product" in report else expected
    assert f"module  {module} (" in report
    assert f"from    {__file__}:" in report


@pytest.mark.parametrize("name", ["GPT2", "Llama"])
@torch.no_grad()
def test_a_row_of_a_padded_batch_agrees_in_the_mode_until_a_weight_changes(name, torch_device, diff):
    config = getattr(transformers, f"{name}Config")(hidden_size=16, intermediate_size=24, **SIZES)
    model = transformers.AutoModel.from_config(config).to(torch_device).eval()
    ids = torch.randint(101, (4, 9), device=torch_device)
    mask = torch.ones_like(ids)
    mask[2, :3] = 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    layer_name, layer = [(n, each) for n, each in model.named_modules() if n.endswith(("c_fc", "up_proj"))][-1]

    def batch():
        model(ids, attention_mask=mask, position_ids=positions)

    def alone():
        model(ids[2:3, 3:])

    with mode():
        assert diff(batch, alone)[0] == diff(alone, batch)[0] == 0
        assert "position_ids" in diff(lambda: model(ids, attention_mask=mask), alone)[1]
        assert "raise record's max_slices" in diff(batch, alone, max_slices=100)[1]
        with record("b.log"):
            alone()
        layer.weight[0, 0] += 1
        status, report = diff(batch)
    assert status == 1
    assert f"({layer_name}.weight)" in report


ROW_CASES = {
    "time first": (lambda x: x.transpose(0, 1).reshape(-1, 4).abs().neg(), 0, "agrees with the row in the batch in 2"),
    "loss": (lambda x: x.abs().sum(), 0, "Not compared: 1 op"),
    "no row": (lambda x: x.sum(), 1, "there is no row to compare"),
    "centred": (lambda x: x - x.mean(0), 1, "depends on aten.mean.dim, which combines the rows"),
    "batch norm": (lambda x: F.batch_norm(x, None, None, training=True), 1, "batch_norm.default is the first op"),
    "batch last": (lambda x: x.abs().permute(1, 2, 0).neg(), 1, "cannot be compared"),
    "other op": (lambda x: (x.sin() if len(x) > 1 else x.cos()).abs(), 1, "b.log takes aten.cos.default"),
    "other op, same bits": (lambda x: (x * 2 if len(x) > 1 else x + x).abs(), 0, "also take some different ops"),
    "random": (lambda x: torch.manual_seed(0) and x.bernoulli(0.5).mul(x), 1, "call model.eval()"),
}


@pytest.mark.parametrize("case", ROW_CASES)
def test_a_row_beside_its_batch(case, torch_device, diff):
    (function, expected_status, expected), x = ROW_CASES[case], torch.randn(5, 3, 4, device=torch_device)
    status, report = diff(lambda: function(x), lambda: function(x[3:4]))
    assert status == expected_status
    assert expected in report


def test_a_row_is_found_among_coarser_slices_and_without_its_axis(torch_device, diff, monkeypatch):
    monkeypatch.setattr(log_writer, "_MOST_SLICES_OF_A_TENSOR", 16)
    x = torch.randn(5, 3, 4, 2, device=torch_device)
    assert diff(x.neg, x[3].neg)[0] == 0
    assert diff(x.neg, x[3].flip(1).neg)[0] == 1


class Planted(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, model, **_):
        if state.global_step == 1:
            flip_a_bit(model.transformer.h[0].mlp.c_fc.weight)


def run_trainer(device, callbacks=()):
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(hidden_size=16, n_positions=8, **SIZES))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(101, (8, 8))]
    arguments = transformers.TrainingArguments(
        "trainer",
        max_steps=2,
        per_device_train_batch_size=2,
        bf16=True,
        gradient_checkpointing=True,
        max_grad_norm=0.5,
        use_cpu=device == "cpu",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=list(callbacks)).train()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("block", [contextlib.nullcontext, mode], ids=["plain", "mode"])
def test_one_bit_that_is_planted_in_a_run_of_trainer(block, torch_device, diff):
    with block():
        status, report = diff(lambda: run_trainer(torch_device), lambda: run_trainer(torch_device, [Planted()]))
    assert status == 1
    assert report.startswith("An input of aten._to_copy.default differs.")
    assert "module  transformer.h.0.mlp.c_fc (Conv1D)" in report
    assert "self (transformer.h.0.mlp.c_fc.weight)" in report
    earlier = logged()[: int(re.search(r"op +(\d+)", report)[1])]
    assert sum(op.get("module") == "transformer.wte" and not op.get("backward") for op in earlier) == 2
    assert "transformer.h.0.mlp.c_fc" in {op.get("module") for op in earlier if op["op"] == "aten.mm.default"}


def test_the_manuals_examples(capsys):
    examples = examples_in("docs/differences.md")
    for example in examples:
        exec(compile(example, "example.py", "exec"), {"isobit": isobit})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*  # (.*)$", "".join(examples), re.MULTILINE)
    assert command.run(["batch.log", "alone.log"]) == 1
    assert capsys.readouterr().out.splitlines()[0] == examples_in("docs/differences.md", "console")[0].splitlines()[1]
