#!/usr/bin/env bash
# Runs under a sanitizer: sanitize.sh address|thread|python|fuzz|oclgrind|memcheck|racecheck|synccheck [ARGUMENT...].
# The arguments go to pytest, libFuzzer or `isobit verify`. All but address, thread and fuzz need `make build` first.
# With BUILD_ONLY=1, a task that builds stops after that.
set -euo pipefail
cd "$(dirname "$0")/.."

task=$1
shift
jobs=${JOBS:-$(nproc)}
address="-fsanitize=address,undefined -fno-sanitize-recover=all"

# build NAME FLAGS TARGET... builds in $folder, where $ISOBIT_CC gives the CPU's kernels the same flags.
build() {
  folder=$PWD/build/$1
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
    -DCMAKE_CXX_FLAGS_RELEASE="-O0 -g1 $2 -D_GLIBCXX_ASSERTIONS" \
    -DISOBIT_UNITY=ON -DISOBIT_OPTIMIZE_INTERPRETER=ON -DISOBIT_BUILD_TESTS=ON "${definitions[@]}"
  cmake --build "$folder" --parallel "$jobs" --target "${@:3}"
  [[ -z ${BUILD_ONLY:-} ]] || exit 0
  export ISOBIT_CC=$folder/cc ISOBIT_CACHE_DIR=$folder/kernel-cache
  printf '#!/bin/sh\nunset LD_PRELOAD\nexec clang-19 "$@" -O0 %s\n' "$2" >"$ISOBIT_CC"
  chmod +x "$ISOBIT_CC"
}

# run_tests DEVICE_AND_WORDS... runs the C++ tests, and a part of the golden suite for each argument.
run_tests() {
  seq 0 $((jobs - 1)) | xargs -P "$jobs" -I {} env GTEST_TOTAL_SHARDS="$jobs" GTEST_SHARD_INDEX={} \
    "$folder/tests/cpp/isobit_tests" --gtest_brief=1
  printf '%s\n' "$@" | xargs -L 1 -P "$jobs" "$folder/isobit" verify
}

if [[ $task =~ ^(mem|race|sync)check$ ]]; then
  exec compute-sanitizer --tool "$task" --error-exitcode 1 .venv/bin/isobit verify cuda "$@"
fi

# Vendors' libraries are not instrumented, and leak.
export ISOBIT_TEST_DEVICES=interp,interp-warp32,cpu CUDA_VISIBLE_DEVICES='' ISOBIT_DEVICE=cpu
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1
definitions=()

case $task in
  address)
    build address "$address" isobit_command isobit_tests
    run_tests "interp --only elementwise rows schedules creation fft" "interp --only products convolution linalg indexing kernels"
    ;;
  thread)
    build thread -fsanitize=thread isobit_command isobit_tests
    run_tests "cpu --only products" "cpu --only indexing kernels"
    ;;
  python)
    definitions=(-DISOBIT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python")
    build address "$address" _core
    rm -rf "$folder/site"
    mkdir "$folder/site"
    cp -r python/isobit "$folder/site"
    cp "$folder"/python/_core*.so "$folder/site/isobit"
    # Python frees little at exit. ASan looks for the C++ runtime as it starts, to follow exceptions.
    runtime=$(clang-19 -print-file-name="libclang_rt.asan-$(uname -m).so")
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 LD_PRELOAD="$runtime libstdc++.so.6" PYTHONPATH=$folder/site \
      PYTHONMALLOC=malloc .venv/bin/python -m pytest -q -n "$jobs" --capture=sys "$@"
    ;;
  fuzz)
    readers=(npy safetensors cache)
    build fuzz "$address -fsanitize=fuzzer-no-link" "${readers[@]/#/fuzz_}"
    for reader in "${readers[@]}"; do
      mkdir -p "$folder/$reader"
      (cd "$folder/$reader" && "../tests/fuzz_parsers/fuzz_$reader" -max_total_time=60 -timeout=10 -malloc_limit_mb=64 \
        -verbosity=0 -print_funcs=0 -print_final_stats=1 "$@" corpus)
    done
    ;;
  oclgrind)
    # Its own launcher does not suit a program that loads OpenCL at run time, and it cannot run optimised rotations.
    export OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so OCLGRIND_BUILD_OPTIONS=${OCLGRIND_BUILD_OPTIONS--cl-opt-disable}
    export OCLGRIND_DATA_RACES=1 OCLGRIND_CHECK_API=1 ISOBIT_CACHE_LIMIT=0
    # It only prints what it finds, among its compiler's counts of warnings.
    report=$(mktemp)
    trap 'cat "$report" >&2; rm "$report"' EXIT
    .venv/bin/isobit verify opencl "$@" 2>"$report"
    [[ $(grep -cv ' warnings\? generated\.$' "$report") == 0 ]]
    ;;
  *)
    echo "sanitize.sh: there is no task '$task'; the tasks are address, thread, python, fuzz, oclgrind, memcheck," \
      "racecheck and synccheck" >&2
    exit 2
    ;;
esac
