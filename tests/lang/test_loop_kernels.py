import math
import threading

import numpy as np
import pytest
from oracles import reference
from support.arrays import COMPLEX, DTYPES, FLOATS, assert_same_bits, ib_dtype, mixed_magnitudes, random_values

import isobit as ib


def agree(kernel, device, *arguments):
    """Runs the kernel, and its function as plain Python on NumPy arrays."""
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = [ib.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments]
    with np.errstate(all="ignore"):
        kernel.__wrapped__(*theirs)
    kernel(*ours)
    for actual, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, np.ndarray):
            assert_same_bits(actual, expected)


@ib.kernel
def walk(x, steps, out):
    for k in range(x.shape[0]):
        p = x[k]
        for _ in range(steps):
            p = 2 * p if p < 1 else p - 1
        out[k] = p


@ib.kernel
def recurrence(x):
    for k in range(x.shape[0]):
        for i in range(x.shape[1] - 1):
            x[k, i + 1] = x[k, i] + 1


@ib.kernel
def stencil(u, out):
    h, w = u.shape
    for i, j in ib.grid(range(1, h - 1), range(1, w - 1)):
        out[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) * 0.25


@pytest.mark.parametrize(("size", "steps"), [(0, 5), (1, 0), (37, 20), (300, -3), (1000, 7)])
def test_a_serial_loop_inside_a_parallel_one(device, size, steps):
    agree(walk, device, np.random.default_rng(0).random(size, np.float32), steps, np.zeros(size, np.float32))


@pytest.mark.parametrize("shape", [(5, 8), (300, 8), (0, 8), (4, 1), (4, 0)])
def test_an_iteration_sees_its_own_writes(device, shape):
    x = ib.zeros(shape, dtype=ib.int32, device=device)
    recurrence(x)
    assert_same_bits(x, np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape))


@pytest.mark.parametrize("shape", [(2, 9), (3, 3), (19, 67), (530, 515)])
def test_a_stencil_leaves_the_border_alone(device, shape):
    u = mixed_magnitudes(np.random.default_rng(1), shape)
    expected = np.full(shape, 7, np.float32)
    expected[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) * np.float32(0.25)
    for source in (ib.asarray(u, device=device), ib.asarray(u.T[::-1], device=device)[::-1].T):
        out = ib.full(shape, 7.0, device=device)
        stencil(source, out)
        assert_same_bits(out, expected)


def test_indices_that_wrap_clamp_and_gather(device):
    @ib.kernel
    def edges(x, order, out):
        n = len(x)
        for i in range(n):
            near = x[(i + 1) % n] + x[(i - 1) % n] + x[max(i - 2, 0)] + x[min(i + 3, n - 1)]
            out[order[i]] = near + x[n - 1 - i] + x[i // 2] + x[-1] + (x[i - 1] if i > 0 else 0) + x[i * 7 % n]

    for size in (1, 2, 16, 100, 333):
        rng = np.random.default_rng(size)
        agree(edges, device, mixed_magnitudes(rng, size), rng.permutation(size), np.zeros(size, np.float32))


def test_lanes_part_ways_in_loops_and_branches(device):
    def collatz_steps(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    def sign_of(v):
        if v < 0:
            return -1
        if v > 0:
            return 1
        return 0

    @ib.kernel
    def tangle(x, out):
        for i in range(len(x)):
            if i % 7 == 3:
                continue
            total = 0
            for j in range(i % 5, x[i] % 11, 2):
                if j == 6:
                    break
                if (i + j) % 3 == 0 or (j > 2 and x[j] > 20):
                    continue
                total += j * sign_of(x[j] - 30)
            if 10 < x[i] <= 40:
                kind, total = 1, total * 2
            else:
                kind = 2
            for j in range(x[i] % 4, -1, -1):
                out[i][2] += j
            out[i, 0], out[i, 1] = total + kind, collatz_steps(x[i])

    agree(tangle, device, np.random.default_rng(2).integers(1, 60, 203), np.zeros((203, 3), np.int64))


@pytest.mark.parametrize("bounds", [(3, 50, 1), (3, 50, 7), (49, 2, -3), (5, 5, 1), (9, 2, 1), (2, 9, -1)])
def test_ranges_follow_pythons(device, bounds):
    @ib.kernel
    def mark(out, start, stop, step):
        for i in range(start, stop, step):
            for j in range(start, stop, step):
                out[i] += i * j + 1

    agree(mark, device, np.zeros(50, np.int64), *bounds)


def test_code_between_the_loops_runs_once_and_in_order(device):
    @ib.kernel
    def phases(x, counts, out):
        first = x[0]
        n = 0
        while n < len(counts) and counts[n] > 0:
            n += 1
        for i in range(counts[n - 1]):
            x[i] = x[i] - first
        if n > 1:
            for i in range(1, len(x)):
                x[i] += x[i - 1]
        for i in range(len(out)):
            out[i] = x[len(x) - 1 - i] * n

    agree(phases, device, np.arange(5, 45, dtype=np.int32), np.array([4, 9, 30, 0, 2]), np.zeros(33, np.int32))


@ib.kernel
def totals(x):
    total, low, high, positives = 0.0, math.inf, -math.inf, 0
    for i, j in ib.grid(x.shape):
        total += x[i, j]
        low = min(low, x[i, j])
        high = ib.maximum(x[i, j], high)
        if x[i, j] > 0:
            positives += 1
    return total, low, high, positives


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (3, 85), (1, 257), (2049, 1), (70, 301), (601, 499)])
@pytest.mark.exhaustive_on_opencl
def test_a_reduction_follows_the_tree(device, shape, dtype):
    x = mixed_magnitudes(np.random.default_rng(3), shape, dtype)
    expected = (reference.tree_sum(x.ravel()), x.min(), x.max(), np.int64((x > 0).sum()))
    for actual, wanted in zip(totals(ib.asarray(x, device=device)), expected, strict=True):
        assert_same_bits(actual, wanted)


