"""Without a GPU, CUDA source can still be compiled."""

import ctypes
import ctypes.util
from pathlib import Path

import pytest
from programs import Program

import isobit as ib


@pytest.fixture(scope="module")
def nvrtc():
    wheels = Path(ib.__file__).parents[1].glob("nvidia/*/lib/libnvrtc.so.*")
    return ctypes.CDLL(ctypes.util.find_library("nvrtc") or str(next(wheels)))


def compile_errors(nvrtc, source):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"--gpu-architecture=sm_90"))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode() if status else None


def test_random_programs_compile(nvrtc):
    kernels = [kernel for seed in range(150) for kernel in ib.explain(*Program(seed).run("interp")).kernels]
    assert len(kernels) > 150
    for kernel in kernels:
        assert compile_errors(nvrtc, kernel.source("cuda")) is None
