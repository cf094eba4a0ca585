#pragma once

#include <atomic>
#include <cstdint>

// Long work looks now and then for a request to stop. Stopping is like any error: no array may have changed.
namespace isobit::interrupts {

/// A bit for each cause.
using Causes = std::uint8_t;

inline constinit std::atomic<Causes> requested = 0;

void respond();

/// Throws detail::Interrupted if this thread should stop.
inline void check() {
  if (requested.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    respond();
  }
}

/// What stops this thread. Threads that help it heed the same.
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

}  // namespace isobit::interrupts
