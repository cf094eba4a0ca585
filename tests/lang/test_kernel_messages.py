"""A kernel prints and fails as its loops do in order, however they run."""

import contextlib
import dataclasses
import io
import re

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.slow_on_opencl


def outcome(function, *arguments):
    """What a call prints, and the first line of what it raises."""
    with contextlib.redirect_stdout(io.StringIO()) as text:
        try:
            function(*arguments)
        except (AssertionError, ValueError) as error:
            return text.getvalue(), type(error), str(error).splitlines()[0]
    return text.getvalue(), None, None


def independent(cells, x, bad):
    print("start", len(x))
    for i in range(len(cells)):
        for k in range(cells[i] % 3):
            print(i, k, x[i], sep=",", end=";")
        x[i] += 1
        assert i < bad or i % 7, f"cell {cells[i]} at {i:04d}"
        if i > bad + 1:
            raise ValueError(i)
    print("end")


def only_asserts(cells, x, bad):
    for i in range(len(cells)):
        x[i] += 1
        assert i <= bad, f"early {i}"
        assert i != bad, f"late {x[i]}"


def logged(cells, x, bad):
    for i in range(len(cells)):
        if cells[i] % 2:
            x[cells[i]] += i
            print(i)
        assert i < bad, i


def counted(cells, x, bad):
    for i in range(len(cells)):
        slot = x[cells[i] % 5]
        x[cells[i] % 5] += 1
        assert i < bad or slot < 3, f"{i} {slot}"


def checked(cells, x, bad):
    for i in range(len(cells)):
        v = x[cells[i]]
        for _ in range(30):
            v = (v * 5 + 1) % 1009
        x[cells[i]] = v
        assert i < bad, f"{v}"


def serial(cells, x, bad):
    for i in range(1, len(cells)):
        x[i] += x[i - 1]
        print(x[i])
        assert i < bad, "too far"


def expanded(cells, x, bad):
    for t in range(3):
        total = 0
        for i in range(len(cells)):
            x[i] += t
            total += x[i]
            assert i < bad or t < 2, f"{t} {i} {x[i]}"
        if t != 1:
            print(f"step {t}: {total:,}")


