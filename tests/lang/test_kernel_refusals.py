"""Goes through the manual's list of what a kernel cannot contain."""

import dataclasses
import re
import textwrap

import numpy as np
import pytest
from support.paths import ROOT
from support.sources import compiled

import isobit as ib

SECTION = (ROOT / "docs/kernels.md").read_text().split("## What a kernel cannot contain")[1].split("\n## ")[0]
WAYS_OUT = dict(re.findall(r"^\| (.*) \| (.*) \|$", SECTION, re.MULTILINE)[1:])


@dataclasses.dataclass
class Box:
    value: float


# For each row, some bodies of a kernel of `x`, `y` and `box`. The last line is at fault, unless another is marked.
BODIES = {
    "`try`": ["try:  # here\n    pass\nfinally:\n    pass"],
    "`with`, `import` or `class`": ["with box: pass", "import math", "class Local: pass"],
    "`match`": ["match x[0]:  # here\n    case 1: pass"],
    "`del`": ["del box"],
    "`:=`": ["x[0] = (v := x[1]) + v"],
    "`yield`": ["yield x[0]"],
    "`global`": ["global OUTSIDE"],
    "a new dict or set, except after `in`": ["v = {1: x[0]}", "v = {1, 2}"],
    "a list that changes, as by `append`": ["found = []\nfound.append(x[0])", "found = [1, 2]\nfound[0] = x[0]"],
    "a list whose length is known only at run time": ["v = [k for k in range(3) if x[k] > 0]"],
    "`**` in a call": ["x[0] = max(1, 2, **box)"],
    "recursion": ["run(x, y, box)"],
    "a call of any other library function": ["x[0] = np.median(x[0])", "v = next(x)"],
    "an array from outside": ["x[0] = OUTSIDE[0]"],
    "an assignment to an attribute of an argument": ["box.value = x[0]", "box.value += 1"],
    "a change to an object that was chosen at run time": ["a = Box(1.0)\nb = a if x[0] > 0 else Box(2.0)\na.value = 3"],
    "a choice at run time between whole arrays, functions or `None`": [
        "v = x if x[0] > 0 else y",
        "f = min if x[0] > 0 else max",
        "v = None if x[0] > 0 else 1",
    ],
    "a function that returns a value on only some paths": ["if x[0] > 0: return 1"],
    "a variable that changes its type": ["v = 0\nv = x[0]"],
    "a name that has a value only inside a loop or in one branch": [
        "for i in range(len(x)): v = x[i]\nx[0] = v",
        "if x[0] > 0: v = 1\nx[0] = v",
    ],
    "a slice whose length is not a constant": ["x[int(x[0]) :] = 0"],
    "`<` or `is` between tuples or run-time values": ["v = (x[0], 1) < (x[1], 2)", "v = (x[0] > 0) is True"],
    "a test of text that holds run-time values": ["v = f'{x[0]}' == '1.0'"],
    "`break` or `return` in a grid of programs": [
        f"for p in ib.tile.programs(2):\n    if x[p] > 0:\n        {jump}" for jump in ("break", "return")
    ],
}


def words_of(text):
    return re.findall(r"[a-z0-9]+", text.lower())


def test_each_row_has_a_case():
    assert BODIES.keys() == WAYS_OUT.keys()


@pytest.mark.parametrize(("row", "body"), [(row, body) for row, bodies in BODIES.items() for body in bodies])
def test_the_error_shows_the_line_and_the_manuals_way_out(row, body):
    source = "def run(x, y, box):\n" + textwrap.indent(body, "    ") + "\n"
    run = compiled(source, "<refused>", __name__="refused", ib=ib, np=np, Box=Box, OUTSIDE=ib.zeros(1))["run"]
    with pytest.raises((SyntaxError, TypeError, NameError)) as caught:
        ib.kernel(run)(ib.zeros(8), ib.ones(8), Box(1.0))
    lines = source.splitlines()
    number = next((number for number, line in enumerate(lines, 1) if "# here" in line), len(lines))
    message, _, place = str(caught.value).partition("\n  at ")
    assert place == f"<refused>, line {number}: {lines[number - 1].strip()}"
    assert " ".join(words_of(WAYS_OUT[row])[:3]) in " ".join(words_of(message.partition("; ")[2]))
