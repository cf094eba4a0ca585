"""A store that nobody could see is a TypeError, and every other store works as it does on values."""

import copy
import functools

import numpy as np
import pytest

import isobit as ib


@ib.kernel
def bump(x):
    for i in range(len(x)):
        x[i] += 1


@ib.kernel
def bumped(x):
    for i in range(len(x)):
        x[i] += 1
    return x


def bump_plainly(x):
    x += 1


compiled_bump = ib.compile(bump_plainly)
compiled_kernel = ib.compile(lambda x: bump(x))
compiled_on_dict = ib.compile(lambda state: bump(state["x"]))


class Stepper:
    @ib.compile
    def step(x):
        x[0] = 1


def run(source, scope, x):
    """A function's variables and a module's have other counts of references, and other instructions."""
    names = globals() | {"x": x, "y": ib.ones(x.shape, device=x.device), "memory": np.zeros(3, np.float32), "out": []}
    if scope == "function":
        source = "def case(x, y, memory, out):\n    " + source.replace("\n", "\n    ") + "\ncase(x, y, memory, out)"
    exec(source, names)
    return [each.tolist() for each in names["out"]]


LOST = [
    "x[0][1] = 5",
    "x[0][1] += 5",
    "x.T[0] = 1",
    "x[:, 1:][0] = 1",
    "x[[0, 1]][0] = 1",
    "ib.reshape(x, -1)[0] = 1",
    "ib.from_dlpack(memory)[0] = 1",
    "ib.copy_to(x[0], 1)",
    *(
        form.format(function)
        for function in ("bump", "compiled_bump", "compiled_kernel", "Stepper.step")
        for form in (
            "{}(x[0])",
            "{}(x=x[0])",
            "{}(x.T[0])",
            "{}(x[0], *())",
            "{}(x[0], **{{}})",
            "{}(ib.reshape(x, -1))",
            "{}(ib.from_dlpack(memory))",
            "{}(ib.asarray(memory, copy=False)[1:])",
            "for row in x:\n    {}(row)",
            "[{}(row) for row in x]",
            "list(map({}, x))",
        )
    ),
    "bump(x[0].view(ib.int32))",
    "compiled_on_dict({'x': x[0]})",
    "ib.compile(lambda x: bump(x[0]))(x)",
    "ib.compile(lambda x: compiled_bump(x[0]))(x)",
    "for row in x:\n    row += 1",
    "for row in x[:1]:\n    row += 1",
    "for row in x:\n    row += 1\n    break",
    "for row in x:\n    row += 1\nout.append(row)",
    "for row in x:\n    row[0] = 1",
    "for row in x:\n    row[0] += 1",
    "for row in x:\n    row[1:] = 1",
    "for row in x:\n    row[1:] *= 2",
    "for row in x:\n    row += 1\n    row *= 2",
    "for row in x:\n    row -= ib.mean(row)",
    "for row in x:\n    if len(out):\n        out.append(row)\n    else:\n        row += 1",
    "for row in x:\n    for j in range(3):\n        if row[j] == 0:\n            row[j] = 1\n            row[j] += 1",
    "for row in x:\n    bump_plainly(row)",
    "for row in x:\n    ib.copy_to(row, 1)",
    "for row in reversed(x):\n    row += 1",
    "for column in x.T:\n    column += 1",
    "for i, row in enumerate(x):\n    row += i\n    str(i)",
    "for a, b in zip(x, y):\n    a += b",
    "for i, (a, b) in enumerate(zip(y, x)):\n    b[0] = a[0]\n    out.append(a)",
    "for row in (each for each in x):\n    row += 1",
]


@pytest.mark.parametrize("scope", ["function", "module"])
def test_a_store_that_nobody_could_see_is_refused(scope):
    x = ib.zeros((2, 3))
    for source in LOST:
        with pytest.raises(TypeError, match=r"temporary|drops this row"):
            run(source, scope, x)
            pytest.fail(source)
    assert not ib.any(x)


