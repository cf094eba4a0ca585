import re
import sys

import pytest
from commands import run
from support.paths import BUILD, ROOT, TESTS
from support.sources import examples_in


def on_ranks(count, *words):
    # Containers have few cores, and run as root.
    allowances = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_mpi_yield_when_idle"]
    words = ["mpirun", "--oversubscribe", "--timeout", 300, "-n", count, *words]
    return run(*words, PYTHONPATH=TESTS, ISOBIT_DEVICE="cpu", **dict.fromkeys(allowances, 1))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7])
def test_any_number_of_ranks_gives_one_digest(count):
    printed = on_ranks(count, sys.executable, "-m", "mpi4py", TESTS / "ecosystem/on_ranks.py")
    assert printed == "2c04aee89d4e4790\n"


def test_the_manuals_examples(tmp_path):
    for language, suffix in [("python", "py"), ("cpp", "cpp")]:
        (tmp_path / f"sum.{suffix}").write_text(examples_in("docs/mpi.md", language)[0])
    program = tmp_path / "sum"
    run("mpicxx", "-std=c++20", "-I", ROOT / "include", tmp_path / "sum.cpp", BUILD / "libisobit.a", "-o", program)
    printed = re.search(r"print\(.*  # (.*)", (tmp_path / "sum.py").read_text())[1] + "\n"
    for count in (1, 3):
        assert on_ranks(count, sys.executable, tmp_path / "sum.py") == on_ranks(count, program) == printed
