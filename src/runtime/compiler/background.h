#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "base/background.h"
#include "isobit/error.h"
#include "runtime/cache/kernel_table.h"
#include "runtime/compiler/binaries.h"

namespace isobit::runtime {

/// One kernel's compile in the background. Once it has ended, no other thread touches it.
struct Compilation {
  enum class State : std::uint8_t {
    queued,
    running,
    finished,   // with a binary or an error
    abandoned,  // by a fork or an exit, or since the kernel is no longer wanted
  };

  /// It does not keep the kernel in its table.
  std::weak_ptr<const CachedKernel> kernel;
  double expected_seconds = 0;
  std::shared_ptr<const platform::Environment> environment;

  std::atomic<State> state = State::queued;
  std::atomic<bool> is_cancelled = false;
  std::optional<Binary> binary;
  std::exception_ptr error;
  /// For a profile: when it ran, and the worker that ran it.
  driver::Timing time{};
  const void* lane = nullptr;

  bool has_ended() const { return state >= State::finished; }
};

/// Compiles a host's kernels on threads of its own, which exist only while there is work. They fill the cache on disk,
/// and leave loading and counting to whoever launches a kernel next. The first of them also examines the compiler.
class BackgroundCompiler : Immovable {
 public:
  explicit BackgroundCompiler(driver::Driver& driver);

  /// The result is abandoned at once if the system allows no further thread.
  std::shared_ptr<Compilation> start(const std::shared_ptr<const CachedKernel>& kernel, double expected_seconds);
  /// Abandons a compile that is still queued.
  void withdraw(Compilation& compilation);
  /// Ctrl-C ends this wait and the next, but not the work.
  void wait_for(const Compilation& compilation);

  /// Gives what a worker has found. If one is still at it, this waits, but not past `deadline`, nor once that worker
  /// has taken `most_seconds`. Times are those of profiler::now.
  std::optional<Examination> await_examination(double deadline, double most_seconds);
  /// Spares the workers that step.
  void adopt(const Examination& examination);

  /// Only the first call warns. A worker calls it too, since the process may end before it asks for the result.
  void warn_of_failure(const Error& error);

  /// For an exit. Short compiles that are under way may still reach the cache, and all else is stopped.
  void finish();
  void before_fork();
  void after_fork(bool in_child);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void add_workers();
  void work(std::size_t seat);
  void run(Compilation& compilation);
  Examination examination();
  void wait_until(Lock& held, double deadline, const auto& is_done);

  driver::Driver& driver_;
  std::atomic<bool> has_warned_ = false;
  std::shared_mutex fork_guard_;
  /// Guards all below. Nothing waits for the fork guard while it holds this.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Compilation>> queue_;
  /// What each worker is doing. A free seat is null.
  std::vector<std::shared_ptr<Compilation>> seats_;
  std::optional<Examination> examination_;
  double examination_start_ = 0;
};

}  // namespace isobit::runtime
