"""A thread with a small stack works or gets an error. It never crashes."""

import pytest
from support.processes import start_python


def outcomes(device, *sizes):
    process = start_python("-m", "support.scripts.on_small_stacks", *sizes, ISOBIT_DEVICE=device)
    assert process.returncode == 0, process.stdout + process.stderr
    lines = process.stdout.splitlines()
    assert len(lines) == 12 * len(sizes) and all(line.endswith((" works", " is refused")) for line in lines), lines
    return lines


@pytest.mark.slow_on_opencl
def test_too_small_a_stack_is_refused(compiled_device):
    lines = outcomes(compiled_device, 32, 128, 280, 512, 2048)
    assert {"32 destroying works", "32 evaluating is refused"} <= {*lines}
    assert all(line.endswith("works") for line in lines if line.startswith("2048"))
    assert all(line.endswith("works") for line in lines if line.startswith("512") and "tiles" not in line)


@pytest.mark.slow
def test_no_size_crashes(device):
    outcomes(device, *range(32, 256, 32), *range(256, 400, 8), *range(400, 1200, 64))
