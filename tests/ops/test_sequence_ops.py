"""Recurrent layers, bags of embeddings and the CTC loss. Each sequence of a batch has the bits of its model alone."""

import itertools

import numpy as np
import pytest
from oracles import sequences
from support.arrays import BFLOAT16, assert_same_bits, random_values

import isobit as ib

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


def on(device, **arrays):
    return {name: ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for name, x in arrays.items()}


@pytest.mark.parametrize(
    ("mode", "dtype", "width"),
    [("sum", FLOAT32, 128), ("sum", BFLOAT16, 21), ("mean", FLOAT64, 3), ("max", FLOAT32, 21), ("max", BFLOAT16, 1)],
)
@pytest.mark.slow_on_opencl
def test_bags(device, mode, dtype, width):
    rng = np.random.default_rng(0)
    weight, indices = random_values(rng, (30, width), dtype, 0.02), rng.integers(-1, 30, 120).astype(np.int8)
    options = {"offsets": np.array([0, 1, 9, 9, 70, 110]), "mode": mode, "padding_index": -1}
    if mode == "sum":
        options["per_sample_weights"] = random_values(rng, 120, dtype, 0)
    expected = sequences.embedding_bag(weight, indices, **options)
    for table in (ib.asarray(weight, device=device), ib.asarray(weight.T.copy(), device=device).T):
        assert_same_bits(
            ib.nn.embedding_bag(table, ib.asarray(indices, device=device), **on(device, **options)), expected
        )


@pytest.mark.parametrize("shape", [(4,), (2, 3, 4), (2, 0), (0, 2)])
def test_the_last_axis_is_a_bag(shape):
    rng = np.random.default_rng(0)
    weight, indices = random_values(rng, (5, 8), FLOAT32, 0), rng.integers(0, 5, shape)
    actual = ib.nn.embedding_bag(ib.asarray(weight), ib.asarray(indices), mode="mean")
    assert_same_bits(actual, sequences.embedding_bag(weight, indices, mode="mean"))


def test_bags_store_no_rows():
    weight, indices = ib.ones((9, 4096)), ib.zeros((2, 4096), dtype=ib.int64)
    before = ib.stats().allocated_bytes
    assert np.all(np.asarray(ib.nn.embedding_bag(weight, indices)) == 4096)
    assert ib.stats().allocated_bytes - before < indices.size * 4096 // 16


def ctc_case(dtype, steps=14, labels=9):
    rng = np.random.default_rng(0)
    log_probs = np.log(rng.dirichlet(np.ones(5), (steps, 6))).astype(dtype)
    log_probs[3, 0, 2] = -np.inf
    # The last three have no labels, no steps, and too few steps.
    lengths = {"input_lengths": np.array([steps, 9, 1, 5, 0, 3]), "target_lengths": np.array([labels, 3, 1, 0, 0, 4])}
    targets = rng.integers(0, 4, (6, labels))
    for sample, (step_count, label_count) in enumerate(zip(*lengths.values(), strict=True)):
        log_probs[step_count:, sample], targets[sample, label_count:] = np.nan, -100
    return log_probs, targets, lengths


@pytest.mark.parametrize(("dtype", "zero_infinity"), [(FLOAT32, False), (BFLOAT16, True), (FLOAT64, True)])
@pytest.mark.slow_on_opencl
def test_ctc_loss_and_its_gradient(device, dtype, zero_infinity):
    log_probs, targets, lengths = ctc_case(dtype)
    gradient = np.linspace(-2, 3, 6).astype(dtype)
    losses, slopes = np.zeros(6, dtype), np.zeros_like(log_probs)
    for i, (steps, labels) in enumerate(zip(*lengths.values(), strict=True)):
        loss, slope = sequences.ctc(log_probs[:steps, i], targets[i, :labels], gradient[i], blank=4)
        if not (zero_infinity and np.isinf(loss)):
            losses[i], slopes[:steps, i] = loss, slope
    assert losses[-1] == (0 if zero_infinity else np.inf)
    gradient, *operands = (ib.asarray(x, device=device) for x in (gradient, log_probs, targets))
    options = on(device, **lengths, blank=4, zero_infinity=zero_infinity)
    assert_same_bits(ib.nn.ctc_loss(*operands, **options), losses)
    assert_same_bits(ib.nn.ctc_loss_backward(gradient, *operands, **options), slopes)


