"""A compiled function and a kernel follow whatever they read from outside."""

import array
import collections
import contextlib
import contextvars
import cProfile
import dataclasses
import enum
import functools
import gc
import itertools
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from support import assert_same_bits, run_python

import isobit as ib

RATE = 1.0


def global_rate():
    return RATE


@dataclasses.dataclass
class Settings:
    rate: float = 1.0

    @property
    def indirect(self):
        return self.rate

    def get(self):
        return self.rate

    def __call__(self):
        return self.rate

    def __getitem__(self, _):
        return self.rate

    def __rmul__(self, other):
        return other * self.rate


class Slotted:
    __slots__ = ("rate",)


class Forwarding:
    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        return self.__dict__["values"][name]


def setter(owner, name="rate"):
    setattr(owner, name, 1.0)
    return functools.partial(setattr, owner, name)


def item_setter(owner, key):
    return functools.partial(operator.setitem, owner, key)


# Each gives a function that reads a rate of 1, and one that changes the rate. A kernel can contain the first of these.


def in_cell():
    rate = 1.0

    def change(value):
        nonlocal rate
        rate = value

    return lambda: rate, change


def in_global():
    return lambda: global_rate(), setter(sys.modules[__name__], "RATE")


def in_attribute():
    outer = types.SimpleNamespace(inner=[Settings()])
    return lambda: outer.inner[0].rate, setter(outer.inner[0])


def in_replaced_object():
    outer = types.SimpleNamespace(inner=Settings())

    def replace(value):
        outer.inner = Settings(value)

    return lambda: outer.inner.rate, replace


def in_property():
    settings = Settings()
    return lambda: settings.indirect, setter(settings)


def in_item_hook():
    settings = Settings()
    return lambda: settings["anything"], setter(settings)


def in_operator():
    settings = Settings()
    return lambda: 1 * settings, setter(settings)


def in_slot():
    settings = Slotted()
    return lambda: settings.rate, setter(settings)


def in_base_class():
    base = type("Base", (), {})
    settings = type("Derived", (base,), {})()
    return lambda: settings.rate, setter(base)


def in_shadowing_attribute():
    settings = type("Defaults", (), {"rate": 1.0})()
    return lambda: settings.rate, functools.partial(setattr, settings, "rate")


def in_attribute_hook():
    values = {"rate": 1.0}
    settings = Forwarding(values)
    return lambda: settings.rate, item_setter(values, "rate")


def in_module():
    module = types.ModuleType("settings")
    return lambda: module.rate, setter(module)


def in_thread_local():
    local = threading.local()
    return lambda: local.rate, setter(local)


def in_mapping(kind):
    def case():
        settings = kind({"rate": 1.0})
        return lambda: settings["rate"], item_setter(settings, "rate")

    case.__name__ = f"in_{kind.__name__}"
    return case


def in_sequence(kind):
    def case():
        rates = kind([0.0, 1.0])
        return lambda: rates[-1], item_setter(rates, 1)

    case.__name__ = f"in_{kind.__name__}"
    return case


def doubles(values):
    return array.array("d", values)


def in_mapping_proxy():
    values = {"rate": 1.0}
    proxy = types.MappingProxyType(values)
    return lambda: proxy["rate"], item_setter(values, "rate")


def in_set():
    flags = set()

    def change(value):
        flags.clear()
        flags.add(value)

    return lambda: 5.0 if 5.0 in flags else 1.0, change


def in_default():
    def read(settings={"rate": 1.0}):  # noqa: B006
        return settings["rate"]

    return read, item_setter(read.__defaults__[0], "rate")


def in_replaced_default():
    def read(*, rate=1.0):
        return rate

    return read, item_setter(read.__kwdefaults__, "rate")


def in_identity():
    fast, slow = Settings(), Settings()
    state = types.SimpleNamespace(mode=Settings())
    return (
        lambda: 5.0 if state.mode is fast else 1.0,
        lambda value: setattr(state, "mode", fast if value == 5 else slow),
    )


