"""DLPack's stream protocol on the mock HIP runtime, where work runs only when something waits for it."""

import ctypes
import os
from ctypes import c_size_t, c_void_p

import numpy as np
import pytest
from support.arrays import address_in, assert_same_bits

import isobit as ib

DATA = np.arange(1, 301, dtype=np.float32)
HIP = ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so")


def new_stream():
    handle = c_void_p()
    assert HIP.hipStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
    return handle.value


def read_on(stream, capsule):
    seen = np.zeros_like(DATA)
    assert (
        HIP.hipMemcpyDtoHAsync(c_void_p(seen.ctypes.data), address_in(capsule), c_size_t(seen.nbytes), c_void_p(stream))
        == 0
    )
    assert HIP.hipStreamSynchronize(c_void_p(stream)) == 0
    return seen


def the_consumer_waits():
    x, own = ib.asarray(DATA, device="hip"), new_stream()
    assert x.__dlpack_device__() == (10, 0)
    for factor, (given, stream) in enumerate([(own, own), (None, 0), (0, 0)], 2):
        assert_same_bits(read_on(stream, (x * factor).__dlpack__(stream=given)), DATA * factor)
    assert not np.array_equal(read_on(own, (x * 9).__dlpack__(stream=-1)), DATA * 9)
    for reserved in (1, 2, -2):
        with pytest.raises(ValueError, match="is no stream on hip"):
            x.__dlpack__(stream=reserved)


def ops_run_on_a_foreign_stream():
    handle, x = new_stream(), ib.asarray(DATA, device="hip")
    stream = ib.Stream("hip", handle=handle)
    assert stream.handle == handle
    with ib.options(stream=stream):
        y = x * 3
    assert_same_bits(read_on(handle, y.__dlpack__(stream=-1)), DATA * 3)
    del stream
    assert HIP.hipStreamDestroy(c_void_p(handle)) == 0
    assert_same_bits(y + 1, DATA * 3 + 1)


def an_import_waits_for_the_producer():
    class Producer:
        """Its upload is still in the queue."""

        memory = ib.asarray(np.zeros_like(DATA), device="hip")

        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, stream):
            own, event = new_stream(), c_void_p()
            capsule = self.memory.__dlpack__(stream=own)
            upload = address_in(capsule), c_void_p(DATA.ctypes.data), c_size_t(DATA.nbytes), c_void_p(own)
            assert HIP.hipMemcpyHtoDAsync(*upload) == HIP.hipEventCreateWithFlags(ctypes.byref(event), 2) == 0
            assert HIP.hipEventRecord(event, c_void_p(own)) == HIP.hipStreamWaitEvent(c_void_p(stream), event, 0) == 0
            return capsule

    x = ib.from_dlpack(Producer())
    with ib.options(stream=ib.Stream("hip")):
        assert_same_bits(x[1:] * 2, DATA[1:] * 2)
    ib.copy_to(x, x + 1)
    assert_same_bits(read_on(0, x.__dlpack__()), DATA + 1)
