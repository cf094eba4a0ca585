import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import run_python, start_python

PROGRAM = """
    with ib.options(jit="always"):
        print(ib.digest(ib.exp(ib.asarray([1.0, 2.0]))), ib.stats().compiles, ib.stats().cache_hits)
"""


def run(folder, **environment):
    digest, compiles, hits = run_python(PROGRAM, ISOBIT_CACHE_DIR=folder, **environment).stdout.split()
    return digest, (int(compiles), int(hits))


def entries(folder):
    return sorted((folder / "kernels").iterdir())


def test_a_second_process_loads_from_disk(compiled_device, tmp_path):
    digest, counts = run(tmp_path, ISOBIT_DEVICE=compiled_device)
    assert counts == (1, 0)
    assert run(tmp_path, ISOBIT_DEVICE=compiled_device) == (digest, (0, 1))


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[: len(entry) // 2], lambda entry: entry[:-1] + bytes([entry[-1] ^ 1])],
    ids=["empty", "truncated", "one bit"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    digest, _ = run(tmp_path)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert run(tmp_path) == (digest, (1, 0))
    assert run(tmp_path) == (digest, (0, 1))


def test_the_key_covers_the_target_and_the_compiler_version(tmp_path):
    compiler = tmp_path / "newer cc"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] && echo newer\nexec cc "$@"\n')
    compiler.chmod(0o700)
    digest, _ = run(tmp_path)
    assert run(tmp_path, ISOBIT_CPU_ISA="baseline") == (digest, (1, 0))
    assert run(tmp_path, ISOBIT_CC=compiler) == (digest, (1, 0))

    # An entry under another key's name is whole, but not that kernel.
    paths = entries(tmp_path)
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(content)
    assert run(tmp_path) == (digest, (1, 0))


def test_kernels_with_one_name_and_body_and_different_signatures(compiled_device, tmp_path):
    program = """
        from support.sources import compiled
        for parameters in ("x, y", "y, x"):
            source = f"def add({parameters}):\\n    for i in range(2):\\n        x[i] += y[i]"
            add = ib.kernel(compiled(source, f"<{parameters}>")["add"])
            for dtype in (ib.int8, ib.float32):
                a, b = ib.asarray([1, 2], dtype=dtype), ib.asarray([10, 20], dtype=dtype)
                with ib.options(jit="always"):
                    add(a, b)
                    ib.eval(a, b)
                assert (a if parameters == "x, y" else b).tolist() == [11, 22]
        print(ib.stats().compiles > 0)
    """
    for compiles in ("True", "False"):
        assert run_python(program, ISOBIT_CACHE_DIR=tmp_path, ISOBIT_DEVICE=compiled_device).stdout.strip() == compiles


@pytest.fixture(scope="session")
def faulty_files(tmp_path_factory):
    """The environment in which faulty_files.c acts."""
    if sys.platform != "linux":
        pytest.skip("the faults are made with LD_PRELOAD")
    library = tmp_path_factory.mktemp("faults") / "faulty_files.so"
    source = Path(__file__).with_name("faulty_files.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.slow
def test_16_processes_fill_one_cache_while_some_are_killed_as_they_write(tmp_path, faulty_files):
    killing = {**faulty_files, "KILLS_WRITERS": tmp_path / "kernels", "ISOBIT_CACHE_DIR": tmp_path}

    def work(number):
        if number % 4 != 0:
            return run(tmp_path)[0]
        doomed = f"import isobit as ib; ib.eval(ib.arange(10**7, dtype=ib.int32) * 2 + {number})"
        assert start_python("-c", doomed, **killing).returncode == -signal.SIGKILL
        return None

    with ThreadPoolExecutor(16) as pool:
        (digest,) = set(pool.map(work, range(16))) - {None}
    assert run(tmp_path) == (digest, (0, 1))
    *drafts, entry = entries(tmp_path)
    assert len(drafts) == 4

    # A young draft may be a live process's.
    for draft in drafts[1:]:
        set_age(draft, 2 * 3600)
    entry.unlink()
    assert run(tmp_path) == (digest, (1, 0))
    assert entries(tmp_path) == [drafts[0], entry]


def test_the_cache_is_private_whatever_the_umask(tmp_path):
    run_python("    import os; os.umask(0)" + PROGRAM, ISOBIT_CACHE_DIR=tmp_path / "new" / "cache")
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize(("opened", "mode"), [(".", 0o770), (".", 0o1777), ("kernels", 0o707)])
def test_a_cache_that_others_can_write_is_not_used(tmp_path, opened, mode):
    run(tmp_path)
    (tmp_path / opened).chmod(mode)
    process = run_python(PROGRAM, ISOBIT_CACHE_DIR=tmp_path)
    assert process.stdout.split()[1:] == ["1", "0"]
    assert process.stderr.count("warning") == 1 and "others can write" in process.stderr


def test_an_entry_that_others_can_write_is_replaced(tmp_path):
    digest, _ = run(tmp_path)
    (entry,) = entries(tmp_path)
    entry.chmod(0o666)
    assert run(tmp_path) == (digest, (1, 0))
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


def test_a_file_in_the_folders_place_costs_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    assert "not cached on disk: cannot make" in run_python(PROGRAM, ISOBIT_CACHE_DIR=tmp_path / "file").stderr


def test_what_was_used_longest_ago_makes_room_and_no_other_file(tmp_path):
    digest, _ = run(tmp_path)
    (used,) = entries(tmp_path)
    set_age(used, 1000)
    olds = [used.with_stem(f"{number:032x}") for number in range(4)]
    others = [used.with_name(name) for name in ("notes.isobit", "0" * 32, "0" * 32 + ".txt", ".isobit-mine")]
    others += [tmp_path / olds[0].name]
    for age, path in enumerate(olds + others):
        path.write_bytes(bytes(300_000))
        set_age(path, 10 + age if path in olds else 10**6)

    assert run(tmp_path) == (digest, (0, 1))
    run_python(PROGRAM.replace("exp", "log"), ISOBIT_CACHE_DIR=tmp_path, ISOBIT_CACHE_LIMIT="800K")
    assert [path.exists() for path in (used, *olds)] == [True, True, True, False, False]
    assert all(path.exists() for path in others)


def test_one_process_keeps_within_the_limit(tmp_path):
    run(tmp_path)
    limit = 3 * entries(tmp_path)[0].stat().st_size
    program = f"""
        import pathlib
        for dtype in (ib.int8, ib.int16, ib.int32, ib.int64, ib.float32):
            with ib.options(jit="always"):
                ib.eval(ib.ones(9, dtype=dtype))
            assert 0 < sum(path.stat().st_size for path in pathlib.Path({str(tmp_path)!r}).glob("*/*")) <= {limit}
    """
    run_python(program, ISOBIT_CACHE_DIR=tmp_path, ISOBIT_CACHE_LIMIT=limit)


def test_a_limit_of_nothing_and_one_that_is_no_size(tmp_path):
    assert run(tmp_path, ISOBIT_CACHE_LIMIT=0)[1] == (1, 0)
    assert entries(tmp_path) == []
    warnings = run_python(PROGRAM, ISOBIT_CACHE_DIR=tmp_path, ISOBIT_CACHE_LIMIT="2 bags").stderr
    assert warnings.count("ISOBIT_CACHE_LIMIT is '2 bags'") == len(entries(tmp_path)) == 1


# On one thread, it is worth waiting for the compiler.
LARGE_PROGRAM = "with ib.options(threads=1): print(ib.sum(ib.arange(15 * 10**6)).item(), ib.stats().compiles > 0)"


@pytest.mark.parametrize("fault", ["FULL", "READ_ONLY", "NO_EXEC"])
@pytest.mark.parametrize("place", ["cache", "temporary", "both"])
def test_faulty_folders(tmp_path, faulty_files, fault, place):
    (tmp_path / "temporary").mkdir()
    folders = {"ISOBIT_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path / "temporary"}
    process = run_python(
        LARGE_PROGRAM, **faulty_files, **folders, **{fault: tmp_path if place == "both" else tmp_path / place}
    )
    assert process.stdout.split() == [str(15 * 10**6 * (15 * 10**6 - 1) // 2), str(place != "both")]
    # Where no kernel can be compiled, there is none to store.
    is_refused = (place, fault) in [("cache", "FULL"), ("cache", "READ_ONLY"), ("both", "READ_ONLY")]
    assert process.stderr.count("not cached on disk") == is_refused
    assert process.stderr.count("will be interpreted") == process.stderr.count("set TMPDIR") == (place == "both")
    assert not list(tmp_path.rglob(".isobit*"))


def test_a_read_only_cache_still_serves(tmp_path, faulty_files):
    digest, _ = run(tmp_path)
    assert run(tmp_path, **faulty_files, READ_ONLY=tmp_path) == (digest, (0, 1))


def test_no_code_runs_from_under_a_folder_that_others_can_write(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    process = run_python(LARGE_PROGRAM, ISOBIT_CACHE_DIR=tmp_path / "open" / "cache", TMPDIR=tmp_path / "missing")
    assert "others can write in a folder above it" in process.stderr
