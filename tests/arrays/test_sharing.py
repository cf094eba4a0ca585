"""DLPack, `copy=False` and `copy_to`, with NumPy as the other library."""

import gc
import weakref

import numpy as np
import pytest
from support.arrays import BFLOAT16, DTYPES, assert_same_bits, edge_values, mixed_magnitudes
from support.processes import mock_gpus, run_python

import isobit as ib

WAYS_IN = [ib.from_dlpack, lambda data: ib.asarray(data, copy=False)]


@pytest.fixture
def data():
    return mixed_magnitudes(np.random.default_rng(0), (70, 90))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_a_round_trip_copies_nothing(dtype):
    data = edge_values(dtype)
    back = np.from_dlpack(ib.from_dlpack(data, copy=False), copy=False)
    assert np.shares_memory(back, data)
    assert_same_bits(back, data)


@pytest.mark.parametrize("share", WAYS_IN, ids=["dlpack", "asarray"])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[1:, 3:],
        lambda a: a.ravel()[1:],
        lambda a: a[::-1, ::-7],
        lambda a: np.broadcast_to(a[0], (5, 90)),
        lambda a: a[:0],
        lambda a: a[3, 3, ...],
    ],
    ids=["transposed", "corner", "misaligned", "reversed", "broadcast", "empty", "0-d"],
)
def test_any_strides_give_the_bits_of_a_snapshot(data, share, view):
    x, snapshot = share(view(data)), ib.asarray(view(data))
    assert_same_bits(x, view(data))
    assert_same_bits(ib.sum(ib.tanh(x)), ib.sum(ib.tanh(snapshot)))
    assert_same_bits(np.from_dlpack(x), view(data))


@pytest.mark.parametrize("share", WAYS_IN, ids=["dlpack", "asarray"])
def test_views_follow_the_memory_and_results_do_not(data, share):
    before, x = data.copy(), share(data)
    row, results = x[2], [x + 1, ib.sum(x), ib.sort(x), x @ x.T, ib.concat([x, x]), ib.asarray(x, copy=True)]
    data[...] = 7
    assert row.tolist() == [7] * 90
    x = ib.asarray(before)
    for actual, expected in zip(results, [x + 1, ib.sum(x), ib.sort(x), x @ x.T, ib.concat([x, x]), x], strict=True):
        assert_same_bits(actual, expected)


def test_only_copy_to_writes_shared_memory(data):
    before = data.copy()
    x, y = ib.from_dlpack(data), ib.from_dlpack(data)
    x += 1
    y[0] = 5
    ib.eval(x, y, ib.exp(ib.from_dlpack(data)))
    assert_same_bits(data, before)
    assert_same_bits(x, before + 1)

    ib.copy_to(ib.from_dlpack(data)[::2, 1], 3)
    before[::2, 1] = 3
    assert_same_bits(data, before)
    ib.copy_to(data, ib.arange(90))
    assert data.tolist() == [list(range(90))] * 70


def test_copy_to_reads_all_before_it_writes(data):
    square = data[:, :70]
    expected, x = square.T.copy(), ib.from_dlpack(square)
    ib.copy_to(x, x.T)
    assert_same_bits(square, expected)


def test_a_refused_copy_writes_nothing(data):
    before, frozen = data.copy(), data.view()
    frozen.flags.writeable = False
    for destination, values, kind, words in [
        (frozen, 1, ValueError, "read-only"),
        (ib.broadcast_to(ib.from_dlpack(data)[0], (2, 90)), 1, ValueError, "several elements in one place"),
        (data, ib.zeros(3), ValueError, r"\(3,\) do not broadcast to \(70, 90\)"),
        (data, ib.zeros(1, dtype=ib.complex64), TypeError, "complex64"),
    ]:
        with pytest.raises(kind, match=f"copy_to: .*{words}"):
            ib.copy_to(destination, values)
    with pytest.raises(IndexError):
        ib.copy_to(data, ib.zeros(9)[ib.arange(90) + 0])
    assert_same_bits(data, before)
    assert not np.from_dlpack(ib.from_dlpack(frozen)).flags.writeable


def test_a_consumers_write_reaches_no_other_array(data):
    x = ib.asarray(data)
    row, pending = x[0], x * 2
    np.from_dlpack(x)[...] = 1
    assert_same_bits(x, np.ones_like(data))
    assert_same_bits(row, data[0])
    assert_same_bits(pending, data * 2)
    with pytest.raises(BufferError, match="broadcast"):
        np.from_dlpack(ib.broadcast_to(row, (2, 90)), copy=False)


def test_exporting_a_result_allocates_nothing(data):
    x = ib.asarray(data) * 2
    ib.eval(x)
    allocated = ib.stats().allocated_bytes
    exported = np.from_dlpack(x, copy=False)
    assert ib.stats().allocated_bytes == allocated
    del x
    ib.eval(ib.asarray(data) * 3)
    assert_same_bits(exported, data * 2)


@pytest.mark.parametrize("share", WAYS_IN, ids=["dlpack", "asarray"])
def test_the_owner_lives_as_long_as_the_array(share):
    data = np.arange(5)
    owner, x = weakref.ref(data), share(data)[1:]
    del data
    gc.collect()
    assert owner() is not None
    x.__dlpack__()
    del x
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize(("bytes_past_boundary", "copies"), [(0, 0), (16, 1)])
def test_a_compiled_function_fuses_ops_on_shared_memory(data, bytes_past_boundary, copies):
    room = np.empty(data.nbytes + 64, np.uint8)
    placed = np.ndarray(data.shape, data.dtype, room, (bytes_past_boundary - room.ctypes.data) % 64)
    placed[...] = data
    step = ib.compile(lambda x: ib.tanh(x * 2 + 1))
    x = ib.from_dlpack(placed)
    step(x)
    placed *= 2
    launches = ib.stats().launches
    result = step(x)
    assert ib.stats().launches == launches + copies + 1
    assert_same_bits(result, ib.tanh(ib.asarray(data * 2) * 2 + 1))


def test_every_device_exports_to_the_cpu(device, data):
    assert_same_bits(np.from_dlpack(ib.asarray(data, device=device).T, device="cpu"), data.T)
    moved = ib.from_dlpack(data, device=device)
    assert moved.device == device
    assert_same_bits(moved, data)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: ib.asarray([1, 2], copy=False), ValueError, "without a copy"),
        (lambda: ib.asarray(np.ones(2, ">f4"), copy=False), ValueError, "without a copy"),
        (lambda: ib.asarray(np.ones(2), dtype=ib.int8, copy=False), ValueError, "without a copy"),
        (lambda: ib.from_dlpack(np.ones(2), device="interp", copy=False), BufferError, "needs a copy"),
        (lambda: ib.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32), copy=False), BufferError, "multiple of 4"),
        (lambda: ib.from_dlpack([1]), AttributeError, "use asarray"),
        (lambda: ib.zeros(1).__dlpack__(stream=3), ValueError, "no streams"),
    ],
)
def test_what_cannot_be_shared_says_why(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize(
    "name", ["the_consumer_waits", "ops_run_on_a_foreign_stream", "an_import_waits_for_the_producer"]
)
def test_streams_on_a_mock_gpu(name):
    run_python(f"from support.scripts import on_mock_streams; on_mock_streams.{name}()", **mock_gpus(hip="gfx942"))
