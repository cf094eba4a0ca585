import platform
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles.reference import tree_sum
from support.arrays import assert_same_bits, mixed_magnitudes
from support.processes import mock_gpus, run_python

import isobit as ib

DATA = mixed_magnitudes(np.random.default_rng(0), (300, 1000))


def test_devices_have_names():
    assert {"cpu", "interp"} <= set(ib.devices())
    assert ib.Device("cpu:0") == ib.Device("cpu") == "cpu" != ib.Device("interp")
    ib.set_default_device("interp")
    assert ib.zeros(1).device == ib.default_device() == "interp"
    run_python("assert ib.zeros(1).device == 'interp'", ISOBIT_DEVICE="interp")


def test_an_empty_launch_is_skipped(device):
    before = ib.stats().launches
    x = ib.asarray(DATA, device=device)[:0]
    assert np.asarray(ib.exp(x) + ib.sum(x, axis=1, keepdims=True)).shape == (0, 1000)
    assert ib.stats().launches == before


def test_work_passes_between_streams(device):
    first, second = ib.Stream(device), ib.Stream(device)
    assert first.device == device
    x, expected = ib.asarray(DATA, device=device), DATA
    for step in range(20):
        with ib.options(stream=first):
            y = x * 0.5
        with ib.options(stream=second):
            x = y + step
        assert len(ib.explain(x).kernels) == 2
        del y
        ib.eval(x)
        expected = expected * np.float32(0.5) + step
    second.synchronize()
    assert_same_bits(x, expected)


def test_work_in_flight_on_another_stream_holds_a_buffer(compiled_device):
    x = ib.asarray(DATA, device=compiled_device)
    with ib.options(stream=ib.Stream(compiled_device)):
        reader = x + 1
        ib.eval(reader)
    x = -x
    before = ib.stats().allocated_bytes
    ib.eval(x)
    # The CPU has finished a kernel when its launch returns.
    assert ib.stats().allocated_bytes - before == (0 if compiled_device == "cpu" else DATA.nbytes)
    assert_same_bits(reader, DATA + 1)
    assert_same_bits(x, -DATA)