def test_a_reduction_over_nothing_keeps_its_start(device):
    assert [each.item() for each in totals(ib.zeros((0, 3), device=device))] == [0, math.inf, -math.inf, 0]


def test_an_iterations_own_terms_are_one_leaf_and_later_loops_see_the_total(device):
    @ib.kernel
    def normalise(x):
        out = ib.empty_like(x)
        total = 1.0
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                total -= x[i, j]
        for i, j in ib.grid(x.shape):
            out[i, j] = x[i, j] / total
        return out

    x = mixed_magnitudes(np.random.default_rng(4), (777, 5))
    total = np.float32(1) + reference.tree_sum(np.cumsum(-x, axis=1)[:, -1])
    assert_same_bits(normalise(ib.asarray(x, device=device)), x / total)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits_and_computes_as_arrays_do(device, dtype):
    @ib.kernel
    def mix(x, order, scale, kept, mixed):
        for i in range(len(x)):
            v = x[i]
            if order[i] % 2 == 0:
                v = x[order[i]]
            kept[i] = v
            mixed[i] = v * x[i] + x[0] * scale

    rng = np.random.default_rng(5)
    data, order = random_values(rng, 150, dtype), rng.permutation(150)
    x = ib.asarray(data, device=device)
    scale = True if dtype.kind == "b" else 3 if dtype.kind in "iu" else 0.1
    kept, mixed = ib.empty_like(x), ib.empty_like(x)
    mix(x, ib.asarray(order, device=device), scale, kept, mixed)
    assert_same_bits(kept, np.where(order % 2 == 0, data[order], data))
    assert_same_bits(mixed, kept * x + x[0] * scale)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("dtype", [FLOATS[1], FLOATS[2], COMPLEX[0]], ids=str)
def test_the_math_is_the_librarys(device, dtype):
    def formula(x, y):
        return ib.where(abs(x) > 1, ib.sin(x) * ib.exp(-y), ib.sqrt(x) / y**2)

    @ib.kernel
    def each(f, x, y, out):
        for i in range(len(x)):
            out[i] = f(x[i], y[i])

    x, y = (ib.asarray(random_values(np.random.default_rng(seed), 200, dtype), device=device) for seed in (6, 7))
    out = ib.empty_like(x)
    each(formula, x, y, out)
    assert_same_bits(out, formula(x, y))