ONES, ZEROS = [1, 1, 1], [0, 0, 0]
SEEN = [
    ("x[0] += 1\nout.extend(x)", [ONES, ZEROS]),
    ("row = x[0]\nrow += 1\nout.extend(x)", [ZEROS, ZEROS]),
    ("row = x[0]\nrow[:] = 1\nout += row, x[0]", [ONES, ZEROS]),
    ("a, b = x\na += 1\nb += 1\nout.append(a)", [ONES]),
    ("rows = list(x)\nrows[1] += 1\nrows[0][:] = 1\nout += rows", [ONES, ONES]),
    ("rows = list(x)\nfor row in rows:\n    row += 1\nout += rows", [ONES, ONES]),
    ("for row in x:\n    row += 1\n    out.append(row)", [ONES, ONES]),
    ("for i, row in enumerate(x):\n    row[:] = 1\n    x[i] = row\nout.extend(x)", [ONES, ONES]),
    ("for i, row in enumerate(x):\n    row += 1\n    x[i] += row\nout.extend(x)", [ONES, ONES]),
    ("for row in x:\n    for j in range(3):\n        row[j] = 1\n    out.append(row)", [ONES, ONES]),
    ("for row in x:\n    bump_plainly(row)\n    out.append(row)", [ONES, ONES]),
    ("for row in x:\n    row += 1\n    break\nout.append(row)", [ONES]),
    ("total = ib.zeros(3)\nfor row in y:\n    total += row\nout.append(total / 2)", [ONES]),
    ("out += [bumped(row) for row in x]", [ONES, ONES]),
    ("out += bumped(x[0]), x[0]", [ONES, ZEROS]),
    ("out.append(ib.compile(lambda x: x.__iadd__(1))(x[0]))", [ONES]),
    *(
        (form.format(function), expected)
        for function in ("bump", "compiled_bump")
        for form, expected in (
            ("row = x[0]\n{}(row)\nout += row, x[0]", [ONES, ZEROS]),
            ("row = x[0]\n{}(x=row)\nout.append(row)", [ONES]),
            ("row = x[0]\n{}(row, **{{}})\nout.append(row)", [ONES]),
            ("row = x[0]\nfunctools.partial({}, row)()\nout.append(row)", [ONES]),
            ("out.append(x[0])\n{}(out[0])", [ONES]),
            ("out.append(x[0])\n{}(*out)", [ONES]),
            ("parts = (x[0],)\n{}(*parts)\nout += parts", [ONES]),
            ("parts = dict(x=x[0])\n{}(**parts)\nout += parts.values()", [ONES]),
            ("z = ib.from_dlpack(memory)\n{}(z)\nout += z, memory", [ONES, ZEROS]),
            ("for row in x:\n    {}(row)\n    out.append(row)", [ONES, ONES]),
            ("{0}(ib.zeros(3))\n{0}(ib.zeros(4)[1:])\n{0}(x[0] + 1)", []),
            ("{0}(copy.copy(x[0]))\n{0}(ib.asarray(x[0], copy=True))\nout.extend(x)", [ZEROS, ZEROS]),
        )
    ),
    ("state = {'x': x[0]}\ncompiled_on_dict(state)\nout += state.values()", [ONES]),
]


@pytest.mark.parametrize("scope", ["function", "module"])
def test_a_store_that_can_be_seen_works(scope):
    assert copy and functools  # The cases use them.
    for source, expected in SEEN:
        assert run(source, scope, ib.zeros((2, 3))) == expected, source


@pytest.mark.parametrize("shape", [(2, 3), (5000, 3), (2, 5000)])
def test_a_slice_of_any_size_is_known(shape, device):
    x = ib.zeros(shape, device=device)
    for _ in ("pending", "stored"):
        with pytest.raises(TypeError, match="bump: stores to x, a temporary slice or view"):
            bump(x[1])
        ib.eval(x)
