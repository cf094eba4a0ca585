"""Which device is the default, what the self-test catches, and what the `isobit` command says."""

import re

import pytest
from support.processes import mock_gpus, run_command, run_python

DEFAULT = "print(ib.zeros(1).device, ib.default_device())"


def default_and_warnings(**environment):
    process = run_python(DEFAULT, **environment)
    (name,) = set(process.stdout.split())
    return name, process.stderr.splitlines()


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [({}, "cpu"), ({"metal": "apple"}, "metal"), ({"hip": "gfx1100,gfx942:contracts", "metal": "apple"}, "hip")],
)
def test_the_default_is_the_first_gpu_and_never_opencl_on_a_cpu(gpus, expected):
    assert default_and_warnings(**mock_gpus(**gpus)) == (expected, [])


@pytest.mark.parametrize(
    ("gpus", "expected", "reasons"),
    [
        ({"hip": "gfx942:contracts,gfx1100"}, "hip:1", ["hip: .*contraction"]),
        ({"hip": "gfx942:loses_writes", "metal": "apple"}, "metal", ["hip: .*own writes"]),
        (
            {"hip": "broken", "metal": "apple:contracts,old"},
            "cpu",
            ["hip: HIP failed", "contraction", "metal:1: .*3.0'\\)"],
        ),
        ({"metal": "apple:flushes"}, "cpu", ["flushes subnormals to zero, so it must be chosen by name"]),
    ],
)
def test_an_unusable_gpu_is_passed_over_with_one_warning(gpus, expected, reasons):
    name, (warning,) = default_and_warnings(**mock_gpus(**gpus))
    assert name == expected
    assert re.search(".*".join([f"default device is {expected}", *reasons]), warning)


def test_a_driver_that_does_not_load_is_reported(tmp_path):
    (tmp_path / "Metal").write_text("not a library")
    name, (warning,) = default_and_warnings(**mock_gpus() | {"ISOBIT_METAL_LIBRARY": tmp_path / "Metal"})
    assert name == "cpu"
    assert str(tmp_path) in warning


def test_a_named_device_that_cannot_be_used_says_why():
    process = run_python(
        """
        import pytest
        for name, reason in [
            ("hip", "fails the self-test, with wrong bits in contraction.*isobit verify hip"),
            ("hip:2", "this machine has 2 of that kind"),
            ("metal", "its driver finds no device"),
            ("cuda", "no driver is installed|finds no device"),
        ]:
            for attempt in range(2):
                with pytest.raises(ib.DeviceError, match=f"device '{name}' is not available: .*({reason})"):
                    ib.zeros(1, device=name)
        with pytest.raises(ib.DeviceError, match="'metal' is not available"):
            ib.zeros(1)
        assert [device for device in ib.devices() if device.name.startswith("hip")] == ["hip:1"]
    """,
        **mock_gpus(hip="gfx942:contracts,gfx1100") | {"ISOBIT_DEVICE": "metal"},
    )
    assert process.stderr == ""


def test_a_device_that_only_flushes_works_by_name_with_one_warning():
    process = run_python(
        """
        assert "metal" not in ib.devices()
        results = [ib.asarray([1e-30, 3.0], device=name) * 1e-10 for name in ("metal", "metal", "interp")]
        assert results[0].tolist() == results[1].tolist() == [0, results[2][1].item()] != results[2].tolist()
    """,
        **mock_gpus(metal="apple:flushes"),
    )
    assert process.stderr.count("warning") == process.stderr.count("metal flushes subnormals") == 1


def test_each_fault_is_found_and_listed():
    wrong = {
        "contracts": "contraction",
        "unfused_fma": "fma",
        "rough_division": "division",
        "rough_sqrt": "sqrt",
        "truncates": "conversions",
        "narrow_shuffles": "shuffles",
        "weak_barriers": "barriers",
        "loses_writes": "own writes",
    }
    metal = ",".join([*(f"apple:{fault}" for fault in wrong), "apple:flushes", "intel", "amd"])
    process = run_command("devices", **mock_gpus(hip="gfx90a:backward_mfma", metal=metal))
    lines = dict(line.split(maxsplit=1) for line in process.stdout.splitlines() if line)
    expected = {
        "cuda": "absent",
        "hip": "ready .*passes the self-test, and does without its matrix instructions",
        **{
            f"metal:{number}".removesuffix(":0"): f"unusable .*fails the self-test, with wrong bits in {probe}"
            for number, probe in enumerate(wrong.values())
        },
        "metal:8": "by name .*flushes subnormals",
        "metal:9": "unusable .*SIMD-groups of 16",
        "metal:10": "ready .*passes the self-test; native orderings: tree$",
        "cpu": "ready .*passes the self-test",
        "opencl": "",
        "interp": "ready",
        "The": "default is hip",
    }
    assert process.returncode == 0
    for name, pattern in expected.items():
        assert re.match(pattern, lines[name]), process.stdout


