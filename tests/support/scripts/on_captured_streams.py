"""While another library captures a stream into a graph, isobit refuses to use it, and loses nothing."""

import contextlib
import ctypes
import os
from ctypes import byref, c_void_p

import numpy as np
import pytest

import isobit as ib

# In this mode the driver itself refuses only what touches the stream.
RELAXED = 2


class Vendor:
    def new_stream(self):
        handle = c_void_p()
        assert self.create(byref(handle), 1) == 0
        return handle.value

    @contextlib.contextmanager
    def capturing(self, handle):
        assert self.begin(c_void_p(handle), RELAXED) == 0
        try:
            yield
        finally:
            status = self.end(c_void_p(handle), byref(c_void_p()))
        assert status == 0, "the capture is spoilt"


class MockHip(Vendor):
    def __init__(self):
        self.device, hip = "hip", ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so")
        self.create, self.begin, self.end = (
            hip.hipStreamCreateWithFlags,
            hip.hipStreamBeginCapture,
            hip.hipStreamEndCapture,
        )


class Cuda(Vendor):
    def __init__(self, cuda):
        self.device = "cuda"
        self.create, self.begin, self.end = cuda.cuStreamCreate, cuda.cuStreamBeginCapture_v2, cuda.cuStreamEndCapture


def refused_under_capture(vendor):
    device, data = vendor.device, np.arange(300.0, dtype=np.float32)
    step = ib.compile(lambda x: ib.sum(x * 2) + x)
    for stream in (ib.Stream(device, handle=vendor.new_stream()), ib.Stream(device)):
        with ib.options(stream=stream):
            x, counter = ib.asarray(data, device=device), ib.asarray(data, device=device)
            ib.eval(x + 1, step(x), step(x))
            stream.synchronize()
            pending = x + 1
            counter += 1
            calls = [
                lambda pending=pending: ib.eval(pending),
                lambda counter=counter: ib.eval(counter),
                lambda x=x: step(x),
                lambda: ib.asarray(data, device=device),
                x.tolist,
            ]
            with vendor.capturing(stream.handle):
                for call in calls:
                    with pytest.raises(ib.DeviceError, match=r"being captured.*torch\.cuda\.graph.*isobit\.compile"):
                        call()
            assert pending.tolist() == counter.tolist() == (data + 1).tolist()
            assert step(x).tolist() == (data + 2 * data.sum()).tolist()


def a_finished_stream_leaves_a_capture_alone(vendor):
    handle, x = vendor.new_stream(), ib.arange(4, device=vendor.device)
    assert x.tolist() == [0, 1, 2, 3]
    stream = ib.Stream(vendor.device, handle=handle)
    with vendor.capturing(handle):
        del stream
        assert (x + 1).tolist() == [1, 2, 3, 4]