@pytest.mark.parametrize("function", [independent, only_asserts, logged, counted, checked, serial, expanded])
@pytest.mark.exhaustive_on_opencl
def test_messages_come_in_the_order_of_the_iterations(device, function):
    size = 150 if device.name.startswith("interp") else 9000
    cells, kernel = np.random.default_rng(0).permutation(size), ib.kernel(function)
    for bad in (size + 9, size // 2 + 3):
        x, own = np.arange(size), ib.arange(size, device=device)
        expected = outcome(function, cells, x, bad)
        assert outcome(kernel, ib.asarray(cells, device=device), own, bad) == expected
        assert (expected[1] is None) == (bad > size)
        assert_same_bits(own, x if bad > size else np.arange(size))


def test_a_loop_with_an_assertion_is_one_parallel_launch(device):
    @ib.kernel
    def roots(x, out):
        assert x.shape == out.shape
        for i in range(len(x)):
            assert x[i] >= 0, f"x[{i}] is {x[i]}"
            out[i] = ib.sqrt(x[i])

    x, out = ib.asarray(np.arange(300, dtype=np.float32), device=device), ib.empty(300, device=device)
    with ib.profile() as profile:
        roots(x, out)
    assert [each.count for each in profile.kernels if each.name == "roots"] == [1]
    assert "  parallel" in roots.explain(x, out)
    with pytest.raises(AssertionError, match=r"^x\[0\] is -0\.1\n  at .*messages.py, line \d+: assert x\[i\] >= 0"):
        roots(x - 0.1, out)
    with pytest.raises(AssertionError, match=r"assert x\.shape == out\.shape"):
        roots(x[1:], out)


@ib.kernel
def logarithms(x, steps):
    for i in range(len(x)):
        n, count = x[i], 0
        while n != 1:
            n, count = n >> 1, count + 1
        assert count < 4, i
        steps[i] = count


def test_an_iteration_after_a_failure_cannot_hang(device):
    with pytest.raises(AssertionError, match=r"^1\n"):
        logarithms(ib.asarray([6, 27, 0], device=device), ib.zeros(3, device=device))


def test_an_iteration_that_is_only_long_finishes():
    @ib.kernel
    def counts(x):
        for i in range(len(x)):
            n = 0
            while n < x[i]:
                n += 1
            assert n > 0
            x[i] = n + 1

    x = ib.asarray([3, 5000], device="interp")
    counts(x)
    assert x.tolist() == [4, 5001]


def test_the_first_fault_wins_whether_it_is_an_index_or_an_assertion(device, capsys):
    @ib.kernel
    def gathers(keys, x):
        for i in range(len(keys)):
            print(i, end=" ")
            assert keys[i] >= 0, "negative"
            x[i] = x[keys[i]]

    x = ib.zeros(4, device=device)
    with pytest.raises(AssertionError, match="negative"):
        gathers(ib.asarray([0, -1, 9, 1], device=device), x)
    with pytest.raises(IndexError, match="index 9 "):
        gathers(ib.asarray([0, 1, 9, -1], device=device), x)
    assert capsys.readouterr().out == "0 1 0 1 2 "


def test_programs_print_and_assert_once_each(device):
    @ib.kernel
    def doubles(x):
        for p in tile.programs(len(x) // 64, warps=2):
            block = tile.load(x, p * 64, 64)
            print(p, tile.sum(block))
            assert tile.max(block) < 150, f"block {p}"
            tile.store(x, p * 64, block * 2)

    assert outcome(doubles, ib.arange(256, device=device)) == ("0 2016\n1 6112\n2 10208\n", AssertionError, "block 2")


@dataclasses.dataclass
class Point:
    x: float
    tags: tuple


def test_the_text_of_each_kind_of_value(device, capsys):
    @ib.kernel
    def shows(x, n, z, small, dt):
        v = x[0]
        print(v, -v * 1e30, v / 0, v > 0, n[0], z[0], small[0], dt, x.dtype, x.shape)
        print(f"{v:.3e} {v:6}|{n[0]:#x} {v=} {v:{len(x) + 6}.{2}f}", "%d%%" % len(x), "{} {a:.1f}".format(v, a=dt))  # noqa: UP031, UP032
        print(Point(v, (1, "a")), "up" if v > 0 else "down", "v is " + str(v))

    values = (np.float32([0.1]), np.uint64([2**64 - 1]), np.complex64([0.1 - 2j]), np.int8([-3]))
    shows(*(ib.asarray(each, device=device) for each in values), 1 / 3)
    assert re.sub(r"\S*float32", "float32", capsys.readouterr().out).splitlines() == [
        "0.1 -1e+29 inf True 18446744073709551615 (0.1-2j) -3 0.3333333333333333 float32 (1,)",
        "1.000e-01    0.1|0xffffffffffffffff v=0.1    0.10 1% 0.1 0.3",
        "Point(x=0.1, tags=(1, 'a')) up v is 0.1",
    ]


def test_vectors_print_as_arrays_do(capsys):
    @ib.kernel
    def shows(x):
        for row in x:
            print(row, f"{row / 3:.2f}")

    shows(x := ib.asarray([[1.5, 2.0], [3.0, -4.0]]))
    assert capsys.readouterr().out == f"{x[0]} [0.50 0.67]\n{x[1]} [1.00 -1.33]\n"


def test_a_bad_format_is_refused_before_anything_runs():
    with pytest.raises(ValueError, match=r"(?s)format code 'd'.*print\(f"):
        ib.kernel(lambda x: x[0] > 0 and print(f"{x[0]:d}"))(ib.zeros(1))


def checked_root(value):
    if value >= 0:
        return ib.sqrt(value)
    raise ArithmeticError(f"no root of {value}")


def test_a_helper_raises():
    kernel = ib.kernel(lambda x: checked_root(x[0]) if x[1] > 0 else checked_root(-1.0))
    assert kernel(ib.asarray([4.0, 1.0])).item() == 2
    for x, value in (([-4.0, 1.0], "-4.0"), ([4.0, 0.0], "-1.0")):
        with pytest.raises(ArithmeticError, match=f"no root of {value}\n.*raise ArithmeticError"):
            kernel(ib.asarray(x))


def test_a_compiled_function_takes_only_the_messages_that_cannot_come():
    @ib.kernel
    def scales(x, is_loud):
        assert len(x) > 1
        if is_loud:
            print(x[0])
        for i in range(len(x)):
            x[i] *= 2

    x, compiled = ib.ones(2), ib.compile(lambda x, is_loud: scales(x, is_loud))
    for _ in range(3):
        compiled(x, False)
    with pytest.raises(TypeError, match="the kernel scales prints, or asserts"):
        compiled(x, True)
    assert x.tolist() == [8, 8]
