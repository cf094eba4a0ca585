import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, argument):
    return subprocess.run([sys.executable, EXAMPLES / name, argument], capture_output=True, text=True)


def test_the_demo_takes_a_matrix(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((50, 768)).T)
    process = run_example("demo.py", tmp_path / "x.npy")
    assert process.returncode == 0, process.stderr
    assert "(768, 50) float64" in process.stdout
    assert "The digests agree" in process.stdout


def test_the_demo_names_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "x.npy").write_text("1,2\n")
    process = run_example("demo.py", tmp_path / "x.npy")
    assert process.returncode == 1
    assert process.stderr.startswith("demo: load: cannot read")


@pytest.mark.parametrize(
    ("name", "result"),
    [("option_price.py", "8f4849bace28bb6f  7.129707874328874"), ("chaos.py", "97b875ffb4abb97d  5.162122964737165")],
)
def test_a_simulation_has_one_digest(compiled_device, name, result):
    process = run_example(name, compiled_device.name)
    assert process.stdout.rstrip().endswith(result), process.stdout + process.stderr
