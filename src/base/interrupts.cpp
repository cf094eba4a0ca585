#include "base/interrupts.h"

#include <utility>

#include "base/platform.h"
#include "isobit/interrupt.h"

namespace isobit {
namespace {

constexpr interrupts::Causes by_sigint = 1;
constexpr interrupts::Causes by_exit = 2;

thread_local interrupts::Causes heeded_causes = by_exit;
thread_local bool (*is_sigint_unhandled)() = nullptr;

}  // namespace

void interrupts::respond() {
  if ((requested & heeded_causes) == 0) return;
  if ((heeded_causes & by_sigint) != 0 && is_sigint_unhandled != nullptr) {
    // The signal may have come between two calls, and have been dealt with long ago.
    requested &= by_exit;
    if (!is_sigint_unhandled()) return;
    requested |= by_sigint;
  }
  throw detail::Interrupted();
}

interrupts::Causes interrupts::heeded() { return heeded_causes; }

interrupts::Heeding::Heeding(Causes causes) : outer_(std::exchange(heeded_causes, causes)) {}

interrupts::Heeding::~Heeding() { heeded_causes = outer_; }

void interrupts::stop_other_threads() {
  heeded_causes = 0;
  requested |= by_exit;
}

void detail::heed_sigint(bool (*is_unhandled)()) {
  heeded_causes = is_unhandled != nullptr ? by_sigint : by_exit;
  is_sigint_unhandled = is_unhandled;
  interrupts::requested = 0;
}

void detail::listen_for_sigint() {
  platform::overhear_sigint([] { interrupts::requested |= by_sigint; });
}

void detail::stop_if_interrupted() { interrupts::check(); }

}  // namespace isobit
