"""eigh, svd and what rests on them, where the signs of the vectors keep PyTorch's table from comparing them."""

import pytest
import torch
from support.arrays import assert_same_bits
from tensors import as_array, checked_every_way, normal

import isobit as ib
from isobit.torch import mode

# The gradient of a complex svd looks at values, so PyTorch warns that it cannot trace it, and runs it op by op.
pytestmark = [pytest.mark.usefixtures("afresh"), pytest.mark.filterwarnings("ignore:Error detected in LinalgSvd")]


def exponential_of_hermitian(x):
    values, vectors = torch.linalg.eigh(x + x.mH, "U")
    return values, (vectors * values.exp()[..., None, :] @ vectors.mH).abs()


def polar_factor(x):
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    # Whether these are views depends on the strides of Vh, which PyTorch chooses by the device.
    return s, (u @ vh).abs(), vh.reshape(-1).abs(), vh.mT.reshape(-1).abs()


def of_values(x):
    return torch.linalg.svdvals(x), torch.linalg.eigvalsh(x @ x.mH), torch.linalg.pinv(x), torch.linalg.matrix_rank(x)


def least_squares(x):
    return torch.linalg.lstsq(x.mT, x[:, 0].exp()).solution


@pytest.mark.parametrize(
    ("function", "columns", "is_complex"),
    [
        (exponential_of_hermitian, 3, False),
        (exponential_of_hermitian, 3, True),
        (polar_factor, 4, False),
        (polar_factor, 2, True),
        (of_values, 4, False),
        (least_squares, 4, False),
    ],
)
def test_gradients_are_pytorchs_and_the_same_compiled(torch_device, function, columns, is_complex):
    def of_parts(x):
        return function(torch.view_as_complex(x) if is_complex else x[..., 0])

    with ib.options(jit="auto"):
        checked_every_way(of_parts, normal(2, 3, columns, 2) / 2, device=torch_device)


@pytest.mark.exhaustive
def test_a_graph_holds_several_larger_decompositions(torch_device):
    def several(x):
        return [*exponential_of_hermitian(x[:33] / 9), *exponential_of_hermitian(x[1:34] / 9), *polar_factor(x)[:2]]

    checked_every_way(several, normal(50, 33) / 4, device=torch_device)


def test_the_bits_are_the_librarys(torch_device):
    x = normal(5, 5).to(torch_device)
    for name in ("eigh", "svd"):
        with mode():
            results = getattr(torch.linalg, name)(x)
        for ours, expected in zip(results, getattr(ib.linalg, name)(as_array(x)), strict=True):
            assert_same_bits(as_array(ours), expected)


def test_matrix_rank_fills_out(torch_device):
    x, out = torch.eye(5, device=torch_device), torch.zeros((), dtype=torch.int64, device=torch_device)
    with mode():
        assert torch.linalg.matrix_rank(x, out=out) is out
    assert out.item() == 5
