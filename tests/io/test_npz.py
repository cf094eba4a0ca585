import io
import struct
import sys
import zipfile

import numpy as np
import pytest
from support.arrays import BFLOAT16, assert_same_bits
from support.processes import mock_gpus, run_python

import isobit as ib

DATA = np.arange(600, dtype=np.float32).reshape(20, 30)
ARRAYS = {"x": DATA, "layer/ü.weight": DATA.T, "none": DATA[:0], "one": np.array(3), "flags": DATA > 7}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "données $(x).npz"


def assert_holds(found, expected):
    assert list(found) == list(expected)
    for name, data in expected.items():
        assert_same_bits(found[name], data, name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_archives_load(device, path, save):
    save(path, **ARRAYS, swapped=DATA.astype(">f4"))
    found = ib.load(path, device=device)
    assert {x.device for x in found.values()} == {device}
    assert_holds(found, {**ARRAYS, "swapped": DATA})


@pytest.mark.parametrize("arrays", [ARRAYS, {}])
def test_numpy_loads_a_saved_archive(path, arrays):
    ib.save(path, {name: ib.asarray(data) for name, data in arrays.items()})
    assert_holds(np.load(path), arrays)
    assert_holds(ib.load(path), arrays)


def test_bfloat16_comes_back(path):
    ib.save(path, {"x": ib.asarray(DATA.astype(BFLOAT16))})
    assert_holds(ib.load(path), {"x": DATA.astype(BFLOAT16)})


def test_a_folder_zipped_on_a_mac_loads(path):
    ib.save(path.with_name("x.npy"), ib.asarray(DATA))
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("run/", "run/.DS_Store", "__MACOSX/run/._x.npy"):
            archive.writestr(name, "")
        archive.write(path.with_name("x.npy"), "run/x.npy")
    assert_holds(ib.load(path), {"run/x": DATA})


def npy(data):
    np.save(content := io.BytesIO(), data)
    return content.getvalue()


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_members_that_are_no_arrays_hide_no_others(path):
    others = {"things": np.array([{}, None]), "words": np.array(["a"]), "table": np.zeros(2, "f4,i4")}
    members = {f"{name}.npy": npy(data) for name, data in {**others, "x": DATA}.items()}
    write_zip(path, members | {"notes.txt": "lr=3", "empty": "", "data.pkl": b"\x80\2}."})
    with pytest.warns(UserWarning, match="left out of .*'data.pkl' .*and 2 more"):
        found = ib.load(path)
    assert_holds(found, {"x": DATA})
    assert list(found.unread) == [*others, "notes.txt", "empty", "data.pkl"]
    with pytest.raises(ValueError, match=r"'things' was left out: .*never unpickled"):
        found["things"]


def test_an_archive_of_objects_alone_is_refused(path):
    np.savez(path, things=np.array([{}, None]))
    with pytest.raises(ValueError, match=r"holds no array .*things\.npy.*objects"):
        ib.load(path)


def test_members_of_one_name_but_for_the_suffix_are_both_there(path):
    write_zip(path, {"x": npy(DATA), "x.npy": npy(DATA + 1)})
    assert_holds(ib.load(path), {"x": DATA, "x.npy": DATA + 1})


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_of_several_pieces_under_each_compression(path, method):
    data = np.zeros((1100, 1000), ">i4", order="F")
    data[::99, ::7] = 258
    write_zip(path, {"x.npy": npy(data), "flags.npy": npy(np.arange(4, dtype=np.uint8).view(bool))}, method)
    assert_holds(ib.load(path), {"x": data.astype("<i4"), "flags": np.arange(4) > 0})


def test_pieces_reach_their_places_on_the_mock_gpus(path):
    np.savez(path, x=np.arange(1_100_000, dtype=np.int32))
    run_python(
        f"""
        for device in ("hip", "metal"):
            assert np.array_equal(ib.load({str(path)!r}, device=device)["x"], np.arange(1_100_000))
        """,
        **mock_gpus(hip="gfx1100", metal="apple"),
    )


@pytest.mark.parametrize(
    ("content", "claims", "message"),
    [
        (npy(DATA).replace(b"(20, 30)", b"(9, 99999999)"), {}, "truncated"),
        (npy(DATA) + bytes(10**6), {}, "1000000 bytes follow its last element"),
        (npy(DATA), {24: 2**31}, "bytes cannot hold 2147483648"),
        (npy(DATA), {20: 2**31, 24: 2**31}, "its members take more bytes than it has"),
        (npy(DATA), {24: 2000}, "truncated"),
        (npy(DATA), {24: 3000}, "ends before its 3000 bytes"),
        (npy(DATA), {10: 99}, "compression method 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_that_lie_are_refused_before_any_memory_is_taken(path, content, claims, message):
    write_zip(path, {"good.npy": npy(DATA), "x.npy": content})
    whole = bytearray(path.read_bytes())
    for place, number in claims.items():
        struct.pack_into("<I", whole, whole.rindex(b"PK\1\2") + place, number)
    path.write_bytes(whole)
    before = ib.stats().allocated_bytes
    with pytest.raises(ValueError, match=f"^load: cannot read .*{message}"):
        ib.load(path)
    assert ib.stats().allocated_bytes == before


MEASURING = """
    import pathlib, pytest, isobit._npz
    def peak():
        return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, pytest.param(zipfile.ZIP_BZIP2, marks=pytest.mark.slow)])
def test_an_archive_is_measured_before_it_is_inflated(path, method):
    write_zip(path, dict.fromkeys(["a.npy", "b.npy"], npy(np.zeros(24 << 20, np.uint8))), method)
    run_python(f"""{MEASURING}
    held = ib.asarray(np.zeros(8 << 20, np.uint8))
    before = peak()
    # Each member fits in the first, and both would fit in the second if nothing else were there.
    for limit in (40 << 20, 52 << 20):
        ib.set_memory_limit(limit, device="cpu")
        with pytest.raises(MemoryError):
            ib.load({str(path)!r})
    assert peak() - before < 12
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize("suffix", [".npz", ".npy"])
def test_no_second_copy_is_held(path, suffix):
    run_python(f"""{MEASURING}
    path, before = {str(path.with_suffix(suffix))!r}, peak()
    x = ib.broadcast_to(ib.asarray(np.arange(4096, dtype=np.float32)), (4096, 4096))
    ib.save(path, x if path.endswith("y") else {{"x": x}})
    assert peak() - before < 32
    loaded = ib.load(path)
    assert peak() - before < 64 + 32
    assert ib.all((loaded if path.endswith("y") else loaded["x"]) == x)
    """)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_an_error(path, save):
    save(path, x=DATA)
    whole = path.read_bytes()
    for damaged in (whole[:4], whole[:500], whole[:-1], whole[:400] + bytes(200) + whole[600:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"load: cannot read .*(truncated|damaged)"):
            ib.load(path)


def test_a_failed_save_leaves_the_old_file(path):
    np.savez(path, x=DATA)
    with pytest.raises(IndexError):
        ib.save(path, {"x": ib.zeros(3), "y": ib.zeros(3)[ib.arange(9) + 0]})
    assert_holds(ib.load(path), {"x": DATA})
    assert list(path.parent.iterdir()) == [path]


def test_only_safetensors_has_metadata(path):
    with pytest.raises(TypeError, match="only a safetensors file has metadata"):
        ib.save(path, {}, metadata={"step": "3"})
    ib.save(path, {})
    assert ib.load(path, return_metadata=True) == ({}, {})
    ib.save(path.with_suffix(".safetensors"), {}, metadata={"stép": "3"})
    assert ib.load(path.with_suffix(".safetensors"), return_metadata=True) == ({}, {"stép": "3"})