def test_pythons_own_functions_are_the_librarys(device):
    @ib.kernel
    def builtins(x, out):
        for i in range(len(x)):
            out[i, 0] = math.tanh(x[i]) + math.sqrt(2) * float(i)
            out[i, 1] = ib.nn.gelu(ib.clip(x[i], -1, 2), approximate="tanh") + int(x[i]) + math.floor(x[i])

    x, out = ib.linspace(-9, 9, 50, device=device), ib.empty((50, 2), device=device)
    builtins(x, out)
    assert_same_bits(out[:, 0], ib.tanh(x) + math.sqrt(2) * ib.arange(50.0, device=device))
    assert_same_bits(out[:, 1], ib.nn.gelu(ib.clip(x, -1, 2), approximate="tanh") + ib.trunc(x) + ib.floor(x))


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize(
    ("draw", "settings"),
    [
        (ib.random.bits, {"dtype": ib.uint64}),
        (ib.random.normal, {"dtype": ib.float32}),
        (ib.random.uniform, {"dtype": ib.bfloat16, "low": -3.1, "high": 0.0}),
        (ib.random.uniform, {"dtype": ib.float64, "low": 0.0, "high": 1.0}),
        (ib.random.integers, {"dtype": ib.int16, "low": -5, "high": 900}),
    ],
)
def test_random_numbers_equal_the_arrays(device, draw, settings):
    dtype, low, high = (settings.get(name) for name in ("dtype", "low", "high"))

    @ib.kernel
    def fill(key, out):
        _, child = ib.random.split(key)
        for i in range(len(out)):
            if low is None:
                out[i] = draw(child, offset=i + 5, dtype=dtype)
            else:
                out[i] = draw(child, low=low, high=high, offset=i + 5, dtype=dtype)

    key, out = ib.random.key(8, device=device), ib.empty(300, dtype=dtype, device=device)
    fill(key, out)
    assert_same_bits(out, draw(ib.random.split(key)[1], shape=300, offset=5, **settings))


def test_arrays_stay_values(device):
    @ib.kernel
    def shift(x, out):
        for i in range(1, len(x)):
            out[i] = x[i - 1]

    x = ib.arange(100, device=device) * 2
    ib.eval(x)
    view, pending, same, host = x[:3], x + 1, x, np.asarray(x)
    shift(x, x)
    assert (view.tolist(), pending[:3].tolist(), host[:3].tolist()) == ([0, 2, 4], [1, 3, 5], [0, 2, 4])
    assert same.tolist() == [0, *range(0, 198, 2)]
    spread = ib.broadcast_to(ib.asarray(5, device=device), 4)
    shift(x[:4], spread)
    assert spread.tolist() == [5, 0, 0, 2]


def test_an_array_that_nobody_else_holds_is_updated_in_place(compiled_device):
    u, v = (ib.asarray(np.ones((64, 64), np.float32), device=compiled_device) for _ in range(2))
    stencil(u, v)
    ib.eval(v)
    before = ib.stats()
    for _ in range(5):
        stencil(v, u)
        u, v = v, u
    ib.eval(u, v)
    assert (ib.stats().allocated_bytes, ib.stats().launches) == (before.allocated_bytes, before.launches + 5)


def test_an_array_that_is_all_overwritten_is_not_filled_first(compiled_device):
    x = ib.asarray(np.ones(64, np.float32), device=compiled_device)
    before = ib.stats().launches
    out = ib.zeros_like(x)
    walk(x, 2, out)
    ib.eval(out)
    assert ib.stats().launches == before + 1
    longer = ib.full(65, 3.0, device=compiled_device)
    walk(x, 2, longer)
    assert longer[-1].item() == 3


def test_sizes_and_scalars_share_a_compiled_kernel(compiled_device):
    def built():
        return ib.stats().compiles + ib.stats().cache_hits

    def run(size, steps, dtype):
        x = ib.asarray(np.ones(size, dtype), device=compiled_device)
        out = ib.empty_like(x)
        kernel(x, steps=steps, out=out)
        ib.eval(out)

    kernel = ib.kernel(walk.__wrapped__)
    run(10, 3, np.float32)
    before = built()
    run(177, 9, np.float32)
    assert built() == before
    run(10, 3, np.float64)
    assert built() == before + 1


def test_constants_are_compiled_in_and_never_stale(device):
    @ib.kernel
    def powers(count: ib.Static, dtype, out):
        for i in range(len(out)):
            for k in ib.unrolled(range(count)):
                out[i, k] = ib.astype(i * factor, dtype) ** k

    for factor, count in ((2, 3), (3, 3), (3, 2)):
        out = ib.zeros((4, 3), dtype=ib.int32, device=device)
        powers(count, ib_dtype(np.int32), out)
        assert out[3].tolist() == [(3 * factor) ** k if k < count else 0 for k in range(3)]


def test_threads_share_a_kernel(compiled_device):
    def run(number):
        results[number] = totals(ib.full((50, 20), float(number), device=compiled_device))[0].item()

    results = [None] * 4
    threads = [threading.Thread(target=run, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [0, 1000, 2000, 3000]


def test_a_name_never_becomes_code():
    def function(x):
        x[0] = 1

    function.__name__ = 'é(); } /* "\n'
    x = ib.zeros(1)
    ib.kernel(function)(x)
    assert x.tolist() == [1]
