#pragma once

#include <span>

#include "ir/interpreter.h"
#include "runtime/memory.h"

namespace isobit::runtime {

struct BufferUse {
  Buffer* buffer;
  bool writes;
  /// About how many the launch touches, for a profile.
  int64_t bytes;
};

/// A kernel with the tier chosen for one launch.
struct Runnable {
  /// Holding it keeps the module loaded too.
  std::shared_ptr<const ir::Interpreter> interpreter;
  /// Null to interpret.
  driver::Module* module;

  int group_size() const { return interpreter->kernel().group_size; }
  int max_group_size() const { return module != nullptr ? module->max_group_size() : group_size(); }

  /// What a launch on the host needs of the calling thread's stack.
  int64_t stack_bytes() const;

  /// Runs after whatever conflicts with it on other streams. The caller holds the device's lock.
  void launch(Stream& stream, int64_t groups, std::span<const BufferUse> buffers,
              std::span<const uint64_t> words) const;
};

}  // namespace isobit::runtime
