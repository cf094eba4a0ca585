"""The mocks refuse what the real runtimes do. Otherwise, that a driver passes over them would say little."""

import pytest
from support.processes import mock_gpus, start_python


@pytest.mark.parametrize(
    ("mistake", "status"),
    [("none", 0), ("empty", 9), ("oversized", 9), ("huge grid", 9), ("released", 700), ("other device", 400)],
)
def test_hip(mistake, status):
    process = start_python("-m", "support.scripts.mock_misuse", "hip", mistake, **mock_gpus(hip="gfx942,gfx942"))
    assert process.stdout.split() == [str(status)], process.stderr


@pytest.mark.parametrize("fence", ["release", "acquire"])
def test_a_barrier_on_hip_needs_its_fences(fence):
    process = start_python("-m", "support.scripts.mock_misuse", "hip", f"no {fence}", **mock_gpus(hip="gfx942"))
    assert process.stderr.startswith(f"mock GPU: no fence {fence}s stores")


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("none", None),
        ("empty", "a dispatch is empty"),
        ("oversized", "a threadgroup is larger than its pipeline allows"),
        ("too many buffers", "there are too many buffers"),
        ("too few buffers", "a buffer binding is missing"),
        ("released", "an object is used after its release"),
        ("still encoding", "a command buffer is used while an encoder is active"),
        ("weak barrier", "a barrier leaves device or threadgroup memory unordered"),
        ("wrong space", "a cast from the address space threadgroup converts between mismatching ones"),
        ("no pool", "an object is autoreleased with no pool in place"),
    ],
)
def test_metal(mistake, complaint):
    process = start_python("-m", "support.scripts.mock_misuse", "metal", mistake, **mock_gpus(metal="apple"))
    assert process.stderr == (f"mock GPU: {complaint}\n" if complaint else "")
    assert (process.returncode == 0) == (complaint is None)
