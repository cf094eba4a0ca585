"""A compiled function and a kernel follow a number that they read from outside, wherever it is kept."""

import gc
import operator

import pytest
from capture_cases import FOR_FUNCTIONS, FOR_KERNELS

import isobit as ib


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


COLLECTIONS = 0


def count_collection(phase, info):
    global COLLECTIONS
    COLLECTIONS += 1


def test_a_callback_of_the_collector_is_no_capture():
    traces = []

    @ib.compile
    def double(x):
        traces.append(None)
        gc.collect(0)
        return x * 2

    gc.callbacks.append(count_collection)
    try:
        for _ in range(3):
            double(ib.ones(1))
            gc.collect(0)
    finally:
        gc.callbacks.remove(count_collection)
    assert len(traces) == 1