def in_method():
    settings = Settings()
    return settings.get, setter(settings)


def in_callable():
    settings = Settings()
    return settings, setter(settings)


def in_partial():
    settings = Settings()
    return functools.partial(Settings.get, settings), setter(settings)


def in_builtin_method():
    values = {"rate": 1.0}
    return functools.partial(values.get, "rate"), item_setter(values, "rate")


def in_computed_name():
    settings, suffix = Settings(), "te"
    return lambda: getattr(settings, "ra" + suffix), setter(settings)


def in_attrgetter():
    settings = Settings()
    return functools.partial(operator.attrgetter("rate"), settings), setter(settings)


def in_new_attribute():
    settings = types.SimpleNamespace()
    return lambda: getattr(settings, "rate", 1.0), functools.partial(setattr, settings, "rate")


def in_cached_object():
    settings = functools.cache(Settings)
    return lambda: settings().rate, setter(settings())


def in_weak_reference():
    settings = Settings()
    proxy = weakref.proxy(settings)
    return lambda: proxy.rate, setter(settings)


def in_context_variable():
    rate = contextvars.ContextVar("rate", default=1.0)
    return rate.get, rate.set


def in_environment():
    os.environ["ISOBIT_TEST_RATE"] = "1"
    return lambda: float(os.getenv("ISOBIT_TEST_RATE")), lambda value: os.environ.update(ISOBIT_TEST_RATE=str(value))


def in_inner_import():
    module = sys.modules["imported_settings"] = types.ModuleType("imported_settings")

    def read():
        from imported_settings import rate

        return rate

    return read, setter(module)


def in_generator_expression():
    layers = [Settings(0.0), Settings()]
    return lambda: sum(layer.rate for layer in layers), setter(layers[1])


def in_array_read_on_host():
    rates = ib.ones(2)
    return lambda: float(rates[1]), item_setter(rates, 1)


def in_array():
    rates = ib.ones(2)
    return lambda: rates[1], item_setter(rates, 1)


def in_numpy_copy():
    rates = np.ones(1, np.float32)
    return lambda: ib.asarray(rates), item_setter(rates, 0)


def in_shared_memory():
    rates = np.ones(2, np.float32)
    shared = ib.from_dlpack(rates)
    return lambda: shared[1], item_setter(rates, 1)


def in_compiled_function():
    settings = Settings()
    return ib.compile(lambda: settings.rate), setter(settings)


def in_kernel():
    settings = Settings()

    @ib.kernel
    def rate():
        return ib.astype(settings.rate, ib.float32)

    rate()
    return rate, setter(settings)


def in_replaced_kernel_argument():
    @ib.kernel
    def rate_of(settings):
        return ib.astype(settings.rate, ib.float32)

    chosen = [Slotted()]
    setter(chosen[0])

    def replace(value):
        chosen[0] = Slotted()
        chosen[0].rate = value

    return lambda: rate_of(chosen[0]), replace


def in_own_append():
    class Cache(Settings):
        def append(self, _):
            return self.rate

    cache = Cache()
    return lambda: cache.append(0), setter(cache)


def in_context_manager():
    settings = Settings()

    @contextlib.contextmanager
    def scope():
        yield settings.rate

    def read():
        with scope() as rate:
            return rate

    return read, setter(settings)


def in_vectorized():
    settings = Settings()
    read = np.vectorize(lambda _: settings.rate)
    return lambda: float(read(0)), setter(settings)


def in_function_attribute():
    def read():
        return getattr(read, "rate", 1.0)

    return read, functools.partial(setattr, read, "rate")


def in_record():
    records = np.ones(1, [("rate", "f8")])
    first = records[0]
    return lambda: float(first["rate"]), item_setter(records, "rate")


def in_enum_value():
    modes = enum.Enum("Modes", {"fast": [1.0]})
    return lambda: modes.fast.value[0], item_setter(modes.fast.value, 0)


