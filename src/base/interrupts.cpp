#include "base/interrupts.h"

#include <utility>

#include "base/platform.h"

namespace isobit::interrupts {
namespace {

constexpr Causes by_sigint = 1;
constexpr Causes by_exit = 2;

thread_local Causes unmasked_causes = by_exit;
thread_local bool (*is_sigint_unhandled)() = nullptr;

}  // namespace

constinit std::atomic<Causes> requested = 0;

void respond() {
  if ((requested & unmasked_causes) == 0) return;
  if ((unmasked_causes & by_sigint) != 0 && is_sigint_unhandled != nullptr) {
    // The signal may have come between two calls, and have been dealt with long ago.
    requested &= by_exit;
    if (!is_sigint_unhandled()) return;
    requested |= by_sigint;
  }
  throw Interrupted();
}

Causes unmasked() { return unmasked_causes; }

Mask::Mask(Causes causes) : outer_(std::exchange(unmasked_causes, causes)) {}

Mask::~Mask() { unmasked_causes = outer_; }

void stop_other_threads() {
  unmasked_causes = 0;
  requested |= by_exit;
}

void unmask_sigint(bool (*is_unhandled)()) {
  unmasked_causes = by_sigint;
  is_sigint_unhandled = is_unhandled;
  requested = 0;
}

void listen_for_sigint() {
  platform::overhear_sigint([] { requested |= by_sigint; });
}

}  // namespace isobit::interrupts
