#include <algorithm>
#include <utility>

#include "base/check.h"
#include "runtime/compiler/compiler.h"
#include "runtime/profiler.h"
#include "runtime/replay/tape.h"

// When a host compiles a kernel that it could interpret, and when it waits for that. No choice here changes a bit.
namespace isobit::runtime {
namespace {

/// A kernel is compiled once interpreting it has cost this much in all: a few milliseconds.
constexpr double work_worth_compiling = 2e6;
/// Or this long, since a launch's work can be far more than its estimate.
constexpr double seconds_worth_compiling = 0.1;
/// A compiler's failure may pass, as on a full disk. So it gets another try after some seconds of interpreting.
constexpr double work_between_retries = 2e9;
/// The interpreter's pace on one core, until a kernel's own is known. Only a fused kernel's work is counted with care.
constexpr double seconds_per_fused_work = 2e-9;
constexpr double seconds_per_other_work = 6e-9;
/// An examination of the compiler that takes longer than this has not found its verdict in the cache.
constexpr double seconds_of_recall = 0.1;
constexpr double seconds_of_self_test = 0.3;

double expected_compile_seconds(const CachedKernel& kernel) {
  constexpr double least_seconds = 0.05;
  constexpr double seconds_per_instruction = 1e-4;
  return least_seconds + seconds_per_instruction * length(kernel.interpreter.kernel().code);
}

double expected_interpreter_seconds(const CachedKernel& kernel, const Launch& launch, int cores) {
  const double work = interpreter_work(kernel, launch);
  const int64_t threads =
      std::clamp<int64_t>(launch.groups, 1, std::min(current_options().threads.value_or(cores), cores));
  const double usual =
      work * (launch.lanes > 0 ? seconds_per_fused_work : seconds_per_other_work) / static_cast<double>(threads);
  // A single slow launch may only have lost its core for a while, so the pace of small launches counts for nothing.
  if (kernel.interpreted_seconds < seconds_worth_compiling || kernel.interpreted_work < work_worth_compiling)
    return usual;
  return work * kernel.interpreted_seconds / kernel.interpreted_work;
}

}  // namespace

double interpreter_work(const CachedKernel& kernel, const Launch& launch) {
  // This is the cost of each instruction, however few elements there are.
  constexpr double work_per_instruction = 32;
  return launch.work + work_per_instruction * length(kernel.interpreter.kernel().code);
}

/// What some launches ask of one kernel that has no module.
struct Compiler::Demand {
  std::shared_ptr<CachedKernel> kernel;
  double work = 0;
  /// On the interpreter.
  double seconds = 0;
};

void Compiler::compile_what_pays(std::span<const Use> uses) {
  std::vector<Demand> demands;
  for (const auto [runnable, launch] : uses) {
    const std::shared_ptr<CachedKernel>& kernel = runnable->cached;
    if (kernel->module != nullptr) continue;
    const auto known = std::ranges::find(demands, kernel, &Demand::kernel);
    Demand& demand = known != demands.end() ? *known : demands.emplace_back(Demand{kernel});
    demand.work += interpreter_work(*kernel, *launch);
    demand.seconds += expected_interpreter_seconds(*kernel, *launch, device_.target().cores);
    work_before_retry_ -= interpreter_work(*kernel, *launch);
  }
  std::erase_if(demands, [&](const Demand& demand) { return !is_worth_compiling(demand); });
  if (demands.empty()) return;

  const auto is_worth_waiting = [&](const Demand& demand) {
    return demand.seconds > expected_compile_seconds(*demand.kernel) + (examination_ ? 0 : seconds_of_self_test);
  };
  unless_compiler_fails([&] {
    if (std::ranges::none_of(demands, is_worth_waiting)) take_what_is_ready(demands);
    std::erase_if(demands, [](const Demand& demand) { return demand.kernel->module != nullptr; });
    if (std::ranges::none_of(demands, is_worth_waiting)) {
      for (const Demand& demand : demands) start_in_background(demand);
      return;
    }
    std::vector<CachedKernel*> kernels(demands.size());
    std::ranges::transform(demands, kernels.begin(), [](const Demand& demand) { return demand.kernel.get(); });
    compile(std::move(kernels));
  });
}

bool Compiler::is_worth_compiling(const Demand& demand) const {
  const CachedKernel& kernel = *demand.kernel;
  // What is traced will be replayed.
  return kernel.compilation != nullptr || kernel.interpreted_work + demand.work >= work_worth_compiling ||
         kernel.interpreted_seconds >= seconds_worth_compiling || Tape::running_on(device_) != nullptr;
}

void Compiler::take_what_is_ready(std::span<const Demand> demands) {
  // Loading a kernel from the cache takes less time than interpreting one large launch.
  const auto is_new_and_large = [](const Demand& demand) {
    return demand.work >= work_worth_compiling && demand.kernel->compilation == nullptr;
  };
  const auto first = std::ranges::find_if(demands, is_new_and_large);
  const Demand* const large = first != demands.end() ? &*first : nullptr;
  if (!examination_) {
    // The cache's keys name the compiler, which the first worker finds out.
    if (large != nullptr) start_in_background(*large);
    examination_ =
        background_.await_examination(large != nullptr ? profiler::now() + large->seconds : 0, seconds_of_recall);
  }
  if (examination_) examination_->require_sound();
  for (const Demand& demand : demands) {
    CachedKernel& kernel = *demand.kernel;
    if (kernel.compilation != nullptr && kernel.compilation->has_ended()) {
      take_result(kernel);
    } else if (examination_ && (&demand == large || is_new_and_large(demand))) {
      look_up(kernel);
    }
  }
}

void Compiler::look_up(CachedKernel& kernel) {
  const double start = profiler::now();
  const KernelSource source(kernel.interpreter.kernel(), device_.target(), identity());
  if (const std::optional<Binary> binary = source.find_binary())
    load(kernel, *binary, {start, profiler::now() - start});
}

void Compiler::start_in_background(const Demand& demand) {
  CachedKernel& kernel = *demand.kernel;
  if (kernel.compilation != nullptr) return;
  kernel.compilation = background_.start(demand.kernel, expected_compile_seconds(kernel));
  if (kernel.compilation->state == Compilation::State::abandoned) compile({&kernel});
}

void Compiler::unless_compiler_fails(const std::function<void()>& step) try {
  if (work_before_retry_ <= 0) step();
} catch (const InternalError&) {
  throw;
} catch (const Error& error) {
  work_before_retry_ = work_between_retries;
  background_.warn_of_failure(error);
}

}  // namespace isobit::runtime
