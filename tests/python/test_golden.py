"""The bits of every function on every dtype are frozen. A digest here changes only to correct a wrong result."""

import re
from pathlib import Path

import exact
import golden
import golden_rows
import numpy as np
import pytest
from support import COMPLEX, DTYPES, FLOATS, HALVES, assert_same_bits

import isobit as ib

# GPUs use vectors from this size.
LARGE = 65_536


def check(device, dtype, is_wanted):
    expected = {
        name: digest for name, digest in golden.pinned(dtype).items() if digest != golden.REFUSED and is_wanted(name)
    }
    # The operands' length is odd, so each repeat meets other lanes, and the last one meets the tail.
    repeats = 1 if device.name.startswith("interp") else LARGE // len(golden.operand(0, dtype)) + 1
    results = golden.record(expected, dtype, device, repeats)
    ib.eval(*results.values())
    rows = {name: np.asarray(result).reshape(repeats, -1) for name, result in results.items()}
    assert {name: golden.digest(each[0]) for name, each in rows.items()} == expected
    for name, each in rows.items():
        assert_same_bits(each, np.broadcast_to(each[0], each.shape), name)


def is_float_math(name):
    return name in [*exact.REAL, "silu", "gelu", "gelu_tanh"]


def marked_if_costly(dtype):
    return pytest.param(dtype, marks=[pytest.mark.slow_on_opencl] if dtype in HALVES + COMPLEX else [])


@pytest.mark.parametrize("dtype", [marked_if_costly(dtype) for dtype in DTYPES], ids=str)
def test_digests(device, dtype):
    check(device, dtype, lambda name: dtype in [*FLOATS, *COMPLEX] or not is_float_math(name))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype not in [*FLOATS, *COMPLEX]], ids=str)
def test_digests_of_float_math_on_integers(device, dtype):
    check(device, dtype, is_float_math)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_refusal_names_the_op_and_the_dtype(dtype):
    for name, digest in golden.pinned(dtype).items():
        if digest == golden.REFUSED:
            with pytest.raises(TypeError, match=f"^{name}: does not take {dtype}; "):
                golden.record([name], dtype, "cpu")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_digests_of_reductions_scans_and_row_ops(device, dtype):
    found = {name: golden_rows.compute(name, dtype, device) for name in golden_rows.FUNCTIONS}
    assert found == golden.pinned(dtype, "golden_rows.tsv")


def test_no_function_is_left_out():
    header = (Path(__file__).parents[2] / "include/isobit/elementwise.h").read_text()
    in_cpp = set(re.findall(r"^ISOBIT_\w+\((\w+)", header, re.MULTILINE))
    assert {*in_cpp, "clip", "silu", "gelu", "gelu_tanh"} == set(golden.FUNCTIONS) == set(golden.pinned(DTYPES[0]))
