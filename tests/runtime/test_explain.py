"""`explain` shows the ops that have launches of their own as it shows fused kernels."""

import pytest

import isobit as ib


@ib.kernel
def double(x):
    for i in range(len(x)):
        x[i] = 2 * x[i]


def stored(x):
    x[3:9] = ib.exp(x[10:16])
    return x


def doubled(x):
    double(x)
    return x


CASES = {
    "sort": (ib.sort, "sort_"),
    "topk": (lambda x: ib.topk(x, 3000).values, "sort_"),
    "searchsorted": (lambda x: ib.searchsorted(x, x), "searchsorted"),
    "scatter": (lambda x: x.at[[1, 1]].add(1.0), "scatter_in_turn"),
    "attention": (lambda x: ib.nn.attention(*[ib.reshape(x, (-1, 8))] * 3), "attention"),
    "concat": (lambda x: ib.concat([ib.tanh(x), x]), "tanh"),
    "store": (stored, "exp"),
    "double": (doubled, "double"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_op_has_its_launches_and_its_source(name):
    make, kernel = CASES[name]
    result = make(ib.asarray([1.0] * 4096))
    before = ib.stats().launches
    explanation = ib.explain(result)
    (op,) = explanation.ops
    assert [op.name] == explanation.routines == [name]
    assert op.launches[0] in repr(explanation)
    for target, mark in {"cuda": "__global__", "opencl": "__kernel", "ir": "kernel "}.items():
        assert mark in op.source(target)
        assert kernel in op.source(target)
    assert ib.stats().launches == before


def test_an_explanation_outlives_its_arrays():
    (op,) = ib.explain(doubled(ib.ones(8))).ops
    assert "double" in op.source("cpu")


def test_topk_gets_its_values_and_its_indices_from_one_op(device):
    values, indices = ib.topk(ib.asarray([1.0, 5.0, 3.0], device=device), 3)
    (op,) = ib.explain(values, indices).ops
    assert (op.inputs, op.outputs) == (1, 2)
    assert indices.tolist() == [1, 2, 0]
    assert repr(ib.explain(values)) == "nothing to compute"
    assert values.tolist() == [5, 3, 1]


def test_a_convolution_with_one_result_is_explained(device):
    y = ib.nn.conv(
        ib.ones((1, 1, 3, 2), device=device), ib.ones((1, 1, 2, 1), device=device), stride=2, dilation=(2, 1)
    )
    assert ib.explain(y).kernels[-1].source("cuda")
    assert y.item() == 2
