import subprocess
import sys

import demo
import molecular_dynamics
import numpy as np
import pytest
import tile_matmul
from support.paths import ROOT

import isobit as ib

EXAMPLES = ROOT / "examples"


def run_example(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)


def test_the_demo_takes_a_matrix(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((50, 768)).T)
    process = run_example("demo.py", tmp_path / "x.npy")
    assert process.returncode == 0, process.stderr
    assert "(768, 50) float64" in process.stdout
    assert "The digests agree" in process.stdout


@pytest.mark.parametrize("name", ["x.npz", "x.safetensors"])
def test_the_demo_takes_the_largest_of_several_arrays_or_the_named_one(tmp_path, name):
    others = {"step": ib.asarray(3), "waves": ib.ones((9, 9), dtype=ib.complex64)}
    ib.save(path := str(tmp_path / name), others | {"small": ib.ones((2, 3)), "large": ib.ones((4, 5))})
    assert [demo.read_data(path, chosen).shape for chosen in (None, "small")] == [(4, 5), (2, 3)]
    with pytest.raises(ValueError, match=r"no array 'tiny'.*small"):
        demo.read_data(path, "tiny")
    ib.save(path, others)
    with pytest.raises(ValueError, match="no array with a row of real numbers"):
        demo.read_data(path, None)


def test_the_demo_names_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "x.npy").write_text("1,2\n")
    process = run_example("demo.py", tmp_path / "x.npy")
    assert process.returncode == 1
    assert process.stderr.startswith("demo: load: cannot read")


@pytest.mark.parametrize(
    ("name", "result"),
    [("option_price.py", "8f4849bace28bb6f  7.129707874328874"), ("chaos.py", "97b875ffb4abb97d  5.162122964737165")],
)
@pytest.mark.exhaustive_on_opencl
def test_a_simulation_has_one_digest(compiled_device, name, result):
    process = run_example(name, compiled_device.name)
    assert process.stdout.rstrip().endswith(result), process.stdout + process.stderr


@pytest.mark.exhaustive_on_opencl
@pytest.mark.parametrize("ordering", ["hopper", "ampere"])
def test_the_matmul_in_tiles_has_the_bits_of_matmul(compiled_device, ordering):
    x, w = (
        ib.astype(ib.random.normal(ib.random.key(i, device=compiled_device), (140, 72)), ib.bfloat16) for i in range(2)
    )
    assert ib.digest(tile_matmul.linear(x, w, ordering)) == ib.digest(ib.matmul(x, w.T, ordering=ordering))


def test_the_reaction_paints_one_picture(compiled_device, tmp_path):
    picture = tmp_path / "cells.ppm"
    process = run_example("reaction_diffusion.py", compiled_device.name, "--picture", picture)
    assert "4851eb67f73a6da1" in process.stdout, process.stdout + process.stderr
    header, _, pixels = picture.read_bytes().partition(b"\n")
    assert (header, len(pixels)) == (b"P6 256 256 255", 256 * 256 * 3)
    assert len(set(pixels)) > 100


@pytest.mark.exhaustive_on_opencl
@pytest.mark.slow
def test_the_fluid_whirls_one_way(compiled_device, tmp_path):
    picture = tmp_path / "whirls.ppm"
    process = run_example(
        "turbulence.py", compiled_device.name, "--size", "32", "--steps", "10000", "--picture", picture
    )
    assert "9a71d61794cddf7a" in process.stdout, process.stdout + process.stderr
    header, _, pixels = picture.read_bytes().partition(b"\n")
    assert (header, len(pixels)) == (b"P6 32 32 255", 32 * 32 * 3)
    assert len(set(pixels)) > 100


@pytest.mark.exhaustive_on_opencl
def test_the_blocks_fall_one_way(compiled_device, tmp_path):
    picture = tmp_path / "blocks.ppm"
    process = run_example("material_points.py", compiled_device.name, "--steps", "800", "--picture", picture)
    assert "fe4fb8a4714f78cd" in process.stdout, process.stdout + process.stderr
    header, _, pixels = picture.read_bytes().partition(b"\n")
    colours = np.unique(np.frombuffer(pixels, np.uint8).reshape(256 * 1024, 3), axis=0)
    assert (header, len(colours)) == (b"P6 1024 256 255", 4)


@pytest.mark.slow_on_opencl
def test_the_crystal_melts_one_way(compiled_device):
    process = run_example("molecular_dynamics.py", compiled_device.name, "--steps", "100", "--repeats", "6")
    assert "237350a533d15da0" in process.stdout, process.stdout + process.stderr


def test_the_cell_lists_find_every_pair_of_molecules():
    x, v, box = molecular_dynamics.crystal(5, "cpu")
    force = ib.zeros_like(x)
    for _ in range(60):
        molecular_dynamics.advance(x, v, force, box)
    d = np.asarray(x, np.float64)[:, None] - np.asarray(x)
    d -= box * np.round(d / box)
    r2 = np.sum(d * d, axis=-1, keepdims=True)
    r2[(r2 == 0) | (r2 >= molecular_dynamics.CUTOFF**2)] = np.inf
    np.testing.assert_allclose(force, np.sum((48 / r2**7 - 24 / r2**4) * d, axis=1), atol=0.01)


@pytest.mark.slow_on_opencl
def test_overlapping_keeps_the_products_bits(compiled_device):
    process = run_example("overlapped_dot.py", compiled_device.name, "--size", "200")
    assert process.stdout.count("7d2acba16b514c4d") == 2, process.stdout + process.stderr
