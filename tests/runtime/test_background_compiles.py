"""Compiling in the background. The compiler waits at a gate that the test opens, so no test needs a clock."""

import subprocess
import textwrap
import time

import pytest
from support.processes import run_python, start_python

PRELUDE = """
    import os, pathlib, signal, sys, threading, time
    import isobit as ib
    folder = pathlib.Path(os.environ["FOLDER"])
    x = ib.asarray([float(i) for i in range(1000)])

    def step(function=ib.exp):
        return ib.digest(function(x))

    with ib.options(jit="never"):
        expected = step()

    def until(condition, step=step):
        while not condition():
            assert step() == expected
            time.sleep(0.001)

    def loaded():
        return ib.stats().compiles + ib.stats().cache_hits

    def at_the_gate():
        return (folder / "waiting").exists()

    def open_the_gate():
        (folder / "open").touch()
"""


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """A cache that has the self-test's verdict."""
    cache = tmp_path_factory.mktemp("examined")
    run_python('with ib.options(jit="always"): ib.eval(ib.ones(3))', ISOBIT_CACHE_DIR=cache)
    return cache / "self-tests"


@pytest.fixture
def gated(tmp_path, verdicts):
    def environment(calls="*.c", examined=True, then='exec cc "$@"'):
        wait = 'echo $$ >>"$FOLDER/waiting"; until [ -e "$FOLDER/open" ]; do sleep 0.02; done'
        compiler = tmp_path / "cc"
        compiler.write_text(f'#!/bin/sh\ncase "$1" in {calls}) {wait}; {then};; esac\nexec cc "$@"\n')
        compiler.chmod(0o700)
        for name in ("temporary", "cache"):
            (tmp_path / name).mkdir(0o700)
        if examined:
            subprocess.run(["cp", "-rp", verdicts, tmp_path / "cache"], check=True)
        folders = {"FOLDER": tmp_path, "TMPDIR": tmp_path / "temporary", "ISOBIT_CACHE_DIR": tmp_path / "cache"}
        return {"ISOBIT_CC": compiler, **folders}

    return environment


def program(code):
    return textwrap.dedent(PRELUDE) + textwrap.dedent(code)


def test_a_loop_waits_for_no_call_of_the_compiler(gated):
    code = """
        until(at_the_gate)
        assert all(step() == expected for _ in range(100)) and loaded() == 0
        # The work has its own copy of the environment.
        os.environ["ISOBIT_CACHE_DIR"] = os.environ["PATH"] = str(folder / "missing")
        with ib.profile() as profile:
            open_the_gate()
            until(loaded)
        assert step() == expected and ib.stats().compiles == 1
        (row,) = profile.kernels
        assert row.name == "exp" and row.compile > 0 and row.count > 0
        assert len(list(folder.glob("cache/kernels/*"))) == 1 and not (folder / "missing").exists()
    """
    assert run_python(program(code), **gated("*", examined=False)).stderr == ""


def test_a_replay_takes_up_the_compiled_kernel(gated):
    code = """
        traced = ib.compile(lambda x: ib.exp(x))
        assert step(traced) == expected
        until(at_the_gate, lambda: step(traced))
        open_the_gate()
        until(loaded, lambda: step(traced))
        assert step(traced) == expected and ib.stats().compiles == 1
    """
    run_python(program(code), **gated())


def test_a_wait_joins_the_compile_and_ctrl_c_ends_only_the_wait(gated):
    code = """
        import pytest
        signal.signal(signal.SIGINT, signal.default_int_handler)
        until(at_the_gate)
        with ib.options(jit="always"):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                step()
            open_the_gate()
            assert step() == expected and ib.stats().compiles == 1
        assert len((folder / "waiting").read_text().split()) == 1
    """
    run_python(program(code), **gated())


def test_a_forked_child_compiles_for_itself(gated):
    code = """
        until(at_the_gate)
        if (child := os.fork()) == 0:
            until(lambda: len((folder / "waiting").read_text().split()) == 2)
            open_the_gate()
            until(loaded)
            sys.exit(step() != expected)
        assert os.waitpid(child, 0)[1] == 0
        until(loaded)
        assert step() == expected and not list(folder.glob("temporary/*"))
    """
    run_python(program(code), **gated())


def test_forks_at_any_time_of_the_first_compile(gated):
    code = """
        open_the_gate()
        while not loaded():
            assert all(step() == expected for _ in range(10))
            if (child := os.fork()) == 0:
                os._exit(ib.sum(x + 1).item() != 500500)
            assert os.waitpid(child, 0)[1] == 0
            time.sleep(0.02)
    """
    run_python(program(code), **gated(examined=False))


def is_running(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9)])
def test_an_exit_leaves_nothing_of_a_compile_that_hangs(tmp_path, gated, ending, status):
    process = start_python("-c", program(f"until(at_the_gate)\ntime.sleep(0.1)\n{ending}"), **gated())
    assert (process.returncode, process.stderr) == (status, "")
    (compiler,) = (tmp_path / "waiting").read_text().split()
    for _ in range(600):
        if not is_running(compiler) and not list((tmp_path / "temporary").iterdir()):
            return
        time.sleep(0.05)
    (tmp_path / "open").touch()
    pytest.fail("the compiler or its folder has outlived the process")


def test_short_scripts_fill_the_cache(tmp_path, gated):
    environment = gated()
    for _ in range(5):
        (tmp_path / "open").unlink(missing_ok=True)
        (tmp_path / "waiting").unlink(missing_ok=True)
        run_python(program("until(at_the_gate)\nopen_the_gate()"), **environment)
        if list(tmp_path.glob("cache/kernels/*")):
            break
    (tmp_path / "open").unlink()
    run_python(program("until(loaded)\nassert ib.stats().cache_hits == 1"), **environment)


def test_a_failure_in_the_background_gives_one_warning(gated):
    code = """
        import tempfile
        open_the_gate()
        said = tempfile.TemporaryFile(dir=folder)
        os.dup2(said.fileno(), 2)
        until(lambda: os.fstat(2).st_size > 0)
        tries = (folder / "waiting").read_text()
        assert all(step() == expected for _ in range(200)) and loaded() == 0
        assert (folder / "waiting").read_text() == tries
        said.seek(0)
        print(said.read().decode())
    """
    said = run_python(program(code), **gated(then="echo out of order; exit 1")).stdout
    assert said.count("warning") == 1 and "out of order" in said
