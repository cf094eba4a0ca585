#pragma once

#include <atomic>
#include <memory>

#include "base/integers.h"
#include "isobit/threads.h"

namespace isobit {

/// Stands for a thread, and may outlive it.
struct ThreadIdentity {
  /// One bit, for sets of threads. Every 64th thread has the same.
  uint64_t bit = 0;
  std::atomic<bool> has_ended = false;
};
const std::shared_ptr<ThreadIdentity>& calling_thread();

namespace platform {
/// The bytes of stack that the caller has left, or INT64_MAX if it runs on a stack of its own, as a fibre does.
int64_t stack_left();
}  // namespace platform

}  // namespace isobit
