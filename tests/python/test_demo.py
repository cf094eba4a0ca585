import subprocess
import sys
from pathlib import Path

import numpy as np

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def run_demo(path):
    return subprocess.run([sys.executable, DEMO, path], capture_output=True, text=True)


def test_the_demo_takes_a_matrix(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((50, 768)).T)
    process = run_demo(tmp_path / "x.npy")
    assert process.returncode == 0, process.stderr
    assert "(768, 50) float64" in process.stdout
    assert "The digests agree" in process.stdout


def test_the_demo_names_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "x.npy").write_text("1,2\n")
    process = run_demo(tmp_path / "x.npy")
    assert process.returncode == 1
    assert process.stderr.startswith("demo: load: cannot read")
