"""Random kernels whose iterations may depend on each other give what plain Python gives."""

import types

import pytest
from fuzz_programs.subjects import Loops


@pytest.mark.slow_on_opencl
def test_a_few_kernels(device):
    for seed in range(150 if device.name.startswith("interp") else 6):
        loops = Loops(types.SimpleNamespace(device=device.name), seed)
        failure = loops.first_failure()
        assert failure is None, f"seed {seed}:\n{loops.report(failure)}"
