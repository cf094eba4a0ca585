"""A store that nobody could see is a TypeError, and every other store works as it does on values."""

import contextlib
import copy
import functools
import operator
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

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


@ib.kernel
def add(x, amount):
    for i in range(len(x)):
        x[i] += amount


@ib.kernel
def bump_and_sum(x, total):
    for i in range(len(x)):
        x[i] += 1
        total[i] += x[i]


def wrapped(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def logged(function, log):
    def wrapper(*args):
        log.append(args)
        return function(*args)

    return wrapper


def standardize(x):
    x -= ib.mean(x)
    x /= ib.std(x)


def gathered_from_nothing():
    source = ib.zeros(4)
    return source[[0, 1]]


compiled_bump = ib.compile(bump_plainly)
compiled_kernel = ib.compile(lambda x: bump(x))
compiled_on_dict = ib.compile(lambda state: bump(state["x"]))


class Stepper:
    @ib.compile
    def step(x):
        x[0] = 1

    def shift(self, x):
        x += 1


@contextlib.contextmanager
def held_pool():
    """Its tasks start after the block, when `submit` has let go of their arguments."""
    with ThreadPoolExecutor(1) as pool:
        start = threading.Event()
        pool.submit(start.wait)
        try:
            yield pool
        finally:
            start.set()


def pass_on(function, x):
    function(x)


def bump_each(a, b):
    for part in a, b:
        part += 1


def bump_first(x, parts):
    x = parts[0]
    x += 1


def bump_later(x):
    x += 1
    yield


def shift(x, amount):
    x += amount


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
            "{}(*x[:1])",
            "{}(*x.T[1:2], **{{}})",
            "with held_pool() as pool:\n    task = pool.submit({}, x[0])\ntask.result()",
            "with held_pool() as pool:\n    task = pool.submit({}, x=x[0])\ntask.result()",
            "{}(ib.reshape(x, -1))",
            "{}(ib.from_dlpack(memory))",
            "{}(ib.asarray(memory, copy=False)[1:])",
            "for row in x:\n    {}(row)",
            "[{}(row) for row in x]",
            "list(map({}, x))",
            "{}(x[[1, 0], 0])",
            "{}(x[x == 0])",
            "{}(x[[1, 0]][0])",
            "wrapped({})(x[0])",
            "wrapped({})(x=x[0])",
            "wrapped(wrapped({}))(x.T[0])",
            "wrapped({})(ib.from_dlpack(memory))",
            "(lambda part: {}(part))(x[0])",
            "for row in x:\n    wrapped({})(row)",
            "for row in x:\n    for _ in range(2):\n        {}(row)",
            "for row in ib.unstack(x):\n    {}(row)",
            "[{}(row) for row in list(x)]",
            "with ThreadPoolExecutor(2) as pool:\n    list(pool.map({}, x[:1]))",
            "with ThreadPool(2) as pool:\n    pool.map({}, x)",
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
    "add(x[0], amount=1)",
    "wrapped(add)(x[0], amount=1)",
    "bump_plainly(x[0])",
    "bump_plainly(x[[0]])",
    "standardize(x[0])",
    "add(*x[:1], amount=1)",
    "bump_and_sum(*x)",
    "with held_pool() as pool:\n    task = pool.submit(bump_plainly, x[0])\ntask.result()",
    "Stepper().shift(x[0])",
    "list(map(bump_plainly, x))",
    "with ThreadPoolExecutor(2) as pool:\n    list(pool.map(bump_plainly, x))",
    "for row in ib.unstack(x):\n    row += 1",
    "for column in ib.unstack(x, axis=1):\n    column[0] = 1",
    "for row in list(x):\n    row += 1",
    "for row in reversed(tuple(x)):\n    row[0] += 1",
    "for part in x[:1], x[1:]:\n    part += 1",
    "for i, row in enumerate(list(x)):\n    row += i",
    "for i, (a, b) in enumerate(zip(y, ib.unstack(x), strict=True)):\n    b += a",
    "for row in x:\n    for j in range(1, 3):\n        row[j] = row[j - 1] + 1",
    "for row in (each for each in x):\n    row += 1",
]


@pytest.mark.parametrize("scope", ["function", "module"])
def test_a_store_that_nobody_could_see_is_refused(scope):
    x = ib.zeros((2, 3))
    for source in LOST:
        with pytest.raises(TypeError, match="temporary"):
            run(source, scope, x)
            pytest.fail(source)
    assert not ib.any(x)