@pytest.mark.slow_on_opencl
def test_ctc_loss_with_more_states_than_threads(any_device):
    rng = np.random.default_rng(0)
    log_probs, targets = np.log(rng.dirichlet(np.ones(7), (150, 1))).astype(FLOAT32), np.arange(130)[None] % 6 + 1
    loss = ib.nn.ctc_loss(ib.asarray(log_probs, device=any_device), ib.asarray(targets, device=any_device))
    assert [len(op.launches) for op in ib.explain(loss).ops] == [1]
    assert_same_bits(loss[0], sequences.ctc(log_probs[:, 0], targets[0])[0])


def test_ctc_loss_is_the_sum_over_all_paths():
    probabilities, target = np.random.default_rng(0).dirichlet(np.ones(3), 6), [1, 1, 2]
    paths = [
        path
        for path in itertools.product(range(3), repeat=6)
        if [label for label, _ in itertools.groupby(path) if label != 0] == target
    ]
    loss, _ = sequences.ctc(np.log(probabilities), target)
    assert loss == pytest.approx(-np.log(sum(probabilities[range(6), path].prod() for path in paths)), rel=1e-13)


def layer_weights(rng, name, features, dtype, projected=0):
    rows = 6 * (4 if name == "lstm" else 3)
    shapes = [(rows, features), (rows, projected or 6), (rows,), (rows,), projected and (projected, 6)]
    return [(rng.standard_normal(shape) / 2).astype(dtype) if shape else None for shape in shapes]


@pytest.mark.parametrize(("name", "dtype", "projected"), [("lstm", BFLOAT16, 4), ("gru", FLOAT32, 0)])
@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_a_sequence_is_the_same_alone_padded_and_packed(device, name, dtype, projected):
    rng, lengths, size = np.random.default_rng(0), np.array([4, 2, 2, 1]), projected or 6
    weights = [layer_weights(rng, name, features, dtype, projected) for features in (5, 5, 2 * size, 2 * size)]
    has_step = np.arange(4)[:, None] < lengths
    x = np.where(has_step[..., None], rng.standard_normal((4, 4, 5)), np.nan).astype(dtype)
    output, hidden = np.zeros((4, 4, 2 * size), dtype), np.zeros((4, 4, size), dtype)
    for i, length in enumerate(lengths):
        rows = x[:length, i]
        for first in (0, 2):
            forward = sequences.recurrent_layer(name, rows, weights[first])
            backward = sequences.recurrent_layer(name, rows[::-1], weights[first + 1])
            hidden[first : first + 2, i] = forward[-1], backward[-1]
            rows = np.concatenate([forward, backward[::-1]], 1)
        output[:length, i] = rows

    def run(x, **options):
        given = [[each if each is None else ib.asarray(each, device=device) for each in own] for own in weights]
        return getattr(ib.nn, name)(ib.asarray(x, device=device), given, bidirectional=True, **on(device, **options))

    padded, packed = run(x, lengths=lengths), run(x[has_step], batch_sizes=has_step.sum(1).tolist())
    assert_same_bits(padded[0], output)
    assert_same_bits(packed[0], output[has_step])
    assert_same_bits(padded[1], hidden)
    for ours, theirs in zip(packed[1:], padded[1:], strict=True):
        assert_same_bits(ours, theirs)


def test_cond_waits_for_nothing():
    choose = ib.compile(lambda x: ib.nn.cond(ib.sum(x) > 0, lambda y: (y + 1, y), lambda y: (y * 2, -y), (x,)))
    assert [each.tolist() for each in choose(ib.asarray([1, 2]))] == [[2, 3], [1, 2]]
    assert [each.tolist() for each in choose(ib.asarray([1, -2]))] == [[2, -4], [-1, 2]]


