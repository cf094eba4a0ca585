#include <algorithm>

#include "base/check.h"
#include "isobit/memory.h"
#include "runtime/profiler.h"
#include "runtime/registry.h"

// Defines the public API of devices, streams, options and memory, and what the bindings need of those.
namespace isobit {
namespace {

thread_local Options in_force;

}  // namespace

OptionsScope::OptionsScope(const Options& changes) : outer_(in_force) {
  require(changes.threads.value_or(1) >= 1, "options: threads must be at least 1, not {}", changes.threads.value_or(1));
  if (changes.fusion) in_force.fusion = changes.fusion;
  if (changes.threads) in_force.threads = changes.threads;
  if (changes.jit) in_force.jit = changes.jit;
  if (changes.stream) in_force.stream = changes.stream;
}

OptionsScope::~OptionsScope() { in_force = outer_; }

const Options& runtime::current_options() { return in_force; }

const std::shared_ptr<runtime::Stream>& runtime::current_stream(const Device& device) {
  const auto& chosen = in_force.stream;
  return chosen && &chosen->impl()->device() == &device ? chosen->impl() : device.default_stream();
}

const std::string& Device::name() const { return impl_->name(); }
const std::string& Device::description() const { return impl_->description(); }
bool Device::is_host() const { return impl_->is_host(); }
bool Device::has(DType dtype) const { return impl_->has_dtype(dtype); }

Stream::Stream(std::optional<Device> device) : impl_((device ? *device : default_device()).impl().create_stream()) {}
Device Stream::device() const { return Device(impl_->device()); }
void Stream::synchronize() const {
  impl_->device().raise_deferred_errors(runtime::DeferredErrors::all_threads);
  impl_->synchronize();
}

void synchronize() {
  for (runtime::Device* device : runtime::opened_devices()) device->synchronize();
  for (runtime::Device* device : runtime::opened_devices())
    device->raise_deferred_errors(runtime::DeferredErrors::all_threads);
}

Stats stats() {
  const runtime::Counters& now = runtime::counters;
  return {now.compiles, now.cache_hits, now.launches, now.allocated_bytes, now.live_bytes, now.peak_bytes};
}

Stream::Stream(Device device, void* handle)
    : impl_(device.impl().borrow_stream(handle)), loan_(nullptr, [stream = impl_](void*) { stream->give_back(); }) {}

void* Stream::handle() const { return impl_->device().can_share() && !device().is_host() ? impl_->queue() : nullptr; }

Stream bridge::current_stream(Device device) { return Stream(runtime::current_stream(device.impl())); }

bridge::DlpackDevice bridge::to_dlpack(Device device) {
  const std::string& name = device.name();
  const std::size_t colon = name.find(':');
  DlpackDevice found = std::ranges::find(runtime::kinds(), name.substr(0, colon), &runtime::DeviceKind::name)->dlpack;
  if (colon != std::string::npos) found.index = std::stoi(name.substr(colon + 1));
  return found;
}

std::optional<Device> bridge::from_dlpack(int type, int index) {
  for (const runtime::DeviceKind& kind : runtime::kinds()) {
    if (kind.dlpack.type != type) continue;
    if (type == DlpackDevice::host) return Device(kind.name);
    if (kind.dlpack.legacy_stream) return Device(kind.name_of(index));
  }
  return std::nullopt;
}

void set_memory_limit(std::optional<int64_t> limit, std::optional<Device> device) {
  require(limit.value_or(0) >= 0,
          "set_memory_limit: the limit is {} bytes, but must not be negative; give none to lift it", limit.value_or(0));
  runtime::Device& owner = (device ? *device : default_device()).impl();
  owner.require_usable();
  owner.pool().set_limit(limit.value_or(INT64_MAX));
}

int64_t release_memory() {
  int64_t bytes = 0;
  for (runtime::Device* device : runtime::opened_devices()) {
    device->drop_replay_buffers();
    device->pool().return_all_loans();
    bytes += device->pool().release_idle();
  }
  return bytes;
}

}  // namespace isobit
