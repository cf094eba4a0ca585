#include "runtime/registry.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <memory>

#include "base/check.h"
#include "base/platform.h"
#include "base/text.h"
#include "isobit/device.h"
#include "runtime/counters.h"
#include "runtime/device.h"

namespace isobit {
namespace {

struct Kind {
  std::string_view name;
  const driver::Backend* backend;
  /// The target that the interpreter plays, or that stands for the kind's devices in `explain`.
  std::optional<Target> model{};
  bool is_interpreted = false;
  bool may_be_default = false;
  bool is_listed = true;
};

/// In order of preference.
constexpr auto kinds = std::to_array<Kind>({
    {.name = "cuda",
     .backend = &driver::cuda,
     .model = Target::gpu(Language::cuda_sm90).with_waiting(16),
     .may_be_default = true},
    {.name = "cpu", .backend = &driver::cpu, .may_be_default = true},
    {.name = "opencl", .backend = &driver::opencl, .model = Target::gpu(Language::opencl)},
    // Long vectors spread the cost of decoding an instruction.
    {.name = "interp", .backend = &driver::cpu, .model = Target::cpu(Language::c, 512), .is_interpreted = true},
    {.name = "interp-warp32",
     .backend = &driver::cpu,
     .model = Target::gpu(Language::c, 1024, 32).with_waiting(8),
     .is_interpreted = true,
     .is_listed = false},
    {.name = "interp-warp64",
     .backend = &driver::cpu,
     .model = Target::gpu(Language::c, 256, 64),
     .is_interpreted = true,
     .is_listed = false},
});

class Registry {
 public:
  runtime::Device& open(const Kind& kind, int index) {
    const std::string name = index == 0 ? std::string(kind.name) : fmt::format("{}:{}", kind.name, index);
    if (runtime::Device* device = find(name)) return *device;
    const std::scoped_lock one_at_a_time(opening_);
    if (runtime::Device* device = find(name)) return *device;
    try {
      const int count = kind.backend->count();
      require<DeviceError>(index < count, "this machine has {} of that kind", count);
      auto device = std::make_unique<runtime::Device>(name, kind.backend->open(index),
                                                      kind.is_interpreted ? kind.model : std::nullopt);
      const std::scoped_lock lock(mutex_);
      return *opened_.emplace_back(std::move(device));
    } catch (const Error& error) {
      fail<DeviceError>("device '{}' is not available: {}", name, error.what());
    }
  }

  std::vector<runtime::Device*> opened() {
    const std::scoped_lock lock(mutex_);
    std::vector<runtime::Device*> devices(opened_.size());
    std::ranges::transform(opened_, devices.begin(), [](const auto& device) { return device.get(); });
    return devices;
  }

  void before_fork() {
    mutex_.lock();
    for (const auto& device : opened_) device->before_fork();
  }

  void after_fork(bool in_child) {
    for (const auto& device : opened_) device->after_fork(in_child);
    mutex_.unlock();
    if (in_child) std::construct_at(&opening_);
  }

  std::atomic<runtime::Device*> default_device = nullptr;

 private:
  runtime::Device* find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(opened_, name, &runtime::Device::name);
    return found != opened_.end() ? found->get() : nullptr;
  }

  /// Apart from `mutex_`, which a fork takes: a driver may fork a helper while it starts.
  std::mutex opening_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<runtime::Device>> opened_;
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

std::string kind_names(bool (*wanted)(const Kind&)) {
  std::vector<Kind> chosen;
  std::ranges::copy_if(kinds, std::back_inserter(chosen), wanted);
  return join(chosen, ", ", &Kind::name);
}

runtime::Device& open_by_name(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto* kind = std::ranges::find(kinds, name.substr(0, colon), &Kind::name);
  const std::string_view number = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  int index = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), index);
  if (kind == kinds.end() || error != std::errc() || end != number.end() || index < 0) {
    fail<DeviceError>("unknown device '{}'; the kinds are {}, each with an optional number, as in 'cuda:1'", name,
                      kind_names([](const Kind& each) { return each.is_listed; }));
  }
  return registry().open(*kind, index);
}

/// The devices of a kind that work. One that is present but unusable earns a warning.
std::vector<Device> usable_devices(const Kind& kind, std::size_t wanted) {
  int count = 0;
  try {
    count = kind.backend->count();
  } catch (const DeviceError&) {
    return {};  // No driver is installed.
  }
  std::vector<Device> found;
  for (int index = 0; index < count && found.size() < wanted; ++index) {
    try {
      found.emplace_back(registry().open(kind, index));
    } catch (const DeviceError& error) {
      warn_once(error.what());
    }
  }
  return found;
}

Device choose_default() {
  if (const auto named = platform::environment("ISOBIT_DEVICE")) return {*named};
  for (const Kind& kind : kinds) {
    if (!kind.may_be_default) continue;
    if (const std::vector<Device> found = usable_devices(kind, 1); !found.empty()) return found[0];
  }
  return {"cpu"};
}

}  // namespace

Target runtime::typical_target(std::string_view backend) {
  const auto* kind = std::ranges::find(kinds, backend, &Kind::name);
  if (kind == kinds.end() || kind->is_interpreted) {
    fail("source: unknown target '{}'; the targets are {} and ir", backend,
         kind_names([](const Kind& each) { return !each.is_interpreted; }));
  }
  return kind->model ? *kind->model : registry().open(*kind, 0).target();
}

Device::Device(std::string_view name) : impl_(&open_by_name(name)) {}
const std::string& Device::name() const { return impl_->name(); }
const std::string& Device::description() const { return impl_->description(); }

bool Device::is_host() const { return impl_->is_host(); }

std::vector<Device> devices() {
  std::vector<Device> found;
  for (const Kind& kind : kinds) {
    if (kind.is_listed) std::ranges::copy(usable_devices(kind, SIZE_MAX), std::back_inserter(found));
  }
  return found;
}

Device default_device() {
  std::atomic<runtime::Device*>& chosen = registry().default_device;
  if (runtime::Device* unset = nullptr; chosen == unset)
    chosen.compare_exchange_strong(unset, &choose_default().impl());
  return Device(*chosen.load());
}

void set_default_device(Device device) { registry().default_device = &device.impl(); }

Stream::Stream(std::optional<Device> device) : impl_((device ? *device : default_device()).impl().create_stream()) {}
Device Stream::device() const { return Device(impl_->device()); }
void Stream::synchronize() const {
  impl_->device().settle_doubts();
  impl_->synchronize();
}

void synchronize() {
  for (runtime::Device* device : registry().opened()) device->synchronize();
  for (runtime::Device* device : registry().opened()) device->settle_doubts();
}

Stats stats() {
  const runtime::Counters& now = runtime::counters;
  return {now.compiles, now.cache_hits, now.launches, now.allocated_bytes, now.live_bytes, now.peak_bytes};
}

}  // namespace isobit
