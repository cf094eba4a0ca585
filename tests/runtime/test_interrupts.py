"""Ctrl-C, and exits with work in flight. Work that should stop would take minutes, so no test needs a clock."""

import signal
import textwrap

import pytest
from support.processes import run_python, start_python

PRELUDE = """
    import os, pytest, signal, threading, time
    # A shell's background job inherits a SIGINT that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    time.sleep(0.01)

    def press_soon():
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    def interrupted(work):
        press_soon()
        with pytest.raises(KeyboardInterrupt):
            work()
        # A second one would show here.
        time.sleep(0.01)

    def endless(x):
        return ib.sum(ib.reshape(ib.arange(2**38, device=x.device), (-1, x.size)) // (x + 1))
"""


def run(code, **environment):
    return run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(code), **environment)


@pytest.mark.parametrize("device", ["interp", "interp-warp32", "cpu"])
def test_one_long_launch_stops(device):
    run(
        """
        x = ib.asarray(np.arange(256)) + 1
        total = endless(x)
        for _ in range(2):
            interrupted(total.item)
        assert x.tolist() == list(range(1, 257))
        """,
        ISOBIT_DEVICE=device,
    )


def test_an_op_that_evaluates_while_it_holds_the_gil_stops():
    run("""
        import subprocess
        total = endless(ib.arange(256))
        ib.eval(ib.ones(1))
        subprocess.Popen(["sh", "-c", f"sleep 0.1; kill -INT {os.getpid()}"])
        with pytest.raises(KeyboardInterrupt):
            while True:
                total += 1
        assert ib.sum(ib.arange(5)).item() == 10
    """)


def test_an_interpreted_loop_that_never_ends_stops_and_changes_no_array():
    run(
        '''
        from support.sources import compiled
        source = """def spin(x):
            for i in range(4):
                while x[i] >= 0:
                    x[i] = (x[i] + 1) % 7"""
        x = ib.asarray([1, 2, 3, 4])
        interrupted(lambda: ib.kernel(compiled(source, "<spin>")["spin"])(x))
        assert x.tolist() == [1, 2, 3, 4]
        ''',
        ISOBIT_DEVICE="interp",
    )


def test_updates_in_place_are_made_whole_or_not_at_all(compiled_device):
    run(
        """
        x = ib.zeros(2**20, dtype=ib.int32)
        steps = 0

        def count():
            global x, steps
            while True:
                x, steps = x + 1, steps + 1
                ib.eval(x)

        for _ in range(3):
            interrupted(count)
            assert set(np.asarray(x)[::1000]) == {steps}
        """,
        ISOBIT_DEVICE=compiled_device,
    )


def test_a_signal_between_calls_stops_no_later_one():
    run("""
        x = ib.arange(4)
        ib.eval(x)
        interrupted(lambda: time.sleep(1000))
        assert (x + 1).tolist() == [1, 2, 3, 4]
        interrupted(lambda: time.sleep(1000))
        for _ in range(300):
            x += 1
        assert x.tolist() == [300, 301, 302, 303]
    """)


def test_other_threads_and_a_users_handler_let_the_work_finish():
    run("""
        def total():
            with ib.options(jit="never"):
                return ib.sum(ib.arange(2**18)).item()

        def work_until(is_done):
            while not is_done():
                assert total() == 2**17 * (2**18 - 1)

        from concurrent.futures import ThreadPoolExecutor
        seen = []
        total()
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(work_until, lambda: seen)
            interrupted(other.result)
            seen.append(1)
            other.result()

        signal.signal(signal.SIGINT, lambda *_: seen.clear())
        press_soon()
        work_until(lambda: not seen)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        time.sleep(0.01)
        interrupted(endless(ib.arange(256)).item)
    """)


def test_a_forked_child_stops_too():
    run("""
        if (child := os.fork()) == 0:
            interrupted(endless(ib.arange(256)).item)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def compiler_that(tmp_path, first_does):
    """The environment with a compiler that does something else the first time."""
    compiler = tmp_path / "cc"
    once = f'mkdir "{tmp_path}/once" 2>/dev/null && {{ {first_does}; }}'
    compiler.write_text(f'#!/bin/sh\ncase "$1" in *.c) {once};; esac\nexec cc "$@"\n')
    compiler.chmod(0o700)
    (tmp_path / "temporary").mkdir()
    return {"ISOBIT_CC": compiler, "TMPDIR": tmp_path / "temporary", "ISOBIT_CACHE_DIR": tmp_path / "cache"}


def test_the_compiler_stops_and_is_used_again(tmp_path):
    process = run(
        """
        total = ib.sum(ib.arange(10**8))
        with ib.options(threads=1), pytest.raises(KeyboardInterrupt):
            total.item()
        with ib.options(threads=1):
            assert total.item() == 10**8 * (10**8 - 1) // 2 and ib.stats().compiles > 0
        """,
        **compiler_that(tmp_path, "kill -INT $PPID; sleep 1000"),
    )
    assert process.stderr == ""
    assert not list((tmp_path / "temporary").iterdir())


def test_a_compiler_that_fails_for_a_while_gets_another_try(tmp_path):
    environment = compiler_that(tmp_path, "kill -KILL $$") | {"ISOBIT_CACHE_DIR": tmp_path / "cc"}
    process = run(
        """
        with ib.options(threads=1):
            assert ib.sum(ib.arange(2**24)).item() == 2**23 * (2**24 - 1) and ib.stats().compiles == 0
            assert ib.sum(ib.arange(2**31)).item() == 2**30 * (2**31 - 1) and ib.stats().compiles > 0
        """,
        **environment,
    )
    assert "killed by signal 9" in process.stderr


def test_an_uncaught_interrupt_ends_the_process_as_usual():
    code = textwrap.dedent(PRELUDE) + "import isobit as ib; press_soon(); endless(ib.arange(256)).item()"
    process = start_python("-c", code)
    assert (process.returncode, process.stderr.split()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_an_exit_with_work_in_flight(compiled_device, tmp_path):
    code = "x = ib.exp(ib.arange(10.0**6)); ib.eval(x)"
    assert run_python(code, ISOBIT_DEVICE=compiled_device, POCL_CACHE_DIR=tmp_path).stderr == ""


def test_an_exit_with_daemon_threads_at_work(device):
    process = run(
        """
        def keep_busy():
            while True:
                with ib.options(stream=ib.Stream()):
                    (ib.arange(1000) + 1).tolist()
                started.set()

        started = threading.Event()
        threading.Thread(target=keep_busy, daemon=True).start()
        started.wait()
        threading.Thread(target=endless(ib.arange(256, device="interp-warp64")).item, daemon=True).start()
        time.sleep(0.05)
        """,
        ISOBIT_DEVICE=device,
    )
    assert process.stderr == ""


def test_an_exit_while_a_daemon_thread_compiles_leaves_nothing(tmp_path):
    run(
        f"""
        threading.Thread(target=ib.sum(ib.arange(10**7)).item, daemon=True).start()
        while not os.path.exists({str(tmp_path / "once")!r}):
            time.sleep(0.01)
        """,
        **compiler_that(tmp_path, "sleep 1000"),
    )
    assert not list((tmp_path / "temporary").iterdir())
