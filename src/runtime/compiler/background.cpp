#include "runtime/compiler/background.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"
#include "runtime/profiler.h"

namespace isobit::runtime {
namespace {

using Stage = Compilation::State;

/// An exit waits for the compiles that should take at most so many seconds, and gives up on them after the second time.
constexpr double longest_compile_at_exit = 1;
constexpr double patience_at_exit = 2;
/// A cancelled worker leaves within milliseconds, unless it is stuck in the file system.
constexpr double patience_for_leaving = 5;

bool is_taken(const std::shared_ptr<Compilation>& seat) { return seat != nullptr; }

}  // namespace

// One core is left to the interpreter.
BackgroundCompiler::BackgroundCompiler(driver::Driver& driver)
    : driver_(driver), seats_(std::max(driver.info().target.cores - 1, 1)) {}

void BackgroundCompiler::wait_until(Lock& held, double deadline, const auto& is_done) {
  constexpr double seconds_between_checks = 0.02;
  while (!is_done()) {
    const double left = deadline - profiler::now();
    if (left <= 0) return;
    changed_.wait_for(held, std::chrono::duration<double>(std::min(left, seconds_between_checks)));
    interrupts::check();
  }
}

std::shared_ptr<Compilation> BackgroundCompiler::start(const std::shared_ptr<const CachedKernel>& kernel,
                                                       double expected_seconds) {
  auto compilation = std::make_shared<Compilation>();
  compilation->kernel = kernel;
  compilation->expected_seconds = expected_seconds;
  compilation->environment = std::make_shared<platform::Environment>(platform::copy_environment());
  const Lock held(mutex_);
  std::erase_if(queue_, [](const auto& each) { return each->kernel.expired(); });
  queue_.push_back(compilation);
  add_workers();
  return compilation;
}

void BackgroundCompiler::add_workers() {
  for (std::size_t seat = 0; seat < seats_.size() && !queue_.empty(); ++seat) {
    if (is_taken(seats_[seat])) continue;
    const bool is_first = std::ranges::none_of(seats_, is_taken);
    if (!is_first && !examination_) return;
    if (!platform::start_thread([this, seat] { work(seat); })) {
      if (is_first)
        std::ranges::for_each(std::exchange(queue_, {}), [](auto& each) { each->state = Stage::abandoned; });
      return;
    }
    if (!examination_) examination_start_ = profiler::now();
    seats_[seat] = std::move(queue_.front());
    seats_[seat]->state = Stage::running;
    queue_.pop_front();
  }
}

void BackgroundCompiler::work(std::size_t seat) {
  const interrupts::Mask nothing(0);
  const platform::DefaultFloatMode float_mode;
  Lock held(mutex_);
  while (Compilation* const own = seats_[seat].get()) {
    held.unlock();
    run(*own);
    own->lane = &seats_[seat];
    held.lock();
    own->state = own->binary || own->error ? Stage::finished : Stage::abandoned;
    seats_[seat] = nullptr;
    if (!queue_.empty()) {
      seats_[seat] = std::move(queue_.front());
      seats_[seat]->state = Stage::running;
      queue_.pop_front();
    }
    changed_.notify_all();
  }
}

void BackgroundCompiler::run(Compilation& compilation) {
  const auto environment = std::move(compilation.environment);
  const platform::BackgroundWork unseen(*environment, fork_guard_, compilation.is_cancelled);
  try {
    const Examination examined = examination();
    examined.require_sound();
    std::shared_ptr<const CachedKernel> kernel = compilation.kernel.lock();
    if (kernel == nullptr) return;
    const double start = profiler::now();
    const KernelSource source(kernel->interpreter.kernel(), driver_.info().target, examined.identity);
    kernel.reset();
    compilation.binary = source.binary(driver_);
    compilation.time = {start, profiler::now() - start};
  } catch (const interrupts::Interrupted&) {
    return;
  } catch (const DeviceError& error) {
    warn_of_failure(error);
    compilation.error = std::current_exception();
  } catch (...) {
    compilation.error = std::current_exception();
  }
}

void BackgroundCompiler::warn_of_failure(const Error& error) {
  if (!has_warned_.exchange(true))
    warn_once(fmt::format("CPU kernels will be interpreted, slowly but with the same bits: {}", error.what()));
}

Examination BackgroundCompiler::examination() {
  if (const Lock held(mutex_); examination_) return *examination_;
  Examination found = examine_compiler(driver_);
  adopt(found);
  return found;
}

void BackgroundCompiler::adopt(const Examination& examination) {
  const Lock held(mutex_);
  examination_ = examination;
  add_workers();
  changed_.notify_all();
}

std::optional<Examination> BackgroundCompiler::await_examination(double deadline, double most_seconds) {
  Lock held(mutex_);
  wait_until(held, std::min(deadline, examination_start_ + most_seconds),
             [&] { return examination_ || std::ranges::none_of(seats_, is_taken); });
  return examination_;
}

void BackgroundCompiler::withdraw(Compilation& compilation) {
  const Lock held(mutex_);
  if (std::erase_if(queue_, [&](const auto& each) { return each.get() == &compilation; }) > 0)
    compilation.state = Stage::abandoned;
}

void BackgroundCompiler::wait_for(const Compilation& compilation) {
  Lock held(mutex_);
  wait_until(held, HUGE_VAL, [&] { return compilation.has_ended(); });
}

void BackgroundCompiler::finish() {
  const interrupts::Mask nothing(0);
  Lock held(mutex_);
  const auto cancel_those_over = [&](double seconds) {
    for (const auto& each : seats_) {
      if (each != nullptr && each->expected_seconds > seconds) each->is_cancelled = true;
    }
  };
  const auto is_idle = [&] { return std::ranges::none_of(seats_, is_taken); };
  const double deadline = profiler::now() + patience_at_exit;
  wait_until(held, deadline, [&] { return examination_ || is_idle(); });
  for (const auto& each : std::exchange(queue_, {})) each->state = Stage::abandoned;
  cancel_those_over(longest_compile_at_exit);
  wait_until(held, deadline, is_idle);
  cancel_those_over(-1);
  wait_until(held, deadline + patience_for_leaving, is_idle);
}

void BackgroundCompiler::before_fork() {
  fork_guard_.lock();
  mutex_.lock();
}

void BackgroundCompiler::after_fork(bool in_child) {
  mutex_.unlock();
  if (!in_child) return fork_guard_.unlock();
  // The child has none of the workers, and the compilers that run are not its children.
  std::construct_at(&fork_guard_);
  std::construct_at(&changed_);
  for (const auto& each : std::exchange(queue_, {})) each->state = Stage::abandoned;
  for (auto& seat : seats_) {
    if (const auto each = std::exchange(seat, nullptr)) each->state = Stage::abandoned;
  }
}

}  // namespace isobit::runtime
