#include <algorithm>
#include <cstring>

#include "base/check.h"
#include "driver/rtc.h"

namespace isobit::driver {
namespace {

constexpr int oldest_major = 12;

/// The newest first.
std::vector<std::string> nvrtc_candidates(int newest_major) {
  const std::filesystem::path toolkit = platform::environment("CUDA_HOME").value_or("/usr/local/cuda");
  const std::filesystem::path wheels = platform::folder_of(&oldest_major) / ".." / "nvidia";
  std::vector<std::string> candidates;
  for (int major = newest_major; major >= oldest_major; --major) {
    const std::string file = platform::library_name("nvrtc", std::to_string(major));
    candidates.insert(candidates.end(),
                      {file, toolkit / "lib64" / file, wheels / fmt::format("cu{}", major) / "lib" / file,
                       wheels / "cuda_nvrtc" / "lib" / file});
  }
  return candidates;
}

/// NVRTC opens its builtins by name at its first compile, and some releases do not look in their own folder. The loader
/// finds a library by name once it is loaded.
void load_builtins(const Rtc& rtc) try {
  const auto [major, minor] = rtc.version();
  const std::string file = platform::library_name("nvrtc-builtins", fmt::format("{}.{}", major, minor));
  const platform::Library for_good({platform::folder_of(rtc.function("Version").address) / file, file});
} catch (const DeviceError&) {
  // It may have another way to them. This throws if it has none.
  rtc.compile("", "PTX");
}

/// The newest architecture that it compiles for, among those whose code the GPU can run.
int nearest_architecture(const Rtc& rtc, int architecture) {
  int (*const count_architectures)(int*) = rtc.function("GetNumSupportedArchs");
  int (*const list_architectures)(int*) = rtc.function("GetSupportedArchs");
  int count = 0;
  count_architectures(&count);
  std::vector<int> known(count);
  list_architectures(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  require<DeviceError>(!known.empty(), "NVRTC {} no longer compiles for sm_{}", rtc.version().first, architecture);
  return std::ranges::max(known);
}

Rtc find_nvrtc(int newest_major, int architecture) {
  require<DeviceError>(newest_major >= oldest_major, "the NVIDIA driver is for CUDA {}; update it to {} or later",
                       newest_major, oldest_major);
  std::string absence;
  std::string fault;
  for (const std::string& candidate : nvrtc_candidates(newest_major)) {
    try {
      Rtc rtc(platform::Library({candidate}), "nvrtc",
              {"--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--std=c++17"});
      nearest_architecture(rtc, architecture);
      load_builtins(rtc);
      return rtc;
    } catch (const platform::MissingLibrary& error) {
      if (absence.empty()) absence = error.what();
    } catch (const DeviceError& error) {
      if (fault.empty()) fault = std::string(error.what(), std::strcspn(error.what(), "\n"));
    }
  }
  fail<DeviceError>("{} ({}); install isobit with its 'cuda' extra, or set CUDA_HOME",
                    fault.empty() ? "NVRTC is missing" : "no installed NVRTC serves this GPU",
                    fault.empty() ? absence : fault);
}

}  // namespace

Nvrtc::Nvrtc(int newest_major, int architecture) : rtc_(find_nvrtc(newest_major, architecture)) {
  const int nearest = nearest_architecture(rtc_, architecture);
  knows_architecture_ = nearest == architecture;
  // Only code for Hopper alone can use its tensor cores.
  rtc_.add_option(fmt::format("--gpu-architecture={}_{}{}", knows_architecture_ ? "sm" : "compute", nearest,
                              architecture == 90 ? "a" : ""));
  // Leaves out built-in declarations that kernels never use, which saves part of each compile.
  if (rtc_.version() >= std::pair(12, 4)) rtc_.add_option("--minimal");
}

}  // namespace isobit::driver
