#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/driver.h"

namespace isobit::runtime {

class Device;

/// What one profile has seen.
struct Recording;

// Gathers launches and compiles from every thread, for the profiles that are running.
namespace profiler {

struct Event {
  Device* device;
  std::string name;
  bool is_compile = false;
  /// The time at which the host asked for it.
  double called;
  /// Events with the same lane never overlap. It is a GPU's stream, or else the calling thread.
  const void* lane = nullptr;
  int64_t bytes = 0;
  int64_t groups = 0;
  int group_size = 0;
  /// A GPU's launch is timed on the GPU's clock, and everything else on the host's.
  std::optional<driver::Interval> time{};
};

/// Seconds on the host's clock.
double now();
bool is_on();
/// With no stopwatch, the event has lasted from its call until now.
void record(Event event, std::unique_ptr<driver::Stopwatch> stopwatch = nullptr);

std::shared_ptr<Recording> start();
void stop(const Recording& recording);
/// Waits for the launches. Each event has its time, on the host's clock.
std::vector<Event> events(const Recording& recording);

}  // namespace profiler
}  // namespace isobit::runtime
