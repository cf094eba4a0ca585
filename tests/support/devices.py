"""The devices that the tests run on."""

import os

DEVICES = os.environ.get("ISOBIT_TEST_DEVICES", "interp,interp-warp32,cpu,opencl").split(",")
HAS_CUDA = "cuda" in DEVICES
TORCH_DEVICES = ["cpu", *["cuda"] * HAS_CUDA]
# The groups of the golden suite that reach every family of kernels. The first ones share work within a warp.
FAMILIES_ON_WARPS = ["schedules", "products", "convolution", "linalg", "indexing", "creation", "kernels"]
FAMILIES = [*FAMILIES_ON_WARPS, "pooling", "sequences", "fft", "special"]
