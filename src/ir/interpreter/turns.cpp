#include "ir/interpreter/turns.h"

#include <thread>

#include "base/interrupts.h"
#include "isobit/error.h"

namespace isobit::ir::interpreter {

void Turns::pass_on(bool has_ended) {
  const std::scoped_lock lock(mutex_);
  auto next = has_ended ? tasks_.erase(running_) : std::next(running_);
  for (std::size_t asked = 0;; ++next, ++asked) {
    if (next == tasks_.end()) next = tasks_.begin();
    if ((*next)()) break;
    if (asked == tasks_.size() && !failure_)
      failure_ = std::make_exception_ptr(InternalError("a kernel's threads wait for each other for ever"));
  }
  running_ = next;
  passed_.notify_all();
}

void Turns::await_turn(Tasks::iterator own) {
  std::unique_lock lock(mutex_);
  passed_.wait(lock, [&] { return running_ == own; });
}

void Turns::suspend(std::function<bool()> until) {
  if (tasks_.empty()) running_ = tasks_.emplace(tasks_.end());
  const auto own = running_;
  *own = std::move(until);
  pass_on(false);
  await_turn(own);
}

void Turns::wait_until(const std::function<bool()>& holds) {
  suspend([&] { return failure_ || holds(); });
  if (failure_) std::rethrow_exception(failure_);
}

void Turns::run_all(const std::vector<std::function<void()>>& tasks) {
  if (tasks.size() == 1) return tasks[0]();
  suspend([] { return true; });
  std::size_t ended = 0;
  const auto work = [&, unmasked = interrupts::unmasked()](Tasks::iterator own, const std::function<void()>& task) {
    const interrupts::Mask as_the_caller(unmasked);
    await_turn(own);
    try {
      if (!failure_) task();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
    ++ended;
    pass_on(true);
  };
  std::vector<std::thread> threads;
  threads.reserve(tasks.size());
  for (const std::function<void()>& task : tasks) {
    const auto own = tasks_.emplace(tasks_.end(), [] { return true; });
    try {
      threads.emplace_back(work, own, std::cref(task));
    } catch (const std::system_error&) {
      tasks_.erase(own);
      failure_ = std::current_exception();
    }
  }
  suspend([&] { return ended == threads.size(); });
  for (std::thread& thread : threads) thread.join();
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace isobit::ir::interpreter
