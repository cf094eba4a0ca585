#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "driver/driver.h"

namespace isobit::runtime {

class Device;

/// What `stats` reports.
struct Counters {
  std::atomic<int64_t> compiles;
  std::atomic<int64_t> cache_hits;
  std::atomic<int64_t> launches;
  std::atomic<int64_t> allocated_bytes;
  std::atomic<int64_t> live_bytes;
  std::atomic<int64_t> peak_bytes;

  void count_allocation(int64_t bytes) {
    allocated_bytes += bytes;
    const int64_t live = live_bytes += bytes;
    for (int64_t peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
    }
  }
};

inline constinit Counters counters{};

// Gathers launches and compiles from every thread, for the profiles that are running.
namespace profiler {

/// A launch or a compile.
struct Activity {
  Device* device;
  std::string name;
  bool is_compile = false;
  /// The time at which the host asked for it.
  double called;
  /// Activities with the same lane never overlap. It is a GPU's stream, or else the calling thread.
  const void* lane = nullptr;
  int64_t bytes = 0;
  int64_t groups = 0;
  int group_size = 0;
  /// A GPU's launch is timed on the GPU's clock, and everything else on the host's.
  std::optional<driver::Timing> time{};
};

/// Seconds on the host's clock.
double now();
bool is_on();
/// With no stopwatch and no time, the activity has lasted from its call until now.
void record(Activity activity, std::unique_ptr<driver::Stopwatch> stopwatch = nullptr);

}  // namespace profiler
}  // namespace isobit::runtime