def in_enum_attribute(find):
    def case():
        modes = enum.IntEnum("Modes", "fast slow")
        member = modes.fast
        read = {
            "member": lambda: member.rate,
            "name": lambda: modes.fast.rate,
            "value": lambda: modes(1).rate,
            "iteration": lambda: next(iter(modes)).rate,
        }
        return read[find], setter(member)

    case.__name__ = f"in_enum_attribute_by_{find}"
    return case


def in_whole_namespace(way):
    def case():
        usual, settings = (types.SimpleNamespace(inner=[types.SimpleNamespace(rate=1.0)]) for _ in range(2))
        is_usual = {
            "equality": lambda: settings == usual,
            "helper": lambda: not (lambda a, b: a != b)(settings, usual),
            "membership": lambda: settings in [usual],
            "repr": lambda: "1.0" in repr(settings),
            "str": lambda: "1.0" in str(settings.inner),
            "f_string": lambda: "1.0" in f"{settings}",
            "format": lambda: "1.0" in "{}".format(settings),  # noqa: UP032
            "percent": lambda: "1.0" in "%r" % settings,  # noqa: UP031
        }[way]
        return lambda: 1.0 if is_usual() else 5.0, setter(settings.inner[0])

    case.__name__ = f"in_namespace_by_{way}"
    return case


FOR_KERNELS = [
    *(in_cell, in_global, in_attribute, in_replaced_object, in_property, in_item_hook, in_operator, in_slot),
    *(in_base_class, in_shadowing_attribute, in_attribute_hook, in_module, in_thread_local),
    *map(in_mapping, (dict, collections.UserDict, collections.OrderedDict, collections.ChainMap)),
    *map(in_sequence, (list, collections.deque, collections.UserList, np.array, doubles)),
    *(in_mapping_proxy, in_set, in_default, in_replaced_default, in_identity),
]
FOR_FUNCTIONS = [
    *FOR_KERNELS,
    *(in_function_attribute, in_record, in_enum_value),
    *map(in_enum_attribute, ("member", "name", "value", "iteration")),
    *map(in_whole_namespace, ("equality", "helper", "membership", "repr", "str", "f_string", "format", "percent")),
    *(in_method, in_callable, in_partial, in_builtin_method, in_computed_name, in_attrgetter, in_new_attribute),
    *(in_cached_object, in_weak_reference, in_context_variable, in_environment, in_inner_import),
    *(in_generator_expression, in_array_read_on_host, in_array, in_numpy_copy, in_shared_memory),
    *(in_compiled_function, in_kernel, in_replaced_kernel_argument, in_own_append, in_context_manager, in_vectorized),
]


@pytest.fixture(autouse=True)
def on_the_interpreter(compile_even_small_cases):
    with ib.options(jit="never"):
        yield


@pytest.mark.parametrize("case", FOR_FUNCTIONS)
def test_a_compiled_function_follows_a_change_and_is_otherwise_replayed(case):
    (read, change), traces = case(), []

    @ib.compile
    def scaled(x):
        traces.append(None)
        return x * read()

    x = ib.ones(1)
    for rate in (1.0, 5.0, 1.0):
        if traces:
            change(rate)
        assert scaled(x).item() == rate
        count = len(traces)
        assert scaled(x).item() == rate and len(traces) == count


@pytest.mark.parametrize("case", FOR_KERNELS)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_kernel_follows_a_change(case, is_argument):
    read, change = case()

    @ib.kernel
    def fill(out, given):
        out[0] = given() if is_argument else read()

    out = ib.zeros(1)
    for number, rate in enumerate((1.0, 5.0, 1.0)):
        if number:
            change(rate)
        fill(out, read if is_argument else None)
        assert out.item() == rate
        versions = list(fill._versions.values())
        fill(out, read if is_argument else None)
        assert all(map(operator.is_, versions, fill._versions.values()))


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
