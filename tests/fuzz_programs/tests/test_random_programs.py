"""Seeded runs of the fuzzer. test_fuzzer.py tests the fuzzer itself."""

import os

import pytest
from fuzz_programs.report import require_no_failure

SLOW_PROGRAMS = int(os.environ.get("ISOBIT_TEST_PROGRAMS", 30))
BATCH = 10


@pytest.mark.parametrize("device", ["interp", "interp-warp32", "interp-warp64"])
def test_many_programs_on_the_interpreter(device):
    first = {"interp": 1000, "interp-warp32": 2000, "interp-warp64": 3000}[device]
    require_no_failure(range(first, first + 300), device, large=0.15, most_moves=8)


def test_long_programs():
    require_no_failure(range(4000, 4050), "interp", large=0, most_moves=200)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.slow
def test_longer_programs_compiled(compiled_device):
    require_no_failure(range(5000, 5004), compiled_device, large=0.5, most_moves=30)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 15), marks=pytest.mark.slow_on_opencl)], ids=str)
def test_programs_compiled(seeds, compiled_device):
    require_no_failure(seeds, compiled_device, large=0.5, most_moves=4)


@pytest.mark.slow
@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("first", range(10_000, 10_000 + SLOW_PROGRAMS, BATCH))
def test_more_programs_everywhere(first, device):
    require_no_failure(range(first, first + BATCH), device, large=0.5)
