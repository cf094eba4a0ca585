"""What the tests of `isobit.torch` share."""

import torch
from support.arrays import assert_same_bits
from torch.utils._pytree import tree_leaves

import isobit as ib
from isobit.torch import mode


def as_array(tensor):
    return ib.asarray(tensor.detach().cpu())


def normal(*shape, seed=0):
    """PyTorch's own values, so it is called outside the mode."""
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_same(actual, expected):
    """Two nests of tensors have the same bits, and None in the same places."""
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert_same_bits(as_array(ours), as_array(theirs))


def with_gradients(function, *inputs):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = tree_leaves(function(*leaves))
    loss = sum(x.square().sum() for x in results if x.requires_grad)
    return results, torch.autograd.grad(loss, [x for x in leaves if x.requires_grad])


def checked_every_way(function, *inputs, device="cpu", **compiling):
    """It is near PyTorch's, and has the same bits compiled."""
    expected, inputs = with_gradients(function, *inputs), [x.to(device) for x in inputs]
    with mode():
        actual = with_gradients(function, *inputs)
        assert_same(with_gradients(torch.compile(function, **compiling), *inputs), actual)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False, equal_nan=True)
    return actual


def scores(x):
    """Its bits on isobit are not PyTorch's, and nor are those of its gradient."""
    return torch.sigmoid(x * 1.3).exp().sum(-1)


# An op that isobit refuses, and a function that calls it.
QUANTIZE = "aten.fake_quantize_per_tensor_affine_cachemask"


def quantized(x):
    return torch.fake_quantize_per_tensor_affine(x, 0.03, 0, -128, 127)
