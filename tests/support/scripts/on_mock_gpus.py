"""Checks that test_mock_gpus.py runs in a process of its own, on the devices of tests/mocks."""

import ctypes
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import assert_same_bits, mixed_magnitudes
from support.sources import compiled

import isobit as ib
from isobit import tile

DATA = mixed_magnitudes(np.random.default_rng(0), (300, 300))


def metal_count(what):
    return getattr(ctypes.CDLL(os.environ["ISOBIT_METAL_LIBRARY"]), f"mock_{what}")()


def copies_between_any_two(names):
    for first, second in itertools.permutations(names, 2):
        moved = (ib.asarray(DATA, device=first) * 2).T.to_device(second)
        assert moved.device == second
        assert_same_bits(moved + 1, DATA.T * 2 + 1, (first, second))
    with pytest.raises(ib.DeviceError, match=f"on {names[0]} and {names[1]}"):
        ib.zeros(1, device=names[0]) + ib.zeros(1, device=names[1])


def streams_and_threads(device):
    first, second = ib.Stream(device), ib.Stream(device)
    x, expected = ib.asarray(DATA[:9], device=device), DATA[:9]
    for step in range(150):
        with ib.options(stream=first):
            y = x * 0.5
        with ib.options(stream=second):
            x = y + step
        del y
        ib.eval(x)
        expected = expected * np.float32(0.5) + step
    del first, second
    assert_same_bits(x, expected)

    def work(number):
        with ib.options(stream=ib.Stream(device)):
            return [np.asarray(x + number) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for number, results in enumerate(pool.map(work, range(8))):
            for result in results:
                assert_same_bits(result, expected + number)


def limits_change_no_bit(device):
    def results(name):
        x = ib.asarray(DATA, device=name)
        row = ib.reshape(x, (-1,))[::-40]
        return [x + x.T, ib.sum(x, axis=0), ib.sum(x, axis=1), ib.sum(x), row[row > 1], ib.nn.softmax(x)]

    for actual, expected in zip(results(device), results("interp"), strict=True):
        assert_same_bits(actual, expected)


def too_many_threads_are_refused(device):
    @ib.kernel
    def wide(x):
        for _ in tile.programs(1, warps=8):
            tile.store(x, (0,), tile.full(256, 1.0, x.dtype))

    x = ib.zeros(256, device=device)
    with pytest.raises(ib.DeviceError, match=f"has 256 threads a program, and {device} allows it 64; use fewer warps"):
        wide(x)
    assert not ib.any(x)


def memory_runs_out(device):
    with pytest.raises(MemoryError, match=f"out of memory on {device}"):
        ib.eval(ib.zeros(2**31, device=device) + 1)
    assert (ib.ones(3, device=device) + 1).tolist() == [2, 2, 2]


def old_kernels_are_unloaded(device):
    x = ib.zeros(2, dtype=ib.int32, device=device)
    step = compiled("def step(x):\n    for i in range(2):\n        x[i] += 1", "<step>")["step"]
    for _ in range(2100):
        ib.kernel(step)(x)
    assert x.tolist() == [2100, 2100]


def a_crash_is_an_error_and_stays_one(device):
    x = ib.asarray(DATA, device=device)
    with ib.options(stream=ib.Stream(device)):
        y = x + 1
    for lost in (y * 2, y, y + x):
        with pytest.raises(ib.DeviceError, match=r"illegal memory access|Address Fault"):
            np.asarray(lost)
    assert ib.ones(1, device="cpu").item() == 1


def metal_batches_and_frees():
    def work():
        with ib.options(fusion=False, stream=ib.Stream("metal")), ib.profile() as unused:
            ib.eval(x + 1)
        assert unused.kernels

    x = y = ib.asarray(DATA[0], device="metal")
    for _ in range(100):
        y = y + 1
    before = metal_count("commits")
    with ib.options(fusion=False):
        ib.eval(y)
    assert metal_count("commits") - before == 4, "eval starts all the work, 32 launches to a command buffer"

    # An array keeps the last 32 streams that read it.
    for _ in range(40):
        work()
    before = metal_count("live_objects")
    for _ in range(100):
        work()
    assert metal_count("live_objects") == before


def metal_buffers_are_limited():
    arrays = [ib.asarray(DATA[number], device="metal") for number in range(40)]
    assert_same_bits(sum(arrays[1:], arrays[0]), sum(DATA[1:40], DATA[0]))

    def results(device):
        rows = [ib.asarray(np.resize(DATA[number], 70_001), device=device) for number in range(26)]
        totals = [ib.argmax(sum(rows[first + 1 : first + 7], rows[first])) for first in range(0, 26, 7)]
        ib.eval(*totals)
        return [total.item() for total in totals]

    assert results("metal") == results("interp")

    def adder(count):
        names = [f"x{number}" for number in range(count)]
        body = " + ".join(f"{name}[i]" for name in names)
        source = f"def add({', '.join(names)}):\n    for i in range(9):\n        x0[i] = {body}\n"
        return ib.kernel(compiled(source, f"<add {count}>")["add"])

    ones = [ib.ones(9, device="metal") for _ in range(31)]
    with pytest.raises(ib.DeviceError, match="add: needs 31 buffers, and metal allows a kernel 30; split it"):
        adder(31)(*ones)
    adder(30)(*ones[:30])
    assert ones[0].tolist() == [30] * 9


def metal_has_no_float64(folder):
    ib.set_default_device("metal")
    x, key = ib.asarray(DATA[0]), ib.random.key(0)
    np.save(f"{folder}/wide.npy", np.zeros(3))

    @ib.kernel
    def makes(x):
        return ib.zeros(3, dtype=ib.float64)

    for op, call in [
        ("asarray", lambda: ib.asarray(np.zeros(3))),
        ("asarray", lambda: ib.asarray([1.0], dtype=ib.float64)),
        ("asarray", lambda: ib.asarray(DATA, dtype=ib.complex128)),
        ("zeros", lambda: ib.zeros(0, dtype=ib.float64)),
        ("full_like", lambda: ib.full_like(x, 1, dtype=ib.complex128)),
        ("arange", lambda: ib.arange(3, dtype=ib.float64)),
        ("linspace", lambda: ib.linspace(0, 1, 3, dtype=ib.float64)),
        ("eye", lambda: ib.eye(3, dtype=ib.float64)),
        ("astype", lambda: ib.astype(x, ib.float64)),
        ("view", lambda: x.view(ib.float64)),
        ("to_device", lambda: ib.zeros(3, dtype=ib.float64, device="cpu").to_device("metal")),
        ("load", lambda: ib.load(f"{folder}/wide.npy")),
        ("normal", lambda: ib.random.normal(key, (3,), dtype=ib.float64)),
        ("uniform", lambda: ib.random.uniform(key, (3,), dtype=ib.float64)),
        ("makes", lambda: makes(x)),
        *(
            (function.__name__, lambda function=function: function(x, dtype=ib.float64))
            for function in (ib.sum, ib.max, ib.mean, ib.var, ib.vector_norm, ib.cumulative_sum)
        ),
    ]:
        with pytest.raises(TypeError, match=f"^{op}: metal has no (float64; use float32|complex128; use complex64)"):
            call()

    @ib.kernel
    def ramp(x):
        for i in range(x.shape[0]):
            t = 0.0
            for _ in range(i):
                t += 0.1
            x[i] = t

    with pytest.raises(TypeError, match="ramp: computes in float64, which the device lacks"):
        ramp(x)
    assert_same_bits(x, DATA[0])

    # Integers meet floats exactly without it.
    seconds = ib.asarray([2**40, 2**40 + 2])
    assert (seconds > 2**40 + 0.5).tolist() == (seconds > ib.asarray(2.0**40)).tolist() == [False, True]
    assert (ib.searchsorted(seconds, 2**40 + 0.5).item(), ib.std(seconds).item()) == (1, 1)
    with pytest.raises(TypeError, match="multiply: metal has no float64"):
        seconds * np.float64(0.5)

    # What only passes through float64 works.
    wide = DATA[0].astype(np.float64) / 3
    assert_same_bits(ib.asarray(wide, dtype=ib.float32), wide.astype(np.float32))
    assert_same_bits(ib.astype(x, ib.float64, device="cpu"), DATA[0].astype(np.float64))
    assert_same_bits(ib.linspace(0, 1j, 7), ib.linspace(0, 1j, 7, device="cpu"))
    x[:2] = wide[:2]
    assert_same_bits(x[:2], wide[:2].astype(np.float32))
    with pytest.raises(IndexError, match="-301 is out of range"):
        x[ib.asarray([1, -301, 400])].tolist()


@ib.kernel
def product(a, b, threads, layout):
    out = ib.empty((a.shape[0], b.shape[1]), dtype=a.dtype)
    rows, columns = layout.shape
    for _ in tile.programs(1, warps=threads[0], warp_size=threads[1]):
        sums = tile.zeros((rows, columns), a.dtype, layout=layout)
        for k in range(0, a.shape[1], 16):
            sums = tile.dot(tile.load(a, (0, k), (rows, 16)), tile.load(b, (k, 0), (16, columns)), sums)
        tile.store(out, (0, 0), sums)
    return out


def wrong_matrix_instructions_are_not_used():
    def on(device):
        a, b = ib.asarray(DATA[:32, :48], device=device), ib.asarray(DATA[:48, :32], device=device)
        return product(a, b, (1, 64), tile.mfma((32, 32), (1, 1)))

    for device in ("hip", "hip:1"):
        assert_same_bits(on(device), on("interp"))


def matmul_uses_matrix_instructions():
    for dtype in (ib.float32, ib.float64):
        on_gpu, plain = (ib.asarray(np.resize(DATA, (1024, 20)), dtype=dtype, device=d) for d in ("hip", "cpu"))
        ib.eval(on_gpu)
        assert "mma mfma" in ib.explain(on_gpu @ on_gpu.T).kernels[0].source("ir")
        assert_same_bits(on_gpu @ on_gpu.T, plain @ plain.T)