def test_threads_share_arrays(device):
    shared = ib.asarray(DATA[:30], device=device) * 2

    def work(number):
        with ib.options(stream=ib.Stream(device)):
            return [np.asarray(ib.sum(shared + number, axis=1)) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        for number, results in enumerate(pool.map(work, range(8))):
            for result in results:
                assert_same_bits(result, tree_sum(DATA[:30] * 2 + number, 1))


def test_only_host_memory_is_read_without_a_copy(device):
    x = ib.asarray(DATA, device=device)
    if device == "cpu" or device.name.startswith("interp"):
        assert_same_bits(np.asarray(x, copy=False), DATA)
    else:
        with pytest.raises(ValueError, match=f"on {device} without a copy"):
            np.asarray(x, copy=False)


def test_options_nest():
    y = ib.exp(ib.asarray(DATA)) + 1
    with ib.options(fusion=False):
        with ib.options(threads=1):
            assert len(ib.explain(y).kernels) == 2
        with ib.options(fusion=True):
            assert len(ib.explain(y).kernels) == 1
        assert len(ib.explain(y).kernels) == 2


def test_the_cpu_compiles_only_what_is_large_or_repeated(tmp_path):
    run_python(
        """
        ib.eval(ib.exp(ib.ones(100)))
        assert ib.stats().compiles == 0
        with ib.options(jit="never"):
            ib.eval(ib.log(ib.ones(10**6)))
        assert ib.stats().compiles == 0
        with ib.options(threads=1):
            ib.eval(ib.log(ib.ones(10**7)))
        assert ib.stats().compiles == 1
        while ib.stats().compiles == 1:
            ib.eval(ib.exp(ib.ones(100)))
        assert ib.stats().compiles == 2
    """,
        ISOBIT_CACHE_DIR=tmp_path,
    )


def test_no_compiler_gives_the_same_bits_and_one_warning(tmp_path):
    process = run_python(
        """
        import pytest
        x = ib.linspace(-5, 5, 10**6)
        print(ib.digest(ib.exp(x)), ib.digest(ib.tanh(x)))
        with ib.options(jit="always"), pytest.raises(ib.DeviceError, match="cannot run .*no-such-cc"):
            ib.eval(x + 1)
    """,
        ISOBIT_CC=tmp_path / "no-such-cc",
    )
    x = ib.linspace(-5, 5, 10**6)
    assert process.stdout.split() == [ib.digest(ib.exp(x)), ib.digest(ib.tanh(x))]
    assert process.stderr.count("warning") == 1


def test_a_compiler_that_contracts_is_not_used(tmp_path):
    compiler = tmp_path / "eager cc"
    compiler.write_text('#!/bin/sh\nexec cc "$@" -ffp-contract=fast\n')
    compiler.chmod(0o700)
    program = """
        x = ib.linspace(-5, 5, 5 * 10**6)
        with ib.options(threads=1):
            print(ib.digest(ib.exp(x) * x + 1), ib.stats().compiles)
    """
    process = run_python(program, ISOBIT_CC=compiler, ISOBIT_CACHE_DIR=tmp_path)
    assert process.stdout.split() == [run_python(program).stdout.split()[0], "0"]
    assert process.stderr.count("warning") == 1
    assert "wrong bits in contraction" in process.stderr


BUSY_THREAD = """
    import os, threading
    def total():
        return ib.sum(ib.arange(10**7)).item()
    def keep_busy():
        while True:
            total()
    expected = total()
    threading.Thread(target=keep_busy, daemon=True).start()
"""


def test_the_cpu_works_after_a_fork_and_exits_cleanly_with_a_busy_thread():
    run_python(
        BUSY_THREAD
        + """
    for _ in range(10):
        if (child := os.fork()) == 0:
            os._exit(total() != expected)
        assert os.waitpid(child, 0)[1] == 0
    """
    )


def test_a_gpu_says_why_it_does_not_work_after_a_fork():
    run_python(
        """
        import os, pytest
        x = ib.asarray([1.0], device="hip")
        if (child := os.fork()) == 0:
            assert ib.release_memory() == 0
            with pytest.raises(ib.DeviceError, match="forked"):
                (x + 1).item()
            with pytest.raises(ib.DeviceError, match="forked"):
                ib.Device("hip:1")
            os._exit("hip" in ib.devices())
        assert os.waitpid(child, 0)[1] == 0
        assert (x + 1).item() == 2
    """,
        **mock_gpus(hip="gfx942,gfx942"),
    )


def test_many_streams_read_one_array(compiled_device):
    x = ib.asarray(DATA[:8], device=compiled_device)
    results = []
    for step in range(100):
        with ib.options(stream=ib.Stream(compiled_device)):
            results.append(x + step)
            ib.eval(results[-1])
    del x
    ib.eval(ib.zeros((8, 1000), device=compiled_device))
    for step, result in enumerate(results):
        assert_same_bits(result, DATA[:8] + step)


RANDOM_PROGRAMS = """
    from fuzz_programs.report import require_no_failure
    require_no_failure(range(200, 220), "cpu", large=0.5)
"""


@pytest.mark.slow
@pytest.mark.parametrize("isa", ["baseline", "avx2"] if platform.machine() == "x86_64" else ["baseline"])
def test_older_instruction_sets(isa):
    run_python(RANDOM_PROGRAMS, ISOBIT_CPU_ISA=isa)


def test_streaming_over_arrays_larger_than_the_caches(compiled_device):
    data = np.random.default_rng(0).standard_normal((3008, 3008), np.float32)
    x = ib.asarray(data, device=compiled_device)
    assert_same_bits(x + x.T, data + data.T)
    assert_same_bits(x[1:] * 2, data[1:] * 2)
    assert_same_bits(x[:, 1:] > 0, data[:, 1:] > 0)
    assert_same_bits(ib.sum(x), tree_sum(data))
    assert_same_bits(ib.sum(x, axis=0), tree_sum(data, 0))


def test_a_small_array_goes_round_the_cores_only_if_its_elements_are_costly():
    x = ib.asarray(np.ones((100, 100), np.float32), device="cpu")

    def groups(y):
        return int(re.search(r"(\d+) groups", str(ib.explain(y)))[1])

    assert groups(x + x) == 1
    assert groups(ib.sigmoid(x) * ib.tanh(x)) > 1
    assert groups(ib.nn.softmax(x)) > 1
