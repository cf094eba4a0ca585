#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "base/immovable.h"

// Long work checks now and then for a request to stop. As after any error, every array must then be unchanged.
namespace isobit::interrupts {

/// Work has stopped early. It does not derive from Error, so that no handler takes it for a failure.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

/// A set of reasons to stop, with one bit for SIGINT and one for the process's exit.
using Causes = std::uint8_t;

extern std::atomic<Causes> requested;

void respond();

/// Throws Interrupted if this thread should stop.
inline void check() {
  if (requested.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    respond();
  }
}

/// The causes that stop this thread. Threads that help it take the same mask.
Causes unmasked();

class Mask : Immovable {
 public:
  explicit Mask(Causes causes);
  ~Mask();

 private:
  Causes outer_;
};

/// If `overwrites` is true, masks all interrupts, so that work that overwrites an array is not left half done.
[[nodiscard]] inline Mask hold_off(bool overwrites = true) {
  check();
  return Mask(overwrites ? 0 : unmasked());
}

/// Asks all other threads to stop, now and whenever they start again.
void stop_other_threads();

/// Listens for SIGINT, and passes it on to the present handler, until another handler is installed.
void listen_for_sigint();
/// From now on, such a SIGINT stops the calling thread's work, if `is_unhandled` says that nothing has dealt with it.
void unmask_sigint(bool (*is_unhandled)());

}  // namespace isobit::interrupts
