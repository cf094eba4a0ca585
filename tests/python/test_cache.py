from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python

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


def test_many_processes_fill_one_cache(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len({digest for digest, _ in pool.map(run, [tmp_path] * 8)}) == 1
    assert len(entries(tmp_path)) == 1


def test_an_unusable_folder_costs_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "open" / "kernels").mkdir(parents=True)
    (tmp_path / "open" / "kernels").chmod(0o777)
    for folder in ("file", "open"):
        assert "not cached on disk" in run_python(PROGRAM, ISOBIT_CACHE_DIR=tmp_path / folder).stderr
    assert entries(tmp_path / "open") == []