@pytest.mark.parametrize(
    "gpus", [{"hip": "gfx1100:contracts,gfx1100:contracts"}, {"metal": "apple:flushes,apple:flushes"}]
)
def test_a_verdict_is_remembered_for_each_device_and_driver_version(gpus, tmp_path):
    sources = tmp_path / "sources"
    sources.mkdir()
    environment = mock_gpus(**gpus) | {"ISOBIT_CACHE_DIR": tmp_path, "ISOBIT_MOCK_SOURCES": sources}
    outcomes = []
    for version, compiled in [(1, 2), (1, 2), (2, 4), (1, 4)]:
        outcomes.append(default_and_warnings(**environment, ISOBIT_MOCK_VERSION=version))
        assert len(list(sources.iterdir())) == compiled
    assert outcomes == outcomes[:1] * 4


def test_a_gpu_can_be_told_to_do_without_a_feature():
    def report(without):
        process = run_command("verify", "hip", "--only", "dot", ISOBIT_WITHOUT=without, **mock_gpus(hip="gfx942"))
        return process.stdout + process.stderr

    assert "matrix instructions" in report("")
    without = report("clusters, mfma")
    assert "matrix instructions" not in without
    assert without.split()[-1] == "PASSED"
    assert "ISOBIT_WITHOUT names 'speed', which is no feature" in report("speed")


def test_verify_reports_on_a_device_that_is_refused():
    process = run_command("verify", "hip", "--only", "float32", "exp", "add", **mock_gpus(hip="gfx1100:contracts"))
    assert process.returncode == 1
    for line in [
        r"isobit 0\.\d+\.\d+ on \w+",
        r"device: +hip \(Mock AMD GPU \(gfx1100\)\)",
        r"driver: +HIP 6\.3\.1",
        r"self-test: it fails .* contraction",
        r"elementwise +[12] +[01] +0",
        r"FAILED: [01] cases, and the self-test",
    ]:
        assert re.search(f"^{line}", process.stdout, re.MULTILINE), process.stdout


def test_verify_shows_the_whole_log_of_a_compiler_that_fails():
    process = run_command("verify", "metal", **mock_gpus(metal="old"))
    assert (process.returncode, process.stdout.split()[0]) == (2, "isobit")
    assert "error: invalid value 'metal3.0'\nnote: use" in process.stderr


def test_verify_says_where_bits_differ():
    words = ["float32", "float64", "add", "negative", "whole_sum"]
    process = run_command("verify", "metal", "--only", *words, **mock_gpus(metal="apple:flushes"))
    assert process.returncode == 1
    for line in [
        r"elementwise +1 +1 +2 ",
        r"  This group meets subnormals",
        r"  add on float32: \d+ of \d+ elements differ; number 0 is 0x00000000, not 0x00000002",
        r"schedules +1 +0 +0 ",
        r"Skipped cases need float64",
    ]:
        assert re.search(f"^{line}", process.stdout, re.MULTILINE), process.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "usage: isobit devices"),
        (["devices", "all"], "usage"),
        (["verify", "cpu", "hip"], "usage"),
        (["verify", "--only"], "usage"),
        (["verify", "tpu"], "unknown device 'tpu'"),
        (["verify", "hip:9"], "device 'hip:9' is not available"),
        (["verify", "--only", "expo"], "'expo' is no dtype, case or group; the groups are elementwise, rows"),
        (["verify", "--only", "unique", "bool"], "no case is all of unique, bool"),
    ],
)
def test_a_bad_command_gets_a_message(words, message):
    process = run_command(*words)
    assert process.returncode == 2
    assert message in process.stderr
