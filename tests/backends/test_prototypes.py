"""The drivers declare the vendors' functions themselves. Where a vendor's headers are installed, the two must agree."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT

FOLDERS = [
    Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "include",
    Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "include",
    Path(os.environ.get("OPENCL_ROOT") or "/usr") / "include",
    # PyTorch's wheels bring NVIDIA's headers, and through Triton, that of HIP's runtime.
    *(Path(folder) / part for folder in sys.path for part in ("nvidia/cu13/include", "triton/backends/amd/include")),
]

# Two types are passed alike if they are words of one size, floats of one size, or pointers to types that are. A pointer
# to void, to a vendor's opaque type or to a function is a word, which is how the drivers declare handles.
PASSED_ALIKE = """
#include <cstddef>
#include <type_traits>

template <class T> constexpr std::size_t size_of() {
  if constexpr (std::is_function_v<T> || !requires { sizeof(T); }) return 0; else return sizeof(T);
}
template <class A, class B> constexpr bool alike() {
  using To = std::remove_pointer_t<A>;
  using Other = std::remove_pointer_t<B>;
  if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B> && size_of<To>() > 1 && size_of<Other>() > 1)
    return alike<To, Other>();
  else
    return size_of<A>() == size_of<B>() && std::is_floating_point_v<A> == std::is_floating_point_v<B>;
}
template <class R, class... As, class S, class... Bs> constexpr bool agree(R (*)(As...), S (*)(Bs...)) {
  if constexpr (sizeof...(As) != sizeof...(Bs)) return false; else return alike<R, S>() && (alike<As, Bs>() && ...);
}
template <class Own, class Theirs> constexpr bool agrees = agree(Own(), Theirs());
static_assert(!agrees<int (*)(int*), int (*)(long*)> && !agrees<int (*)(int), int (*)(int, int)>);
using namespace isobit::driver;
"""

CUDA = {
    "Api::function_static_bytes": "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES",
    "Api::function_most_dynamic_bytes": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "Api::function_large_clusters": "CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED",
    "Api::multiprocessor_count": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "Api::capability_major": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "Api::capability_minor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "Api::most_shared_bytes": "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "Api::stub_library": "CUDA_ERROR_STUB_LIBRARY",
    "Api::launch_may_overlap": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "Api::map_of_uint16": "CU_TENSOR_MAP_DATA_TYPE_UINT16",
    "Api::map_swizzle_128": "CU_TENSOR_MAP_SWIZZLE_128B",
    "Api::map_promotion_256": "CU_TENSOR_MAP_L2_PROMOTION_L2_256B",
    "sizeof(LaunchAttribute)": "sizeof(CUlaunchAttribute)",
    "offsetof(LaunchAttribute, value)": "offsetof(CUlaunchAttribute, value)",
    "offsetof(GraphNode, shared_bytes)": "offsetof(CUDA_KERNEL_NODE_PARAMS_v2, sharedMemBytes)",
    "offsetof(GraphNode, parameters)": "offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams)",
    "offsetof(LaunchShape, shared_bytes)": "offsetof(CUlaunchConfig, sharedMemBytes)",
    "offsetof(LaunchShape, attribute_count)": "offsetof(CUlaunchConfig, numAttrs)",
}
HIP = {
    f"offsetof(Properties, {own})": f"offsetof(hipDeviceProp_t, {theirs})"
    for own, theirs in [
        ("uuid", "uuid"),
        ("memory", "totalGlobalMem"),
        ("warp_size", "warpSize"),
        ("max_group_size", "maxThreadsPerBlock"),
        ("max_grid_shape", "maxGridSize"),
        ("multiprocessors", "multiProcessorCount"),
        ("architecture", "gcnArchName"),
    ]
}
for own, in_cuda, in_hip in [
    ("StreamApi::out_of_memory", "CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"),
    ("StreamApi::no_device", "CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"),
    ("StreamApi::not_ready", "CUDA_ERROR_NOT_READY", "hipErrorNotReady"),
    ("StreamApi::first_capture_error", "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "hipErrorStreamCaptureUnsupported"),
    ("StreamApi::last_capture_error", "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "hipErrorStreamCaptureWrongThread"),
    ("function_max_threads", "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK", "HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK"),
    ("stream_non_blocking", "CU_STREAM_NON_BLOCKING", "hipStreamNonBlocking"),
    ("event_with_timing", "CU_EVENT_DEFAULT", "hipEventDefault"),
    ("event_with_sleep", "CU_EVENT_BLOCKING_SYNC", "hipEventBlockingSync"),
    ("event_without_timing", "CU_EVENT_DISABLE_TIMING", "hipEventDisableTiming"),
]:
    CUDA[own], HIP[own] = in_cuda, in_hip
OPENCL = {
    f"Api::{own}": f"CL_{(theirs or own).upper()}"
    for own, _, theirs in (
        pair.partition("=")
        for pair in """allocation_failure=mem_object_allocation_failure out_of_host_memory invalid_buffer_size
        type_gpu=device_type_gpu type_all=device_type_all read_write=mem_read_write
        queue_profiling=queue_profiling_enable device_type device_max_group_size=device_max_work_group_size
        device_float_config=device_single_fp_config device_memory_size=device_global_mem_size device_name
        driver_version device_version device_double_config=device_double_fp_config program_binary_sizes
        program_binaries program_build_log kernel_max_group_size=kernel_work_group_size
        device_max_compute_units command_start=profiling_command_start command_end=profiling_command_end
        has_exact_divide_and_sqrt=fp_correctly_rounded_divide_sqrt""".split()  # noqa: SIM905
    )
}


def read_driver(name):
    return (ROOT / "src/driver" / name).read_text()


def declared_functions(source):
    """Each as its type in the driver, and the vendor's name."""
    own = re.findall(r'\(\*(\w+)\)\([^;=]*= library\["(\w+)"\]', source)
    common = re.findall(r'\.(\w+) = library\["(\w+)"\]', source)
    assert len(own) + len(common) == source.count('= library["') > 20
    return [(f"decltype(Api::{a})", b) for a, b in own] + [(f"decltype(StreamApi::{a})", b) for a, b in common]


