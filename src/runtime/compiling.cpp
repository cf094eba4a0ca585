#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"
#include "base/threads.h"
#include "driver/thread_pool.h"
#include "emit/emit.h"
#include "runtime/cache/disk.h"
#include "runtime/device.h"
#include "runtime/profiler.h"
#include "runtime/progress.h"
#include "runtime/replay/tape.h"

// How a device gets from a launch to a kernel that can run.
namespace isobit::runtime {
namespace {

/// The CPU compiles a kernel once interpreting it would have cost this much in all: a few milliseconds.
constexpr double work_worth_compiling = 2e6;
/// What a launch costs the interpreter for each instruction, however few elements there are.
constexpr double work_per_instruction = 32;
/// A compiler's failure may pass, as on a full disk. So it gets another try after some seconds of interpreting.
constexpr double work_between_retries = 2e9;
constexpr int64_t compiler_stack_bytes = 4 << 20;

}  // namespace

bool Device::should_compile(CachedKernel& kernel, double work) {
  if (!can_compile_) return false;
  work += work_per_instruction * length(kernel.interpreter.kernel().code);
  kernel.interpreted_work += work;
  work_before_retry_ -= work;
  return work_before_retry_ <= 0 &&
         (kernel.interpreted_work >= work_worth_compiling || Tape::running_on(*this) != nullptr);
}

Runnable Device::prepare(const Launch& launch) {
  require_usable();
  require_stack();
  std::shared_ptr<CachedKernel> kernel = kernels_.find(launch.key);
  if (kernel == nullptr) {
    if (kernels_.is_full()) {
      synchronize();
      kernels_.make_room();
    }
    ir::Kernel built = launch.build(launch);
    invariant(!target_.is_gpu() || built.dynamic_bytes() == 0 || built.shared_bytes() <= target_.shared_bytes,
              "kernel {} needs {} bytes of shared memory, which {} does not have", built.name, built.shared_bytes(),
              name_);
    kernel = kernels_.add(launch.key, std::move(built));
  }
  if (Tape::dry_on(*this) == nullptr) return prepare(std::move(kernel), launch.work);
  driver::Module* const module = kernel->module.get();
  return {std::move(kernel), module};
}

Runnable Device::prepare(std::shared_ptr<CachedKernel> kernel, double work) {
  const std::optional<Jit> jit = current_options().jit;
  const bool interprets = is_host() && jit == Jit::never;
  if (!interprets && !kernel->module) {
    if (!is_host() || (can_compile_ && jit == Jit::always)) {
      compile(std::array{kernel.get()});
    } else if (should_compile(*kernel, work)) {
      compile_or_warn(std::array{kernel.get()});
    }
  }
  driver::Module* const module = interprets ? nullptr : kernel->module.get();
  Runnable runnable{std::move(kernel), module};
  if (is_host()) require_stack(runnable.stack_bytes());
  return runnable;
}

void Device::compile_together(std::vector<CachedKernel*> kernels) {
  std::ranges::sort(kernels);
  kernels.erase(std::ranges::unique(kernels).begin(), kernels.end());
  std::erase_if(kernels, [](const CachedKernel* kernel) { return kernel->module != nullptr; });
  if (kernels.empty()) return;
  // The longest go first, so that no core is left with one at the end.
  std::ranges::sort(kernels, std::greater(),
                    [](const CachedKernel* kernel) { return kernel->interpreter.kernel().code.size(); });
  if (!is_host()) return compile(kernels);
  if (can_compile_ && current_options().jit != Jit::never && work_before_retry_ <= 0) compile_or_warn(kernels);
}

void Device::compile_or_warn(std::span<CachedKernel* const> kernels) try {
  compile(kernels);
} catch (const InternalError&) {
  throw;
} catch (const Error& error) {
  work_before_retry_ = work_between_retries;
  if (!std::exchange(compiler_failed_, true))
    warn_once(fmt::format("CPU kernels will be interpreted, slowly but with the same bits: {}", error.what()));
}

void Device::compile(std::span<CachedKernel* const> kernels) {
  interrupts::check();
  if (!verdict_) verdict_ = take_self_test(Recall::allowed);
  require<DeviceError>(!is_host() || verdict_->is_sound(),
                       "the C compiler's code {}; set ISOBIT_CC to another compiler", verdict_->describe());
  compiler_identity();
  const double start = profiler::now();
  CompileProgress progress(length(kernels));
  std::vector<std::string> binaries(kernels.size());
  std::atomic<int> next = 0;
  const int threads = std::min(platform::allowed_cores(), length(kernels));
  driver::parallel_for(threads, threads, [&](int64_t /*first*/, int64_t /*last*/) {
    for (int i = next++; i < length(kernels); i = next++) {
      interrupts::check();
      binaries[i] = binary_of(kernels[i]->interpreter.kernel());
      progress.advance();
    }
  });
  // A profile's activities on one thread never overlap, so each kernel gets a share of the time.
  const double share = (profiler::now() - start) / length(kernels);
  for (int i = 0; i < length(kernels); ++i) {
    const ir::Kernel& kernel = kernels[i]->interpreter.kernel();
    kernels[i]->module = load(kernel, binaries[i]);
    if (!profiler::is_on()) continue;
    const double called = start + i * share;
    profiler::record(
        {.device = this, .name = kernel.name, .is_compile = true, .called = called, .time = {{called, share}}});
  }
}

std::string Device::binary_of(const ir::Kernel& kernel) const {
  const int buffers = kernel.buffer_count();
  require<DeviceError>(buffers <= driver_->info().most_buffers,
                       "{}: needs {} buffers, and {} allows a kernel {}; split it, or stack its arrays", kernel.name,
                       buffers, name_, driver_->info().most_buffers);
  const std::string source = emit::source({kernel}, target_);
  const CacheEntry entry("kernels", compiler_identity_, source);
  if (std::optional<std::string> binary = entry.read()) {
    ++counters.cache_hits;
    return *std::move(binary);
  }
  // A GPU's compiler runs in this process, and its recursion needs as much stack as a main thread has.
  const bool needs_thread = !is_host() && platform::stack_left() < compiler_stack_bytes;
  std::string binary = std::async(needs_thread ? std::launch::async : std::launch::deferred, [&] {
                         return driver_->compile(source);
                       }).get();
  ++counters.compiles;
  entry.write(binary);
  return binary;
}

std::unique_ptr<driver::Module> Device::load(const ir::Kernel& kernel, const std::string& binary) {
  std::unique_ptr<driver::Module> module;
  try {
    module = driver_->load(binary, emit::entry_name(kernel));
  } catch (const OutOfMemoryError&) {
    // A module takes device memory too.
    drop_replay_buffers();
    if (pool_.release_idle() == 0) throw;
    module = driver_->load(binary, emit::entry_name(kernel));
  }
  module->configure({kernel.dynamic_bytes(), kernel.tensor_maps, kernel.starts_early, kernel.members > 0});
  return module;
}

}  // namespace isobit::runtime
