"""Without a GPU, CUDA source can still be compiled."""

import ctypes
import ctypes.util
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz_programs import random_kernels, random_syntax, random_tiles
from fuzz_programs.check import lazy_outputs
from fuzz_programs.generate import generate
from support import functions
from support.arrays import COMPLEX, FLOATS, INTEGERS
from support.tile_matmul import tile_matmul
from tile_matmul import linear

import isobit as ib

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="there is no NVRTC for macOS")


@pytest.fixture(scope="module")
def nvrtc():
    wheels = Path(ib.__file__).parents[1].glob("nvidia/*/lib/libnvrtc.so.*")
    return ctypes.CDLL(ctypes.util.find_library("nvrtc") or str(next(wheels)))


def compile_errors(nvrtc, source, architecture="sm_90"):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    options = [f"--gpu-architecture={architecture}".encode(), b"--minimal"]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    # The assembler warns of a loss of speed where it makes each wgmma wait for the one before.
    return log.value.decode() if status or b"Performance Loss" in log.value else None


@pytest.mark.slow
def test_random_programs_compile(nvrtc):
    programs = [generate(seed, large=0.25) for seed in range(150)]
    kernels = [kernel for program in programs for kernel in ib.explain(lazy_outputs(program, "interp")).kernels]
    assert len(kernels) > 150
    for kernel in kernels:
        assert compile_errors(nvrtc, kernel.source("cuda")) is None


@pytest.mark.parametrize("length", [4096, 50_257, 262_144])
def test_groups_that_wait_for_each_other_compile(nvrtc, length):
    x = ib.broadcast_to(ib.asarray(np.ones(length)), (64, length))
    for result in (ib.nn.softmax(x), ib.cumulative_prod(x, 1)):
        assert compile_errors(nvrtc, ib.explain(result).kernels[0].source("cuda")) is None


def test_a_panel_of_qr_compiles_for_a_cluster(nvrtc):
    source = ib.explain(ib.linalg.qr(ib.asarray(np.ones((4096, 32), np.float32)), mode="r")).ops[0].source("cuda")
    assert "cluster_dims(16" in source
    assert compile_errors(nvrtc, source) is None


def test_pooling_compiles_with_wide_loads(nvrtc):
    x = ib.moveaxis(ib.reshape(ib.astype(ib.arange(2 * 12 * 12 * 64), ib.bfloat16), (2, 12, 12, 64)), -1, 1)
    y, indices = ib.nn.max_pool(x, 3, 2, 1, return_indices=True)
    ops = ib.explain(ib.nn.max_pool_backward(y, indices, x.shape, 3, 2, 1), ib.nn.interpolate(x, 7, mode="linear")).ops
    assert len(ops) == 3
    for source in (op.source("cuda") for op in ops):
        assert "*(u32x4*)(m0 + " in source
        assert compile_errors(nvrtc, source) is None


CARDS = {"75": "", "80": "ampere", "86": "ampere", "89": "ampere", "90a": "hopper", "100": "hopper", "120": "hopper"}


def source_for(card, result):
    """That of the product, which is far longer than the others."""
    explanation = ib.explain(result)
    parts = [*explanation.ops, *explanation.kernels]
    return max((part.source(f"cuda:sm_{card.rstrip('a')}") for part in parts), key=len)


@pytest.mark.parametrize("ordering", ["tree", "hopper", "ampere"])
@pytest.mark.parametrize("card", [pytest.param(card, marks=[pytest.mark.slow] * (card != "90a")) for card in CARDS])
def test_products_compile_for_each_card(nvrtc, card, ordering):
    x = ib.reshape(ib.astype(ib.arange(4096 * 4096), ib.bfloat16), (4096, 4096))
    for result in (
        ib.matmul(x[:1], x.T, ordering=ordering),
        ib.matmul(x, x, ordering=ordering),
        ib.grouped_matmul(x, ib.reshape(x, (4, 4096, 1024)), ib.arange(4), ordering=ordering),
    ):
        source = source_for(card, result)
        assert (("wgmma" if card == "90a" else "mma.sync") in source) == (ordering == CARDS[card])
        assert compile_errors(nvrtc, source, f"sm_{card}") is None


@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS)
def test_float64_products_and_loops_of_dots_compile_for_each_card(nvrtc, card):
    x = ib.reshape(ib.arange(1024.0 * 1024, dtype=ib.float64), (1024, 1024))
    half = ib.astype(x, ib.bfloat16)
    for result in (x @ x, linear(half, half, CARDS[card] or "tree", (64, 128, 64), 4)):
        assert compile_errors(nvrtc, source_for(card, result), f"sm_{card}") is None


def test_a_dot_on_tensor_cores_compiles(nvrtc):
    x = ib.zeros((128, 128), dtype=ib.float16)
    source = tile_matmul.source("cuda", x, x, (64, 32, 32), 4)
    assert "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16" in source
    assert compile_errors(nvrtc, source, "sm_90a") is None


def test_bags_and_the_ctc_loss_compile(nvrtc):
    x, indices = ib.ones((9, 2, 4), dtype=ib.bfloat16), ib.ones((2, 3), dtype=ib.int32)
    bags = [ib.nn.embedding_bag(x[:, 0], indices, mode=mode) for mode in ("mean", "max")]
    ops = ib.explain(*bags, ib.nn.ctc_loss(x, indices)).ops
    assert [compile_errors(nvrtc, op.source("cuda")) for op in ops] == [None] * 3


@pytest.mark.parametrize("with_tiles", [False, True])
@pytest.mark.slow
def test_random_kernels_compile(nvrtc, with_tiles):
    for seed in range(20):
        source, kernel, x, out = random_kernels.make(seed, ib.Device("cpu"), with_tiles)
        assert compile_errors(nvrtc, kernel.source("cuda", ib.asarray(x), ib.asarray(out), 4)) is None, source


@pytest.mark.slow
def test_kernels_with_messages_compile(nvrtc):
    for seed in range(6):
        source, run, data, _ = random_syntax.make(seed, "cpu")
        assert compile_errors(nvrtc, ib.kernel(run).source("cuda", data)) is None, source


@pytest.mark.slow
def test_random_gathers_scatters_and_scans_compile(nvrtc):
    for seed in range(4):
        source, kernel, arrays, layouts = random_tiles.make(seed, ib.Device("cpu"))
        assert compile_errors(nvrtc, kernel.source("cuda", *map(ib.asarray, arrays), layouts)) is None, source


@pytest.mark.slow
def test_functions_and_draws_that_iterate_compile(nvrtc):
    x, key = ib.linspace(0.5, 50, 70_000, dtype=ib.float64), ib.random.key(0)
    results = [ib.random.beta(key, x, 2), ib.random.poisson(key, ib.astype(x, ib.float32))]
    results += [ib._core._special(name, x) for name in ("ndtri", "airy_ai")]
    results += [ib._core._special(name, x, x) for name in ("zeta", "igamma", "chebyshev_u", "legendre")]
    results += [ib._core._special(name, x, x, x) for name in ("beta_quantile_slope", "binomial")]
    for kernel in ib.explain(*results).kernels:
        assert compile_errors(nvrtc, kernel.source("cuda"), "compute_90") is None


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [INTEGERS[0], INTEGERS[7], *FLOATS, *COMPLEX], ids=str)
def test_every_function_compiles_for_old_and_new_cards(nvrtc, dtype):
    for kernel in ib.explain(*functions.record_all(dtype, "interp", repeats=17)).kernels:
        for architecture in ("compute_75", "compute_90"):
            assert compile_errors(nvrtc, kernel.source("cuda"), architecture) is None
