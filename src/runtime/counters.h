#pragma once

#include <atomic>

#include "base/integers.h"

namespace isobit::runtime {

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

}  // namespace isobit::runtime
