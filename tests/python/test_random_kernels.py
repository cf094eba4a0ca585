import pytest
from random_kernels import check


@pytest.mark.parametrize("with_tiles", [False, True])
def test_a_random_kernel_does_what_python_does(device, with_tiles):
    for seed in range(150 if device.name.startswith("interp") else 10):
        check(seed, device, with_tiles)


@pytest.mark.slow
@pytest.mark.parametrize("with_tiles", [False, True])
def test_more_random_kernels(device, with_tiles):
    for seed in range(1000, 2000 if device.name.startswith("interp") else 1030):
        check(seed, device, with_tiles)
