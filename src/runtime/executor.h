#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/cache/kernel_table.h"
#include "runtime/launch.h"
#include "runtime/memory.h"

namespace isobit::runtime {

/// The memory of one of a launch's buffers.
struct Region {
  driver::Memory memory = nullptr;
  int64_t bytes = 0;
};

/// A kernel that is ready to launch, either compiled or on the interpreter.
struct Runnable {
  /// Holding it keeps the module loaded too.
  std::shared_ptr<CachedKernel> cached;
  /// Null to interpret.
  driver::Module* module;

  /// What a launch on the host needs of the calling thread's stack.
  int64_t stack_bytes() const;
  /// Runs after whatever conflicts with it on other streams. `slots` has the buffer for each of the launch's slots.
  void start(Stream& stream, const Launch& launch, std::span<Buffer* const> slots) const;
  /// Runs on memory whose order of use is the caller's concern. `regions` are in the order of the launch's buffers.
  void dispatch(Stream& stream, const Launch& launch, std::span<const Region> regions) const;
};

/// Runs a plan. Whatever can fail happens before its first launch. All calls are under the device's lock.
class Executor {
 public:
  /// Plans and compiles. If a compiled kernel allows smaller groups than the device does, it plans again for those.
  Executor(Device& device, const Planner& planner);

  const Plan& plan() const { return *plan_; }

  /// Allocates the temporaries, and launches. `overwritten` lists the given slots whose old contents a second try would
  /// need. From the first launch that writes one of those, no interrupt stops the plan.
  void run(Stream& stream, SmallVector<Buffer*> slots, std::span<const int> overwritten = {}) const;

 private:
  std::shared_ptr<const Plan> plan_;
  std::vector<Runnable> kernels_;
};

}  // namespace isobit::runtime
