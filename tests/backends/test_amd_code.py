"""Without an AMD GPU, Clang can still compile HIP source for one, and its machine code can be read."""

import re
import subprocess

import numpy as np
import pytest
from support.devices import FAMILIES, FAMILIES_ON_WARPS
from support.processes import mock_gpus, run_command
from support.scripts.on_mock_gpus import product

import isobit as ib
from isobit import tile

pytestmark = pytest.mark.slow
CHIPS = ["gfx90a", "gfx942", "gfx1100"]
CLANG = ["clang-19", "-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib", "-Werror"]
BETWEEN_THREADS = r"\bds_|dpp|permlane|readlane|writelane|s_barrier"


def machine_code(source, chip, folder, options=("-O3",)):
    code = folder / "kernel.co"
    command = [*CLANG, *options, f"--offload-arch={chip}", "-c", "-", "-o", code]
    built = subprocess.run(command, input=source, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    text = subprocess.check_output(["llvm-objdump-19", "-d", code], text=True)
    # An empty listing would have no unwanted instruction either.
    assert "global_store" in text and "s_endpgm" in text
    return text


@pytest.mark.parametrize(
    ("chips", "families"),
    [
        pytest.param(CHIPS[1:2], FAMILIES, id="64"),
        pytest.param(CHIPS[:1], FAMILIES, id="64, older", marks=pytest.mark.exhaustive),
        pytest.param(CHIPS[2:], ["schedules", "products", "kernels"], id="32"),
        pytest.param(CHIPS[2:], FAMILIES_ON_WARPS, id="32, all", marks=pytest.mark.exhaustive),
    ],
)
def test_what_the_driver_compiles_for_every_family(chips, families, tmp_path):
    (sources := tmp_path / "sources").mkdir()
    environment = mock_gpus(hip=chips[0]) | {"ISOBIT_MOCK_SOURCES": sources, "ISOBIT_CACHE_DIR": tmp_path}
    for words in [
        ["float32", "elementwise", *families],
        ["int8", "float16", "float64", "add", "sin", "argmax", "cumulative_prod", "dot"],
    ]:
        assert run_command("verify", "hip", "--only", *words, **environment).returncode == 0
    texts = [path.read_text() for path in sorted(sources.iterdir())]
    assert len(texts) > 80
    options = texts[0].splitlines()[0].split()[2:]
    together = "".join(text.replace(" isobit_", f" isobit_{number}_") for number, text in enumerate(texts))
    for chip in chips:
        assert machine_code(together, chip, tmp_path, options).count("s_endpgm") >= len(texts)


@ib.kernel
def halve(x, layout, then):
    out = ib.empty((256, 64), dtype=x.dtype)
    for _ in tile.programs(1, warps=8, warp_size=64):
        part = tile.extract_slice(tile.load(x, (0, 0), (256, 128), layout=layout), (0, 64), (256, 64))
        if then == "transpose":
            part = tile.convert_layout(part, tile.blocked((256, 64), (1, 4), (4, 16), (8, 1)))
        if then == "sum":
            part = part - tile.sum(part, axis=1, keepdims=True)
        tile.store(out, (0, 0), part)
    return out


LAYOUTS = {
    "blocked": tile.blocked((256, 128), (8, 1), (4, 16), (8, 1), (1, 0)),
    "mfma 32": tile.mfma((256, 128), (8, 1), 32),
    "mfma 16": tile.mfma((256, 128), (8, 1), 16),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chip", CHIPS)
def test_extract_slice_moves_no_data(chip, layout, tmp_path):
    def code(then):
        return machine_code(halve.source(f"hip:{chip}", ib.zeros((256, 128)), LAYOUTS[layout], then), chip, tmp_path)

    assert not re.search(BETWEEN_THREADS, code("nothing"))
    assert re.search("ds_(write|store)", code("transpose"))
    assert re.search("ds_bpermute", code("sum"))


@pytest.mark.parametrize("chip", CHIPS)
def test_no_two_roundings_become_one(chip, tmp_path):
    x, y, z = (ib.asarray(np.ones(9, np.float32)) for _ in range(3))
    for result in (x * y + z, ib.astype(x * y, ib.float16), ib.astype(x, ib.float16) * ib.astype(y, ib.float16) + 1):
        code = machine_code(ib.explain(result).kernels[0].source("hip"), chip, tmp_path)
        assert "v_mul_f32" in code
        assert not re.search(r"v_(pk_)?(fma|mad|mac)\w*_f(16|32)|v_(add|mul)_f16", code)


@pytest.mark.parametrize(
    ("dtype", "size", "instruction"),
    [(ib.float32, 32, "f32_32x32x2"), (ib.float32, 16, "f32_16x16x4"), (ib.float64, 16, "f64_16x16x4")],
)
@pytest.mark.parametrize("chip", CHIPS)
def test_dot_uses_mfma_where_there_is_one(chip, dtype, size, instruction, tmp_path):
    x = ib.zeros((64, 64), dtype=dtype)
    code = machine_code(product.source(f"hip:{chip}", x, x, (4, 64), tile.mfma((64, 64), (2, 2), size)), chip, tmp_path)
    uses = (f"v_mfma_{instruction}" in code, bool(re.search(r"v_(pk_|dual_)?fmac?_f", code)))
    assert uses == ((False, True) if chip == "gfx1100" else (True, False))


@pytest.mark.parametrize(("dtype", "instruction"), [(np.float32, "v_mfma_f32"), (np.float64, "v_mfma_f64")])
def test_matmul_uses_mfma(dtype, instruction, tmp_path):
    x = ib.asarray(np.zeros((2048, 256), dtype))
    assert instruction in machine_code(ib.explain(x @ x.T).kernels[-1].source("hip:gfx942"), "gfx942", tmp_path)
