"""The bits of every function on every dtype are frozen. A digest changes only to correct a wrong result."""

import re

import numpy as np
import pytest
from oracles import exact
from support import functions
from support.arrays import COMPLEX, DTYPES, FLOATS, HALVES
from support.devices import FAMILIES
from support.paths import ROOT

import isobit as ib

FLOAT_MATH = [*exact.REAL, "silu", "gelu", "gelu_tanh"]
CASTS = [f"to_{dtype}" for dtype in DTYPES]


@pytest.fixture
def verify(capfd):
    def run(device, *words):
        status = ib._core._run_command(["verify", str(device), "--only", *map(str, words)])
        assert status == 0, capfd.readouterr()

    return run


def marked_if_costly(dtype):
    return pytest.param(dtype, marks=[pytest.mark.exhaustive_on_opencl] if dtype in HALVES + COMPLEX else [])


@pytest.mark.parametrize("dtype", [marked_if_costly(dtype) for dtype in DTYPES], ids=str)
def test_functions(verify, device, dtype):
    exact_ones = [name for name in functions.FUNCTIONS if name not in FLOAT_MATH]
    verify(device, dtype, *(["elementwise"] if dtype in FLOATS + COMPLEX else exact_ones + CASTS))


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype not in FLOATS + COMPLEX], ids=str)
def test_float_math_on_integers(verify, device, dtype):
    verify(device, dtype, *FLOAT_MATH)


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_reductions_scans_and_row_ops(verify, device):
    verify(device, "rows")


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("group", FAMILIES)
def test_every_family_of_kernel(verify, any_device, group):
    verify(any_device, group)


@pytest.mark.slow
def test_the_table_is_what_the_command_prints(capfd):
    assert ib._core._run_command(["digests"]) == 0
    assert capfd.readouterr().out == (ROOT / "src/conformance/digests.inc").read_text()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_refusal_names_the_op_and_the_dtype(dtype):
    x = ib.asarray(np.zeros(1, dtype))
    for name, function in functions.FUNCTIONS.items():
        if functions.is_refused(name, dtype):
            with pytest.raises(TypeError, match=f"^{name}: does not take {dtype}; "):
                function(*[x] * functions.arity(name))


def test_no_function_is_left_out():
    in_cpp = set(re.findall(r"^ISOBIT_\w+\((\w+)", (ROOT / "include/isobit/elementwise.h").read_text(), re.MULTILINE))
    assert {*in_cpp, "clip", "silu", "gelu", "gelu_tanh"} == set(functions.FUNCTIONS) < set(functions.pinned_digests())
