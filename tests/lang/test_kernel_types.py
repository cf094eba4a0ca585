import subprocess
import sys
from pathlib import Path

import pytest
from support.sources import compiled

SOURCE = Path(__file__).with_name("typed_kernels.py")


def test_annotated_kernels_run():
    assert compiled(SOURCE.read_text(), str(SOURCE), __name__=__name__)["main"]() == [14, [[1, 1], [1, 0.5]], [4]]


@pytest.mark.slow
def test_annotated_kernels_pass_strict_mypy(tmp_path):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(SOURCE)]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert checked.returncode == 0, checked.stdout
