#include "driver/nvrtc.h"

#include <algorithm>
#include <memory>

#include "base/check.h"
#include "base/text.h"

namespace isobit::driver {
namespace {

constexpr int oldest_major = 12;

platform::Library find_nvrtc(int newest_major) {
  require<DeviceError>(newest_major >= oldest_major, "the NVIDIA driver is for CUDA {}; update it to {} or later",
                       newest_major, oldest_major);
  const std::filesystem::path toolkit = platform::environment("CUDA_HOME").value_or("/usr/local/cuda");
  const std::filesystem::path wheels = platform::own_folder() / ".." / "nvidia";
  std::vector<std::string> candidates;
  for (int major = newest_major; major >= oldest_major; --major) {
    const std::string file = fmt::format("libnvrtc.so.{}", major);
    candidates.insert(candidates.end(),
                      {file, toolkit / "lib64" / file, wheels / fmt::format("cu{}", major) / "lib" / file,
                       wheels / "cuda_nvrtc" / "lib" / file});
  }
  try {
    return platform::Library(candidates);
  } catch (const DeviceError& error) {
    fail<DeviceError>("NVRTC is missing ({}); install NVIDIA's nvidia-cuda-nvrtc wheel or set CUDA_HOME", error.what());
  }
}

}  // namespace

Nvrtc::Nvrtc(int newest_major, int architecture) : library_(find_nvrtc(newest_major)) {
  int count = 0;
  architecture_count_(&count);
  std::vector<int> known(count);
  architectures_(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  require<DeviceError>(!known.empty(), "this NVRTC no longer compiles for sm_{}; install an older one", architecture);
  const int nearest = std::ranges::max(known);
  knows_architecture_ = nearest == architecture;
  options_.push_back(fmt::format("--gpu-architecture={}_{}", knows_architecture_ ? "sm" : "compute", nearest));
  // Leaves out built-in declarations that kernels never use, which saves part of each compile.
  if (version() >= std::pair(12, 4)) options_.emplace_back("--minimal");
}

std::pair<int, int> Nvrtc::version() const {
  std::pair numbers(0, 0);
  version_(&numbers.first, &numbers.second);
  return numbers;
}

std::string Nvrtc::identity() const {
  const auto [major, minor] = version();
  return fmt::format("nvrtc {}.{} {}", major, minor, join(options_, " "));
}

std::string Nvrtc::fetch(Program program, const std::string& part) const {
  int (*const get_size)(Program, std::size_t*) = library_[("nvrtcGet" + part + "Size").c_str()];
  int (*const get)(Program, char*) = library_[("nvrtcGet" + part).c_str()];
  std::size_t size = 0;
  require<DeviceError>(get_size(program, &size) == 0, "NVRTC gave no {}", part);
  std::string bytes(size, '\0');
  require<DeviceError>(get(program, bytes.data()) == 0, "NVRTC gave no {}", part);
  return bytes;
}

std::string Nvrtc::compile(const std::string& source) const {
  Program program = nullptr;
  require<DeviceError>(create_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) == 0, "NVRTC cannot start");
  const std::unique_ptr<Program, int (*)(Program*)> owner(&program, destroy_);
  std::vector<const char*> options(options_.size());
  std::ranges::transform(options_, options.begin(), [](const std::string& option) { return option.c_str(); });
  if (compile_(program, length(options), options.data()) != 0) {
    fail<DeviceError>("NVRTC failed: {}", fetch(program, "ProgramLog"));
  }
  return fetch(program, knows_architecture_ ? "CUBIN" : "PTX");
}

}  // namespace isobit::driver
