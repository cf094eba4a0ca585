"""When a change to what a compiled function has captured makes it trace again, and when it does not."""

import collections
import cProfile
import enum
import functools
import gc
import itertools
import types
import weakref

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.processes import run_python

import isobit as ib

RATE = 1.0


@pytest.fixture(autouse=True)
def on_the_interpreter(compile_even_small_cases):
    with ib.options(jit="never"):
        yield


class Model:
    def __init__(self, device):
        self.weights = {"scale": ib.ones((2, 3), device=device), "shift": ib.zeros(3, device=device)}
        self.options = {"power": 2, "step": 0}
        self.traces, self.history = 0, []

    def forward(self, x):
        self.traces += 1
        return (x * self.weights["scale"].T[:, 0] + self.weights["shift"]) ** self.options["power"]


def update_in_place(model):
    model.weights["scale"] += 1


def store_element(model):
    model.weights["scale"][0, 1] = len(model.history)


def replace_all(model):
    model.weights = {name: x + 1 for name, x in model.weights.items()}


def cut_from_one_array(model):
    flat = ib.arange(9.0, device=model.weights["shift"].device) + len(model.history)
    model.weights.update(scale=ib.reshape(flat[:6], (2, 3)), shift=flat[6:])


@pytest.mark.parametrize("update", [update_in_place, store_element, replace_all, cut_from_one_array])
def test_an_array_that_keeps_changing_is_traced_twice(update, device):
    model, x = Model(device), ib.asarray([1.0, 2.0, 3.0], device=device)
    forward, results = ib.compile(model.forward), []
    for _ in range(5):
        results.append((forward(x), model.forward(x)))
        model.traces -= 1
        model.history.append(None)
        update(model)
    for compiled, plain in results:
        assert_same_bits(compiled, plain)
    assert model.traces == 2


def test_what_it_does_not_read_causes_no_trace():
    model, x = Model("cpu"), ib.ones(3)
    forward = ib.compile(model.forward)
    for step in range(3):
        forward(x)
        model.options["step"] += 1
        model.options["power"] = int("2")
        model.history.append(step)
        setattr(model, f"note{step}", step)
    assert model.traces == 1


def test_a_flag_that_goes_to_and_fro_keeps_both_traces():
    model, x = Model("cpu"), ib.full(3, 2.0)
    forward = ib.compile(model.forward)
    for power in (2, 3, 2, 3):
        model.options["power"] = power
        assert forward(x).tolist() == [2**power] * 3
    assert model.traces == 2


def test_a_captured_array_may_change_its_shape_and_part_from_its_twin():
    a = b = ib.ones(2)
    total = ib.compile(lambda: ib.sum(a) + 10 * ib.sum(b) + len(a))
    assert total().item() == 24
    a += 1
    assert total().item() == 46
    b = ib.zeros(2)
    assert total().item() == 6
    a = ib.ones(3)
    assert total().item() == 6
    a = ib.from_dlpack(np.full(3, 2, np.float32))
    assert total().item() == 9


