"""Common models train with no op allowed, and have one result however they are run."""

import contextlib
import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
import transformers
from architectures import ARCHITECTURES, VOCABULARY
from support.devices import TORCH_DEVICES
from tensors import assert_same

import isobit as ib
from isobit.torch import digest, mode

# The dtype and the ordering. In bfloat16, images have their channels last.
WAYS = {"float32": (torch.float32, "tree"), "hopper": (torch.bfloat16, "hopper"), "bfloat16": (torch.bfloat16, "tree")}
WITH_A_CACHE = ["whisper", "mamba", "mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss"]


@pytest.fixture(autouse=True)
def interpreted(request, afresh):
    """Compiling so many kernels for the CPU takes far longer than interpreting them. One exhaustive way does it."""
    with ib.options(jit="auto" if request.node.callspec.params.get("way") == "bfloat16" else "never"):
        yield


def cases(names, usual_ways):
    """The other ways are exhaustive."""
    pairs = itertools.product(names, [*WAYS, "autocast"])
    return [pytest.param(name, way, marks=[] if way in usual_ways else pytest.mark.exhaustive) for name, way in pairs]


class Case:
    def __init__(self, name, way, device="cpu"):
        self.architecture, self.device, self.autocasts = ARCHITECTURES[name], device, way == "autocast"
        dtype, self.ordering = (torch.float32, "hopper") if self.autocasts else WAYS[way]
        layout = torch.preserve_format if way == "float32" else torch.channels_last

        def placed(x):
            x = x.to(device, dtype if x.is_floating_point() else None)
            return x.to(memory_format=layout) if x.ndim == 4 else x

        with mode():
            torch.manual_seed(0)
            self.model = self.architecture.build().to(device, dtype, memory_format=layout)
            self.inputs = {key: placed(x) for key, x in self.architecture.inputs().items()}

    def autocast(self):
        return torch.autocast(self.device, torch.bfloat16, enabled=self.autocasts)

    def scores(self, forward=None, rows=slice(None)):
        with self.autocast():
            output = (self.model if forward is None else forward)(**{key: x[rows] for key, x in self.inputs.items()})
            return self.architecture.scores(output)

    def loss(self, forward=None):
        scores = self.scores(forward).flatten(0, -2).float()
        return F.cross_entropy(scores, torch.arange(len(scores), device=self.device) % scores.shape[1])

    def trained(self, compiles=False):
        """The digest of two steps: of their losses and gradients, and of the weights and statistics after them."""
        forward, seen = torch.compile(self.model.train(), backend="isobit") if compiles else self.model.train(), []
        optimizer = torch.optim.SGD(self.model.parameters(), 0.05)
        with mode(ordering=self.ordering):
            torch.manual_seed(1)
            for _ in range(2):
                optimizer.zero_grad()
                (loss := self.loss(forward)).backward()
                optimizer.step()
                seen.append((loss, [each.grad for each in self.model.parameters()]))
        assert seen[0][0].isfinite() and seen[1][0].isfinite() and seen[0][0] != seen[1][0]
        return digest([seen, self.model])


@functools.cache
def trained_on_the_cpu(name, way):
    return Case(name, way).trained()


@pytest.mark.parametrize(("name", "way"), cases(ARCHITECTURES, ["float32", "hopper"]))
def test_compiled_training_has_the_modes_bits(name, way, torch_device):
    assert Case(name, way, torch_device).trained(compiles=True) == trained_on_the_cpu(name, way)


@pytest.fixture
def expected(name, way):
    """A test must name it before `any_torch_device`, which may put the interpreter in the CPU's place."""
    return trained_on_the_cpu(name, way)


@pytest.mark.parametrize(("name", "way"), cases(ARCHITECTURES, WAYS))
@pytest.mark.parametrize(
    "any_torch_device", [*TORCH_DEVICES[1:], pytest.param("interp-warp32", marks=pytest.mark.exhaustive)], indirect=True
)
def test_training_on_a_gpu_has_the_cpus_bits(name, way, expected, any_torch_device):
    assert Case(name, way, any_torch_device).trained() == expected


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_scores_and_gradients_are_close_to_pytorchs(name):
    def results(context):
        case = Case(name, "float32")
        case.model.eval()
        # Training would also draw, and isobit's draws are not PyTorch's.
        for module in case.model.modules():
            module.training = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        with context:
            case.loss().backward()
            return case.scores(), [each.grad for each in case.model.parameters()], list(case.model.buffers())

    torch.testing.assert_close(results(mode()), results(contextlib.nullcontext()), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("name", "way"), cases(ARCHITECTURES, ["float32", "hopper"]))
def test_a_sample_is_the_same_alone_and_in_a_batch(name, way, torch_device):
    case = Case(name, way, torch_device)
    case.model.eval()
    with torch.no_grad(), mode(ordering=case.ordering):
        assert_same(case.scores(rows=slice(1, 2)), case.scores()[1:2])


@pytest.mark.parametrize(("name", "way"), cases(WITH_A_CACHE, ["float32", "hopper"]))
def test_generation_through_a_cache_has_the_logits_of_a_prefill(name, way, torch_device):
    case, key = Case(name, way, torch_device), "decoder_input_ids" if name == "whisper" else "input_ids"
    case.model.eval()
    case.inputs[key] = case.inputs[key][:, :4]
    settings = {"max_new_tokens": 3, "use_cache": True, "output_logits": True, "return_dict_in_generate": True}
    config = transformers.GenerationConfig(
        decoder_start_token_id=1, eos_token_id=VOCABULARY, pad_token_id=0, **settings
    )
    with torch.no_grad(), mode(ordering=case.ordering):
        with case.autocast():
            # Whisper's own method takes only whole recordings.
            steps = transformers.GenerationMixin.generate(case.model, generation_config=config, **case.inputs)
        case.inputs[key] = steps.sequences[:, :-1]
        assert_same(torch.stack(steps.logits, 1), case.scores()[:, -3:].float())
