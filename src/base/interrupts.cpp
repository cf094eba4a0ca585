#include "base/interrupts.h"

#include <utility>

#include "base/platform.h"
#include "isobit/interrupt.h"

namespace isobit {
namespace {

constexpr interrupts::Causes by_sigint = 1;
constexpr interrupts::Causes by_exit = 2;

thread_local interrupts::Causes unmasked_causes = by_exit;
thread_local bool (*is_sigint_unhandled)() = nullptr;

}  // namespace

void interrupts::respond() {
  if ((requested & unmasked_causes) == 0) return;
  if ((unmasked_causes & by_sigint) != 0 && is_sigint_unhandled != nullptr) {
    // The signal may have come between two calls, and have been dealt with long ago.
    requested &= by_exit;
    if (!is_sigint_unhandled()) return;
    requested |= by_sigint;
  }
  throw detail::Interrupted();
}

interrupts::Causes interrupts::unmasked() { return unmasked_causes; }

interrupts::Mask::Mask(Causes causes) : outer_(std::exchange(unmasked_causes, causes)) {}

interrupts::Mask::~Mask() { unmasked_causes = outer_; }

void interrupts::stop_other_threads() {
  unmasked_causes = 0;
  requested |= by_exit;
}

void detail::heed_sigint(bool (*is_unhandled)()) {
  unmasked_causes = is_unhandled != nullptr ? by_sigint : by_exit;
  is_sigint_unhandled = is_unhandled;
  interrupts::requested = 0;
}

void detail::listen_for_sigint() {
  platform::overhear_sigint([] { interrupts::requested |= by_sigint; });
}

void detail::stop_if_interrupted() { interrupts::check(); }

}  // namespace isobit
