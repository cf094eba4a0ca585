"""A compiled function does what the plain one does, without running Python again."""

import collections

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes

import isobit as ib


def values(seed, shape, device="interp"):
    return ib.asarray(mixed_magnitudes(np.random.default_rng(seed), shape), device=device)


@pytest.mark.slow_on_opencl
def test_replays_give_the_same_bits_and_keep_earlier_results(device):
    weights, calls = values(0, (20, 20), device) * 0.01, []

    def function(x):
        calls.append(x.shape)
        return ib.sort(ib.nn.softmax(ib.tanh(x @ weights) @ weights) + ib.asarray([0.5] * 20, device=device))

    compiled = ib.compile(function)
    inputs = [values(seed, (3, 20), device) for seed in range(4)]
    results = [compiled(x) for x in inputs]
    assert len(calls) == 1
    for x, result in zip(inputs, results, strict=True):
        assert_same_bits(result, function(x))


@pytest.mark.slow_on_opencl
def test_an_argument_is_updated_in_place(device):
    @ib.compile
    def append(state, row):
        state["rows"][state["count"]] = row
        state["count"] += 1

    state = {"rows": ib.asarray(np.zeros((5000, 3), np.float32), device=device), "count": ib.asarray(0, device=device)}
    rows = values(0, (4, 3), device)
    append(state, rows[0])
    snapshot = state["rows"][:2]
    append(state, rows[1])
    before = ib.stats().allocated_bytes
    append(state, rows[2])
    append(state, rows[3])
    assert ib.stats().allocated_bytes - before < 5000
    assert_same_bits(state["rows"][:4], rows)
    assert int(state["count"]) == 4 and not ib.any(snapshot[1])


@ib.kernel
def double(x):
    for i in range(x.shape[0]):
        x[i] = 2 * x[i]


@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_users_kernels_and_nested_functions(device):
    inner = ib.compile(lambda x: double(x))

    @ib.compile
    def outer(x, y):
        inner(x)
        inner(y)
        return x

    x = ib.asarray([1, 2], device=device)
    assert [outer(x, x).tolist() for _ in range(2)] == [[4, 8], [16, 32]]
    assert x.tolist() == [16, 32]
    assert outer(x, x) is x


def test_each_signature_is_traced_once():
    calls = []

    @ib.compile
    def scaled(x, factor=2.0):
        calls.append(factor)
        return x * factor

    x = values(0, (4, 6))
    for _ in range(2):
        for view in (x, x.T, x[1:], x[:, ::2], x[::-1], ib.broadcast_to(x[0], (4, 6)), x[:0], x[0, 0], x + 1):
            assert_same_bits(scaled(view), view * 2.0)
        for factor in (0.0, -0.0, float("nan"), 3, np.float32(0), np.float32(-0.0), 0j, -0j):
            assert_same_bits(scaled(x, factor=factor), x * factor)
    assert len(calls) == 15


def test_containers_constants_and_arguments_come_back():
    Pair = collections.namedtuple("Pair", "first second")
    constant = values(0, 3)
    compiled = ib.compile(
        lambda pair: {"sum": [pair.first + pair.second], "rest": Pair(pair.first[1:], (constant, None, "a"))}
    )
    for seed in (1, 2):
        x = values(seed, 3)
        result = compiled(Pair(x, constant))
        assert_same_bits(result["sum"][0], x + constant)
        assert_same_bits(result["rest"].first, x[1:])
        assert_same_bits(result["rest"].second[0], constant)
        assert result["rest"].second[1:] == (None, "a")


def test_constants_are_computed_once_and_never_overwritten():
    table = ib.cumulative_sum(ib.arange(4, device="interp"))
    compiled = ib.compile(lambda x: (table + x, ib.asarray([1, 2, 3, 4], device="interp") + x))
    x = ib.asarray([1] * 4, device="interp")
    compiled(x)
    before = ib.stats().launches
    assert [y.tolist() for y in compiled(x)] == [[1, 2, 4, 7], [2, 3, 4, 5]]
    assert ib.stats().launches - before == 1


def test_a_constant_with_a_pending_update():
    table = ib.asarray([0, 1, 2], device="interp")
    doubled = table * 2
    table[0] = 9
    compiled = ib.compile(lambda x: (x * doubled, x + table))
    for x in (1, 2):
        results = compiled(ib.asarray(x, device="interp"))
        assert [y.tolist() for y in results] == [[0, 2 * x, 4 * x], [9 + x, 1 + x, 2 + x]]


def test_a_constant_may_be_read_and_its_views_updated():
    table = ib.arange(4, device="interp")

    @ib.compile
    def function(x):
        own = table[: int(table[2])]
        own += x
        return own, own.dtype

    for x in (1, 2):
        own, dtype = function(ib.asarray(x, device="interp"))
        assert (own.tolist(), dtype) == ([x, x + 1], ib.int64)
    assert table.tolist() == [0, 1, 2, 3]


def test_with_no_arrays_the_default_device_is_part_of_the_signature():
    compiled = ib.compile(lambda count: ib.arange(count) * 2)
    for device in ("interp", "interp-warp32"):
        ib.set_default_device(device)
        assert compiled(3).device == device


@pytest.mark.exhaustive_on_opencl
def test_indices_are_checked_in_every_replay(device):
    @ib.compile
    def swap(x, i, j):
        old = x[i]
        x[j] = 7
        return old

    x = ib.arange(4, device=device)
    index = [ib.asarray([i], device=device) for i in range(6)]
    assert swap(x, index[1], index[2]).tolist() == [1]
    with pytest.raises(IndexError, match="compile: 5 is out of range"):
        swap(x, index[5], index[0]).tolist()
    swap(x, index[0], index[4])
    with pytest.raises(IndexError, match="the store changed nothing"):
        ib.synchronize()
    assert x.tolist() == [7, 1, 7, 3]
    with pytest.raises(IndexError):
        swap(x, index[0][index[3]], index[0]).tolist()


CAPTURED = ib.zeros(3, device="interp")


def update_captured(state):
    CAPTURED[0] = state[0][0]


def replace_in_list(state):
    state[0] = state[0] + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: float(state[0][0]), "waits for a value"),
        (lambda state: state[0][state[0] > 0], "waits for a value"),
        (update_captured, "updates an array that it has captured"),
        (replace_in_list, "changes a list or a dict"),
        (lambda state: iter(state), "cannot take or give a list_iterator"),
    ],
)
def test_what_a_replay_could_not_do_is_refused(function, message):
    x = values(0, 3)
    with pytest.raises(TypeError, match=f"^compile: .*{message}"):
        ib.compile(function)([x])
    assert_same_bits(x + 0.0, values(0, 3))
    assert not ib.any(CAPTURED)


def test_arguments_that_cannot_be_a_signature():
    with pytest.raises(TypeError, match=r"compile: cannot take or give a ndarray.*asarray"):
        ib.compile(lambda x: x)(np.zeros(3))
    with pytest.raises(ib.DeviceError, match="compile: the arguments are on interp and cpu"):
        ib.compile(lambda x, y: x)(values(0, 3), ib.zeros(3))
