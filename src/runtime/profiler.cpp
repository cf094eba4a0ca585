#include "runtime/profiler.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "base/files.h"
#include "base/platform.h"
#include "isobit/profile.h"
#include "runtime/device.h"

namespace isobit {

namespace profiler = runtime::profiler;
using profiler::Activity;
using runtime::ProfileLog;

struct runtime::ProfileLog {
  std::vector<std::shared_ptr<const Activity>> activities;
};

namespace {

/// An unread stopwatch holds some of its driver's memory, so their number is bounded.
constexpr std::size_t most_unread = 1024;

constinit std::atomic<bool> has_logs = false;

struct Collector {
  std::mutex mutex;
  std::vector<std::shared_ptr<ProfileLog>> logs;
  std::deque<std::pair<std::shared_ptr<Activity>, std::unique_ptr<driver::Stopwatch>>> unread;

  void read_until(std::size_t most_left) {
    while (unread.size() > most_left) {
      const auto [activity, stopwatch] = std::move(unread.front());
      unread.pop_front();
      activity->time = stopwatch->read();
    }
  }
};

/// It is never destroyed. A forked child cannot read a GPU's clocks, so it starts afresh.
Collector& collector() {
  static Collector* current = [] {
    platform::around_fork(nullptr, nullptr, [] {
      current = new Collector;
      has_logs = false;
    });
    return new Collector;
  }();
  return *current;
}

bool is_on_own_clock(const Activity& activity) { return !activity.is_compile && !activity.device->is_host(); }

/// Estimates each GPU's clock offset: no kernel starts before its launch, and on an idle device it starts soon after.
void move_to_host_clock(std::vector<Activity>& activities) {
  std::map<const runtime::Device*, double> shifts;
  for (const Activity& activity : activities) {
    if (!is_on_own_clock(activity)) continue;
    const double least = activity.called - activity.time->start;
    double& shift = shifts.try_emplace(activity.device, least).first->second;
    shift = std::max(shift, least);
  }
  for (Activity& activity : activities) activity.time->start += is_on_own_clock(activity) ? shifts[activity.device] : 0;
}

/// Waits for the launches, and gives each its time on the host's clock.
std::vector<Activity> timed_activities(const ProfileLog& log) {
  const std::scoped_lock lock(collector().mutex);
  collector().read_until(0);
  std::vector<Activity> timed;
  for (const auto& activity : log.activities) {
    if (activity->time) timed.push_back(*activity);
  }
  move_to_host_clock(timed);
  return timed;
}

}  // namespace

double profiler::now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool profiler::is_on() { return has_logs.load(std::memory_order_relaxed); }

void profiler::record(Activity activity, std::unique_ptr<driver::Stopwatch> stopwatch) {
  thread_local const char this_thread{};
  if (!stopwatch && !activity.time) activity.time = {activity.called, now() - activity.called};
  const bool is_in_background = activity.is_compile && activity.lane != nullptr;
  if (!stopwatch && !is_in_background) activity.lane = &this_thread;
  const auto shared = std::make_shared<Activity>(std::move(activity));
  const std::scoped_lock lock(collector().mutex);
  for (const auto& log : collector().logs) log->activities.push_back(shared);
  if (stopwatch) collector().unread.emplace_back(shared, std::move(stopwatch));
  try {
    collector().read_until(most_unread);
  } catch (const DeviceError&) {
    return;  // That was an earlier launch, perhaps on another device. Whatever waits for its results will report it.
  }
}

Profile::Profile() : log_(std::make_shared<ProfileLog>()) {
  const std::scoped_lock lock(collector().mutex);
  collector().logs.push_back(log_);
  has_logs = true;
}

void Profile::stop() {
  const std::scoped_lock lock(collector().mutex);
  std::erase(collector().logs, log_);
  has_logs = !collector().logs.empty();
}

std::vector<KernelProfile> Profile::kernels() const {
  std::vector<KernelProfile> rows;
  std::map<std::pair<runtime::Device*, std::string>, std::size_t> places;
  double all = 0;
  for (const Activity& activity : timed_activities(*log_)) {
    const auto [place, is_new] = places.try_emplace({activity.device, activity.name}, rows.size());
    if (is_new) rows.push_back({activity.name, Device(*activity.device)});
    KernelProfile& row = rows[place->second];
    const double seconds = activity.time->duration;
    if (activity.is_compile) {
      row.compile += seconds;
      continue;
    }
    row.min = row.count++ == 0 ? seconds : std::min(row.min, seconds);
    row.max = std::max(row.max, seconds);
    row.total += seconds;
    row.gigabytes_per_second += static_cast<double>(activity.bytes) / 1e9;
    all += seconds;
  }
  const auto ratio = [](double a, double b) { return b > 0 ? a / b : 0; };
  for (KernelProfile& row : rows) {
    row.share = ratio(row.total, all);
    row.mean = ratio(row.total, static_cast<double>(row.count));
    row.gigabytes_per_second = ratio(row.gigabytes_per_second, row.total);
  }
  std::ranges::stable_sort(rows, std::greater(), &KernelProfile::total);
  return rows;
}

std::string to_string(const Profile& profile) {
  const std::vector<KernelProfile> rows = profile.kernels();
  if (rows.empty()) return "no kernel was launched; arrays are lazy, so use eval while the profile runs";
  std::size_t width = std::string_view("device").size();
  for (const KernelProfile& row : rows) width = std::max(width, row.device.name().size());
  std::string table =
      fmt::format("{:>6} {:>10} {:>7} {:>10} {:>10} {:>10} {:>8} {:>10}  {:<{}}  kernel", "share", "total ms", "count",
                  "min us", "mean us", "max us", "GB/s", "compile ms", "device", width);
  for (const KernelProfile& row : rows) {
    table += fmt::format("\n{:>5.1f}% {:>10.3f} {:>7} {:>10.1f} {:>10.1f} {:>10.1f} {:>8} {:>10.1f}  {:<{}}  {}",
                         100 * row.share, 1e3 * row.total, row.count, 1e6 * row.min, 1e6 * row.mean, 1e6 * row.max,
                         row.gigabytes_per_second > 0 ? fmt::format("{:.1f}", row.gigabytes_per_second) : "-",
                         1e3 * row.compile, row.device.name(), width, row.name);
  }
  return table;
}

// In Chrome's trace format, each device is a process, and each of its streams and its compiler is a thread.
void Profile::save_trace(const std::filesystem::path& path) const {
  using nlohmann::json;
  const std::vector<Activity> activities = timed_activities(*log_);
  double origin = activities.empty() ? 0 : activities[0].called;
  for (const auto& activity : activities) origin = std::min(origin, activity.called);

  json list = json::array();
  const auto label = [&](const char* what, int process, int thread, const std::string& name) {
    list.push_back({{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}});
  };
  std::map<const runtime::Device*, int> processes;
  std::map<std::tuple<int, const void*, bool>, int> threads;
  for (const auto& activity : activities) {
    const runtime::Device& device = *activity.device;
    const auto [process, is_new_device] = processes.try_emplace(&device, length(processes) + 1);
    const int pid = process->second;
    const auto [thread, is_new_lane] =
        threads.try_emplace({pid, activity.lane, activity.is_compile}, length(threads) + 1);
    const int tid = thread->second;
    if (is_new_device) label("process_name", pid, 0, fmt::format("{}: {}", device.name(), device.description()));
    if (is_new_lane)
      label("thread_name", pid, tid, activity.is_compile ? "compiler" : device.is_host() ? "thread" : "stream");
    list.push_back({{"ph", "X"},
                    {"name", activity.name},
                    {"cat", activity.is_compile ? "compile" : "kernel"},
                    {"pid", pid},
                    {"tid", tid},
                    {"ts", 1e6 * (activity.time->start - origin)},
                    {"dur", 1e6 * activity.time->duration}});
    if (!activity.is_compile)
      list.back()["args"] = {
          {"bytes", activity.bytes}, {"groups", activity.groups}, {"group size", activity.group_size}};
  }
  write_file(path, {json{{"traceEvents", std::move(list)}}.dump(-1, ' ', false, json::error_handler_t::replace)});
}

}  // namespace isobit
