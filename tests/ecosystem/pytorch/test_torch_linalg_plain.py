"""The products and functions of matrices whose order PyTorch would choose by their sizes or their batch."""

import pytest
import torch
from tensors import assert_same, normal

import isobit.torch

pytestmark = pytest.mark.usefixtures("afresh")


@pytest.mark.filterwarnings("ignore:torch.chain_matmul")
@pytest.mark.parametrize("rows", [1, 40])
def test_a_chain_of_products_has_one_order_for_any_number_of_rows(rows):
    a, b, c = normal(rows, 9), normal(9, 30, seed=1), normal(30, 2, seed=2)
    with isobit.torch.mode():
        assert_same(torch.linalg.multi_dot([a, b, c]), a @ b @ c)
        assert_same(torch.linalg.multi_dot([a, b, c], out=torch.empty(0)), a @ b @ c)
        assert_same(torch.chain_matmul(a, b, c), a @ b @ c)
        assert_same(torch.linalg.multi_dot([a, b, c[:, 0]]), a @ (b @ c[:, 0]))
        assert_same(torch.einsum("ij,jk,kl", a, b, c), a @ b @ c)


@pytest.mark.parametrize("subscripts", ["bij,bjk,kl->bil", "ij,bjk,bki->b", "bik,jkl,bl->jb", "bij,bji,k->kb"])
def test_einsum_gives_a_sample_the_bits_that_it_has_alone(subscripts):
    """PyTorch treats an axis of size 1 apart."""
    terms, result = subscripts.split("->")[0].split(","), subscripts.split("->")[1]
    operands = [normal(*[5] * len(term), seed=i) for i, term in enumerate(terms)]
    alone = [x[:1] if "b" in term else x for term, x in zip(terms, operands, strict=True)]
    with isobit.torch.mode():
        assert_same(
            torch.einsum(subscripts, *alone), torch.einsum(subscripts, *operands).narrow(result.index("b"), 0, 1)
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_the_exponential_of_a_matrix_is_the_same_in_any_batch(torch_device, dtype):
    x = (normal(5, 6, 6) * torch.tensor([0, 1e-3, 0.3, 5, torch.inf])[:, None, None]).to(dtype)
    x = x * (1 + 1j) if dtype.is_complex else x
    with isobit.torch.mode():
        together = torch.matrix_exp(x.to(torch_device))
        assert_same(together, torch.stack([torch.matrix_exp(each) for each in x]))
        assert_same(torch.compile(torch.linalg.matrix_exp)(x.to(torch_device)), together)
    exact = torch.matrix_exp(x[:4].to(torch.complex128))
    errors = torch.linalg.matrix_norm(together[:4].cpu() - exact) / torch.linalg.matrix_norm(exact)
    assert errors.max() < 200 * torch.finfo(dtype).eps and together[4].isnan().all()
