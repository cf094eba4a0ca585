import csv
from pathlib import Path

import numpy as np
import pytest
from oracles import orders
from support.arrays import FLOATS, assert_all_same_bits, assert_same_bits, mixed_magnitudes

import isobit as ib

INNER = {"ordering": "inner_tree"}
with Path(__file__).with_name("inner_tree.tsv").open() as table:
    PUBLISHED = list(csv.DictReader((line for line in table if not line.startswith("#")), delimiter="\t"))


def published_input(op, dtype, rows, length):
    """PyTorch made it on a GPU, which multiplies by reciprocals and narrows through float32."""
    i = np.arange(rows * length, dtype=np.float64).reshape(rows, length)
    x = (i % 29 - 14) * (1 / 29) + (i % 7 - 3) * (1 / 13) + (i % 4093 - 2046) * (1 / 4093) * 0.25
    if op == "prod":
        x = 1 + x * (1 / max(8, np.sqrt(length)))
    return x if dtype == "float64" else x.astype(np.float32).astype(dtype)


@pytest.mark.parametrize("case", PUBLISHED, ids=lambda case: "-".join(list(case.values())[:4]))
@pytest.mark.exhaustive_on_opencl
def test_the_hashes_that_pytorch_publishes(device, case):
    x = ib.asarray(published_input(case["op"], case["dtype"], int(case["rows"]), int(case["length"])), device=device)
    reduce = {"sum": ib.sum, "prod": ib.prod, "norm2": ib.vector_norm}[case["op"]]
    assert ib.digest(reduce(x, 1, **INNER))[:16] == case["digest"]


def test_the_case_that_tells_the_orders_apart(device):
    data = np.zeros(4 * 8192, np.float32)
    data[::8192] = [1e20, 1, -1e20, 1]
    x = ib.asarray(data, device=device)
    assert (ib.sum(x, **INNER).item(), ib.sum(x).item()) == (1, 0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.exhaustive_on_opencl
def test_a_sum_keeps_the_sign_of_zero_for_whole_vectors_alone(device, dtype):
    for length in (1, 2, 3, 4, 8, 12, 16, 32, 64, 128):
        total = ib.sum(ib.asarray(np.full((3, length), -0.0, dtype), device=device), 1, **INNER)
        assert_same_bits(total, np.full(3, -0.0 if length * dtype.itemsize in (16, 32, 64, 128) else 0, dtype), length)


def check(device, data):
    x, columns = ib.asarray(data, device=device), ib.asarray(data.T.copy(), device=device)
    for array, axis in ((x, 1), (columns, 0)):
        assert_all_same_bits(
            {
                f"sum {data.shape}": (ib.sum(array, axis, **INNER), orders.inner_sum(data)),
                f"var {data.shape}": (ib.var(array, axis, correction=0.5, **INNER), orders.inner_var(data, 0.5)),
                f"argmax {data.shape}": (ib.argmax(array, axis, **INNER), data.argmax(1)),
            }
        )


@pytest.mark.parametrize("device", ["interp", "interp-warp32"])
def test_every_length_up_to_300(device):
    for length in range(1, 301):
        check(device, mixed_magnitudes(np.random.default_rng(length), (3, length)))


@pytest.mark.parametrize("length", [5, 33, 300, 8193, 24_576, 24_577, 32_769, 100_003])
@pytest.mark.exhaustive_on_opencl
def test_around_each_launch_plan(any_device, length):
    check(any_device, mixed_magnitudes(np.random.default_rng(length), (2, length)))


@pytest.mark.exhaustive_on_opencl
def test_several_axes_and_a_broadcast_result(any_device):
    data = mixed_magnitudes(np.random.default_rng(0), (2, 500, 80))
    x, flat = ib.asarray(data, device=any_device)[..., :72], data[..., :72].reshape(2, -1)
    centred = x - ib.mean(x, (1, 2), keepdims=True, **INNER)
    assert_same_bits(centred, data[..., :72] - (orders.inner_sum(flat) / np.float32(36_000))[:, None, None])


@pytest.mark.parametrize(("length", "launches"), [(32, 1), (5000, 1), (24_576, 1), (24_580, 2), (2**20, 2)])
def test_a_gpu_takes_a_second_launch_past_three_blocks(length, launches):
    x = ib.broadcast_to(ib.asarray(np.ones(length, np.float32), device="interp-warp32"), (64, length))
    (kernel,) = ib.explain(ib.sum(x, 1, **INNER)).kernels
    assert len(kernel.launches) == launches


def test_only_this_order_compiles_for_each_length():
    def sources(**options):
        rows = (ib.asarray(np.ones((64, length), np.float32)) for length in (600, 800, 1000))
        return {ib.explain(ib.sum(x, 1, **options)).kernels[0].source("cuda") for x in rows}

    assert (len(sources()), len(sources(**INNER))) == (1, 3)


@pytest.mark.parametrize("reduce", [ib.sum, ib.prod, ib.mean, ib.var, ib.max, ib.argmin, ib.vector_norm, ib.any])
def test_what_it_cannot_honour_is_an_error(reduce):
    for dtype in (ib.int32, ib.bool):
        with pytest.raises(TypeError, match=f"{reduce.__name__}: the ordering 'inner_tree' is for real floats"):
            reduce(ib.ones(3, dtype=dtype), **INNER)
    with pytest.raises(TypeError, match="complex64"):
        reduce(ib.ones(3, dtype=ib.complex64), **INNER)
    with pytest.raises(ValueError, match="ordering is 'tree' or 'inner_tree', not 'fast'"):
        reduce(ib.ones(3), ordering="fast")
