"""A compiled function takes changing ints and floats without a new trace, and gives the plain function's bits."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import json
import math
import random
import types

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes

import isobit as ib
from isobit._numbers import Numbers, is_varying, peeked

FLOATS = [0.5, 0.25, 2.0, -0.0, 0.0, math.nan, -math.inf, 1e-42, 1e30, 0.1]
POSITIVE = [0.5, 0.3, 2.0, 0.7, 3.0]
INTS = [1, 2, 3, 5, 4]


def counted(function):
    traces = []

    def counting(*args):
        traces.append(None)
        return function(*args)

    return ib.compile(counting), traces


def count_traces(function, numbers, device="interp", dtype=ib.float32):
    """Checks each call against the plain function."""
    x = ib.astype(ib.asarray(mixed_magnitudes(np.random.default_rng(0), (6,)), device=device), dtype)
    compiled, traces = counted(function)
    for number in numbers:
        assert_same_bits(compiled(x, number), function(x, number))
    return len(traces)


def stored(x, number):
    y = x + 1
    y[1] = number
    y[2:] *= number
    y -= number
    return y.at[ib.asarray([0, 0], device=x.device)].add(number)


@ib.kernel
def scaled(x, factor, offset: ib.Static):
    y = ib.zeros_like(x)
    for i in range(x.shape[0]):
        y[i] = x[i] * factor + offset
    return y


def on_a_thread(x, rate):
    device = x.device
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return x + pool.submit(ib.full, 6, rate, device=device).result()


def or_zero(x, t):
    try:
        return x * (1 / (t - 2))
    except ZeroDivisionError:
        return x * 0


def as_json(x, rate):
    try:
        return x * len(json.dumps(rate))
    except TypeError:
        return x


def with_a_bare_except(x, rate):
    try:
        return x * len(float.hex(rate))
    except:  # noqa: E722
        return x


def with_suppress(x, rate):
    with contextlib.suppress(TypeError):
        return x * len(float.hex(rate))
    return x


@pytest.mark.parametrize("device", ["cpu", "interp-warp32"])
@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (lambda x, rate: rate - x * rate / (rate + 1.5), FLOATS),
        (lambda x, rate: ib.where(x > rate, rate, ib.clip(x, -rate, rate)), FLOATS),
        (lambda x, rate: ib.full(6, rate, device=x.device) + ib.full_like(x, rate), FLOATS),
        (lambda x, rate: ib.astype(x, ib.bfloat16) * rate, FLOATS),
        (lambda x, rate: ib.astype(x, ib.int32) * rate, FLOATS),
        (lambda x, rate: ib.sum(x * rate) + ib.full_like(x, rate) @ x + ib.cumulative_sum(x + rate), FLOATS),
        (lambda x, rate: x * rate if isinstance(rate, float) else x, FLOATS),
        (stored, FLOATS),
        (lambda x, t: x * (0.01 / (1 - 0.9**t)), INTS),
        (lambda x, t: ib.where(ib.arange(6, device=x.device) < t, x, t), [*INTS, 2**63 - 1, -(2**63)]),
        (lambda x, s: x * s["rate"] + s["more"][0][1], [{"rate": t / 7, "more": [(1, t)]} for t in INTS]),
    ],
)
def test_a_changing_number_costs_one_more_trace(function, numbers, device):
    assert count_traces(function, numbers, device) == 2


@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (lambda x, n: sum((x * i for i in range(n)), x), INTS),
        (lambda x, n: x[n] + ib.zeros(n, device=x.device), INTS),
        (lambda x, n: x[:n] * n, INTS),
        (lambda x, rate: x * math.sqrt(rate), POSITIVE),
        (lambda x, rate: x**rate, POSITIVE),
        (lambda x, rate: x * ib.asarray([rate], device=x.device), POSITIVE),
        (lambda x, rate: x * 1j * rate, POSITIVE),
        (lambda x, rate: x * (rate if type(rate) is float else 0), POSITIVE),
        (lambda x, rate: x * np.sqrt(rate), POSITIVE),
        (lambda x, rate: x * float(np.multiply(np.float32(3), rate)), POSITIVE),
        (lambda x, rate: x * float(np.where(True, rate, np.float32(3))), POSITIVE),
        (lambda x, rate: scaled(x, rate, 1), POSITIVE),
        (lambda x, rate: scaled(x, 2, rate), POSITIVE),
        (lambda x, rate: x * rate, [np.float64(1), np.float64(2), np.float64(3), True, False]),
        (lambda x, n: x * n, [2**70, 2**71, 2**63, -(2**64)]),
        (as_json, [0.5, 0.25, 0.125]),
        (with_a_bare_except, POSITIVE),
        (with_suppress, POSITIVE),
        (lambda x, rate: x * len(json.dumps(rate, default=str)), POSITIVE),
        (lambda x, rate: x if hasattr(rate, "__array__") else x * rate, POSITIVE),
    ],
)
def test_a_fixed_number_is_traced_once_for_each_value(function, numbers):
    assert count_traces(function, numbers * 2) == len(numbers)


@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (on_a_thread, POSITIVE),
        (or_zero, INTS),
        (or_zero, INTS[::-1]),
        (lambda x, t: x * 2**t, [1, 2, 3, 70, 71, -1, 4]),
        (lambda x, t: x * pow(t, 2, 7), INTS),
        (lambda x, t: x * np.float64(0.9) ** t, INTS),
        (lambda x, n: x * n, [1, 2, 2**64, 3, 0.5, 0.25]),
    ],
)
def test_unusual_uses_keep_their_bits(function, numbers):
    count_traces(function, numbers * 2)


def test_only_the_fixed_number_stays_in_the_signature():
    calls = [(n, rate) for rate in POSITIVE for n in (1, 2)]
    assert count_traces(lambda x, both: x[both[0] :] * both[1], calls) == 4


def test_each_branch_is_traced_once():
    assert count_traces(lambda x, t: x * t if t % 3 == 0 else x + t, range(20)) == 3

    def many(x, t):
        return next(x * i + t for i in range(8) if t == i)

    assert count_traces(many, [*range(8)] * 3) == 8


def test_a_step_updates_its_state_and_returns_plain_numbers():
    def step(state, t):
        state["x"] -= 0.1 / (1 - 0.9**t) * state["x"]
        return t + 1, {"half": t / 2, "same": t, "is_late": t > 0, "other": 1.5}

    compiled, traces = counted(step)
    ours, theirs = {"x": ib.ones(3)}, {"x": ib.ones(3)}
    for t in range(1, 8):
        assert repr(result := compiled(ours, t)) == repr(step(theirs, t))
        assert [type(x) for x in (result[0], *result[1].values())] == [int, float, int, bool, float]
        assert_same_bits(ours["x"], theirs["x"])
    assert len(traces) == 2
    keyed = ib.compile(lambda t: {t: (t,)})
    assert [type(next(iter(keyed(t)))) for t in INTS] == [int] * 5


@pytest.mark.parametrize(
    ("function", "dtype", "numbers", "bad"),
    [
        (lambda x, n: x + n, ib.int8, INTS, 128),
        (lambda x, n: x / n, ib.int8, INTS, 128),
        (lambda x, n: x.at[0].set(n), ib.uint8, INTS, -1),
        (lambda x, n: ib.full_like(x, n), ib.int8, POSITIVE, math.nan),
        (lambda x, n: [ib.full_like(x, n), x][1], ib.int8, INTS, 300),
        (lambda x, rate: x * rate, ib.int8, POSITIVE, 1e300),
        (lambda x, rate: ib.full(2, rate), ib.int8, POSITIVE, 1e300),
        (lambda x, t: x * (1 / t), ib.float32, INTS, 0),
        (lambda x, t: x * (1 << t), ib.float32, INTS, -1),
    ],
)
def test_errors_are_those_of_the_plain_function(function, dtype, numbers, bad):
    x = ib.ones(2, dtype=dtype)
    compiled, traces = counted(function)
    for number in numbers:
        assert_same_bits(compiled(x, number), function(x, number))
    assert len(traces) == 2
    with pytest.raises((ArithmeticError, ValueError)) as plain:
        function(x, bad)
    with pytest.raises(plain.type) as raised:
        compiled(x, bad)
    assert str(raised.value) == str(plain.value)
    count = len(traces)
    assert_same_bits(compiled(x, numbers[0] + 6), function(x, numbers[0] + 6))
    assert len(traces) == count


def test_no_stand_in_stays_in_the_users_objects():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        rate: float

    class Plain:
        pass

    Pair = collections.namedtuple("Pair", "a b")
    log, queue, owner, space, last = [], collections.deque(), Plain(), types.SimpleNamespace(), None

    @ib.compile
    def step(x, rate):
        nonlocal last
        last = owner.latest = space.latest = Plain.shared = rate
        queue.append(rate)
        log.append((rate, (rate * 2, Pair(rate, [rate])), {rate: rate}, {rate}, Slotted(rate)))
        return x * rate

    for rate in POSITIVE:
        assert_same_bits(step(ib.ones(2), rate), ib.ones(2) * rate)
        first, (twice, pair), keyed, unique, slotted = log[-1]
        left = [
            last,
            Plain.shared,
            owner.latest,
            space.latest,
            queue[-1],
            first,
            twice / 2,
            pair.a,
            *pair.b,
            *keyed,
            *unique,
        ]
        assert all(type(x) is float and x == rate for x in [*left, keyed[rate], slotted.rate, twice - rate])
        assert type(twice) is float
    assert list(queue) == POSITIVE


def test_an_array_that_outlives_its_trace_keeps_its_number():
    kept = []
    keep = ib.compile(lambda rate, keeps: kept.append(ib.full(2, rate)) if rate > keeps else None)
    keep(0.5, 1)
    keep(2.0, 1)
    (two,) = kept
    use = ib.compile(lambda x, rate: x * rate + (two if rate > 1 else 0))
    assert [use(ib.ones(2), rate).tolist()[0] for rate in (0.5, 3.0, 4.0)] == [0.5, 5.0, 6.0]


def test_random_numbers_are_drawn_once_for_each_call():
    def run(wrap):
        generator = random.Random(0)
        noisy = wrap(lambda x, t: x * (generator.gauss(0, math.sqrt(t)) if t > 1 else 1))
        return [noisy(ib.ones(1), t).tolist() for t in INTS]

    assert run(ib.compile) == run(lambda function: function)


def test_a_failed_trace_does_not_draw_twice():
    generator = random.Random(0)
    noisy = ib.compile(lambda x, t: x * generator.random() * (1 / (t - 2)) if t > 1 else x)
    noisy(ib.ones(1), 1)
    with pytest.raises(ZeroDivisionError):
        noisy(ib.ones(1), 2)
    expected = random.Random(0)
    assert generator.random() == [expected.random(), expected.random()][1]


def test_a_captured_array_may_change_too():
    weights = ib.ones(2)
    compiled, traces = counted(lambda rate: weights * rate)
    for t in range(8):
        weights += 1
        assert_same_bits(compiled(t / 3), weights * (t / 3))
    assert len(traces) == 3


def test_threads_share_a_function():
    compiled, x = ib.compile(lambda x, t: x * t + 1 / t), ib.ones(4)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda t: compiled(x, t), range(1, 60)))
    for t, result in enumerate(results, 1):
        assert_same_bits(result, x * t + 1 / t)


def test_numbers_repeat_arithmetic_and_comparisons():
    numbers = Numbers([2, 0.5])
    t, rate = numbers.given(0), numbers.given(1)
    result = rate / (1 - 0.9**t)
    assert is_varying(result) and peeked(result) == 0.5 / (1 - 0.9**2) and t < 10
    assert numbers.evaluate([3, 0.1])[result.position] == 0.1 / (1 - 0.9**3)
    assert numbers.evaluate([10, 0.1]) is None and numbers.evaluate([0, 0.1]) is None
    assert numbers.fixed() == set() and numbers.compared() == {0}
    assert numbers.fixed([result.position]) == {0, 1}


@pytest.mark.parametrize("look", [float, repr, hash, range, np.asarray, lambda t: t**99, lambda t: divmod(7, t)])
def test_any_other_look_fixes_a_number(look):
    numbers = Numbers([2, 3])
    assert repr(look(numbers.given(1) + 1)) == repr(look(4))
    assert numbers.fixed() == {1}


def test_a_stand_in_acts_as_the_number_after_its_trace():
    numbers = Numbers([0.5])
    rate = numbers.given(0)
    numbers.close()
    assert type(rate * 2) is float and numbers.are_all_given
    assert (ib.ones(1) * rate).tolist() == [0.5]
