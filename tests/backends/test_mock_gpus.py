"""The HIP and Metal drivers and their emitted source, over the mocks of tests/mocks."""

import re

import pytest
from support.devices import FAMILIES, FAMILIES_ON_WARPS
from support.processes import mock_gpus, run_command, run_python


def check(call, **environment):
    run_python(f"from support.scripts import on_mock_gpus; on_mock_gpus.{call}", **environment)


def verify(device, *words, **environment):
    process = run_command("verify", device, *(["--only", *words] if words else []), **environment)
    assert (process.returncode, process.stdout.split()[-1]) == (0, "PASSED"), process.stdout + process.stderr


@pytest.mark.parametrize("device", ["hip", "hip:1", "metal"])
def test_a_sample_of_the_golden_suite(device):
    cases = [
        "exp",
        "to_float16",
        "row_sums",
        "held_softmax",
        "group_norm_channels_last",
        "column_scans",
        "mask",
        "short_sorts",
        "topk",
        "stencil",
        "bag_maxima",
        "ctc_loss",
        "max_pool",
        "dot",
        "loop_walks",
    ]
    verify(device, "float32", *cases, **mock_gpus(hip="gfx942,gfx1100", metal="apple"))


@pytest.mark.slow
@pytest.mark.parametrize("groups", [["elementwise"], ["rows"], FAMILIES], ids=lambda groups: groups[0])
@pytest.mark.parametrize("device", ["hip", "metal"])
def test_the_golden_suite(device, groups):
    verify(device, *groups, **mock_gpus(hip="gfx942", metal="apple"))


@pytest.mark.slow
def test_the_golden_families_on_warps_of_32():
    verify("hip", *FAMILIES_ON_WARPS, **mock_gpus(hip="gfx1100"))


@pytest.mark.slow
def test_flushing_changes_no_bit_where_no_subnormal_arises():
    groups = ["schedules", "products", "indexing", "fft"]
    process = run_command("verify", "metal", "--only", "float32", *groups, **mock_gpus(metal="apple:flushes"))
    assert process.stdout.splitlines()[-1] == "FAILED: 0 cases, and the self-test", process.stdout


def test_arrays_move_between_any_two_devices():
    names = ["hip", "hip:1", "metal", "metal:1", "cpu", "interp"]
    check(f"copies_between_any_two({names})", **mock_gpus(hip="gfx942,gfx1100", metal="apple,amd"))


@pytest.mark.parametrize("name", ["streams_and_threads", "memory_runs_out"])
@pytest.mark.parametrize("device", ["hip:1", "metal"])
def test_the_drivers(device, name):
    check(f"{name}({device!r})", **mock_gpus(hip="gfx942,gfx942", metal="apple"))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["hip", pytest.param("metal", marks=pytest.mark.exhaustive), "opencl"])
def test_old_kernels_are_unloaded(device):
    check(f"old_kernels_are_unloaded({device!r})", **mock_gpus(hip="gfx942", metal="apple"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "model"), [("hip", "gfx942:tiny_groups"), ("hip", "gfx1100:short_grid"), ("metal", "apple:small_groups")]
)
def test_a_kernels_group_limit_and_the_grids_change_no_bit(kind, model):
    check(f"limits_change_no_bit({kind!r})", **mock_gpus(**{kind: model}))


@pytest.mark.parametrize(("kind", "chip"), [("hip", "gfx1100"), ("metal", "apple")])
def test_errors(kind, chip, tmp_path):
    check(f"too_many_threads_are_refused({kind!r})", **mock_gpus(**{kind: f"{chip}:small_groups"}))
    crashing = mock_gpus(**{kind: f"{chip}:crashes"})
    check(f"a_crash_is_an_error_and_stays_one({kind!r})", **crashing, ISOBIT_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("name", ["metal_batches_and_frees", "metal_buffers_are_limited"])
def test_metal(name):
    check(f"{name}()", **mock_gpus(metal="apple"))


def test_float64_on_metal_is_a_clear_error(tmp_path):
    check(f"metal_has_no_float64({str(tmp_path)!r})", **mock_gpus(metal="apple"))


def test_matmul_uses_matrix_instructions():
    check("matmul_uses_matrix_instructions()", **mock_gpus(hip="gfx942"))


def test_matrix_instructions_are_used_only_if_they_pass_the_self_test(tmp_path):
    (sources := tmp_path / "sources").mkdir()
    gpus = mock_gpus(hip="gfx942,gfx942:backward_mfma")
    check("wrong_matrix_instructions_are_not_used()", **gpus, ISOBIT_MOCK_SOURCES=sources, ISOBIT_CACHE_DIR=tmp_path)
    texts = [path.read_text() for path in sorted(sources.iterdir())]
    assert [bool(re.search("= __builtin_amdgcn_mfma", text)) for text in texts if "product" in text] == [True, False]
