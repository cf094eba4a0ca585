"""Each way to install isobit runs the README's example, outside the checkout."""

import re
import shutil
import sys

import pytest
from commands import run
from support.paths import BUILD, ROOT
from support.sources import examples_in

# Optimising would only make these builds longer.
QUICKLY = {"CMAKE_CXX_FLAGS_RELEASE": "-O0"}

# Stands before the compiler. A source of the library is only preprocessed, which shows that its headers are there,
# and its object file is then taken from the main build. The bindings are compiled, since pip fetches its own nanobind.
REUSING_OBJECTS = f"""#!/bin/sh
for word; do [ "$previous" = -o ] && object=$word; previous=$word; done
case $object in CMakeFiles/isobit.dir/*)
  grep -qF -- "-o $object " "{BUILD}/compile_commands.json" && "$@" -E && exec cp "{BUILD}/$object" "$object"
esac
exec "$@"
"""


def example(language):
    """Its text, and what it prints."""
    text = examples_in("README.md", language)[0]
    return text, re.findall(r"(?:print\(|std::cout).*  (?:#|//) (.*)", text)


def check_pip_install(folder, *arguments):
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "venv", folder / "venv")
    run(python, "-m", "pip", "install", "--no-cache-dir", *arguments)
    text, printed = example("python")
    assert run(python, "-I", "-c", text, cwd=folder).splitlines() == printed
    assert "cpu" in run(folder / "venv/bin/isobit", "devices", cwd=folder)


def check_cmake_project(folder, finding, **definitions):
    text, printed = example("cpp")
    (folder / "main.cpp").write_text(text)
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n{finding}\n"
        "add_executable(app main.cpp)\ntarget_link_libraries(app PRIVATE isobit::isobit)\n"
    )
    flags = [f"-D{name}={value}" for name, value in definitions.items()]
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *flags, CXX="g++")
    run("cmake", "--build", folder / "build")
    assert run(folder / "build/app").splitlines() == printed


@pytest.fixture
def sources(tmp_path):
    """The sdist's, so that a file missing from it shows."""
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, ROOT)
    run("tar", "xf", *tmp_path.glob("isobit-*.tar.gz"), "-C", tmp_path)
    return next(tmp_path.glob("isobit-*/"))


def test_the_wheel_and_find_package(tmp_path):
    # One test, since both use the build folder.
    settings = f"--config-setting=build-dir={BUILD}"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", settings, "--outdir", tmp_path, ROOT)
    check_pip_install(tmp_path, f"{next(tmp_path.glob('*.whl'))}[cuda]")
    (module,) = tmp_path.glob("venv/lib/*/site-packages/isobit/_core*.so")
    assert module.stat().st_size < 10**7
    if sys.platform == "linux":
        assert list(module.parents[1].glob("nvidia/cu13/lib/libnvrtc.so.13"))
        assert list(module.parents[1].glob("nvidia/cuda_nvrtc/lib/libnvrtc.so.12"))

    run("cmake", "--install", BUILD, "--component", "cpp", "--prefix", tmp_path / "staged")
    shutil.move(tmp_path / "staged", tmp_path / "installed")
    check_cmake_project(tmp_path, "find_package(isobit 0.1 REQUIRED)", CMAKE_PREFIX_PATH=tmp_path / "installed")


def test_a_git_url(tmp_path, sources):
    run("git", "init", cwd=sources)
    run("git", "add", ".", cwd=sources)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All", cwd=sources)
    (launcher := tmp_path / "launcher").write_text(REUSING_OBJECTS)
    launcher.chmod(0o700)
    definitions = QUICKLY | {"CMAKE_CXX_COMPILER_LAUNCHER": launcher}
    settings = [f"--config-settings=cmake.define.{name}={value}" for name, value in definitions.items()]
    check_pip_install(tmp_path, *settings, f"git+{sources.as_uri()}")


@pytest.mark.exhaustive
def test_fetch_content(tmp_path, sources):
    declared = f'FetchContent_Declare(isobit URL "{sources}.tar.gz")'
    finding = f"include(FetchContent)\n{declared}\nFetchContent_MakeAvailable(isobit)"
    check_cmake_project(tmp_path, finding, **QUICKLY)
