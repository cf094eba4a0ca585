"""The manual's C++ program, and what the compiler says to a newcomer's mistakes."""

import os
import re
import subprocess

from support.paths import BUILD, ROOT
from support.sources import examples_in

COMPILER = ["c++", "-std=c++20", "-I", ROOT / "include"]
MISTAKES = {
    "ib::wrap(std::vector<float>(3));": "a temporary would free its memory",
    "ib::asarray(std::vector<std::vector<double>>());": "in one flat range",
    "float value = x;": "convert|conversion",
    "if (x > 0) return;": "convert",
    "x[0] = x;": "qualifier|overloaded '='",
}


def test_the_program_prints_what_the_manual_says(tmp_path):
    text = examples_in("docs/cpp.md", "cpp")[0]
    (tmp_path / "main.cpp").write_text(text)
    subprocess.run([*COMPILER, "main.cpp", BUILD / "libisobit.a", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "main", text=True, env=os.environ | {"ISOBIT_DEVICE": "cpu"})
    assert printed.splitlines() == re.findall(r"std::cout.*  // (.*)", text)


def test_a_mistake_gets_one_short_error():
    body = "\n".join(MISTAKES)
    source = f"#include <isobit/isobit.h>\nnamespace ib = isobit;\nvoid f(ib::Array x) {{\n{body}\n}}\n"
    report = subprocess.run([*COMPILER, "-fsyntax-only", "-xc++", "-"], input=source, capture_output=True, text=True)
    errors = re.findall("error: (.*)", report.stderr)
    assert len(errors) == len(MISTAKES), report.stderr
    assert all(re.search(expected, "\n".join(errors)) for expected in MISTAKES.values()), report.stderr
    assert len(report.stderr.splitlines()) < 15 * len(MISTAKES), report.stderr