def test_a_function_that_changes_what_it_reads_runs_at_each_call():
    state = types.SimpleNamespace(time=0.0, total=ib.zeros(1))
    numbers, rng, same_rng = itertools.count(1), np.random.default_rng(0), np.random.default_rng(0)

    def tick(x):
        state.time += 1
        return x * state.time

    def accumulate(x):
        state.total = state.total + x
        return state.total

    x = ib.ones(1)
    for function in (tick, accumulate, lambda x: x * next(numbers)):
        compiled = ib.compile(function)
        assert [compiled(x).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    draw = ib.compile(lambda x: x * int(rng.integers(1000)))
    assert [draw(x).item() for _ in range(3)] == [same_rng.integers(1000) for _ in range(3)]


def test_an_array_that_it_assigns_outside_is_that_of_the_latest_call():
    state, latest, traces = types.SimpleNamespace(), None, []

    def to_attribute(x):
        state.doubled = x * 2

    def to_variable(x):
        nonlocal latest
        latest = [x * 2]

    def to_nothing(x):
        traces.append(x.shape)
        state.is_traced = True

    functions = [ib.compile(each) for each in (to_attribute, to_variable, to_nothing)]
    for value in (1.0, 2.0, 3.0):
        for function in functions:
            function(ib.full(1, value))
        assert state.doubled.item() == latest[0].item() == 2 * value
    assert len(traces) == 1


@pytest.mark.parametrize("kind", [list, functools.partial(collections.deque, maxlen=2)])
def test_an_array_that_it_appends_to_a_log_is_there_for_each_call(kind):
    plain, records, state = kind(), kind(), types.SimpleNamespace()

    def to_new_log(x):
        state.log = kind()
        state.log.append({"x": x})

    functions = [lambda x: plain.append(x * 2), lambda x: records.append(types.SimpleNamespace(y=x * 2)), to_new_log]
    functions = [ib.compile(each) for each in functions]
    for value in (1.0, 2.0, 3.0, 4.0):
        for function in functions:
            function(ib.full(1, value))
        assert plain[-1].item() == records[-1].y.item() == 2 * state.log[0]["x"].item() == 2 * value


def test_the_older_arrays_of_a_log_cause_no_trace():
    log = [ib.ones(1)]
    note = ib.compile(lambda x: log.append("traced"))
    for _ in range(3):
        note(ib.ones(1))
    assert len(log) == 2


def test_an_attribute_of_an_enum_argument_is_followed():
    modes, x = enum.Enum("Modes", "fast slow"), ib.ones(1)
    scaled = ib.compile(lambda x, mode: x * mode.rate)
    for rate in (1, 2):
        modes.fast.rate = rate
        assert scaled(x, modes.fast).item() == rate


def test_a_namespace_that_is_not_compared_may_change_elsewhere():
    settings, traces = types.SimpleNamespace(mode="fast", size=1, step=0), []

    def checked(x, given):
        size = len(x)
        if size != given.size or given.mode == "slow":
            raise ValueError(f"{size} elements")
        return x

    @ib.compile
    def step(x):
        traces.append(None)
        return checked(x, settings) * 2

    for settings.step in range(3):
        step(ib.ones(1))
    assert len(traces) == 1


def test_what_it_reads_through_its_arguments_is_followed():
    class Point(collections.namedtuple("Point", "x")):
        rate = 1

    class Key:
        rate = 1

    x, key, traces = ib.ones(1, dtype=ib.int32), Key(), []

    @ib.compile
    def scaled(point, parts):
        traces.append(None)
        return sum(point.x * point.rate * each.rate for each in parts)

    assert [scaled(Point(x), {key: x}).item() for _ in range(2)] == [1, 1] and len(traces) == 1
    Point.rate = 2
    assert scaled(Point(x), {key: x}).item() == 2
    key.rate = 3
    assert scaled(Point(x), {key: x}).item() == 6

    by_key = ib.compile(lambda parts: next(each * part for each, part in parts.items()))
    assert [by_key({each: x}).dtype for each in (1, 1.0)] == [ib.int32, ib.float32]


def test_a_polynomial_and_a_format_string_are_followed():
    old, new, state = np.poly1d([1.0]), np.polynomial.Polynomial([1.0]), types.SimpleNamespace(rate=1)
    template, traces = ib.compile(lambda x: x * float("{0.rate:d}".format(state))), []  # noqa: UP030, UP032

    @ib.compile
    def scaled(x):
        traces.append(None)
        return x * float(old(0) * new(0))

    x = ib.ones(1)
    assert scaled(x).item() == scaled(x).item() == template(x).item() == len(traces) == 1
    old[0] = 2
    assert scaled(x).item() == 2
    new.coef[0] = state.rate = 3
    assert (scaled(x).item(), template(x).item()) == (6, 3)


def test_a_generator_that_is_imported_at_its_first_use_is_seen():
    run_python("""
        draw, x = ib.compile(lambda x: x * np.random.rand()), ib.ones(1, dtype=ib.float64, device="interp")
        draw(x)
        np.random.seed(0)
        assert [draw(x).item() for _ in range(3)] == np.random.RandomState(0).rand(3).tolist()
    """)


def test_an_updated_argument_may_not_be_used_as_a_capture_too():
    arrays = [ib.ones(1), ib.ones(1)]

    @ib.compile
    def step(x):
        x += 1
        return arrays[len(x)] * 2

    for _ in range(3):
        step(arrays[0])
    with pytest.raises(TypeError, match="updates an argument that it has also captured"):
        step(arrays[1])
    assert [x.item() for x in arrays] == [4, 1]


def test_shared_memory_on_another_device_is_refused():
    shared = ib.from_dlpack(np.ones(2, np.float32))
    for read in (lambda: shared, lambda: shared * 2):
        with pytest.raises(TypeError, match=r"^compile: "):
            ib.compile(lambda x, read=read: x + read().to_device("interp"))(ib.ones(2, device="interp"))


def test_a_profiler_goes_on_after_a_trace():
    def afterwards():
        pass

    with cProfile.Profile() as profile:
        ib.compile(lambda x: x * RATE)(ib.ones(1))
        afterwards()
    assert any(entry.code is afterwards.__code__ for entry in profile.getstats())


def test_an_object_that_holds_its_compiled_method_is_collected():
    model = Model("cpu")
    model.compiled = ib.compile(model.forward)
    model.compiled(ib.ones(3))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
