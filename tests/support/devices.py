"""The devices that the tests run on."""

import os

DEVICES = os.environ.get("ISOBIT_TEST_DEVICES", "interp,interp-warp32,cpu,opencl").split(",")
HAS_CUDA = "cuda" in DEVICES
TORCH_DEVICES = ["cpu", *["cuda"] * HAS_CUDA]
