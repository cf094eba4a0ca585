import re

import numpy as np
import pytest
from oracles.reference import tree_sum
from support.arrays import assert_all_same_bits, assert_same_bits, mixed_magnitudes
from support.processes import run_python

import isobit as ib

A, B = mixed_magnitudes(np.random.default_rng(0), (2, 12, 20))


def softmax(x):
    e = ib.exp(x - ib.max(x, axis=-1, keepdims=True))
    return e * (1 / ib.sum(e, axis=-1, keepdims=True))


@pytest.mark.parametrize(
    ("program", "kernels"),
    [
        pytest.param(lambda x, y: [ib.sigmoid(x) * ib.tanh(y) + ib.sqrt(abs(x))], 1, id="chain"),
        pytest.param(lambda x, y: [ib.sum(ib.square(x - y))], 1, id="into a reduction"),
        pytest.param(lambda x, y: [ib.sqrt(ib.sum(x * x, axis=0) / 12) + y[0]], 1, id="after a reduction"),
        pytest.param(lambda x, y: [(x + y[0]).T[::-2, 1:] * 2], 1, id="through a transpose and a slice"),
        pytest.param(lambda x, y: [ib.reshape(x + y[0], -1) * 2], 1, id="through a reshape"),
        pytest.param(lambda x, y: [ib.sum(ib.reshape(x.T, (5, 48)), axis=1)], 1, id="through a copying reshape"),
        pytest.param(lambda x, y: [x + ib.exp(y[0])], 1, id="through a broadcast"),
        pytest.param(lambda x, y: [ib.astype(x, ib.bfloat16).view(ib.int16) + 1], 1, id="through casts"),
        pytest.param(lambda x, y: [x + y, x * y, x < y], 1, id="several outputs"),
        pytest.param(lambda x, y: [x * y, ib.sum(x * y, axis=1), ib.max(x, axis=1)], 1, id="maps beside reductions"),
        pytest.param(lambda x, y: [ib.sum(x, axis=0), ib.sum(x, axis=1)], 2, id="different axes"),
        pytest.param(lambda x, y: [x - ib.sum(x, axis=1, keepdims=True) / 20], 1, id="a broadcast reduction"),
        pytest.param(lambda x, y: [ib.ones((9000, 1)) * ib.tan(y[0])], 2, id="a costly operand, broadcast far"),
        pytest.param(lambda x, y: [ib.ones((9000, 1)) * (y[0] + 1)], 1, id="a cheap operand, broadcast far"),
        pytest.param(lambda x, y: [ib.ones((9000, 1)) * y[0, [3, 1] * 10]], 2, id="a gather, broadcast far"),
        pytest.param(lambda x, y: [softmax(x)], 1, id="softmax"),
        pytest.param(lambda x, y: [ib.reshape(x + y[0], -1)[7:] * 2], 2, id="a view that no strides express"),
    ],
)
def test_what_shares_a_kernel(program, kernels):
    x, y = ib.asarray(A), ib.asarray(B)
    outputs = program(x, y)
    assert len(ib.explain(*outputs).kernels) == kernels
    before = ib.stats().launches
    ib.eval(outputs)
    assert ib.stats().launches - before == kernels
    with ib.options(fusion=False, jit="never"):
        for fused, unfused in zip(outputs, program(x, y), strict=True):
            assert_same_bits(fused, unfused)


def test_without_fusion_each_op_is_a_kernel():
    x = ib.asarray(A)
    with ib.options(fusion=False):
        assert [kernel.name for kernel in ib.explain(ib.sum(ib.exp(x) * 2)).kernels] == ["exp", "multiply", "sum"]
    assert [kernel.name for kernel in ib.explain(ib.sum(ib.exp(x) * 2)).kernels] == ["exp_multiply_sum"]


def test_explain_runs_nothing_and_gives_source_for_any_target():
    y = ib.sum(ib.exp(ib.asarray(A)), axis=1)
    before = ib.stats()
    (kernel,) = ib.explain(y).kernels
    assert (kernel.shape, kernel.inputs, kernel.outputs) == ((12, 20), 1, 1)
    assert "__shfl_xor_sync" in kernel.source("cuda")
    assert "__kernel void" in kernel.source("opencl")
    assert "vector_size" in kernel.source("cpu")
    assert kernel.source("ir").startswith("kernel exp_sum")
    assert (ib.stats().launches, ib.stats().compiles) == (before.launches, before.compiles)
    with pytest.raises(ValueError, match="unknown target 'vulkan'"):
        kernel.source("vulkan")
    ib.eval(y)
    assert ib.explain(y).kernels == []


def test_gpu_accesses_are_16_bytes_wide_and_indices_narrow():
    source = ib.explain(ib.asarray(np.zeros(65_536, np.float32)) + 1).kernels[0].source("cuda")
    assert source.count("*(u32x4*)") == 2
    assert "(i32)(blockIdx.x)" in source
    assert "(i64)(blockIdx.x)" in ib.explain(ib.zeros(2**31) + 1).kernels[0].source("cuda")


