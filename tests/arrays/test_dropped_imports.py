"""Dropping an import does not wait for the GPU. Its producer gets the memory back once the GPU has finished."""

import ctypes
import threading

import numpy as np
import pytest
from fuzz_programs.sequences.harness import foreign
from support.devices import DEVICES
from support.processes import mock_gpus, run_python

import isobit as ib

NOT_READY = 600

# The mock runs work only when something waits for it.
ON_THE_MOCK = """
    import ctypes, os
    from support.arrays import address_in
    hip = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so")
    owner, streams = ib.asarray(np.arange(300.0), device="hip"), [ib.Stream("hip"), ib.Stream("hip")]
    address = address_in(capsule := owner.__dlpack__()).value

    class Producer:
        is_returned = False

        def __del__(self):
            Producer.is_returned = True

    def is_returned():
        # Making an import runs the releases that are due.
        ib.from_dlpack(np.zeros(1))
        return Producer.is_returned

    def use_and_drop():
        Producer.is_returned, results = False, []
        x = ib._core._wrap(address, (300,), (1,), ib.float64, "hip", owner=Producer())
        for stream in streams:
            with ib.options(stream=stream):
                results.append(x * 2)
        del x
        ib.eval(ib.zeros(3, device="hip"))
        assert not is_returned()
        return results

    results = use_and_drop()
    for stream in streams:
        assert not is_returned()
        stream.synchronize()
    assert hip.hipDeviceSynchronize() == 0
    ib.eval(ib.zeros(3, device="hip"))
    assert is_returned() and results[1].tolist() == list(range(0, 600, 2))

    for wait in (ib.synchronize, ib.release_memory):
        results = use_and_drop()
        wait()
        assert is_returned() and results[0].tolist() == list(range(0, 600, 2))
"""


def test_on_the_mock():
    run_python(ON_THE_MOCK, **mock_gpus(hip="gfx942"))


@pytest.mark.skipif("cuda" not in DEVICES, reason="ISOBIT_TEST_DEVICES does not name cuda")
def test_on_cuda():
    owner, stream = ib.asarray(np.arange(1000), device="cuda"), ib.Stream("cuda")
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxPushCurrent_v2(context) == 0
    with ib.options(stream=stream):
        x = ib.from_dlpack(foreign(owner))
        ib.eval(x * 2)
        ib.synchronize()
        # The stream is held up until the semaphore is posted, or for a minute if dropping waits.
        libc, gate, handle = ctypes.CDLL(None), (ctypes.c_int64 * 8)(), ctypes.c_void_p(stream.handle)
        assert libc.sem_init(gate, 0, 0) == cuda.cuLaunchHostFunc(handle, libc.sem_wait, gate) == 0
        (opener := threading.Timer(60, libc.sem_post, (gate,))).start()
        try:
            doubled = x * 2
            del x
            assert cuda.cuStreamQuery(handle) == NOT_READY
        finally:
            opener.cancel()
            libc.sem_post(gate)
    assert cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert doubled.tolist() == list(range(0, 2000, 2))
