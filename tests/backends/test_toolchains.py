"""How the drivers find and use the vendors' libraries and the C compiler, on machines that are set up in other ways."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT
from support.processes import mock_gpus, run_command, run_python

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the vendors' libraries are for Linux")


def build_library(path, source="", **macros):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = [f"-D{name}={value}" for name, value in macros.items()]
    command = ["cc", "-shared", "-fPIC", "-w", f"-Wl,-soname,{path.name}", *options, "-xc", "-", "-o", path, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)


def stand_in(name, functions):
    source = (Path(__file__).parent / "stand_ins" / name).read_text()
    return source + "".join(f"int {name}(void) {{ return 0; }}\n" for name in functions if f" {name}(" not in source)


class Machine:
    """Has a stand-in for NVIDIA's driver. Versions past today's keep the NVRTC that is really installed out of it."""

    def __init__(self, folder, version, architecture=90, clusters=16):
        self.folder, self.on_path, self.toolkit = folder, folder / "lib", folder / "cuda/lib64"
        functions = re.findall(r'library\["(\w+)"\]', (ROOT / "src/driver/cuda.cpp").read_text())
        macros = {"VERSION": 1000 * version, "ARCHITECTURE": architecture, "CLUSTERS": clusters}
        build_library(self.on_path / "libcuda.so.1", stand_in("cuda.c", functions), **macros)

    def install_nvrtc(self, folder, major, minor, oldest=50, has_builtins=True):
        builtins = f"libnvrtc-builtins.so.{major}.{minor}"
        source = stand_in("nvrtc.c", ["nvrtcDestroyProgram", "nvrtcGetCUBINSize", "nvrtcGetCUBIN"])
        macros = {"MAJOR": major, "MINOR": minor, "OLDEST": oldest, "BUILTINS": f'"{builtins}"'}
        build_library(folder / f"libnvrtc.so.{major}", source, **macros)
        if has_builtins:
            build_library(folder / builtins)

    def report(self):
        """What `isobit verify` says. No kernel runs, so the most that the GPU can do is to fail the self-test."""
        places = {"LD_LIBRARY_PATH": self.on_path, "CUDA_HOME": self.toolkit.parent, "SOURCES": self.folder / "sources"}
        process = run_command("verify", "cuda", "--only", "float32", "add", **places, ISOBIT_CACHE_DIR=self.folder)
        return process.stdout + process.stderr

    def cluster_sizes(self):
        return sorted(set(re.findall(r"cluster_dims\((\d+)", (self.folder / "sources").read_text())))


@linux_only
def test_nvrtc_finds_its_builtins_in_a_folder_that_the_loader_does_not_search(tmp_path):
    machine = Machine(tmp_path, 31)
    machine.install_nvrtc(machine.toolkit, 31, 0)
    assert re.search(r"compiler: +nvrtc 31\.0 .*\nself-test: ", machine.report())


@linux_only
@pytest.mark.parametrize("flaw", [{"oldest": 75}, {"has_builtins": False}], ids=str)
def test_an_nvrtc_that_cannot_serve_gives_way_to_the_next(tmp_path, flaw):
    machine = Machine(tmp_path, 31, architecture=70)
    machine.install_nvrtc(machine.on_path, 31, 0, **flaw)
    machine.install_nvrtc(machine.toolkit, 30, 9, oldest=70)
    assert re.search(r"compiler: +nvrtc 30\.9 .*=sm_70", machine.report())


@linux_only
def test_with_no_nvrtc_that_serves_the_reason_is_given(tmp_path):
    machine = Machine(tmp_path, 31, architecture=35)
    machine.install_nvrtc(machine.toolkit, 31, 0)
    assert "(NVRTC 31 no longer compiles for sm_35); install isobit with its 'cuda' extra" in machine.report()


@linux_only
@pytest.mark.parametrize(("minor", "answer", "sizes"), [(0, 16, []), (1, 16, ["16"]), (1, 14, ["8"]), (1, 0, [])])
def test_clusters_are_as_large_as_the_driver_and_nvrtc_allow(tmp_path, minor, answer, sizes):
    machine = Machine(tmp_path, 12, clusters=answer)
    machine.install_nvrtc(machine.on_path, 12, minor)
    assert "self-test: " in machine.report()
    assert machine.cluster_sizes() == sizes


@linux_only
def test_a_hip_runtime_that_is_loaded_already_is_the_one_in_use(tmp_path):
    gpus = mock_gpus(hip="gfx1100")
    for name in ("libamdhip64.so", "libhiprtc.so"):
        shutil.copy(gpus["ROCM_PATH"] / "lib" / name, tmp_path)
    run_python(
        f"""
        import ctypes, pathlib
        theirs, stream = ctypes.CDLL({str(tmp_path / "libamdhip64.so")!r}), ctypes.c_void_p()
        assert theirs.hipStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
        with ib.options(stream=ib.Stream("hip", handle=stream.value)):
            assert (ib.arange(3, device="hip") + 1).tolist() == [1, 2, 3]
        assert {str(gpus["ROCM_PATH"])!r} not in pathlib.Path("/proc/self/maps").read_text()
        """,
        **gpus,
    )


@pytest.mark.parametrize("name", ["refused_under_capture", "a_finished_stream_leaves_a_capture_alone"])
def test_a_stream_that_is_being_captured(name):
    run_python(
        f"from support.scripts import on_captured_streams as tests; tests.{name}(tests.MockHip())",
        **mock_gpus(hip="gfx1100"),
    )


@pytest.mark.parametrize("name", ['it\'s "ours", 100% \\ $HOME', "two\nlines"])
def test_the_c_compiler_works_in_a_folder_of_any_name(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    process = run_python(
        """
        with ib.options(jit="always"):
            assert ib.sum(ib.sqrt(ib.full(64, 4.0))).item() == 128
        assert ib.stats().compiles > 0
        """,
        TMPDIR=folder,
        ISOBIT_CACHE_DIR=folder,
    )
    assert process.stderr == ""


def test_nothing_is_used_that_the_library_of_macos_13_lacks():
    lacking = re.compile(r"std::(atomic_ref|jthread|stop_token|osyncstream|format|pmr|atomic<std::shared_ptr)\b[<(: ]")
    paths = [path for folder in ("src", "include", "python/bindings") for path in (ROOT / folder).rglob("*.*")]
    assert len(paths) > 100
    assert [path.name for path in paths if lacking.search(re.sub("//.*", "", path.read_text()))] == []
