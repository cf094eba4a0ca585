import io

import numpy as np
import pytest
from support.arrays import BFLOAT16, DTYPES, assert_same_bits, edge_values
from support.processes import run_python

import isobit as ib

DATA = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + DATA.tobytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "données $(x).npy"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_and_isobit_read_each_other(path, dtype):
    data = edge_values(dtype)
    np.save(path, data)
    assert_same_bits(ib.load(path), data)
    ib.save(str(path), ib.asarray(data))
    assert_same_bits(np.load(path).view(dtype) if dtype == BFLOAT16 else np.load(path), data)


@pytest.mark.parametrize(
    "data", [DATA.T, DATA[:0], DATA[1, 1, 1, ...], DATA[:, ::-1, ::2]], ids=["transposed", "empty", "0-d", "strided"]
)
def test_shapes_and_orders(device, path, data):
    np.save(path, data)
    x = ib.load(path, device=device)
    assert x.device == device
    assert_same_bits(x, data)
    ib.save(path, x)
    assert_same_bits(np.load(path), data)


@pytest.mark.parametrize(
    "content",
    [
        saved(DATA, (2, 0)),
        saved(DATA, (3, 0)),
        saved(DATA.astype(">f4")),
        saved(np.asfortranarray(DATA)),
        saved(DATA) + saved(DATA + 1),
        with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L, 4L), }\n"),
        with_header(b'{"shape":(2,3,4,),"fortran_order":False,"descr":"<f4"}'),
    ],
    ids=["version 2", "version 3", "big-endian", "Fortran order", "appended to", "Python 2", "another writer"],
)
def test_files_as_people_save_them(path, content):
    path.write_bytes(content)
    assert_same_bits(ib.load(path), DATA)


@pytest.mark.parametrize("stored", [">c8", ">c16"])
def test_the_parts_of_a_big_endian_complex_number_keep_their_places(path, stored):
    data = (DATA + 1j / (DATA + 1)).astype(stored)
    np.save(path, data)
    assert_same_bits(ib.load(path), data.astype(stored[1:]))
    assert_same_bits(ib.asarray(data), data.astype(stored[1:]))


def test_a_file_cut_anywhere_is_refused(path):
    content = saved(DATA)
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"load: cannot read .*données.*truncated"):
            ib.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"1,2,3\n4,5,6\n", "it is CSV"),
        (b"\0\1\2", "does not start as a .npy"),
        (b"PK\x03\x04....", "truncated, or no .npz archive"),
        (b"\x93NUMPY\x09\x00..", "version 9"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "past the limit"),
        (saved(np.array([{}])), "never unpickled"),
        (saved(np.zeros(2, "f4,i4")), "structured"),
        (with_header(b"{'descr': '<c32', 'fortran_order': False, 'shape': (2,)}"), "'<c32' is not supported"),
        (saved(np.array(["text"])), "'<U4' is not supported"),
        (with_header(b"{'descr': '<f4', 'shape': (24,)}"), "lacks one of"),
        (with_header(b"{'descr': '<f4', 'fortran_order': \xff}"), "damaged"),
        (with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "negative"),
        (with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (1099511627776,)}"), "truncated"),
        (with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}"), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        ib.load(path)


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        ib.load(tmp_path / "missing.npy")
    with pytest.raises(IsADirectoryError):
        ib.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ib.save(tmp_path / "nowhere" / "x.npy", ib.zeros(1))
    with pytest.raises(IsADirectoryError):
        ib.save(tmp_path, ib.zeros(1))


def test_a_failed_save_leaves_the_old_file(path):
    np.save(path, DATA)
    run_python(f"""
        import resource, pytest
        x = ib.asarray(np.zeros(10**6))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with pytest.raises(OSError, match="File too large"):
            ib.save({str(path)!r}, x)
    """)
    assert list(path.parent.iterdir()) == [path]
    assert_same_bits(np.load(path), DATA)


def test_saving_keeps_a_link_and_the_permissions(path):
    link = path.with_name("link.npy")
    path.touch(0o600)
    link.symlink_to(path)
    ib.save(link, ib.asarray(DATA))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same_bits(np.load(path), DATA)
