import pytest
from fuzz_programs.random_syntax import check


@pytest.mark.slow_on_opencl
def test_a_random_kernel_with_objects_and_messages_does_what_python_does(device):
    for seed in range(20 if device.name.startswith("interp") else 2 if device.name == "opencl" else 4):
        check(seed, device)
