"""What happens to an index that is out of range, wherever it lives."""

import numpy as np
import pytest
from support.arrays import assert_same_bits

import isobit as ib


def test_host_indices_are_checked_at_the_call(device):
    x = ib.zeros(64, device=device)[:5]
    for key in (8, [8], np.array([0, 8, 9]), ib.asarray([8]) if device.name != "cpu" else [8]):
        with pytest.raises(IndexError, match=r"^index: 8 is out of range for axis 0 of size 5$"):
            x[key]
        with pytest.raises(IndexError, match=r"^store: 8 is out of range for axis 0 of size 5$"):
            x[key] = 1
    assert x.tolist() == [0] * 5


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.slow_on_opencl
def test_the_first_in_row_major_order_is_named(any_device, on_device):
    def place(indices):
        return ib.asarray(indices.T, device=any_device).T if on_device else indices

    x = ib.zeros((5, 7), device=any_device)
    rows, columns = np.zeros((300, 400), np.int32), np.zeros(400, np.int64)
    rows[[200, 200, 201, 299], [399, 17, 0, 1]] = [5, -6, 8, 9]
    with pytest.raises(IndexError, match="-6 is out of range for axis 0 of size 5"):
        np.asarray(x[place(rows), place(columns)])
    columns[[300, 301]] = [-(2**63), 7]
    with pytest.raises(IndexError, match=f"{-(2**63)} is out of range for axis 1 of size 7"):
        np.asarray(x[place(rows), place(columns)])
    with pytest.raises(IndexError, match=f"{2**64 - 1} is out of range for axis 0 of size 5"):
        np.asarray(x[place(np.array([0, 2**64 - 1], np.uint64))])


@ib.kernel
def doubled(x):
    out = ib.empty(x.shape[0])
    total = 0.0
    for i in range(x.shape[0]):
        out[i] = 2 * x[i]
        total += x[i]
    return out, total


@pytest.mark.slow_on_opencl
def test_what_comes_of_a_failed_read_raises_each_time(device):
    x = ib.arange(4.0, device=device)
    bad = x[ib.asarray([0, 1, 4], device=device)]
    stored = ib.zeros(9, device=device)
    stored[:3] = bad
    results = [bad, bad[0], ib.sum(bad[:2] + 1), ib.sort(bad), ib.concat([x, bad]), stored, *doubled(bad)]
    results += [x[ib.astype(bad, ib.int32)], x.at[ib.asarray([0, 1, 2], device=device)].add(bad)]
    ib.eval(results)
    results += [bad.view(ib.int32), bad.view(ib.uint8), bad[[True, False, False]]]
    ib.synchronize()
    for result in results * 2:
        with pytest.raises(IndexError, match=r"^index: 4 is out of range for axis 0 of size 4$"):
            np.asarray(result)
    with pytest.raises(IndexError, match="4 is out of range"):
        x[:3][bad > 0]
    assert x.tolist() == [0, 1, 2, 3]


def test_indices_are_checked_where_nothing_is_read(device):
    with pytest.raises(IndexError, match="0 is out of range for axis 0 of size 0"):
        ib.zeros(0, device=device)[ib.asarray([0], device=device)]
    with pytest.raises(IndexError, match="3 is out of range for axis 0 of size 3"):
        ib.zeros((3, 0), device=device)[ib.asarray([3], device=device)]


@pytest.mark.parametrize("count", [3, 1500])
@pytest.mark.exhaustive_on_opencl
def test_a_failed_store_raises_once_and_changes_nothing(device, count):
    old = np.arange(400, dtype=np.float32).reshape(4, 100)
    indices = ib.asarray([0] * (count - 2) + [4, 9], device=device)

    def assign(x):
        x[indices] = 1
        return x

    def increase(x):
        x[indices] += 1
        return x

    for store in (assign, increase, lambda x: x.at[indices].add(1)):
        for wait in (ib.synchronize, lambda: ib.ones((), device=device).item(), None):
            x = store(ib.asarray(old, device=device))
            ib.eval(x)
            with pytest.raises(IndexError, match="4 is out of range for axis 0 of size 4; the store changed nothing"):
                wait() if wait else np.asarray(x)
            assert_same_bits(x, old)
            ib.synchronize()


def test_stores_after_a_failed_one_are_made(device):
    x = ib.zeros(3, device=device)
    for step in range(40):
        x = x.at[ib.asarray([1, 3 if step == 2 else 2], device=device)].add(1)
    with pytest.raises(IndexError, match="3 is out of range"):
        ib.synchronize()
    assert x.tolist() == [0, 39, 39]


def test_a_loop_that_never_reads_holds_few_checks(device):
    table = ib.arange(8, device=device)
    total, sizes = ib.zeros(2, dtype=ib.int64, device=device), []
    for step in range(200):
        total = total + table[ib.full(2, 9 if step == 3 else 1, device=device)]
        ib.eval(total)
        sizes.append(ib.stats().live_bytes)
    assert max(sizes[100:]) <= max(sizes[:100])
    with pytest.raises(IndexError, match="9 is out of range for axis 0 of size 8"):
        total.tolist()


def test_a_longer_loop_of_stores_compiles_nothing_more():
    x, places = ib.zeros(8), ib.asarray([1, 2])

    def store(times):
        for _ in range(times):
            x[places] = 1
            ib.eval(x)

    store(10)
    ib.synchronize()
    before = ib.stats().compiles
    store(45)
    ib.synchronize()
    assert ib.stats().compiles == before
    x[places + 6] = 2
    store(45)
    with pytest.raises(IndexError, match="8 is out of range"):
        ib.synchronize()
