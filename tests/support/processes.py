"""Runs Python in fresh processes."""

import os
import subprocess
import sys
import textwrap

from .paths import BUILD, TESTS


def start_python(*arguments, **environment):
    """Runs a fresh process, which can import the packages under tests/, and returns it once it has ended."""
    settings = {**os.environ, "ISOBIT_DEVICE": "cpu", **{name: str(value) for name, value in environment.items()}}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=TESTS,
        env=settings,
        capture_output=True,
        text=True,
        timeout=900,
    )


def run_python(code, **environment):
    """Runs code in a fresh process that has `ib` and `np`, and returns it once it has ended well."""
    process = start_python("-c", "import numpy as np\nimport isobit as ib\n" + textwrap.dedent(code), **environment)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_command(*words, **environment):
    return start_python("-m", "isobit", *words, **environment)


def mock_gpus(hip="", metal=""):
    """The environment of a machine whose only GPUs are these; see tests/mocks. It names no default device."""
    folder = BUILD / "tests/mocks"
    assert (folder / "lib/Metal").exists(), "the mocks are not built; `make test` builds them"
    return {
        "ROCM_PATH": folder,
        "ISOBIT_METAL_LIBRARY": folder / "lib/Metal",
        "ISOBIT_MOCK_HIP": hip,
        "ISOBIT_MOCK_METAL": metal,
        "CUDA_VISIBLE_DEVICES": "",
        "OCL_ICD_VENDORS": "pocl.icd",
        "ISOBIT_DEVICE": "",
    }
