import json
import struct

import numpy as np
import pytest
from support.arrays import DTYPES, assert_same_bits, random_values

import isobit as ib


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin=0, end=8, **fields):
    return {"dtype": "F32", "shape": [2], "data_offsets": [begin, end], **fields}


def test_every_dtype_comes_back(device, tmp_path):
    rng = np.random.default_rng(0)
    arrays = {f"{dtype}.é": random_values(rng, (3, 5), dtype, 0.5) for dtype in DTYPES[:-1]}
    arrays |= {"": np.float32(2), "empty": np.zeros((0, 3), np.int8)}
    path = tmp_path / "weights.safetensors"
    ib.save(path, {name: ib.asarray(x) for name, x in arrays.items()})
    loaded = ib.load(path, device=device)
    path.write_bytes(b"")
    assert loaded.keys() == arrays.keys()
    for name, x in arrays.items():
        assert loaded[name].device == device
        assert_same_bits(loaded[name], x, name)


def test_the_bytes_that_are_written(tmp_path):
    x = ib.reshape(ib.arange(4, dtype=ib.int16), (2, 2)).T
    ib.save(tmp_path / "x", {"a": ib.asarray([True]), "b": x}, metadata={"format": "pt"})
    content = (tmp_path / "x").read_bytes()
    (size,) = struct.unpack("<Q", content[:8])
    assert size % 8 == 0 and content[8 + size :] == struct.pack("<4h?", 0, 2, 1, 3, True)
    assert json.loads(content[8 : 8 + size]) == {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "BOOL", "shape": [1], "data_offsets": [8, 9]},
        "b": {"dtype": "I16", "shape": [2, 2], "data_offsets": [0, 8]},
    }
    assert ib.load(tmp_path / "x")["b"].tolist() == [[0, 2], [1, 3]]


def test_unaligned_arrays_in_any_order(tmp_path):
    header = {"b": entry(1, 9), "__metadata__": None, "a": entry(0, 1, dtype="U8", shape=[])}
    (tmp_path / "x").write_bytes(file_of(header, struct.pack("<B2f", 7, 1.5, -2)))
    assert {name: x.tolist() for name, x in ib.load(tmp_path / "x").items()} == {"a": 7, "b": [1.5, -2]}
    ib.save(tmp_path / "x", {})
    assert ib.load(tmp_path / "x") == {}


FAULTS = [
    (b"\xff" * 9, "no safetensors file"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    (b"<!DOCTYPE html>", "web page"),
    (b"PK\3\4\x14\0\0\0\0", "zip archive"),
    (file_of(b"{not json"), "no JSON object"),
    (file_of(b'{"\xff": 1}'), "no JSON object"),
    (file_of([1]), "no JSON object"),
    (file_of(b"[" * 100_000), "nested too deeply"),
    (file_of(b'{"a": {}, "a": {}}'), 'names "a" twice'),
    (file_of({"a": 3}), "'a' has no dtype"),
    (file_of({"a": entry(dtype="F8_E4M3")}, bytes(8)), 'dtype "F8_E4M3", which isobit lacks'),
    (file_of({"a": entry(shape=[-2])}), "shape of 'a' must be a list of sizes"),
    (file_of({"a": entry(shape=[2**40, 2**40])}), "past the limit"),
    (file_of({"a": entry(0, 2**64 - 1)}), "data_offsets of 'a' must be"),
    (file_of({"a": entry(0, 4)}, bytes(4)), "takes 8 bytes, but its offsets are"),
    (file_of({"a": entry(), "b": entry(4, 12)}, bytes(12)), "'b' starts at byte 4"),
    (file_of({"a": entry(shape=[2**50], end=2**52)}), "truncated"),
    (file_of({"a": entry()}, bytes(9)), "1 bytes follow its last array"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_corrupt_file_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "x.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=rf"^load: cannot read .*x\.safetensors: .*{message}"):
        ib.load(tmp_path / "x.safetensors")


def test_a_file_cut_anywhere_is_truncated(tmp_path):
    content = file_of({"a": entry()}, bytes(8))
    for size in range(len(content)):
        (tmp_path / "x.safetensors").write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            ib.load(tmp_path / "x.safetensors")


def test_a_refused_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "x.safetensors"
    path.write_bytes(b"old")
    for arrays, message in [
        ({"z": ib.zeros(1, dtype=ib.complex128)}, "has no complex128"),
        ({"__metadata__": ib.zeros(1)}, "keeps the name"),
        (ib.zeros(1), "pass a dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"^save: .*{message}"):
            ib.save(path, arrays)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
