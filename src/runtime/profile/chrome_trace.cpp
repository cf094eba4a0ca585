#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/check.h"
#include "base/files.h"
#include "isobit/profile.h"
#include "runtime/device.h"
#include "runtime/profile/profiler.h"

namespace isobit {

void Profile::save_trace(const std::filesystem::path& path) const {
  using nlohmann::json;
  const std::vector<runtime::profiler::Event> events = runtime::profiler::events(*recording_);
  double origin = events.empty() ? 0 : events[0].called;
  for (const auto& event : events) origin = std::min(origin, event.called);

  json list = json::array();
  const auto label = [&](const char* what, int process, int thread, const std::string& name) {
    list.push_back({{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}});
  };
  std::map<const runtime::Device*, int> processes;
  std::map<std::tuple<int, const void*, bool>, int> threads;
  for (const auto& event : events) {
    const runtime::Device& device = *event.device;
    const auto [process, is_new_device] = processes.try_emplace(&device, length(processes) + 1);
    const int pid = process->second;
    const auto [thread, is_new_lane] = threads.try_emplace({pid, event.lane, event.is_compile}, length(threads) + 1);
    const int tid = thread->second;
    if (is_new_device) label("process_name", pid, 0, fmt::format("{}: {}", device.name(), device.description()));
    if (is_new_lane)
      label("thread_name", pid, tid, event.is_compile ? "compiler" : device.is_host() ? "thread" : "stream");
    list.push_back({{"ph", "X"},
                    {"name", event.name},
                    {"cat", event.is_compile ? "compile" : "kernel"},
                    {"pid", pid},
                    {"tid", tid},
                    {"ts", 1e6 * (event.time->start - origin)},
                    {"dur", 1e6 * event.time->duration}});
    if (!event.is_compile)
      list.back()["args"] = {{"bytes", event.bytes}, {"groups", event.groups}, {"group size", event.group_size}};
  }
  write_file(path, {json{{"traceEvents", std::move(list)}}.dump(-1, ' ', false, json::error_handler_t::replace)});
}

}  // namespace isobit
