"""The limits in docs/limits.md. bench/scaling.py and bench/long_loop.py have what needs a clock."""

import json
import struct
import zipfile

import numpy as np
import pytest
from support.processes import run_python

import isobit as ib

MANY = (1,) * 100_000

REFUSALS = {
    "zeros": (lambda x: ib.zeros(MANY), "limit of 32"),
    "reshape": (lambda x: ib.reshape(x, MANY), "limit of 32"),
    "tile": (lambda x: ib.tile(x, MANY), "limit of 32"),
    "new axes": (lambda x: x[(None,) * 32], "limit of 32"),
    "masks": (lambda x: x[(True,) * len(MANY)], "limit of 128"),
    "axes": (lambda x: ib.sum(x[None], axis=MANY), "repeated"),
    "eye": (lambda x: ib.eye(2**28 + 1), r"limit of 2\^56"),
    "repeat": (lambda x: ib.repeat(x, 2**55), r"limit of 2\^56"),
    "broadcast": (lambda x: ib.zeros((2**55, 1)) + x, r"limit of 2\^56"),
    "concat": (lambda x: ib.concat([ib.zeros(2**56), x]), r"limit of 2\^56"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_computes_nothing_and_is_short(call, message):
    x, before = ib.ones(3), ib.stats()
    with pytest.raises((ValueError, IndexError), match=message) as caught:
        call(x)
    assert len(str(caught.value)) < 400
    assert (ib.stats().launches, ib.stats().allocated_bytes) == (before.launches, before.allocated_bytes)


def test_arrays_at_the_limits_work(device):
    x = ib.reshape(ib.arange(4, device=device), (2, *MANY[:30], 2))
    assert ib.reshape(x + x.T, (-1,)).tolist() == [0, 3, 3, 6]
    assert ib.arange(2**56, device=device)[-1].item() == 2**56 - 1


def test_headers_past_the_limits_are_refused_in_little_memory(tmp_path):
    size = 2**26
    for name, start in [("a.npy", b"\x93NUMPY\2\0" + struct.pack("<I", size)), ("b.safetensors", b"\0\0\0\7\0\0\0\0{")]:
        with (tmp_path / name).open("wb") as file:
            file.write(start)
            file.truncate(2 * size)
    header = json.dumps({"x": {"dtype": "U8", "shape": [1] * 2**21, "data_offsets": [0, 1]}}).encode()
    (tmp_path / "c.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\0")
    with zipfile.ZipFile(tmp_path / "d.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    run_python(f"""
        import pathlib, pytest, resource, sys, isobit._npz
        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        ib.ones(1).item()
        before = peak()
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            with pytest.raises(ValueError, match="limit|at most"):
                ib.load(path)
            assert peak() - before < {size // 2}, path
    """)


def test_long_chains_need_no_deep_stack():
    run_python("""
        import threading
        from concurrent.futures import ThreadPoolExecutor

        def chains():
            x, at = ib.asarray(np.zeros(4, np.int32)), ib.asarray([1, 2, 3, 0])
            for step in range(3000):
                x = (x + 1)[at][::-1]
                x[step % 4] += 0
            assert x.tolist() == [3000] * 4
            for _ in range(3000):
                x = ib.concat([x[1:], x[:1]])
            x = ib.arange(300)
            for _ in range(300):
                x = ib.roll(x, 1)
            assert x.tolist() == list(range(300))

        threading.stack_size(512 * 1024)
        ThreadPoolExecutor(1).submit(chains).result()
    """)


@pytest.mark.parametrize(
    "work",
    [
        lambda x, count: [ib.sort(x) for _ in range(count)],
        lambda x, count: [x.at[0].set(step) for step in range(count)],
        lambda x, count: [ib.concat([x + step for step in range(count)])],
        lambda x, count: ib.compile(lambda y: [y[::-1] + step for step in range(count)])(x),
    ],
    ids=["sorts", "updates", "concat", "compile"],
)
def test_ten_times_the_ops_take_ten_times_the_launches_and_bytes(work):
    def cost(count):
        x, before = ib.asarray(np.ones(8, np.float32), device="interp"), ib.stats()
        ib.eval(*work(x, count))
        return np.array([ib.stats().launches - before.launches, ib.stats().allocated_bytes - before.allocated_bytes])

    assert all(cost(2000) <= 11 * cost(200))


def test_a_loop_holds_no_more_arrays_as_it_goes(device):
    x, at = ib.zeros(50, device=device), ib.asarray([3, 3, 7], device=device)

    def live_after(steps):
        nonlocal x
        for _ in range(steps):
            with ib.options(stream=ib.Stream(device)):
                x = x.at[at].add(1) * 0.5
                ib.eval(x)
        ib.synchronize()
        return ib.stats().live_bytes

    assert live_after(10) >= live_after(100)
