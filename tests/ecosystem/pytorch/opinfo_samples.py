"""PyTorch's table of ops and their samples, and what it takes to run a sample in several ways."""

import os
import random
import warnings
from typing import Any, NamedTuple

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

MOST_SAMPLES = int(os.environ.get("ISOBIT_TEST_SAMPLES", "0")) or None


def _dtypes_of(op):
    supported = op.supported_dtypes("cpu")
    floats = [dtype for dtype in (torch.float32, torch.bfloat16) if dtype in supported]
    return floats or [dtype for dtype in (torch.int64, torch.complex64) if dtype in supported][:1]


# A jiterator is CUDA source that the caller supplies, and no op of PyTorch's.
OPS = {
    op.full_name: op for op in common_methods_invocations.op_db if _dtypes_of(op) and "jiterator" not in op.full_name
}
CASES = [(name, dtype) for name, op in OPS.items() for dtype in _dtypes_of(op)]


class Sample(NamedTuple):
    label: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(label, given):
        return Sample(label, (given.input, *given.args), given.kwargs)

    def tensors(self):
        return tensors_in((self.args, self.kwargs))

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        return f"{self.label} {_mapped(torch.Tensor, brief, (self.args, self.kwargs))}"


def tensors_in(nest):
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def _mapped(kind, function, nest):
    return pytree.tree_map_only(kind, function, nest, is_leaf=lambda x: isinstance(x, torch.Size))


def samples_of(name, dtype, most=None):
    """The same on every call. If there are more than `most`, they are a seeded choice."""
    op = OPS[name]
    has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = op.sample_inputs_func(op, "cpu", dtype, has_gradients)
        samples = [Sample.of(f"sample {i}", each) for i, each in enumerate(given)]
    # Where there is a GPU, a few name it, and PyTorch would draw them from its generator.
    samples = [each for each in samples if each.kwargs.get("device") != "cuda"]
    return samples if most is None or len(samples) <= most else random.Random(name).sample(samples, most)


def error_inputs_of(name):
    op = OPS[name]
    torch.manual_seed(0)
    given = op.error_inputs_func(op, "cpu") if op.error_inputs_func else ()
    return [Sample.of(f"error input {i}", each.sample_input) for i, each in enumerate(given)]


def copied(sample, device="cpu", widen=None, with_gradients=True):
    """With the same strides, offsets and shared memory. `widen` is a dtype that becomes float64."""
    storages, copies = {}, {}

    def copy(x):
        dtype = torch.float64 if x.dtype == widen else x.dtype
        if x.layout != torch.strided:
            return x.detach().to(device, dtype, copy=True)
        key = x.untyped_storage()._cdata
        if key not in storages:
            whole = x.new_empty(0).detach().set_(x.untyped_storage())
            storages[key] = whole.to(device, dtype, copy=True).untyped_storage()
        y = torch.empty(0, dtype=dtype, device=device).set_(storages[key], x.storage_offset(), x.shape, x.stride())
        return y.conj() if x.is_conj() else y

    def moved(x):
        if isinstance(x, torch.Tensor):
            if id(x) not in copies:
                copies[id(x)] = copy(x).requires_grad_(x.requires_grad and with_gradients)
            return copies[id(x)]
        if isinstance(x, torch.dtype):
            return torch.float64 if x == widen else x
        return device if isinstance(x, str | torch.device) and str(x) == "cpu" else x

    return Sample(sample.label, *_mapped(lambda _: True, moved, (sample.args, sample.kwargs)))


def _incoming(x):
    """Gradients that every float dtype holds exactly, and that no draw makes."""
    values = [(i * 7 % 11 - 4) / 4 for i in range(11)] * (x.numel() // 11 + 1)
    return torch.tensor(values[: x.numel()], dtype=x.dtype, device=x.device).view(x.shape)


def outcome(function, sample):
    """By name: the results, the arguments as the call left them, and their gradients."""
    torch.manual_seed(0)
    results = function(*sample.args, **sample.kwargs)
    found = {f"result {i}": x for i, x in enumerate(pytree.tree_leaves(results))}
    found |= {f"argument {i}": x for i, x in enumerate(sample.tensors())}
    ends = [x for x in tensors_in(results) if x.requires_grad and x.layout == torch.strided]
    leaves = [x for x in sample.tensors() if x.requires_grad and x.is_leaf]
    if ends and leaves:
        gradients = torch.autograd.grad(ends, leaves, [_incoming(x) for x in ends], allow_unused=True)
        found |= {f"gradient {i}": x for i, x in enumerate(gradients)}
    return {name: x.detach() if isinstance(x, torch.Tensor) else x for name, x in found.items()}
