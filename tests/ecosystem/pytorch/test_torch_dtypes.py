"""isobit.torch follows PyTorch's rules for dtypes, and not isobit's own."""

import torch
from test_torch import PROGRAMS

import isobit as ib
import isobit.torch


def test_the_default_dtype_changes_nothing():
    def results():
        torch.manual_seed(0)
        x, y = torch.randn(6, 8), torch.randn(6, 8)
        with ib.options(jit="never"), isobit.torch.mode():
            outputs = [program(x.clone(), y.clone()) for program in PROGRAMS.values()]
        return [(each.dtype, ib.digest(ib.asarray(each))) for each in torch.utils._pytree.tree_leaves(outputs)]

    expected = results()
    ib.set_default_dtype(ib.float64)
    try:
        assert results() == expected
    finally:
        ib.set_default_dtype(ib.float32)


def test_integers_are_cast_to_the_floats_that_they_are_compared_with():
    counts, floats = torch.tensor([2**24, 2**24 + 1]), torch.tensor([2.0**24])

    def results():
        found = counts > floats, torch.isin(counts, floats), torch.searchsorted(counts, floats, right=True)
        return [each.tolist() for each in found]

    expected = results()
    with isobit.torch.mode():
        assert results() == expected
