#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

// Long work looks now and then for a request to stop. Stopping is like any error: no array may have changed.
namespace isobit::interrupts {

/// Work has stopped early. This is no Error, so that nothing takes it for a fault.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

/// A bit for each cause.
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

class Mask {
 public:
  explicit Mask(Causes causes);
  ~Mask();
  Mask(const Mask&) = delete;
  Mask& operator=(const Mask&) = delete;

 private:
  Causes outer_;
};

/// Holds interrupts off for work that cannot be left half done, if `overwrites` says that it is such.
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
