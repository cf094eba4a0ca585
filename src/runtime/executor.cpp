#include "runtime/executor.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "base/check.h"
#include "base/interrupts.h"
#include "driver/thread_pool.h"
#include "isobit/small_vector.h"
#include "runtime/compiler/compiler.h"
#include "runtime/device.h"
#include "runtime/profiler.h"
#include "runtime/replay/tape.h"

namespace isobit::runtime {

int64_t Runnable::stack_bytes() const {
  // For the registers that a compiler spills, and for the interpreter's recursion.
  int64_t bytes = 128 << 10;
  if (module == nullptr) return bytes;
  for (const ir::Memory& memory : cached->interpreter.kernel().memories) {
    if (!memory.is_dynamic) bytes += int64_t{memory.size} * itemsize(memory.dtype);
  }
  return bytes;
}

void Runnable::start(Stream& stream, const Launch& launch, std::span<Buffer* const> slots) const {
  if (launch.groups == 0) return;
  interrupts::check();
  if (Tape* tape = Tape::running_on(stream.device())) tape->note(*this, launch, slots);
  if (Tape::dry_on(stream.device()) != nullptr) return;
  SmallVector<Region> regions;
  for (const BufferUse& use : launch.buffers) {
    slots[use.slot]->before_access(stream, use.writes);
    regions.push_back({slots[use.slot]->memory(), slots[use.slot]->bytes()});
  }
  dispatch(stream, launch, regions);
  const Mark mark = stream.mark();
  for (const BufferUse& use : launch.buffers) slots[use.slot]->after_access(mark, use.writes);
}

void Runnable::dispatch(Stream& stream, const Launch& launch, std::span<const Region> regions) const {
  const ir::Interpreter& interpreter = cached->interpreter;
  const int threads = current_options().threads.value_or(std::numeric_limits<int>::max());
  const bool is_timed = profiler::is_on();
  const double called = is_timed || module == nullptr ? profiler::now() : 0;
  std::unique_ptr<driver::Stopwatch> stopwatch;
  if (module != nullptr) {
    SmallVector<driver::Memory> memories;
    for (const Region& region : regions) memories.push_back(region.memory);
    stopwatch = module->launch(
        {stream.queue(), launch.groups, launch.group_size, memories, launch.arguments, threads, is_timed});
  } else {
    SmallVector<std::span<std::byte>> spans;
    for (const auto [memory, bytes] : regions) spans.push_back(std::span(static_cast<std::byte*>(memory), bytes));
    if (interpreter.waits()) {
      interpreter.run_together(spans, launch.arguments, launch.groups);
    } else {
      driver::parallel_for(launch.groups, threads,
                           [&](int64_t first, int64_t last) { interpreter.run(spans, launch.arguments, first, last); });
    }
    cached->interpreted_work += interpreter_work(*cached, launch);
    cached->interpreted_seconds += profiler::now() - called;
  }
  ++counters.launches;
  if (!is_timed) return;
  int64_t bytes = 0;
  for (const BufferUse& use : launch.buffers) bytes += use.bytes;
  profiler::record(
      {&stream.device(), interpreter.kernel().name, false, called, &stream, bytes, launch.groups, launch.group_size},
      std::move(stopwatch));
}

Executor::Executor(Device& device, const Planner& planner) : plan_(planner(device.target())) {
  if (device.is_host()) {
    kernels_.reserve(plan_->launches.size());
    SmallVector<Compiler::Use> uses;
    for (const Launch& launch : plan_->launches)
      uses.push_back({&kernels_.emplace_back(device.find_kernel(launch)), &launch});
    if (Tape::dry_on(device) == nullptr) device.compiler().prepare(uses);
    return;
  }
  while (kernels_.size() < plan_->launches.size()) {
    const Launch& launch = plan_->launches[kernels_.size()];
    const driver::Module* const module = kernels_.emplace_back(device.prepare(launch)).module;
    if (module == nullptr || module->max_group_size() >= launch.group_size) continue;
    require<DeviceError>(module->max_group_size() > 1, "{} allows a kernel only 1 thread a group", device.name());
    Target smaller = device.target();
    smaller.max_group_size = static_cast<int>(floor_pow2(module->max_group_size()));
    kernels_.clear();
    plan_ = planner(smaller);
  }
}

void Executor::run(Stream& stream, SmallVector<Buffer*> slots, std::span<const int> overwritten) const {
  std::vector<std::shared_ptr<Buffer>> temporaries;
  for (const int64_t bytes : plan_->temporaries)
    slots.push_back(temporaries.emplace_back(stream.device().allocate(bytes, stream)).get());
  const auto overwrites = [&](const BufferUse& use) {
    return use.writes && std::ranges::find(overwritten, use.slot) != overwritten.end();
  };
  std::optional<interrupts::Mask> uninterrupted;
  for (int i = 0; i < length(kernels_); ++i) {
    if (!uninterrupted && std::ranges::any_of(plan_->launches[i].buffers, overwrites)) {
      interrupts::check();
      uninterrupted.emplace(0);
    }
    kernels_[i].start(stream, plan_->launches[i], slots);
  }
}

}  // namespace isobit::runtime
