"""What `save` does with the path that it is given, in every format."""

import os
import resource
import threading

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.processes import run_python

import isobit as ib

DATA = np.arange(6, dtype=np.float32)


@pytest.fixture(params=["x.npy", "x.npz", "x.safetensors"])
def path(request, tmp_path):
    return tmp_path / request.param


def save(path, x):
    ib.save(path, x if path.suffix == ".npy" else {"x": x})


def load(path, **options):
    content = ib.load(path, **options)
    return content if isinstance(content, ib.Array) else content["x"]


def test_a_chain_of_links_is_followed_whether_or_not_its_end_exists(path):
    (runs := path.parent / "disk/runs").mkdir(parents=True)
    (path.parent / "runs").symlink_to("disk/runs")
    path.symlink_to("runs/latest")
    # This leads up from where the link really is.
    (runs / "latest").symlink_to("../step9")
    for step in (1, 2):
        save(path, ib.asarray(DATA * step))
        assert path.is_symlink() and (runs / "latest").is_symlink()
        assert sorted(file.name for file in runs.parent.iterdir()) == ["runs", "step9"]
        assert_same_bits(load(runs.parent / "step9"), DATA * step)


@pytest.mark.parametrize(("target", "cause"), [(None, "levels of symbolic links"), ("nowhere/x", "No such file")])
def test_a_link_that_leads_nowhere_stays(path, target, cause):
    path.symlink_to(target or path.name)
    with pytest.raises(OSError, match=f"cannot write .*{path.name}: .*{cause}"):
        save(path, ib.ones(1))
    assert [file.is_symlink() for file in path.parent.iterdir()] == [True]


def test_a_read_only_file_is_refused_even_to_root(path):
    path.write_bytes(b"old")
    path.chmod(0o444)
    (link := path.with_stem("link")).symlink_to(path)
    for name in (path, link):
        with pytest.raises(PermissionError, match=f"{name.name}: it is read-only"):
            save(name, ib.ones(1))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old", b"old"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_another_users_file(path):
    path.write_bytes(b"old")
    os.chown(path, 1234, 4321)
    path.parent.chmod(0o777)
    run_python(f"""
        import os, pytest, isobit._npz
        os.chdir({str(path.parent)!r})
        x = ib.asarray(np.zeros(1))
        os.setegid(5678), os.seteuid(5678)
        with pytest.raises(PermissionError, match="read-only"):
            ib.save({path.name!r}, x if {path.suffix == ".npy"} else {{"x": x}})
    """)
    assert path.read_bytes() == b"old"
    save(path, ib.ones(1))
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


def test_permissions_are_the_old_files_or_else_the_umasks(path):
    (model := path.with_name("model")).touch()
    save(path, ib.ones(1))
    assert path.stat().st_mode == model.stat().st_mode
    for mode in (0o600, 0o666, 0o750):
        path.chmod(mode)
        save(path, ib.ones(1))
        assert path.stat().st_mode & 0o777 == mode


def test_a_pipe_is_written_and_not_replaced(path):
    os.mkfifo(path)
    copy = path.with_stem("copy")
    reader = threading.Thread(target=lambda: copy.write_bytes(path.read_bytes()))
    reader.start()
    save(path, ib.asarray(DATA))
    reader.join()
    assert path.is_fifo()
    assert_same_bits(load(copy), DATA)


def test_a_full_disk_leaves_the_old_file_and_no_draft(path):
    path.write_bytes(b"old")
    x, limits = ib.asarray(np.zeros(10**5)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write .*{path.name}: File too large"):
            save(path, x)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_slice_of_a_vast_pending_array_is_all_that_is_computed(path):
    save(path, ib.arange(2**50)[5 : 2**20])
    assert_same_bits(load(path), np.arange(5, 2**20))


def test_a_compiled_function_may_load(path):
    save(path, ib.asarray(DATA))
    shifted = ib.compile(lambda x: x + load(path))
    for step in range(3):
        assert_same_bits(shifted(ib.asarray(DATA * step)), DATA * (step + 1))


@pytest.mark.slow_on_opencl
def test_views_that_take_several_pieces(compiled_device, path):
    data = np.arange(2 * 1100 * 1000, dtype=np.int32).reshape(2, 1100, 1000)
    x = ib.asarray(data, device=compiled_device)
    for view in (lambda x: x, lambda x: x.mT[::-1], lambda x: (x + 1)[1:, 3:]):
        save(path, view(x))
        assert_same_bits(load(path, device=compiled_device), view(data))
