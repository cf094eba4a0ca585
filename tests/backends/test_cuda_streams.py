"""DLPack's stream protocol on CUDA itself, with the driver as the consumer. on_mock_streams.py has HIP's."""

import ctypes
import re
import threading
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest
from support.arrays import address_in
from support.devices import DEVICES
from support.processes import run_command
from support.scripts import on_captured_streams

import isobit as ib

pytestmark = pytest.mark.skipif("cuda" not in DEVICES, reason="ISOBIT_TEST_DEVICES does not name cuda")

NOT_READY = 600


@pytest.fixture
def driver():
    ib.Device("cuda")
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == cuda.cuCtxPushCurrent_v2(context) == 0
    yield cuda
    assert cuda.cuCtxPopCurrent_v2(byref(context)) == 0


@pytest.mark.parametrize(("factor", "given"), [(3, None), (4, 1), (5, 2), (6, "own"), (7, -1)])
def test_the_consumer_waits_for_slow_work(driver, factor, given):
    producer, own = ib.Stream("cuda"), ib.Stream("cuda")
    x, seen = ib.asarray(np.arange(1000), device="cuda"), np.zeros(1000, np.int64)
    ib.eval(x * 0)
    ib.synchronize()

    # The slow work is a wait for a semaphore.
    libc, gate = ctypes.CDLL(None), (ctypes.c_int64 * 8)()
    assert libc.sem_init(gate, 0, 0) == driver.cuLaunchHostFunc(c_void_p(producer.handle), libc.sem_wait, gate) == 0
    opener = threading.Timer(60 if given == -1 else 0.3, libc.sem_post, (gate,))
    opener.start()
    try:
        with ib.options(stream=producer):
            y = x * factor
        capsule = y.__dlpack__(stream=own.handle if given == "own" else given)
        if given == -1:
            assert driver.cuStreamQuery(c_void_p(producer.handle)) == NOT_READY
        else:
            consumer = c_void_p({None: 1, "own": own.handle}.get(given, given))
            copy = c_void_p(seen.ctypes.data), address_in(capsule), c_size_t(seen.nbytes), consumer
            assert driver.cuMemcpyDtoHAsync_v2(*copy) == driver.cuStreamSynchronize(consumer) == 0
            assert seen.tolist() == list(range(0, 1000 * factor, factor))
    finally:
        opener.cancel()
        libc.sem_post(gate)
        producer.synchronize()


@pytest.mark.parametrize("name", ["refused_under_capture", "a_finished_stream_leaves_a_capture_alone"])
def test_a_stream_that_is_being_captured(driver, name):
    getattr(on_captured_streams, name)(on_captured_streams.Cuda(driver))


def test_pytorch_cannot_capture_isobit_into_its_graph():
    torch = pytest.importorskip("torch")
    import isobit.torch

    x = torch.ones(8, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x * 2
        with pytest.raises(ib.DeviceError, match="being captured"), isobit.torch.mode():
            x + 1
    graph.replay()
    with isobit.torch.mode():
        assert (y + 1).tolist() == [3] * 8


def test_the_self_test_leaves_the_cards_features_on():
    report = run_command("verify", "cuda", "--only", "float32", "add").stdout
    assert "self-test: it passes the self-test\nfeatures:  look-back" in report
    if re.search(r"device: .*H[12]00(?!.*MIG)", report):
        assert re.search(
            "features:  look-back, clusters of (8|16), bulk copies, tensor cores, float64 tensor cores", report
        )


def test_stream_0_is_refused():
    with pytest.raises(ValueError, match="0 is no stream on cuda"):
        ib.ones(1, device="cuda").__dlpack__(stream=0)