def compiler_functions(prefix, parts, *files):
    source = "using Program = void*; using Texts = const char* const*;"
    functions = []
    for result, parameters, name in re.findall(
        r"(\w+) \(\*const \w+\)(\(.*\)) = (?:rtc\.)?function\((.*)\);", "".join(map(read_driver, files))
    ):
        names = {name.replace("part", part) for part in parts}
        functions += [(f"{result} (*){parameters}", prefix + re.sub('[" +]', "", each)) for each in sorted(names)]
    assert len(functions) >= 8
    return source, functions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "headers", "compiler", "numbers"),
    [
        ("cuda", ["cuda.h", "nvrtc.h"], ("nvrtc", ["CUBIN", "PTX", "ProgramLog"], "rtc.cpp", "nvrtc.cpp"), CUDA),
        ("hip", ["hip/hip_runtime_api.h", "hip/hiprtc.h"], ("hiprtc", ["Code", "ProgramLog"], "rtc.cpp"), HIP),
        ("opencl", ["CL/cl.h"], None, OPENCL),
    ],
    ids=["cuda", "hip", "opencl"],
)
def test_a_driver_agrees_with_the_vendors_headers(driver, headers, compiler, numbers):
    folder = next((folder for folder in FOLDERS if (folder / headers[0]).exists()), None)
    if folder is None:
        pytest.skip(f"{headers[0]} is not installed")
    headers = [name for name in headers if (folder / name).exists()]
    aliases, functions = compiler_functions(*compiler) if len(headers) > 1 else ("", [])
    lines = [
        *(f"#include <{name}>" for name in headers),
        *(f'#include "driver/{name}.cpp"' for name in (driver, "stream_driver")),
        PASSED_ALIKE,
        aliases,
        *(
            f'static_assert(agrees<{own}, decltype(&{theirs})>, "{theirs}");'
            for own, theirs in functions + declared_functions(read_driver(f"{driver}.cpp"))
        ),
        *(f"static_assert({own} == {theirs});" for own, theirs in numbers.items()),
    ]
    options = ["-std=c++20", "-w", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    includes = [f"-I{path}" for path in (ROOT / "src", ROOT / "include", folder)]
    process = subprocess.run(
        ["c++", *options, *includes, "-xc++", "-"], input="\n".join(lines), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
