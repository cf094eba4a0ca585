import gc
import sys

import numpy as np
import pytest
from support.arrays import assert_same_bits
from support.processes import run_python

import isobit as ib

DATA = np.arange(10_000, dtype=np.float32).reshape(100, 100)


def allocated_by(*arrays):
    before = ib.stats().allocated_bytes
    ib.eval(*arrays)
    return ib.stats().allocated_bytes - before


def test_a_fused_chain_allocates_only_its_outputs(device):
    x, y = ib.asarray(DATA, device=device), ib.asarray(DATA.T, device=device)
    named = ib.sigmoid(x) * ib.tanh(y)
    assert allocated_by(named + ib.sqrt(abs(x)), named > 0.5) == DATA.nbytes + DATA.size
    assert allocated_by(ib.sum(ib.square(x - y), axis=1)) == 400


@pytest.mark.parametrize(
    ("function", "donates"),
    [
        pytest.param(lambda x: -x, True, id="plain"),
        pytest.param(lambda x: x * x + x, True, id="read several times"),
        pytest.param(lambda x: -x.T, True, id="transposed"),
        pytest.param(lambda x: -x[3:], True, id="whole rows"),
        pytest.param(lambda x: -x[:60], True, id="16,000 bytes to spare"),
        pytest.param(lambda x: -x[:59], False, id="16,400 bytes to spare"),
        pytest.param(lambda x: -x[0, :2], False, id="two elements"),
        pytest.param(lambda x: -x[::-1], False, id="reversed"),
        pytest.param(lambda x: -x[:, 1:], False, id="not dense"),
        pytest.param(lambda x: x + x.T, False, id="another index map"),
        pytest.param(lambda x: x[1:] - x[:-1], False, id="shifted"),
        pytest.param(lambda x: x > 5, False, id="another item size"),
    ],
)
def test_donation(device, function, donates):
    result, expected = function(ib.asarray(DATA, device=device)), function(DATA)
    assert allocated_by(result) == (0 if donates else expected.nbytes)
    assert_same_bits(result, expected)


def test_a_buffer_passes_to_another_dtype_of_its_size(device):
    result = ib.astype(ib.asarray(DATA, device=device), ib.int32)
    assert allocated_by(result) == 0
    assert_same_bits(result, DATA.astype(np.int32))


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: x.T, lambda x: x + 0, lambda x: x.view(ib.int32), np.asarray])
def test_a_buffer_that_anything_else_holds_is_kept(hold):
    x = ib.asarray(DATA)
    holder, result = hold(x), -x
    del x
    assert allocated_by(result) == DATA.nbytes
    assert_same_bits(holder, hold(ib.asarray(DATA)))


def test_an_input_that_could_be_donated_and_is_returned_too_keeps_its_values(device):
    def both(x):
        return x[...], x + 1

    for function in (both, ib.compile(both)):
        for _ in range(2):
            same, increased = function(ib.asarray(DATA, device=device))
            assert_same_bits(increased, DATA + 1)
            assert_same_bits(same, DATA)


def test_a_buffer_is_kept_for_a_later_kernel(device):
    x = ib.asarray(DATA, device=device)
    first, second = -x, x.T + x
    del x
    ib.eval(first, second, ib.sum(first, axis=0) + first)
    assert_same_bits(first, -DATA)
    assert_same_bits(second, DATA.T + DATA)


def test_an_updated_array_stays_in_place(device):
    x = ib.asarray(DATA, device=device)
    for _ in range(3):
        x += 1
        assert allocated_by(x) == 0
    assert_same_bits(x, DATA + 3)


def test_pending_readers_run_before_an_update_so_that_it_stays_in_place(device):
    x = ib.asarray(DATA, device=device)
    peak, doubled = ib.max(x * 3, axis=1), x * 2
    x -= x * 0.5
    assert ib.explain(peak, doubled).kernels == []
    assert allocated_by(x) == 0
    assert_same_bits(x, DATA * 0.5)
    assert_same_bits(peak, DATA.max(axis=1) * 3)
    assert_same_bits(doubled, DATA * 2)


def test_an_update_leaves_a_huge_reader_pending():
    x = ib.asarray(DATA)
    huge = ib.zeros((2**31, 1, 1)) + x
    x += 1
    assert_same_bits(x, DATA + 1)
    assert_same_bits(huge[7], DATA)


