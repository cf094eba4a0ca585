#include "runtime/registry.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>
#include <thread>

#include "base/check.h"
#include "base/platform.h"
#include "base/text.h"

namespace isobit::runtime {
namespace {

/// The size of the GPUs that are only modelled, where nothing else is said.
constexpr int h100_multiprocessors = 132;

DeviceKind interpreter(std::string_view name, const Target& model, bool is_listed = false) {
  return {.name = name, .backend = &driver::cpu, .model = model, .is_interpreted = true, .is_listed = is_listed};
}

/// A GPU that has only a few multiprocessors lets small tests reach the choices for large problems.
Target shrunk(Target target, int multiprocessors) {
  target.language = Language::c;
  target.multiprocessors = multiprocessors;
  target.max_cluster_size = std::min(target.max_cluster_size, 8);
  return target;
}

std::vector<DeviceKind> list_kinds() {
  constexpr int few = 4;
  Target wide_warps = shrunk(driver::hip_target("gfx942"), 2);
  wide_warps.max_group_size = 256;
  return {
      {.name = "cuda",
       .backend = &driver::cuda,
       .model = driver::cuda_target(90),
       .dlpack = {.type = 2, .legacy_stream = 1, .per_thread_stream = 2}},
      // Source for warps of 32 is right on every AMD chip.
      {.name = "hip",
       .backend = &driver::hip,
       .model = Target::gpu(Language::hip, h100_multiprocessors),
       .dlpack = {.type = 10, .legacy_stream = 0}},
      {.name = "metal", .backend = &driver::metal, .model = Target::gpu(Language::metal, 32), .dlpack = {.type = 8}},
      {.name = "cpu", .backend = &driver::cpu},
      {.name = "opencl",
       .backend = &driver::opencl,
       .model = Target::gpu(Language::opencl, h100_multiprocessors),
       .dlpack = {.type = 4}},
      // Long vectors spread the cost of decoding an instruction.
      interpreter("interp", Target::cpu(Language::c, 512), true),
      interpreter("interp-warp32", shrunk(driver::cuda_target(90), h100_multiprocessors)),
      interpreter("interp-warp64", wide_warps),
      interpreter("interp-sm75", shrunk(driver::cuda_target(75), few)),
      interpreter("interp-sm80", shrunk(driver::cuda_target(80), few)),
      interpreter("interp-sm86", shrunk(driver::cuda_target(86), few)),
      interpreter("interp-sm89", shrunk(driver::cuda_target(89), few)),
      interpreter("interp-sm90", shrunk(driver::cuda_target(90), few)),
      interpreter("interp-sm100", shrunk(driver::cuda_target(100), few)),
      interpreter("interp-sm120", shrunk(driver::cuda_target(120), few)),
  };
}

class Registry {
 public:
  Census count(const DeviceKind& kind) {
    // Loading a vendor's library takes much stack.
    require_stack();
    const std::scoped_lock one_at_a_time(opening_);
    if (inherited_.contains(kind.backend))
      return {.reason = "its driver was started before this process was forked; start processes with 'spawn'"};
    try {
      const int count = kind.backend->count();
      if (count == 0) return {.reason = "its driver finds no device"};
      const std::scoped_lock lock(mutex_);
      if (kind.backend != &driver::cpu) started_.insert(kind.backend);
      return {count};
    } catch (const platform::MissingLibrary& error) {
      return {.reason = fmt::format("no driver is installed ({})", error.what())};
    } catch (const Error& error) {
      return {.reason = error.what(), .is_broken = true};
    }
  }

  Device& open(const DeviceKind& kind, int index) {
    const std::string name = kind.name_of(index);
    if (Device* device = find(name)) return *device;
    const Census census = count(kind);
    if (census.count == 0) throw DeviceError(census.reason);
    require<DeviceError>(index < census.count, "this machine has {} of that kind", census.count);
    const std::scoped_lock one_at_a_time(opening_);
    if (Device* device = find(name)) return *device;
    try {
      auto device =
          std::make_unique<Device>(name, kind.backend->open(index), kind.is_interpreted ? kind.model : std::nullopt);
      const std::scoped_lock lock(mutex_);
      return *opened_.emplace_back(std::move(device));
    } catch (const Error& error) {
      throw DeviceError(error.what());
    }
  }

  std::vector<Device*> opened() {
    const std::scoped_lock lock(mutex_);
    std::vector<Device*> devices(opened_.size());
    std::ranges::transform(opened_, devices.begin(), [](const auto& device) { return device.get(); });
    return devices;
  }

