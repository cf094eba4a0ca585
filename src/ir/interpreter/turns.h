#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

namespace isobit::ir::interpreter {

/// Runs tasks that wait for each other. Each has a thread, but only one runs at a time, and they take turns in a fixed
/// order. So they need no locks, a fault shows on every run, and a deadlock is seen.
class Turns {
 public:
  /// Returns when all the tasks have ended, and rethrows the first failure. A task may call it too.
  void run_all(const std::vector<std::function<void()>>& tasks);
  /// Gives every other task that can run a turn, and returns once the condition holds.
  void wait_until(const std::function<bool()>& holds);
  void yield() {
    wait_until([] { return true; });
  }
  bool is_alone() const { return tasks_.size() <= 1; }

 private:
  /// Each task is known by the condition that it waits for.
  using Tasks = std::list<std::function<bool()>>;

  void pass_on(bool has_ended);
  void await_turn(Tasks::iterator own);
  void suspend(std::function<bool()> until);

  Tasks tasks_;
  Tasks::iterator running_;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable passed_;
};

}  // namespace isobit::ir::interpreter
