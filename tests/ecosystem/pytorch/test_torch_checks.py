"""What PyTorch's kernels refuse, isobit refuses too."""

import math

import pytest
import torch
import torch.nn.functional as F

import isobit as ib
import isobit.torch


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    with ib.options(jit="auto"):
        yield


def ones(like, *shape):
    return torch.ones(shape, device=like.device)


def reduced(i):
    return ones(i, 4).scatter_reduce(0, i, ones(i, 2), "mean", include_self=False)


# The function, a good argument, a bad one, and words of the error.
VALUES = {
    "index_add": (lambda i: ones(i, 4).index_add(0, i, ones(i, 2)), [0, 3], [0, -1], "index -1 is out"),
    "index_copy": (lambda i: ones(i, 4).index_copy(0, i, ones(i, 2)), [0, 3], [0, -1], "index -1 is out"),
    "index_fill": (lambda i: ones(i, 4).index_fill(0, i, 2), [0, -4], [0, -5], "-5 is out"),
    "index_reduce": (lambda i: ones(i, 4).index_reduce(0, i, ones(i, 2), "amax"), [0, 3], [-2, 0], "-2 is out"),
    "scatter_reduce": (reduced, [0, 3], [0, 4], "4 is out"),
    "put": (lambda i: ones(i, 4).put(i, ones(i, 2)), [0, -1], [0, 4], "4 is out"),
    "unpool": (lambda i: F.max_unpool1d(ones(i, 2, 1), i, 2), [[0], [1]], [[2], [0]], "index 2 is not from 0 to 1"),
    "class": (lambda i: F.cross_entropy(ones(i, 2, 3), i), [0, -100], [0, -1], "index -1 is out"),
    "labels": (lambda i: F.multilabel_margin_loss(ones(i, 3), i), [2, -1, 0], [2, -1, 3], "target 3"),
    "sorter": (lambda i: torch.searchsorted(ones(i, 2), ones(i, 1), sorter=i), [1, 0], [-1, 0], "-1 is out"),
    "quotient": (lambda i: 7 // i, [1, 2], [1, 0], "ZeroDivisionError"),
    "remainder": (lambda i: i % i, [1, 2], [1, 0], "ZeroDivisionError"),
    "bernoulli": (torch.bernoulli, [0.0, 1.0], [0.5, 1.5], "probability is 1.5"),
    "bernoulli_": (lambda p: ones(p, 2).bernoulli_(p), [0.0, 1.0], [0.5, math.nan], "probability is nan"),
    "bce input": (lambda p: F.binary_cross_entropy(p, ones(p, 2)), [0.0, 1.0], [0.5, -0.25], "input is -0.25"),
    "bce target": (lambda p: F.binary_cross_entropy(ones(p, 2), p), [0.0, 1.0], [0.5, 2.0], "target is 2"),
    "normal": (lambda std: torch.normal(0.0, std), [0.0, 1.0], [1.0, -3.0], "deviation is -3"),
    "weight": (lambda w: torch.multinomial(w, 1), [0.0, 1.0], [1.0, -1.0], "weight is -1"),
    "infinite weight": (lambda w: torch.multinomial(w, 2), [2.0, 1.0], [1.0, math.inf], "weight is inf"),
    "no weight": (lambda w: torch.multinomial(w, 3, True), [0.0, 1.0], [0.0, 0.0], "all 0"),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", VALUES)
def test_values_are_checked(name, is_compiled, torch_device):
    function, good, bad, words = VALUES[name]
    with pytest.raises((RuntimeError, IndexError)):
        function(torch.tensor(bad))
    if is_compiled:
        function = torch.compile(lambda x, plain=function: plain(x), backend="isobit", fullgraph=True)
    with ib.torch.mode():
        function(torch.tensor(good, device=torch_device))
        with pytest.raises((RuntimeError, IndexError), match=words):
            # A GPU raises by the time that a value is read.
            function(torch.tensor(bad, device=torch_device)).cpu()
        # No error is left over for a later op.
        assert function(torch.tensor(good, device=torch_device)).isfinite().all()


def test_an_op_that_fails_writes_nothing(any_torch_device):
    x = torch.full((2,), 7.0, device=any_torch_device)
    with ib.torch.mode():
        with pytest.raises(RuntimeError, match="bernoulli: a probability is 7"):
            x.bernoulli_(x.clone())
        with pytest.raises(IndexError):
            x.index_add_(0, torch.tensor([0, -1], device=x.device), x.clone())
    assert x.tolist() == [7, 7]


def index(*values):
    return torch.tensor(values)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x.bernoulli_(1.5), "1.5"),
        (lambda x: x.normal_(0, -1), "-1"),
        (lambda x: x.uniform_(2, 1), "2"),
        (lambda x: x.half().uniform_(0, 1e5), "float16"),
        (lambda x: x.exponential_(0), "lambda"),
        (lambda x: x.geometric_(1), "p=1"),
        (lambda x: x.cauchy_(0, 0), "sigma"),
        (lambda x: x.log_normal_(0, 0), "std"),
        (lambda x: x.byte().random_(0, 300), "uint8"),
        (lambda x: torch.randint(3, 3, (1,)), "3"),
        (lambda x: torch.randperm(3000, dtype=torch.float16), "float16"),
        (lambda x: torch.multinomial(x, 5), "replacement"),
        (lambda x: x.long() ** -1, "negative power"),
        (lambda x: x.long() // 0, "ZeroDivisionError"),
        (lambda x: 1 - (x > 0), "bool"),
        (lambda x: x.long().var(), "floats"),
        (lambda x: x.half().masked_fill(x > 0, -1e9), "overflow"),
        (lambda x: x.char().fill_(200), "overflow"),
        (lambda x: x.repeat_interleave(index(1, 1, 1, 2), output_size=4), "output_size"),
        (lambda x: x.repeat_interleave(index(1, 1, 1, -1)), "negative"),
        (lambda x: x.index_add(0, index(0), x[:1].double()), "dtype"),
        (lambda x: x.view(2, 2).index_copy(0, index(0), x[None, :1]), "shape"),
        (lambda x: x.index_put((index(0, 1),), x[:2].double()), "dtype"),
        (lambda x: torch.addmm(x.view(2, 2), x[None], x[:, None]), "broadcast"),
        (lambda x: torch.addmm(x[:1].double(), x[None], x[:, None]), "dtype"),
        (lambda x: F.layer_norm(x, [4], x.double()), "dtype"),
        (lambda x: F.nll_loss(x.view(1, 1, 2, 2), index(0).view(1, 1, 1)), "shape"),
        (lambda x: torch.add(x, x, out=x.long()), "cast"),
        (lambda x: torch.mm(x[None], x[:, None], out=x.double()[:1, None]), "must be the same"),
        (lambda x: torch.sum(x, 0, dtype=torch.float64, out=x[0].clone()), "must be the same"),
        (lambda x: x[1:].add_(x[:3]), "memory location"),
        (lambda x: x[1:].copy_(x[:3]), "memory location"),
        (lambda x: x.view(2, 2).mul_(x.view(2, 2).T), "memory location"),
        (lambda x: x[:1].expand(3).add_(1), "memory location"),
        (lambda x: torch.neg(x[:3], out=x[1:]), "memory location"),
        (lambda x: x.index_add_(0, index(0, 1, 2, 3), x), "memory location"),
        (lambda x: torch._foreach_add_([x.clone(), x[1:]], [x.clone(), x[:3]]), "memory location"),
        (lambda x: torch.ops.aten._foreach_add([x, x], [x]), "length|same number"),
    ],
)
def test_arguments_are_checked(call, words):
    with pytest.raises((RuntimeError, IndexError)):
        call(torch.ones(4))
    with ib.torch.mode(), pytest.raises(RuntimeError, match=words) as caught:
        call(torch.ones(4))
    assert caught.type is RuntimeError
