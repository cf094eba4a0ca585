"""A kernel's call is a pending op, unless the host must see something of it first."""

import numpy as np
import pytest

import isobit as ib


@ib.kernel
def leapfrog(x, v):
    energy = 0.0
    for i in range(len(x)):
        v[i] = v[i] - x[i] * 0.5
        x[i] = x[i] + v[i]
        energy += v[i]
    return energy


@ib.kernel
def count(keys, bins):
    for i in range(len(keys)):
        bins[keys[i] % len(bins)] += 1


@ib.kernel
def place(x, at):
    for i in range(len(at)):
        x[at[i]] = 1.0


@ib.kernel
def shift(x, out):
    for i in range(len(x)):
        out[i] = x[i] + 1


def launches():
    return ib.stats().launches


def test_a_call_launches_nothing_until_one_of_its_results_is_read(device):
    x, v = ib.asarray([2.0, 4.0], device=device), ib.asarray([1.0, 1.0], device=device)
    before = launches()
    energy = leapfrog(x, v)
    assert launches() == before
    assert ib.explain(x, v).routines == ["leapfrog"]
    assert v.tolist() == [0, -1]
    after = launches()
    assert x.tolist() == [2, 3]
    assert launches() == after
    assert energy.item() == -1


def test_a_result_that_is_dropped_does_not_take_the_others_with_it(device):
    for kept in range(2):
        state = [ib.asarray([2.0, 4.0], device=device), ib.asarray([1.0, 1.0], device=device)]
        leapfrog(*state)
        state = state[kept]
        assert state.tolist() == [[2, 3], [0, -1]][kept]


def test_a_long_chain_of_calls_updates_both_arrays_in_place(device):
    size = 1 << 12
    x, v = (ib.asarray(np.full(size, each, np.float32), device=device) for each in (2, 1))
    model_x, model_v = np.float32(2), np.float32(1)
    before = ib.stats().allocated_bytes
    for _ in range(150):
        leapfrog(x, v)
        model_v = model_v - model_x * np.float32(0.5)
        model_x = model_x + model_v
    ib.eval(x, v)
    assert ib.stats().allocated_bytes - before < 4 * size
    assert (x[7].item(), v[7].item()) == (model_x, model_v)


def test_earlier_values_outlive_a_pending_call(device):
    x, v = ib.asarray([2.0, 4.0], device=device), ib.asarray([1.0, 1.0], device=device)
    view, doubled = x[1:], v * 2
    leapfrog(x, v)
    assert (x.tolist(), view.tolist(), doubled.tolist()) == ([2, 3], [4], [2, 2])


def test_a_logged_call_is_lazy(device):
    keys, bins = ib.arange(1000, device=device), ib.zeros(3, dtype=ib.int32, device=device)
    before = launches()
    count(keys, bins)
    assert launches() == before
    assert bins.tolist() == [334, 333, 333]


def test_a_call_that_needs_a_verdict_raises_at_once(device):
    x = ib.zeros(4, device=device)
    with pytest.raises(IndexError, match="index 4 is out of range"):
        place(x, ib.asarray([1, 4], device=device))
    assert x.tolist() == [0, 0, 0, 0]


def test_a_pending_operand_may_come_to_lie_in_the_middle_of_a_buffer(device):
    x = ib.asarray(np.arange(64, dtype=np.float32), device=device)[3:] * 2
    out = ib.empty(61, device=device)
    shift(x, out)
    y = ib.asarray(np.arange(64, dtype=np.float32), device=device)[3:] * 2
    leapfrog(y, out)
    assert x.tolist() == list(range(6, 128, 2))
    assert out.tolist() == [each / 2 + 1 for each in range(6, 128, 2)]
    assert y.tolist() == [1.5 * each + 1 for each in range(6, 128, 2)]
