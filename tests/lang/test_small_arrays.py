"""Rows, vectors and matrices in kernels, with local arrays and tables."""

import inspect
import re

import numpy as np
import pytest
from oracles import small_matrices
from support.arrays import BFLOAT16, assert_same_bits, mixed_magnitudes, random_values
from support.sources import compiled

import isobit as ib

pytestmark = pytest.mark.exhaustive_on_opencl

GRAVITY = np.float32([0, -9.8, 0])
VELOCITIES = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1))
WEIGHTS = (1 / 3, 1 / 6, 1 / 6, 1 / 6, 1 / 6)
OPPOSITE = np.array([0, 3, 4, 1, 2])
SCRAMBLE = np.random.default_rng(0).integers(0, 2**32, 1024, dtype=np.uint32)
ROOTS = tuple(k**0.5 for k in range(256))


def floats(*shape, dtype=np.float32):
    return mixed_magnitudes(np.random.default_rng(sum(shape)), shape, dtype)


def agree(function, device, *arguments):
    """Runs a function as a kernel, and in plain Python with NumPy in isobit's place. Gives how each loop ran."""
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = [ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel = ib.kernel(function)
    how = re.findall(r"^ +(parallel|serial|checked)\b", kernel.explain(*ours), re.MULTILINE)
    actual, expected = kernel(*ours), type(function)(function.__code__, globals() | {"ib": np})(*theirs)
    for own, wanted in zip([*ours, actual], [*theirs, expected], strict=True):
        if isinstance(wanted, np.ndarray | np.generic):
            assert_same_bits(own, wanted)
    return how


def moves(x, v, dt):
    for p in range(len(x)):
        v[p] += dt * GRAVITY
        a, b, c = x[p] = x[p] + dt * v[p]
        if a < b:
            v[p, :2] = (c, a)
    return x[0, ::-1] * 2


def bounces(x, v):
    for p, (here, speed) in enumerate(zip(x, v, strict=True)):
        u = speed.copy()
        for _ in range(p % 4):
            u = u * 0.5 + here
            if u[1] < 0:
                u[1] = 0
        slow = v[p]
        if u[0] > 0:
            slow = slow * 0.25
        v[p] = slow
        here += u - slow


def test_rows_are_values_and_the_loops_stay_parallel(device):
    assert agree(moves, device, floats(70, 3), floats(70, 3) * 3, 0.125)[0] == "parallel"
    agree(bounces, device, floats(70, 3), floats(70, 3) * 3)


def deposits(x, grid):
    for p in range(len(x)):
        base = (abs(x[p]) % 4).astype(ib.int64)
        w = [x[p] * 0.25, x[p] + 1]
        for i in range(2):
            for j in range(2):
                grid[tuple(base + ib.asarray([i, j]))] += w[i][0] * w[j][1] * x[p]


def test_adding_a_vector_into_a_grid_keeps_the_order(device):
    agree(deposits, device, floats(300, 2), np.zeros((5, 5, 2), np.float32))


def test_a_vector_reduces_in_the_tree_order(device):
    @ib.kernel
    def extent(x):
        total, low = ib.zeros(3), ib.full(3, np.inf)
        for row in x:
            total += row
            low = ib.minimum(low, row)
        return total, low

    x = ib.asarray(floats(1001, 3), device=device)
    total, low = extent(x)
    assert_same_bits(total, np.asarray(ib.sum(x, axis=0)))
    assert_same_bits(low, np.asarray(ib.min(x, axis=0)))
    assert "parallel" in extent.explain(x)


def test_a_kernel_is_recorded_for_just_the_sizes_that_it_fixes():
    @ib.kernel
    def sums(x, y, out):
        for p in range(len(x)):
            out[p] = x[p].sum() + y[p, :2].sum()

    def call(x, y):
        out = ib.zeros(len(x))
        sums(x, y, out)
        return out

    for each in (call, ib.compile(call)):
        for rows, width, other in ((4, 2, 2), (5, 3, 2), (6, 2, 7), (4, 3, 3)):
            assert each(ib.ones((rows, width)), ib.ones((rows, other))).tolist() == [width + 2] * rows
    (version,) = sums._versions.values()
    assert len(version._guards) == 2


def test_a_row_that_is_only_named_fixes_no_size():
    @ib.kernel
    def marks(x, y):
        row = x[0]
        for i in range(len(x)):
            if i % 2:
                row = x[i]
                row[1] = 1
            else:
                row = y[i]
                row[1] = 2

    for width in (2, 3000):
        x, y = ib.zeros((2, width)), ib.zeros((2, width))
        marks(x, y)
        assert (x[:, 1].tolist(), y[:, 1].tolist()) == ([0, 1], [2, 0])
    (version,) = marks._versions.values()
    assert len(version._guards) == 1


def test_a_vector_of_offsets_draws_a_vector():
    @ib.kernel
    def draws(key, out):
        for p in range(len(out)):
            out[p] = ib.random.normal(key[()], offset=3 * p + ib.arange(3)) + GRAVITY.max()

    key, out = ib.random.key(1, device="interp"), ib.zeros((5, 3), device="interp")
    draws(key, out)
    assert_same_bits(out, np.asarray(ib.random.normal(key, (5, 3))))


def on_each_row(expression, **arrays):
    """Gives an expression of rows from a kernel, and from the array functions on one row at a time."""
    own = {name: ib.asarray(x, device="interp") for name, x in arrays.items()}
    function = compiled(f"def function({', '.join(own)}):\n    return {expression}\n", "<rows>", ib=ib)["function"]
    rows = zip(*own.values(), strict=True)
    expected = np.stack([np.asarray(function(*row)) for row in rows])
    text = f"def kernel(out, {', '.join(own)}):\n    for p in range(len(out)):\n"
    text += f"        out[p] = function({', '.join(f'{name}[p]' for name in own)})\n"
    out = ib.asarray(np.zeros_like(expected), device="interp")
    ib.kernel(compiled(text, "<loop>", function=function)["kernel"])(out, *own.values())
    return out, expected


REDUCTIONS = "ib.sum(m, axis=1), ib.prod(m, axis=0), ib.max(m, axis=0), ib.min(m, axis=-1)"
POSITIONS = "ib.argmax(m, axis=0), ib.argmin(m, axis=1), ib.any(m > 0, axis=0), ib.all(m > 0, axis=1)"
NORMS = "ib.mean(m, axis=0), ib.vector_norm(m, axis=1), ib.linalg.vector_norm(m, axis=0)"
PRODUCTS = "m @ v, v @ m.T, (m @ m)[1], ib.linalg.cross(v, m[0]), ib.linalg.outer(v, v)[2], ib.linalg.diagonal(m)"
NUMBERS = "ib.stack([ib.vecdot(v, m[0]), ib.linalg.trace(m), ib.sum(m)])"


@pytest.mark.parametrize(
    ("dtype", "parts"),
    [
        (np.float32, f"{REDUCTIONS}, {NORMS}, {PRODUCTS}, {NUMBERS}"),
        (np.float32, POSITIONS),
        (np.float64, f"{REDUCTIONS}, {NORMS}"),
        (BFLOAT16, f"{REDUCTIONS}, {NORMS}, {PRODUCTS}"),
        (np.int8, f"{REDUCTIONS}, {POSITIONS}, {PRODUCTS}"),
        (np.complex64, f"ib.sum(m, axis=0), ib.prod(m, axis=1), {NORMS}, {PRODUCTS}, {NUMBERS}"),
    ],
    ids=["float32", "positions", "float64", "bfloat16", "int8", "complex64"],
)
def test_functions_have_the_bits_of_the_array_functions(dtype, parts):
    rng = np.random.default_rng(1)
    m, v = (random_values(rng, (12, *shape), np.dtype(dtype), 0.15) for shape in ((3, 3), (3,)))
    assert_same_bits(*on_each_row(f"ib.stack([{parts}])", m=m, v=v))


@pytest.mark.parametrize("side", [2, 4])
def test_solve_and_inv_have_the_bits_of_the_array_functions(side):
    expression = "ib.concat([ib.linalg.inv(m), ib.linalg.solve(m, v)[None]])"
    assert_same_bits(*on_each_row(expression, m=floats(5, side, side), v=floats(5, side)))


@pytest.mark.parametrize("side", [1, 2, 3, 5])
def test_determinants(side):
    device = "interp"

    @ib.kernel
    def determinants(m, out):
        for p in range(len(m)):
            out[p] = ib.linalg.det(m[p])

    m, out = (
        np.random.default_rng(side).standard_normal((30, side, side)),
        ib.zeros(30, dtype=ib.float64, device=device),
    )
    determinants(ib.asarray(m, device=device), out)
    np.testing.assert_allclose(out, np.linalg.det(m), rtol=0, atol=1e-13)
    assert_same_bits(out, small_matrices.det(m))


@ib.kernel
def decompose(m, u, s, vh):
    for p in range(len(m)):
        u[p], s[p], vh[p] = ib.linalg.svd(m[p])


def hard_matrices(side, dtype, count):
    rng, info = np.random.default_rng(side), np.finfo(dtype)
    turns = [np.linalg.qr(rng.standard_normal((count, side, side)))[0] for _ in range(2)]
    values = rng.choice([0, 1, 1, 1 + 4 * info.eps, 1 + 1e-3, 0.3, 1e-4, info.eps, info.eps**3], (count, 1, side))
    plain = np.concatenate(
        [
            rng.standard_normal((count, side, side)),
            turns[0] * values @ turns[1],
            turns[0] * values,
            rng.integers(-1, 2, (count, side, side)),
            np.eye(side) + 1e-5 * rng.standard_normal((count, side, side)),
            rng.standard_normal((count, side, side)) * 10.0 ** rng.integers(-25, 1, (count, side, side)),
        ]
    )
    return np.concatenate([plain * scale for scale in (1, info.max / 16, info.tiny, info.tiny / 2**20)]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [2, 3])
def test_svd_of_singular_repeated_huge_and_tiny_matrices(device, side, dtype):
    m = hard_matrices(side, dtype, 10 if device.name.startswith("interp") else 300)
    m[-2, 0, 1], m[-1, 1, 1] = np.inf, np.nan
    own = [ib.asarray(x, device=device) for x in (m, m, m[:, 0], m)]
    decompose(*own)
    assert all(np.isnan(np.asarray(x)[-2:]).all() for x in own[1:])
    for result, expected in zip(own[1:], small_matrices.svd(m[:-2:7]), strict=True):
        assert_same_bits(result[:-2:7], expected)
    m, u, s, vh = (np.asarray(x)[:-2].astype(np.longdouble) for x in own)
    bound, info = 10 * np.finfo(dtype).eps, np.finfo(dtype)
    assert (s[:, :-1] >= s[:, 1:]).all() and (s >= 0).all()
    assert (abs(u * s[:, None] @ vh - m).max(axis=(1, 2)) <= bound * s[:, 0] + 2 * info.smallest_subnormal).all()
    assert abs(u @ u.mT - np.eye(side)).max() <= bound and abs(vh @ vh.mT - np.eye(side)).max() <= bound
    assert (np.linalg.det(vh.astype(float)) > 0).all()


def streams(f, g):
    for i in range(len(f)):
        for k in range(5):
            dx, dy = VELOCITIES[k]
            g[(i + dx + 2 * dy) % len(f), OPPOSITE[k]] = f[i, k] * WEIGHTS[k]


def scrambles(keys, out):
    for i, key in enumerate(keys):
        h = key
        for _ in range(3):
            h = SCRAMBLE[h & 1023] ^ (h >> 8)
        keys[i] = h
        out[i] *= ROOTS[h & 255]


def test_tables_take_run_time_indices_and_prove_them(device):
    agree(streams, device, floats(40, 5), floats(40, 5))
    keys = np.arange(70, dtype=np.uint32) * 7919
    agree(scrambles, device, keys, floats(70))
    own, kernel = [ib.asarray(x, device=device) for x in (keys, floats(70))], ib.kernel(scrambles)
    # A compiled function takes no kernel with an index that is not proven.
    replayed, theirs = ib.compile(lambda a, b: kernel(a, b)), [keys.copy(), floats(70)]
    for _ in range(2):
        replayed(*own)
        scrambles(*theirs)
    assert_same_bits(own[1], theirs[1])


def keeps_the_least(x, out):
    for i in range(len(x)):
        best = ib.full(out.shape[1], np.inf, dtype=x.dtype)
        for v in x[i]:
            k = len(best) - 1
            if v >= best[k]:
                continue
            while k > 0 and best[k - 1] > v:
                best[k] = best[k - 1]
                k -= 1
            best[k] = v
        out[i] = best


def counts_leaves(depths, out):
    for i, depth in enumerate(depths):
        stack = ib.zeros((64, 2), dtype=ib.int32)
        stack[0] = (depth, 1)
        top = 1
        while top > 0:
            top -= 1
            left, weight = stack[top]
            if left < 2:
                out[i] += weight
            else:
                stack[top] = (left - 1, weight)
                stack[top + 1] = (left - 2, weight * 2)
                top += 2


@pytest.mark.parametrize("kept", [4, 24])
def test_an_insertion_sort_in_a_local_array(device, kept):
    assert agree(keeps_the_least, device, floats(37, 40), floats(37, kept))[0] == "parallel"


def test_a_stack_in_a_local_array(device):
    agree(counts_leaves, device, np.arange(37, dtype=np.int32) % 8, np.zeros(37, np.int32))


def finds_peaks(x, out):
    for i in range(len(x)):
        counts = ib.zeros(1024, dtype=out.dtype)
        for v in x[i]:
            counts[int(abs(v)) % 1024 if v == v else 0] += 1
        out[i] = (counts.argmax(), x[i].argmax(), ib.flip(x[i]).argmin())


def test_the_extremes_of_long_vectors():
    x = np.round(floats(6, 40))
    x[1, 7] = x[1, 30] = np.nan
    agree(finds_peaks, "interp", x, np.zeros((6, 3), np.int64))


def sweeps(x, steps):
    for t in range(steps):
        shifts = ib.zeros(32, dtype=x.dtype)
        for k in range(32):
            shifts[k] = x[k] * 0.5
        drift = x[:2] * 0.25
        for i in range(len(x)):
            x[i] = x[i] * 0.5 + shifts[(i + t) % 32] + drift[1]


def test_a_local_array_of_a_time_loop_outlives_its_launches(device):
    assert agree(sweeps, device, floats(70 if device.name.startswith("interp") else 60000), 2)[-1] == "parallel"


@pytest.mark.parametrize("size", [3, 40])
def test_a_bad_index_into_a_local_array_or_a_table_changes_nothing(device, size):
    table = tuple(range(size))

    @ib.kernel
    def looks_up(at, out):
        for i in range(len(at)):
            own = ib.zeros(size)
            own[at[i, 0]] = table[at[i, 1]]
            out[i] = own[i]

    for bad in ([size, 0], [0, -1]):
        out = ib.ones(2, device=device)
        with pytest.raises(IndexError, match=rf"(?s)which has size {size}.*own\[at"):
            looks_up(ib.asarray([[0, 2], bad], device=device), out)
        assert out.tolist() == [1, 1]


def doubles(v):
    v *= 2


def shares(x):
    for i in range(len(x)):
        row = x[i]
        row[0] = 5
        a = row + 1
        b = a
        b[1] = 7
        doubles(a[1:])
        doubles(row)
        part = row[:2]
        x[i, 2] = b.sum()
        x[i, :2] = part + a[1:]


def test_names_for_one_array_see_each_others_stores(device):
    agree(shares, device, np.arange(12).reshape(4, 3))


def swaps(x):
    x[0], x[1] = x[1], x[0]  # here


def keeps_an_old_row(x):
    for i in range(len(x)):
        old = x[i]
        x[i] = x[i] * 2
        x[i] -= old  # here


def centres(x):
    first = x[0]
    for i in range(len(x)):
        shifted = x[i] - first  # here
        x[i] = shifted


def stores_to_a_chosen_row(x):
    for i in range(len(x)):
        v = x[i] if x[i, 0] > 0 else -x[i]
        v[0] = 0  # here


def reads_a_candidate(x):
    for i in range(len(x)):
        a, b = x[i] * 2, x[i] * 3
        v = a if i > 1 else b
        v[0] = 0
        x[i] = a  # here


def shares_a_start(x):
    a = b = x[0] * 2
    for i in range(len(x)):
        a[0] = 1
        x[i] = b  # here
        a, b = a + 1, b + 1


def indexes_by_a_vector(x):
    x[ib.asarray([0, 1])] = 1  # here


def stores_to_a_constant(x):
    GRAVITY[int(x[0, 0])] = 1  # here


def updates_a_constant(x):
    force = GRAVITY
    force += x[0]  # here


def narrows(x):
    for i in range(len(x)):
        total = ib.zeros(3)
        total += x[i].astype(ib.float64)  # here


def starts_from_a_number(x):
    total = 0.0
    for row in x:
        total += row  # here


def branches_on_a_vector(x):
    if x[0] > 0:  # here
        x[0] = 0


def takes_too_much(x):
    return ib.zeros((len(x), 400)).sum()  # here


def makes_too_much(x):
    for i in range(len(x)):
        x[i] = ib.zeros(5000)[i]  # here


def has_no_fixed_size(x):
    for i in range(len(x)):
        x[i] = ib.zeros(i)[0]  # here


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (swaps, SyntaxError, r"(?s)a row is a view.*\.copy\(\)"),
        (keeps_an_old_row, SyntaxError, r"(?s)x\[i\] = x\[i\] \* 2.*\.copy\(\)"),
        (centres, SyntaxError, "a row is a view"),
        (stores_to_a_chosen_row, SyntaxError, r"chosen at run time.*\.copy\(\)"),
        (reads_a_candidate, SyntaxError, r"(?s)v\[0\] = 0.*\.copy\(\)"),
        (shares_a_start, SyntaxError, r"(?s)a\[0\] = 1.*\.copy\(\)"),
        (indexes_by_a_vector, SyntaxError, r"x\[\*index\]"),
        (stores_to_a_constant, TypeError, "isobit.asarray"),
        (updates_a_constant, SyntaxError, "isobit.asarray"),
        (narrows, TypeError, "dtype=x.dtype"),
        (starts_from_a_number, TypeError, r"isobit.zeros\(3\)"),
        (branches_on_a_vector, TypeError, r"\.any\(\)"),
        (takes_too_much, ValueError, "at most 1024 elements"),
        (makes_too_much, ValueError, "16384 bytes"),
        (has_no_fixed_size, TypeError, "isobit.Static"),
    ],
)
def test_a_refusal_shows_the_line_and_the_way_out(function, kind, message):
    lines, first = inspect.getsourcelines(function)
    offset, line = next((offset, line) for offset, line in enumerate(lines) if "# here" in line)
    with pytest.raises(kind, match=message) as caught:
        ib.kernel(function)(ib.zeros((4, 3)))
    assert str(caught.value).endswith(f"line {first + offset}: {line.strip()}")
