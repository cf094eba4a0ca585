#pragma once

#include <atomic>
#include <memory>

#include "base/integers.h"

namespace isobit {

/// Stands for a thread, and may outlive it.
struct ThreadIdentity {
  /// The thread's bit in a set of threads. Every 64th thread has the same bit.
  uint64_t bit = 0;
  std::atomic<bool> has_ended = false;
};
const std::shared_ptr<ThreadIdentity>& calling_thread();
/// The calling thread counts as ended once this is destroyed, which may be before the system ends it.
std::shared_ptr<void> thread_lifetime();

/// Planning and launching need this much stack. A CPU kernel may need more.
inline constexpr int64_t least_stack_bytes = 256 << 10;
/// Throws Error if the calling thread has less stack left than this.
void require_stack(int64_t bytes = least_stack_bytes);

}  // namespace isobit
