#!/usr/bin/env bash
# Installs what a task needs and this machine lacks: setup.sh build|test|ecosystem|cross|sanitizers|lint.
# With OFFLINE=1 it installs nothing, and relies on the packages that are there.
set -euo pipefail
cd "$(dirname "$0")/.."

task=$1
python=${PYTHON:-python3}

install_system_packages() {
  command -v dpkg-query >/dev/null || return 0
  local missing=() package sudo=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  [[ $EUID -eq 0 ]] || sudo=(sudo)
  echo "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_brew_packages() {
  [[ $(uname) == Darwin ]] || return 0
  local package
  for package in "$@"; do
    brew list --versions "$package" >/dev/null || brew install --quiet "$package"
  done
}

make_environment() {
  [[ ! -e .venv/ready ]] || return 0
  "$python" -m venv .venv || "$python" -m venv --without-pip .venv
  # See the packages of the Python that made it, even if that is a venv too: they are the benchmark's peers.
  local own
  own=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  "$python" -c 'import site; print(*site.getsitepackages(), sep="\n")' >"$own/outer.pth"
  touch .venv/ready
}

install_python_packages() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

# A driver is all that an NVIDIA GPU needs: without a toolkit, NVRTC comes from NVIDIA's wheel.
install_nvrtc() {
  local major
  major=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p') || return 0
  case $major in
    "") ;;
    12) install_python_packages nvidia-cuda-nvrtc-cu12 ;;
    *) install_python_packages 'nvidia-cuda-nvrtc>=13,<14' ;;
  esac
}

if [[ -n ${OFFLINE:-} ]]; then
  make_environment
  exit
fi

case $task in
  build)
    install_system_packages g++ gcc cmake ninja-build python3-dev python3-venv libfmt-dev libxxhash-dev libgtest-dev \
      nlohmann-json3-dev libeigen3-dev ocl-icd-libopencl1 pocl-opencl-icd
    install_brew_packages cmake ninja fmt xxhash googletest nlohmann-json eigen
    make_environment
    install_python_packages 'scikit-build-core>=0.11' 'nanobind>=3.1' 'numpy>=2.0' ml_dtypes typing_extensions
    install_nvrtc
    ;;
  test)
    install_python_packages pytest 'pytest-xdist>=3.2' hypothesis mpmath
    # The tests compile CUDA source even where there is no GPU.
    [[ $(uname) == Darwin ]] || /sbin/ldconfig -p | grep libnvrtc.so >/dev/null || nvidia-smi >/dev/null 2>&1 ||
      install_python_packages 'nvidia-cuda-nvrtc>=13,<14'
    ;;
  ecosystem)
    install_system_packages git libopenmpi-dev openmpi-bin
    install_brew_packages open-mpi
    install_python_packages torch==2.11.0 transformers accelerate trl expecttest scipy scikit-learn mpi4py build
    ;;
  cross)
    # Compilers for AMD GPUs and for Arm.
    install_system_packages clang-19 lld-19 llvm-19 g++-aarch64-linux-gnu qemu-user
    ;;
  sanitizers)
    install_system_packages clang-19 llvm-19 libclang-rt-19-dev oclgrind
    ;;
  lint)
    install_python_packages clang-format==19.1.7 clang-tidy==23.1.7 ruff==0.17.8 mypy pytest
    ;;
esac