def test_memory_is_given_back_and_reused():
    before = ib.stats().live_bytes
    address = np.asarray(ib.ones(123_456)).ctypes.data
    assert ib.stats().live_bytes == before
    assert np.asarray(ib.zeros(123_400)).ctypes.data == address


def test_pending_ops_do_not_hoard_their_inputs():
    run_python("""
        import os
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        chunk = np.ones(min(memory // 512, 2**28) // 4, np.float32)
        total = ib.zeros(chunk.shape)
        for _ in range(40):
            total += ib.asarray(chunk)
        assert ib.stats().peak_bytes <= memory // 32 + 7 * chunk.nbytes
        assert ib.max(total).item() == 40
    """)


def test_a_glance_at_a_huge_pending_array_computes_only_that(device):
    assert ib.arange(2**40, device=device)[-2:].tolist() == [2**40 - 2, 2**40 - 1]
    assert ib.eye(10**6, device=device)[2, :4].tolist() == [0, 0, 1, 0]


def test_running_out_of_memory_loses_nothing(device):
    x = ib.asarray(DATA, device=device)
    small, huge = x + 1, ib.zeros((2**31, 1, 1), device=device) + x
    for _ in range(2):
        with pytest.raises(
            MemoryError, match=f"out of memory on {device}: cannot allocate {2**31 * DATA.nbytes} bytes"
        ):
            ib.eval(small, huge)
    with pytest.raises(MemoryError):
        np.asarray(huge)
    assert_same_bits(small, DATA + 1)
    assert_same_bits(huge[12_345] * 1, DATA)


@pytest.fixture
def limited(device):
    """The device, with an empty pool, and with whatever limit the test sets lifted afterwards."""
    gc.collect()
    ib.release_memory()
    yield device
    ib.set_memory_limit(None, device=device)


def test_past_a_users_limit_arrays_stay_usable_and_a_retry_works(limited):
    ib.set_memory_limit(2**24, device=limited)
    data = np.arange(2**20, dtype=np.float32)
    held = []
    with pytest.raises(MemoryError, match=f"on {limited}: .* of {2**24} in use .* set_memory_limit"):
        for _ in range(5):
            held.append(ib.asarray(data, device=limited))
    result = held[0] + 1
    with pytest.raises(MemoryError):
        ib.eval(result)
    assert_same_bits(held[0], data)
    held.pop()
    assert_same_bits(result, data + 1)

    ib.set_memory_limit(0, device=limited)
    assert_same_bits(result, data + 1)
    del result, held
    assert ib.release_memory() < data.nbytes, "what is past the limit is not kept"
    ib.set_memory_limit(None, device=limited)
    assert_same_bits(ib.asarray(data, device=limited) + 1, data + 1)


def test_the_pool_keeps_a_quarter_of_the_limit_and_gives_that_back_on_request(limited):
    def idle_after_freeing():
        held = [ib.asarray(np.zeros(2**20, np.uint8), device=limited) for _ in range(8)]
        del held
        return ib.release_memory()

    assert idle_after_freeing() == 8 * 2**20
    assert ib.release_memory() == 0
    ib.set_memory_limit(2**24, device=limited)
    assert idle_after_freeing() == 2**22
    with pytest.raises(ValueError, match="set_memory_limit: the limit is -1 bytes"):
        ib.set_memory_limit(-1, device=limited)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no such limit")
def test_a_limit_on_address_space_is_an_error_not_a_crash():
    run_python("""
        import resource, pytest
        ib.eval(ib.ones(2**20))
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        with pytest.raises(MemoryError, match="out of memory on cpu"):
            ib.eval(ib.ones(2**30 + 1))
        assert ib.sum(ib.ones(10)).item() == 10
    """)


@pytest.mark.exhaustive_on_opencl
@pytest.mark.slow
def test_indices_past_32_bits(compiled_device):
    columns = 2**16 + 4
    x = ib.reshape(ib.arange(2**15 * columns, device=compiled_device) % 251, (2**15, columns))
    x = ib.astype(x, ib.uint8)
    ib.eval(x)
    tail = (np.arange(x.size - 2 * columns, x.size) % 251).astype(np.uint8).reshape(2, columns)
    assert_same_bits(x[-2:] + 1, tail + 1)
    assert_same_bits(ib.sum(x, axis=1)[-2:], tail.sum(axis=1))
    assert ib.sum(x).item() == x.size // 251 * sum(range(251)) + sum(range(x.size % 251))
