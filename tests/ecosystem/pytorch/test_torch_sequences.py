"""Recurrent layers, bags, the CTC loss, `cond` and their kin, beyond the samples of PyTorch's table."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.arrays import assert_same_bits
from tensors import as_array, assert_same, checked_every_way, normal, with_gradients
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

import isobit as ib
from isobit.torch import UnsupportedOpError, mode
from isobit.torch._execution.recorder import draw_seed

pytestmark = pytest.mark.usefixtures("afresh")


def recurrent(name, dtype, **options):
    projected = {"proj_size": 4} if name == "LSTM" else {}
    return getattr(torch.nn, name)(5, 6, 2, bidirectional=True, dtype=dtype, **projected, **options)


@pytest.mark.parametrize(("name", "dtype"), [("LSTM", torch.bfloat16), ("GRU", torch.float32)])
def test_a_packed_sequence_has_its_bits_alone_in_both_passes(torch_device, name, dtype):
    layers, x, lengths = recurrent(name, dtype).to(torch_device), normal(5, 4, 5).to(torch_device, dtype), [2, 5, 1, 4]

    def packed(x):
        output, state = layers(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(output)[0], state

    with mode():
        (output, *state), (gradient,) = with_gradients(packed, x)
        for i, length in enumerate(lengths):
            own = [output[:length, [i]], *(each[:, [i]] for each in state)], [gradient[:length, [i]]]
            assert_same(own, with_gradients(layers, x[:length, [i]]))


@pytest.mark.parametrize(
    ("name", "dtype", "ordering", "dropout"),
    [("LSTM", torch.bfloat16, "hopper", 0.3), ("LSTM", torch.float64, "tree", 0), ("GRU", torch.float32, "tree", 1e-4)],
)
def test_the_librarys_layers_have_the_same_bits(name, dtype, ordering, dropout):
    layers, x = recurrent(name, dtype, dropout=dropout), pack_padded_sequence(normal(4, 3, 5).to(dtype), [4, 2, 1])
    state = [normal(4, 3, size).to(dtype) for size in ([4, 6] if name == "LSTM" else [6])]
    torch.manual_seed(0)
    options = {"dropout": dropout, "dropout_key": ib.random.key(draw_seed(None))[None], "ordering": ordering}
    options |= dict(zip(["hidden", "cell"], map(as_array, state), strict=False))
    weights = [list(map(as_array, each)) for each in layers.all_weights]
    function = getattr(ib.nn, name.lower())
    actual = function(as_array(x.data), weights, batch_sizes=x.batch_sizes.tolist(), bidirectional=True, **options)
    torch.manual_seed(0)
    with mode(ordering=ordering):
        output, last = layers(x, tuple(state) if name == "LSTM" else state[0])
    for ours, theirs in zip(actual, tree_leaves([output.data, last]), strict=True):
        assert_same_bits(ours, as_array(theirs))


@pytest.mark.parametrize(
    ("how", "includes_last", "dynamic"), [("sum", False, True), ("mean", True, False), ("max", False, False)]
)
def test_bags(torch_device, how, includes_last, dynamic):
    indices, offsets = torch.tensor([3, 1, 3, 2, 2, 0, 4, 2, 3]), torch.tensor([0, 3, 3, 5, 9][: 4 + includes_last])

    def bags(weight, indices, offsets, factors=None):
        options = {"per_sample_weights": factors, "include_last_offset": includes_last, "padding_idx": 2}
        return F.embedding_bag(indices, weight, offsets, mode=how, **options)

    inputs = [normal(6, 7), indices, offsets, *[normal(9)] * (how == "sum")]
    (together,), _ = checked_every_way(bags, *inputs, device=torch_device, fullgraph=True, dynamic=dynamic)
    with mode():
        alone = bags(inputs[0], indices[5:], torch.tensor([0, 4][: 1 + includes_last]), *(x[5:] for x in inputs[3:]))
    assert_same(alone, together[3:])


def test_a_row_is_scaled_by_its_frequency():
    indices, weight = torch.tensor([[3, 1, 3], [0, 3, 1]]), normal(4, 2)
    expected = with_gradients(lambda w: F.embedding(indices, w, scale_grad_by_freq=True).mean(1), weight)
    with mode():
        actual = with_gradients(lambda w: F.embedding_bag(indices, w, scale_grad_by_freq=True), weight)
    torch.testing.assert_close(actual, expected)


STEPS, LABELS = [30, 21, 2, 9], [10, 4, 3, 0]
TARGETS = torch.arange(40).view(4, 10) * 7 // 5 % 5 + 1


def test_ctc_loss(any_torch_device):
    def losses(logits, targets, steps, labels):
        return F.ctc_loss(logits.log_softmax(-1), targets, steps, labels, reduction="none", zero_infinity=True)

    logits, lengths = normal(30, 4, 6), (torch.tensor(STEPS), torch.tensor(LABELS))
    (loss,), (gradient,) = checked_every_way(losses, logits, TARGETS, *lengths, device=any_torch_device, fullgraph=True)
    end_to_end = torch.cat([row[:count] for row, count in zip(TARGETS, LABELS, strict=True)]).int()
    with mode():
        logits = logits.to(any_torch_device)
        assert_same(with_gradients(lambda x: losses(x, end_to_end, STEPS, LABELS), logits), [loss, gradient])
        alone = with_gradients(lambda x: losses(x, TARGETS[1, :4], [21], [4]), logits[:21, 1])
        assert_same(alone, [loss[1], gradient[:21, 1]])
        assert_same(torch.func.grad(lambda x: losses(x, TARGETS, *lengths).square().sum())(logits), gradient)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_is_an_if(torch_device, sign):
    weight, x = normal(9, 9).to(torch_device).requires_grad_(), (normal(3, 9) + sign).to(torch_device)

    def model(x, choose=torch.cond):
        y = x.exp()
        return y * choose(x.sum() > 0, lambda y: F.dropout(y @ weight) * y, lambda y: y.cos() * y, (y,))

    def run(function):
        torch.manual_seed(0)
        return with_gradients(function, x)

    with mode():
        expected = run(lambda x: model(x, lambda pred, a, b, operands: (a if pred else b)(*operands)))
        assert_same(run(model), expected)
    assert_same(run(torch.compile(model, backend="isobit", fullgraph=True))[0], expected[0])
    with mode():
        assert_same(run(torch.compile(model, fullgraph=True)), expected)


def test_as_strided_scatter(torch_device):
    def scattered(x, y):
        return torch.as_strided_scatter(x.exp(), y.sin(), (2, 3), (1, 4), 1)

    x, y = normal(3, 4), normal(2, 3, seed=1)
    (result,), _ = checked_every_way(scattered, x, y, device=torch_device, fullgraph=True)
    assert_same_bits(ib.nn.as_strided_scatter(ib.exp(as_array(x)), ib.sin(as_array(y)), (1, 4), 1), as_array(result))


def test_ties_and_nan():
    x = torch.tensor([[2, 1, 2, 1, 0, -0.0], [1, math.nan, 3, math.nan, 3, 0]])
    for function in (torch.cummax, torch.cummin, torch.median, torch.nanmedian):
        expected = function(x, 1)
        with mode():
            assert_same(function(x, 1), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64], ids=str)
def test_gcd_of_the_hardest_pairs(dtype):
    fibonacci, most = [0, 1], torch.iinfo(dtype).max
    while sum(fibonacci[-2:]) <= most:
        fibonacci.append(sum(fibonacci[-2:]))
    numbers = [*fibonacci[-3:], 0, 1, 6, most, most - 1, most // 3, most // 2 + 1]
    x = torch.tensor(numbers, dtype=dtype)
    with mode():
        assert torch.gcd(x[:, None], x).tolist() == [[math.gcd(a, b) for b in numbers] for a in numbers]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_frexp_of_every_kind_of_float(dtype):
    limits = torch.finfo(dtype)
    x = torch.tensor([0, -0.0, 1, -3, math.inf, limits.max, limits.tiny, -3 * limits.tiny * limits.eps], dtype=dtype)
    expected = x.frexp()
    with mode():
        assert_same(x.frexp(), expected)


def test_a_distance_does_not_depend_on_the_batch():
    x = normal(30, 9)
    with mode():
        together = torch.cdist(x, x)
        assert_same(torch.cdist(x[:1], x[:3]), together[:1, :3])
        assert_same(F.pdist(x)[:29], together[0, 1:])


def ctc(label=1, steps=(4,), labels=(1,)):
    return F.ctc_loss(torch.zeros(4, 1, 3), torch.tensor([[label]]), steps, labels)


def bags(indices, offsets, **options):
    return F.embedding_bag(
        torch.tensor(indices), torch.ones(3, 2, requires_grad=True), torch.tensor(offsets), **options
    )


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ctc(3), IndexError, "ctc_loss: 3 is out of range"),
        (lambda: ctc(steps=[5]), IndexError, "the length 5 is outside 0 to 4"),
        (lambda: ctc(labels=[1, 1]), RuntimeError, "target_lengths is .*; give an integer for each of 1 samples"),
        (lambda: bags([3], [0]), IndexError, "embedding_bag: 3 is out of range"),
        (lambda: bags([0, 1], [1]), RuntimeError, "the first offset is 1"),
        (lambda: bags([0, 1], [0, 3]), IndexError, "the offset 3"),
        (lambda: bags([0], [0], sparse=True).sum().backward(), UnsupportedOpError, "no sparse"),
        (lambda: torch.segment_reduce(torch.ones(3), "sum", lengths=torch.tensor([1, 1])), RuntimeError, "sum to 2"),
        (lambda: torch.histogram(torch.tensor([0, math.inf]), 2), RuntimeError, "must be finite"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    with pytest.raises(kind, match=message), mode():
        call()
