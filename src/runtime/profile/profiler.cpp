#include "runtime/profile/profiler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>

#include "base/platform.h"
#include "runtime/device.h"

namespace isobit::runtime {

struct Recording {
  std::vector<std::shared_ptr<const profiler::Event>> events;
};

namespace profiler {
namespace {

/// An unread stopwatch holds some of its driver's memory, so their number is bounded.
constexpr std::size_t most_unread = 1024;

constinit std::atomic<bool> has_recordings = false;

struct State {
  std::mutex mutex;
  std::vector<std::shared_ptr<Recording>> recordings;
  std::deque<std::pair<std::shared_ptr<Event>, std::unique_ptr<driver::Stopwatch>>> unread;

  void read_until(std::size_t most_left) {
    while (unread.size() > most_left) {
      const auto [event, stopwatch] = std::move(unread.front());
      unread.pop_front();
      event->time = stopwatch->read();
    }
  }
};

/// It is never destroyed. A forked child cannot read a GPU's clocks, so it starts afresh.
State& state() {
  static State* current = [] {
    platform::around_fork(nullptr, nullptr, [] {
      current = new State;
      has_recordings = false;
    });
    return new State;
  }();
  return *current;
}

bool is_on_own_clock(const Event& event) { return !event.is_compile && !event.device->is_host(); }

/// Estimates each GPU's clock offset: no kernel starts before its launch, and on an idle device it starts soon after.
void move_to_host_clock(std::vector<Event>& events) {
  std::map<const Device*, double> shifts;
  for (const Event& event : events) {
    if (!is_on_own_clock(event)) continue;
    const double least = event.called - event.time->start;
    double& shift = shifts.try_emplace(event.device, least).first->second;
    shift = std::max(shift, least);
  }
  for (Event& event : events) event.time->start += is_on_own_clock(event) ? shifts[event.device] : 0;
}

}  // namespace

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

bool is_on() { return has_recordings.load(std::memory_order_relaxed); }

void record(Event event, std::unique_ptr<driver::Stopwatch> stopwatch) {
  thread_local const char this_thread{};
  if (!stopwatch) event.time = {event.called, now() - event.called};
  if (!stopwatch) event.lane = &this_thread;
  const auto shared = std::make_shared<Event>(std::move(event));
  const std::scoped_lock lock(state().mutex);
  for (const auto& recording : state().recordings) recording->events.push_back(shared);
  if (stopwatch) state().unread.emplace_back(shared, std::move(stopwatch));
  try {
    state().read_until(most_unread);
  } catch (const DeviceError&) {
    return;  // That was an earlier launch, perhaps on another device. Whatever waits for its results will report it.
  }
}

std::shared_ptr<Recording> start() {
  const std::scoped_lock lock(state().mutex);
  has_recordings = true;
  return state().recordings.emplace_back(std::make_shared<Recording>());
}

void stop(const Recording& recording) {
  const std::scoped_lock lock(state().mutex);
  std::erase_if(state().recordings, [&](const auto& running) { return running.get() == &recording; });
  has_recordings = !state().recordings.empty();
}

std::vector<Event> events(const Recording& recording) {
  const std::scoped_lock lock(state().mutex);
  state().read_until(0);
  std::vector<Event> timed;
  for (const auto& event : recording.events) {
    if (event->time) timed.push_back(*event);
  }
  move_to_host_clock(timed);
  return timed;
}

}  // namespace profiler
}  // namespace isobit::runtime
