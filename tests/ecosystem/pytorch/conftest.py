import pytest
from support.devices import TORCH_DEVICES

import isobit as ib


@pytest.fixture
def afresh():
    """Forgets what PyTorch has compiled, seeds it, and lets the interpreter run small kernels."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    with ib.options(jit="auto"):
        yield


@pytest.fixture(params=TORCH_DEVICES)
def torch_device(request):
    return request.param


@pytest.fixture(params=[*TORCH_DEVICES, "interp-warp32"])
def any_torch_device(request, monkeypatch):
    """Also tensors on the CPU that the interpreter computes, with a GPU's kernels."""
    from isobit.torch._execution.ops import op_runner
    from isobit.torch._tensors import DEVICE_NAMES

    if request.param.startswith("interp"):
        monkeypatch.setitem(DEVICE_NAMES, "cpu", request.param)
        monkeypatch.setattr("isobit.torch._paths.adam._PROGRAMS", ib._core._ProgramTable(64))
        op_runner.cache_clear()
        request.addfinalizer(op_runner.cache_clear)
        return "cpu"
    return request.param


@pytest.fixture(scope="session")
def rank_pools():
    from rank_pool import RankPool

    pools = {device: RankPool(device) for device in TORCH_DEVICES}
    yield pools
    for pool in pools.values():
        pool.close()


@pytest.fixture
def pool(rank_pools, torch_device):
    """Its ranks share one device."""
    return rank_pools[torch_device]


@pytest.fixture
def cpu_pool(rank_pools):
    return rank_pools["cpu"]
