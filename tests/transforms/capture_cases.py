"""The places outside a function where it can find a number: cells, globals, attributes, containers and more."""

import array
import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np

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