@pytest.mark.parametrize(
    "source",
    [
        "row = x[0]\nrow += 1\nout.extend(x)",
        "a, b = x\nb[0] = 1\nout.append(a)",
        "for i in range(2):\n    column = x.T[i:].T\n    column += 1\n    out.append(x)",
    ],
)
def test_a_named_slice_that_its_function_drops_is_refused(source):
    with pytest.raises(TypeError, match="not used again"):
        run(source, "function", ib.zeros((2, 3)))
    run(source, "module", ib.zeros((2, 3)))


ONES, ZEROS = [1, 1, 1], [0, 0, 0]
SEEN = [
    ("x[0] += 1\nout.extend(x)", [ONES, ZEROS]),
    ("row = x[0]\nrow += 1\nout += row, *x", [ONES, ZEROS, ZEROS]),
    ("row = x[0]\nrow[:] = 1\nout += row, x[0]", [ONES, ZEROS]),
    ("a, b = x\na += 1\nb += 1\nout += a, b", [ONES, ONES]),
    ("row = x[0]\nout.append(row)\nrow += 1", [ONES]),
    ("row = x[0]\nfor _ in range(2):\n    row += 1\n    row = row / 2\nout.append(row * 4)", [[3, 3, 3]]),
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
            ("row = x[0]\nwrapped({})(row)\nout.append(row)", [ONES]),
            ("out.append(x[0])\nwrapped({})(out[0])", [ONES]),
            ("out.append(x[0])\nwrapped({})(x=out[0])", [ONES]),
            ("parts = (x[0],)\nwrapped({})(*parts)\nout += parts", [ONES]),
            ("log = []\nlogged({}, log)(x[0])\nout += log[0]", [ONES]),
            ("part = x[[0, 0, 0], 0]\n{}(part)\nout.append(part)", [ONES]),
            ("{0}(gathered_from_nothing())\n{0}(copy.copy(x[x == 0]))\nwrapped({0})(ib.zeros(3))", []),
            ("out.extend(x)\nlist(map({}, out))", [ONES, ONES]),
            ("out.extend(x)\nwith ThreadPoolExecutor(2) as pool:\n    list(pool.map({}, out))", [ONES, ONES]),
            ("for row in x:\n    out.append(row)\n    {}(row)", [ONES, ONES]),
            (
                "with ThreadPoolExecutor(1) as pool:\n    for row in x:\n"
                "        pool.submit({}, row).result()\n        out.append(row)",
                [ONES, ONES],
            ),
            ("{0}(ib.zeros(3))\n{0}(ib.zeros(4)[1:])\n{0}(x[0] + 1)", []),
            ("{0}(copy.copy(x[0]))\n{0}(ib.asarray(x[0], copy=True))\nout.extend(x)", [ZEROS, ZEROS]),
        )
    ),
    *(
        (form.format(function), [ONES])
        for function in ("bump", "compiled_bump", "bump_plainly", "wrapped(bump)", "Stepper().shift")
        for form in (
            "out.append(x[0])\npass_on({}, out[0])",
            "out.append(x[0])\npass_on(lambda part: pass_on({}, part), out[0])",
            "out.append(x[0])\n(lambda part: {}(x=part))(out[0])",
            "for row in x[:1]:\n    out.append(row)\n    pass_on({}, row)",
            "for row in x[:1]:\n    [{}(row) for _ in range(1)]\n    out.extend(map(copy.copy, [row]))",
            "parts = (x[0],)\n{}(*parts[:1])\nout += parts",
            "parts = [(x[0],)]\n{}(*parts[0])\nout += parts[0]",
            "task = functools.partial({}, x[0])\ntask()\nout += task.args",
            "task = functools.partial({}, x[0])\nwith held_pool() as pool:\n    pool.submit(task)\nout += task.args",
            "out.append(x[0])\nwith held_pool() as pool:\n    pool.submit({}, out[0])",
            "out.append(x[0])\nwith held_pool() as pool:\n    pool.submit({}, x=out[0])",
        )
    ),
    ("out.extend(x)\nbump_each(out[0], out[1])", [ONES, ONES]),
    ("a, b = x\nbump_each(a, b)\nout += a, b", [ONES, ONES]),
    ("out.append(x[0])\nbump_first(None, out)", [ONES]),
    ("out.append(x[0])\nsteps = bump_later(out[0])\nnext(steps)", [ONES]),
    ("task = functools.partial(shift, x[0])\ntask(1)\nout += task.args", [ONES]),
    ("task = functools.partial(add, x[0])\ntask(amount=1)\nout += task.args", [ONES]),
    ("task = functools.partial(bump, x=x[0])\ntask()\nout += task.keywords.values()", [ONES]),
    ("task, z = functools.partial(bump_and_sum, x[0]), x[1]\ntask(z)\ntask(z)\nout.append(z / 3)", [ONES]),
    ("out.append(functools.reduce(operator.iadd, y) / 2)", [ONES]),
    ("out.append(bumped(*x[:1]))", [ONES]),
    ("with held_pool() as pool:\n    task = pool.submit(bumped, x[0])\nout.append(task.result())", [ONES]),
    (
        "for row in x:\n    with contextlib.suppress(KeyError):\n        row += 1\n        raise KeyError\n"
        "    out.append(row)",
        [ONES, ONES],
    ),
    ("parts = (x[0],)\nadd(*parts, amount=[len(out) + 1][0])\nout += parts", [ONES]),
    ("parts = (x[0],)\nbump(*(parts if len(x) else [x]))\nout += parts", [ONES]),
    ("bump_plainly(ib.zeros(3))", []),
    ("out.append((lambda part: part.__iadd__(1))(x[0]))", [ONES]),
    ("for v in x[0]:\n    for _ in range(2):\n        assert v < 2\n        v += 1", []),
    ("out.append(x[0])\nbump_plainly(out[0])", [ONES]),
    ("out.extend(x)\nfor row in out:\n    row += 1", [ONES, ONES]),
    ("out.extend(x)\nfor row in list(out):\n    row += 1", [ONES, ONES]),
    ("out.extend(x)\nfor row in out if len(out) else list(x):\n    row += 1", [ONES, ONES]),
    ("out.extend(x)\nfor a, b in zip(out, list(y)):\n    a += b", [ONES, ONES]),
    ("out.extend(x)\nfor i, row in enumerate(tuple(out)):\n    row += 1", [ONES, ONES]),
    ("for row in ib.unstack(x):\n    row += 1\n    out.append(row)", [ONES, ONES]),
    ("for row in ib.unstack(x):\n    out.append(row)\n    row += 1", [ONES, ONES]),
    ("for i, row in enumerate(x):\n    out.append(row)\n    row += 1", [ONES, ONES]),
    ("for row in x:\n    for _ in range(2):\n        out.append(+row * 1)\n        row += 1", [ZEROS, ONES] * 2),
    (
        "for v in y[0, :1]:\n    while True:\n        if v > 1:\n            break\n"
        "        out.append(x[0])\n        v += 1",
        [ZEROS],
    ),
    ("z = x[0]\nfor row in y[:1] - 2:\n    for _ in range(2):\n        bump_and_sum(row, z)\nout.append(z)", [ONES]),
    ("for row in x:\n    def get():\n        return row\n    row += 1\n    out.append(get())", [ONES, ONES]),
    (
        "for row in x:\n    try:\n        row += 1\n        raise KeyError\n"
        "    except KeyError:\n        out.append(row)",
        [ONES, ONES],
    ),
    ("rows = iter(x)\nbox = types.SimpleNamespace(row=next(rows))\nbox.row += 1\nout.append(box.row)", [ONES]),
    ("rows = iter(x)\nout.append(next(rows))\nout[0][:] = 1", [ONES]),
    ("with ThreadPoolExecutor(2) as pool:\n    out += pool.map(bumped, x)", [ONES, ONES]),
    ("state = {'x': x[0]}\ncompiled_on_dict(state)\nout += state.values()", [ONES]),
]


@pytest.mark.parametrize("scope", ["function", "module"])
def test_a_store_that_can_be_seen_works(scope):
    assert all((copy, functools, operator, types, ThreadPool, ThreadPoolExecutor))  # The cases use them.
    for source, expected in SEEN:
        assert run(source, scope, ib.zeros((2, 3))) == expected, source


@pytest.mark.parametrize("shape", [(2, 3), (5000, 3), (2, 5000)])
def test_a_slice_of_any_size_is_known(shape, device):
    x = ib.zeros(shape, device=device)
    for _ in ("pending", "stored"):
        with pytest.raises(TypeError, match="bump: stores to x, a temporary slice or view"):
            bump(x[1])
        ib.eval(x)