def test_as_strided_scatter(device):
    x, values = ib.zeros((2, 4), dtype=ib.int8, device=device), ib.asarray([[1, 2, 3], [4, 5, 6]], device=device)
    assert ib.nn.as_strided_scatter(x, values, (2, 1), 1).tolist() == [[0, 1, 2, 4], [5, 6, 0, 0]]
    assert ib.nn.as_strided_scatter(x.T, values, (-1, -2), 7).tolist() == [[0, 0], [6, 3], [5, 2], [4, 1]]


def integers(*values):
    return ib.asarray(values, dtype=ib.int64)


def gru(shape=(2, 1, 3), sets=1, **options):
    return ib.nn.gru(ib.ones(shape), [(ib.ones((9, 3)), ib.ones((9, 3)))] * sets, **options)[0]


def ctc_loss(label=1, **options):
    return ib.nn.ctc_loss(ib.zeros((4, 1, 3)), integers([label]), **options)


def bags(*indices, shape=(3, 2), **options):
    return ib.nn.embedding_bag(ib.ones(shape), integers(*indices), **options)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: gru((2, 1, 4)), ValueError, r"gru: the input weight of set 0 has the shape \(9, 3\).*\(9, 4\)"),
        (lambda: gru((0, 1, 3)), ValueError, "gru: .* has no steps"),
        (lambda: gru(bidirectional=True), ValueError, "1 sets of weights; give 2 for each layer"),
        (lambda: gru(hidden=ib.ones((1, 2, 3))), ValueError, r"hidden has the shape \(1, 2, 3\)"),
        (lambda: gru(lengths=integers(3)), IndexError, "gru: the length 3 is outside 0 to 2"),
        (lambda: gru((3, 3), batch_sizes=[1, 2]), ValueError, "longest first"),
        (lambda: gru((4, 3), batch_sizes=[2, 1]), ValueError, "sums to 3, and the input has 4 rows"),
        (lambda: gru(sets=2, dropout=0.5), ValueError, "dropout_key"),
        (lambda: ib.nn.gru(ib.ones((1, 1, 1)), [ib.ones((3, 1))] * 2), TypeError, "a set of weights for each layer"),
        (lambda: ctc_loss(3), IndexError, "ctc_loss: 3 is out of range for axis 2 of size 3"),
        (lambda: ctc_loss(blank=3), ValueError, "the blank is 3"),
        (lambda: ctc_loss(input_lengths=integers(5)), IndexError, "the length 5 is outside 0 to 4"),
        (lambda: ctc_loss(target_lengths=integers(-1)), IndexError, "the length -1 is outside 0 to 1"),
        (lambda: ctc_loss(target_lengths=integers(1, 1)), ValueError, r"target_lengths have the shape \(2,\)"),
        (lambda: bags(0, 3), IndexError, "embedding_bag: 3 is out of range for axis 0 of size 3"),
        (lambda: bags(-1), IndexError, "-1 is out of range"),
        (lambda: bags(0, shape=(0, 2)), IndexError, "0 is out of range"),
        (lambda: bags(3, shape=(3, 0)), IndexError, "3 is out of range"),
        (lambda: bags(0, 1, offsets=integers(2, 1)), IndexError, "the offset 1 is below the one before it"),
        (lambda: bags(0, mode="max", per_sample_weights=ib.ones(1)), ValueError, "only the mode 'sum'"),
        (lambda: bags(0, mode="min"), ValueError, "not 'min'"),
        (lambda: ib.nn.cond(ib.ones(()), lambda: ib.ones(2), lambda: ib.ones(3)), ValueError, r"\(2,\) in one branch"),
        (lambda: ib.nn.as_strided_scatter(ib.ones(4), ib.ones(3), [2]), ValueError, "outside the 4 elements"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    with ib.options(jit="auto"), pytest.raises(kind, match=message):
        call().tolist()
