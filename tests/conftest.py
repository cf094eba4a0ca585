"""Device tests run on each device in ISOBIT_TEST_DEVICES. One that is named and missing fails; it is never skipped."""

import os

import pytest
from support.devices import DEVICES

import isobit as ib

# PoCL spends far longer on tuning these small kernels than on running them.
os.environ.setdefault("POCL_WORK_GROUP_METHOD", "loops")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# TRL would report each trainer that a test makes to the model hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = getattr(item, "callspec", None) and item.callspec.params
        if given and any(given.get(name) == "opencl" for name in ("device", "compiled_device", "any_device")):
            for tier in ("slow", "exhaustive"):
                if item.get_closest_marker(f"{tier}_on_opencl"):
                    item.add_marker(tier)


@pytest.fixture(params=DEVICES)
def device(request):
    return ib.Device(request.param)


@pytest.fixture(params=[name for name in DEVICES if not name.startswith("interp")])
def compiled_device(request):
    return ib.Device(request.param)


@pytest.fixture(params=dict.fromkeys([*DEVICES, "interp-warp64"]))
def any_device(request):
    """Also a GPU with wide warps, small groups, and no waiting between them."""
    return ib.Device(request.param)


@pytest.fixture
def all_devices():
    return [ib.Device(name) for name in DEVICES]


@pytest.fixture(scope="session", autouse=True)
def fresh_kernel_cache(tmp_path_factory):
    os.environ["ISOBIT_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(autouse=True)
def compile_even_small_cases():
    ib.set_default_device("cpu")
    with ib.options(jit="always"):
        yield
