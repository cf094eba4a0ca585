#include <array>

#include "base/check.h"
#include "base/platform.h"
#include "driver/rtc.h"
#include "driver/stream_driver.h"
#include "mma/instructions.h"

namespace isobit::driver {
namespace {

using Context = StreamApi::Context;

/// hipDeviceProp_t as ROCm 6 and later have it, with the fields in use.
struct Properties {
  std::array<char, 256> name;
  std::array<char, 16> uuid;
  std::array<char, 16> before_memory;
  std::size_t memory;
  std::array<char, 12> before_warp_size;
  int warp_size;
  std::array<char, 8> before_max_group_size;
  int max_group_size;
  std::array<int, 3> max_group_shape;
  std::array<int, 3> max_grid_shape;
  std::array<char, 40> before_multiprocessors;
  int multiprocessors;
  std::array<char, 768> before_architecture;
  /// The chip and its modes, as in "gfx942:sramecc+:xnack-".
  std::array<char, 256> architecture;
  std::array<char, 56> rest;
};
static_assert(offsetof(Properties, architecture) == 1160 && sizeof(Properties) == 1472);

/// The newest first. PyTorch's wheels have theirs with no version.
std::vector<std::string> names_of(std::string_view stem) {
  return {platform::library_name(stem, "7"), platform::library_name(stem, "6"), platform::library_name(stem)};
}

/// Looks in `first`, and then in ROCM_PATH and the loader's path. Without ROCM_PATH, /opt/rocm is tried last.
platform::Library find_library(std::string_view stem, const std::filesystem::path& first = {}) {
  const std::optional<std::string> chosen = platform::environment("ROCM_PATH");
  const std::vector<std::filesystem::path> folders = chosen ? std::vector{std::filesystem::path(*chosen) / "lib", {}}
                                                            : std::vector<std::filesystem::path>{{}, "/opt/rocm/lib"};
  const std::vector<std::string> names = names_of(stem);
  std::vector<std::string> candidates;
  for (const std::string& name : names) {
    if (!first.empty()) candidates.push_back(first / name);
  }
  for (const std::filesystem::path& folder : folders) {
    // Here, a library with no version may be that of an older ROCm.
    for (const std::string& name : std::span(names).first(2)) candidates.push_back(folder / name);
  }
  return platform::Library(candidates);
}

/// Streams belong to one copy of the runtime, so one that another library has loaded comes first.
platform::Library find_runtime() {
  for (const std::string& name : names_of("amdhip64")) {
    if (platform::is_loaded(name)) return platform::Library({name});
  }
  return find_library("amdhip64");
}

Context enter(Context device);
void leave(Context outer);

/// The part of the HIP runtime in use.
struct Api {
  platform::Library library = find_runtime();
  int (*driver_version)(int*) = library["hipDriverGetVersion"];
  int (*device_count)(int*) = library["hipGetDeviceCount"];
  int (*device_properties)(Properties*, int) = library["hipGetDevicePropertiesR0600"];
  int (*get_device)(int*) = library["hipGetDevice"];
  int (*set_device)(int) = library["hipSetDevice"];
  StreamApi common{.name = "HIP",
                   .describe = library["hipGetErrorString"],
                   .enter = enter,
                   .leave = leave,
                   .synchronize_device = library["hipDeviceSynchronize"],
                   .allocate = library["hipMalloc"],
                   .release = library["hipFree"],
                   .upload = library["hipMemcpyHtoDAsync"],
                   .download = library["hipMemcpyDtoHAsync"],
                   .stream_create = library["hipStreamCreateWithFlags"],
                   .stream_destroy = library["hipStreamDestroy"],
                   .stream_synchronize = library["hipStreamSynchronize"],
                   .stream_wait = library["hipStreamWaitEvent"],
                   .stream_is_capturing = library["hipStreamIsCapturing"],
                   .event_create = library["hipEventCreateWithFlags"],
                   .event_destroy = library["hipEventDestroy"],
                   .event_record = library["hipEventRecord"],
                   .event_query = library["hipEventQuery"],
                   .event_synchronize = library["hipEventSynchronize"],
                   .event_milliseconds = library["hipEventElapsedTime"],
                   .module_load = library["hipModuleLoadData"],
                   .module_unload = library["hipModuleUnload"],
                   .module_function = library["hipModuleGetFunction"],
                   .function_attribute = library["hipFuncGetAttribute"],
                   .launch = library["hipModuleLaunchKernel"]};
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

Context enter(Context device) {
  int outer = 0;
  api().get_device(&outer);
  api().set_device(static_cast<int>(device));
  return outer;
}

void leave(Context outer) { api().set_device(static_cast<int>(outer)); }

Rtc find_compiler(const std::string& architecture) {
  try {
    // Memory is read as words of whatever size suits, so types say nothing of aliasing.
    return {find_library("hiprtc", platform::folder_of(api().library["hipMalloc"].address)),
            "hiprtc",
            {"--offload-arch=" + architecture, "-O3", "-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing",
             "-fno-gpu-flush-denormals-to-zero", "-fhip-fp32-correctly-rounded-divide-sqrt"}};
  } catch (const platform::MissingLibrary& error) {
    fail<DeviceError>("hiprtc is missing ({}); install ROCm 6 or later, or set ROCM_PATH", error.what());
  }
}

class HipDriver final : public StreamDriver {
 public:
  HipDriver(int device, const Properties& properties)
      : StreamDriver(api().common, device, {.most_groups = properties.max_grid_shape[0], .goes_in_pieces = true}),
        compiler_(find_compiler(properties.architecture.data())) {
    const std::string_view architecture = properties.architecture.data();
    const std::string_view chip = architecture.substr(0, architecture.find(':'));
    int version = 0;
    api().common.check(api().driver_version(&version), "querying the driver");
    info_ = {.description = fmt::format("{} ({})", properties.name.data(), chip),
             .version = fmt::format("HIP {}.{}.{}", version / 10'000'000, version / 100'000 % 100, version % 100'000),
             // Some chips have no UUID of their own.
             .serial = std::to_string(device) + std::string(properties.uuid.begin(), properties.uuid.end()),
             .target = hip_target(chip),
             .capacity = static_cast<int64_t>(properties.memory)};
    info_.target.multiprocessors = properties.multiprocessors;
    info_.target.warp_size = properties.warp_size;
    info_.target.max_group_size = static_cast<int>(floor_pow2(std::min(properties.max_group_size, 1024)));
  }

