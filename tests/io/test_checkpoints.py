"""Sharded checkpoints, tensors that isobit cannot read, and files that are something else."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import isobit as ib

INDEX = "model.safetensors.index.json"
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
SHARDS = {FIRST: {"b": 2, "c": 3}, SECOND: {"a": 1}}
VALUES = {"a": 1, "b": 2, "c": 3}


def write_shard(path, values):
    ib.save(path, {name: ib.asarray(value) for name, value in values.items()}, metadata={"format": "pt"})


def write_index(folder, index=INDEX, **changes):
    places = {name: shard for shard, values in SHARDS.items() for name in values} | changes
    (folder / index).write_text(json.dumps({"metadata": {"total_size": 24}, "weight_map": places}, indent=2))


def values_in(path):
    return {name: x.item() for name, x in ib.load(path).items()}


@pytest.fixture
def folder(tmp_path):
    (model := tmp_path / "model").mkdir()
    for name, values in SHARDS.items():
        write_shard(model / name, values)
    write_index(model)
    for other in ("config.json", "pytorch_model.bin", "pytorch_model.bin.index.json", "._model.safetensors"):
        (model / other).write_text("{}")
    return model


def test_by_its_index_or_its_folder(device, folder, monkeypatch):
    write_shard(folder / "consolidated.safetensors", {"other": 0})
    monkeypatch.chdir(folder)
    for path in (folder, folder / INDEX, INDEX, "."):
        arrays, metadata = ib.load(path, device=device, return_metadata=True)
        assert {name: (x.item(), x.device) for name, x in arrays.items()} == {k: (v, device) for k, v in VALUES.items()}
        assert metadata == {"format": "pt", "total_size": "24"}
    assert values_in(folder / FIRST) == SHARDS[FIRST]


def test_in_hugging_faces_cache(folder, tmp_path):
    repository = tmp_path / "models--org--name"
    for part in ("blobs", "refs", "snapshots/0a1b", "snapshots/ffff"):
        (repository / part).mkdir(parents=True)
    (repository / "refs/main").write_text("0a1b")
    snapshot = repository / "snapshots/0a1b"
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(repository / f"blobs/{number}")
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    (tmp_path / "latest").symlink_to(snapshot / INDEX)
    for path in (snapshot, snapshot / INDEX, repository, tmp_path / "latest"):
        assert values_in(path) == VALUES
    (snapshot / SECOND).resolve().unlink()
    with pytest.raises(FileNotFoundError, match=f"its shard .*0a1b/{SECOND} is missing; download all 2"):
        ib.load(snapshot)


@pytest.mark.parametrize("name", ["model", "adapter_model", "model-00001-of-00001", "best-of-three"])
def test_a_folder_with_one_file(tmp_path, name):
    write_shard(tmp_path / f"{name}.safetensors", VALUES)
    (tmp_path / "config.json").write_text("{}")
    assert values_in(tmp_path) == VALUES


def test_an_index_of_another_name_or_from_windows(folder):
    text = (folder / INDEX).read_text()
    (folder / INDEX).unlink()
    (folder / "unet.safetensors.index.fp16.json").write_text("\n" + text, "utf-8-sig", newline="\r\n")
    assert values_in(folder) == VALUES


def test_the_index_settles_copies_and_hides_nothing(folder):
    write_shard(folder / SECOND, {"a": 1, "b": -1, "unlisted": 4})
    assert values_in(folder) == VALUES | {"unlisted": 4}
    write_shard(folder / FIRST, {"b": 2, "c": 3, "unlisted": 5})
    with pytest.raises(ValueError, match="'unlisted' is in another shard too"):
        ib.load(folder)


@pytest.mark.parametrize("shard", ["../outside", "sub/../../outside", "{}/outside", "", "a\0b"])
def test_a_shard_outside_the_folder_is_refused(folder, shard):
    write_shard(folder.parent / "outside", {"a": 1})
    write_index(folder, a=shard.format(folder.parent))
    with pytest.raises(ValueError, match=f"{INDEX}: the shard .* is no file in the index's folder"):
        ib.load(folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: write_index(folder, d=FIRST), f"{FIRST}: the index puts 'd' in it"),
        (lambda folder: write_index(folder, a=7), "weight_map must map"),
        (lambda folder: (folder / INDEX).write_text('{"weight_map": {"a": "mod'), "index is corrupt or truncated"),
        (lambda folder: (folder / INDEX).write_text('{"weight_map":' + "[" * 10**5), "nested too deeply"),
        (lambda folder: (folder / INDEX).write_text('// v2\n{"weight_map": {}}'), "index is corrupt.*from byte 1 on"),
        (lambda folder: (folder / INDEX).unlink(), "has shards, but no index"),
        (lambda folder: (folder / FIRST).write_text("version https://git-lfs.github.com"), f"{FIRST}: .*git lfs pull"),
        (lambda folder: (folder / FIRST).write_bytes((folder / FIRST).read_bytes()[:-1]), f"{FIRST}: it is truncated"),
        (lambda folder: [file.unlink() for file in folder.glob("model*")], "only a PyTorch checkpoint"),
        (
            lambda folder: [(folder / INDEX).rename(folder / f"x{INDEX}"), (folder / "y.safetensors").touch()],
            f"several checkpoints; give the path of one of x{INDEX}, y.safetensors",
        ),
    ],
)
def test_a_fault_is_named_before_any_tensor_is_read(folder, spoil, message):
    spoil(folder)
    before = ib.stats().allocated_bytes
    with pytest.raises(ValueError, match=f"^load: cannot read .*{message}"):
        ib.load(folder)
    assert ib.stats().allocated_bytes == before


def test_a_checkpoint_is_measured_first(folder):
    before = ib.stats().allocated_bytes
    ib.set_memory_limit(20, device="cpu")
    try:
        with pytest.raises(MemoryError, match="take 24 bytes"):
            ib.load(folder)
    finally:
        ib.set_memory_limit(None, device="cpu")
    assert ib.stats().allocated_bytes == before


@pytest.mark.parametrize("whole", [False, True])
def test_a_tensor_of_an_unknown_dtype_hides_no_other_and_is_not_lost_unnoticed(folder, whole):
    entries = {"eight": ("F8_E4M3", [3], 0, 3), "a": ("I8", [], 3, 4), "four": ("F4", [4], 4, 6)}
    header = json.dumps({k: {"dtype": d, "shape": s, "data_offsets": at} for k, (d, s, *at) in entries.items()})
    (folder / SECOND).write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"\0\0\0\1\0\0")
    with pytest.warns(UserWarning, match="left out of .*'eight' .*F8_E4M3.*'four' .*F4"):
        arrays = ib.load(folder if whole else folder / SECOND)
    assert {name: x.item() for name, x in arrays.items()} == (VALUES if whole else {"a": 1})
    assert list(arrays.unread) == list(pickle.loads(pickle.dumps(arrays)).unread) == ["eight", "four"]
    assert list(ib.compile(lambda given: given)(arrays)) == list(arrays)
    with pytest.raises(KeyError, match="'eight' was left out: it has the dtype \"F8_E4M3\""):
        arrays["eight"]
    with pytest.raises(KeyError, match=r"^'nine'$"):
        arrays["nine"]
    with pytest.raises(ValueError, match=r"would lack what load left out: 'eight'.*dict\(arrays\)"):
        ib.save(folder / SECOND, arrays)
    arrays["eight"] = arrays["four"] = ib.asarray(0)
    ib.save(folder / SECOND, arrays)
    assert values_in(folder / SECOND)["four"] == 0


def zipped(*names):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, pickle.dumps({}, 2))
    return content.getvalue()


OTHER_FILES = [
    ("model.pt", zipped("model/data.pkl", "model/data/0"), "PyTorch checkpoint.*save_file"),
    ("cut.bin", zipped("archive/data.pkl", "archive/data/0")[:60], "PyTorch checkpoint"),
    ("renamed.safetensors", zipped("archive/data.pkl"), "PyTorch checkpoint"),
    ("script.pt", zipped("script/data/0", "script/data.pkl"), "PyTorch checkpoint"),
    ("old.bin", pickle.dumps(0x1950A86A20F9469CFC6C, 2) + pickle.dumps(1001, 2), "PyTorch checkpoint in the old"),
    ("x.pkl", pickle.dumps(np.ones(3)), "Python pickle"),
    ("raw.bin", np.arange(9.0).tobytes(), "numpy.fromfile"),
    ("x.csv", b"1\n2\n", "CSV.*numpy.loadtxt"),
    ("x.npz", b"a;b\r\n1,5;2\r\n", "CSV"),
    ("x.CSV", "\ufeffnom\né\n".encode(), "CSV"),
    ("x.csv", "1,2\n".encode("utf-16"), "UTF-16 text"),
    ("x.txt", b"1 2\n3 4\n", "text.*numpy.loadtxt"),
    ("x.npy", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer.*git lfs pull"),
    ("x.npz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ("x.npz", b"\n<!doctype html><p>Sign in", "web page"),
    ("x.npy.gz", gzip.compress(b"\x93NUMPY"), "gzip"),
    ("x.tar", tarfile.TarInfo("x.npy").tobuf(), "tar archive"),
    ("x.xlsx", zipped("[Content_Types].xml"), "Excel"),
    ("x.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
    ("x.gguf", b"GGUF\3\0\0\0", "GGUF"),
    ("config.json", b'{"n_head": 12}', 'JSON with no "weight_map"'),
    ("numbers", b"[[1, 2], [3, 4]]", 'JSON with no "weight_map"'),
    ("pictures.zip", zipped("a.png"), "holds no array .*'a.png'"),
]


@pytest.mark.parametrize(("name", "content", "kind"), OTHER_FILES, ids=[case[0] for case in OTHER_FILES])
def test_another_kind_of_file_is_called_what_it_is(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"^load: cannot read .*{name}: it .*{kind}"):
        ib.load(tmp_path / name)


@pytest.mark.parametrize("size", [0x7B, 0x280, 0x4B50, 0x8B1F, 0xFEFF])
def test_a_header_whose_length_looks_like_another_format(tmp_path, size):
    (tmp_path / "x.bin").write_bytes(struct.pack("<Q", size) + b"{}".ljust(size))
    assert ib.load(tmp_path / "x.bin") == {}
