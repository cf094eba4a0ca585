"""Over PyTorch's own tables of ops, modules and optimizers, the CPU and CUDA reach the mode with the same ops.

PyTorch's kernels compute them here, so this also covers the ops that isobit refuses.
"""

import contextlib
import itertools

import pytest
import torch
from support.devices import HAS_CUDA
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from isobit.torch import mode

if not HAS_CUDA:
    pytest.skip("it needs an NVIDIA GPU", allow_module_level=True)

from opinfo_samples import OPS, copied, samples_of
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db

pytestmark = pytest.mark.exhaustive
MOST_SAMPLES = 12
# Their results cannot differ, whatever their order.
EXACT = {
    *("_local_scalar_dense", "_to_copy", "_unsafe_view", "clone", "copy_", "lift_fresh", "record_stream", "set_"),
    *("empty", "empty_like", "empty_strided", "fill_", "new_empty_strided", "zero_", "zeros", "zeros_like"),
    *("_assert_async", "equal", "_cudnn_rnn_flatten_weight", "_has_same_storage_numel"),
}


class Names(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with _disable_current_modes():
            results = op(*args, **kwargs or {})
        first = next(iter(tree_leaves(results)), None)
        name, dtype = op.overloadpacket.__name__, getattr(first, "dtype", None)
        # Only checks of the arguments make conditions on one device and not on the other.
        if not (op.is_view or name in EXACT or op.namespace == "profiler" or dtype == torch.bool):
            self.seen.append(f"{name}:{dtype}")
        return results


def ops_of(call, device, autocast):
    """None if PyTorch itself cannot run the call there."""
    torch.manual_seed(0)
    try:
        with mode(), Names() as names:
            with torch.autocast(device) if autocast else contextlib.nullcontext():
                results = call()
            wanted = [each for each in tree_leaves(results) if getattr(each, "grad_fn", None) is not None]
            if wanted:
                torch.autograd.backward(wanted, [torch.ones_like(each) for each in wanted])
    except (RuntimeError, ValueError):
        return None
    return names.seen


def assert_one_path(calls_on, autocast=False):
    for calls in itertools.islice(zip(calls_on("cpu"), calls_on("cuda"), strict=False), MOST_SAMPLES):
        on_cpu, on_cuda = (ops_of(call, device, autocast) for call, device in zip(calls, ("cpu", "cuda"), strict=True))
        assert on_cpu == on_cuda or None in (on_cpu, on_cuda), f"{on_cpu} on the CPU, {on_cuda} on CUDA"


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_ops(name, dtype, autocast):
    def calls_on(device):
        if dtype in OPS[name].supported_dtypes("cpu"):
            for sample in samples_of(name, dtype, MOST_SAMPLES):
                moved = copied(sample, device)
                yield lambda moved=moved: OPS[name](*moved.args, **moved.kwargs)

    assert_one_path(calls_on, autocast)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("module", module_db, ids=lambda module: module.name)
def test_modules(module, training, autocast):
    def calls_on(device):
        how = {"device": device, "dtype": torch.float32, "requires_grad": training, "training": training}
        for each in module.module_inputs_func(module, **how):
            if (given := each.forward_input) is not None:
                made = module.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
                made = made.to(device).train(training)
                yield lambda made=made, given=given: made(*given.args, **given.kwargs)

    assert_one_path(calls_on, autocast)


@pytest.mark.parametrize(
    "optimizer", [each for each in optim_db if not each.step_requires_closure], ids=lambda each: each.name
)
def test_optimizers(optimizer):
    def steps(device, options):
        weight = torch.nn.Parameter(torch.ones(3, 4, device=device))
        weight.grad = torch.ones(3, 4, device=device)
        made = optimizer.optim_cls([weight], **options)
        made.step()
        made.step()

    def calls_on(device):
        for each in optimizer.optim_inputs_func("cpu", dtype=torch.float32):
            yield lambda each=each: steps(device, each.kwargs)

    assert_one_path(calls_on)
