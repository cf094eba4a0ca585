"""Calls a mock as no driver should, given `hip` or `metal` and the mistake to make. It prints HIP's status."""

import os
import re
import sys
from ctypes import (
    CDLL,
    Structure,
    addressof,
    byref,
    c_bool,
    c_char_p,
    c_size_t,
    c_uint64,
    c_ulong,
    c_void_p,
    create_string_buffer,
)
from pathlib import Path

import numpy as np

import isobit as ib

# These go at the start of the kernel's body.
STATEMENTS = {
    ("hip", "none"): "BARRIER(); BARRIER();",
    ("hip", "no release"): "__builtin_amdgcn_s_barrier(); FENCE(__ATOMIC_ACQUIRE); BARRIER();",
    ("hip", "no acquire"): "BARRIER(); FENCE(__ATOMIC_RELEASE); __builtin_amdgcn_s_barrier();",
    ("metal", "weak barrier"): "threadgroup_barrier(mem_flags::mem_threadgroup);",
    ("metal", "wrong space"): "threadgroup u32 m9[4] __attribute__((aligned(64)));\n*(device u32*)(m9 + 0) = 0;",
}


def kernel_for(target, mistake):
    source = ib.explain(-ib.asarray(np.zeros(1, np.float32), device="interp")).kernels[0].source(target)
    entry = re.search(r"(isobit_\w+).*\n", source)
    source = f"{source[: entry.end()]}  {STATEMENTS.get((target, mistake), '')}\n{source[entry.end() :]}"
    return source.encode(), entry[1].encode()


def on_hip(mistake):
    folder = Path(os.environ["ROCM_PATH"]) / "lib"
    hip, rtc = (CDLL(min(folder.glob(f"lib{name}.*"))) for name in ("amdhip64", "hiprtc"))
    source, name = kernel_for("hip", mistake)
    program, module, function, stream, memory = (c_void_p() for _ in range(5))
    size = c_size_t()
    rtc.hiprtcCreateProgram(byref(program), source, b"kernel", 0, None, None)
    assert rtc.hiprtcCompileProgram(program, 1, (c_char_p * 1)(b"--offload-arch=gfx942:xnack-")) == 0
    rtc.hiprtcGetCodeSize(program, byref(size))
    rtc.hiprtcGetCode(program, code := create_string_buffer(size.value))
    hip.hipModuleLoadData(byref(module), code)
    hip.hipModuleGetFunction(byref(function), module, name)
    hip.hipStreamCreateWithFlags(byref(stream), 1)
    hip.hipMalloc(byref(memory), c_size_t(256))

    values = [c_uint64(0), memory, memory, *(c_uint64(1) for _ in range(20))]
    parameters = (c_void_p * len(values))(*(addressof(value) for value in values))
    if mistake == "other device":
        hip.hipSetDevice(1)
    groups, threads = {"empty": (0, 1), "oversized": (1, 2048), "huge grid": (2**24, 256)}.get(mistake, (1, 1))
    status = hip.hipModuleLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, stream, parameters, None)
    if mistake == "released":
        hip.hipFree(memory)
    print(status or hip.hipStreamSynchronize(stream))


class Size(Structure):
    _fields_ = (("width", c_ulong), ("height", c_ulong), ("depth", c_ulong))


def on_metal(mistake):
    metal = CDLL(os.environ["ISOBIT_METAL_LIBRARY"])
    for function in ("objc_msgSend", "sel_registerName", "objc_getClass", "MTLCopyAllDevices"):
        getattr(metal, function).restype = c_void_p

    def send(receiver, selector, *arguments):
        typed = [c_ulong(each) if isinstance(each, int) else each for each in arguments]
        return c_void_p(metal.objc_msgSend(receiver, c_void_p(metal.sel_registerName(selector.encode())), *typed))

    def string(text):
        return send(c_void_p(metal.objc_getClass(b"NSString")), "stringWithCString:encoding:", text, 4)

    if mistake != "no pool":
        metal.objc_autoreleasePoolPush()
    source, name = kernel_for("metal", mistake)
    device, error = send(c_void_p(metal.MTLCopyAllDevices()), "objectAtIndex:", 0), c_void_p()
    options = send(send(c_void_p(metal.objc_getClass(b"MTLCompileOptions")), "alloc"), "init")
    send(options, "setFastMathEnabled:", c_bool(False))
    send(options, "setLanguageVersion:", 3 << 16)
    library = send(device, "newLibraryWithSource:options:error:", string(source), options, byref(error))
    if not library:
        text = send(send(error, "localizedDescription"), "UTF8String")
        sys.exit(f"mock GPU: {c_char_p(text.value).value.decode().split(':')[0]}")
    function = send(library, "newFunctionWithName:", string(name))
    pipeline = send(device, "newComputePipelineStateWithFunction:error:", function, byref(error))
    buffer = send(device, "newBufferWithLength:options:", 256, 0)
    if mistake == "released":
        metal.objc_release(buffer)

    commands = send(send(device, "newCommandQueue"), "commandBuffer")
    encoder = send(commands, "computeCommandEncoder")
    send(encoder, "setComputePipelineState:", pipeline)
    for slot in range({"too many buffers": 32, "too few buffers": 1}.get(mistake, 2)):
        send(encoder, "setBuffer:offset:atIndex:", buffer, 0, slot)
    send(encoder, "setBytes:length:atIndex:", (c_uint64 * 20)(0, *[1] * 19), 160, 30)
    groups, threads = {"empty": (0, 1), "oversized": (1, 2048)}.get(mistake, (1, 1))
    send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", Size(groups, 1, 1), Size(threads, 1, 1))
    if mistake != "still encoding":
        send(encoder, "endEncoding")
    send(commands, "commit")
    send(commands, "waitUntilCompleted")


if __name__ == "__main__":
    {"hip": on_hip, "metal": on_metal}[sys.argv[1]](sys.argv[2])
