#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "isobit/device.h"

namespace isobit {

namespace runtime {
struct ProfileLog;
}

/// The launches of one name on one device. Times are the device's, in seconds.
struct KernelProfile {
  std::string name;
  Device device;
  std::int64_t count = 0;
  /// Its share of all the kernels' time, from 0 to 1.
  double share = 0;
  double total = 0;
  double min = 0;
  double mean = 0;
  double max = 0;
  /// The bytes read and written, over the total time. It is 0 where the data decides how many they are.
  double gigabytes_per_second = 0;
  /// The host's time to compile it, or to load it from the cache.
  double compile = 0;
};

/// Times every kernel that any thread launches, until it is stopped or destroyed. Work that is only recorded is not
/// launched: use `eval`. Reading the results waits for those kernels.
class [[nodiscard]] Profile {
 public:
  Profile();
  ~Profile() { stop(); }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  void stop();
  /// Lists the kernels, with the costliest first.
  std::vector<KernelProfile> kernels() const;
  /// Writes JSON in Chrome's trace format, which Perfetto opens too.
  void save_trace(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<runtime::ProfileLog> log_;
};

/// Use it as in `auto p = profile();`.
inline Profile profile() { return {}; }

/// A table of the kernels.
std::string to_string(const Profile& profile);

}  // namespace isobit