  // hiprtc does not tell its own patch level.
  std::string compiler_identity() override { return info_.version + " " + compiler_.identity(); }
  std::string compile(const std::string& source) override { return compiler_.compile(source, "Code"); }

 private:
  Rtc compiler_;
};

int count_devices() {
  int count = 0;
  const int status = api().device_count(&count);
  if (status == StreamApi::no_device) return 0;
  api().common.check(status, "counting devices");
  return count;
}

std::unique_ptr<Driver> open_device(int index) {
  Properties properties{};
  api().common.check(api().device_properties(&properties, index), "querying a device");
  return std::make_unique<HipDriver>(index, properties);
}

}  // namespace

Target hip_target(std::string_view chip) {
  // On these, float32 and float64 MFMA is a chain of IEEE fma. The 16-bit kinds round in other ways, and are not used.
  const bool has_mfma = chip == "gfx90a" || chip.starts_with("gfx94") || chip.starts_with("gfx95");
  constexpr int of_an_mi300x = 304;
  Target target = Target::gpu(Language::hip, of_an_mi300x, 1024, chip.starts_with("gfx9") ? 64 : 32);
  target.instructions = has_mfma ? mma::named("mfma") : 0;
  return target;
}

const Backend hip{count_devices, open_device};

}  // namespace isobit::driver
