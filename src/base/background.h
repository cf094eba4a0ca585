#pragma once

#include <atomic>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/immovable.h"

namespace isobit::platform {

/// Settings of the form NAME=value.
using Environment = std::vector<std::string>;
Environment copy_environment();

/// While it lives, the calling thread does work that the application knows nothing of. The application may meanwhile
/// change its environment or fork, neither of which is safe beside another thread.
class BackgroundWork : Immovable {
 public:
  /// The thread reads `environment` in place of the process's own. It holds a share of `fork_guard`, except while it
  /// waits for a program, so whoever forks should lock that first. Setting `is_cancelled` interrupts such a wait.
  BackgroundWork(const Environment& environment, std::shared_mutex& fork_guard, const std::atomic<bool>& is_cancelled);
  ~BackgroundWork();

  /// The calling thread's, or null.
  static const BackgroundWork* current();

  const Environment& environment() const { return environment_; }

  /// Calls `sleep`, and lets forks happen meanwhile. Throws Interrupted if the work has been cancelled.
  int wait(const auto& sleep) const {
    fork_guard_.unlock_shared();
    const int outcome = sleep();
    resume();
    return outcome;
  }

 private:
  void resume() const;

  const Environment& environment_;
  std::shared_mutex& fork_guard_;
  const std::atomic<bool>& is_cancelled_;
};

}  // namespace isobit::platform
