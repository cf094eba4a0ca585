#include <algorithm>

#include "runtime/options.h"
#include "runtime/registry.h"

// Devices and streams as other libraries know them.
namespace isobit {

Stream::Stream(Device device, void* handle)
    : impl_(device.impl().borrow_stream(handle)), loan_(nullptr, [stream = impl_](void*) { stream->give_back(); }) {}

void* Stream::handle() const { return impl_->device().can_share() && !device().is_host() ? impl_->queue() : nullptr; }

Stream bridge::current_stream(Device device) { return Stream(runtime::current_stream(device.impl())); }

bridge::DlpackDevice bridge::to_dlpack(Device device) {
  const std::string& name = device.name();
  const std::size_t colon = name.find(':');
  DlpackDevice found = std::ranges::find(runtime::kinds(), name.substr(0, colon), &runtime::Kind::name)->dlpack;
  if (colon != std::string::npos) found.index = std::stoi(name.substr(colon + 1));
  return found;
}

std::optional<Device> bridge::from_dlpack(int type, int index) {
  for (const runtime::Kind& kind : runtime::kinds()) {
    if (kind.dlpack.type != type) continue;
    if (type == DlpackDevice::host) return Device(kind.name);
    if (kind.dlpack.legacy_stream) return Device(kind.name_of(index));
  }
  return std::nullopt;
}

}  // namespace isobit
