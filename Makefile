# Every target does its own set-up; see tools/setup.sh. With OFFLINE=1, nothing is downloaded.
BIN := .venv/bin
BUILD := build/main
# With UNITY=OFF, the first build is slower and one after an edit is faster.
UNITY ?= ON
JOBS ?= $(shell nproc 2>/dev/null || sysctl -n hw.ncpu)
CXX_FILES = $(shell find include src python tests examples tools -name '*.h' -o -name '*.cpp')
# A worker that runs out of tests takes some from another, since a few tests are much longer than the rest.
PYTEST := $(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal

# Linux gets OpenCL from PoCL. A machine with an NVIDIA driver must pass the device tests on CUDA too.
OPENCL := $(shell [ "$$(uname)" = Linux ] && echo ,opencl)
CUDA := $(shell nvidia-smi >/dev/null 2>&1 && echo ,cuda)
ISOBIT_TEST_DEVICES ?= interp,interp-warp32,cpu$(OPENCL)$(CUDA)
export ISOBIT_TEST_DEVICES OFFLINE FILE JOBS

.PHONY: build build-aarch64 build-sanitizers demo test test-slow test-ecosystem test-aarch64 test-sanitizers lint \
	format bench clean

build:
	@tools/setup.sh build
	@echo "Building isobit (a few minutes the first time)"
	@CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps \
		--no-build-isolation --force-reinstall --config-settings=build-dir=$(BUILD) \
		--config-settings=cmake.define.ISOBIT_BUILD_TESTS=ON --config-settings=cmake.define.ISOBIT_UNITY=$(UNITY) .

demo: build
	@$(BIN)/python examples/demo.py $${FILE:+-- "$$FILE" $${ARRAY:+"$$ARRAY"}}

test: build
	@tools/setup.sh test
	cmake --build $(BUILD) --parallel $(JOBS) --target isobit_tests isobit_mocks isobit_examples
	seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I {} env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX={} \
		ISOBIT_CACHE_DIR=$(BUILD)/kernel-cache $(BUILD)/tests/cpp/isobit_tests --gtest_brief=1
	ISOBIT_CACHE_DIR=$(BUILD)/kernel-cache $(BUILD)/examples/isobit_row_sums
	$(PYTEST)

test-slow: build
	@tools/setup.sh test
	@tools/setup.sh cross
	cmake --build $(BUILD) --parallel $(JOBS) --target isobit_mocks
	$(PYTEST) -m "slow and not exhaustive"

test-ecosystem: build
	@tools/setup.sh test
	@tools/setup.sh ecosystem
	$(PYTEST) tests/ecosystem

build-aarch64:
	@tools/setup.sh build
	@tools/setup.sh cross
	cmake -S . -B build/aarch64 -G Ninja --toolchain cmake/aarch64.cmake -DCMAKE_CXX_FLAGS_RELEASE=-O1
	cmake --build build/aarch64 --parallel $(JOBS) --target isobit_command

test-aarch64: build-aarch64
	printf '%s\n' elementwise 'rows float32 bfloat16 int64' 'schedules products indexing sequences creation kernels' \
		'convolution pooling special linalg float32' fft | \
		ISOBIT_CC=aarch64-linux-gnu-gcc ISOBIT_CACHE_DIR=build/aarch64/kernel-cache xargs -L 1 -P $(JOBS) \
		qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/isobit verify cpu --only

build-sanitizers:
	@tools/setup.sh build
	@tools/setup.sh sanitizers
	BUILD_ONLY=1 tools/sanitize.sh address
	BUILD_ONLY=1 tools/sanitize.sh thread

test-sanitizers: build-sanitizers
	tools/sanitize.sh address
	tools/sanitize.sh thread

lint: build
	@tools/setup.sh lint
	$(BIN)/python tools/check_includes.py
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python -m ruff check
	$(BIN)/python -m ruff format --check
	$(BIN)/python -m mypy -p isobit
	$(BIN)/python -m mypy bench examples tools tests/lang/typed_kernels.py
	$(BIN)/python tools/tidy.py --jobs $(JOBS) $(BUILD) $(filter %.cpp,$(CXX_FILES))

format: build
	@tools/setup.sh lint
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/python -m ruff format

bench: build
	$(BIN)/python bench/run.py $(ARGS)

clean:
	rm -rf .venv build