  void await_other_threads(std::chrono::steady_clock::time_point deadline) {
    while (!std::unique_lock(opening_, std::try_to_lock) && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    for (Device* device : opened()) device->await_other_threads(deadline);
  }

  void before_fork() {
    mutex_.lock();
    for (const auto& device : opened_) device->before_fork();
  }

  void after_fork(bool in_child) {
    for (const auto& device : opened_) device->after_fork(in_child);
    if (in_child) inherited_.merge(started_);
    mutex_.unlock();
    if (in_child) std::construct_at(&opening_);
  }

 private:
  Device* find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(opened_, name, &Device::name);
    return found != opened_.end() ? found->get() : nullptr;
  }

  /// Apart from `mutex_`, which a fork takes: a driver may fork a helper while it starts.
  std::mutex opening_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Device>> opened_;
  /// Even counting devices can start a driver's threads, which a fork does not copy.
  std::set<const driver::Backend*> started_;
  std::set<const driver::Backend*> inherited_;
};

/// Never destroyed, so that arrays in static storage can outlive `main`.
Registry& registry() {
  static auto* const instance = [] {
    platform::around_fork([] { registry().before_fork(); }, [] { registry().after_fork(false); },
                          [] { registry().after_fork(true); });
    return new Registry;
  }();
  return *instance;
}

/// An exit destroys the main thread's own objects first, while a driver's are all still there. A handler of atexit
/// would come after those that the driver has made since.
struct FinishAtExit {
  ~FinishAtExit() {
    for (Device* device : registry().opened()) device->finish_before_exit();
  }
};
[[maybe_unused]] const FinishAtExit* const finish_at_exit = [] {
  thread_local const FinishAtExit on_the_main_thread;
  return &on_the_main_thread;
}();

std::string kind_names(bool (*wanted)(const DeviceKind&)) {
  std::vector<DeviceKind> chosen;
  std::ranges::copy_if(kinds(), std::back_inserter(chosen), wanted);
  return join(chosen, ", ", &DeviceKind::name);
}

const DeviceKind* find_kind(std::string_view name) {
  const std::span<const DeviceKind> all = kinds();
  const auto found = std::ranges::find(all, name, &DeviceKind::name);
  return found != all.end() ? &*found : nullptr;
}

}  // namespace

std::string DeviceKind::name_of(int index) const {
  return index == 0 ? std::string(name) : fmt::format("{}:{}", name, index);
}

std::span<const DeviceKind> kinds() {
  // It is never destroyed, since a device may be opened while the process exits.
  static const auto* const all = new std::vector(list_kinds());
  return *all;
}

Census count_devices(const DeviceKind& kind) { return registry().count(kind); }
Device& open_device(const DeviceKind& kind, int index) { return registry().open(kind, index); }
std::vector<Device*> opened_devices() { return registry().opened(); }

Device& open_device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const DeviceKind* kind = find_kind(name.substr(0, colon));
  const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  const char* last = std::to_address(number.end());
  int index = 0;
  const auto [end, error] = std::from_chars(std::to_address(number.begin()), last, index);
  if (kind == nullptr || error != std::errc() || end != last || index < 0) {
    fail<DeviceError>("unknown device '{}'; the kinds are {}, each with an optional number, as in 'cuda:1'", name,
                      kind_names([](const DeviceKind& each) { return each.is_listed; }));
  }
  try {
    return open_device(*kind, index);
  } catch (const DeviceError& reason) {
    fail<DeviceError>("device '{}' is not available: {}; `isobit devices` lists those that are", kind->name_of(index),
                      reason.what());
  }
}

Target typical_target(std::string_view backend) {
  if (constexpr std::string_view amd_chip = "hip:gfx"; backend.starts_with(amd_chip))
    return driver::hip_target(backend.substr(backend.find(':') + 1));
  if (constexpr std::string_view nvidia_card = "cuda:sm_"; backend.starts_with(nvidia_card)) {
    int architecture = 0;
    const char* last = std::to_address(backend.end());
    if (std::from_chars(backend.data() + nvidia_card.size(), last, architecture).ptr == last && architecture > 0)
      return driver::cuda_target(architecture);
  }
  const DeviceKind* kind = find_kind(backend);
  if (kind == nullptr || kind->is_interpreted) {
    fail("source: unknown target '{}'; the targets are {}, a chip as in cuda:sm_80 or hip:gfx942, and ir", backend,
         kind_names([](const DeviceKind& each) { return !each.is_interpreted; }));
  }
  return kind->model ? *kind->model : open_device(*kind, 0).target();
}

}  // namespace isobit::runtime

void isobit::bridge::prepare_for_exit() noexcept {
  // A launch that cannot be stopped may never end.
  constexpr std::chrono::seconds patience{5};
  interrupts::stop_other_threads();
  runtime::registry().await_other_threads(std::chrono::steady_clock::now() + patience);
  for (runtime::Device* device : runtime::opened_devices()) device->finish_before_exit();
}
