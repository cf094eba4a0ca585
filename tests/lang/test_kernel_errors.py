import inspect

import numpy as np
import pytest

import isobit as ib


@ib.kernel
def lookup(table, keys, out):
    for i in range(len(keys)):
        out[i] = table[1, keys[i]]


@pytest.mark.parametrize("bad", [10, -1, 2**31, 2**32 + 1, -(2**40)])
def test_an_index_out_of_range_changes_nothing(device, bad):
    table, keys = ib.ones((2, 10), device=device), np.arange(500) % 10
    out = ib.asarray(np.full(500, 7, np.float32), device=device)
    keys[333] = bad
    with pytest.raises(
        IndexError, match=rf"(?s)index {bad} is out of range for axis 1 of table, .* size 10.*keys\[i\]"
    ):
        lookup(table, ib.asarray(keys, device=device), out)
    assert set(out.tolist()) == {7}
    lookup(table, ib.arange(10, device=device), out)
    assert out[9:11].tolist() == [1, 7]


def test_a_store_past_a_view_does_not_reach_the_rest_of_its_buffer(device):
    @ib.kernel
    def poke(x, at):
        x[0] = 1
        for i in range(1):
            x[at + i] = 1

    whole = ib.asarray(np.zeros(64, np.float32), device=device)
    part = whole[:5]
    with pytest.raises(IndexError, match="index 8 "):
        poke(part, 8)
    with pytest.raises(IndexError, match="or beyond"):
        poke(part, 2**63 - 1)
    with pytest.raises(IndexError, match="size 0"):
        poke(whole[:0], 0)
    assert not any(whole.tolist() + part.tolist())


def test_a_search_that_runs_off_the_end_stops(device):
    @ib.kernel
    def search(x, out):
        for k in range(len(out)):
            i = k
            while x[i] == 0:
                i += 1
            out[k] = i

    with pytest.raises(IndexError, match="index 50 "):
        search(ib.zeros(50, device=device), ib.zeros(20, device=device))


def test_indices_that_sizes_and_conditions_bound_need_no_check():
    @ib.kernel
    def guarded(x, bytes_, table, out):
        n = len(x)
        for i in range(n):
            if i == 0:
                continue
            right = x[i + 1] if i + 1 < n else 0
            if 1 < i < n - 2 and x[i - 2] > 0:
                right = x[i + 2]
            out[i] = x[i - 1] + right + x[(i + 9) % n] + table[bytes_[i]]

    x, bytes_ = ib.zeros(99), ib.zeros(99, dtype=ib.uint8)
    assert "global u64" not in guarded.source("ir", x, bytes_, ib.zeros(256), x)
    assert "global u64" in guarded.source("ir", x, bytes_, ib.zeros(255), x)


def widens(x):
    for i in range(len(x)):
        count = 0
        for _ in range(3):
            count = count + x[i]  # here


def changes_in_a_line(x):
    for i in range(len(x)):
        v = i
        v = x[i]  # here
        x[i] = v


def changes_in_a_branch(x):
    for i in range(len(x)):
        v = 1
        if x[i] > 0:
            v = 1.5  # here
        x[i] = v


def differs_by_branch(x):
    for i in range(len(x)):
        if x[i] > 0:  # here
            v = i
            x[i] = 0
        else:
            v = x[i]
        x[i] = v


def leaks(x):
    for i in range(len(x)):
        v = x[i]
    x[0] = v  # here


def half_sets(x):
    if x[0] > 0:
        v = 1
    x[0] = v  # here


def indexes_by_float(x):
    x[x[0]] = 1  # here


def indexes_twice(x):
    x[0, 0] = 1  # here


def draws_from_nothing(x):
    x[0] = ib.random.integers(ib.astype(1, ib.uint64), 5, 5, offset=0)  # here


def draws_from_a_point(x):
    x[0] = ib.random.uniform(ib.astype(1, ib.uint64), low=1, high=1, offset=0)  # here


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (widens, TypeError, "count holds int64 and cannot become float32"),
        (changes_in_a_line, TypeError, "v holds int64 and cannot become float32"),
        (changes_in_a_branch, TypeError, "v holds int64 and cannot become float32"),
        (differs_by_branch, TypeError, "v holds int64 and cannot become float32"),
        (leaks, NameError, "v is set in a loop"),
        (half_sets, NameError, "only one branch"),
        (indexes_by_float, TypeError, "integers, not float32"),
        (indexes_twice, IndexError, "x has 1 axes"),
        (draws_from_nothing, ValueError, "no integer lies in"),
        (draws_from_a_point, ValueError, "no range"),
    ],
)
def test_an_error_shows_the_users_line(function, kind, message):
    lines, first = inspect.getsourcelines(function)
    offset, line = next((offset, line) for offset, line in enumerate(lines) if "# here" in line)
    with pytest.raises(kind, match=message) as caught:
        ib.kernel(function)(ib.zeros(8))
    assert f"test_kernel_errors.py, line {first + offset}: {line.strip()}" in str(caught.value)


def test_bad_arguments_are_named():
    @ib.kernel
    def both(a, b, value):
        a[0] = value
        b[0] = value

    x = ib.zeros(1, dtype=ib.int8)
    with pytest.raises(TypeError, match="b cannot be a ndarray"):
        both(x, np.zeros(1), 1)
    with pytest.raises(TypeError, match="value"):
        both(x, x)
    with pytest.raises(ValueError, match="both a and b"):
        both(x, x, 1)
    with pytest.raises(ib.DeviceError, match="cpu and interp"):
        both(x, ib.zeros(1, device="interp"), 1)
    with pytest.raises(OverflowError, match="300"):
        both(x, x + 1, 300)
    assert x.tolist() == [0]


def test_a_function_with_no_source_is_refused():
    with pytest.raises(ValueError, match="cannot find the source"):
        ib.kernel(eval("lambda x: x"))


def test_the_language_works_only_in_a_kernel():
    with pytest.raises(ValueError, match="only in the body of a kernel"):
        ib.tile.arange(4)
    with pytest.raises(TypeError, match=r"inside an @isobit\.kernel"):
        list(ib.grid(2, 2))


def test_limits_are_refused():
    @ib.kernel
    def long(x):
        for k in ib.unrolled(range(4000)):
            x[k] = x[k] + k

    @ib.kernel
    def vast(x, n):
        for i, j in ib.grid(n, n):
            x[0] = i + j

    with pytest.raises(ValueError, match="10000 statements"):
        long(ib.zeros(4000))
    with pytest.raises(ValueError, match=r"2\^56"):
        vast(ib.zeros(1), 2**40)
