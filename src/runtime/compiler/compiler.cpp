#include "runtime/compiler/compiler.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"
#include "base/threads.h"
#include "driver/thread_pool.h"
#include "emit/emit.h"
#include "runtime/profiler.h"
#include "runtime/progress.h"

namespace isobit::runtime {

const std::string& Compiler::identity() {
  if (identity_.empty()) identity_ = examination_ ? examination_->identity : driver_.compiler_identity();
  return identity_;
}

const Examination& Compiler::examination() {
  if (!examination_) examination_ = background_.await_examination(HUGE_VAL, HUGE_VAL);
  if (!examination_) background_.adopt(examination_.emplace(examine_compiler(driver_)));
  return *examination_;
}

void Compiler::prepare(std::span<const Use> uses) {
  const Jit jit = device_.is_host() ? current_options().jit.value_or(Jit::automatic) : Jit::always;
  const bool interprets = jit == Jit::never || device_.only_interprets();
  const auto lacks_module = [](const Use& use) { return use.kernel->cached->module == nullptr; };
  if (!interprets && std::ranges::any_of(uses, lacks_module)) {
    if (jit == Jit::automatic) {
      compile_what_pays(uses);
    } else {
      std::vector<CachedKernel*> kernels(uses.size());
      std::ranges::transform(uses, kernels.begin(), [](const Use& use) { return use.kernel->cached.get(); });
      compile(std::move(kernels));
    }
  }
  for (const Use& use : uses) {
    use.kernel->module = interprets ? nullptr : use.kernel->cached->module.get();
    if (device_.is_host()) require_stack(use.kernel->stack_bytes());
  }
}

void Compiler::compile_together(std::vector<CachedKernel*> kernels) {
  if (!device_.is_host()) return compile(std::move(kernels));
  if (!device_.only_interprets() && current_options().jit != Jit::never)
    unless_compiler_fails([&] { compile(std::move(kernels)); });
}

void Compiler::compile(std::vector<CachedKernel*> kernels) {
  std::ranges::sort(kernels);
  kernels.erase(std::ranges::unique(kernels).begin(), kernels.end());
  std::erase_if(kernels, [](const CachedKernel* kernel) { return kernel->module != nullptr; });
  if (kernels.empty()) return;
  interrupts::check();
  const Examination& examined = examination();
  if (device_.is_host()) examined.require_sound();
  for (const CachedKernel* kernel : kernels) {
    const ir::Kernel& code = kernel->interpreter.kernel();
    require<DeviceError>(code.buffer_count() <= driver_.info().most_buffers,
                         "{}: needs {} buffers, and {} allows a kernel {}; split it, or stack its arrays", code.name,
                         code.buffer_count(), device_.name(), driver_.info().most_buffers);
    if (kernel->compilation != nullptr) background_.withdraw(*kernel->compilation);
  }
  // The longest go first, so that no core is left with one at the end. Those that are under way already go last.
  std::ranges::sort(kernels, std::greater(), [](const CachedKernel* kernel) {
    const bool is_under_way = kernel->compilation != nullptr && !kernel->compilation->has_ended();
    return is_under_way ? 0 : kernel->interpreter.kernel().code.size();
  });

  const double start = profiler::now();
  CompileProgress progress(length(kernels));
  std::vector<std::optional<Binary>> binaries(kernels.size());
  std::atomic<int> next = 0;
  const int threads = std::min(platform::allowed_cores(), length(kernels));
  driver::parallel_for(threads, threads, [&](int64_t /*first*/, int64_t /*last*/) {
    for (int i = next++; i < length(kernels); i = next++) {
      interrupts::check();
      const Compilation* const begun = kernels[i]->compilation.get();
      if (begun != nullptr) background_.wait_for(*begun);
      if (begun == nullptr || !begun->binary) {
        binaries[i] =
            KernelSource(kernels[i]->interpreter.kernel(), device_.target(), examined.identity).binary(driver_);
      }
      progress.advance();
    }
  });
  // A profile's activities on one thread never overlap, so each kernel gets a share of the time.
  const double share = (profiler::now() - start) / length(kernels);
  for (int i = 0; i < length(kernels); ++i) {
    const std::optional<Binary>& own = binaries[i];
    own ? load(*kernels[i], *own, {start + i * share, share}) : take_result(*kernels[i]);
  }
}

void Compiler::take_result(CachedKernel& kernel) {
  const std::shared_ptr<Compilation> ended = std::exchange(kernel.compilation, nullptr);
  if (ended->error) std::rethrow_exception(ended->error);
  if (const std::optional<Binary>& binary = ended->binary) load(kernel, *binary, ended->time, ended->lane);
}

void Compiler::load(CachedKernel& kernel, const Binary& binary, driver::Timing time, const void* lane) {
  const ir::Kernel& code = kernel.interpreter.kernel();
  ++(binary.is_from_cache ? counters.cache_hits : counters.compiles);
  std::unique_ptr<driver::Module> module;
  try {
    module = driver_.load(binary.bytes, emit::entry_name(code));
  } catch (const OutOfMemoryError&) {
    // A module takes device memory too.
    device_.drop_replay_buffers();
    if (device_.pool().release_idle() == 0) throw;
    module = driver_.load(binary.bytes, emit::entry_name(code));
  }
  module->configure({code.dynamic_bytes(), code.tensor_maps, code.starts_early, code.members > 0});
  kernel.module = std::move(module);
  kernel.compilation = nullptr;
  if (!profiler::is_on()) return;
  profiler::record(
      {.device = &device_, .name = code.name, .is_compile = true, .called = time.start, .lane = lane, .time = time});
}

}  // namespace isobit::runtime
