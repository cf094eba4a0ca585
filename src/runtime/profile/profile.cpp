#include "isobit/profile.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "runtime/device.h"
#include "runtime/profile/profiler.h"

namespace isobit {

namespace profiler = runtime::profiler;

Profile::Profile() : recording_(profiler::start()) {}

void Profile::stop() { profiler::stop(*recording_); }

std::vector<KernelProfile> Profile::kernels() const {
  std::vector<KernelProfile> rows;
  std::map<std::pair<runtime::Device*, std::string>, std::size_t> places;
  double all = 0;
  for (const profiler::Event& event : profiler::events(*recording_)) {
    const auto [place, is_new] = places.try_emplace({event.device, event.name}, rows.size());
    if (is_new) rows.push_back({event.name, Device(*event.device)});
    KernelProfile& row = rows[place->second];
    const double seconds = event.time->duration;
    if (event.is_compile) {
      row.compile += seconds;
      continue;
    }
    row.min = row.count++ == 0 ? seconds : std::min(row.min, seconds);
    row.max = std::max(row.max, seconds);
    row.total += seconds;
    row.gigabytes_per_second += static_cast<double>(event.bytes) / 1e9;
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

}  // namespace isobit