def test_a_program_too_large_for_one_kernel_is_split(device):
    data = mixed_magnitudes(np.random.default_rng(1), (60, 33))
    arrays = [ib.asarray(row, device=device) for row in data]
    left, right, expected = arrays[0], arrays[0], data[0]
    for array, row in zip(arrays[1:], data[1:], strict=True):
        left, right, expected = left + array, array + right, expected + row
    assert 1 < len(ib.explain(left).kernels) <= 4
    assert_same_bits(left, expected)
    assert_same_bits(right, expected)


def test_a_repeated_stencil_does_not_blow_up():
    x, expected = ib.asarray(A), A
    for _ in range(5):
        x, expected = ((a[1:-1, :-2] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]) * 0.25 for a in (x, expected))
    assert len(ib.explain(x).kernels) <= 5
    assert_same_bits(x, expected)


def test_an_intermediate_that_was_fused_away_can_still_be_read(device):
    x = ib.asarray(A, device=device)
    doubled = x * 2
    total = ib.sum(doubled, axis=1)
    del x
    assert_all_same_bits({"total": (total, tree_sum(A * 2, 1))})
    assert_same_bits(doubled, A * 2)


def test_sizes_and_scalars_are_arguments(compiled_device):
    before = ib.stats()
    for step, length in enumerate(np.linspace(1000, 100_000, 100).astype(int) + np.arange(100) % 4):
        data = np.arange(length, dtype=np.float32)
        assert_same_bits(ib.asarray(data, device=compiled_device) * (step + 0.5), data * np.float32(step + 0.5))
    assert ib.stats().compiles + ib.stats().cache_hits - before.compiles - before.cache_hits <= 10


LONG_LOOP = """
    import resource, sys, threading
    def built():
        return ib.stats().compiles + ib.stats().cache_hits
    def resident():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "darwin" else 1)
    def loop():
        global passed
        x, expected = ib.ones(1000), np.ones(1000, np.float32)
        a = ib.asarray(np.full(1000, 0.999, np.float32))
        with ib.options(jit="always"):
            for step in range(100_000):
                x, expected = x * a + step % 7, expected * np.float32(0.999) + step % 7
                if step == 20_000:
                    kernels, kilobytes = built(), resident()
            assert built() == kernels <= 5
            assert resident() - kilobytes < 20_000 and ib.stats().peak_bytes < 100_000
            assert np.asarray(x).tobytes() == expected.tobytes()
        passed = True
    ib.eval(ib.zeros(1))
    threading.stack_size(1 << 20)
    thread = threading.Thread(target=loop)
    thread.start()
    thread.join()
    assert passed
"""


def test_a_long_loop_needs_no_eval(compiled_device):
    run_python(LONG_LOOP, ISOBIT_DEVICE=compiled_device)


def probed(x):
    ib.eval(ib.sum(x))
    return [x * 0.5 + 1]


@pytest.mark.parametrize(
    ("start", "advance"),
    [
        pytest.param(
            lambda: [ib.asarray(A), ib.asarray(B)], lambda x, v: [x + v * 0.01, v - x * 0.01], id="two states"
        ),
        pytest.param(lambda: [ib.asarray(A)], probed, id="a probe"),
        pytest.param(lambda: [ib.zeros(100)], probed, id="a probe of a generated state"),
        pytest.param(lambda: [ib.asarray(A)], lambda x: [x - ib.max(x)], id="normalising"),
        pytest.param(
            lambda: [ib.asarray(A), ib.zeros(())], lambda x, s: [x * 0.5, s + ib.sum(x)], id="a running total"
        ),
    ],
)
def test_other_loops_stop_compiling(start, advance):
    def built_by(state):
        before = ib.stats().compiles + ib.stats().cache_hits
        for _ in range(1000):
            state[:] = advance(*state)
        return ib.stats().compiles + ib.stats().cache_hits - before

    state = start()
    assert built_by(state) <= 12
    assert built_by(state) == 0


def test_a_repeated_graph_takes_its_own_data_constants_and_holders():
    def step(data, scale, first):
        x = ib.asarray(data)
        return x, (x[first:][:6] * scale + 1) - ib.sum(x * scale)

    for data, scale, first in [(A, 2, 0), (B, 3, 0), (A, 5, 1), (B, 7, 1)]:
        expected = (data[first:][:6] * scale + 1) - tree_sum(data * scale)
        assert_same_bits(step(data, scale, first)[1], expected)
        held, result = step(data, scale, first)
        assert_same_bits(result, expected)
        assert_same_bits(held, data)


def test_a_repeated_graph_follows_its_operands_alignment(device):
    data = np.arange(2**17 + 8, dtype=np.float32)
    for first in [0, 1, 0, 3, 4]:
        # The result takes over the buffer, and so starts where the slice does.
        x = ib.asarray(data, device=device)[first:][: 2**17] + 1
        ib.eval(x)
        assert_same_bits(x * 2, (data[first:][: 2**17] + 1) * 2)


def test_a_sum_of_gathered_rows_reads_them_as_vectors():
    table = ib.asarray(np.arange(640, dtype=np.float32).reshape(10, 64), device="interp-warp32")
    indices = np.arange(24).reshape(6, 4) % 10
    sums = ib.sum(table[ib.asarray(indices, device=table.device)], axis=1)
    assert re.search(r"columns: .* 4 lanes", str(ib.explain(sums)))
    assert sums.tolist() == np.asarray(table)[indices].sum(1).tolist()
