import pytest
from fuzz_programs import random_tiles
from fuzz_programs.random_kernels import check


def quick_count(device):
    return 150 if device.name.startswith("interp") else 5 if device.name == "opencl" else 10


@pytest.mark.parametrize("with_tiles", [False, True])
@pytest.mark.slow_on_opencl
def test_a_random_kernel_does_what_python_does(device, with_tiles):
    for seed in range(quick_count(device)):
        check(seed, device, with_tiles)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.slow
@pytest.mark.parametrize("with_tiles", [False, True])
def test_more_random_kernels(device, with_tiles):
    for seed in range(1000, 1000 + 2 * quick_count(device)):
        check(seed, device, with_tiles)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("times", [1, pytest.param(10, marks=pytest.mark.exhaustive)])
def test_random_gathers_scatters_and_scans_do_what_numpy_does(device, times):
    for seed in range(times * (20 if device.name.startswith("interp") else 3)):
        random_tiles.check(seed, device)
